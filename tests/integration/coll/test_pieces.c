/* The state, the syncs, the batches and the fault points, each by itself: the CE rows of tests/conformance.tsv. */
#include "plugin/export/slots.h"
#include "streams.h"

#define RANKS 3
#define MAX_FLOATS 256

#define CHECK_RESULT(call, expected) CHECK_EQ(anvil_result(call), expected)

static const struct anvil_coll_sync ready_sync = {.slot_set = ANVIL_COLL_EAGER, .phase = ANVIL_COLL_READY};

/* Rank r sends r + 1 in every element. */
static void gather_pattern(struct test_fixture *f, size_t count)
{
	float *send = (float *)f->window.bytes, *recv = send + MAX_FLOATS;
	memset(recv, 0, count * f->nranks * sizeof(float));
	for (size_t i = 0; i < count; i++)
		send[i] = (float)f->rank + 1;
	CHECK_API(anvil_all_gather(send, recv, count, ANVIL_FLOAT32, f->comm, f->stream));
	drain_stream(f);
	for (size_t i = 0; i < count * f->nranks; i++) {
		size_t sender = i / count;
		CHECK(recv[i] == (float)sender + 1);
	}
}

static struct test_fixture join(struct test_rank *self)
{
	return coll_fixture(self, (1 + RANKS) * MAX_FLOATS * sizeof(float), false);
}

struct row {
	void (*check)(struct test_fixture *f);
};

static void with_fixture(struct test_rank *self)
{
	struct test_fixture f = join(self);
	gather_pattern(&f, 4);
	((struct row *)self->arg)->check(&f);
	test_fixture_destroy(&f);
}

static void run_row(int nranks, void (*check)(struct test_fixture *f))
{
	test_run_ranks((struct test_job){.nranks = nranks, .settings = BY_STREAMS, .arg = &(struct row){check}},
		       with_fixture);
}

