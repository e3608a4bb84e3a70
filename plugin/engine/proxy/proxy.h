/*
 * The proxy engine: operations that a CPU thread starts, for NCCL's host calls and for kernels' queues that no pump
 * serves. Those of one client to one peer complete in order, and a signal follows all of them that came before it.
 */
#ifndef ANVIL_ENGINE_PROXY_PROXY_H
#define ANVIL_ENGINE_PROXY_PROXY_H

#include "devicelib/common/op.h"
#include "plugin/engine/comm_state.h"

struct anvil_proxy;
struct anvil_proxy_client;
struct anvil_proxy_request;

/* Collective. */
int anvil_proxy_create(struct anvil_comm_state *comm, struct anvil_proxy **out);
/* Local, after its clients. Accepts null. */
void anvil_proxy_destroy(struct anvil_proxy *proxy);

/* Waits for all that was posted to it or to its clients' rings. After the timeout, fails each client that lags. */
void anvil_proxy_drain(struct anvil_proxy *proxy);
/* Before it enters the communicator's table. One that the network refuses is staged. */
void anvil_proxy_add_window(struct anvil_proxy *proxy, struct anvil_window_state *window);
/* When it returns, nothing touches the window, which has left the communicator's table. A peer's later write is
 * dropped. */
void anvil_proxy_forget_window(struct anvil_proxy *proxy, const struct anvil_window_state *window);
/*
 * After anvil_window_revoke(): whether the packets that were posted to that peer by the first such call have run, or
 * never will. It waits for the engine's lock only briefly, so the caller may hold any.
 */
bool anvil_proxy_recalled(struct anvil_proxy *proxy, int peer, uint64_t serial);

struct anvil_decoder;
extern const struct anvil_decoder anvil_descriptor_decoder, anvil_queue_pair_decoder;

/* The queues that a group's kernels post to, one per context and peer, and the cells that their entries name. */
struct anvil_proxy_rings {
	const struct anvil_decoder *decoder;
	unsigned contexts;
	uint32_t depth;
	uint32_t first_index;

	/* For anvil_descriptor_decoder. */
	struct anvil_gfd *slots; /* host memory: [context][peer][depth] */
	uint32_t *consumed;	 /* host memory: context c's indices start at c * index_stride */
	size_t index_stride;
	bool always_strong; /* its kernels call signals weak whose order they rely on */

	/* For anvil_queue_pair_decoder. */
	const struct anvil_queue_pairs *queue_pairs;
	const struct anvil_tables *tables;
	bool companions;

	/* Context c's signals start at byte c * signal_stride; its counters, here only, at counter_offset + c * ... */
	struct anvil_window_state *cells;
	size_t signal_stride, counter_offset, counter_stride;
	uint32_t n_signals, n_counters;		/* per context; the barriers' cells follow the signals */
	const struct anvil_dev_report *reports; /* [context], host memory: after a kernel's error, never signal */
	const atomic_bool *halted; /* set once the kernels can see that the client or the communicator has failed */
};

/* A client is one context group. `rings` is null in hosted mode. Its faults go to `error`, which outlives it. */
int anvil_proxy_client_create(struct anvil_proxy *proxy, const struct anvil_proxy_rings *rings,
			      struct anvil_sticky_error *error, struct anvil_proxy_client **out);
/* Drains it within the timeout first. Its requests end with it, and must not be tested afterwards. Accepts null. */
void anvil_proxy_client_destroy(struct anvil_proxy_client *client);
/*
 * For a client that has failed, again and again: passes the tickets that kernels gave up. It reads `produced`, which
 * is laid out as the consumers' indices, and `states`, one per context, with the platform's copy.
 */
void anvil_proxy_client_skip_abandoned(struct anvil_proxy_client *client, const uint32_t *produced,
				       const struct anvil_dev_state *states);

struct anvil_proxy_counts {
	uint64_t by_copy_ring, by_shared_memory, by_network;
};
void anvil_proxy_client_add_counts(struct anvil_proxy_client *client, struct anvil_proxy_counts *sum);

struct anvil_proxy_place {
	const struct anvil_window_state *window;
	uint64_t offset;
};

/* An operation as it was asked for: move the data, then signal, then count. With none of the three, it is a flush. */
struct anvil_proxy_op {
	enum anvil_verb verb;
	int peer;
	struct anvil_proxy_place local, remote; /* unused if `bytes` is 0 */
	uint64_t bytes;
	uint64_t value; /* of ANVIL_VERB_PUT_VALUE, in place of `local` */

	struct anvil_proxy_place signal; /* at the peer, if it has a window */
	uint64_t operand;
	bool weak; /* shuffling may let the signal pass earlier puts */

	/* Only kernels can ask for these, as they name the cells of a context. */
	bool signals_by_index, counts;
	bool from_library; /* whose barriers use the cells that follow the signals */
	uint64_t signal_index, counter_index;
};

static inline bool anvil_op_signals(const struct anvil_proxy_op *op)
{
	return op->signal.window || op->signals_by_index;
}

/* Data path, any thread. Validates, then queues: it never refuses for lack of room. */
int anvil_proxy_post(struct anvil_proxy_client *client, const struct anvil_proxy_op *op,
		     struct anvil_proxy_request **out);
/* Makes progress. A request that is done or has failed is freed. */
int anvil_proxy_test(struct anvil_proxy_request *request, bool *done);
void anvil_proxy_progress(struct anvil_proxy *proxy);

#endif
