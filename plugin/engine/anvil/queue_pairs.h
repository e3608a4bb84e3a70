/* A context group's GDAKI queue pairs: where each lies, and who serves it. */
#ifndef ANVIL_ENGINE_ANVIL_QUEUE_PAIRS_H
#define ANVIL_ENGINE_ANVIL_QUEUE_PAIRS_H

#include "engine.h"

/*
 * Requests lie in host memory, and the doorbell and the completions near who serves them. A kernel takes a microsecond
 * over each ring of a doorbell in host memory, which would hold back the device, but not the proxy engine.
 */
enum anvil_qp_route {
	ANVIL_QP_TO_DEVICE,
	ANVIL_QP_TO_PROXY,
	ANVIL_QP_NOWHERE, /* the peer was not asked for: a request is dropped, and fails the group */
};

struct anvil_queue_pairs_shape {
	uint32_t contexts;
	uint32_t depth; /* a power of two, or 0 to have one chosen */
	uint32_t rank_stride;
	bool companions;
};

/* A GPU rings those that share a cache line in turn. */
struct anvil_proxy_doorbell {
	_Alignas(128) uint64_t rung;
	uint64_t answered; /* the proxy engine's */
	size_t number;	   /* of its queue pair */
};

/* Queue pairs are numbered by peer, then by context; the companions follow, in the same order. */
struct anvil_queue_pairs {
	struct anvil_comm_state *comm;
	struct anvil_queue_pairs_shape shape;
	size_t count;
	enum anvil_qp_route *routes; /* by peer */
	size_t by_proxy;	     /* how many of them */

	struct anvil_qp *on_device;
	/* As they were at first. The proxy engine keeps `completed` of its own up to date here. */
	struct anvil_qp *on_host;
	struct anvil_qp *no_companions; /* device memory, by peer: stand in where there are none */
	const uint32_t *signal_keys, *counter_keys;
	/* Host memory. */
	struct anvil_proxy_doorbell *proxy_doorbells;
	uint64_t *answers;	   /* the device's, by number */
	uint64_t *stray_doorbells; /* by number, for those without a route; and then by peer, for no_companions */

	char *memory, *host_memory;
	size_t size, host_size;
	struct anvil_pump_source *sources;
	void *drain;
	struct anvil_recall *recalls; /* one for each queue pair; kept by watch.c */
};

/* After a failure of either, they are still stopped and freed. `copies` are the contexts that lie at `contexts`. */
int anvil_queue_pairs_allocate(struct anvil_queue_pairs *pairs, const struct anvil_engine *engine,
			       struct anvil_queue_pairs_shape shape);
int anvil_queue_pairs_start(struct anvil_queue_pairs *pairs, const struct anvil_dev_context *contexts,
			    const struct anvil_dev_context *copies);
/* These two accept zeros. */
void anvil_queue_pairs_stop(struct anvil_queue_pairs *pairs);
void anvil_queue_pairs_free(struct anvil_queue_pairs *pairs);

static inline int anvil_qp_peer(const struct anvil_queue_pairs *pairs, size_t number)
{
	return (int)(number % (size_t)pairs->comm->nranks);
}

static inline uint32_t anvil_qp_context(const struct anvil_queue_pairs *pairs, size_t number)
{
	return (uint32_t)(number / (size_t)pairs->comm->nranks % pairs->shape.contexts);
}

static inline bool anvil_qp_is_companion(const struct anvil_queue_pairs *pairs, size_t number)
{
	return number / (size_t)pairs->comm->nranks >= pairs->shape.contexts;
}

static inline enum anvil_qp_route anvil_qp_route_of(const struct anvil_queue_pairs *pairs, size_t number)
{
	return pairs->routes[anvil_qp_peer(pairs, number)];
}

/* Requests since the creation. */
struct anvil_qp_counts {
	uint64_t reserved, ready, completed;
	bool overrun; /* more than a lap of completions lies between the last that kernels saw and their last request */
};

/* One for each queue pair, for the caller to free; or null, with a quiet error. */
struct anvil_qp_counts *anvil_queue_pairs_read(const struct anvil_queue_pairs *pairs);
/* If a kernel has posted where there is no queue, says so as a kernel's report would, and returns true. */
bool anvil_queue_pairs_find_stray(const struct anvil_queue_pairs *pairs, uint32_t *context,
				  struct anvil_dev_report *report);

#endif
