/*
 * Seeded calls against the reference of cases.h, on every path. Nothing waits between calls: the fills and checks are
 * tasks of the stream too, so a sync that passed early would show as a wrong byte.
 */
#include <stdio.h>
#include <stdlib.h>

#include "plugin/util/system.h"
#include "streams.h"

#define REPLAYS 1000

struct workload {
	unsigned calls;
	size_t max_bytes;
	bool from_malloc;
	unsigned blocks, threads; /* a GPU-like grid for the kernels; 0 leaves the platform's */
};

static struct test_fixture join(struct test_rank *self, const struct workload *work)
{
	return coll_fixture(self, case_window_bytes(self->nranks, work->max_bytes), work->from_malloc);
}

static struct coll_case next_case(const struct test_fixture *f, const struct workload *work, uint64_t index)
{
	struct coll_case c = case_from_seed(100000 * (uint64_t)f->nranks + index, f->nranks, work->max_bytes);
	c.placed |= !f->comm->state.settings.coll_compute_units;
	return c;
}

static void skew(struct test_fixture *f, uint64_t *random, unsigned one_in)
{
	if (!test_random_below(random, one_in))
		queue_pause(f, (unsigned)test_random_below(random, 1000));
}

static void run_cases(struct test_rank *self)
{
	const struct workload *work = self->arg;
	struct test_fixture f = join(self, work);
	uint64_t random = (uint64_t)self->rank;
	if (work->blocks) {
		CHECK_API(anvil_coll_init(f.comm));
		for (int routed = 0; routed < 2; routed++) {
			coll_of(&f)->modules[routed].max_blocks = work->blocks;
			coll_of(&f)->modules[routed].threads = work->threads;
		}
	}
	for (unsigned i = 0; i < work->calls; i++) {
		struct coll_case c = next_case(&f, work, i);
		skew(&f, &random, 8 * (unsigned)self->nranks);
		queue_case(&f, &c);
	}
	drain_stream(&f);
	test_fixture_destroy(&f);
}

static void run(int nranks, int per_process, const char *settings, struct workload work)
{
	test_run_ranks(
		(struct test_job){.nranks = nranks, .per_process = per_process, .settings = settings, .arg = &work},
		run_cases);
}

static void on_many_shapes(const char *settings)
{
	static const int counts[] = {1, 2, 3, 5, 8};
	for (size_t i = 0; i < ANVIL_COUNT_OF(counts); i++)
		run(counts[i], 0, settings, (struct workload){.calls = TEST_SANITIZED ? 15 : 100, .max_bytes = 4099});
	run(4, 2, settings, (struct workload){.calls = 25, .max_bytes = 70001});
}

TEST(streams_match_the_reference)
{
	on_many_shapes(BY_STREAMS " FIRST_INDEX=0xFFFFFFE0");
}

TEST(kernels_match_the_reference)
{
	on_many_shapes(BY_KERNEL);
}

TEST(rings_match_the_reference)
{
	on_many_shapes(BY_RINGS " SHUFFLE=7");
}

TEST(paths_mix_by_size)
{
	run(3, 0, "COLL_THRESHOLD=64", (struct workload){.calls = TEST_SANITIZED ? 60 : 200, .max_bytes = 4099});
	run(3, 1, "COLL_THRESHOLD=64 COLL_RINGS=1",
	    (struct workload){.calls = TEST_SANITIZED ? 60 : 200, .max_bytes = 4099});
}

TEST(kernels_share_work_among_blocks)
{
	run(2, 0, BY_KERNEL, (struct workload){.calls = 40, .max_bytes = 100003, .blocks = 8, .threads = 2});
	run(5, 0, BY_KERNEL, (struct workload){.calls = 25, .max_bytes = 1000, .blocks = 2, .threads = 3});
	run(3, 0, BY_RINGS, (struct workload){.calls = 25, .max_bytes = 1000, .blocks = 2, .threads = 2});
}

/* Enough for all-to-all-v to take two rounds, and for a sync to need several tasks. */
TEST(max_mapped_ranks)
{
	run(TEST_SANITIZED ? 66 : 128, 0, "COLL_THRESHOLD=4",
	    (struct workload){.calls = TEST_SANITIZED ? 6 : 20, .max_bytes = 33});
}

TEST(memory_that_peers_cannot_map)
{
	run(3, 1, NULL, (struct workload){.calls = 50, .max_bytes = 70001, .from_malloc = true});
}

