#include "plugin/platform/kernel.h"

#include "plugin/platform/hip/hip_kernels.h"

/* HIP has no call that adds to a word. */
ANVIL_KERNEL(anvil_hip_apply, 1, struct anvil_op, op)
{
	if (op->is_value)
		anvil_store_value(op->dst, op->src, (uint32_t)op->bytes);
	anvil_complete(op, op->signal != 0, op->counter != 0);
}

/* HIP's copies cannot reach memory that libdrm mapped. */
ANVIL_KERNEL(anvil_hip_move, ANVIL_HIP_COPY_THREADS, struct anvil_hip_copy_args, copy)
{
	anvil_copy(copy->dst, copy->src, copy->bytes, anvil_block_index() * anvil_block_size() + anvil_thread_index(),
		   copy->threads);
	anvil_release(ANVIL_SCOPE_SYSTEM);
}

/* The CPU must not produce into a ring that kernels produce into. */
ANVIL_KERNEL(anvil_hip_post, 1, struct anvil_hip_post_args, post)
{
	uint64_t end;
	anvil_ring_submit(post->ring, &post->op, false, &end);
}

ANVIL_AMDGCN_IMAGE(anvil_hip_image, hip_kernels, ANVIL_ENTRY(anvil_hip_apply), ANVIL_ENTRY(anvil_hip_move),
		   ANVIL_ENTRY(anvil_hip_post))
