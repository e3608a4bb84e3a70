/*
 * The view that gin-anvil gives RCCL's kernels: see abi/gfd.h. RCCL's own code would pass every put through the CPU,
 * so what stores cannot do goes to the device library's copy rings and descriptors.
 */
#ifndef ANVIL_NCCL_GIN_PROXY_H
#define ANVIL_NCCL_GIN_PROXY_H

#include "handles.h"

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

/* The device library's queues to a peer. */
struct anvil_gin_queue {
	static constexpr uint32_t proxied = 0;
	static constexpr uint32_t threads_per_threshold = UINT32_MAX;
	static constexpr bool is_librarys = true;

	NCCL_DEVICE_INLINE anvil_gin_queue(const struct anvil_dev_context *, int)
	{
	}

	NCCL_DEVICE_INLINE static uint32_t backlog()
	{
		return 0;
	}

	NCCL_DEVICE_INLINE static bool is_idle()
	{
		return false;
	}

	NCCL_DEVICE_INLINE static bool await_library(const struct anvil_dev_context *, int, bool)
	{
		return false;
	}

	NCCL_DEVICE_INLINE static bool post(const struct anvil_dev_context *context, int peer,
					    const struct anvil_request &request, struct anvil_op op,
					    struct anvil_gin_findings found)
	{
		struct anvil_peer_view view = anvil_peer_view_of(context, peer);
		int status = ANVIL_UNLIKELY(!found.mapped) ? anvil_resolve(&view, &request, &op) : 0;
		if (status && status != ANVIL_DEV_UNMAPPED) {
			anvil_reject(&view, &request, status);
			return false;
		}
		enum anvil_path path = status ? ANVIL_PATH_DESCRIPTOR : ANVIL_PATH_DIRECT;
		if (!status && request.bytes) {
			anvil_release_as_asked(&request.action);
			path = anvil_large_path(&view, &op);
			/* No packet can write this value. */
			if (path == ANVIL_PATH_DIRECT && op.is_value)
				anvil_store_value(op.dst, op.src, (uint32_t)op.bytes);
			else if (path == ANVIL_PATH_DIRECT)
				path = ANVIL_PATH_DESCRIPTOR;
		}
		struct anvil_pending_state seen = {0, 0, 0};
		if (!found.clear)
			seen = anvil_look_ahead(&view, found.strong);
		status = anvil_enqueue(&view, &request, op, seen, &path);
		if (!status && path == ANVIL_PATH_DIRECT)
			anvil_complete(&op, anvil_signals(&request.action), request.action.flags & ANVIL_ACTION_COUNT);
		anvil_count_operation(context, path);
		return false;
	}
};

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
