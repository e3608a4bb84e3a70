/*
 * From NCCL's handles to addresses, in steps that nvcc lifts out of a kernel's loops. It lifts a chain of inline PTX,
 * above any test, but only if no operand is a constant and nothing lies between two steps, not even a cast. So each
 * step makes the tests that it needs, and spells its constants out.
 */
#ifndef ANVIL_NCCL_GIN_HANDLES_H
#define ANVIL_NCCL_GIN_HANDLES_H

#include "arguments.h"

/* For an operand that may be a constant: the compiler does not know that no address has its top bit set. */
ANVIL_INLINE uint32_t anvil_gin_opaque(uint32_t value, const void *address)
{
	return value + (uint32_t)((uint64_t)address >> 63);
}

/* `pointer` if the context is ours, else null. */
template <typename T> ANVIL_INLINE T *anvil_gin_if_ours(const struct anvil_dev_context *context, T *pointer)
{
	T *result;
	__asm__("{ .reg .pred p; setp.ne.u64 p, %1, 0; selp.b64 %0, %2, 0, p; }"
		: "=l"(result)
		: "l"(context), "l"(pointer));
	return result;
}

/* Defines anvil_gin_NAME(object), which reads a field; 0, and at once, if the object is null. */
#define ANVIL_GIN_READER(name, bits, reg, type, field, offset)                                                 \
	ANVIL_INLINE auto anvil_gin_##name(const type *object)                                                 \
	{                                                                                                      \
		ANVIL_STATIC_ASSERT(offsetof(type, field) == (offset) && sizeof(object->field) == (bits) / 8); \
		cuda::std::decay_t<decltype(object->field)> value;                                             \
		__asm__("{ .reg .pred p; setp.ne.u64 p, %1, 0; mov.u" #bits " %0, 0;\n"                        \
			"@p ld.global.nc.u" #bits " %0, [%1+" #offset "]; }"                                   \
			: "=" reg(value)                                                                       \
			: "l"(object));                                                                        \
		return value;                                                                                  \
	}
ANVIL_GIN_READER(nranks, 32, "r", anvil_dev_context, nranks, 4)
ANVIL_GIN_READER(threshold, 32, "r", anvil_dev_context, threshold, 8)
ANVIL_GIN_READER(flags, 32, "r", anvil_dev_context, flags, 12)
ANVIL_GIN_READER(channels, 32, "r", anvil_dev_context, channels, 20)
ANVIL_GIN_READER(n_signals, 32, "r", anvil_dev_context, n_signals, 32)
ANVIL_GIN_READER(n_counters, 32, "r", anvil_dev_context, n_counters, 36)
ANVIL_GIN_READER(state, 64, "l", anvil_dev_context, state, 48)
ANVIL_GIN_READER(counters, 64, "l", anvil_dev_context, counters, 80)
ANVIL_GIN_READER(peer_signals, 64, "l", anvil_dev_context, peer_signals, 88)
ANVIL_GIN_READER(signal_offset, 64, "l", anvil_dev_context, signal_offset, 96)
ANVIL_GIN_READER(dirty, 64, "l", anvil_dev_context, dirty, 112)
ANVIL_GIN_READER(threshold_per_thread, 32, "r", anvil_dev_context, threshold_per_thread, 172)
ANVIL_GIN_READER(queue_pairs, 64, "l", anvil_dev_context, queue_pairs, 192)
ANVIL_GIN_READER(base, 64, "l", anvil_dev_mapping, base, 0)
ANVIL_GIN_READER(size, 64, "l", anvil_dev_mapping, size, 8)
ANVIL_GIN_READER(local_base, 64, "l", anvil_dev_window, local.base, 0)
ANVIL_GIN_READER(local_size, 64, "l", anvil_dev_window, local.size, 8)
ANVIL_GIN_READER(pages_before, 32, "r", ncclWindow_vidmem, ginOffset4K, 32)

/* `limit`, or 0 for what is not mapped, so that one comparison tests for both. */
ANVIL_INLINE uint64_t anvil_gin_if_mapped(uint64_t base, uint64_t limit)
{
	uint64_t result;
	__asm__("{ .reg .pred p; setp.ne.u64 p, %1, 0; selp.b64 %0, %2, 0, p; }"
		: "=l"(result)
		: "l"(base), "l"(limit));
	return result;
}

ANVIL_INLINE struct anvil_dev_mapping anvil_gin_mapping(const struct anvil_dev_mapping *mapping)
{
	uint64_t base = anvil_gin_base(mapping);
	return {base, anvil_gin_if_mapped(base, anvil_gin_size(mapping))};
}

