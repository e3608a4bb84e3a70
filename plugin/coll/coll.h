/*
 * The parts of the collectives. A call becomes a plan (plan.c), which a stream carries out as a ready sync, a batch of
 * copies and a complete sync (streamed.c), or a kernel does (launch.c). Neither can give up by itself, so a watchdog on
 * the monitor (watchdog.c) names the rank that they wait for, and ends their waits.
 */
#ifndef ANVIL_COLL_COLL_H
#define ANVIL_COLL_COLL_H

#include "include/anvil/coll.h"
#include "plugin/coll/layout.h"
#include "plugin/core/core.h"
#include "plugin/platform/stream.h"

/* Fault points for tests. Each fails its step with -EIO until it is cleared. */
enum anvil_coll_fault {
	ANVIL_COLL_FAULT_INIT = 1 << 0,
	ANVIL_COLL_FAULT_SYNC = 1 << 1,
	ANVIL_COLL_FAULT_LAUNCH = 1 << 2,
};

/* Two syncs, the clearing of their slots, and a few marks of progress. */
#define ANVIL_COLL_MAX_OPS (6 * ANVIL_MAX_MAPPED_RANKS + 16)

struct anvil_coll_ops {
	size_t count;
	struct anvil_stream_op op[ANVIL_COLL_MAX_OPS];
};

struct anvil_coll_batch {
	struct anvil_copies copies;
	size_t capacity;
};

struct anvil_coll_module {
	void *handle;
	void *even, *uneven; /* the kernels */
	unsigned max_blocks, threads;
};

struct anvil_coll_stall {
	bool seen;
	uint32_t mark; /* of the collective */
	uint64_t waited, warned_at;
	int late;		       /* the rank that it waited for at the last poll */
	bool joined;		       /* by all, then */
	uint64_t roll_call, called_at; /* to ask that rank whether its copies move; or 0 */
	int doubts;		       /* polls in a row that found a reason to give up */
};

/* The watchdog's, which alone writes what is not atomic. */
struct anvil_coll_watch {
	struct anvil_context *_Atomic context;
	/* 1 << 32 | the sequence number after the last call that was queued; 0 while the slot set is unused. */
	_Atomic uint64_t awaited[ANVIL_COLL_SLOT_SETS];
	uint32_t left; /* as last read */
	int withdrawn; /* 0, or one more than a rank that deregisters the window of a call which it has not joined */
	struct anvil_coll_stall streams[ANVIL_COLL_SLOT_SETS], kernel;
	uint64_t watched_at;
	_Atomic uint64_t restarts; /* of a wait's count, as a peer has got further */
	uint64_t edition,
		next_refused; /* the news that was heard, and the first call in it that is still to come here */
	bool marked;	      /* every rank's `gave_up` is set */
};

#define ANVIL_COLL_SKIPS_KEPT 64

/* A communicator's state. It outlives anvil_coll_finalize(), and is initialised exactly when `ready` is not null. */
struct anvil_coll {
	struct anvil_comm *comm;
	struct anvil_comm_state *state;
	const struct anvil_stream_ops *streams;
	const struct anvil_kernel_ops *kernels;
	unsigned faults;      /* enum anvil_coll_fault */
	pthread_mutex_t lock; /* held by other threads while they look, and to change the next */
	bool watched;

	/* Calls are numbered from 1. One that queues nothing, as it is refused or empty, is a skip. */
	_Atomic uint64_t calls, skips;
	_Atomic uint64_t skipped[ANVIL_COLL_SKIPS_KEPT]; /* the latest skips' calls, by their count */

	/* From here on all is zero unless it is initialised. */
	struct anvil_window *window;
	struct anvil_coll_control *control; /* device memory, as are the next two */
	uint32_t *ready, *complete;
	uint32_t sequence;
	/* `sequence` in 64 bits, after the last eager call on the stream path that is queued, or about to be. */
	_Atomic uint64_t position;
	struct anvil_coll_ops ops;
	struct anvil_coll_batch batch;

	/* The same on every rank, so that all take the same path. */
	bool use_kernels, use_rings;
	uint64_t threshold;

	struct anvil_coll_module modules[2]; /* direct and routed */
	struct anvil_context *context;	     /* from the first routed collective on */
	uint32_t ticket;

	/* The last eager collective has finished when this wait would end. No word, no collective. */
	struct anvil_stream_op last;
	void *last_stream;
	uint64_t finished_call;			 /* all up to this one are known to have */
	uint64_t asking_call;			 /* the last that may use any window, at the peers' wish */
	_Atomic uintptr_t unsynchronized_stream; /* plus 1, until anvil_stream_synchronize() has reported on it */

	_Atomic uint64_t timeout;
	struct anvil_coll_report *report;
	struct anvil_coll_watch watch;
};

/* Returns the communicator's state, which it makes, uninitialised, on first use. */
int anvil_coll_state(struct anvil_comm *comm, struct anvil_coll **out);
/* Collective. Loads the routed kernels, and makes the context that they need. */
int anvil_coll_prepare_routes(struct anvil_coll *coll);

