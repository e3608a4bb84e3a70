/*
 * What the plugin builds in device memory for kernels that link the device library. Linked bitcode reads these
 * layouts, so fields are only ever added, in the unused space.
 */
#ifndef ANVIL_ABI_CONTEXT_H
#define ANVIL_ABI_CONTEXT_H

#include "gdaki.h"
#include "gfd.h"
#include "sdma.h"

/* The low byte is the layout's version. */
#define ANVIL_CONTEXT_MAGIC 0xA7C01101u

#define ANVIL_MAX_RANKS 4096
#define ANVIL_MAX_MAPPED_RANKS 128
#define ANVIL_MAX_CONTEXTS 1024
#define ANVIL_MAX_SIGNALS (1 << 20)
#define ANVIL_MAX_COUNTERS (1 << 20)
#define ANVIL_MAX_WINDOWS 65536
#define ANVIL_MAX_CHANNELS 8

/* Each barrier of a context uses two signal cells, which follow the user's. */
#define ANVIL_BARRIERS 32
#define ANVIL_BARRIER_CELLS (2 * ANVIL_BARRIERS)

enum anvil_dev_status {
	ANVIL_DEV_OK = 0,
	ANVIL_DEV_BAD_CONTEXT = 1,
	ANVIL_DEV_BAD_PEER = 2,
	ANVIL_DEV_BAD_LOCAL_RANGE = 3,
	ANVIL_DEV_BAD_REMOTE_RANGE = 4,
	ANVIL_DEV_BAD_SIGNAL = 5,
	ANVIL_DEV_BAD_SIGNAL_ADDRESS = 6,
	ANVIL_DEV_BAD_COUNTER = 7,
	ANVIL_DEV_BAD_BARRIER = 8,
	ANVIL_DEV_BAD_VALUE_SIZE = 9,
	ANVIL_DEV_BAD_WINDOW = 10,
	ANVIL_DEV_BAD_DESCRIPTOR = 11,
	ANVIL_DEV_UNMAPPED = 12,
	ANVIL_DEV_ENGINE_FAILED = 13,
	ANVIL_DEV_ABORTED = 14,	  /* by the host, or because a peer failed */
	ANVIL_DEV_TIMED_OUT = 15, /* the only status that is not sticky */
	/* Found by ANVIL_CONTEXT_CHECK. */
	ANVIL_DEV_STALE_WINDOW = 16,   /* used after it was deregistered */
	ANVIL_DEV_SOURCE_CHANGED = 17, /* overwritten before its flush or counter */
	/* Of work requests in a queue pair. */
	ANVIL_DEV_BAD_OPCODE = 18,
	ANVIL_DEV_BAD_KEY = 19,
	ANVIL_DEV_QUEUE_OVERRUN = 20,
	ANVIL_DEV_NOT_CONNECTED = 21,
};

struct anvil_dev_mapping {
	uint64_t base; /* where this device sees the memory; 0 if it does not */
	uint64_t size;
};

/* In the serial of a record whose window was deregistered under ANVIL_CONTEXT_CHECK. */
#define ANVIL_WINDOW_RETIRED (1ull << 63)

/* A memory handle, and an entry of the IPC table. A mapping per rank follows it; ANVIL_MAX_RANKS are readable. */
struct anvil_dev_window {
	struct anvil_dev_mapping local;
	uint64_t serial; /* counts registrations, so all ranks agree on it */
	uint64_t unused;
};
ANVIL_ASSERT_SIZE(anvil_dev_window, 32);

/* `count` window pointers follow; a null one is a free entry. */
struct anvil_dev_ipc_table {
	uint64_t count;
};

enum anvil_path {
	ANVIL_PATH_DIRECT,
	ANVIL_PATH_QUEUED,
	ANVIL_PATH_DESCRIPTOR,
	ANVIL_PATH_COUNT,
};

#define ANVIL_WAIT_RECORDS 8
/* In place of a cell's address. The goal is then a peer. */
#define ANVIL_AWAITS_FLUSH 1u
/* Never 0. Half as wide as the address, as an atomic on it then takes fewer registers. */
#define ANVIL_WAIT_TAG(cell) ((uint32_t)(cell) | 2u)

/* A wait that has taken long, for the hang report. Those who wait for one cell mostly share a record. */
struct anvil_dev_wait_record {
	uint32_t owner; /* the tag of `cell`, which is stored after it; 0 if the record is free */
	uint32_t ended; /* counts the waits that have had it, which tells one long wait from many alike */
	uint64_t cell;	/* the address of what is awaited */
	uint64_t goal;	/* of one of the waiters */
};
ANVIL_ASSERT_SIZE(anvil_dev_wait_record, 24);

