/* Reads the state of the copy rings that kernels produce into: to drain them, and to find stalls. */
#include <inttypes.h>

#include "plugin/engine/anvil/queues.h"

int anvil_ring_snapshot(const struct anvil_queue *queue, struct anvil_ring_snapshot *out)
{
	const struct anvil_ring *ring = &queue->ring;
	const struct {
		void *to;
		const void *from;
		size_t bytes;
	} words[] = {{&out->published, ring->published, sizeof(out->published)},
		     {&out->rptr, ring->rptr, sizeof(out->rptr)},
		     {&out->failed, &ring->control->failed, sizeof(out->failed)},
		     {&out->marks_posted, &ring->control->marks_posted, sizeof(out->marks_posted)},
		     {&out->marks_done, &ring->control->marks_done, sizeof(out->marks_done)}};
	size_t count = ANVIL_COUNT_OF(words) - (ring->flags & ANVIL_RING_HARDWARE ? 0 : 2);
	int err = 0;
	for (size_t i = 0; i < count && !err; i++)
		err = queue->device->platform->copy(queue->device, words[i].to, words[i].from, words[i].bytes);
	return err;
}

/* Returns false, having failed the communicator, if the ring is of no more use. */
static bool is_usable(struct anvil_comm_state *comm, const struct anvil_held_queue *held,
		      struct anvil_ring_snapshot *state)
{
	*state = (struct anvil_ring_snapshot){.failed = held->queue->failed};
	int err = state->failed ? 0 : anvil_ring_snapshot(held->queue, state);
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
			  const struct anvil_ring_snapshot *state)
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
	struct anvil_ring_snapshot state;
	if (!is_usable(comm, held, &state))
		return;
	uint64_t goal = state.published;
	struct anvil_waiter waiter = anvil_waiter_begin(comm->settings.timeout);
	while ((int64_t)(goal - state.rptr) > 0 && anvil_waiter_pause(&waiter)) {
		uint64_t before = state.rptr;
		if (!is_usable(comm, held, &state))
			return;
		if (state.rptr != before)
			anvil_waiter_progress(&waiter);
	}
	if ((int64_t)(goal - state.rptr) <= 0 && !comm->device->platform->queue_settle(held->queue))
		return;
	fail_by_stall(comm, held, &state);
	comm->observer->ring_failed(comm, held);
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

/* A kernel that waits for room holds a reservation, so only the ring's own failure can end that wait. */
static bool stalled(const struct anvil_queues *queues, const struct anvil_held_queue *held)
{
	bool abandoned = held->counted_as_failed && held->queue->failed_users == held->queue->users;
	if (held->lost)
		return false;
	return held->progress.still_for >= queues->comm->settings.timeout ||
	       (abandoned && held->progress.still_for >= ANVIL_ABANDONED_RING_TIMEOUT);
}

bool anvil_queues_watch(struct anvil_queues *queues, uint64_t tick)
{
	bool any = false;
	for (struct anvil_held_queue *held = queues->held; held < queues->held + queues->count; held++) {
		if (queues->comm->error.code && !held->counted_as_failed) {
			held->counted_as_failed = true;
			held->queue->failed_users++;
		}
		struct anvil_ring_snapshot state;
		/* Also after the communicator has failed: only its own failure ends the waits of a ring's producers. */
		if (!held->for_kernels || held->lost)
			continue;
		held->lost = !is_usable(queues->comm, held, &state);
		if (held->lost)
			continue;
		anvil_progress_poll(&held->progress, tick, anvil_ring_holds_work(&state),
				    state.rptr + state.marks_done);
		if (stalled(queues, held)) {
			fail_by_stall(queues->comm, held, &state);
			any = true;
		}
	}
	return any;
}

bool anvil_queues_busy(const struct anvil_queues *queues)
{
	bool busy = false;
	for (const struct anvil_held_queue *held = queues->held; held < queues->held + queues->count; held++)
		busy |= held->progress.waited;
	return busy;
}

void anvil_queues_fail_stalled(struct anvil_queues *queues)
{
	for (const struct anvil_held_queue *held = queues->held; held < queues->held + queues->count; held++)
		if (stalled(queues, held))
			anvil_queue_fail(held->queue);
}
