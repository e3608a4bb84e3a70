/*
 * The view that gin-anvil gives NCCL's kernels: see abi/gdaki.h. What stores cannot do is posted by the code that the
 * kernel has for NCCL's own back end anyway. The pump serves its queues and copy rings alike, and code for a second
 * kind of queue would cost an unedited kernel enough registers to make its launch fail.
 */
#ifndef ANVIL_NCCL_GIN_GDAKI_H
#define ANVIL_NCCL_GIN_GDAKI_H

#include "handles.h"

/* The back end whose place we take. NCCL's own is compiled under a type that GIN never dispatches on. */
constexpr ncclNetDeviceType ANVIL_GIN_BACKEND = NCCL_NET_DEVICE_GIN_GDAKI, ANVIL_GIN_STOCK = NCCL_NET_DEVICE_HOST;
#define NCCL_NET_DEVICE_GIN_GDAKI ANVIL_GIN_STOCK
#include <nccl_device/gin/gdaki/gin_gdaki.h>
#undef NCCL_NET_DEVICE_GIN_GDAKI
#include <nccl_device/gin/gin_device_api.h>

/* As anvil_dev_context_of(). The result goes to the device library only through anvil_gin_checked(). */
ANVIL_INLINE const struct anvil_dev_context *anvil_gin_context(uint32_t type, const void *handle, uint32_t index)
{
	const struct anvil_dev_context *context;
	ANVIL_STATIC_ASSERT(ANVIL_GIN_BACKEND == 3 && ANVIL_GDAKI_TAG == 0xA7B1C500A7B10000 &&
			    offsetof(anvil_gdaki_view, tag) == 64 && ANVIL_VIEW_COUNT_MASK == 0xFFFF &&
			    ANVIL_VIEW_ROOM == 128 && sizeof(*context) == 256);
	ANVIL_FIND_TAGGED(context, anvil_opaque(type, handle), 3, handle, 64, 0xA7B1C500A7B10000, 128,
			  anvil_opaque(index, handle), 256);
	return context;
}

ANVIL_INLINE const struct anvil_dev_context *anvil_gin_context(const ncclGinCtx &ctx)
{
	return anvil_gin_context(ANVIL_GIN_BACKEND, ctx.handle, (uint32_t)ctx.contextId);
}

ANVIL_INLINE const struct anvil_dev_window *anvil_gin_window(const struct anvil_dev_context *context,
							     const void *handle)
{
	const struct anvil_dev_window *window;
	ANVIL_STATIC_ASSERT(sizeof(struct anvil_gdaki_window) == 32);
	ANVIL_BEHIND_IF_SET(window, context, handle, 32);
	return window;
}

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

/* The queue into which stock code posts for a peer. */
struct anvil_gin_queue {
	struct anvil_qp *qp;

	static constexpr uint32_t proxied = ANVIL_PROXIED_QUEUE_PAIRS;
	static constexpr uint32_t threads_per_threshold = 4;
	static constexpr bool is_librarys = false;

	NCCL_DEVICE_INLINE anvil_gin_queue(const struct anvil_dev_context *context, int peer)
	{
		/* Not an initialiser, which nvcc leaves in the host's copy. */
		qp = anvil_gin_queue_pairs(context) + peer;
	}

	NCCL_DEVICE_INLINE uint64_t end() const
	{
		return anvil_load64(&qp->reserved);
	}

	/* 0 only if it is idle. The loads are in flight together, and a later release orders them. */
	NCCL_DEVICE_INLINE uint32_t backlog() const
	{
		return anvil_load32((const uint32_t *)&qp->reserved) - anvil_load32((const uint32_t *)&qp->polled);
	}

	NCCL_DEVICE_INLINE bool is_complete(uint64_t end) const
	{
		struct anvil_qp *checked = qp;
		ANVIL_CHECKED(checked);
		return anvil_qp_is_complete(checked, end);
	}

	NCCL_DEVICE_INLINE bool is_idle() const
	{
		return is_complete(end());
	}

	/* Nothing orders a queue pair behind the library's queues, so it waits. */
	NCCL_DEVICE_INLINE static bool await_library(const struct anvil_dev_context *context, int peer, bool strong)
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

	/* The consumer also reports what is wrong with the request. */
	NCCL_DEVICE_INLINE static bool post(const struct anvil_dev_context *, int, const struct anvil_request &,
					    const struct anvil_op &, struct anvil_gin_findings found)
	{
		if (!found.distant)
			anvil_or64((uint64_t *)found.state, (uint64_t)proxied << 32);
		return true;
	}
};

/* Flushes every `step`-th peer of [first, last). */
ANVIL_INLINE ncclResult_t anvil_gin_flush(const struct anvil_dev_context *context, int nranks, int first, int last,
					  int step, struct anvil_gin_timeout timeout)
{
	bool timed = timeout.cycles != ANVIL_GIN_NO_TIMEOUT;
	uint64_t start = timed ? anvil_cycles() : 0;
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
			bool late = timed && anvil_cycles() - start >= timeout.cycles;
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
