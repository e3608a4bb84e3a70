/* The two forms of an operation: as it was asked for, and resolved to addresses. */
#ifndef ANVIL_DEVICELIB_COMMON_OP_H
#define ANVIL_DEVICELIB_COMMON_OP_H

#include "../arch/arch.h"

enum anvil_verb {
	ANVIL_VERB_NONE, /* no data: a signal or a counter alone, or a flush descriptor */
	ANVIL_VERB_PUT,
	ANVIL_VERB_PUT_VALUE,
	ANVIL_VERB_GET,
};

struct anvil_request {
	enum anvil_verb verb;
	const struct anvil_dev_window *local, *remote;
	uint64_t local_offset, remote_offset;
	uint64_t bytes;
	uint64_t value;
	struct anvil_action action;
};

/* Copy this, then add to that signal, then count it. A zero size or address leaves that part out. */
struct anvil_op {
	uint64_t dst;
	uint64_t src; /* or the value itself */
	uint64_t bytes;
	uint64_t signal;
	uint64_t operand;
	uint64_t counter;
	bool is_value;
	bool after_signals; /* a strong signal with no data also follows earlier signals, as barriers need */
};

ANVIL_INLINE struct anvil_op anvil_empty_op(void)
{
	struct anvil_op op = {0, 0, 0, 0, 0, 0, false, false};
	return op;
}

ANVIL_INLINE void anvil_op_cancel(struct anvil_op *op)
{
	op->bytes = op->signal = op->counter = 0;
	op->is_value = op->after_signals = false;
}

ANVIL_INLINE struct anvil_action anvil_empty_action(void)
{
	struct anvil_action action = {0, ANVIL_SCOPE_THREAD, ANVIL_SCOPE_THREAD, 0, 0, 0, NULL};
	return action;
}

ANVIL_INLINE struct anvil_request anvil_bare_request(struct anvil_action action)
{
	struct anvil_request request = {ANVIL_VERB_NONE, NULL, NULL, 0, 0, 0, 0, action};
	return request;
}

ANVIL_INLINE bool anvil_signals(const struct anvil_action *action)
{
	return action->flags & (ANVIL_ACTION_INCREMENT | ANVIL_ACTION_ADD);
}

ANVIL_INLINE bool anvil_signals_strongly(const struct anvil_action *action)
{
	return anvil_signals(action) && !(action->flags & ANVIL_ACTION_WEAK);
}

ANVIL_INLINE uint64_t anvil_operand(const struct anvil_action *action)
{
	return action->flags & ANVIL_ACTION_INCREMENT ? 1 : action->operand;
}

ANVIL_INLINE uint64_t anvil_min64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

ANVIL_INLINE uint64_t anvil_max64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* Whether a wrapping index has come as far as `goal`. */
ANVIL_INLINE bool anvil_reached32(uint32_t index, uint32_t goal)
{
	return (int32_t)(index - goal) >= 0;
}

ANVIL_INLINE bool anvil_reached64(uint64_t index, uint64_t goal)
{
	return (int64_t)(index - goal) >= 0;
}

#endif
