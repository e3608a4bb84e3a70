/* What the broken kernels share. Each runs as one block on both of two ranks, and rank 0 sends to rank 1. */
#ifndef BROKEN_JOB_H
#define BROKEN_JOB_H

#include <anvil/device.h>

enum {
	SENDER,
	RECEIVER,
	RANKS,
};

#define CHUNKS 8
#define CHUNK_BYTES ((uint64_t)512 << 10)

/* In device memory, and zero at first. */
struct notes {
	uint64_t wrong_messages;
	const struct anvil_dev_window *window;
};

struct job {
	const struct anvil_dev_context *context;
	const struct anvil_dev_window *in, *out; /* of CHUNKS chunks each */
	struct notes *notes;
	uint64_t step; /* counts launches from 1 */
	bool fixed;
};

ANVIL_INLINE void fill(const struct anvil_dev_window *window, uint64_t offset, uint64_t bytes, uint64_t value)
{
	uint64_t *words = (uint64_t *)anvil_dev_local_pointer(window, offset), step = anvil_dev_group_size(ANVIL_BLOCK);
	for (uint64_t i = anvil_dev_group_rank(ANVIL_BLOCK); i < bytes / 8; i += step)
		words[i] = value;
}

/* Counts a message as wrong unless it starts and ends with `value`. */
ANVIL_INLINE void expect(const struct job *job, uint64_t offset, uint64_t bytes, uint64_t value)
{
	const uint64_t *words = (const uint64_t *)anvil_dev_local_pointer(job->in, offset);
	if (!anvil_dev_group_rank(ANVIL_BLOCK))
		job->notes->wrong_messages += words[0] != value || words[bytes / 8 - 1] != value;
}

#endif
