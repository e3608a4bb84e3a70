/* `gin-anvil selftest` */
#include "selftest.h"

#include <inttypes.h>
#include <stdio.h>

#include "plugin/util/system.h"

#define EVERY_WAY (ON_BOTH_PATHS | BY_EVERY_GROUP)

static const struct test tests[] = {
	{{"alltoall", "every rank puts to every rank, on every context"}, test_alltoall, 0},
	{{"put", "puts change exactly their bytes, at each size and alignment"}, test_put, EVERY_WAY},
	{{"bound-put", "the same through a binding"}, test_bound_put, EVERY_WAY | ALSO_MIXED},
	{{"put-value", "the same for values of 1 to 8 bytes"}, test_put_value, EVERY_WAY},
	{{"get", "the same for gets"}, test_get, EVERY_WAY},
	{{"signals", "increment, add, by address, weak; read, wait, time out, wrap, reset"}, test_signals, EVERY_WAY},
	{{"counters", "after a counter, the source may be overwritten"}, test_counters, EVERY_WAY},
	{{"barrier", "after a barrier, the puts before it have arrived"}, test_barrier, EVERY_WAY},
	{{"queries", "rank, contexts, and pointers to peers, signals and counters"}, test_queries, 0},
	{{"order", "a signal does not overtake a long put on another path"}, test_order, BY_EVERY_GROUP},
	{{"chunks", "signal value k means that chunks 1 to k are there"}, test_chunks, BY_EVERY_GROUP},
	{{"flush", "after a flush, the sources of all channels may be overwritten"}, test_flush, BY_EVERY_GROUP},
	{{"overflow", "more puts than a ring holds"}, test_overflow, BY_EVERY_GROUP},
	{{"huge", "puts of 128 MiB to 4 GiB + 1; only when named, as it takes 4 GiB a rank"},
	 test_huge,
	 ONLY_WHEN_NAMED},
	/* Last, as it leaves a context with an error. */
	{{"bad-input", "bad calls change no byte and are reported"}, test_bad_input, 0},
};

int next_rank(const struct session *session)
{
	return (session->rank->index + 1) % session->rank->count;
}

int previous_rank(const struct session *session)
{
	return (session->rank->index + session->rank->count - 1) % session->rank->count;
}

void trial_begin(struct session *session, uint64_t source_bytes, uint64_t target_bytes)
{
	STEP(session, SIGNAL_RESET, .count = RAW_SIGNAL);
	STEP(session, COUNTER_RESET, .count = HOST_COUNTERS);
	script_refill(session, source_bytes, target_bytes);
}

void trial_end(struct session *session)
{
	STEP(session, FLUSH, .status = ANVIL_DEV_OK);
	script_run(session);
	rank_barrier(session->rank);
}

static void run_variants(struct session *session, const struct test *test)
{
	static const char *const paths[] = {", direct", ", queued", ", mixed"};
	static const char *const groups[] = {", by a thread", ", by a wave", ", by a block"};
	bool by_path = test->variants & ON_BOTH_PATHS, by_group = test->variants & BY_EVERY_GROUP;
	int last_path = test->variants & ALSO_MIXED ? PATH_MIXED : by_path ? PATH_QUEUED : PATH_DIRECT;
	for (int path = PATH_DIRECT; path <= last_path; path++) {
		for (int group = ANVIL_THREAD; group <= (by_group ? ANVIL_BLOCK : ANVIL_THREAD); group++) {
			rank_doing(session->rank, "test %s%s%s", test->part.name, by_path ? paths[path] : "",
				   by_group ? groups[group] : "");
			session->context = session_path(session, by_path ? path : PATH_MIXED);
			session->group = group;
			test->run(session);
		}
	}
}

/* Collective. The device library's own count, over all ranks, of the paths that PATH_QUEUED's operations took. */
static void count_operations(struct session *session, uint64_t totals[ANVIL_PATH_COUNT])
{
	session_copy(session, totals, session->first_context.state->operations, ANVIL_PATH_COUNT * sizeof(*totals));
	for (int path = 0; path < ANVIL_PATH_COUNT; path++)
		totals[path] = rank_sum(session->rank, totals[path]);
}

static bool run_test(struct session *session, const struct test *test)
{
	uint64_t start = anvil_now(), before[ANVIL_PATH_COUNT], after[ANVIL_PATH_COUNT];
	count_operations(session, before);
	session->failures = 0;
	run_variants(session, test);
	count_operations(session, after);
	bool passed = !rank_sum(session->rank, session->failures);
	if (session->rank->index)
		return passed;
	printf("%-6s %-10s %6.0f ms", passed ? "ok" : "FAILED", test->part.name,
	       (double)(anvil_now() - start) / ANVIL_MS);
	static const char *const paths[ANVIL_PATH_COUNT] = {NULL, "queued", "by descriptor"};
	for (int path = ANVIL_PATH_QUEUED; path < ANVIL_PATH_COUNT; path++)
		if (after[path] != before[path])
			printf(" %7" PRIu64 " %s", after[path] - before[path], paths[path]);
	printf("\n");
	return passed;
}

static bool run_rank(struct rank *rank)
{
	const struct plan *plan = plan_of(rank);
	struct session_config config = {.half = LONG_PUT_BYTES(plan) + MIB, .count_operations = true};
	struct session *session = session_open(rank, &config);
	char shape[64];
	plan_describe(plan, shape, sizeof(shape));
	if (!rank->index)
		printf("%s, through %s\n%s\n", shape, session->host_name, session->device->description);

	unsigned ran = 0, failed = 0;
	for (const struct test *test = tests; test < tests + ANVIL_COUNT_OF(tests); test++) {
		if (!options_select(&plan->options, test->part.name) ||
		    (test->variants & ONLY_WHEN_NAMED && !plan->options.only))
			continue;
		ran++;
		failed += !run_test(session, test);
	}
	session_close(session);
	if (!rank->index)
		printf("%u passed, %u failed\n", ran - failed, failed);
	/* The first process to fail ends the others. */
	rank_barrier(rank);
	return !failed;
}

static enum exit_status run(const struct options *options)
{
	return command_run_job(options, run_rank);
}

const struct command selftest_command = {
	.name = "selftest",
	.summary = "Make every call of the device library between ranks, and check each byte.",
	.options = OPTIONS_OF_JOBS | OPTION_ONLY | OPTION_BRIEF,
	.min_ranks = 1,
	.parts = PARTS(tests),
	.run = run,
};
