/* The decoder of descriptor rings in host memory: NCCL's proxy format, which the device library writes too. */
#include "decoder.h"
#include "devicelib/common/descriptor.h"

/* A stock kernel whose ticket is passed waits for room for ever, so it gets this long to fill its slot. */
#define HOLE_TIMEOUT (100 * ANVIL_MS)

static struct anvil_gfd *slot_of(const struct anvil_flow *flow, uint64_t number)
{
	const struct anvil_proxy_rings *rings = &flow->client->rings;
	return anvil_gfd_slot(rings->slots, rings->depth, (int)(flow - flow->client->flows),
			      rings->first_index + (uint32_t)number);
}

static uint32_t waiting(const struct anvil_flow *flow, uint32_t max)
{
	uint64_t word[ANVIL_GFD_USED_WORDS];
	uint32_t count = 0;
	while (count < max && anvil_gfd_load(slot_of(flow, flow->accepted + count), word))
		count++;
	return count;
}

static int decode_data(struct anvil_proxy *proxy, const struct anvil_request *request, struct anvil_proxy_op *op)
{
	op->verb = request->verb;
	op->bytes = request->bytes;
	op->value = request->value;
	if (op->verb == ANVIL_VERB_NONE)
		return 0;
	int err = anvil_decoder_find_window(proxy, request->remote, request->remote_offset, op->bytes, &op->remote);
	if (err || op->verb == ANVIL_VERB_PUT_VALUE)
		return err;
	return anvil_decoder_find_window(proxy, request->local, request->local_offset, op->bytes, &op->local);
}

static int decode_action(struct anvil_proxy *proxy, const struct anvil_action *action, struct anvil_proxy_op *op)
{
	op->counts = action->flags & ANVIL_ACTION_COUNT;
	op->counter_index = action->counter;
	if (!anvil_signals(action))
		return 0;
	op->operand = anvil_operand(action);
	/* Never weak, as its own put is an earlier descriptor. */
	if (action->flags & ANVIL_ACTION_AT_ADDRESS)
		return anvil_decoder_find_window(proxy, action->window, action->signal, sizeof(uint64_t), &op->signal);
	op->signals_by_index = true;
	op->signal_index = action->signal;
	op->weak = action->flags & ANVIL_ACTION_WEAK;
	return 0;
}

static int decode(struct anvil_flow *flow, struct anvil_proxy_op *op)
{
	uint64_t word[ANVIL_GFD_USED_WORDS];
	struct anvil_request request;
	if (!anvil_gfd_load(slot_of(flow, flow->accepted), word))
		return -EAGAIN;
	if (!anvil_gfd_decode(word, &request))
		return anvil_fail_quietly(
			-EINVAL,
			"a descriptor is malformed: version %u, op 0x%x. Build the kernel with the headers of the "
			"NCCL release that it runs on.",
			anvil_gfd_version(word), anvil_gfd_op(word));
	op->from_library = anvil_gfd_from_library(word);
	int err = decode_data(flow->client->proxy, &request, op);
	if (err)
		return err;
	err = decode_action(flow->client->proxy, &request.action, op);
	op->weak &= !flow->client->rings.always_strong;
	return err;
}

static void release(struct anvil_flow *flow, uint64_t number)
{
	anvil_gfd_clear(slot_of(flow, number));
}

static void report(struct anvil_flow *flow)
{
	const struct anvil_proxy_rings *rings = &flow->client->rings;
	/* Pairs with the kernel's acquire in anvil_gfd_post() and anvil_gfd_drain(): the slots are clear by now. */
	anvil_store32(rings->consumed + flow->context * rings->index_stride + flow->peer,
		      rings->first_index + (uint32_t)flow->completed);
}

const struct anvil_decoder anvil_descriptor_decoder = {waiting, decode, release, report, NULL};

void anvil_descriptors_pass_holes(struct anvil_flow *flow, uint32_t produced)
{
	const struct anvil_proxy_rings *rings = &flow->client->rings;
	int32_t ahead = (int32_t)(produced - rings->first_index - (uint32_t)flow->accepted);
	if (ahead <= 0 || flow->reported != flow->accepted)
		return;
	uint64_t now = anvil_now();
	if (flow->holes_end <= flow->accepted) {
		flow->holes_end = flow->accepted + ANVIL_MIN((uint32_t)ahead, rings->depth);
		flow->holes_since = now;
	} else if (now - flow->holes_since >= HOLE_TIMEOUT) {
		for (; flow->accepted != flow->holes_end; flow->completed = ++flow->accepted)
			release(flow, flow->accepted);
		anvil_flow_report(flow);
	}
}
