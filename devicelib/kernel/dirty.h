/*
 * Which of its queues a context still has work in. A queue's tail is the end of the context's last packets there;
 * its dirty bit lets flushes and strong signals skip the queues that have none. A bit is cleared only while the tail
 * is locked at a value that is complete, so no producer's bit is lost and no second flusher returns early.
 */
#ifndef ANVIL_DEVICELIB_KERNEL_DIRTY_H
#define ANVIL_DEVICELIB_KERNEL_DIRTY_H

#include "../common/resolve.h"
#include "../common/wait.h"
#include "ring.h"

/* A tail is 0, a position with the first of these, or the second alone. */
#define ANVIL_TAIL_PENDING 1u
#define ANVIL_TAIL_LOCKED 2u
/* With ANVIL_TAIL_PENDING: a flush of a hardware ring has timed out, and the tail keeps its mark for the next. */
#define ANVIL_TAIL_MARKED 4u
#define ANVIL_TAIL_MARK_BITS 0x01FFFFFFFFFFFFE0ull

/* Threads share a channel in runs of this many, so that a wave stays on one ring. */
#define ANVIL_CHANNEL_RUN 64u

ANVIL_INLINE uint32_t anvil_pick_channel(const struct anvil_dev_context *context, uint32_t caller)
{
	return (ANVIL_FIXED(context->base_channel) +
		ANVIL_FIXED(context->channel_stride) * (caller / ANVIL_CHANNEL_RUN)) %
	       ANVIL_FIXED(context->channels);
}

ANVIL_INLINE uint32_t anvil_own_channel(const struct anvil_dev_context *context)
{
	if (ANVIL_FIXED(context->channels) == 1)
		return 0;
	return anvil_pick_channel(context, anvil_block_index() * anvil_block_size() + anvil_thread_index());
}

ANVIL_INLINE uint32_t anvil_queue_index(const struct anvil_peer_view *view, uint32_t channel)
{
	return (uint32_t)view->peer * ANVIL_FIXED(view->context->channels) + channel;
}

/* Null if the queue is absent. */
ANVIL_INLINE const struct anvil_ring *anvil_queue_ring(const struct anvil_dev_context *context, uint32_t queue)
{
	const struct anvil_ring *queues = ANVIL_FIXED(context->queues);
	if (!queues)
		return NULL;
	ANVIL_CHECKED(queues);
	return ANVIL_FIXED(queues[queue].slots) ? &queues[queue] : NULL;
}

ANVIL_INLINE void anvil_mark_dirty(const struct anvil_dev_context *context, uint32_t queue)
{
	uint64_t *dirty = ANVIL_FIXED(context->dirty);
	if (dirty)
		anvil_or64(&dirty[queue / 64], 1ull << queue % 64);
}

/* A bit per channel to the view's peer that may hold work. */
ANVIL_INLINE uint32_t anvil_dirty_channels(const struct anvil_peer_view *view)
{
	uint32_t channels = ANVIL_FIXED(view->context->channels), first = anvil_queue_index(view, 0);
	uint64_t *dirty = ANVIL_FIXED(view->context->dirty);
	uint64_t bits = UINT64_MAX;
	if (dirty) {
		bits = anvil_load64(&dirty[first / 64]) >> first % 64;
		if (ANVIL_UNLIKELY(first % 64 + channels > 64))
			bits |= anvil_load64(&dirty[first / 64 + 1]) << (64 - first % 64);
	}
	return (uint32_t)bits & ((1u << channels) - 1);
}

/* Records that the context has published packets up to `end`. */
ANVIL_INLINE void anvil_note_queued(const struct anvil_dev_context *context, uint32_t queue, uint64_t end)
{
	uint64_t *tail = ANVIL_FIXED(context->queue_tails) + queue;
	/* This and the CAS pair with the second release in anvil_retire(). */
	uint64_t mine = end | ANVIL_TAIL_PENDING, seen = anvil_acquire64(tail);
	while (!(seen & ANVIL_TAIL_PENDING && anvil_reached64(seen, mine))) {
		uint64_t expected = seen == ANVIL_TAIL_LOCKED ? 0 : seen;
		seen = anvil_cas64(tail, expected, mine);
		if (seen == expected)
			break;
		anvil_relax();
	}
	anvil_mark_dirty(context, queue);
}

