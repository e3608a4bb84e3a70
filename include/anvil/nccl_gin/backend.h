/*
 * Takes the place of the back end whose view gin-anvil's device handles are. Every ncclGin
 * operation, and every function of NCCL's C device API, ends in one of these calls.
 */
#ifndef ANVIL_NCCL_GIN_BACKEND_H
#define ANVIL_NCCL_GIN_BACKEND_H

#include "transfer.h"

template <> struct ncclGinApi_Put<ANVIL_GIN_BACKEND> {
	template <typename Coop>
	NCCL_DEVICE_INLINE static void
	call(ncclGinCtx ctx, Coop coop, int peer, bool has_windows, ncclGinWindow_t dst, size_t dst_offset,
	     ncclGinWindow_t src, size_t src_offset, size_t bytes, ncclGinSignalDescriptor signal, ncclGinSignalOp_t op,
	     uint64_t operand, bool counts, ncclGinCounter_t counter, bool has_scratch, ncclGinDescriptorSmem *scratch,
	     cuda::thread_scope required, cuda::thread_scope given, uint32_t flags = ncclGinOptFlagsDefault)
	{
		const struct anvil_dev_context *context = anvil_gin_context(ctx);
		struct anvil_request request = {
			has_windows ? ANVIL_VERB_PUT : ANVIL_VERB_NONE,
			anvil_gin_window(context, src),
			anvil_gin_window(context, dst),
			src_offset,
			dst_offset,
			bytes,
			0,
			anvil_gin_action(context, signal, op, operand, counts, counter, given, required)};
		anvil_gin_meet(coop);
		if (context ? anvil_gin_transfer(context, coop, peer, request, has_windows) : coop.thread_rank() == 0)
			ncclGinApi_Put<ANVIL_GIN_STOCK>::call(ctx, ncclCoopThread(), peer, has_windows, dst, dst_offset,
							      src, src_offset, request.bytes, signal, op, operand,
							      counts, counter, has_scratch, scratch, required, given,
							      flags);
		anvil_gin_meet(coop);
	}
};

template <> struct ncclGinApi_PutValue<ANVIL_GIN_BACKEND> {
	template <typename Coop, typename T>
	NCCL_DEVICE_INLINE static void call(ncclGinCtx ctx, Coop coop, int peer, ncclGinWindow_t dst, size_t dst_offset,
					    T value, ncclGinSignalDescriptor signal, ncclGinSignalOp_t op,
					    uint64_t operand, bool has_scratch, ncclGinDescriptorSmem *scratch,
					    cuda::thread_scope required, cuda::thread_scope given,
					    uint32_t flags = ncclGinOptFlagsDefault)
	{
		const struct anvil_dev_context *context = anvil_gin_context(ctx);
		struct anvil_request request = {
			ANVIL_VERB_PUT_VALUE,
			NULL,
			anvil_gin_window(context, dst),
			0,
			dst_offset,
			sizeof(T),
			0,
			anvil_gin_action(context, signal, op, operand, false, 0, given, required)};
		memcpy(&request.value, &value, sizeof(T));
		anvil_gin_meet(coop);
		if (coop.thread_rank() == 0 &&
		    (!context || anvil_gin_transfer(context, ncclCoopThread(), peer, request)))
			ncclGinApi_PutValue<ANVIL_GIN_STOCK>::call(ctx, ncclCoopThread(), peer, dst, dst_offset, value,
								   signal, op, operand, has_scratch, scratch, required,
								   given, flags);
		anvil_gin_meet(coop);
	}
};

template <> struct ncclGinApi_Get<ANVIL_GIN_BACKEND> {
	template <typename Coop>
	NCCL_DEVICE_INLINE static void call(ncclGinCtx ctx, Coop coop, int peer, ncclGinWindow_t remote,
					    size_t remote_offset, ncclGinWindow_t local, size_t local_offset,
					    size_t bytes, bool has_scratch, ncclGinDescriptorSmem *scratch,
					    uint32_t flags = ncclGinOptFlagsDefault)
	{
		const struct anvil_dev_context *context = anvil_gin_context(ctx);
		struct anvil_request request = {ANVIL_VERB_GET,
						anvil_gin_window(context, local),
						anvil_gin_window(context, remote),
						local_offset,
						remote_offset,
						bytes,
						0,
						anvil_no_action()};
		anvil_gin_meet(coop);
		if (context ? anvil_gin_transfer(context, coop, peer, request) : coop.thread_rank() == 0)
			ncclGinApi_Get<ANVIL_GIN_STOCK>::call(ctx, ncclCoopThread(), peer, remote, remote_offset, local,
							      local_offset, bytes, has_scratch, scratch, flags);
		anvil_gin_meet(coop);
	}
};

/* Stored puts have arrived after this. NCCL's barrier follows a flush with a flag that may release nothing. */
ANVIL_INLINE void anvil_gin_flush_stores()
{
	anvil_release(ANVIL_SCOPE_SYSTEM);
}

