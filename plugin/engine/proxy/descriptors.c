/* The consumer of descriptor rings in host memory. */
#include <inttypes.h>
#include <stdio.h>

#include "devicelib/common/descriptor.h"
#include "plugin/engine/proxy/flow.h"
#include "plugin/util/system.h"

#define DESCRIPTORS_PER_ROUND 256
/* A stock kernel whose ticket is passed waits for room for ever, so it gets this long to fill its slot. */
#define HOLE_TIMEOUT (100 * ANVIL_MS)

static struct anvil_gfd *slot_of(const struct anvil_flow *flow, uint64_t number)
{
	const struct anvil_proxy_rings *rings = &flow->client->rings;
	return anvil_gfd_slot(rings->slots, rings->depth, (int)(flow - flow->client->flows),
			      rings->first_index + (uint32_t)number);
}

/* The other slots belong to requests that are not complete, and may still hold their descriptors. */
static uint32_t open_slots(const struct anvil_flow *flow, uint32_t most)
{
	return ANVIL_MIN(most, flow->client->rings.depth - (uint32_t)(flow->accepted - flow->completed));
}

void anvil_descriptors_release(struct anvil_flow *flow, uint64_t number)
{
	if (flow->client->rings.slots)
		anvil_gfd_clear(slot_of(flow, number));
}

uint32_t anvil_descriptors_waiting(const struct anvil_flow *flow, uint32_t most)
{
	most = open_slots(flow, most);
	uint64_t word[ANVIL_GFD_USED_WORDS];
	uint32_t count = 0;
	while (count < most && anvil_gfd_load(slot_of(flow, flow->accepted + count), word))
		count++;
	return count;
}

void anvil_descriptors_report(struct anvil_flow *flow)
{
	const struct anvil_proxy_rings *rings = &flow->client->rings;
	/* Discarded work looks complete, so a kernel that had not seen the error might go on to signal it. */
	if (flow->reported == flow->completed || (anvil_client_status(flow->client) && !*rings->halted))
		return;
	flow->reported = flow->completed;
	anvil_store32(rings->consumed + flow->context * rings->index_stride + flow->peer,
		      rings->first_index + (uint32_t)flow->reported);
}

bool anvil_descriptors_failed(const struct anvil_flow *flow)
{
	const struct anvil_dev_report *reports = flow->client->rings.reports;
	return reports && anvil_load32(&reports[flow->context].error);
}

static int find_window(struct anvil_proxy *proxy, const char *what, const struct anvil_dev_window *handle,
		       uint64_t offset, struct anvil_proxy_place *out)
{
	*out = (struct anvil_proxy_place){anvil_proxy_window_by_handle(proxy, (uint64_t)handle), offset};
	if (out->window)
		return 0;
	uint64_t serial = anvil_window_retired_serial(proxy->comm, (uint64_t)handle);
	if (serial)
		return anvil_reject_retired(what, serial, offset);
	return anvil_fail_quietly(-EINVAL,
				  "the %s is at offset %" PRIu64 ", but %p is not the handle of a window. Use a window "
				  "of this communicator, and keep it registered until the kernel has ended.",
				  what, offset, (const void *)handle);
}

static int translate_data(struct anvil_proxy *proxy, const struct anvil_request *request, struct anvil_task *task)
{
	task->op.verb = request->verb == ANVIL_VERB_GET ? ANVIL_PROXY_GET : ANVIL_PROXY_PUT;
	task->op.bytes = request->bytes;
	task->is_value = request->verb == ANVIL_VERB_PUT_VALUE;
	task->value = request->value;
	if (task->is_value && request->bytes - 1 >= 8)
		return anvil_fail_quietly(-EINVAL, "a value of %" PRIu64 " bytes. A value has 1 to 8.", request->bytes);
	bool get = request->verb == ANVIL_VERB_GET;
	int err = find_window(proxy, get ? "source" : "destination", request->remote, request->remote_offset,
			      &task->op.remote);
	if (err || task->is_value)
		return err;
	return find_window(proxy, get ? "destination" : "source", request->local, request->local_offset,
			   &task->op.local);
}

