/* -DANVIL_LENT_BYTES=N: every kernel that puts has N bytes of static shared memory for each of its first warps. */
#ifndef ANVIL_NCCL_GIN_LENT_H
#define ANVIL_NCCL_GIN_LENT_H

#include "handles.h"

#if defined(ANVIL_LENT_BYTES) && defined(ANVIL_HAS_BULK_COPY)

/* Warps beyond this many share. */
#ifndef ANVIL_LENT_WARPS
#define ANVIL_LENT_WARPS (ANVIL_LENT_BYTES <= 2048 ? 16 : 32768 / ANVIL_LENT_BYTES)
#endif
static_assert(ANVIL_LENT_BYTES >= ANVIL_MIN_LENT_BYTES && ANVIL_LENT_BYTES <= 32768 && ANVIL_LENT_BYTES % 16 == 0,
	      "ANVIL_LENT_BYTES must be a multiple of 16, from 256 to 32768");

/* Returns false, having done nothing, if the op does not suit the copy unit or the warp's memory is in use. */
ANVIL_INLINE bool anvil_gin_copy_lent(const struct anvil_dev_context *context, const struct anvil_op *op,
				      const struct anvil_action *action)
{
	__shared__ struct alignas(128) {
		char buffer[ANVIL_LENT_BYTES - ANVIL_LENT_TAIL_BYTES];
		unsigned long long lock, barrier;
	} lent[ANVIL_LENT_WARPS];
	/* Shared memory starts as anything, so every other value means free. */
	constexpr unsigned long long taken = 0xA7B17A4E5D0C3F69;
	if (!anvil_suits_bulk_copy(op, anvil_gin_threshold_per_thread(context)))
		return false;
	auto *mine = &lent[anvil_thread_index() / anvil_wave_size() % ANVIL_LENT_WARPS];
	cuda::atomic_ref<unsigned long long, cuda::thread_scope_block> lock(mine->lock);
	if (lock.exchange(taken, cuda::memory_order_acquire) == taken)
		return false;
	anvil_gin_release(action, op->bytes);
	anvil_bulk_copy(op->dst, op->src, (uint32_t)op->bytes, mine, ANVIL_LENT_BYTES);
	/* Pairs with the next user's exchange above. */
	lock.store(0, cuda::memory_order_release);
	return true;
}

#else

ANVIL_INLINE bool anvil_gin_copy_lent(const struct anvil_dev_context *, const struct anvil_op *,
				      const struct anvil_action *)
{
	return false;
}

#endif
#endif
