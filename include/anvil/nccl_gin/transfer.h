/*
 * Transfers and flushes for any of NCCL's cooperative groups. What is not done by stores becomes a descriptor, never a
 * packet: the pump serves both alike, and the copy rings' code would cost an unedited kernel some 30 registers, enough
 * to make its launch fail.
 */
#ifndef ANVIL_NCCL_GIN_TRANSFER_H
#define ANVIL_NCCL_GIN_TRANSFER_H

#include <nccl_device/gin.h>

#include "../device.h"

/* A group copies more than one thread would before it posts a descriptor: the threshold for every so many. */
#define ANVIL_GIN_THREADS_PER_THRESHOLD 4

/* Null if the proxy handle is not ours. */
ANVIL_INLINE const struct anvil_dev_context *anvil_gin_context(const void *handle, uint32_t index)
{
	uint32_t tag = anvil_fixed32(ANVIL_OR_ZEROS((const uint32_t *)handle)), count = tag & ANVIL_VIEW_COUNT_MASK;
	if (tag - count != ANVIL_VIEW_TAG || index >= count)
		return NULL;
	const struct anvil_dev_context *context =
		(const struct anvil_dev_context *)((const char *)handle + count * ANVIL_VIEW_ROOM) + index;
	/* Or nvcc hoists the context's loads out of the kernel's loops, above the test, and a foreign handle faults. */
	__asm__ volatile("" : "+l"(context));
	__builtin_assume(context != NULL);
	return context;
}

ANVIL_INLINE const struct anvil_dev_context *anvil_gin_context(const ncclGinCtx &ctx)
{
	return anvil_gin_context(ctx.handle, (uint32_t)ctx.contextId);
}

ANVIL_INLINE enum anvil_scope anvil_gin_scope(cuda::thread_scope scope)
{
	return scope == cuda::thread_scope_system   ? ANVIL_SCOPE_SYSTEM
	       : scope == cuda::thread_scope_device ? ANVIL_SCOPE_DEVICE
	       : scope == cuda::thread_scope_block  ? ANVIL_SCOPE_BLOCK
						    : ANVIL_SCOPE_THREAD;
}

ANVIL_INLINE struct anvil_action anvil_gin_action(const ncclGinSignalDescriptor &signal, ncclGinSignalOp_t op,
						  uint64_t operand, bool counts, ncclGinCounter_t counter,
						  cuda::thread_scope given, cuda::thread_scope required)
{
	struct anvil_action action;
	operand = op == ncclGinSignalInc ? 1 : operand;
	if (signal.type == NCCL_GIN_SIGNAL_TYPE_INDEXED)
		action = anvil_signal_add(signal.indexedSignal.signalId, operand);
	else if (signal.type == NCCL_GIN_SIGNAL_TYPE_VA)
		action = anvil_signal_at((const struct anvil_dev_window *)signal.vaSignal.signalWindow,
					 signal.vaSignal.signalOffset, operand);
	else /* A signal brings a wider release of its own. Without one, the data may be what the peer polls. */
		action = anvil_released(anvil_no_action(), anvil_gin_scope(given), anvil_gin_scope(required));
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 5)
	if (anvil_signals(&action) && !signal.isStrong)
		action = anvil_weak(action);
#endif
	return counts ? anvil_counted(action, counter) : action;
}

/* Whether all descriptors to the peer have taken effect, whichever kind of kernel posted them. */
ANVIL_INLINE bool anvil_gin_idle(const struct anvil_link *link)
{
	const struct anvil_gfd_rings *rings = &link->context->descriptors;
	uint32_t produced = anvil_load32(ANVIL_FIXED(rings->produced) + link->peer);
	return anvil_reached32(anvil_load32(ANVIL_FIXED(rings->consumed) + link->peer), produced);
}

/* Waits for what the kernel's own calls of the device API have left in copy rings. */
ANVIL_INLINE int anvil_gin_await_queues(const struct anvil_link *link, uint32_t channels, struct anvil_wait *wait)
{
	int status = 0;
#pragma unroll 1
	while (channels && !status) {
		if (anvil_queue_settled(link->context, anvil_queue_index(link, anvil_first_lane(channels))))
			channels &= channels - 1;
		else
			status = anvil_wait_step(wait);
	}
	return status;
}

/* The group has met before this, and meets again after it. */
template <typename Coop>
ANVIL_INLINE void anvil_gin_transfer(const struct anvil_dev_context *context, int nranks, Coop coop, int peer,
				     struct anvil_request request)
{
	const struct anvil_action *action = &request.action;
	bool signals = anvil_signals(action), counts = action->flags & ANVIL_ACTION_COUNT;
	uint32_t member = (uint32_t)coop.thread_rank(), team = (uint32_t)coop.size();
	uint64_t limit = (uint64_t)ANVIL_FIXED(context->threshold) * max(team / ANVIL_GIN_THREADS_PER_THRESHOLD, 1u);

