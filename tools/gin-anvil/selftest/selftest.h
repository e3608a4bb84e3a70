#ifndef ANVIL_TOOLS_SELFTEST_H
#define ANVIL_TOOLS_SELFTEST_H

#include "tools/gin-anvil/command.h"
#include "tools/gin-anvil/session.h"

/* A put that keeps an engine busy for long enough that a signal could overtake it. */
#define LONG_PUT_BYTES(plan) ((plan)->options.brief ? 256 * KIB : (plan)->on_gpu ? 64 * MIB : 16 * MIB)

/* Never reset, so that its cell holds its value. */
#define RAW_SIGNAL (HOST_SIGNALS - 1)

enum variants {
	ON_BOTH_PATHS = 1 << 0,
	BY_EVERY_GROUP = 1 << 1,
	ONLY_WHEN_NAMED = 1 << 2,
	ALSO_MIXED = 1 << 3, /* where a queued put is not counted, and so may take its short cut */
};

/* Every rank runs a test once for each variant, with the session's context and group set. */
struct test {
	struct part part;
	void (*run)(struct session *session);
	unsigned variants;
};

/* Collective. A trial starts with new patterns and with signals and counters at 0, and ends with a flush. */
void trial_begin(struct session *session, uint64_t source_bytes, uint64_t target_bytes);
void trial_end(struct session *session);

/* In most tests, each rank sends to the next and checks what the previous one sent. */
int next_rank(const struct session *session);
int previous_rank(const struct session *session);

/* test_calls.c */
void test_alltoall(struct session *session);
void test_put(struct session *session);
void test_bound_put(struct session *session);
void test_put_value(struct session *session);
void test_get(struct session *session);
void test_signals(struct session *session);
void test_counters(struct session *session);
void test_barrier(struct session *session);
void test_queries(struct session *session);

/* test_order.c */
void test_order(struct session *session);
void test_chunks(struct session *session);
void test_flush(struct session *session);
void test_overflow(struct session *session);
void test_huge(struct session *session);

/* test_bad_input.c */
void test_bad_input(struct session *session);

#endif
