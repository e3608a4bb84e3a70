/* Copies by loads and stores, at any size and alignment. */
#ifndef ANVIL_DEVICELIB_COMMON_COPY_H
#define ANVIL_DEVICELIB_COMMON_COPY_H

#include "op.h"

/* Loads that a thread has in flight. More are faster and take more of the caller's registers. */
#ifndef ANVIL_COPY_DEPTH
#ifdef __AMDGCN__
#define ANVIL_COPY_DEPTH 2
#else
#define ANVIL_COPY_DEPTH 4
#endif
#endif

/* What is computed from the result stays inside the loops around this call, where it holds no registers meanwhile. */
ANVIL_INLINE uint32_t anvil_unhoisted(uint64_t value)
{
	ANVIL_KEEP(value);
	return (uint32_t)value;
}

#if defined(ANVIL_ARCH_CPU) && !defined(ANVIL_SIMULATED_GPU)

/* `member` is the caller's place among the `threads` threads that share the copy. */
ANVIL_INLINE void anvil_copy(uint64_t dst, uint64_t src, uint32_t bytes, uint32_t member, uint32_t threads)
{
	uint64_t start = (uint64_t)bytes * member / threads, end = (uint64_t)bytes * (member + 1) / threads;
	if (end > start)
		memmove((void *)(dst + start), (const void *)(src + start), end - start);
}

#define anvil_copy_deeply anvil_copy
#define anvil_copy_by_wave(dst, src, bytes, lane) anvil_copy(dst, src, bytes, lane, anvil_wave_size())

#else

/* `width` is a constant that divides both addresses and the size. */
ANVIL_INLINE void anvil_copy_units(uint64_t dst, uint64_t src, uint32_t bytes, uint32_t member, uint32_t threads,
				   uint32_t width, uint32_t depth)
{
	uint32_t stride = threads * width;
#pragma unroll 1
	for (uint32_t at = member * width; at < bytes; at += depth * stride) {
		/* Left undefined, a register loaded under a condition counts as live from the kernel's start. */
		struct anvil_data data[ANVIL_COPY_DEPTH] = {{0, 0}};
#pragma unroll
		for (uint32_t i = 0; i < ANVIL_COPY_DEPTH; i++)
			if (i < depth && at + i * stride < bytes)
				data[i] = anvil_data_load(src + at + i * stride, width);
#pragma unroll
		for (uint32_t i = 0; i < ANVIL_COPY_DEPTH; i++)
			if (i < depth && at + i * stride < bytes)
				anvil_data_store(dst + at + i * stride, width, data[i]);
	}
}

/* Both addresses and the size are multiples of 16. */
ANVIL_INLINE void anvil_copy_aligned(uint64_t dst, uint64_t src, uint32_t bytes, uint32_t member, uint32_t threads)
{
	anvil_copy_units(dst, src, bytes, member, threads, 16, ANVIL_COPY_DEPTH);
}

/* The same with twice the loads in flight, for an engine, which has the registers. */
ANVIL_INLINE void anvil_copy_deeply(uint64_t dst, uint64_t src, uint32_t bytes, uint32_t member, uint32_t threads)
{
	member = anvil_unhoisted(member);
	uint32_t stride = 16 * threads, round = 2 * ANVIL_COPY_DEPTH * stride;
#pragma unroll 1
	for (; ANVIL_UNLIKELY(bytes >= round); bytes -= round, dst += round, src += round) {
		struct anvil_data data[2 * ANVIL_COPY_DEPTH];
#pragma unroll
		for (uint32_t i = 0; i < 2 * ANVIL_COPY_DEPTH; i++)
			data[i] = anvil_data_load(src + 16 * member + i * stride, 16);
#pragma unroll
		for (uint32_t i = 0; i < 2 * ANVIL_COPY_DEPTH; i++)
			anvil_data_store(dst + 16 * member + i * stride, 16, data[i]);
	}
	anvil_copy_aligned(dst, src, bytes, member, threads);
}

