/*
 * ncclGin itself, for what a back end cannot do: NCCL gives a put to the first thread of its group only, looks windows
 * up anew in every call, and polls signals in loops that no error of ours ends. Everything else is inherited.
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

	template <typename T, typename RemoteAction = ncclGin_None, typename Coop = ncclCoopThread,
		  typename Scratch = ncclGin_None>
	NCCL_DEVICE_INLINE void putValue(ncclTeam team, int peer, ncclWindow_t dst, size_t dst_offset, T value,
					 RemoteAction remote = ncclGin_None{}, Coop coop = ncclCoopThread{},
					 Scratch scratch = ncclGin_None{},
					 cuda::thread_scope given = cuda::thread_scope_thread,
					 cuda::thread_scope required = cuda::thread_scope_device,
					 uint32_t flags = ncclGinOptFlagsDefault) const;

	template <typename T, typename RemoteAction = ncclGin_None, typename Coop = ncclCoopThread,
		  typename Scratch = ncclGin_None>
	NCCL_DEVICE_INLINE void
	putValue(ncclTeam team, int peer, ncclSymPtr<T> dst, T value, RemoteAction remote = ncclGin_None{},
		 Coop coop = ncclCoopThread{}, Scratch scratch = ncclGin_None{},
		 cuda::thread_scope given = cuda::thread_scope_thread,
		 cuda::thread_scope required = cuda::thread_scope_device, uint32_t flags = ncclGinOptFlagsDefault) const
	{
		putValue(team, peer, dst.window, dst.offset, value, remote, coop, scratch, given, required, flags);
	}

	template <typename RemoteAction, typename Coop = ncclCoopThread, typename Scratch = ncclGin_None>
	NCCL_DEVICE_INLINE void
	signal(ncclTeam team, int peer, RemoteAction remote, Coop coop = ncclCoopThread{},
	       Scratch scratch = ncclGin_None{}, cuda::thread_scope given = cuda::thread_scope_thread,
	       cuda::thread_scope required = cuda::thread_scope_device, uint32_t flags = ncclGinOptFlagsDefault) const;

	template <typename Coop>
	NCCL_DEVICE_INLINE void waitSignal(Coop coop, ncclGinSignal_t signal, uint64_t least, int bits = 64,
					   cuda::memory_order order = cuda::memory_order_acquire) const
	{
		coop.sync();
		if (coop.thread_rank() == 0)
			await(ncclGinCall<ncclGinApi_GetSignalPtr>(_makeCtx(), signal), least, bits, order);
		coop.sync();
	}

	template <typename Coop>
	NCCL_DEVICE_INLINE void waitSignal(Coop coop, ncclWindow_t window, size_t offset, uint64_t least, int bits = 64,
					   cuda::memory_order order = cuda::memory_order_acquire) const
	{
		coop.sync();
		if (coop.thread_rank() == 0)
			await((uint64_t *)ncclGetLocalPointer(window, offset), least, bits, order);
		coop.sync();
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

	/* After an error, `delta` may be less than was asked for. */
	template <typename Coop, typename Uint>
	NCCL_DEVICE_INLINE void waitSignalFollowShadow(Coop coop, ncclGinSignal_t signal, Uint least_delta,
						       Uint *before, Uint *delta, int bits = 64,
						       cuda::memory_order order = cuda::memory_order_acquire) const
	{
		uint64_t *shadow = getSignalShadowPtr(signal);
		coop.sync();
		uint64_t start = *shadow;
		/* All have read the shadow before it moves. */
		coop.sync();
		if (coop.thread_rank() == 0) {
			waitSignal(ncclCoopThread(), signal, start + least_delta, bits, order);
			*shadow = readSignal(signal, 64, order);
		}
		coop.sync();
		uint64_t gained = *shadow - start, low_bits = UINT64_MAX >> (64 - bits);
		/* And again, before a thread that has returned can move it. */
		coop.sync();
		*before = (Uint)(start & low_bits);
		*delta = (Uint)(gained & low_bits);
	}

	template <typename Coop>
	NCCL_DEVICE_INLINE void waitCounter(Coop coop, ncclGinCounter_t counter, uint64_t least, int bits = 56,
					    cuda::memory_order order = cuda::memory_order_acquire) const
	{
		coop.sync();
		if (coop.thread_rank() == 0)
			await(ncclGinCall<ncclGinApi_GetCounterPtr>(_makeCtx(), counter), least, bits, order);
		coop.sync();
	}

      private:
	struct anvil_gin_shape shape = anvil_gin_kept(anvil_gin_shape_of(comm));
	const struct anvil_dev_context *own = anvil_gin_context(_ginBackend, _ginHandle, contextId);

	NCCL_DEVICE_INLINE void await(uint64_t *cell, uint64_t least, int bits, cuda::memory_order order) const;

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 5)
	NCCL_DEVICE_INLINE void await(ncclGinOffsetPtr cell, uint64_t least, int bits, cuda::memory_order order) const
	{
		await(cell.ptr, least + cell.offset, bits, order);
	}
