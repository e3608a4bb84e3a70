/*
 * Transfers and flushes for any of NCCL's cooperative groups. What stores cannot do is posted by the code that the
 * kernel has for NCCL's own back end anyway. The pump serves its queues and copy rings alike, and code for a second
 * kind of queue would cost an unedited kernel enough registers to make its launch fail.
 */
#ifndef ANVIL_NCCL_GIN_TRANSFER_H
#define ANVIL_NCCL_GIN_TRANSFER_H

#include "gdaki.h"
#include "lent.h"
#include "resolve.h"

/* Where the context has no threshold for groups, one copies the threshold for every so many of its threads. */
#define ANVIL_GIN_THREADS_PER_THRESHOLD 4
/* Up to here its first thread is faster alone. */
#define ANVIL_GIN_SOLO_BYTES 64

/* Whether the descriptors that the kernel's own calls of the device API have posted to the peer are complete. */
ANVIL_INLINE bool anvil_gin_descriptors_done(const struct anvil_peer_view *view, uint32_t goal)
{
	return anvil_reached32(anvil_acquire32(ANVIL_FIXED(view->context->descriptors.consumed) + view->peer), goal);
}

/* Their consumer's index is across the bus, and few kernels post any. */
ANVIL_INLINE bool anvil_gin_has_descriptors(const struct anvil_peer_view *view, uint32_t &goal)
{
	const struct anvil_dev_state *state = ANVIL_FIXED(view->context->state);
	goal = anvil_load32(ANVIL_FIXED(view->context->descriptors.produced) + view->peer);
	return view->signals ? anvil_load32(&state->proxied) & ANVIL_PROXIED_DESCRIPTORS
			     : anvil_load32(&state->distant);
}

/* Drops the first of `channels` if the kernel's own calls of the device API have no work left in its copy ring. */
ANVIL_INLINE bool anvil_gin_settle(const struct anvil_peer_view *view, uint32_t &channels)
{
	if (!channels)
		return false;
	uint32_t queue = anvil_queue_index(view, anvil_first_lane(channels));
	if (!anvil_queue_settled(view->context, queue))
		return false;
	/* A failed ring's packets are discarded, which looks like completion. */
	const struct anvil_ring *ring = anvil_queue_ring(view->context, queue);
	if (ring && anvil_ring_failed(ring))
		anvil_raise(view->context, ANVIL_DEV_ENGINE_FAILED, view->peer, NULL, 0, 0, 0);
	channels &= channels - 1;
	return true;
}

#define ANVIL_GIN_FETCHED_BYTES 768u

/* Brings so many bytes into the SM's cache in one round trip, for a register a sector. An H100 ignores prefetches. */
ANVIL_INLINE void anvil_gin_fetch(uint64_t src, uint32_t bytes)
{
	uint32_t words[ANVIL_GIN_FETCHED_BYTES / 32] = {}, all = 0;
#pragma unroll
	for (uint32_t i = 0; i < ANVIL_GIN_FETCHED_BYTES / 32; i++)
		if (32 * i < bytes)
			words[i] = (uint32_t)anvil_data_load(src + 32 * i, 4).low;
#pragma unroll
	for (uint32_t word : words)
		all ^= word;
	/* The assembler drops loads that nothing depends on. */
	if (all == 0xA7B1F00D)
		__asm__ volatile("nanosleep.u32 0;");
}

/* Each batch of loads takes a round trip. With more than 8, NCCL's own examples no longer fit 512 threads in an SM. */
ANVIL_INLINE void anvil_gin_copy_long(const struct anvil_op &op, uint32_t member, uint32_t threads)
{
	constexpr uint32_t loads = 8;
	uint32_t stride = 16 * threads, bytes = (uint32_t)op.bytes;
#pragma unroll 1
	for (uint32_t at = 16 * member; at < bytes; at += loads * stride) {
		if (threads == 1 && at % ANVIL_GIN_FETCHED_BYTES == 0)
			anvil_gin_fetch(op.src + at, bytes - at);
		struct anvil_data data[loads] = {};
#pragma unroll
		for (uint32_t i = 0; i < loads; i++)
			if (i * stride < bytes - at)
				data[i] = anvil_data_load(op.src + at + i * stride, 16);
#pragma unroll
		for (uint32_t i = 0; i < loads; i++)
			if (i * stride < bytes - at)
				anvil_data_store(op.dst + at + i * stride, 16, data[i]);
	}
}

