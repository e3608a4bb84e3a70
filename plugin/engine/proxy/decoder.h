/*
 * A decoder reads one format of the queues that kernels post to, and gives each entry to a flow as one op. Entries are
 * numbered from 0: the next to take is flow->accepted, and those below flow->completed have arrived or are discarded.
 * Every call here is made with the proxy's lock, and none waits unless anvil_proxy_may_block() allows it.
 */
#ifndef ANVIL_ENGINE_PROXY_DECODER_H
#define ANVIL_ENGINE_PROXY_DECODER_H

#include "flow.h"

struct anvil_decoder {
	/* How many entries there are to take, up to `max`. */
	uint32_t (*waiting)(const struct anvil_flow *flow, uint32_t max);
	/* Decodes the entry numbered flow->accepted. Returns -EAGAIN if it is not there yet; else fails quietly. */
	int (*decode)(struct anvil_flow *flow, struct anvil_proxy_op *op);
	/* The entry is not needed any more. A debugging mode delays this until it has checksummed the put's source. */
	void (*release)(struct anvil_flow *flow, uint64_t number);
	/* Tells the kernels that the entries from flow->reported up to flow->completed are complete. */
	void (*report)(struct anvil_flow *flow);
	/* Lists the flows whose doorbells have rung. Null if kernels ring none. */
	void (*answer_doorbells)(struct anvil_proxy_client *client);
};

/* decoder.c: what is common to all formats. */

/* How many entries the flow could take now, up to `max`. */
uint32_t anvil_flow_waiting(const struct anvil_flow *flow, uint32_t max);
/* Decodes, checks and queues what kernels have posted. Returns whether there was anything. */
bool anvil_flow_take(struct anvil_flow *flow);
void anvil_flow_report(struct anvil_flow *flow);
/* The place of `bytes` at an offset of the window with that handle. Fails quietly. */
int anvil_decoder_find_window(struct anvil_proxy *proxy, const struct anvil_dev_window *handle, uint64_t offset,
			      uint64_t bytes, struct anvil_proxy_place *out);

/* descriptors.c */

/* After an error: passes the empty slots that have had room for a while, up to the producers' index. */
void anvil_descriptors_pass_holes(struct anvil_flow *flow, uint32_t produced);

#endif
