#include "plugin/platform/kernel.h"

#include "plugin/platform/hip/hip_kernels.h"

ANVIL_KERNEL(anvil_hip_apply, 1, struct anvil_op, op)
{
	if (op->is_value) {
		/* Pairs with a peer's wait for the value, which may tell it of the stream's earlier work. */
		anvil_release(ANVIL_SCOPE_SYSTEM);
		anvil_store_value(op->dst, op->src, (uint32_t)op->bytes);
	}
	anvil_complete(op, op->signal != 0, op->counter != 0);
}

ANVIL_KERNEL(anvil_hip_move, ANVIL_HIP_MOVE_THREADS, struct anvil_hip_move_args, move)
{
	anvil_copy(move->dst, move->src, move->bytes, anvil_block_index() * anvil_block_size() + anvil_thread_index(),
		   anvil_block_count() * anvil_block_size());
	/* Pairs with the wait for the signal that a later kernel adds. */
	anvil_release(ANVIL_SCOPE_SYSTEM);
}

/* The CPU must not produce into a ring that kernels produce into. */
ANVIL_KERNEL(anvil_hip_post, 1, struct anvil_hip_post_args, post)
{
	uint64_t end;
	anvil_ring_submit(post->ring, &post->op, false, &end);
}

/* Does what a kernel does that reads a buffer, waits for a signal, and reads the buffer again. */
ANVIL_KERNEL(anvil_hip_reread, 1, struct anvil_hip_reread_args, reread)
{
	struct anvil_hip_reread *steps = reread->steps;
	/* Or the first read would go through the scalar cache. */
	uint64_t line = reread->line;
	ANVIL_NO_HOISTING(line);
	anvil_store64(&steps->first, anvil_data_load(line, 8).low);
	/* Pairs with prove_coherence(), which then reads `first`. */
	anvil_release(ANVIL_SCOPE_SYSTEM);
	anvil_store64(&steps->has_read, 1);
	while (!anvil_acquire64(&steps->overwritten))
		anvil_relax();
	anvil_store64(&steps->second, anvil_data_load(line, 8).low);
}

ANVIL_AMDGCN_IMAGE(anvil_hip_image, hip_kernels, ANVIL_ENTRY(anvil_hip_apply), ANVIL_ENTRY(anvil_hip_move),
		   ANVIL_ENTRY(anvil_hip_post), ANVIL_ENTRY(anvil_hip_reread))
