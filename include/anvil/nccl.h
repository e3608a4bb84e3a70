/*
 * From NCCL's device communicator and windows to the arguments of <anvil/device.h>, with no host call.
 * For kernels built against NCCL or RCCL 2.30.4 or later; docs/nccl.md has an example.
 */
#ifndef ANVIL_NCCL_H
#define ANVIL_NCCL_H

#include <nccl_device.h>

#include "device.h"

/* A byte of a window, as the device API names it. */
struct anvil_nccl_place {
	const struct anvil_dev_window *window;
	uint64_t offset;
};

/* What NCCL calls context `index`. Null if another back end serves it, in hosted mode, or if there is no such. */
ANVIL_INLINE const struct anvil_dev_context *anvil_nccl_context(const ncclDevComm &comm, int index)
{
	if (!comm.ginConnectionCount || (uint32_t)index >= comm.ginContextCount)
		return NULL;
	uint32_t connection = (uint32_t)index % comm.ginConnectionCount;
	if (comm.ginNetDeviceTypes[connection] != NCCL_NET_DEVICE_GIN_GDAKI)
		return NULL;
	const struct anvil_dev_context *context =
		anvil_dev_context_of(comm.ginHandles[connection], (uint32_t)index / comm.ginConnectionCount);
	if (context && comm.abortFlag)
		anvil_dev_watch_abort(context, comm.abortFlag);
	return context;
}

/* A team's rank as a peer of the device API. They differ in teams other than the world, and on rail-only networks. */
ANVIL_INLINE int anvil_nccl_peer(const ncclDevComm &comm, ncclTeam team, int rank)
{
	return nccl::gin::internal::teamRankToGinRank(comm, team, rank);
}

/* Internal: the same byte, as NCCL's back ends name it. */
struct anvil_nccl_handle {
	ncclGinWindow_t handle;
	uint64_t offset;
};

ANVIL_INLINE struct anvil_nccl_place anvil_nccl_place_of(struct anvil_nccl_handle byte)
{
#ifdef __HIPCC__
	return {(const struct anvil_dev_window *)byte.handle, byte.offset};
#else
	const struct anvil_gdaki_window *handle = (const struct anvil_gdaki_window *)byte.handle;
	return {handle ? (const struct anvil_dev_window *)(handle + 1) : NULL, byte.offset};
#endif
}

/* Internal. For a window that is all device memory, which NCCL registers in one piece. */
ANVIL_INLINE struct anvil_nccl_handle anvil_nccl_device_handle(const ncclDevComm &comm, uint32_t connection,
							       ncclWindow_t window, uint64_t offset)
{
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 31, 0)
	void *handle = nccl::gin::internal::getGinWindow(window, comm.backendIndex, (int)connection);
#else
	(void)comm;
	void *handle = nccl::utility::loadConst(&window->ginWins[connection]);
#endif
	return {handle, 4096 * (uint64_t)nccl::utility::loadConst(&window->ginOffset4K) + offset};
}

/*
 * Byte `offset` of a window, for context `index`, which anvil_nccl_context() has accepted. NCCL registers each
 * segment of a window that holds host memory on its own: a transfer must then stay within the segment of `offset`.
 */
ANVIL_INLINE struct anvil_nccl_place anvil_nccl_window(const ncclDevComm &comm, int index, ncclWindow_t window,
						       uint64_t offset)
{
	uint32_t connection = (uint32_t)index % comm.ginConnectionCount;
	if (window->numSegments <= 1)
		return anvil_nccl_place_of(anvil_nccl_device_handle(comm, connection, window, offset));
	const ncclSegmentWindow *segment = window->ginMultiSegmentWins, *last = segment + window->numSegments - 1;
	for (offset += 4096 * (uint64_t)window->ginOffset4K; segment < last && offset >= segment->segmentSize;
	     segment++)
		offset -= segment->segmentSize;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 31, 0)
	segment += comm.backendIndex * window->numSegments;
#endif
	return anvil_nccl_place_of({segment->ginWins[connection], offset});
}

#endif
