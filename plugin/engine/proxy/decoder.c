#include "decoder.h"

#define ENTRIES_PER_ROUND 256

/* The other slots belong to requests that are not complete, and may still hold their entries. */
static uint32_t open_slots(const struct anvil_flow *flow, uint32_t max)
{
	return ANVIL_MIN(max, flow->client->rings.depth - (uint32_t)(flow->accepted - flow->completed));
}

uint32_t anvil_flow_waiting(const struct anvil_flow *flow, uint32_t max)
{
	const struct anvil_decoder *decoder = flow->client->rings.decoder;
	return decoder ? decoder->waiting(flow, open_slots(flow, max)) : 0;
}

/* After an error, entries are completed unread, so that kernels find room and their flushes end. */
static bool discard_entry(struct anvil_flow *flow)
{
	if (flow->first || !anvil_flow_waiting(flow, 1))
		return false;
	flow->client->rings.decoder->release(flow, flow->accepted);
	flow->completed = ++flow->accepted;
	return true;
}

static bool take_entry(struct anvil_flow *flow)
{
	struct anvil_proxy_client *client = flow->client;
	struct anvil_proxy_op op = {.peer = flow->peer};
	int err = client->rings.decoder->decode(flow, &op);
	if (err == -EAGAIN)
		return false;
	if (anvil_flow_status(flow))
		return discard_entry(flow);
	if (!err)
		err = anvil_check_op(client, &op);
	if (err) {
		/* What came before a bad entry is carried out first. */
		if (!flow->first)
			anvil_sticky_fail(client->error, err, "rank %d, context %u, peer %d: %s",
					  client->proxy->comm->rank, flow->context, flow->peer, anvil_error_message());
		return false;
	}
	struct anvil_proxy_request *request = anvil_flow_accept(flow, &op);
	if (request && !client->proxy->debugging)
		client->rings.decoder->release(flow, request->number);
	return request;
}

bool anvil_flow_take(struct anvil_flow *flow)
{
	uint32_t count = 0, max = open_slots(flow, ENTRIES_PER_ROUND);
	while (count < max && take_entry(flow))
		count++;
	return count;
}

void anvil_flow_report(struct anvil_flow *flow)
{
	const struct anvil_proxy_rings *rings = &flow->client->rings;
	/* Discarded work looks complete, so a kernel that had not seen the error might go on to signal it. */
	if (flow->reported == flow->completed || (anvil_client_status(flow->client) && !*rings->halted))
		return;
	rings->decoder->report(flow);
	flow->reported = flow->completed;
}
