/*
 * The proxy engine: operations that a CPU thread starts, for NCCL's host calls and for descriptors that no pump
 * drains. Those of one client to one peer complete in order, and a signal follows all of them that came before it.
 */
#ifndef ANVIL_ENGINE_PROXY_PROXY_H
#define ANVIL_ENGINE_PROXY_PROXY_H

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
/* When it returns, nothing touches the window, which has left the communicator's table. A peer's later write is
 * dropped. */
void anvil_proxy_forget_window(struct anvil_proxy *proxy, const struct anvil_window_state *window);

/* The descriptor rings of a set of contexts. */
struct anvil_proxy_rings {
	unsigned contexts;
	uint32_t depth;
	uint32_t first_index;
	struct anvil_gfd *slots; /* host memory: [context][peer][depth] */
	uint32_t *consumed;	 /* host memory: context c's indices start at c * index_stride */
	size_t index_stride;
	/* Context c's signals start at byte c * signal_stride; its counters, here only, at counter_offset + c * ... */
	const struct anvil_window_state *cells;
	size_t signal_stride, counter_offset, counter_stride;
	uint32_t signal_cells, n_counters;	/* per context; signal_cells includes the barriers' */
	const struct anvil_dev_report *reports; /* [context], host memory: after a kernel's error, never signal */
	const atomic_bool *halted; /* set once the kernels can see that the client or the communicator has failed */
	bool always_strong;	   /* its kernels call signals weak whose order they rely on */
};

/* A client is one set of contexts. `rings` is null in hosted mode. Its faults go to `error`, which outlives it. */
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
struct anvil_proxy_counts anvil_proxy_client_counts(struct anvil_proxy_client *client);

enum anvil_proxy_verb {
	ANVIL_PROXY_PUT, /* of 0 bytes, the windows may be null */
	ANVIL_PROXY_GET,
	ANVIL_PROXY_FLUSH, /* always of 0 bytes */
};

struct anvil_proxy_place {
	const struct anvil_window_state *window;
	uint64_t offset;
};

struct anvil_proxy_op {
	enum anvil_proxy_verb verb;
	int peer;
	struct anvil_proxy_place local, remote;
	uint64_t bytes;
	struct anvil_proxy_place signal; /* at the peer; no window, no signal */
	uint64_t operand;
	bool weak; /* shuffling may let the signal pass earlier puts */
};

/* Data path, any thread. Validates, then queues: it never refuses for lack of room. */
int anvil_proxy_post(struct anvil_proxy_client *client, const struct anvil_proxy_op *op,
		     struct anvil_proxy_request **out);
/* Makes progress. A request that is done or has failed is freed. */
int anvil_proxy_test(struct anvil_proxy_request *request, bool *done);
void anvil_proxy_progress(struct anvil_proxy *proxy);

#endif