/* Defines anvil_gin_NAME(), a peer's entry in the mappings that start at `offset`; null if there is none. */
#define ANVIL_GIN_ENTRY(name, type, offset)                                                                   \
	ANVIL_INLINE const anvil_dev_mapping *anvil_gin_##name(const type *object, int peer, uint32_t nranks) \
	{                                                                                                     \
		const anvil_dev_mapping *entry;                                                               \
		__asm__("{ .reg .pred p; .reg .u64 at; setp.ne.u64 p, %1, 0; setp.lt.and.u32 p, %2, %3, p;\n" \
			"mad.wide.u32 at, %2, 16, %1; add.u64 at, at, " #offset "; selp.b64 %0, at, 0, p; }"  \
			: "=l"(entry)                                                                         \
			: "l"(object), "r"(peer), "r"(nranks));                                               \
		return entry;                                                                                 \
	}
ANVIL_STATIC_ASSERT(sizeof(struct anvil_dev_mapping) == 16 && sizeof(struct anvil_dev_window) == 32);
ANVIL_GIN_ENTRY(table_entry, anvil_dev_mapping, 0)
ANVIL_GIN_ENTRY(window_entry, anvil_dev_window, 32)

/* As anvil_nccl_peer(). */
ANVIL_INLINE int anvil_gin_peer(struct anvil_gin_shape shape, const void *handle, ncclTeam team, int rank)
{
	int peer;
	__asm__("{ .reg .pred p; .reg .u32 r; mov.u32 r, %1; setp.gt.u32 p, %2, 1; @p div.u32 r, r, %2; mov.u32 %0, r; }"
		: "=r"(peer)
		: "r"(anvil_gin_opaque(shape.rank + (rank - team.rank) * team.stride, handle)), "r"(shape.stride));
	return peer;
}

/* A byte of a window that is all device memory. */
ANVIL_INLINE struct anvil_gin_place anvil_gin_locate(const struct anvil_dev_context *context,
						     struct anvil_gin_shape shape, uint32_t connection,
						     ncclWindow_t window, uint64_t offset)
{
	ncclWindow_t own = anvil_gin_if_ours(context, window);
	offset += 4096 * (uint64_t)anvil_gin_pages_before(own);
	const void *handle;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0)
	/* Only the first back end's handles are in the window itself. */
	ANVIL_STATIC_ASSERT(offsetof(ncclWindow_vidmem, ginWinsDefaultBackend) == 40 &&
			    offsetof(ncclWindow_vidmem, ginMultiSegmentWins) == 72 &&
			    offsetof(ncclWindow_vidmem, numSegments) == 80 && sizeof(ncclSegmentWindow) == 48);
	__asm__("{ .reg .pred p, later; .reg .u32 each; .reg .u64 at;\n"
		"setp.ne.u64 p, %1, 0; setp.ne.and.u32 later, %2, 0, p; add.u64 at, %1, 40; mov.u32 each, 0;\n"
		"@later ld.global.nc.u64 at, [%1+72]; @later ld.global.nc.u32 each, [%1+80];\n"
		"mul.lo.u32 each, each, %2; mad.wide.u32 at, each, 48, at; mad.wide.u32 at, %3, 8, at;\n"
		"mov.u64 %0, 0; @p ld.global.nc.u64 %0, [at]; }"
		: "=l"(handle)
		: "l"(own), "r"(shape.backend), "r"(anvil_gin_opaque(connection, window)));
#else
	ANVIL_STATIC_ASSERT(offsetof(ncclWindow_vidmem, ginWins) == 40);
	__asm__("{ .reg .pred p; .reg .u64 at; setp.ne.u64 p, %1, 0; mad.wide.u32 at, %2, 8, %1;\n"
		"mov.u64 %0, 0; @p ld.global.nc.u64 %0, [at+40]; }"
		: "=l"(handle)
		: "l"(own), "r"(anvil_gin_opaque(connection, window)));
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
	__asm__("{ .reg .pred p; .reg .u32 first, shift, end; .reg .u64 at, mask;\n"
		"mul.lo.u32 first, %3, %4; and.b32 shift, first, 63; add.u32 end, shift, %4;\n"
		"setp.le.u32 p, end, 64; setp.ne.and.u64 p, %5, 0, p;\n"
		"shr.u32 first, first, 6; mad.wide.u32 at, first, 8, %5; selp.b64 %0, at, %2, p;\n"
		"shl.b64 mask, 1, %4; sub.u64 mask, mask, 1; shl.b64 mask, mask, shift; selp.b64 %1, mask, -1, p; }"
		: "=l"(bits.word), "=l"(bits.mask)
		: "l"(context), "r"(peer), "r"(anvil_gin_channels(context)), "l"(anvil_gin_dirty(context)));
	return bits;
}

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