ANVIL_INLINE void anvil_gin_move(struct anvil_op op, uint32_t member, uint32_t threads)
{
	bool is_long = op.bytes > 16 * ANVIL_COPY_DEPTH * threads && !((op.dst | op.src | op.bytes) % 16);
	if (ANVIL_UNLIKELY(is_long))
		anvil_gin_copy_long(op, member, threads);
	else
		anvil_move_directly(&op, member, threads, false);
}

/* Waits for the work that calls of the device API have queued for the peer. Returns whether the context has failed. */
ANVIL_INLINE bool anvil_gin_await_library(const struct anvil_dev_context *context, int peer, bool strong)
{
	struct anvil_peer_view view = anvil_peer_view_of(anvil_gin_checked(context), peer);
	uint32_t channels = strong ? anvil_dirty_channels(&view) : 0, spins = 0, goal;
	bool descriptors = anvil_gin_has_descriptors(&view, goal) && strong;
#pragma unroll 1
	while (channels || (descriptors && !anvil_gin_descriptors_done(&view, goal)))
		if (!anvil_gin_settle(&view, channels) && anvil_gin_give_up(view.context, NULL, spins))
			break;
	/* A failed context's work is discarded, which looks like completion. */
	return anvil_context_status(view.context);
}

/* Whether the group is to copy so many bytes itself. */
ANVIL_INLINE bool anvil_gin_copies(const struct anvil_dev_context *context, uint64_t bytes, uint32_t threads)
{
	uint64_t limit = (uint64_t)anvil_gin_threshold(context) * max(threads / ANVIL_GIN_THREADS_PER_THRESHOLD, 1u);
	if (threads > 1)
		limit = max(limit, (uint64_t)anvil_gin_threshold_per_thread(context) * threads);
	if (!ANVIL_UNLIKELY(bytes > anvil_min64(limit, ANVIL_MAX_DIRECT_BYTES)))
		return true;
	return threads == 1 && anvil_copies_alone(anvil_gin_checked(context), bytes);
}

/*
 * Returns true to the one thread that must now post the request, whose bytes become 0 if they are in place. The
 * consumer then also reports what is wrong with it. The group has met before this, and meets again after it.
 *
 * NCCL cuts a put at the seams of its windows, and gives only the last chunk the signal and the counter. So those of
 * one that `may_be_cut` follow all earlier puts, as a strong signal does.
 *
 * Each acquire empties the L1, so a chain of loads costs its whole length in every call: the fixed
 * ones can leave the caller's loop, and the rest fly together.
 */
template <typename Coop>
ANVIL_INLINE bool anvil_gin_transfer(const struct anvil_dev_context *context, Coop coop, int peer,
				     struct anvil_request &request, bool may_be_cut = false)
{
	const struct anvil_action *action = &request.action;
	bool signals = anvil_signals(action), counts = action->flags & ANVIL_ACTION_COUNT;
	uint32_t member = (uint32_t)coop.thread_rank(), threads = (uint32_t)coop.size();
	struct anvil_gin_queue queue(context, peer);
	uint32_t nranks = anvil_gin_nranks(context), flags = anvil_gin_flags(context);
	struct anvil_dev_state *state = anvil_gin_state(context);
	struct anvil_gin_dirty_bits dirty = anvil_gin_dirty_bits_of(context, peer);
	if (ANVIL_UNLIKELY((uint32_t)peer >= nranks)) {
		anvil_raise(anvil_gin_checked(context), ANVIL_DEV_BAD_PEER, peer, NULL, 0, 0, nranks);
		return false;
	}