/* Defines a test, and opens the body that each of its ranks runs after one all-gather. */
#define ROW(name)                                        \
	static void name##_body(struct test_fixture *f); \
	TEST(name)                                       \
	{                                                \
		run_row(RANKS, name##_body);             \
	}                                                \
	static void name##_body(struct test_fixture *f)

static void check_finalized(const struct anvil_coll *coll)
{
	CHECK(!coll->ready && !coll->complete && !coll->window);
}

ROW(coll_state_has_two_arrays_and_a_window)
{
	const struct anvil_coll *coll = coll_of(f);
	CHECK(coll->ready && coll->complete && coll->window);
	CHECK(coll->ready + RANKS <= coll->complete || coll->complete + RANKS <= coll->ready);
	const struct anvil_window_state *window = &coll->window->state;
	CHECK((char *)coll->ready >= window->address &&
	      (char *)(coll->complete + RANKS) <= window->address + window->size);
}

ROW(coll_finalize_clears_the_state)
{
	CHECK_RESULT(anvil_coll_finalize(f->comm), ncclSuccess);
	check_finalized(coll_of(f));
}

ROW(coll_finalize_twice)
{
	for (int i = 0; i < 2; i++) {
		CHECK_RESULT(anvil_coll_finalize(f->comm), ncclSuccess);
		check_finalized(coll_of(f));
	}
}

ROW(coll_communicators_are_independent)
{
	struct test_fixture second = join(f->self);
	void *own_stream = second.stream;
	second.stream = f->stream;
	gather_pattern(&second, 4);
	CHECK(coll_of(&second)->ready != coll_of(f)->ready && coll_of(&second)->window != coll_of(f)->window);
	uint32_t sequence = coll_of(f)->sequence, second_sequence = coll_of(&second)->sequence;
	for (int i = 0; i < 3; i++)
		gather_pattern(&second, 4);
	CHECK_EQ(coll_of(f)->sequence, sequence);
	CHECK_EQ(coll_of(&second)->sequence, second_sequence + 6);
	gather_pattern(f, 4);
	second.stream = own_stream;
	test_fixture_destroy(&second);
}

ROW(coll_finalize_when_idle_or_unused)
{
	CHECK_RESULT(anvil_coll_finalize(f->comm), ncclSuccess);
	check_finalized(coll_of(f));
	struct test_fixture unused = join(f->self);
	CHECK_RESULT(anvil_coll_finalize(unused.comm), ncclSuccess);
	check_finalized(coll_of(&unused));
	CHECK_API(anvil_coll_init(unused.comm));
	CHECK_RESULT(anvil_coll_finalize(unused.comm), ncclSuccess);
	check_finalized(coll_of(&unused));
	test_fixture_destroy(&unused);
}

ROW(coll_each_sync_takes_a_number)
{
	uint32_t start = coll_of(f)->sequence;
	for (uint32_t n = 1; n <= 10; n++) {
		struct anvil_coll_ops ops = {0};
		CHECK_RESULT(anvil_coll_sync_prepare(coll_of(f), ready_sync, &ops), ncclSuccess);
		CHECK_EQ(coll_of(f)->sequence, start + n);
	}
}

static size_t count_ops(const struct anvil_coll_ops *ops, enum anvil_stream_verb verb, const uint32_t *word)
{
	size_t count = 0;
	for (size_t i = 0; i < ops->count; i++)
		count += ops->op[i].verb == verb && ops->op[i].word == word;
	return count;
}

/* Ranks are threads, so each sees the others' arrays at their own addresses. */
static void learn_arrays(struct test_fixture *f, uint32_t *arrays[RANKS])
{
	CHECK_OK(test_allgather(f->self, (const void *)&coll_of(f)->ready, (void *)arrays, sizeof(*arrays)));
}

static void check_sync_ops(struct test_fixture *f)
{
	struct anvil_coll_ops ops = {0};
	uint32_t *arrays[RANKS];
	learn_arrays(f, arrays);
	CHECK_RESULT(anvil_coll_sync_prepare(coll_of(f), ready_sync, &ops), ncclSuccess);
	CHECK_EQ(ops.count, 2 * (f->nranks - 1));
	for (size_t i = 0; i < ops.count; i++)
		CHECK_EQ(ops.op[i].value, coll_of(f)->sequence);
	for (int peer = 0; peer < f->nranks; peer++) {
		CHECK_EQ(count_ops(&ops, ANVIL_STREAM_WRITE, arrays[peer] + f->rank), peer != f->rank);
		CHECK_EQ(count_ops(&ops, ANVIL_STREAM_WAIT, coll_of(f)->ready + peer), peer != f->rank);
	}
}

TEST(coll_sync_is_a_write_and_a_wait_per_peer)
{
	for (int nranks = 1; nranks <= RANKS; nranks++)
		run_row(nranks, check_sync_ops);
}

ROW(coll_sync_never_writes_its_own_slot)
{
	struct anvil_coll_ops ops = {0};
	uint32_t *arrays[RANKS];
	learn_arrays(f, arrays);
	CHECK_API(anvil_coll_sync_prepare(coll_of(f), ready_sync, &ops));
	for (int peer = 0; peer < RANKS; peer++)
		for (int slot = 0; slot < RANKS; slot++)
			CHECK_EQ(count_ops(&ops, ANVIL_STREAM_WRITE, arrays[peer] + slot),
				 peer != f->rank && slot == f->rank);
}

ROW(coll_sequence_wraps_through_zero)
{
	struct anvil_coll_ops ops = {0};
	coll_of(f)->sequence = 0xFFFFFFFE;
	CHECK_RESULT(anvil_coll_sync_prepare(coll_of(f), ready_sync, &ops), ncclSuccess);
	CHECK_EQ(coll_of(f)->sequence, 0xFFFFFFFF);
	CHECK_RESULT(anvil_coll_sync_prepare(coll_of(f), ready_sync, &ops), ncclSuccess);
	CHECK_EQ(coll_of(f)->sequence, 0);
	CHECK_EQ(ops.op[ops.count - 1].value, 0);
}

/* The late rank clears its result after the others have queued, so a wait that passed early would lose their data. */
ROW(coll_all_gather_across_the_wrap)
{
	coll_of(f)->sequence = 0xFFFFFFFE;
	for (int late = 0; late < 2; late++) {
		if (f->rank == late)
			test_sleep_us(50000);
		gather_pattern(f, MAX_FLOATS);
	}
	CHECK_EQ(coll_of(f)->sequence, 2);
}

ROW(coll_empty_batch_queues_nothing)
{
	const struct anvil_coll_batch empty = {0};
	CHECK_RESULT(anvil_coll_batch_launch(coll_of(f), &empty, f->stream), ncclSuccess);
	drain_stream(f);
	struct recording recording;
	record_begin(f, false, &recording);
	CHECK_RESULT(anvil_coll_batch_launch(coll_of(f), &empty, f->stream), ncclSuccess);
	record_end(f);
	CHECK_EQ(recording.steps, 0);
}

ROW(coll_per_thread_stream_waits_for_the_last_call)
{
	struct recording calls[2];
	for (int i = 0; i < 2; i++) {
		record_begin(f, false, &calls[i]);
		CHECK_API(anvil_all_gather(f->window.bytes + f->rank, f->window.bytes, 1, ANVIL_UINT8, f->comm,
					   ANVIL_STREAM_PER_THREAD));
		record_end(f);
	}
	/* The first follows a call on another stream. */
	CHECK_EQ(calls[1].steps, calls[0].steps);
	for (int i = 0; i < 2; i++) {
		recording_replay(f, &calls[i]);
		recording_free(&calls[i]);
	}
	drain_stream(f);
}

static void check_batch(struct test_fixture *f, void *stream)
{
	float *sources[4], *destinations[4];
	struct anvil_coll_batch batch;
	CHECK_API(anvil_coll_batch_create(4, &batch));
	for (int i = 0; i < 4; i++) {
		CHECK_API(anvil_mem_alloc(f->comm, 16, (void **)&sources[i]));
		CHECK_API(anvil_mem_alloc(f->comm, 16, (void **)&destinations[i]));
		memset(destinations[i], 0x5A, 16);
		sources[i][0] = (float)i + 1;
		CHECK_API(anvil_coll_batch_add(&batch, destinations[i], sources[i], 4));
	}
	CHECK_REFUSED(anvil_coll_batch_add(&batch, destinations[0], sources[0], 4), -ENOSPC, "is full");
	CHECK_RESULT(anvil_coll_batch_launch(coll_of(f), &batch, stream), ncclSuccess);
	CHECK_API(anvil_stream_synchronize(f->comm, stream));
	for (int i = 0; i < 4; i++) {
		CHECK(destinations[i][0] == (float)i + 1);
		CHECK_FILLED(destinations[i] + 1, 0x5A, 12);
	}
	anvil_coll_batch_destroy(&batch);
}

ROW(coll_batch_on_a_stream)
{
	check_batch(f, f->stream);
}

ROW(coll_batch_on_the_null_stream)
{
	check_batch(f, NULL);
}

TEST(coll_reductions_are_not_supported)
{
	for (enum anvil_collective collective = ANVIL_BROADCAST; collective <= ANVIL_REDUCE_SCATTER; collective++) {
		CHECK_EQ(anvil_coll_supported(NULL, collective), 0);
		CHECK_REFUSED(anvil_coll_supported("cpu", collective), 0, "no reduction and no broadcast");
	}
}

static void run_what_is_supported(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, case_window_bytes(RANKS, 64), false);
	for (enum anvil_collective collective = 0; collective <= ANVIL_GATHER; collective++) {
		CHECK_EQ(anvil_coll_supported("cpu", collective), 1);
		struct coll_case c = case_from_seed(collective, RANKS, 64);
		c.count = 64 / c.element;
		c.placed = true;
		CHECK_EQ(c.collective, collective);
		queue_case(&f, &c);
	}
	drain_stream(&f);
	test_fixture_destroy(&f);
}

