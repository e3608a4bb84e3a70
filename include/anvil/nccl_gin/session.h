/*
 * ncclGin itself, for the two things that a back end cannot do: NCCL gives a put to the first thread of its group
 * only, and polls signals in loops that no error of ours ends. Everything else is inherited.
 */
#ifndef ANVIL_NCCL_GIN_SESSION_H
#define ANVIL_NCCL_GIN_SESSION_H

#include "backend.h"

/* NCCL's class, under a mask with one more bit, which names no back end. */
using anvil_gin_stock = ncclGin_BackendMask<NCCL_GIN_BACKEND_MASK_ALL | 1u << 30>;

template <> struct ncclGin_BackendMask<NCCL_GIN_BACKEND_MASK_ALL> : anvil_gin_stock {
	using anvil_gin_stock::anvil_gin_stock;
	using anvil_gin_stock::waitCounter;
	using anvil_gin_stock::waitSignal;

	/* The inherited code passes itself to helpers that take an ncclGin. */
	NCCL_DEVICE_INLINE ncclGin_BackendMask(const anvil_gin_stock &stock) : anvil_gin_stock(stock)
	{
	}

	template <typename RemoteAction = ncclGin_None, typename LocalAction = ncclGin_None,
		  typename Coop = ncclCoopThread, typename Scratch = ncclGin_None,
		  typename Segments = ncclGin_SegmentDevice>
	NCCL_DEVICE_INLINE void
	put(ncclTeam team, int peer, ncclWindow_t dst, size_t dst_offset, ncclWindow_t src, size_t src_offset,
	    size_t bytes, RemoteAction remote = ncclGin_None{}, LocalAction local = ncclGin_None{},
	    Coop coop = ncclCoopThread{}, Scratch scratch = ncclGin_None{},
	    cuda::thread_scope given = cuda::thread_scope_thread,
	    cuda::thread_scope required = cuda::thread_scope_device, uint32_t flags = ncclGinOptFlagsDefault,
	    Segments segments = ncclGin_SegmentDevice{}) const;

	template <typename T, typename RemoteAction = ncclGin_None, typename LocalAction = ncclGin_None,
		  typename Coop = ncclCoopThread, typename Scratch = ncclGin_None,
		  typename Segments = ncclGin_SegmentDevice>
	NCCL_DEVICE_INLINE void
	put(ncclTeam team, int peer, ncclSymPtr<T> dst, ncclSymPtr<T> src, size_t count,
	    RemoteAction remote = ncclGin_None{}, LocalAction local = ncclGin_None{}, Coop coop = ncclCoopThread{},
	    Scratch scratch = ncclGin_None{}, cuda::thread_scope given = cuda::thread_scope_thread,
	    cuda::thread_scope required = cuda::thread_scope_device, uint32_t flags = ncclGinOptFlagsDefault,
	    Segments segments = ncclGin_SegmentDevice{}) const
	{
		put(team, peer, dst.window, dst.offset, src.window, src.offset, count * sizeof(T), remote, local, coop,
		    scratch, given, required, flags, segments);
	}

	template <typename Coop>
	NCCL_DEVICE_INLINE void waitSignal(Coop coop, ncclGinSignal_t signal, uint64_t least, int bits = 64,
					   cuda::memory_order order = cuda::memory_order_acquire) const
	{
		if (const struct anvil_dev_context *context = own_context())
			await(context, coop, anvil_signal_cell(context, signal), least, bits, order);
		else
			anvil_gin_stock::waitSignal(coop, signal, least, bits, order);
	}

	template <typename Coop>
	NCCL_DEVICE_INLINE void waitSignal(Coop coop, ncclWindow_t window, size_t offset, uint64_t least, int bits = 64,
					   cuda::memory_order order = cuda::memory_order_acquire) const
	{
		if (const struct anvil_dev_context *context = own_context())
			await(context, coop, {0, (uint64_t *)ncclGetLocalPointer(window, offset), NULL}, least, bits,
			      order);
		else
			anvil_gin_stock::waitSignal(coop, window, offset, least, bits, order);
	}

	template <typename Coop>
	NCCL_DEVICE_INLINE void waitSignalMeetShadow(Coop coop, ncclGinSignal_t signal, int bits = 64,
						     cuda::memory_order order = cuda::memory_order_acquire) const
	{
		coop.sync();
		if (coop.thread_rank() == 0)
			waitSignal(ncclCoopThread(), signal, *getSignalShadowPtr(signal), bits, order);
		coop.sync();
	}

	template <typename Coop>
	NCCL_DEVICE_INLINE void waitCounter(Coop coop, ncclGinCounter_t counter, uint64_t least, int bits = 56,
					    cuda::memory_order order = cuda::memory_order_acquire) const
	{
		if (const struct anvil_dev_context *context = own_context())
			await(context, coop, anvil_counter_cell(context, counter), least, bits, order);
		else
			anvil_gin_stock::waitCounter(coop, counter, least, bits, order);
	}

      private:
	NCCL_DEVICE_INLINE const struct anvil_dev_context *own_context() const
	{
		return _ginBackend == NCCL_NET_DEVICE_GIN_PROXY ? anvil_gin_context(_ginHandle, contextId) : NULL;
	}

	template <typename Coop>
	NCCL_DEVICE_INLINE void await(const struct anvil_dev_context *context, Coop coop, struct anvil_cell cell,
				      uint64_t least, int bits, cuda::memory_order order) const;
};

