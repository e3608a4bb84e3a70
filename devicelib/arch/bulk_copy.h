/*
 * NVIDIA, sm_90 and later: copies that one thread hands to its SM's copy unit, by way of shared memory. It is never in
 * the bitcode, which must link for older GPUs too.
 */
#ifndef ANVIL_DEVICELIB_ARCH_BULK_COPY_H
#define ANVIL_DEVICELIB_ARCH_BULK_COPY_H

#include <stdint.h>

#include "linkage.h"

/* With less, a thread's own loads are as fast. */
#define ANVIL_MIN_LENT_BYTES 256u
/* Of lent memory, the last 8 bytes hold a barrier, and the 8 before those are left to the lender. */
#define ANVIL_LENT_TAIL_BYTES 16u

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define ANVIL_HAS_BULK_COPY

/* Addresses and sizes are multiples of 16. On return the bytes are in place, as if the thread had stored them. */
ANVIL_INLINE void anvil_bulk_copy(uint64_t dst, uint64_t src, uint32_t bytes, void *lent, uint32_t lent_bytes)
{
	uint64_t in_shared;
	__asm__("cvta.to.shared.u64 %0, %1;" : "=l"(in_shared) : "l"(lent));
	uint32_t buffer = (uint32_t)in_shared, room = lent_bytes - ANVIL_LENT_TAIL_BYTES;
	uint32_t barrier = buffer + lent_bytes - 8;
	/* The fence shows the copy unit the barrier, and the source as this thread sees it. */
	__asm__ volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" : : "r"(barrier) : "memory");
#pragma unroll 1
	for (uint32_t at = 0, phase = 0; at < bytes; at += room, phase ^= 1) {
		uint32_t part = bytes - at < room ? bytes - at : room, arrived;
		__asm__ volatile(
			"cp.async.bulk.wait_group.read 0;\n"
			"mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;\n"
			"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
			:
			: "r"(buffer), "l"(src + at), "r"(part), "r"(barrier)
			: "memory");
		do
			__asm__ volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2;\n"
					 "selp.u32 %0, 1, 0, p; }"
					 : "=r"(arrived)
					 : "r"(barrier), "r"(phase)
					 : "memory");
		while (!arrived);
		__asm__ volatile(
			"cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;"
			:
			: "l"(dst + at), "r"(buffer), "r"(part)
			: "memory");
	}
	__asm__ volatile("cp.async.bulk.wait_group 0; mbarrier.inval.shared.b64 [%0];" : : "r"(barrier) : "memory");
}

#endif
#endif
