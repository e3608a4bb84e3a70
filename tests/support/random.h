/* A seeded generator (SplitMix64): the same numbers on every machine. Its state is any 64-bit word. */
#ifndef ANVIL_TESTS_SUPPORT_RANDOM_H
#define ANVIL_TESTS_SUPPORT_RANDOM_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t test_random(uint64_t *state)
{
	uint64_t mixed = *state += 0x9E3779B97F4A7C15ull;
	mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9ull;
	mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBull;
	return mixed ^ mixed >> 31;
}

static inline uint64_t test_random_below(uint64_t *state, uint64_t limit)
{
	return test_random(state) % limit;
}

/* A shorter fill is a prefix of a longer one with the same seed. */
static inline void test_fill(void *memory, size_t size, uint64_t seed)
{
	for (size_t at = 0; at < size; at += 8) {
		uint64_t word = test_random(&seed);
		memcpy((char *)memory + at, &word, size - at < 8 ? size - at : 8);
	}
}

#endif