/* The 16 bytes that start `skew` bytes, 1 to 15, into two neighbouring vectors. */
ANVIL_INLINE struct anvil_data anvil_realign(struct anvil_data first, struct anvil_data second, uint32_t skew)
{
	uint64_t a = skew & 8 ? first.high : first.low, b = skew & 8 ? second.low : first.high;
	uint64_t c = skew & 8 ? second.high : second.low;
	uint32_t shift = 8 * (skew & 7);
	struct anvil_data data = {a >> shift | b << 1 << (63 - shift), b >> shift | c << 1 << (63 - shift)};
	return data;
}

/* Only the source is not aligned to 16 bytes. It reads the whole vectors in which its first and last bytes lie. */
ANVIL_INLINE void anvil_copy_skewed(uint64_t dst, uint64_t src, uint32_t bytes, uint32_t member, uint32_t threads)
{
	uint32_t skew = (uint32_t)src & 15, stride = 16 * threads;
	src -= skew;
#pragma unroll 1
	for (uint32_t at = 16 * member; at < bytes; at += ANVIL_COPY_DEPTH / 2 * stride) {
		struct anvil_data data[ANVIL_COPY_DEPTH] = {{0, 0}};
#pragma unroll
		for (uint32_t i = 0; i < ANVIL_COPY_DEPTH; i++)
			if (at + i / 2 * stride < bytes)
				data[i] = anvil_data_load(src + at + i / 2 * stride + i % 2 * 16, 16);
#pragma unroll
		for (uint32_t i = 0; i < ANVIL_COPY_DEPTH / 2; i++)
			if (at + i * stride < bytes)
				anvil_data_store(dst + at + i * stride, 16,
						 anvil_realign(data[2 * i], data[2 * i + 1], skew));
	}
}

/*
 * Copies the bytes before the destination's first multiple of `width` and behind its last, and leaves the rest. Aligned
 * words stay whole, as DeepEP polls the counts that it puts.
 */
ANVIL_INLINE void anvil_copy_ragged_ends(uint64_t *dst, uint64_t *src, uint32_t *bytes, uint32_t member,
					 uint32_t threads, uint32_t width)
{
	uint32_t head = (uint32_t)anvil_min64((0 - (uint32_t)*dst) & (width - 1), *bytes);
	uint32_t body = (*bytes - head) & ~(width - 1);
	uint32_t unit = ((uint32_t)*dst | (uint32_t)*src | *bytes) & 3 ? 1 : 4;
#pragma unroll 1
	for (uint32_t done = member * unit; done < *bytes - body; done += threads * unit) {
		uint32_t at = done < head ? done : done + body;
		if (unit == 1)
			anvil_data_store(*dst + at, 1, anvil_data_load(*src + at, 1));
		else
			anvil_data_store(*dst + at, 4, anvil_data_load(*src + at, 4));
	}
	*dst += head;
	*src += head;
	*bytes = body;
}

/* `member` is the caller's place among the `threads` threads that share the copy, of at most 2 GiB. */
ANVIL_INLINE void anvil_copy(uint64_t dst, uint64_t src, uint32_t bytes, uint32_t member, uint32_t threads)
{
	uint32_t unaligned = (uint32_t)dst | (uint32_t)src | bytes;
	if (bytes == 8 && !(unaligned & 7)) {
		if (!member)
			anvil_data_store(dst, 8, anvil_data_load(src, 8));
		return;
	}
	if (ANVIL_UNLIKELY(unaligned & 15) && (unaligned & 3 || bytes > 16 * ANVIL_COPY_DEPTH * threads)) {
#ifdef ANVIL_ARCH_AMDGCN /* short of registers, so the middle goes only as wide as the two addresses agree */
		unaligned = ((uint32_t)dst ^ (uint32_t)src) | 16;
		anvil_copy_ragged_ends(&dst, &src, &bytes, member, threads, unaligned & (0 - unaligned));
#else
		anvil_copy_ragged_ends(&dst, &src, &bytes, member, threads, 16);
		unaligned = 0;
		if (src & 15) {
			anvil_copy_skewed(dst, src, bytes, member, threads);
			return;
		}
#endif
	}
	if (!(unaligned & 15))
		anvil_copy_aligned(dst, src, bytes, member, threads);
	else if (!(unaligned & 7))
		anvil_copy_units(dst, src, bytes, member, threads, 8, ANVIL_COPY_DEPTH);
#ifdef ANVIL_ARCH_AMDGCN
	else if (unaligned & 3)
		anvil_copy_units(dst, src, bytes, member, threads, 1, ANVIL_COPY_DEPTH);
#endif
	else
		anvil_copy_units(dst, src, bytes, member, threads, 4, ANVIL_COPY_DEPTH);
}

