/* What the libFuzzer targets share. */
#ifndef ANVIL_TESTS_FUZZ_FUZZ_H
#define ANVIL_TESTS_FUZZ_FUZZ_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/util/log.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

struct fuzz_input {
	const uint8_t *next;
	size_t left;
};

/* Past the end of the input come zeros. */
static inline void fuzz_take(struct fuzz_input *input, void *out, size_t bytes)
{
	size_t taken = bytes < input->left ? bytes : input->left;
	memset(out, 0, bytes);
	memcpy(out, input->next, taken);
	input->next += taken;
	input->left -= taken;
}

static inline uint8_t fuzz_byte(struct fuzz_input *input)
{
	uint8_t byte;
	fuzz_take(input, &byte, 1);
	return byte;
}

static inline void fuzz_silence(int level, unsigned long subsystems, const char *file, int line, const char *format,
				...)
{
	(void)level, (void)subsystems, (void)file, (void)line, (void)format;
}

#endif
