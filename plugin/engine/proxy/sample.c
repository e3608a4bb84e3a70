#include "plugin/engine/proxy/sample.h"

#include <string.h>

#include "plugin/util/system.h"

#define LANES 4

struct anvil_sample anvil_sample_choose(uint64_t source_bytes, uint32_t runs, uint64_t salt)
{
	if (source_bytes <= ANVIL_SAMPLE_BYTES)
		return (struct anvil_sample){source_bytes, 0, 0, 1, (uint32_t)source_bytes};
	uint32_t run_bytes = ANVIL_SAMPLE_BYTES / runs;
	uint64_t stride = (source_bytes + runs - 3) / (runs - 2), places = (stride + run_bytes - 1) / run_bytes;
	return (struct anvil_sample){source_bytes, stride, (salt * ANVIL_GOLDEN_RATIO >> 16) % places * run_bytes, runs,
				     run_bytes};
}

uint64_t anvil_sample_offset(const struct anvil_sample *sample, uint32_t run)
{
	uint64_t last = sample->source_bytes - sample->run_bytes;
	if (!run || run == sample->runs - 1)
		return run ? last : 0;
	return ANVIL_MIN((run - 1) * sample->stride + sample->shift, last);
}

/* One to one in either argument. */
static uint64_t fold(uint64_t sum, uint64_t word)
{
	sum = (sum ^ word) * ANVIL_GOLDEN_RATIO;
	return sum << 29 | sum >> 35;
}

uint64_t anvil_sample_checksum(uint64_t sum, const char *bytes, uint32_t size)
{
	/* Several sums at once, as each multiplication waits for the last. */
	uint64_t lanes[LANES] = {0}, words[LANES];
	for (; size >= sizeof(words); size -= sizeof(words), bytes += sizeof(words)) {
		memcpy(words, bytes, sizeof(words));
#pragma GCC unroll 4
		for (int i = 0; i < LANES; i++)
			lanes[i] = fold(lanes[i], words[i]);
	}
	memset(words, 0, sizeof(words));
	memcpy(words, bytes, size);
	for (int i = 0; i < LANES; i++)
		sum = fold(sum, fold(lanes[i], words[i]));
	return sum;
}