#endif
};

#include "../nccl.h"

NCCL_DEVICE_INLINE void ncclGin::await(uint64_t *cell, uint64_t least, int bits, cuda::memory_order order) const
{
	auto reached = [&] {
		return nccl::utility::rollingLessEq(least, cuda::atomic_ref<uint64_t>(*cell).load(order), bits);
	};
	uint32_t spins = 0;
	/* A short wait polls in a loop of its own, which jumps over none of what follows. */
#pragma unroll 1
	do {
		if (reached())
			return;
	} while (++spins < ANVIL_ABORT_POLL_SPINS - 1);
#pragma unroll 1
	while (!reached()) {
		if (anvil_gin_give_up(own, comm.abortFlag, spins))
			break;
		if (ANVIL_UNLIKELY(spins % ANVIL_RECORD_SPINS == 0) && own)
			anvil_record_wait(own, (uint64_t)cell, least, &spins);
	}
	if (ANVIL_UNLIKELY(spins & ANVIL_SPINS_RECORDED) && own)
		anvil_forget_wait(own, (uint64_t)cell, spins);
}

/* NCCL's own back ends, so that a call site does not get our code twice. */
template <ncclNetDeviceType type>
using anvil_gin_stock_put = ncclGinApi_Put<type == ANVIL_GIN_BACKEND ? ANVIL_GIN_STOCK : type>;
template <ncclNetDeviceType type>
using anvil_gin_stock_put_value = ncclGinApi_PutValue<type == ANVIL_GIN_BACKEND ? ANVIL_GIN_STOCK : type>;

template <typename RemoteAction, typename LocalAction, typename Coop, typename Scratch, typename Segments>
NCCL_DEVICE_INLINE void ncclGin::put(ncclTeam team, int peer, ncclWindow_t dst, size_t dst_offset, ncclWindow_t src,
				     size_t src_offset, size_t bytes, RemoteAction remote, LocalAction local, Coop coop,
				     Scratch scratch, cuda::thread_scope given, cuda::thread_scope required,
				     uint32_t flags, Segments segments) const
{
	/* NCCL knows where to cut a put between segments. */
	if (!ncclGin_isDeviceOnly(segments))
		return anvil_gin_stock::put(team, peer, dst, dst_offset, src, src_offset, bytes, remote, local, coop,
					    scratch, given, required, flags, segments);
	ncclGinSignalDescriptor signal = ncclGin_getSignalDescriptor(*this, remote);
	ncclGinSignalOp_t op = ncclGin_getSignalOp(remote);
	uint64_t operand = ncclGin_getSignalOpArg(remote);
	bool counts = ncclGin_isCounter(local);
	ncclGinCounter_t counter = ncclGin_getCounterId(*this, local);
	peer = anvil_gin_peer(shape, _ginHandle, team, peer);
	anvil_gin_meet(coop);
	struct anvil_gin_place there = anvil_gin_locate(own, shape, connectionId, dst, dst_offset);
	struct anvil_gin_place here = anvil_gin_locate(own, shape, connectionId, src, src_offset);
	struct anvil_request request = {ANVIL_VERB_PUT,
					anvil_gin_window(own, here.handle),
					anvil_gin_window(own, there.handle),
					here.offset,
					there.offset,
					bytes,
					0,
					anvil_gin_action(own, signal, op, operand, counts, counter, given, required)};
	if (own ? anvil_gin_transfer(own, coop, peer, request) : coop.thread_rank() == 0) {
		struct anvil_nccl_handle to = anvil_nccl_device_handle(comm, connectionId, dst, dst_offset);
		struct anvil_nccl_handle from = anvil_nccl_device_handle(comm, connectionId, src, src_offset);
		ncclGinCall<anvil_gin_stock_put>(_makeCtx(), ncclCoopThread(), peer, true, to.handle, (size_t)to.offset,
						 from.handle, (size_t)from.offset, (size_t)request.bytes, signal, op,
						 operand, counts, counter, ncclGin_isDescriptor(scratch),
						 ncclGin_getDescriptor(scratch), required, given, flags);
	}
	anvil_gin_meet(coop);
}