static void ask_without_a_device(struct test_rank *self)
{
	(void)self;
	for (enum anvil_collective collective = 0; collective <= ANVIL_GATHER; collective++)
		CHECK_REFUSED(anvil_coll_supported("cpu", collective), 0, "not usable");
	CHECK_REFUSED(anvil_coll_supported("abacus", ANVIL_GATHER), 0, "abacus");
}

TEST(coll_supported_collectives_deliver)
{
	test_run_ranks((struct test_job){.nranks = RANKS, .settings = BY_STREAMS}, run_what_is_supported);
	test_run_ranks((struct test_job){.settings = "FAULT=probe"}, ask_without_a_device);
}

ROW(coll_sync_fault_changes_nothing)
{
	struct anvil_coll_ops ops = {0};
	uint32_t sequence = coll_of(f)->sequence;
	coll_of(f)->faults = ANVIL_COLL_FAULT_SYNC;
	CHECK_RESULT(anvil_coll_sync_prepare(coll_of(f), ready_sync, &ops), ncclSystemError);
	CHECK_EQ(coll_of(f)->sequence, sequence);
	CHECK_EQ(ops.count, 0);
	coll_of(f)->faults = 0;
	CHECK_RESULT(anvil_coll_sync_prepare(coll_of(f), ready_sync, &ops), ncclSuccess);
	CHECK_EQ(ops.count, 2 * (RANKS - 1));
}