static int reject_index(const char *what, uint64_t index, const struct anvil_proxy_op *op)
{
	char put[96] = "";
	if (op->bytes)
		snprintf(put, sizeof(put), " for the put to offset %" PRIu64 " of window %" PRIu64, op->remote.offset,
			 op->remote.window->serial);
	return anvil_fail_quietly(-EINVAL, "there is no %s %" PRIu64 "%s. Create the context with more %ss.", what,
				  index, put, what);
}

static int translate_action(const struct anvil_flow *flow, const struct anvil_action *action, struct anvil_task *task)
{
	const struct anvil_proxy_rings *rings = &flow->client->rings;
	if (action->flags & ANVIL_ACTION_COUNT) {
		if (action->counter >= rings->n_counters)
			return reject_index("counter", action->counter, &task->op);
		size_t counters = rings->counter_offset + flow->context * rings->counter_stride;
		task->counter = (struct anvil_proxy_place){rings->cells, counters + 8 * (size_t)action->counter};
	}
	if (!anvil_signals(action))
		return 0;
	task->op.operand = anvil_operand(action);
	if (action->flags & ANVIL_ACTION_AT_ADDRESS)
		return find_window(flow->client->proxy, "signal", action->window, action->signal, &task->op.signal);
	if (action->signal >= rings->signal_cells)
		return reject_index("signal", action->signal, &task->op);
	/* Not one by address, whose own put is an earlier descriptor. */
	task->op.weak = action->flags & ANVIL_ACTION_WEAK && !rings->always_strong;
	task->op.signal =
		(struct anvil_proxy_place){rings->cells, flow->context * rings->signal_stride + 8 * action->signal};
	return 0;
}

/* Fails quietly. */
static int translate(const struct anvil_flow *flow, const uint64_t word[ANVIL_GFD_USED_WORDS], struct anvil_task *task)
{
	struct anvil_proxy *proxy = flow->client->proxy;
	struct anvil_request request;
	if (!anvil_gfd_decode(word, &request))
		return anvil_fail_quietly(
			-EINVAL,
			"malformed: version %llu, op 0x%llx. Build the kernel with the headers of the NCCL "
			"release that it runs on.",
			ANVIL_BITS(word[0], 1, 4), ANVIL_BITS(word[7], 8, 16));
	*task = (struct anvil_task){.op.peer = flow->peer};
	int err = request.verb == ANVIL_VERB_NONE ? 0 : translate_data(proxy, &request, task);
	err = err ? err : translate_action(flow, &request.action, task);
	return err ? err : anvil_check_op(proxy->comm, &task->op, task->is_value);
}

/* Returns false if the descriptor must stay in its slot for now. */
static bool take(struct anvil_flow *flow, const uint64_t word[ANVIL_GFD_USED_WORDS])
{
	struct anvil_proxy_client *client = flow->client;
	if (anvil_flow_status(flow)) {
		if (flow->first)
			return false;
		flow->completed = ++flow->accepted;
		return true;
	}
	struct anvil_task task;
	int err = translate(flow, word, &task);
	if (!err)
		return anvil_flow_accept(flow, &task);
	/* What came before a bad descriptor is carried out. */
	if (!flow->first)
		anvil_sticky_fail(client->error, err, "rank %d: context %u refuses a descriptor for rank %d: %s",
				  client->proxy->comm->rank, flow->context, flow->peer, anvil_error_message());
	return false;
}

bool anvil_descriptors_take(struct anvil_flow *flow)
{
	uint64_t word[ANVIL_GFD_USED_WORDS];
	unsigned count = 0;
	for (unsigned most = open_slots(flow, DESCRIPTORS_PER_ROUND); count < most; count++) {
		struct anvil_gfd *slot = slot_of(flow, flow->accepted);
		if (!anvil_gfd_load(slot, word) || !take(flow, word))
			break;
		bool discarded = !flow->first;
		if (!flow->client->proxy->inspects || discarded)
			anvil_gfd_clear(slot);
	}
	return count;
}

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
			anvil_gfd_clear(slot_of(flow, flow->accepted));
		anvil_descriptors_report(flow);
	}
}
