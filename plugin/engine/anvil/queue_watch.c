/* Reads the state of the copy rings that kernels produce into: to drain them, for recalls, and to find stalls. */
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

static void *settle(void *argument)
{
	struct anvil_held_queue *held = argument;
	struct anvil_comm_state *comm = held->settler.comm;
	const bool failed = held->queue->failed;
	/* Whoever has failed it may have yet to tell the engine. */
	if (failed)
		anvil_queue_fail(held->queue);
	const int err = comm->device->platform->queue_settle(held->queue);
	struct anvil_ring_snapshot state;
	if (err && is_usable(comm, held, &state)) {
		fail_by_stall(comm, held, &state);
		anvil_queue_fail(held->queue);
	}
	if (err)
		anvil_window_warn_of_stall(comm, held->peer);
	held->written_off = failed || err;
	held->settler.ended = true;
	return NULL;
}

void anvil_queue_join_settler(struct anvil_held_queue *held)
{
	if (!held->settler.started)
		return;
	pthread_join(held->settler.thread, NULL);
	held->settler.started = false;
	held->ran_to = held->settler.goal;
}

/* Returns whether the ring has settled already, for want of a thread. */
static bool start_settler(struct anvil_comm_state *comm, struct anvil_held_queue *held)
{
	held->settler = (struct anvil_settler){.comm = comm, .goal = held->recall.goal};
	held->settler.started = !anvil_thread_start(&held->settler.thread, "anvil-settler", settle, held);
	if (held->settler.started)
		return false;
	settle(held);
	return true;
}

/* Whether the packets up to the goal, which rptr has passed, have also run. */
static bool has_settled(struct anvil_comm_state *comm, struct anvil_held_queue *held)
{
	if (held->queue->ring.flags & ANVIL_RING_HARDWARE && !start_settler(comm, held))
		return false;
	held->ran_to = held->recall.goal;
	return true;
}

/* The monitor fails a ring that stalls or cannot be read. A failed communicator's rings still run. */
static bool ring_recalled(struct anvil_comm_state *comm, struct anvil_held_queue *held, uint64_t serial)
{
	const struct anvil_ring *ring = &held->queue->ring;
	struct anvil_device *device = comm->device;
	if (held->settler.ended)
		anvil_queue_join_settler(held);
	/* It discards its packets, but an engine that is merely slow may be amid some. */
	if (held->queue->failed)
		return !held->settler.started && (held->written_off || start_settler(comm, held));
	if (held->recall.serial != serial &&
	    device->platform->copy(device, &held->recall.goal, ring->published, sizeof(held->recall.goal)))
		return true;
	held->recall.serial = serial;
	if (held->recall.goal == held->ran_to)
		return true;
	if (held->settler.started)
		return false;
	uint64_t rptr;
	if (device->platform->copy(device, &rptr, ring->rptr, sizeof(rptr)))
		return true;
	return (int64_t)(held->recall.goal - rptr) <= 0 && has_settled(comm, held);
}

bool anvil_queues_recalled(struct anvil_queues *queues, int peer, uint64_t serial)
{
	bool all = true;
	for (struct anvil_held_queue *held = queues->held; held < queues->held + queues->count; held++)
		if (held->for_kernels && held->peer == peer)
			all &= ring_recalled(queues->comm, held, serial);
	return all;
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
		anvil_comm_poll_progress(queues->comm, &held->progress, tick, anvil_ring_holds_work(&state),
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