/* Forgets a queue's work, which is complete up to `seen`, unless more has come since. */
ANVIL_INLINE void anvil_retire(const struct anvil_dev_context *context, uint32_t queue, uint64_t seen)
{
	uint64_t *tail = ANVIL_FIXED(context->queue_tails) + queue, *dirty = ANVIL_FIXED(context->dirty);
	/* Pairs with each acquire of the tail: whoever finds the queue clean relies on what this thread saw. */
	anvil_release(ANVIL_SCOPE_DEVICE);
	if (seen == ANVIL_TAIL_LOCKED || anvil_cas64(tail, seen, ANVIL_TAIL_LOCKED) != seen)
		return;
	if (dirty)
		anvil_and64(&dirty[queue / 64], ~(1ull << queue % 64));
	/* Pairs with anvil_note_queued(), or the next producer's bit could be set before this one is cleared. */
	anvil_release(ANVIL_SCOPE_DEVICE);
	anvil_store64(tail, 0);
}

/* Whether the context's work in a queue is known to be complete without waiting. */
ANVIL_INLINE bool anvil_queue_settled(const struct anvil_dev_context *context, uint32_t queue)
{
	const struct anvil_ring *ring = anvil_queue_ring(context, queue);
	if (!ring)
		return true;
	/* The tail pairs with the first release in anvil_retire(), and rptr with the engine's store of it. */
	uint64_t tail = anvil_acquire64(ANVIL_FIXED(context->queue_tails) + queue);
	return !(tail & ANVIL_TAIL_PENDING) ||
	       (!(ANVIL_FIXED(ring->flags) & ANVIL_RING_HARDWARE) &&
		anvil_reached64(anvil_acquire64(ANVIL_FIXED(ring->rptr)), tail - ANVIL_TAIL_PENDING));
}

/* It reads as a position long before `tail`, so that the next producer replaces it as it would any other. */
ANVIL_INLINE uint64_t anvil_marked_tail(uint64_t tail, uint64_t mark)
{
	return ((tail - (1ull << 62)) & ~ANVIL_TAIL_MARK_BITS) | mark * ANVIL_SDMA_SLOT_BYTES | ANVIL_TAIL_MARKED;
}

ANVIL_INLINE struct anvil_fence_point anvil_kept_mark(const struct anvil_ring *ring, uint64_t tail)
{
	struct anvil_fence_point fence_point = {&ANVIL_FIXED(ring->control)->marks_done,
						(tail & ANVIL_TAIL_MARK_BITS) / ANVIL_SDMA_SLOT_BYTES};
	return fence_point;
}

/* A wait for room cannot end early once it has reserved, so a mark first waits here for a full ring to move. */
ANVIL_INLINE int anvil_await_ring_moving(const struct anvil_ring *ring, struct anvil_wait *wait)
{
	uint64_t rptr = anvil_load64(ANVIL_FIXED(ring->rptr));
	uint64_t end = anvil_load64(&ANVIL_FIXED(ring->control)->reserved) + ANVIL_SDMA_SLOT_BYTES;
	int status = 0;
	if (end - rptr >= ANVIL_FIXED(ring->size))
		while (!status && anvil_load64(ANVIL_FIXED(ring->rptr)) == rptr && !anvil_ring_failed(ring))
			status = anvil_wait_step(wait);
	return status;
}

/* Waits for the context's work in one queue. */
ANVIL_INLINE int anvil_drain_queue(const struct anvil_peer_view *view, uint32_t queue, struct anvil_wait *wait)
{
	const struct anvil_dev_context *context = view->context;
	const struct anvil_ring *ring = anvil_queue_ring(context, queue);
	/* Pairs with the first release in anvil_retire(). */
	uint64_t tail = anvil_acquire64(ANVIL_FIXED(context->queue_tails) + queue);
	if (ring && tail & ANVIL_TAIL_PENDING) {
		/* False at compile time in a put, which has no registers to spare. */
		bool timed = wait->deadline != ANVIL_FOREVER && ANVIL_FIXED(ring->flags) & ANVIL_RING_HARDWARE;
		bool retried = timed && tail & ANVIL_TAIL_MARKED, keeps_mark = timed && !retried;
		int status = keeps_mark ? anvil_await_ring_moving(ring, wait) : 0;
		if (status)
			return status;
		struct anvil_fence_point fence_point =
			retried ? anvil_kept_mark(ring, tail) : anvil_ring_fence_point(ring, tail - ANVIL_TAIL_PENDING);
		for (;;) {
			bool reached = anvil_fence_point_reached(fence_point);
			if (anvil_ring_failed(ring))
				return anvil_raise(context, ANVIL_DEV_ENGINE_FAILED, view->peer, NULL, 0, 0, 0);
			if (reached)
				break;
			status = anvil_wait_step(wait);
			/* Or each retry would wait for a later mark, behind whatever others have queued since. */
			if (status && keeps_mark)
				anvil_cas64(ANVIL_FIXED(context->queue_tails) + queue, tail,
					    anvil_marked_tail(tail, fence_point.goal));
			if (status)
				return status;
		}
	}
	anvil_retire(context, queue, tail);
	return 0;
}

#endif