	bool follows = signals || (counts && may_be_cut), strong = may_be_cut || anvil_signals_strongly(action);
	uint64_t error_or_proxied = 0, queued = 0;
	uint32_t backlog = 0;
	if (!member && follows) {
		error_or_proxied = anvil_load64((const uint64_t *)state) & ~((uint64_t)queue.proxied << 32);
		queued = anvil_load64(dirty.word) & dirty.mask;
		backlog = strong ? queue.backlog() : 0;
	}
	struct anvil_op op;
	bool mapped = anvil_gin_resolve(context, peer, &request, &op);
	bool copied = mapped && threads == 1 && anvil_gin_copy_lent(context, &op, action);
	bool direct = copied || (mapped && anvil_gin_copies(context, op.bytes, threads));
	bool shared = threads > 1 && op.bytes > ANVIL_GIN_SOLO_BYTES;
	if (direct && request.verb != ANVIL_VERB_NONE) {
		if (!copied && (!member || shared)) {
			anvil_gin_release(action, op.bytes);
			anvil_gin_move(op, member, shared ? threads : 1);
		}
		request.bytes = 0;
	}
	/* On any path: while the peer deregisters the window, the threads may disagree on whether it is mapped. */
	if (shared && (signals || counts))
		coop.sync();
	if (member)
		return false;

	bool distant = !anvil_gin_base(anvil_gin_table_entry(anvil_gin_peer_signals(context), peer, nranks));
	if (ANVIL_UNLIKELY(error_or_proxied | queued | (follows & distant)) &&
	    anvil_gin_await_library(context, peer, strong) && direct)
		return false;
	/* A strong signal joins the requests that it must follow. */
	if (direct && (!ANVIL_UNLIKELY(backlog) || queue.is_complete(queue.end()))) {
		anvil_complete(&op, signals, counts);
		if (ANVIL_UNLIKELY(flags & ANVIL_CONTEXT_COUNT_OPERATIONS))
			anvil_add64(&state->operations[ANVIL_PATH_DIRECT], 1);
		return false;
	}
	if (!distant)
		anvil_or64((uint64_t *)state, (uint64_t)queue.proxied << 32);
	return true;
}

/* Flushes every `step`-th peer of [first, last). */
ANVIL_INLINE ncclResult_t anvil_gin_flush(const struct anvil_dev_context *context, int nranks, int first, int last,
					  int step, struct anvil_gin_timeout timeout)
{
	bool timed = timeout.cycles != ANVIL_GIN_NO_TIMEOUT;
	uint64_t start = timed ? (uint64_t)clock64() : 0;
	uint32_t spins = 0;
	context = anvil_gin_checked(context);
#pragma unroll 1
	for (int peer = first; peer < last; peer += step) {
		if (ANVIL_UNLIKELY((uint32_t)peer >= (uint32_t)nranks)) {
			anvil_raise(context, ANVIL_DEV_BAD_PEER, peer, NULL, 0, 0, (uint32_t)nranks);
			return ncclInvalidArgument;
		}
		struct anvil_peer_view view = anvil_peer_view_of(context, peer);
		struct anvil_gin_queue queue(context, peer);
		uint64_t end = queue.end();
		uint32_t channels = anvil_dirty_channels(&view), goal;
		bool descriptors = anvil_gin_has_descriptors(&view, goal);
#pragma unroll 1
		while (!queue.is_complete(end) || channels ||
		       (descriptors && !anvil_gin_descriptors_done(&view, goal))) {
			if (anvil_gin_settle(&view, channels))
				continue;
			bool late = timed && (uint64_t)clock64() - start >= timeout.cycles;
			if (late || anvil_gin_give_up(context, timeout.abort_flag, spins)) {
				anvil_forget_wait(context, ANVIL_AWAITS_FLUSH, spins);
				return late ? ncclTimeout : ncclRemoteError;
			}
			anvil_record_wait(context, ANVIL_AWAITS_FLUSH, (uint32_t)peer, &spins);
		}
	}
	anvil_forget_wait(context, ANVIL_AWAITS_FLUSH, spins);
	/* A failed context's work is discarded, which looks like completion. Only a timed call can tell. */
	return timed && anvil_context_status(context) ? ncclRemoteError : ncclSuccess;
}

#endif
