/* What the drop-in header knows of the view that gin-anvil gives NCCL's kernels: see abi/gdaki.h. */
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
	__asm__("{ .reg .pred p; .reg .u32 count; .reg .u64 tag, at;\n"
		"setp.eq.u32 p, %1, 3; setp.ne.and.u64 p, %2, 0, p;\n"
		"mov.u64 tag, 0; @p ld.global.nc.u64 tag, [%2+64]; sub.u64 tag, tag, 0xA7B1C500A7B10000;\n"
		"cvt.u32.u64 count, tag; setp.le.u64 p, tag, 0xFFFF; setp.lt.and.u32 p, %3, count, p;\n"
		"mad.wide.u32 at, count, 128, %2; mad.wide.u32 at, %3, 256, at; selp.b64 %0, at, 0, p; }"
		: "=l"(context)
		: "r"(anvil_gin_opaque(type, handle)), "l"(handle), "r"(anvil_gin_opaque(index, handle)));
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
	__asm__("{ .reg .pred p; .reg .u64 at; setp.ne.u64 p, %1, 0; setp.ne.and.u64 p, %2, 0, p;\n"
		"add.u64 at, %2, 32; selp.b64 %0, at, 0, p; }"
		: "=l"(window)
		: "l"(context), "l"(handle));
	return window;
}

/* The queue into which stock code posts for a peer. */
struct anvil_gin_queue {
	struct anvil_qp *qp;

	static constexpr uint32_t proxied = ANVIL_PROXIED_QUEUE_PAIRS;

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
};

#endif
