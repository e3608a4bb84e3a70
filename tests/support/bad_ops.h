/*
 * Operations that every bounds checker must refuse, for the same reason. Rank 0 posts them to rank 1, on a context
 * and a window of the sizes below. tests/integration/property/test_refusals.c lists the checkers that refuse,
 * and tests/unit/device/test_shortcuts.c has those that leave a bad operation to them.
 */
#ifndef ANVIL_TESTS_SUPPORT_BAD_OPS_H
#define ANVIL_TESTS_SUPPORT_BAD_OPS_H

#include "anvil/device.h"
#include "devicelib/common/op.h"

/* The window differs in size, so that a check against the wrong rank's shows. */
#define BAD_OP_LOCAL_BYTES 6000
#define BAD_OP_REMOTE_BYTES 5000
#define BAD_OP_SIGNALS 3
#define BAD_OP_COUNTERS 2

struct bad_op {
	enum anvil_dev_status status;
	const char *words; /* that the host's message has */
	enum anvil_verb verb;
	int peer; /* is added to 1, the valid one */
	uint64_t local, remote, bytes;
	uint32_t signal, counter;
	uint64_t signal_at; /* the offset of a signal by address, if it is not 0 */
};

#define BAD_OP(status, words, verb, ...) {ANVIL_DEV_BAD_##status, words, ANVIL_VERB_##verb, __VA_ARGS__}

/* Short aligned puts are here for the fast paths, which take nothing else. */
static const struct bad_op bad_ops[] = {
	BAD_OP(PEER, "peer 2,", PUT, .peer = 1, .bytes = 8),
	BAD_OP(PEER, "peer -7,", PUT, .peer = -8, .bytes = 512),
	BAD_OP(PEER, "peer 4097,", GET, .peer = 4096, .bytes = 8),
	BAD_OP(REMOTE_RANGE, "8 bytes at offset 4993", PUT, .remote = 4993, .bytes = 8),
	BAD_OP(REMOTE_RANGE, "8 bytes at offset 5000", PUT, .remote = 5000, .bytes = 8),
	BAD_OP(REMOTE_RANGE, "16 bytes at offset 4992", PUT, .remote = 4992, .bytes = 16),
	BAD_OP(REMOTE_RANGE, "5001 bytes at offset 0", PUT, .bytes = 5001),
	BAD_OP(REMOTE_RANGE, "8 bytes at offset 4294967296", PUT, .remote = 1ULL << 32, .bytes = 8),
	BAD_OP(REMOTE_RANGE, "has 5000 bytes on rank 1", PUT, .remote = UINT64_MAX - 7, .bytes = 8),
	BAD_OP(REMOTE_RANGE, "4 bytes at offset 4997", PUT_VALUE, .remote = 4997, .bytes = 4),
	BAD_OP(REMOTE_RANGE, "512 bytes at offset 4489", GET, .remote = 4489, .bytes = 512),
	BAD_OP(LOCAL_RANGE, "4 bytes at offset 6000", PUT, .local = 6000, .bytes = 4),
	BAD_OP(LOCAL_RANGE, "512 bytes at offset 5489", PUT, .local = 5489, .bytes = 512),
	BAD_OP(LOCAL_RANGE, "4294967304 bytes at offset 0", PUT, .bytes = (1ULL << 32) + 8),
	BAD_OP(LOCAL_RANGE, "has 6000 bytes on rank 0", PUT, .local = 8, .remote = 8, .bytes = UINT64_MAX - 3),
	BAD_OP(LOCAL_RANGE, "8 bytes at offset 5993", GET, .local = 5993, .bytes = 8),
	BAD_OP(VALUE_SIZE, "a value of 0 bytes", PUT_VALUE, .bytes = 0),
	BAD_OP(VALUE_SIZE, "a value of 9 bytes", PUT_VALUE, .bytes = 9),
	/* The barriers' cells follow the signals. */
	BAD_OP(SIGNAL, "signal 3,", NONE, .signal = BAD_OP_SIGNALS),
	BAD_OP(SIGNAL, "signal 3 with data", PUT, .bytes = 8, .signal = BAD_OP_SIGNALS),
	BAD_OP(SIGNAL, "signal 66 with data", PUT, .bytes = 512, .signal = BAD_OP_SIGNALS + ANVIL_BARRIER_CELLS - 1),
	BAD_OP(SIGNAL, "signal 16777216", PUT, .bytes = 8, .signal = 1 << 24),
	BAD_OP(SIGNAL_ADDRESS, "a signal at offset 1004", NONE, .signal_at = 1004),
	BAD_OP(SIGNAL_ADDRESS, "a signal at offset 5000", NONE, .signal_at = 5000),
	BAD_OP(SIGNAL_ADDRESS, "a signal at offset 5000", PUT, .bytes = 512, .signal_at = 5000),
	BAD_OP(COUNTER, "counter 2 with data", PUT, .bytes = 512, .counter = BAD_OP_COUNTERS),
};

#define BAD_OP_COUNT (sizeof(bad_ops) / sizeof(bad_ops[0]))

/* All but a get signal, so that an op which slips through shows. */
static inline struct anvil_request bad_op_request(const struct bad_op *op, const struct anvil_dev_window *window)
{
	struct anvil_action action =
		op->signal_at ? anvil_signal_at(window, op->signal_at, 1) : anvil_signal_inc(op->signal);
	if (op->counter)
		action = anvil_counted(action, op->counter);
	if (op->verb == ANVIL_VERB_GET)
		action = anvil_no_action();
	return (struct anvil_request){op->verb, window, window, op->local, op->remote, op->bytes, UINT64_MAX, action};
}

#endif
