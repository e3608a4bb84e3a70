/*
 * A flow is the operations of one context to one peer. Each passes four steps, and each step takes them in order:
 * move the data, signal, count, complete. A step waits for the earlier ones only where their paths differ.
 */
#ifndef ANVIL_ENGINE_PROXY_FLOW_H
#define ANVIL_ENGINE_PROXY_FLOW_H

#include "plugin/engine/proxy/state.h"

/* Each keeps a signal behind its own earlier work, and counts what is complete. */
enum anvil_proxy_path {
	ANVIL_BY_RING,
	ANVIL_BY_COPY_OUT, /* a ring's copy that the CPU finishes, which the ring's next add would pass */
	ANVIL_BY_LINK,
	ANVIL_BY_REPLY,
	ANVIL_PROXY_PATHS,
};

struct anvil_goals {
	uint64_t on[ANVIL_PROXY_PATHS];
};

#define ANVIL_REQUEST_PENDING 1

struct anvil_proxy_request {
	struct anvil_proxy_request *next;
	struct anvil_flow *flow;
	uint64_t number; /* in its flow */
	_Atomic int status;
	unsigned tests; /* the caller's */
	struct anvil_proxy_op op;
	uint64_t moved; /* bytes that are on their way */
	bool owes_signal, owes_count;
	struct anvil_goals goals;
	struct anvil_request_debug debug;
};

struct anvil_flow {
	struct anvil_proxy_client *client;
	unsigned context;
	int peer;
	uint64_t accepted, reported, drain_goal;
	_Atomic uint64_t completed;
	/* The first request that has not passed each step, or null. */
	struct anvil_proxy_request *to_move, *to_signal, *to_count, *first, *last;
	struct anvil_goals signal_after;
	bool listed; /* among the proxy's busy flows */
	unsigned idle_rounds;
	uint64_t holes_end, holes_since; /* after an error: the tickets before that have had room since then */
	TAILQ_ENTRY(anvil_flow) busy;
	struct anvil_flow_debug debug;
};

struct anvil_proxy_client {
	struct anvil_proxy *proxy;
	struct anvil_sticky_error *error;
	struct anvil_proxy_rings rings; /* without a decoder in hosted mode */
	struct anvil_proxy_counts counts;
	struct anvil_request_block *blocks;
	struct anvil_proxy_request *spare;
	_Atomic(struct anvil_proxy_request *) returned; /* by callers, who hold no lock */
	struct anvil_proxy_client *next;
	size_t n_flows, next_to_scan;
	struct anvil_flow flows[]; /* [context][peer], and then as many for companions */
};

/* The error that stops a client's work, or 0. */
static inline int anvil_client_status(const struct anvil_proxy_client *client)
{
	int code = client->error->code;
	return code ? code : client->proxy->comm->error.code;
}

/* flow.c */

/* Queues a checked op. Without memory, fails the client and returns null. */
struct anvil_proxy_request *anvil_flow_accept(struct anvil_flow *flow, const struct anvil_proxy_op *op);
void anvil_flow_list(struct anvil_flow *flow);
void anvil_flow_unlist(struct anvil_flow *flow);
/* Returns whether anything happened. */
bool anvil_flow_progress(struct anvil_flow *flow);
bool anvil_flow_uses(const struct anvil_flow *flow, const struct anvil_window_state *window);
void anvil_client_free_requests(struct anvil_proxy_client *client);

/* The parts of a flow's progress, which debug.c puts together in another way. */

/* Why its work must be discarded, or 0. */
int anvil_flow_status(const struct anvil_flow *flow);
/* Before that: leaves no request at any step. */
void anvil_flow_stop(struct anvil_flow *flow);
/* Starts the next chunk of a request's data. Returns whether there was one, and room for it. */
bool anvil_flow_move(struct anvil_flow *flow, struct anvil_proxy_request *request);
/* Whether all that the request has started is complete. */
bool anvil_flow_landed(const struct anvil_flow *flow, const struct anvil_proxy_request *request);
/* These two return false if they must wait. The signal follows the work up to `behind`. */
bool anvil_flow_signal(struct anvil_flow *flow, struct anvil_proxy_request *request, const struct anvil_goals *behind);
bool anvil_flow_count(struct anvil_flow *flow, struct anvil_proxy_request *request);
/* The steps in order. Returns whether anything happened. */
bool anvil_flow_send_signals(struct anvil_flow *flow);
void anvil_flow_add_counts(struct anvil_flow *flow);
bool anvil_flow_first_is_done(const struct anvil_flow *flow);
void anvil_flow_complete_first(struct anvil_flow *flow, int status);

/* snapshot.c */

/* The op, with its windows by serial. */
struct anvil_trace_event anvil_request_event(const struct anvil_proxy_request *request);

/* check.c */

/* Fails quietly, with what is wrong and the remedy. */
int anvil_check_op(const struct anvil_proxy_client *client, const struct anvil_proxy_op *op);

#endif
