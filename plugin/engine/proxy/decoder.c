#include "decoder.h"

#include <inttypes.h>

#include "plugin/engine/refusal.h"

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

int anvil_decoder_find_window(struct anvil_proxy *proxy, const struct anvil_dev_window *handle, uint64_t offset,
			      uint64_t bytes, struct anvil_proxy_place *out)
{
	*out = (struct anvil_proxy_place){anvil_proxy_window_by_handle(proxy, (uint64_t)handle), offset};
	if (out->window)
		return 0;
	struct anvil_dev_report report = {.error = ANVIL_DEV_STALE_WINDOW,
					  .window = anvil_window_retired_serial(proxy->comm, (uint64_t)handle),
					  .offset = offset,
					  .size = bytes};
	if (report.window)
		return anvil_refuse("a kernel", proxy->comm->rank, &report);
	return anvil_fail_quietly(-EINVAL,
				  "a kernel asked for offset %" PRIu64
				  " of %p, which is not the handle of a window. Use "
				  "a window of this communicator, and keep it registered until the kernel has ended.",
				  offset, (const void *)handle);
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