#include "../nccl.h"

template <typename RemoteAction, typename LocalAction, typename Coop, typename Scratch, typename Segments>
NCCL_DEVICE_INLINE void ncclGin::put(ncclTeam team, int peer, ncclWindow_t dst, size_t dst_offset, ncclWindow_t src,
				     size_t src_offset, size_t bytes, RemoteAction remote, LocalAction local, Coop coop,
				     Scratch scratch, cuda::thread_scope given, cuda::thread_scope required,
				     uint32_t flags, Segments segments) const
{
	/* A single thread gains nothing here, and NCCL knows where to cut a put between segments. */
	const struct anvil_dev_context *context =
		!cuda::std::is_same<Coop, ncclCoopThread>::value && ncclGin_isDeviceOnly(segments) ? own_context()
												   : NULL;
	if (!context)
		return anvil_gin_stock::put(team, peer, dst, dst_offset, src, src_offset, bytes, remote, local, coop,
					    scratch, given, required, flags, segments);
	struct anvil_nccl_place to = anvil_nccl_device_place(comm, connectionId, dst, dst_offset);
	struct anvil_nccl_place from = anvil_nccl_device_place(comm, connectionId, src, src_offset);
	struct anvil_action action = anvil_gin_action(
		ncclGin_getSignalDescriptor(*this, remote), ncclGin_getSignalOp(remote), ncclGin_getSignalOpArg(remote),
		ncclGin_isCounter(local), ncclGin_getCounterId(*this, local), given, required);
	coop.sync();
	anvil_gin_transfer(context, _makeCtx().nRanks, coop, anvil_nccl_peer(comm, team, peer),
			   {ANVIL_VERB_PUT, from.window, to.window, from.offset, to.offset, bytes, 0, action});
	coop.sync();
}

template <typename Coop>
NCCL_DEVICE_INLINE void ncclGin::await(const struct anvil_dev_context *context, Coop coop, struct anvil_cell cell,
				       uint64_t least, int bits, cuda::memory_order order) const
{
	coop.sync();
	if (coop.thread_rank() == 0 && !cell.status) {
		struct anvil_wait wait = anvil_wait_begin(context, ANVIL_FOREVER);
		uint32_t steps = 0;
		least += anvil_cell_baseline(cell);
#pragma unroll 1
		while (!nccl::utility::rollingLessEq(least, cuda::atomic_ref<uint64_t>(*cell.value).load(order), bits))
			if (anvil_wait_step(&wait) || nccl::utility::testAbort(comm.abortFlag, steps))
				break;
	}
	coop.sync();
}

#endif