TEST(across_the_network)
{
	run(3, 1, "FORCE_NET=1", (struct workload){.calls = 50, .max_bytes = 70001});
}

static void start_late(struct test_rank *self)
{
	const struct workload work = {.max_bytes = 1024};
	struct test_fixture f = join(self, &work);
	struct coll_case c = next_case(&f, &work, 0);
	c.count = work.max_bytes / c.element;
	if (self->rank == 1)
		test_sleep_us(500000);
	CHECK(!coll_of(&f)->ready);
	queue_case(&f, &c);
	drain_stream(&f);
	test_fixture_destroy(&f);
}

TEST(first_collective_with_a_late_rank)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1}, start_late);
	test_run_ranks((struct test_job){.nranks = 3, .settings = BY_STREAMS}, start_late);
}

/* A graph of each collective, captured while eager calls are still queued. */
static void replay_graphs(struct test_rank *self)
{
	const struct workload *work = self->arg;
	struct test_fixture f = join(self, work);
	struct coll_case captured[ANVIL_GATHER + 1];
	struct recording graphs[ANVIL_COUNT_OF(captured)];
	CHECK_API(anvil_coll_init(f.comm));
	for (size_t i = 0; i < ANVIL_COUNT_OF(graphs); i++) {
		captured[i] = next_case(&f, work, i);
		captured[i].count = (work->max_bytes >> i) / captured[i].element;
		record_begin(&f, true, &graphs[i]);
		CHECK_API(case_call(&captured[i], f.rank, f.window.bytes, f.comm, f.stream));
		record_end(&f);
		struct coll_case eager = next_case(&f, work, 100 + i);
		queue_case(&f, &eager);
	}

	uint64_t common = 1, own = (uint64_t)self->rank;
	for (unsigned i = 0; i < work->calls; i++) {
		size_t pick = test_random_below(&common, ANVIL_COUNT_OF(graphs));
		struct coll_case c = captured[pick], eager = next_case(&f, work, i);
		/* New data, except where the seed also decides the counts that were captured. */
		c.seed += c.collective == ANVIL_ALL_TO_ALL_V ? 0 : i;
		skew(&f, &own, 50);
		queue_fill(&f, &c);
		recording_replay(&f, &graphs[pick]);
		queue_check(&f, &c);
		if (!test_random_below(&common, 4))
			queue_case(&f, &eager);
	}
	drain_stream(&f);
	for (size_t i = 0; i < ANVIL_COUNT_OF(graphs); i++)
		recording_free(&graphs[i]);
	test_fixture_destroy(&f);
}

TEST(graphs_replay_among_eager_calls)
{
	static const char *const paths[] = {BY_STREAMS, "COLL_THRESHOLD=100", BY_RINGS};
	struct workload work = {.calls = REPLAYS, .max_bytes = 512};
	for (size_t i = 0; i < ANVIL_COUNT_OF(paths); i++)
		test_run_ranks((struct test_job){.nranks = 3, .settings = paths[i], .arg = &work}, replay_graphs);
}

/* The first stream is held back, so the second's collective would overtake it, and meet the peer's first. */
static void change_streams(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, 64, false);
	uint8_t *bytes = f.window.bytes;
	void *second;
	_Atomic bool gate = false;
	CHECK_API(anvil_stream_create(f.comm, &second));
	CHECK_API(anvil_coll_init(f.comm));
	bytes[0] = (uint8_t)(1 + self->rank);
	if (!self->rank)
		queue_gate(&f, &gate);
	CHECK_API(anvil_all_gather(bytes, bytes + 8, 1, ANVIL_UINT8, f.comm, f.stream));
	CHECK_API(anvil_all_gather(bytes + 8, bytes + 16, 2, ANVIL_UINT8, f.comm, second));
	test_sleep_us(20000);
	gate = true;
	CHECK_API(anvil_stream_synchronize(f.comm, second));
	CHECK_BYTES(bytes + 16, "\1\2\1\2", 4);
	anvil_stream_destroy(f.comm, second);
	test_fixture_destroy(&f);
}

TEST(calls_are_asynchronous_and_ordered_across_streams)
{
	test_run_ranks((struct test_job){.nranks = 2, .settings = BY_STREAMS}, change_streams);
	test_run_ranks((struct test_job){.nranks = 2, .settings = BY_KERNEL}, change_streams);
}