	/*
	 * Each acquire empties the first-level cache, so a chain of loads costs its whole length in every call. The
	 * data therefore waits neither for the context's own rank count nor for the address of the peer's signals.
	 */
	struct anvil_link link = anvil_link_to(context, peer);
	link.valid = (uint32_t)peer < (uint32_t)nranks;
	struct anvil_link hoped = link;
	hoped.signals = 8;
	struct anvil_op op;
	int status = anvil_resolve(&hoped, &request, &op);
	if (ANVIL_UNLIKELY(status && status != ANVIL_DEV_UNMAPPED)) {
		if (!member)
			anvil_refuse(&link, &request, status);
		return;
	}
	bool posts = status || (!op.is_value && op.bytes > anvil_min64(limit, ANVIL_MAX_DIRECT_BYTES));

	struct anvil_obstacles seen = {0, 0, 0};
	if (!member && signals)
		seen = anvil_look_ahead(&link, anvil_signals_strongly(action));
	if (!posts && request.verb != ANVIL_VERB_NONE) {
		bool shared = team > 1 && op.bytes > ANVIL_SOLO_COPY_BYTES;
		if (!member && action->required > action->given)
			anvil_release((enum anvil_scope)action->required);
		if (!member || shared)
			anvil_move_directly(&op, member, shared ? team : 1, false);
		if (shared && (signals || counts))
			coop.sync();
		request = anvil_bare_request(request.action);
	}
	if (member)
		return;

	posts |= anvil_resolve(&link, &request, &op) != 0;
	if (ANVIL_UNLIKELY(posts | seen.error | seen.proxied | seen.dirty_channels)) {
		struct anvil_wait wait = anvil_wait_begin(context, ANVIL_FOREVER);
		if (seen.error || anvil_gin_await_queues(&link, seen.dirty_channels, &wait))
			return;
		/* A strong signal joins the descriptors that it must follow, so nothing waits for them. */
		if (posts || (seen.proxied && !anvil_gin_idle(&link))) {
			anvil_post_descriptors(&link, request, &wait);
			anvil_count_operation(context, ANVIL_PATH_DESCRIPTOR);
			return;
		}
	}
	anvil_complete(&op, signals, counts);
	anvil_count_operation(context, ANVIL_PATH_DIRECT);
}

#define ANVIL_GIN_NO_TIMEOUT UINT64_MAX

/* What ends one of NCCL's waits early. Its flushes and waits end with these arguments, which differ by release. */
struct anvil_gin_patience {
	uint32_t *abort_flag;
	uint64_t cycles;

	NCCL_DEVICE_INLINE anvil_gin_patience(cuda::memory_order, uint32_t *flag,
					      uint64_t timeout = ANVIL_GIN_NO_TIMEOUT)
	    : abort_flag(flag), cycles(timeout)
	{
	}

	NCCL_DEVICE_INLINE anvil_gin_patience(bool, ncclGinDescriptorSmem *, cuda::memory_order order, uint32_t *flag,
					      uint64_t timeout = ANVIL_GIN_NO_TIMEOUT)
	    : anvil_gin_patience(order, flag, timeout)
	{
	}
};

/* Flushes every `step`-th peer of [first, last). */
ANVIL_INLINE ncclResult_t anvil_gin_flush(const struct anvil_dev_context *context, int nranks, int first, int last,
					  int step, struct anvil_gin_patience patience)
{
	bool timed = patience.cycles != ANVIL_GIN_NO_TIMEOUT;
	uint64_t start = timed ? (uint64_t)clock64() : 0;
	struct anvil_wait wait = anvil_wait_begin(context, ANVIL_FOREVER);
	uint32_t steps = 0;
	int status = 0;
#pragma unroll 1
	for (int peer = first; peer < last && !status; peer += step) {
		if (ANVIL_UNLIKELY((uint32_t)peer >= (uint32_t)nranks)) {
			anvil_raise(context, ANVIL_DEV_BAD_PEER, peer, NULL, 0, 0, (uint32_t)nranks);
			return ncclInvalidArgument;
		}
		struct anvil_link link = anvil_link_to(context, peer);
		uint32_t channels = anvil_dirty_channels(&link);
		uint32_t goal = anvil_load32(ANVIL_FIXED(context->descriptors.produced) + peer);
#pragma unroll 1
		while (!status) {
			if (channels &&
			    anvil_queue_settled(context, anvil_queue_index(&link, anvil_first_lane(channels))))
				channels &= channels - 1;
			else if (anvil_reached32(anvil_acquire32(ANVIL_FIXED(context->descriptors.consumed) + peer),
						 goal) &
				 !channels)
				break;
			else if (timed && (uint64_t)clock64() - start >= patience.cycles)
				return ncclTimeout;
			else
				status = anvil_wait_step(&wait) || nccl::utility::testAbort(patience.abort_flag, steps);
		}
	}
	/* A failed context's descriptors are discarded, which looks like completion. Only a timed call can tell. */
	return timed && anvil_context_status(context) ? ncclRemoteError : ncclSuccess;
}

#endif
