/* What the pump, the kernel that serves queues on NVIDIA GPUs, shares with its host. Private to one build. */
#ifndef ANVIL_DEVICELIB_PUMP_CONTROL_H
#define ANVIL_DEVICELIB_PUMP_CONTROL_H

#include "../../abi/context.h"

#define ANVIL_PUMP_MAX_BLOCKS 32
#define ANVIL_PUMP_THREADS 384 /* more would leave each too few registers */
#define ANVIL_PUMP_LANES 32
#define ANVIL_PUMP_MAX_WAVES (ANVIL_PUMP_MAX_BLOCKS * ANVIL_PUMP_THREADS / ANVIL_PUMP_LANES)

/* The ways to start the pump, in the order that the host tries them. Each has a stream of its own. */
enum anvil_pump_mode {
	ANVIL_PUMP_FULL,
	ANVIL_PUMP_SMALL,  /* fits beside a kernel that has a block on every SM */
	ANVIL_PUMP_RESCUE, /* in a second context, time-sliced against the application's */
	ANVIL_PUMP_MODES,
};

enum anvil_source_kind {
	ANVIL_SOURCE_PACKETS,
	ANVIL_SOURCE_QUEUE_PAIR,
	ANVIL_SOURCE_COMPANION,
};

/* One queue. The low 32 bits of its indices tell whether there is work. */
struct anvil_pump_source {
	const uint64_t *produced;
	uint64_t *consumed;
	void *slots;
	uint32_t *failed;			 /* the ring's, or the context's error */
	const struct anvil_dev_context *context; /* of a queue pair, as is `peer` */
	int32_t peer;
	uint32_t size; /* bytes of a copy ring; slots of a queue pair */
	uint32_t kind;

	/*
	 * See calls.h. Kernels' copy rings have all three, and the first two in host memory. No value is rung twice
	 * running, and `announced` covers a packet before its doorbell rings. A queue pair has only `answered`.
	 */
	const uint64_t *doorbell;
	uint64_t *answered;
	const uint64_t *announced;
};

/* Copies that one wave shares with all the others. They lie end to end, in whole tiles, which are claimed in chunks. */
struct anvil_pump_job {
	uint64_t claim; /* the number of chunks in the high half; how many were asked for in the low */
	uint32_t done;
	uint32_t chunk_tiles;
	uint64_t unused[14];
	struct anvil_pump_copy {
		uint64_t dst, src;
		uint64_t bytes, first_tile;
	} copy[ANVIL_PUMP_LANES];
};

#define ANVIL_BUSY_SERVING 1u
#define ANVIL_BUSY_HELPING (1u << 16)
#define ANVIL_BUSY_BEGUN (1ull << 32)

/* In device memory. Words that many waves poll have a cache line to themselves. */
struct anvil_pump_control {
	/* [0]: not 0 when the pump is leaving. Then a bit per wave whose job has chunks left. */
	uint64_t pending_jobs[15];
	uint32_t zero, padding_of_zero;
	uint64_t busy; /* counts the waves at work, by role; in the high half, how often one has begun */
	uint64_t unused[15];

	const struct anvil_pump_source *sources; /* the host changes these two only while it holds the pump off */
	uint32_t n_sources;
	uint32_t taken; /* a launch owns the sources, for an epoch */
	uint32_t held;	/* but found the host's hold */
	uint32_t departed;
	uint64_t epochs[ANVIL_PUMP_MODES]; /* the last launch's id in the high half; how many of its blocks take part */
	uint32_t tickets[ANVIL_PUMP_MODES]; /* counts the blocks that have got onto the GPU */
	uint32_t padding[17];
	uint64_t block_ranks[ANVIL_PUMP_MODES][ANVIL_PUMP_MAX_BLOCKS];

	struct anvil_pump_job jobs[ANVIL_PUMP_MAX_WAVES];
};
ANVIL_ASSERT_OFFSET(anvil_pump_control, jobs, 1152);

/* In host memory. */
struct anvil_pump_mailbox {
	uint32_t hold;				    /* by the host: no pump may touch the sources */
	uint32_t running;			    /* by the pump, before it reads `hold` */
	uint32_t started[ANVIL_PUMP_MODES];	    /* the last launch of each mode that got onto the GPU */
	uint32_t loaded;			    /* by a pump that leaves: the next should have all its blocks */
	uint64_t hint __attribute__((aligned(64))); /* by kernels: see anvil_copies_alone() */
};

struct anvil_pump_launch {
	struct anvil_pump_control *control;
	struct anvil_pump_mailbox *mailbox;
	uint64_t idle, lifetime; /* nanoseconds */
	uint32_t id;		 /* not 0 */
	uint32_t mode;
	uint32_t blocks;
	uint32_t first_ticket; /* the blocks of this mode's earlier launches */
	bool narrow;	       /* it could have had more blocks, and makes way for them under load */
	bool may_narrow;       /* it makes way for fewer when the load has passed */
};

#endif
