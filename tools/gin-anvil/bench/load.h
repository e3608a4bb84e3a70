/* What the benchmark's kernels are given. Ranks work in pairs, of which one leads and keeps the time. */
#ifndef ANVIL_TOOLS_LOAD_H
#define ANVIL_TOOLS_LOAD_H

#include "tools/gin-anvil/step.h"

#define TRIP_THREADS 256
#define STREAM_THREADS 1024

/* Warm-up reads this much further on, so that only the timed rounds can leave the right bytes. */
#define WARM_UP_SHIFT 256

/* Hand-written code polls a signal's cell too, so that both use the same kind of memory. */
#define LIBRARY_SIGNAL 0
#define HAND_SIGNAL 1

enum method {
	PUT_SMALL,     /* by each thread, of a size that the compiler knows: 8 bytes in trips, 8 to 128 in streams */
	PUT_BOUND,     /* the same through a binding, of at most 16 bytes */
	PUT_BOUND_ANY, /* in trips, of any size */
	PUT_VALUE,
	PUT_BY_THREAD,
	PUT_BY_BLOCK,
	HAND_SMALL,
	HAND_BY_GRID,
};

struct load_launch {
	const struct anvil_dev_context *context;
	const struct anvil_dev_window *window;
	struct mailbox *mailbox;
	uint64_t *stamps;	      /* null, or for the ticks before the first timed trip and after each */
	uint64_t dst, src, bytes;     /* puts go round the slots, of `bytes` each, that start at these offsets */
	uint64_t arrivals;	      /* the value of the method's signal */
	uint64_t pattern, first_word; /* of the source, for methods that send it from a register */
	uint32_t slot_mask;
	uint32_t warm_up_rounds, rounds;
	uint32_t method, blocks;
	int32_t peer;
	uint32_t leads;
};

#endif
