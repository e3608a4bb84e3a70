/* Checksums by which the inspecting pump notices that a source has changed. A long source is sampled. */
#ifndef ANVIL_DEVICELIB_CHECKSUM_H
#define ANVIL_DEVICELIB_CHECKSUM_H

#include "op.h"

#define ANVIL_CHECKSUM_LOADS 8u
/* Words that one lane reads at most. So a lane covers 128 bytes, and a wave of 32 covers 4 KiB. */
#define ANVIL_CHECKSUM_WORDS (2 * ANVIL_CHECKSUM_LOADS)

/* For a given `hash`, no two words give the same. */
ANVIL_INLINE uint64_t anvil_mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * 0x9E3779B97F4A7C15ull;
	return hash ^ hash >> 29;
}

/*
 * One member's share of a source that is not empty; `team` is a power of two. It reads aligned words, evenly spread
 * from the first to the last, and masks the bytes that are not the source's: their owner may change them.
 */
ANVIL_INLINE uint32_t anvil_checksum_share(uint64_t src, uint64_t bytes, uint32_t member, uint32_t team)
{
	uint64_t first = src & ~7ull, last = (src + bytes - 1 - first) / 8;
	uint64_t head = UINT64_MAX << src % 8 * 8, tail = UINT64_MAX >> (0 - (src + bytes)) % 8 * 8;
	uint32_t samples = ANVIL_CHECKSUM_WORDS * team, shift = anvil_count_lanes(samples - 1);
	/* In units of 1/samples of a word. */
	uint64_t step = last < samples ? samples : last + 1;
	uint32_t end = last < samples ? (uint32_t)last + 1 : samples;
	uint64_t hash = member;
#pragma GCC unroll 1
	for (uint32_t at = member; at < end; at += ANVIL_CHECKSUM_LOADS * team) {
		uint64_t word[ANVIL_CHECKSUM_LOADS];
#pragma GCC unroll 16
		for (uint32_t i = 0; i < ANVIL_CHECKSUM_LOADS; i++) {
			uint32_t sample = at + i * team;
			uint64_t index = sample + 1 < end ? sample * step >> shift : last;
			word[i] = anvil_data_load(first + 8 * index, 8).low;
		}
#pragma GCC unroll 16
		for (uint32_t i = 0; i < ANVIL_CHECKSUM_LOADS; i++) {
			uint32_t sample = at + i * team;
			uint64_t mask = (sample && last ? UINT64_MAX : head) & (sample + 1 < end ? UINT64_MAX : tail);
			hash = anvil_mix(hash, word[i] & mask);
		}
	}
	return (uint32_t)(anvil_mix(hash, 0) >> 32);
}

/* The checksum of each of `lanes`' sources. The whole wave reads those of `shared`, one after another. */
ANVIL_INLINE uint32_t anvil_checksum(const struct anvil_op *op, anvil_lanes lanes, anvil_lanes shared)
{
	anvil_lanes wave = anvil_whole_wave();
	uint32_t lane = anvil_lane(), sum = 0;
	if ((lanes & ~shared) >> lane & 1)
		sum = anvil_checksum_share(op->src, op->bytes, 0, 1);
	for (shared &= lanes; shared; shared &= shared - 1) {
		uint32_t owner = anvil_first_lane(shared);
		uint64_t src = anvil_shuffle64(wave, op->src, owner), bytes = anvil_shuffle64(wave, op->bytes, owner);
		uint32_t total = anvil_checksum_share(src, bytes, lane, anvil_wave_size());
		for (uint32_t distance = 1; distance < anvil_wave_size(); distance *= 2)
			total += anvil_shuffle32(wave, total, lane ^ distance);
		sum = lane == owner ? total : sum;
	}
	return sum;
}

#endif
