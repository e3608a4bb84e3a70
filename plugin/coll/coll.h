/*
 * The collectives' chunks. A call becomes a plan (plan.c), which a stream carries out as a ready sync, a batch of
 * copies and a complete sync (sync.c, batch.c, streamed.c), or a kernel does (launch.c). Neither can time out on its
 * own, so a watchdog (watchdog.c) names the rank that they wait for and ends their waits.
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
#define ANVIL_COLL_MAX_OPS (6 * ANVIL_MAX_MAPPED_RANKS + 8)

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
	void *kernel[2]; /* for even blocks, and for all-to-all-v */
	unsigned max_blocks, threads;
};

struct anvil_coll_watchdog;

/* A communicator's state. It outlives anvil_coll_finalize(), and is initialised exactly when `ready` is not null. */
struct anvil_coll {
	struct anvil_comm *comm;
	struct anvil_comm_state *state;
	const struct anvil_stream_ops *streams;
	const struct anvil_kernel_ops *kernels;
	unsigned faults; /* enum anvil_coll_fault */

	struct anvil_window *window;
	struct anvil_coll_control *control; /* device memory, as are the next two */
	uint32_t *ready, *complete;
	uint32_t sequence;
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

	_Atomic uint64_t timeout;
	struct anvil_coll_report *report;
	struct anvil_coll_watchdog *watchdog;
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
	const size_t *send_counts, *send_offsets, *recv_counts, *recv_offsets, *peer_offsets;
	int datatype, root;
};

/* A call that has been checked. Offsets are in bytes, from the start of the windows. */
struct anvil_coll_plan {
	const struct anvil_coll_call *call;
	const char *name;
	const struct anvil_window_state *local, *remote; /* `remote` is null if there is nothing to do */
	struct anvil_coll_pattern pattern;		 /* for all-to-all-v, only the buffers' offsets */
	uint64_t block_bytes;				 /* for all-to-all-v, this rank's largest */
	size_t element;
	bool pull, in_place;
	bool mapped;	 /* every rank has mapped every other's part of the remote window */
	uint32_t digest; /* of all that the ranks must agree on */
};

/* Local. */
int anvil_coll_plan(struct anvil_comm *comm, const struct anvil_coll_call *call, struct anvil_coll_plan *plan);
/* For all-to-all-v, the call must have peer_offsets. */
struct anvil_coll_move anvil_coll_plan_move(const struct anvil_coll_plan *plan, int peer);

/* The two ways to carry out a plan. A failure after something was queued is sticky. */
int anvil_coll_stream(struct anvil_coll *coll, const struct anvil_coll_plan *plan, void *stream, bool captured);
int anvil_coll_launch(struct anvil_coll *coll, const struct anvil_coll_plan *plan, void *stream, bool captured,
		      bool routed);

/* Local. Fails with -ENOEXEC if the library was built without kernels for this GPU. */
int anvil_coll_load_kernels(struct anvil_coll *coll, bool routed);

int anvil_coll_watchdog_start(struct anvil_coll *coll);
/* Accepts a state without one. */
void anvil_coll_watchdog_stop(struct anvil_coll *coll);
/* Fails the communicator if a peer has given up, which a stream that has finished may not have noticed. */
int anvil_coll_check_peers(struct anvil_coll *coll);
/* Data path: a sync is about to be queued on that slot set; an eager collective will end with `last_tag`. */
void anvil_coll_watch_slot_set(struct anvil_coll *coll, enum anvil_coll_slot_set_kind slot_set, uint32_t last_tag);
/* The context's errors then end the kernels' waits. */
void anvil_coll_watch_context(struct anvil_coll *coll, struct anvil_context *context);

#endif