template <> struct ncclGinApi_Flush<ANVIL_GIN_BACKEND> {
	template <typename Coop, typename... Rest>
	NCCL_DEVICE_INLINE static auto call(ncclGinCtx ctx, Coop coop, Rest... rest)
	{
		using Stock = ncclGinApi_Flush<ANVIL_GIN_STOCK>;
		const struct anvil_dev_context *context = anvil_gin_context(ctx);
		if (!context)
			return Stock::call(ctx, coop, rest...);
		if (coop.thread_rank() == 0)
			anvil_gin_flush_stores();
		return (decltype(Stock::call(ctx, coop, rest...)))anvil_gin_flush(
			context, ctx.nRanks, coop.thread_rank(), ctx.nRanks, coop.size(), anvil_gin_timeout(rest...));
	}
};

/*
 * A request only names its peer, so its wait also covers what has been posted since. It is never all zeros, which
 * DeepEP takes for one that needs no wait.
 */
template <> struct ncclGinApi_FlushAsync<ANVIL_GIN_BACKEND> {
	template <typename... Rest>
	NCCL_DEVICE_INLINE static void call(ncclGinCtx ctx, int peer, ncclGinRequest_t *request, Rest... rest)
	{
		if (!anvil_gin_context(ctx))
			return ncclGinApi_FlushAsync<ANVIL_GIN_STOCK>::call(ctx, peer, request, rest...);
		const int ours[2] = {peer, 1};
		memcpy(request, ours, sizeof(ours));
		anvil_gin_flush_stores();
	}
};

template <> struct ncclGinApi_Wait<ANVIL_GIN_BACKEND> {
	template <typename... Rest>
	NCCL_DEVICE_INLINE static auto call(ncclGinCtx ctx, ncclGinRequest_t &request, Rest... rest)
	{
		using Stock = ncclGinApi_Wait<ANVIL_GIN_STOCK>;
		const struct anvil_dev_context *context = anvil_gin_context(ctx);
		if (!context)
			return Stock::call(ctx, request, rest...);
		int peer;
		memcpy(&peer, &request, sizeof(peer));
		return (decltype(Stock::call(ctx, request, rest...)))anvil_gin_flush(
			context, ctx.nRanks, peer, peer + 1, 1, anvil_gin_timeout(rest...));
	}
};

/* A refused index has failed the context, and reads a stand-in. */
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 5)
ANVIL_INLINE ncclGinOffsetPtr anvil_gin_pointer(struct anvil_cell cell)
{
	return {cell.status ? &anvil_stand_in : cell.value, anvil_cell_baseline(cell)};
}
#else
ANVIL_INLINE uint64_t *anvil_gin_pointer(struct anvil_cell cell)
{
	return cell.status ? &anvil_stand_in : cell.value;
}
#endif

template <> struct ncclGinApi_GetSignalPtr<ANVIL_GIN_BACKEND> {
	NCCL_DEVICE_INLINE static auto call(ncclGinCtx ctx, ncclGinSignal_t signal)
	{
		const struct anvil_dev_context *context = anvil_gin_context(ctx);
		return context ? anvil_gin_pointer(anvil_signal_cell(anvil_gin_checked(context), signal))
			       : ncclGinApi_GetSignalPtr<ANVIL_GIN_STOCK>::call(ctx, signal);
	}
};

template <> struct ncclGinApi_GetCounterPtr<ANVIL_GIN_BACKEND> {
	NCCL_DEVICE_INLINE static auto call(ncclGinCtx ctx, ncclGinCounter_t counter)
	{
		const struct anvil_dev_context *context = anvil_gin_context(ctx);
		return context ? anvil_gin_pointer(anvil_counter_cell(anvil_gin_checked(context), counter))
			       : ncclGinApi_GetCounterPtr<ANVIL_GIN_STOCK>::call(ctx, counter);
	}
};

/* NCCL reads a signal by address through its own window, so its reset goes the same way. */
template <> struct ncclGinApi_ResetSignal<ANVIL_GIN_BACKEND> {
	NCCL_DEVICE_INLINE static void call(ncclGinCtx ctx, ncclGinSignalDescriptor signal)
	{
		const struct anvil_dev_context *context = anvil_gin_context(ctx);
		if (context && signal.type == NCCL_GIN_SIGNAL_TYPE_INDEXED)
			anvil_dev_signal_reset(anvil_gin_checked(context), signal.indexedSignal.signalId);
		else
			ncclGinApi_ResetSignal<ANVIL_GIN_STOCK>::call(ctx, signal);
	}
};

template <> struct ncclGinApi_ResetCounter<ANVIL_GIN_BACKEND> {
	NCCL_DEVICE_INLINE static void call(ncclGinCtx ctx, ncclGinCounter_t counter)
	{
		const struct anvil_dev_context *context = anvil_gin_context(ctx);
		if (context)
			anvil_dev_counter_reset(anvil_gin_checked(context), counter);
		else
			ncclGinApi_ResetCounter<ANVIL_GIN_STOCK>::call(ctx, counter);
	}
};

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0)
template <>
struct ncclGinApi_SupportsStrongSignal<ANVIL_GIN_BACKEND> : ncclGinApi_SupportsStrongSignal<ANVIL_GIN_STOCK> {
};

template <>
struct ncclGinApi_FlushesAllPutsOnAnySignal<ANVIL_GIN_BACKEND> : ncclGinApi_FlushesAllPutsOnAnySignal<ANVIL_GIN_STOCK> {
};
#endif

#endif
