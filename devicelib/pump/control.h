/* What the pump, the persistent kernel that serves rings on NVIDIA GPUs, shares with its host. Private to one build. */
#ifndef ANVIL_DEVICELIB_PUMP_CONTROL_H
#define ANVIL_DEVICELIB_PUMP_CONTROL_H

#include "../../abi/trace.h"

#define ANVIL_PUMP_MAX_BLOCKS 16
#define ANVIL_PUMP_THREADS 384	     /* more would leave each too few registers */
#define ANVIL_DEBUG_PUMP_THREADS 256 /* likewise, for the pump that has the debugging modes */
#define ANVIL_PUMP_LANES 32
#define ANVIL_PUMP_MAX_WAVES (ANVIL_PUMP_MAX_BLOCKS * ANVIL_PUMP_THREADS / ANVIL_PUMP_LANES)

/* The modes to start the pump, in the order that the host tries them. Each has a stream of its own. */
enum anvil_pump_mode {
	ANVIL_PUMP_FULL,
	ANVIL_PUMP_SMALL,  /* fits beside a kernel that has a block on every SM */
	ANVIL_PUMP_RESCUE, /* in a second context, time-sliced against the application's */
	ANVIL_PUMP_MODES,
};

enum anvil_source_kind {
	ANVIL_SOURCE_PACKETS,
	ANVIL_SOURCE_HOST_PACKETS,
	ANVIL_SOURCE_DESCRIPTORS,
};

/* One ring. A copy ring's indices have 64 bits, of which the low 32 tell whether there is work. */
struct anvil_pump_source {
	const void *produced;
	void *consumed;
	void *slots;
	uint32_t *failed;			 /* the ring's, or the context's error */
	const struct anvil_dev_context *context; /* of a descriptor ring, as is `peer` */
	int32_t peer;
	uint32_t size; /* bytes of a copy ring; slots of a descriptor ring */
	uint32_t kind;
	uint32_t unused;
};
ANVIL_ASSERT_SIZE(anvil_pump_source, 56);

/* Entry n of a journal is at n modulo its length: see devicelib/pump/journal.h. */
struct anvil_journal_entry {
	struct anvil_trace_event event; /* with the device's times */
	uint64_t number, seal;
};
ANVIL_ASSERT_SIZE(anvil_journal_entry, 96);

/* What the debug pump needs to know of a set of contexts, beyond their ANVIL_CONTEXT_CHECK. Immutable. */
struct anvil_debug_params {
	const struct anvil_dev_context *contexts;
	uint64_t seed;			     /* of the shuffle; 0: there is none */
	struct anvil_journal_entry *journal; /* null: there is no trace */
	uint64_t *journaled;		     /* counts its entries */
	uint32_t journal_entries;
	uint32_t weak_is_strong; /* the host's kernels mark signals as weak that are not */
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

/* In device memory. Words that many waves poll have a cache line to themselves. */
struct anvil_pump_control {
	uint64_t pending_jobs[15]; /* [0]: not 0 when the pump is leaving. Then a bit per wave whose job has chunks left
				    */
	uint32_t zero, padding_of_zero;
	uint32_t active;
	uint32_t unused[31];

	uint64_t epoch; /* 0, or the launch that owns the rings: see devicelib/pump/pump.h */
	uint32_t departed;
	uint32_t n_sources; /* the host changes the sources only while it holds the pump off */
	const struct anvil_pump_source *sources;
	uint64_t block_ranks[ANVIL_PUMP_MODES][ANVIL_PUMP_MAX_BLOCKS];
	uint64_t padding[13];

	struct anvil_pump_job jobs[ANVIL_PUMP_MAX_WAVES];
};
ANVIL_ASSERT_OFFSET(anvil_pump_control, jobs, 768);

/* In host memory. */
struct anvil_pump_mailbox {
	uint32_t hold;			    /* by the host: no pump may touch the sources */
	uint32_t running;		    /* by the pump, before it reads `hold` */
	uint32_t started[ANVIL_PUMP_MODES]; /* the last launch of each mode that got onto the GPU */
	uint64_t clock;			    /* by the debug pump, when it is asked for the time */
};

struct anvil_pump_launch {
	struct anvil_pump_control *control;
	struct anvil_pump_mailbox *mailbox;
	uint64_t idle, lifetime; /* nanoseconds */
	uint32_t id;		 /* not 0 */
	uint32_t mode;
	uint32_t blocks;
};

#endif