template <typename T, typename RemoteAction, typename Coop, typename Scratch>
NCCL_DEVICE_INLINE void ncclGin::putValue(ncclTeam team, int peer, ncclWindow_t dst, size_t dst_offset, T value,
					  RemoteAction remote, Coop coop, Scratch scratch, cuda::thread_scope given,
					  cuda::thread_scope required, uint32_t flags) const
{
	static_assert(sizeof(T) <= 8, "a value has at most 8 bytes");
	ncclGinSignalDescriptor signal = ncclGin_getSignalDescriptor(*this, remote);
	ncclGinSignalOp_t op = ncclGin_getSignalOp(remote);
	uint64_t operand = ncclGin_getSignalOpArg(remote), bits = 0;
	memcpy(&bits, &value, sizeof(T));
	peer = anvil_gin_peer(shape, _ginHandle, team, peer);
	anvil_gin_meet(coop);
	struct anvil_gin_place there = anvil_gin_locate(own, shape, connectionId, dst, dst_offset);
	struct anvil_request request = {ANVIL_VERB_PUT_VALUE,
					NULL,
					anvil_gin_window(own, there.handle),
					0,
					there.offset,
					sizeof(T),
					bits,
					anvil_gin_action(own, signal, op, operand, false, 0, given, required)};
	if (coop.thread_rank() == 0 && (!own || anvil_gin_transfer(own, ncclCoopThread(), peer, request))) {
		struct anvil_nccl_handle to = anvil_nccl_device_handle(comm, connectionId, dst, dst_offset);
		ncclGinCall<anvil_gin_stock_put_value>(_makeCtx(), ncclCoopThread(), peer, to.handle, (size_t)to.offset,
						       value, signal, op, operand, ncclGin_isDescriptor(scratch),
						       ncclGin_getDescriptor(scratch), required, given, flags);
	}
	anvil_gin_meet(coop);
}

template <typename RemoteAction, typename Coop, typename Scratch>
NCCL_DEVICE_INLINE void ncclGin::signal(ncclTeam team, int peer, RemoteAction remote, Coop coop, Scratch scratch,
					cuda::thread_scope given, cuda::thread_scope required, uint32_t flags) const
{
	ncclGinSignalDescriptor target = ncclGin_getSignalDescriptor(*this, remote);
	ncclGinSignalOp_t op = ncclGin_getSignalOp(remote);
	uint64_t operand = ncclGin_getSignalOpArg(remote);
	peer = anvil_gin_peer(shape, _ginHandle, team, peer);
	anvil_gin_meet(coop);
	struct anvil_request request =
		anvil_bare_request(anvil_gin_action(own, target, op, operand, false, 0, given, required));
	if (coop.thread_rank() == 0 && (!own || anvil_gin_transfer(own, ncclCoopThread(), peer, request)))
		ncclGinCall<anvil_gin_stock_put>(_makeCtx(), ncclCoopThread(), peer, false, nullptr, 0, nullptr, 0, 0,
						 target, op, operand, false, 0, ncclGin_isDescriptor(scratch),
						 ncclGin_getDescriptor(scratch), required, given, flags);
	anvil_gin_meet(coop);
}

#endif
