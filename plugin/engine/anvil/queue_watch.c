/* Reads the state of the copy rings that kernels produce into: to report it, to drain them, and to find stalls. */
#include <inttypes.h>

#include "devicelib/kernel/dirty.h"
#include "group.h"
#include "plugin/engine/anvil/queue_list.h"
#include "plugin/util/wait.h"

#define MAX_CONTEXTS_IN_LINE 8

struct ring_state {
	uint64_t published, rptr;
	uint64_t marks_posted, marks_done; /* hardware's alone, whose rptr passes packets that have yet to run */
	uint32_t failed;
};

static int read_state(struct anvil_device *device, const struct anvil_ring *ring, struct ring_state *state)
{
	int err;
	if ((err = device->platform->copy(device, &state->published, ring->published, 8)) ||
	    (err = device->platform->copy(device, &state->rptr, ring->rptr, 8)) ||
	    (err = device->platform->copy(device, &state->failed, &ring->control->failed, 4)) ||
	    !(ring->flags & ANVIL_RING_HARDWARE) ||
	    (err = device->platform->copy(device, &state->marks_posted, &ring->control->marks_posted, 8)))
		return err;
	return device->platform->copy(device, &state->marks_done, &ring->control->marks_done, 8);
}

static bool holds_work(const struct ring_state *state)
{
	return (int64_t)(state->published - state->rptr) > 0 || state->marks_done < state->marks_posted;
}

/* Rings are pooled, so there may be none of this communicator's. */
static void add_contexts(struct anvil_hang *hang, const struct anvil_held_queue *held, const struct ring_state *state,
			 struct anvil_text *line)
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
			    (all_fetched || !anvil_reached64(state->rptr, tail - ANVIL_TAIL_PENDING)) &&
			    found++ < MAX_CONTEXTS_IN_LINE)
				anvil_text_add(line, "%s%u", found > 1 ? ", " : "; unfinished work of context ", i);
		}
	if (found > MAX_CONTEXTS_IN_LINE)
		anvil_text_add(line, " and %u more", found - MAX_CONTEXTS_IN_LINE);
}

static void write_ring(struct anvil_hang *hang, const struct anvil_held_queue *held)
{
	const struct anvil_ring *handle = &held->queue->ring;
	struct ring_state state = {0};
	if (hang->blind || (hang->blind = read_state(hang->comm->device, handle, &state)))
		return;
	struct anvil_dump_header ring = anvil_hang_copy_ring(held->queue, state.published, state.rptr);
	ring.peer = held->peer;
	ring.index = held->channel;
	bool busy = holds_work(&state);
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

void anvil_queues_report(const struct anvil_queues *queues, struct anvil_hang *hang)
{
	for (const struct anvil_held_queue *held = queues->held; held < queues->held + queues->count; held++)
		if (held->for_kernels)
			write_ring(hang, held);
}

/* Returns false, having failed the communicator, if the ring is of no more use. */
static bool inspect(struct anvil_comm_state *comm, const struct anvil_held_queue *held, struct ring_state *state)
{
	*state = (struct ring_state){.failed = held->queue->failed};
	int err = state->failed ? 0 : read_state(comm->device, &held->queue->ring, state);
	if (err) {
		anvil_sticky_fail(&comm->error, err, "rank %d: lost the device: %s", comm->rank, anvil_error_message());
	} else if (state->failed) {
		held->queue->failed = true;
		anvil_sticky_fail(
			&comm->error, -EIO,
			"rank %d: the copy ring to rank %d has failed, by a stall or by a bad packet. Destroy "
			"the communicator, and look for a kernel that writes outside its memory.",
			comm->rank, held->peer);
	}
	return !err && !state->failed;
}

static void fail_by_stall(struct anvil_comm_state *comm, const struct anvil_held_queue *held,
			  const struct ring_state *state)
{
	anvil_sticky_fail(&comm->error, -ETIMEDOUT,
			  "rank %d: the copy ring to rank %d, channel %u, made no progress for %g s: published %" PRIu64
			  ", read %" PRIu64 ", %" PRIu64
			  " packets waiting. Run `gin-anvil selftest` here, or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			  comm->rank, held->peer, held->channel, (double)comm->settings.timeout / ANVIL_SECOND,
			  state->published, state->rptr, (state->published - state->rptr) / ANVIL_SDMA_SLOT_BYTES);
}

static void drain(struct anvil_comm_state *comm, const struct anvil_held_queue *held)
{
	struct ring_state state;
	if (!inspect(comm, held, &state))
		return;
	uint64_t goal = state.published;
	struct anvil_waiter waiter = anvil_waiter_begin(comm->settings.timeout);
	while ((int64_t)(goal - state.rptr) > 0 && anvil_waiter_pause(&waiter)) {
		uint64_t before = state.rptr;
		if (!inspect(comm, held, &state))
			return;
		if (state.rptr != before)
			anvil_waiter_progress(&waiter);
	}
	if ((int64_t)(goal - state.rptr) <= 0 && !comm->device->platform->queue_settle(held->queue))
		return;
	fail_by_stall(comm, held, &state);
	struct anvil_hang hang = anvil_hang_after_error(comm);
	write_ring(&hang, held);
	anvil_hang_finish(&hang);
	anvil_queue_fail(held->queue);
}

void anvil_queues_drain(struct anvil_queues *queues)
{
	for (const struct anvil_held_queue *held = queues->held; held < queues->held + queues->count; held++) {
		if (!held->for_kernels)
			continue;
		drain(queues->comm, held);
		/* A stalled engine may merely be slow: let it end what it has begun before memory goes. */
		if (held->queue->failed)
			queues->comm->device->platform->queue_settle(held->queue);
	}
}

static bool stalled(const struct anvil_queues *queues, const struct anvil_held_queue *held)
{
	return !held->lost && held->progress.still_for >= queues->comm->settings.timeout;
}

bool anvil_queues_watch(struct anvil_queues *queues, uint64_t tick)
{
	bool any = false;
	for (struct anvil_held_queue *held = queues->held; held < queues->held + queues->count; held++) {
		struct ring_state state;
		/* Also after the communicator has failed: only its own failure ends the waits of a ring's producers. */
		if (!held->for_kernels || held->lost || (held->lost = !inspect(queues->comm, held, &state)))
			continue;
		anvil_progress_poll(&held->progress, tick, holds_work(&state), state.rptr + state.marks_done);
		if (stalled(queues, held)) {
			fail_by_stall(queues->comm, held, &state);
			any = true;
		}
	}
	return any;
}

void anvil_queues_fail_stalled(struct anvil_queues *queues)
{
	for (const struct anvil_held_queue *held = queues->held; held < queues->held + queues->count; held++)
		if (stalled(queues, held))
			anvil_queue_fail(held->queue);
}
