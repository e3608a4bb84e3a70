/* The hang report's lines on copy rings and on the proxy engine. */
#include <inttypes.h>

#include "devicelib/kernel/dirty.h"
#include "plugin/diag/hang.h"

#define MAX_CONTEXTS_IN_LINE 8

static struct anvil_dump_header header_of(const struct anvil_queue *queue, uint64_t published, uint64_t rptr)
{
	uint64_t first = anvil_first_ring_position(&queue->device->settings);
	/* The two were not read at one moment. */
	published = (int64_t)(published - rptr) > 0 ? published : rptr;
	return (struct anvil_dump_header){.kind = ANVIL_DUMP_PACKETS,
					  .slots = queue->ring.size / ANVIL_SDMA_SLOT_BYTES,
					  .first_slot = (uint32_t)(first % queue->ring.size / ANVIL_SDMA_SLOT_BYTES),
					  .posted = (published - first) / ANVIL_SDMA_SLOT_BYTES,
					  .completed = (rptr - first) / ANVIL_SDMA_SLOT_BYTES};
}

/* Rings are pooled, so there may be none of this communicator's. */
static void add_contexts(struct anvil_hang *hang, const struct anvil_held_queue *held,
			 const struct anvil_ring_snapshot *state, struct anvil_text *line)
{
	size_t queue = (size_t)held->peer * hang->comm->settings.channels + held->channel;
	bool all_fetched = (int64_t)(state->published - state->rptr) <= 0;
	unsigned found = 0;
	for (const struct anvil_context_group *const *group = hang->groups; group < hang->groups + hang->n_groups;
	     group++)
		for (uint32_t i = 0; i < (*group)->shape.count; i++) {
			uint64_t tail = 0;
			anvil_hang_read(hang, &tail,
					(uint64_t *)anvil_contexts_part(*group, (*group)->tails, i) + queue,
					sizeof(tail));
			if (tail & ANVIL_TAIL_PENDING &&
			    (all_fetched || tail & ANVIL_TAIL_MARKED ||
			     !anvil_reached64(state->rptr, tail - ANVIL_TAIL_PENDING)) &&
			    found++ < MAX_CONTEXTS_IN_LINE)
				anvil_text_add(line, "%s%u", found > 1 ? ", " : "; unfinished work of context ", i);
		}
	if (found > MAX_CONTEXTS_IN_LINE)
		anvil_text_add(line, " and %u more", found - MAX_CONTEXTS_IN_LINE);
}

void anvil_hang_copy_ring(struct anvil_hang *hang, const struct anvil_held_queue *held)
{
	const struct anvil_ring *handle = &held->queue->ring;
	struct anvil_ring_snapshot state = {0};
	hang->blind = hang->blind || anvil_ring_snapshot(held->queue, &state);
	if (hang->blind)
		return;
	struct anvil_dump_header ring = header_of(held->queue, state.published, state.rptr);
	ring.peer = held->peer;
	ring.index = held->channel;
	bool busy = anvil_ring_holds_work(&state);
	if (ring.posted)
		anvil_hang_dump(hang, &ring, handle->slots);
	if (!(busy || (ring.posted && !hang->brief)) ||
	    !anvil_hang_admit(hang, busy ? ANVIL_HANG_COPY_RING : ANVIL_HANG_FINISHED))
		return;
	struct anvil_text line = {0};
	anvil_text_add(&line, "copy ring to rank %d, channel %u: %" PRIu64 " packet%s posted, %" PRIu64 " %s",
		       held->peer, held->channel, ring.posted, anvil_plural(ring.posted), ring.completed,
		       state.failed			     ? "done or dropped, as it has failed"
		       : handle->flags & ANVIL_RING_HARDWARE ? "fetched"
							     : "done");
	if (state.marks_posted)
		anvil_text_add(&line, ", %" PRIu64 " of %" PRIu64 " flushes done", state.marks_done,
			       state.marks_posted);
	if (busy)
		add_contexts(hang, held, &state, &line);
	anvil_hang_line(hang, "%s", line.chars);
	if (ring.posted != ring.completed)
		anvil_hang_oldest(hang, &ring, handle->slots);
}