static void finalize_early(struct test_rank *self)
{
	const struct workload work = {.max_bytes = 256};
	struct test_fixture f = join(self, &work);
	struct coll_case c = next_case(&f, &work, 0);
	c.count = work.max_bytes / c.element;
	CHECK_API(anvil_coll_init(f.comm));
	queue_pause(&f, 30000 * (unsigned)self->rank);
	queue_case(&f, &c);
	CHECK_API(anvil_coll_finalize(f.comm));
	drain_stream(&f);
	test_fixture_destroy(&f);
}

TEST(finalize_waits_for_what_is_queued)
{
	test_run_ranks((struct test_job){.nranks = 2, .settings = BY_STREAMS}, finalize_early);
	test_run_ranks((struct test_job){.nranks = 2, .settings = BY_KERNEL}, finalize_early);
}

/* The test is linked with --wrap for both. */
static _Thread_local unsigned allocations;
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);

void *__wrap_malloc(size_t size)
{
	allocations++;
	return __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
	allocations++;
	return __real_calloc(count, size);
}

static void count_costs(struct test_rank *self)
{
	const struct workload work = {.max_bytes = 256};
	struct test_fixture f = join(self, &work);
	CHECK_API(anvil_coll_init(f.comm));
	_Atomic bool gate = false;
	queue_gate(&f, &gate);
	for (int i = 0; i < 8; i++)
		queue_pause(&f, 0);
	gate = true;
	drain_stream(&f);
	CHECK(allocations);

	for (unsigned i = 0; i < 40; i++) {
		struct coll_case c = next_case(&f, &work, i);
		allocations = 0;
		CHECK_API(case_call(&c, f.rank, f.window.bytes, f.comm, f.stream));
		/* With no kernel to ask the peers, the hosts meet. */
		if (coll_of(&f)->use_kernels || c.collective != ANVIL_ALL_TO_ALL_V)
			CHECK_EQ(allocations, 0);
		drain_stream(&f);
	}

	struct recording small, large;
	record_begin(&f, true, &small);
	CHECK_API(anvil_all_to_all(f.window.bytes, f.window.bytes + f.window.size / 2, 16, ANVIL_UINT8, f.comm,
				   f.stream));
	record_begin(&f, true, &large);
	CHECK_API(anvil_all_to_all(f.window.bytes, f.window.bytes + f.window.size / 2, 17, ANVIL_UINT8, f.comm,
				   f.stream));
	record_end(&f);
	CHECK_EQ(small.launches, f.comm->state.settings.coll_compute_units);
	CHECK_EQ(small.steps, small.launches ? 1 : 3);
	CHECK_EQ(large.launches, 0);
	CHECK_EQ(large.copies, f.nranks);
	CHECK_EQ(large.ops, 6 * (f.nranks - 1) + 4);
	recording_free(&small);
	recording_free(&large);
	test_fixture_destroy(&f);
}

TEST(calls_allocate_nothing_and_choose_by_size)
{
	test_run_ranks((struct test_job){.nranks = 2, .settings = "COLL_THRESHOLD=16"}, count_costs);
	test_run_ranks((struct test_job){.nranks = 7, .settings = "COLL_THRESHOLD=16 " BY_STREAMS}, count_costs);
}

static void disagree_on_settings(struct test_rank *self)
{
	if (self->rank)
		test_set("COLL_COMPUTE_UNITS", "0");
	struct test_fixture f = coll_fixture(self, case_window_bytes(2, 64), false);
	struct coll_case c = case_from_seed(0, 2, 64);
	c.count = 1;
	queue_case(&f, &c);
	drain_stream(&f);
	CHECK_EQ(coll_of(&f)->ticket, 0);
	test_fixture_destroy(&f);
}

TEST(one_rank_forbids_kernels_for_all)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1}, disagree_on_settings);
}

TEST_MAIN(cmocka_unit_test(streams_match_the_reference), cmocka_unit_test(kernels_match_the_reference),
	  cmocka_unit_test(rings_match_the_reference), cmocka_unit_test(paths_mix_by_size),
	  cmocka_unit_test(kernels_share_work_among_blocks), cmocka_unit_test(max_mapped_ranks),
	  cmocka_unit_test(memory_that_peers_cannot_map), cmocka_unit_test(across_the_network),
	  cmocka_unit_test(first_collective_with_a_late_rank), cmocka_unit_test(graphs_replay_among_eager_calls),
	  cmocka_unit_test(calls_are_asynchronous_and_ordered_across_streams),
	  cmocka_unit_test(finalize_waits_for_what_is_queued),
	  cmocka_unit_test(calls_allocate_nothing_and_choose_by_size),
	  cmocka_unit_test(one_rank_forbids_kernels_for_all))