/* For an engine's whole wave. A lane gets the rest of a skewed vector from its neighbour, so each is loaded once. */
ANVIL_INLINE void anvil_copy_by_wave(uint64_t dst, uint64_t src, uint32_t bytes, uint32_t lane)
{
	if (ANVIL_UNLIKELY(((uint32_t)dst | bytes) & 15))
		anvil_copy_ragged_ends(&dst, &src, &bytes, lane, anvil_wave_size(), 16);
	uint32_t skew = (uint32_t)src & 15, stride = 16 * anvil_wave_size();
	if (!ANVIL_UNLIKELY(skew)) {
		anvil_copy_aligned(dst, src, bytes, lane, anvil_wave_size());
		return;
	}
	uint64_t first_lane = lane ? 0 : UINT64_MAX;
	ANVIL_KEEP(first_lane);
#pragma unroll 1
	for (uint32_t start = 0; start < bytes; start += ANVIL_COPY_DEPTH * stride) {
		uint32_t at = start + 16 * lane, neighbour = (lane + 1) & (anvil_wave_size() - 1);
		struct anvil_data data[ANVIL_COPY_DEPTH + 1] = {{0, 0}};
#pragma unroll
		for (uint32_t i = 0; i <= ANVIL_COPY_DEPTH; i++)
			if (at + i * stride <= bytes && (i < ANVIL_COPY_DEPTH || !lane))
				data[i] = anvil_data_load(src - skew + at + i * stride, 16);
#pragma unroll
		for (uint32_t i = 0; i < ANVIL_COPY_DEPTH; i++) {
			/* By masks: a choice between two elements would put the array in memory. */
			uint64_t low = data[i].low ^ ((data[i].low ^ data[i + 1].low) & first_lane);
			uint64_t high = data[i].high ^ ((data[i].high ^ data[i + 1].high) & first_lane);
			struct anvil_data next = {anvil_shuffle64(anvil_whole_wave(), low, neighbour),
						  anvil_shuffle64(anvil_whole_wave(), high, neighbour)};
			if (at + i * stride < bytes)
				anvil_data_store(dst + at + i * stride, 16, anvil_realign(data[i], next, skew));
		}
	}
}

#endif

/* Stores the low `bytes` of a value, in one chunk where they are 4 or 8 aligned ones. */
ANVIL_INLINE void anvil_store_value(uint64_t dst, uint64_t value, uint32_t bytes)
{
	struct anvil_data data = {value, 0};
	if (bytes == 8 && !(dst & 7)) {
		anvil_data_store(dst, 8, data);
	} else if (bytes == 4 && !(dst & 3)) {
		anvil_data_store(dst, 4, data);
	} else {
		for (uint32_t i = 0; i < bytes; i++, data.low >>= 8)
			anvil_data_store(dst + i, 1, data);
	}
}

/* The signal and the counter of an op whose data this thread has moved, or has seen moved. */
ANVIL_INLINE void anvil_complete(const struct anvil_op *op, bool signals, bool counts)
{
	/* Pairs with the acquire in a wait for the signal or the counter. */
	if (signals || counts)
		anvil_release(signals ? ANVIL_SCOPE_SYSTEM : ANVIL_SCOPE_DEVICE);
	if (signals)
		anvil_add64((uint64_t *)op->signal, op->operand);
	if (counts)
		anvil_add64((uint64_t *)op->counter, 1);
}

#endif
