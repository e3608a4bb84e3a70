/*
 * Scripts: the host lists calls of the device library, and checks of what they did, and one kernel runs them. So a
 * check follows its signal with no launch in between, and each call is compiled once for all tests.
 */
#ifndef ANVIL_TOOLS_STEP_H
#define ANVIL_TOOLS_STEP_H

#include "anvil/device.h"

#define SCRIPT_THREADS 256
#define ALL_CALLERS UINT32_MAX

enum step_op {
	/* By all threads of the grid. */
	STEP_FILL,  /* `dst` with the pattern `value` */
	STEP_CHECK, /* that `dst` holds what the pattern `value` has at `src` */

	/* These must return `status`. */
	STEP_PUT,
	STEP_BOUND_PUT,
	STEP_PUT_VALUE, /* of the word at `src` */
	STEP_GET,
	STEP_SIGNAL,
	STEP_FLUSH,
	STEP_FLUSH_PEER,
	STEP_BARRIER,
	STEP_SIGNAL_WAIT,
	STEP_SIGNAL_WAIT_BRIEFLY,
	STEP_SIGNAL_WAIT_AT,
	STEP_COUNTER_WAIT,
	STEP_SIGNAL_RESET,
	STEP_SIGNAL_RESET_AT,
	STEP_COUNTER_RESET,
	STEP_ERROR,
	STEP_WATCH_ABORT, /* of a flag that is set */
	STEP_PEER_STORE,  /* copies through the peer's pointer */

	/* These must find `value`. */
	STEP_SIGNAL_READ,
	STEP_SIGNAL_READ_AT,
	STEP_COUNTER_READ,
	STEP_SIGNAL_POINTER,
	STEP_COUNTER_POINTER,
	STEP_RANK,
	STEP_NRANKS,
	STEP_CONTEXT_OF,
	STEP_OP_COUNT,
};

/* `count` items, which `callers` groups share out. Offsets are from the window's base. */
struct step {
	const struct anvil_dev_context *context;
	uint8_t op, group, status;
	bool follows; /* no block barrier comes before it */
	int32_t peer;
	uint32_t index; /* of a signal, counter, barrier or context */
	uint32_t count, callers;
	bool last_caller; /* counts the groups from the block's end, which is on another channel */
	bool skewed;	  /* every 16 items, the source moves on by one more byte */
	uint64_t dst, src, bytes;
	uint64_t stride; /* between items, at both ends */
	uint64_t value;
	uint64_t background; /* if not 0, the pattern that a check expects between items */
	struct anvil_action action;
};

/* What a kernel tells the host, in host memory. */
struct mailbox {
	uint32_t progress; /* the step that is running, from 1 */
	uint32_t abort;
	uint32_t failed; /* the first step that failed, from 1 */
	uint32_t item;
	uint64_t offset, found, expected;

	uint64_t nanoseconds, arrivals; /* of a benchmark */
};

struct script_launch {
	const struct step *steps;
	uint32_t count, blocks;
	const struct anvil_dev_window *window;
	uint64_t base;
	uint32_t *failing; /* in device memory: counts what is wrong, and the first to add reports */
	struct mailbox *mailbox;
};

/* Bytes 8 * index to 8 * index + 7 of a pattern. */
ANVIL_INLINE uint64_t pattern_word(uint64_t pattern, uint64_t index)
{
	uint64_t mixed = (index + (pattern << 32) + 1) * 0x9E3779B97F4A7C15ULL;
	return mixed ^ mixed >> 29;
}

#endif
