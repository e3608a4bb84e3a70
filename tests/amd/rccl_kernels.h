/* The arguments of rccl_kernels.hip. */
#ifndef ANVIL_TESTS_AMD_RCCL_KERNELS_H
#define ANVIL_TESTS_AMD_RCCL_KERNELS_H

#include <stdint.h>

#define RCCL_OBJECT_BYTES 1024

/* The window has a slice for each group to send, as many to receive, and as many to get. A value follows those. */
struct rccl_args {
	void *comm, *window; /* RCCL_OBJECT_BYTES each, which `describe` fills from the next four */
	const void *gin_handle, *gin_window;
	int rank, nranks;

	uint32_t *words;
	uint32_t slice_words;
	uint32_t *wrong; /* becomes 1 if a kernel reads a word that it should not */
};

#endif
