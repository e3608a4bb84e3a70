/* From NCCL's ranks and windows to ours, in the steps of lookup.h. It holds for either view. */
#ifndef ANVIL_NCCL_GIN_HANDLES_H
#define ANVIL_NCCL_GIN_HANDLES_H

#include "arguments.h"
#include "resolve.h"

ANVIL_GIN_READER(pages_before, ncclWindow_vidmem, ginOffset4K, 32, 32)

/* As anvil_nccl_peer(). */
ANVIL_INLINE int anvil_gin_peer(struct anvil_gin_shape shape, const void *handle, ncclTeam team, int rank)
{
	return (int)anvil_divide(anvil_opaque(shape.rank + (rank - team.rank) * team.stride, handle), shape.stride);
}

/* A byte of a window that is all device memory. */
ANVIL_INLINE struct anvil_gin_place anvil_gin_locate(const struct anvil_dev_context *context,
						     struct anvil_gin_shape shape, uint32_t connection,
						     ncclWindow_t window, uint64_t offset)
{
	ncclWindow_t own;
	ANVIL_IF_SET(own, context, window);
	offset += 4096 * (uint64_t)anvil_gin_pages_before(own);
	const void *handle;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0)
	/* Only the first back end's handles are in the window itself. */
	ANVIL_STATIC_ASSERT(offsetof(ncclWindow_vidmem, ginWinsDefaultBackend) == 40 &&
			    offsetof(ncclWindow_vidmem, ginMultiSegmentWins) == 72 &&
			    offsetof(ncclWindow_vidmem, numSegments) == 80 && sizeof(ncclSegmentWindow) == 48);
	ANVIL_READ_ROW(handle, own, 40, anvil_opaque(connection, window), shape.backend, 72, 80, 48);
#else
	(void)shape;
	ANVIL_STATIC_ASSERT(offsetof(ncclWindow_vidmem, ginWins) == 40);
	ANVIL_READ_ELEMENT(handle, own, 40, anvil_opaque(connection, window));
#endif
	return {handle, offset};
}

/* Bits that are set if copy rings may hold work for a peer. Where no one word has them, the context's magic serves. */
struct anvil_gin_dirty_bits {
	const uint64_t *word;
	uint64_t mask;
};

ANVIL_INLINE struct anvil_gin_dirty_bits anvil_gin_dirty_bits_of(const struct anvil_dev_context *context, int peer)
{
	struct anvil_gin_dirty_bits bits;
	ANVIL_FIND_BITS(bits.word, bits.mask, anvil_gin_dirty(context), peer, anvil_gin_channels(context), context);
	return bits;
}

/* What a transfer has found out by the time that it posts. */
struct anvil_gin_findings {
	struct anvil_dev_state *state;
	bool mapped;  /* the op is valid, and stores and atomics could do it all */
	bool distant; /* the peer's signals are not mapped */
	bool strong;  /* its signal or counter follows all earlier puts */
	bool clear;   /* it has looked, and nothing is in its way */
};

/*
 * NCCL asks for a release at device scope so that a card finds the source, which threads that copy for themselves do
 * anyway. It is kept before a put so short that it may be a flag.
 */
ANVIL_INLINE void anvil_gin_release(const struct anvil_action *action, uint64_t bytes)
{
	if (action->required == ANVIL_SCOPE_SYSTEM || bytes <= 128)
		anvil_release_as_asked(action);
}

#endif