void anvil_hang_copy_rings(struct anvil_hang *hang, const struct anvil_queues *queues)
{
	for (const struct anvil_held_queue *held = queues->held; held < queues->held + queues->count; held++)
		if (held->for_kernels)
			anvil_hang_copy_ring(hang, held);
}

static void write_flow(struct anvil_hang *hang, const struct anvil_flow_snapshot *flow)
{
	bool busy = flow->posted != flow->completed;
	if ((!busy && hang->brief) || !anvil_hang_admit(hang, busy ? ANVIL_HANG_QUEUE : ANVIL_HANG_FINISHED))
		return;
	struct anvil_text line = {0}, oldest = {0};
	anvil_text_add(&line, "queue to rank %d, context %u: %" PRIu64 " posted, %" PRIu64 " complete", flow->peer,
		       flow->context, flow->posted, flow->completed);
	if (!busy) {
		anvil_hang_line(hang, "%s", line.chars);
		return;
	}
	anvil_hang_line(hang, "%s; %" PRIu64 " have data to start, %" PRIu64 " are short of their signal", line.chars,
			flow->short_of_data, flow->short_of_signal);
	anvil_format_event(&oldest, &flow->oldest);
	if (flow->oldest_bytes_to_start)
		anvil_text_add(&oldest, "; %" PRIu64 " of its bytes have yet to start", flow->oldest_bytes_to_start);
	anvil_hang_line(hang, "  oldest: %s", oldest.chars);
}

static void write_link(struct anvil_hang *hang, const struct anvil_link_snapshot *link)
{
	if (anvil_hang_admit(hang, ANVIL_HANG_STREAM))
		anvil_hang_line(hang,
				"stream to rank %d: queued %" PRIu64 ", sent %" PRIu64 ", acknowledged %" PRIu64
				"; from it: applied %" PRIu64 ", landed %" PRIu64 ", %" PRIu64 " bytes held; %" PRIu64
				" gets and %" PRIu64 " fetches open",
				link->peer, link->queued, link->sent, link->acknowledged, link->applied, link->landed,
				link->held_bytes, link->gets, link->fetches);
}

/* The CPU reaches all of this ring. */
static void write_producer(struct anvil_hang *hang, const struct anvil_producer_snapshot *producer)
{
	const struct anvil_ring *handle = &producer->queue->ring;
	uint64_t published = anvil_load64(handle->published), rptr = anvil_load64(handle->rptr);
	if (producer->done != producer->posted && anvil_hang_admit(hang, ANVIL_HANG_COPY_RING))
		anvil_hang_line(hang,
				"the proxy engine's copy ring: %" PRIu64 " packets posted, %" PRIu64
				" submitted, %" PRIu64 " done; wptr %" PRIu64 ", rptr %" PRIu64,
				producer->posted, producer->submitted, producer->done, published, rptr);
	struct anvil_dump_header ring = header_of(producer->queue, published, rptr);
	ring.kind = ANVIL_DUMP_PROXY_PACKETS;
	ring.peer = producer->peer;
	if (ring.posted)
		anvil_hang_dump(hang, &ring, handle->slots);
}

void anvil_hang_proxy(struct anvil_hang *hang, const struct anvil_proxy_snapshot *snapshot)
{
	for (size_t i = 0; i < snapshot->n_flows; i++)
		write_flow(hang, &snapshot->flows[i]);
	for (size_t i = 0; i < snapshot->n_links; i++)
		write_link(hang, &snapshot->links[i]);
	for (size_t i = 0; i < snapshot->n_producers; i++)
		write_producer(hang, &snapshot->producers[i]);
}