enum anvil_proxied {
	ANVIL_PROXIED_DESCRIPTORS = 1 << 0,
	ANVIL_PROXIED_QUEUE_PAIRS = 1 << 1,
};

/* The part of a context that changes, in device memory. */
struct anvil_dev_state {
	uint32_t error;	     /* enum anvil_dev_status; the first one stays */
	uint32_t proxied;    /* enum anvil_proxied: where work has gone to a peer that kernels can also store to */
	uint64_t host_abort; /* address of the host library's 32-bit abort flag, or 0 */
	uint64_t operations[ANVIL_PATH_COUNT];
	uint32_t abandoned; /* non-zero once, after an error, a ticket of a descriptor ring will never be used */
	uint32_t distant;   /* non-zero once the device library has posted a descriptor to any other peer */
	uint32_t unused[4];
	struct anvil_dev_wait_record waits[ANVIL_WAIT_RECORDS];
	uint64_t barrier_rounds[ANVIL_BARRIERS];
};
ANVIL_ASSERT_SIZE(anvil_dev_state, 512);
ANVIL_ASSERT_OFFSET(anvil_dev_state, waits, 64);
ANVIL_ASSERT_OFFSET(anvil_dev_state, barrier_rounds, 256);

/* The first error of a context, in memory that the CPU reads. `error` is stored last. */
struct anvil_dev_report {
	uint32_t error;
	int32_t peer;
	uint64_t window; /* serial */
	uint64_t offset; /* or the index that was refused */
	uint64_t size;
	uint64_t limit;
	uint32_t waits; /* counts the waits that kernels begin: see anvil_note_waiting() */
	uint32_t unused[5];
};
ANVIL_ASSERT_SIZE(anvil_dev_report, 64);

enum anvil_context_flags {
	ANVIL_CONTEXT_FUSED_SIGNAL = 1 << 0,
	ANVIL_CONTEXT_COUNT_OPERATIONS = 1 << 1,
	/* Where a kernel has no copy ring, a large transfer becomes a descriptor rather than direct stores. */
	ANVIL_CONTEXT_PROXY_LARGE = 1 << 2,
	/* NCCL_GIN_ANVIL_CHECK: look for mistakes that cost too much to look for otherwise. */
	ANVIL_CONTEXT_CHECK = 1 << 3,
	/* So a window with no base is one that its owner has deregistered, and what is written there is dropped. */
	ANVIL_CONTEXT_ALL_MAPPED = 1 << 5,
};

#define ANVIL_GFX950 90500u

/* Immutable. The pointers of a path or a mode that the context lacks may be null. */
struct anvil_dev_context {
	uint32_t magic;
	uint32_t nranks;
	uint32_t threshold; /* the largest direct transfer */
	uint32_t flags;
	uint32_t rank;
	uint32_t channels;
	uint32_t base_channel;
	uint32_t channel_stride;
	uint32_t n_signals;
	uint32_t n_counters;
	uint32_t gfx; /* KFD's gfx_target_version; 0 on other devices */
	uint32_t gfd_version;
	struct anvil_dev_state *state;
	struct anvil_dev_report *report;
	uint64_t *signals;
	uint64_t *signal_baselines; /* if present, a reset records the value here and readers subtract it */
	uint64_t *counters;
	const struct anvil_dev_mapping *peer_signals; /* [nranks]: each rank's signal memory */
	uint64_t signal_offset;			      /* of this context's cells in it */
	const struct anvil_ring *queues;	      /* [peer * channels + channel] */
	uint64_t *dirty;			      /* a bit per queue, in as many words as that takes */
	uint64_t *queue_tails;			      /* per queue: see devicelib/kernel/dirty.h */
	const struct anvil_dev_ipc_table *ipc;
	struct anvil_gfd_rings descriptors;
	uint32_t siblings; /* contexts in the array that this is one of */
	/* Direct transfers above the threshold: for each thread of a group; and for one alone, while the pump is away.
	 */
	uint32_t threshold_per_thread, threshold_without_pump;
	uint32_t unused_gap[3];
	struct anvil_qp *queue_pairs; /* [nranks], if the host's kernels are GDAKI's */
	const uint32_t *pump_is_here; /* not 0 while a put that is queued needs no launch */
	uint64_t *pump_hint;	      /* host memory: see anvil_copies_alone() */
	uint32_t unused[10];
};
ANVIL_ASSERT_SIZE(anvil_dev_context, 256);
ANVIL_ASSERT_OFFSET(anvil_dev_context, state, 48);
ANVIL_ASSERT_OFFSET(anvil_dev_context, signals, 64);
ANVIL_ASSERT_OFFSET(anvil_dev_context, queues, 104);
ANVIL_ASSERT_OFFSET(anvil_dev_context, descriptors, 136);

#endif
