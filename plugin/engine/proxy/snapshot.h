/* What the proxy engine holds at one moment, for the hang report. */
#ifndef ANVIL_ENGINE_PROXY_SNAPSHOT_H
#define ANVIL_ENGINE_PROXY_SNAPSHOT_H

#include "proxy.h"

/* A flow that has unfinished work, or that the host has ever posted to. */
struct anvil_flow_snapshot {
	int peer;
	unsigned context;
	uint64_t posted, completed;
	uint64_t short_of_data, short_of_signal; /* requests that have yet to start these */
	struct anvil_trace_event oldest;
	uint64_t oldest_bytes_to_start;
};

/* A link that waits. */
struct anvil_link_snapshot {
	int peer;
	uint64_t queued, sent, acknowledged, applied, landed; /* positions in its two streams */
	uint64_t held_bytes, gets, fetches;
};

struct anvil_producer_snapshot {
	const struct anvil_queue *queue; /* lasts as long as the engine */
	int peer;			 /* the first that uses it */
	uint64_t posted, submitted, done;
};

struct anvil_proxy_snapshot {
	size_t n_flows, n_links, n_producers;
	struct anvil_flow_snapshot *flows;
	struct anvil_link_snapshot *links;
	struct anvil_producer_snapshot *producers;
};

/* Fails quietly, without memory or if the engine's lock is not to be had in that time. */
int anvil_proxy_snapshot(struct anvil_proxy *proxy, uint64_t timeout, struct anvil_proxy_snapshot *out);
void anvil_proxy_snapshot_free(struct anvil_proxy_snapshot *snapshot);

#endif
