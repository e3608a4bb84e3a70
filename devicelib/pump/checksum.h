/* Checksums by which the debug pump notices that a source has changed. A long source is sampled. */
#ifndef ANVIL_DEVICELIB_PUMP_CHECKSUM_H
#define ANVIL_DEVICELIB_PUMP_CHECKSUM_H

#include "../common/op.h"
#include "../common/status.h"

/* Words that a lane reads besides a source's first and last. So a lane covers 128 bytes, and a wave of 32, 4 KiB. */
#define ANVIL_CHECKSUM_WORDS 16u

/* For a given `hash`, no two words give the same. */
ANVIL_INLINE uint64_t anvil_mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * 0x9E3779B97F4A7C15ull;
	return hash ^ hash >> 29;
}

/* A term of the NH hash. Terms do not wait for each other, which a lone wave would feel. */
ANVIL_INLINE uint64_t anvil_checksum_term(uint64_t word, uint32_t place)
{
	uint64_t key = anvil_mix(1, (uint64_t)place << 1 | 1ull << 40);
	return (uint64_t)((uint32_t)word + (uint32_t)key) * ((uint32_t)(word >> 32) + (uint32_t)(key >> 32));
}

/*
 * One member's share of a source that is not empty; `workers` is a power of two. It reads aligned words: the first and
 * the last, without the bytes that are not the source's, as their owner may change them; and others evenly between.
 */
ANVIL_INLINE uint32_t anvil_checksum_share(uint64_t src, uint64_t bytes, uint32_t member, uint32_t workers)
{
	uint64_t first = src & ~7ull, last = (src + bytes - 1) & ~7ull;
	uint64_t head = UINT64_MAX << src % 8 * 8, tail = UINT64_MAX >> (0 - (src + bytes)) % 8 * 8;
	uint64_t between = last > first ? (last - first) / 8 - 1 : 0;
	uint64_t middle = between ? first + 8 : (uint64_t)anvil_zeros;
	/* In fractions of a word, so that a short source's words are read more than once, and none beyond them. */
	uint32_t fraction_bits = anvil_count_lanes(ANVIL_CHECKSUM_WORDS * workers - 1);
	uint64_t at = member * between;

	/* No load has a condition, or ptxas waits for each before the next. */
	uint64_t first_word = anvil_data_load(first, 8).low, last_word = anvil_data_load(last, 8).low;
	uint64_t word[ANVIL_CHECKSUM_WORDS];
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_CHECKSUM_WORDS; i++, at += workers * between)
		word[i] = anvil_data_load(middle + 8 * (at >> fraction_bits), 8).low;
	uint64_t sum = 0;
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_CHECKSUM_WORDS; i++)
		sum += anvil_checksum_term(word[i], i);
	sum += anvil_checksum_term(last > first ? first_word & head : 0, ANVIL_CHECKSUM_WORDS) +
	       anvil_checksum_term(last_word & tail & (last > first ? UINT64_MAX : head), ANVIL_CHECKSUM_WORDS + 1);
	return (uint32_t)(anvil_mix(anvil_mix(member, sum), 0) >> 32);
}

/* The checksum of each of `lanes`' sources. The whole wave reads those of `shared`, one after another. */
ANVIL_INLINE uint32_t anvil_checksum(const struct anvil_op *op, anvil_lanes lanes, anvil_lanes shared)
{
	anvil_lanes wave = anvil_whole_wave();
	uint32_t lane = anvil_lane(), sum = 0;
	if (anvil_among(lanes & ~shared))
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