ROW(coll_launch_fault_copies_nothing)
{
	uint32_t source = 0xC0FFEE, destination = 0;
	struct anvil_coll_batch batch;
	CHECK_API(anvil_coll_batch_create(2, &batch));
	for (int i = 0; i < 2; i++)
		CHECK_API(anvil_coll_batch_add(&batch, &destination, &source, 4));
	coll_of(f)->faults = ANVIL_COLL_FAULT_LAUNCH;
	CHECK_RESULT(anvil_coll_batch_launch(coll_of(f), &batch, f->stream), ncclSystemError);
	drain_stream(f);
	CHECK_EQ(destination, 0);
	coll_of(f)->faults = 0;
	CHECK_RESULT(anvil_coll_batch_launch(coll_of(f), &batch, f->stream), ncclSuccess);
	drain_stream(f);
	CHECK_EQ(destination, source);
	anvil_coll_batch_destroy(&batch);
}

ROW(coll_init_fault_then_retry)
{
	CHECK_API(anvil_coll_finalize(f->comm));
	/* On every rank, and then on one, which fails them all. */
	for (int faulty = RANKS; faulty; faulty -= faulty == RANKS ? RANKS - 1 : 1) {
		coll_of(f)->faults = f->rank < faulty ? ANVIL_COLL_FAULT_INIT : 0;
		CHECK_RESULT(anvil_coll_init(f->comm), ncclSystemError);
		check_finalized(coll_of(f));
	}
	coll_of(f)->faults = 0;
	CHECK_RESULT(anvil_coll_init(f->comm), ncclSuccess);
	CHECK(coll_of(f)->ready);
	gather_pattern(f, 4);
}

ROW(coll_faults_combine_and_come_first)
{
	struct anvil_coll_ops ops = {0};
	const struct anvil_coll_batch hollow = {.copies.count = 1};
	coll_of(f)->faults = ANVIL_COLL_FAULT_SYNC | ANVIL_COLL_FAULT_LAUNCH;
	CHECK_RESULT(anvil_coll_sync_prepare(coll_of(f), ready_sync, &ops), ncclSystemError);
	CHECK_RESULT(anvil_coll_batch_launch(coll_of(f), &hollow, f->stream), ncclSystemError);
	CHECK_EQ(coll_of(f)->faults, ANVIL_COLL_FAULT_SYNC | ANVIL_COLL_FAULT_LAUNCH);
	coll_of(f)->faults = 0;
	CHECK_RESULT(anvil_coll_sync_prepare(coll_of(f), ready_sync, &ops), ncclSuccess);
	CHECK_RESULT(anvil_coll_batch_launch(coll_of(f), &hollow, f->stream), ncclInvalidArgument);
}

TEST_MAIN(cmocka_unit_test(coll_state_has_two_arrays_and_a_window), cmocka_unit_test(coll_finalize_clears_the_state),
	  cmocka_unit_test(coll_finalize_twice), cmocka_unit_test(coll_communicators_are_independent),
	  cmocka_unit_test(coll_finalize_when_idle_or_unused), cmocka_unit_test(coll_each_sync_takes_a_number),
	  cmocka_unit_test(coll_sync_is_a_write_and_a_wait_per_peer),
	  cmocka_unit_test(coll_sync_never_writes_its_own_slot), cmocka_unit_test(coll_sequence_wraps_through_zero),
	  cmocka_unit_test(coll_all_gather_across_the_wrap), cmocka_unit_test(coll_empty_batch_queues_nothing),
	  cmocka_unit_test(coll_per_thread_stream_waits_for_the_last_call), cmocka_unit_test(coll_batch_on_a_stream),
	  cmocka_unit_test(coll_batch_on_the_null_stream), cmocka_unit_test(coll_reductions_are_not_supported),
	  cmocka_unit_test(coll_supported_collectives_deliver), cmocka_unit_test(coll_sync_fault_changes_nothing),
	  cmocka_unit_test(coll_launch_fault_copies_nothing), cmocka_unit_test(coll_init_fault_then_retry),
	  cmocka_unit_test(coll_faults_combine_and_come_first))
