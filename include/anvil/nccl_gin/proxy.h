/*
 * What the drop-in header does under RCCL, whose kernels get the proxy view: see abi/gfd.h. The device library serves
 * every call as it stands, so a large put goes to a copy ring and never to RCCL's own code.
 */
#ifndef ANVIL_NCCL_GIN_PROXY_H
#define ANVIL_NCCL_GIN_PROXY_H

#include <type_traits>

#include "arguments.h"

/* The back end whose place we take. RCCL's own is compiled under a type that GIN never dispatches on. */
constexpr ncclNetDeviceType ANVIL_GIN_BACKEND = NCCL_NET_DEVICE_GIN_PROXY, ANVIL_GIN_STOCK = NCCL_NET_DEVICE_HOST;
#include <nccl_device/coop.h>
#define NCCL_NET_DEVICE_GIN_PROXY ANVIL_GIN_STOCK
#include <nccl_device/gin/proxy/gin_proxy.h>
#undef NCCL_NET_DEVICE_GIN_PROXY

/* A shader clock of about 2 GHz. */
#define ANVIL_GIN_CYCLES_PER_NS 2

/* Native mode reports GDAKI's type, for which RCCL has no back end of its own. */
ANVIL_INLINE const struct anvil_dev_context *anvil_gin_context(uint32_t type, const void *handle, uint32_t index)
{
	return anvil_dev_context_of(type == NCCL_NET_DEVICE_GIN_GDAKI ? handle : NULL, index);
}

ANVIL_INLINE const struct anvil_dev_context *anvil_gin_context(const ncclGinCtx &ctx)
{
	return anvil_gin_context(ctx.backend, ctx.handle, (uint32_t)ctx.contextId);
}

ANVIL_INLINE const struct anvil_dev_window *anvil_gin_window(const struct anvil_dev_context *context,
							     const void *handle)
{
	return context ? (const struct anvil_dev_window *)handle : NULL;
}

/* As anvil_nccl_peer(). */
ANVIL_INLINE int anvil_gin_peer(struct anvil_gin_shape shape, const void *, ncclTeam team, int rank)
{
	uint32_t in_world = (uint32_t)(shape.rank + (rank - team.rank) * team.stride);
	return (int)(ANVIL_UNLIKELY(shape.stride > 1) ? in_world / shape.stride : in_world);
}

/* A byte of a window that is all device memory. */
ANVIL_INLINE struct anvil_gin_place anvil_gin_locate(const struct anvil_dev_context *, struct anvil_gin_shape shape,
						     uint32_t connection, ncclWindow_t window, uint64_t offset)
{
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0)
	const void *handle =
		shape.backend ? window->ginMultiSegmentWins[shape.backend * window->numSegments].ginWins[connection]
			      : window->ginWinsDefaultBackend[connection];
#else
	(void)shape;
	const void *handle = (const void *)anvil_fixed64((const uint64_t *)&window->ginWins[connection]);
#endif
	return {handle, offset + 4096 * (uint64_t)ANVIL_FIXED(window->ginOffset4K)};
}

/* Returns false: nothing is left for the caller to post. The group has met before this, and meets again after it. */
template <typename Coop>
ANVIL_INLINE bool anvil_gin_transfer(const struct anvil_dev_context *context, Coop coop, int peer,
				     struct anvil_request &request, bool = false)
{
	constexpr enum anvil_group group = std::is_same<Coop, ncclCoopCta>::value    ? ANVIL_BLOCK
					   : std::is_same<Coop, ncclCoopWarp>::value ? ANVIL_WAVE
										     : ANVIL_THREAD;
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	if (group != ANVIL_THREAD || coop.thread_rank() == 0)
		anvil_transfer(&view, group, &request);
	return false;
}

/* Flushes every `step`-th peer of [first, last), and the descriptors that unchanged kernels have posted there. */
ANVIL_INLINE ncclResult_t anvil_gin_flush(const struct anvil_dev_context *context, int nranks, int first, int last,
					  int step, struct anvil_gin_timeout timeout)
{
	if (timeout.abort_flag)
		anvil_dev_watch_abort(context, timeout.abort_flag);
	if (ANVIL_UNLIKELY(first < last && (uint32_t)(last - 1) >= (uint32_t)nranks)) {
		anvil_raise(context, ANVIL_DEV_BAD_PEER, first, NULL, 0, 0, (uint32_t)nranks);
		return ncclInvalidArgument;
	}
	bool timed = timeout.cycles != ANVIL_GIN_NO_TIMEOUT;
	int status = anvil_flush_peers(context, (uint32_t)first, (uint32_t)last, (uint32_t)step,
				       timed ? timeout.cycles / ANVIL_GIN_CYCLES_PER_NS : ANVIL_FOREVER,
				       ANVIL_PROXIED_DESCRIPTORS);
	return !status ? ncclSuccess : status == ANVIL_DEV_TIMED_OUT ? ncclTimeout : ncclRemoteError;
}

#endif
