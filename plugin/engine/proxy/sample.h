/* The bytes of a source that checking mode looks at: all of a small one, else runs that are spread over it. */
#ifndef ANVIL_ENGINE_PROXY_SAMPLE_H
#define ANVIL_ENGINE_PROXY_SAMPLE_H

#include <stdint.h>

#define ANVIL_SAMPLE_BYTES (16U << 10)

struct anvil_sample {
	uint64_t source_bytes;
	uint64_t stride, shift; /* of the inner runs */
	uint32_t runs, run_bytes;
};

/* `runs` is a power of two, at least 4. Other salts move all runs but the first and the last. */
struct anvil_sample anvil_sample_choose(uint64_t source_bytes, uint32_t runs, uint64_t salt);
uint64_t anvil_sample_offset(const struct anvil_sample *sample, uint32_t run);

/* Folds bytes into `sum`. A change within one aligned word always changes the result. */
uint64_t anvil_sample_checksum(uint64_t sum, const char *bytes, uint32_t size);

#endif
