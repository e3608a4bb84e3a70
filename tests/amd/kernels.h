/* The arguments of kernels.c. */
#ifndef ANVIL_TESTS_AMD_KERNELS_H
#define ANVIL_TESTS_AMD_KERNELS_H

#include "abi/context.h"

/* The window has a slice for each thread to send, and behind those one for each to receive. */
struct job_args {
	const struct anvil_dev_context *context;
	const struct anvil_dev_window *window;
	uint32_t *words;
	uint32_t slice_words, rounds;
	uint32_t *wrong; /* becomes 1 if a kernel reads a word that it should not */
};

enum {
	ARRIVED,
	CHECKED,
	SIGNALS,
};

#endif