/* Where `peer`'s counterpart of a word of our control block is mapped. */
static inline uint32_t *anvil_coll_word_at(const struct anvil_coll *coll, int peer, const uint32_t *word)
{
	return (uint32_t *)(coll->window->state.peers[peer].base + ((uintptr_t)word - (uintptr_t)coll->control));
}

static inline void anvil_coll_ops_add(struct anvil_coll_ops *ops, enum anvil_stream_verb verb, uint32_t *word,
				      uint32_t value)
{
	ops->op[ops->count++] = (struct anvil_stream_op){verb, value, word};
}

struct anvil_coll_sync {
	enum anvil_coll_slot_set_kind slot_set;
	enum anvil_coll_phase phase;
	uint32_t digest;
	struct anvil_coll_placement placement;
};

/* What the next sync of that kind exchanges. */
uint32_t anvil_coll_sync_tag(const struct anvil_coll *coll, struct anvil_coll_sync sync);
/* Appends a write and a wait for each other rank. An eager sync takes the next sequence number. */
int anvil_coll_sync_prepare(struct anvil_coll *coll, struct anvil_coll_sync sync, struct anvil_coll_ops *ops);

int anvil_coll_batch_create(size_t capacity, struct anvil_coll_batch *out);
/* Leaves it all zero. */
void anvil_coll_batch_destroy(struct anvil_coll_batch *batch);
/* Skips an empty copy. */
int anvil_coll_batch_add(struct anvil_coll_batch *batch, void *dst, const void *src, size_t size);
int anvil_coll_batch_launch(struct anvil_coll *coll, const struct anvil_coll_batch *batch, void *stream);

/* A call as it was made. */
struct anvil_coll_call {
	enum anvil_collective collective;
	const void *send;
	void *recv;
	size_t count;
	const size_t *send_counts, *send_offsets, *recv_counts, *recv_offsets;
	int datatype, root;
};

/* A call that has been checked. Offsets are in bytes, from the start of the windows. */
struct anvil_coll_plan {
	const struct anvil_coll_call *call;
	const char *name;
	int rank;
	bool empty; /* on every rank */
	/*
	 * Each receiver says where it wants its blocks, and no buffer need be symmetric: for all-to-all-v, and wherever
	 * windows overlap, as a buffer's address then does not tell which one is meant.
	 */
	bool asks;
	/* If it asks, those of the send and the receive buffer; null for one that this rank does not use. */
	const struct anvil_window_state *local, *remote;
	struct anvil_coll_spare spare;
	struct anvil_coll_pattern pattern; /* if it asks, only the buffers' offsets */
	uint64_t block_bytes;		   /* for all-to-all-v, this rank's largest */
	size_t element;
	bool pull, in_place;
	bool mapped;	 /* every rank has mapped every other's part of the remote window */
	uint32_t digest; /* of all that the ranks must agree on */
	struct anvil_coll_placement placement;
};

/* Local. `number` is the call's. */
int anvil_coll_plan(struct anvil_comm *comm, const struct anvil_coll_call *call, uint64_t number,
		    struct anvil_coll_plan *plan);
/* What passes between this rank and a peer: the first for a plan that does not ask, the second for one that does. */
struct anvil_coll_move anvil_coll_plan_move(const struct anvil_coll_plan *plan, int peer);
struct anvil_coll_pair anvil_coll_plan_pair(const struct anvil_coll_plan *plan, int peer);

/* The two ways to carry out a plan. A failure after something was queued is sticky. */
int anvil_coll_stream(struct anvil_coll *coll, const struct anvil_coll_plan *plan, void *stream, bool captured);
int anvil_coll_launch(struct anvil_coll *coll, const struct anvil_coll_plan *plan, void *stream, bool captured,
		      bool routed);

/* Local. Fails with -ENOEXEC if the library was built without kernels for this GPU. */
int anvil_coll_load_kernels(struct anvil_coll *coll, bool routed);

/* How often a long collective must be seen to move, well before the timeout or the warning. */
static inline uint64_t anvil_coll_progress_interval(const struct anvil_coll *coll)
{
	return ANVIL_MIN(coll->timeout, ANVIL_LATE_WARNING) / 4;
}

/* One poll of the watchdog. */
void anvil_coll_watch(struct anvil_coll *coll);
/* Whether the streams have reached that position. With the lock. */
bool anvil_coll_recalled(struct anvil_coll *coll, int peer, uint64_t position);
/* These fail the communicator. The second does if a rank has given up, which a finished stream may not have noticed. */
int anvil_coll_fail(struct anvil_coll *coll, enum anvil_coll_error_kind kind, int peer);
int anvil_coll_check_peers(struct anvil_coll *coll);

/* Whether the watchdog has ended the waits, so that a collective may have stopped short. */
static inline bool anvil_coll_released(const struct anvil_coll *coll)
{
	return __atomic_load_n(&coll->report->released, __ATOMIC_ACQUIRE);
}

#endif
