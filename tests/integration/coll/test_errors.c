/* Calls that are refused, and collectives that cannot finish. */
#include <stdio.h>

#include "failures.h"
#include "plugin/util/system.h"

#define SHORT_TIMEOUT (500 * ANVIL_MS)

static void make_bad_calls(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, self->rank ? SIZE / 2 : SIZE, false);
	uint8_t *window = f.window.bytes, elsewhere[64] = {0};
	struct anvil_comm *comm = f.comm;
	struct recording recording;
	CHECK_API(anvil_coll_init(comm));
	record_begin(&f, false, &recording);

	CHECK_REFUSED(anvil_all_gather(elsewhere, window, 8, ANVIL_UINT8, comm, NULL), -EINVAL, "send buffer");
	CHECK_CONTAINS(anvil_last_error(), "is not registered");
	CHECK_REFUSED(anvil_all_to_all(window, elsewhere, 8, ANVIL_UINT8, comm, NULL), -EINVAL, "receive buffer");
	CHECK_REFUSED(anvil_scatter(window, NULL, 8, ANVIL_UINT8, 0, comm, NULL), -EINVAL, "is not registered");
	CHECK_REFUSED(anvil_all_gather(window, window + f.window.size - 15, 8, ANVIL_UINT8, comm, NULL), -ERANGE,
		      "ends past its window");
	CHECK_REFUSED(anvil_all_gather(window, window + 64, SIZE_MAX / 2, ANVIL_FLOAT32, comm, NULL), -ERANGE,
		      "past any window");
	CHECK_REFUSED(anvil_scatter(window, window + 64, 8, ANVIL_UINT8, 2, comm, NULL), -EINVAL, "root 2");
	CHECK_REFUSED(anvil_gather(window, window + 64, 0, ANVIL_UINT8, -1, comm, NULL), -EINVAL, "root -1");
	CHECK_REFUSED(anvil_all_gather(window, window + 64, 8, 12, comm, NULL), -EINVAL, "12 is no data type");
	CHECK_REFUSED(anvil_all_to_all(window, window, 8, ANVIL_UINT8, comm, NULL), -EINVAL, "cannot run in place");
	CHECK_REFUSED(anvil_all_gather(window + 1, window, 8, ANVIL_UINT8, comm, NULL), -EINVAL, "overlap");
	CHECK_REFUSED(anvil_all_gather(window, window + 64, 8, ANVIL_UINT8, NULL, NULL), -EINVAL, "is null");
	CHECK_REFUSED(anvil_all_gather(window, window + SIZE / 2 - 4, 8, ANVIL_UINT8, comm, NULL), -ERANGE,
		      self->rank ? "past its window" : "past rank 1's window of 2048");

	const size_t counts[] = {8, 8}, offsets[] = {0, 8}, more[] = {9, 9}, far[] = {0, SIZE},
		     huge[] = {SIZE_MAX, SIZE_MAX};
	const size_t amid[] = {0, 68};
#define V(send_counts, send_offsets, recv_offsets, peer_offsets)                                               \
	anvil_all_to_all_v(window, send_counts, send_offsets, window + 64, counts, recv_offsets, peer_offsets, \
			   ANVIL_UINT8, comm, NULL)
	CHECK_REFUSED(V(NULL, offsets, offsets, NULL), -EINVAL, "only peer_offsets may be null");
	CHECK_REFUSED(V(more, offsets, offsets, NULL), -EINVAL, "sends itself 9");
	CHECK_REFUSED(V(counts, far, offsets, NULL), -ERANGE, "send buffer");
	CHECK_REFUSED(V(counts, offsets, huge, NULL), -ERANGE, "receive block of rank 0");
	CHECK_REFUSED(V(counts, amid, offsets, NULL), -EINVAL, "overlap");

	CHECK_API(anvil_all_gather(NULL, NULL, 0, ANVIL_UINT8, comm, NULL));
	record_end(&f);
	CHECK_EQ(recording.steps, 0);

	window[0] = (uint8_t)(7 + self->rank);
	CHECK_API(anvil_all_gather(window, window + 64, 1, ANVIL_UINT8, comm, f.stream));
	drain_stream(&f);
	CHECK_BYTES(window + 64, "\7\10", 2);
	test_fixture_destroy(&f);
}

TEST(bad_calls_queue_nothing)
{
	on_every_path(2, make_bad_calls);
}

static void call_with_unmapped_memory(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, self->rank == 1);
	CHECK_REFUSED(gather(&f, 1024), -ENOTSUP,
		      self->rank ? "not all of the 2 ranks" : "the buffer of rank 1 is not mapped");
	CHECK_CONTAINS(anvil_last_error(), "NCCL_GIN_ANVIL_COLL_COMPUTE_UNITS=1");
	CHECK(!coll_of(&f)->last.word);
	test_fixture_destroy(&f);
}

TEST(unmapped_peer_needs_compute_units)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .settings = BY_STREAMS},
		       call_with_unmapped_memory);
}

static void capture_without_support(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	struct recording recording;
	CHECK_API(anvil_coll_init(f.comm));
	record_begin(&f, true, &recording);
	struct anvil_stream_ops limited = *coll_of(&f)->streams;
	limited.capturable = false;
	coll_of(&f)->streams = &limited;
	if (coll_of(&f)->use_kernels)
		CHECK_API(gather(&f, 1024));
	else
		CHECK_REFUSED(gather(&f, 1024), -ENOTSUP, "outside the graph");
	record_end(&f);
	CHECK_EQ(recording.launches, coll_of(&f)->use_kernels);
	CHECK_EQ(recording.steps, recording.launches);
	recording_free(&recording);
	test_fixture_destroy(&f);
}

TEST(capture_takes_the_kernel_where_it_must)
{
	test_run_ranks((struct test_job){.nranks = 2, .settings = BY_STREAMS}, capture_without_support);
	test_run_ranks((struct test_job){.nranks = 2, .settings = "COLL_THRESHOLD=0"}, capture_without_support);
}

/* Set-up runs under the usual timeout, which a loaded machine needs. */
static struct test_fixture join_impatiently(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	CHECK_API(anvil_coll_init(f.comm));
	CHECK_API(gather(&f, 1024));
	drain_stream(&f);
	coll_of(&f)->timeout = SHORT_TIMEOUT;
	test_barrier(self);
	return f;
}

/* Rank 2 comes when the others have given up, and must not take their leavings for a collective. */
static void stay_away(struct test_rank *self)
{
	struct test_fixture f = join_impatiently(self);
	_Atomic bool gate = false;
	queue_gate(&f, &gate);
	for (int i = 0; i < 3 && self->rank != 2; i++)
		CHECK_API(gather(&f, 1024));
	test_barrier(self);
	gate = true;
	if (self->rank != 2)
		check_failure(&f, "rank 2 has not joined a collective");
	test_barrier(self);
	if (self->rank == 2)
		CHECK(gather(&f, 1024) || anvil_stream_synchronize(f.comm, f.stream));
	test_fixture_destroy(&f);
}

TEST(absent_rank_is_named)
{
	on_every_path(3, stay_away);
}

static void skip_a_replay(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	struct recording graph;
	CHECK_API(anvil_coll_init(f.comm));
	record_begin(&f, true, &graph);
	coll_of(&f)->timeout = SHORT_TIMEOUT;
	CHECK_API(gather(&f, 1024));
	record_end(&f);
	for (int i = 0; i < 2 && !self->rank; i++)
		recording_replay(&f, &graph);
	if (!self->rank)
		check_failure(&f, "rank 1 has not joined a collective");
	recording_free(&graph);
	test_fixture_destroy(&f);
}

TEST(absent_rank_is_named_in_a_graph)
{
	on_every_path(2, skip_a_replay);
}

/* The timeout counts from when the stream reaches the collective, not from the call. */
static void compute_first(struct test_rank *self)
{
	struct test_fixture f = join_impatiently(self);
	queue_pause(&f, 2 * SHORT_TIMEOUT / ANVIL_US);
	CHECK_API(gather(&f, 1024));
	drain_stream(&f);
	test_fixture_destroy(&f);
}

TEST(long_work_before_a_collective_is_no_timeout)
{
	test_run_ranks((struct test_job){.settings = BY_STREAMS}, compute_first);
}

static void pass_other_offsets(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	CHECK_API(gather(&f, 1024 + 16 * (size_t)self->rank));
	CHECK(anvil_stream_synchronize(f.comm, f.stream));
	/* The first to notice may make the other give up. */
	bool noticed = strstr(anvil_last_error(), "with other arguments"), both[2];
	CHECK_OK(test_allgather(self, &noticed, both, sizeof(noticed)));
	CHECK(both[0] || both[1]);
	test_fixture_destroy(&f);
}

TEST(asymmetric_buffers_are_caught)
{
	on_every_path(2, pass_other_offsets);
}

static void expect_another_count(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	const size_t sent[] = {8, 8}, expected[] = {self->rank ? 4 : 8, 8}, offsets[] = {0, 8};
	const size_t peer_offsets[] = {offsets[self->rank], offsets[self->rank]};
	memset(f.window.bytes, 0xAB, 16);
	CHECK(anvil_all_to_all_v(f.window.bytes, sent, offsets, f.window.bytes + 64, expected, offsets, peer_offsets,
				 ANVIL_UINT8, f.comm, f.stream) ||
	      anvil_stream_synchronize(f.comm, f.stream));
	CHECK_CONTAINS(anvil_last_error(), "send_counts[1] differs from rank 1's recv_counts[0]");
	test_barrier(self);
	if (self->rank)
		CHECK_FILLED(f.window.bytes + 64, 0, 8);
	test_fixture_destroy(&f);
}

TEST(wrong_count_moves_no_byte)
{
	on_every_path(2, expect_another_count);
}

/* Rank 0's block goes by the kernel, and rank 1's by the stream. */
static void take_two_paths(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	CHECK_API(anvil_all_gather(f.window.bytes, f.window.bytes + 1024, self->rank ? 128 : 8, ANVIL_UINT8, f.comm,
				   f.stream));
	check_failure(&f, "rank 0 called a collective with other arguments");
	test_fixture_destroy(&f);
}

TEST(calls_on_different_paths_are_caught)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .settings = "COLL_THRESHOLD=16"},
		       take_two_paths);
}

/* In place at the root, which only the root can tell. Then with each rank's block at one offset, as if it were not. */
static void scatter_in_place(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	uint8_t *all = f.window.bytes, *own = all + 128 * (size_t)self->rank;
	for (size_t peer = 0; peer < 3 && self->rank == 1; peer++)
		memset(all + 128 * peer, (int)peer + 1, 128);
	CHECK_API(anvil_scatter(self->rank == 1 ? all : NULL, own, 128, ANVIL_UINT8, 1, f.comm, f.stream));
	drain_stream(&f);
	CHECK_FILLED(own, self->rank + 1, 128);
	test_barrier(self);
	CHECK(anvil_scatter(all, all + 128, 128, ANVIL_UINT8, 1, f.comm, f.stream) ||
	      anvil_stream_synchronize(f.comm, f.stream));
	test_barrier(self);
	CHECK_FILLED(own, self->rank + 1, 128);
	test_fixture_destroy(&f);
}

TEST(only_the_root_says_whether_a_call_is_in_place)
{
	on_every_path(3, scatter_in_place);
}

/* Rank 0's second replay leaves in rank 1's slots just what a valid first one would. */
static void replay_late(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	struct recording graph;
	CHECK_API(anvil_coll_init(f.comm));
	record_begin(&f, true, &graph);
	CHECK_API(gather(&f, 1024));
	record_end(&f);
	if (!self->rank) {
		coll_of(&f)->timeout = SHORT_TIMEOUT;
		for (int i = 0; i < 2; i++)
			recording_replay(&f, &graph);
		check_failure(&f, "rank 1 has not joined a collective");
	}
	test_barrier(self);
	for (int i = 0; i < *(int *)self->arg && self->rank; i++)
		recording_replay(&f, &graph);
	if (self->rank)
		check_failure(&f, "rank 0 has");
	recording_free(&graph);
	test_fixture_destroy(&f);
}

TEST(late_replay_learns_that_a_peer_gave_up)
{
	/* One replay passes. A second waits, and is ended by the watchdog. */
	for (int replays = 1; replays <= 2; replays++)
		test_run_ranks(
			(struct test_job){.nranks = 2, .per_process = 1, .settings = BY_STREAMS, .arg = &replays},
			replay_late);
}

static void overwrite_a_result(struct test_rank *self)
{
	struct test_fixture f = join_impatiently(self);
	if (!self->rank) {
		CHECK_API(gather(&f, 1024));
		check_failure(&f, "rank 1 has not joined a collective");
	}
	test_barrier(self);
	if (self->rank) {
		CHECK_API(anvil_coll_finalize(f.comm));
		CHECK(anvil_comm_error(f.comm));
		CHECK_CONTAINS(anvil_last_error(), "rank 0 has");
	}
	test_fixture_destroy(&f);
}

TEST(overwritten_result_is_an_error_even_after_finalize)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .settings = BY_STREAMS}, overwrite_a_result);
}

/* Rank 0 finalizes and rank 1 destroys, each with a call behind work that outlasts all timeout. */
static void leave_a_call_queued(struct test_rank *self)
{
	struct test_fixture f = join_impatiently(self);
	struct anvil_device *device = f.comm->state.device;
	_Atomic bool gate = false;
	queue_gate(&f, &gate);
	CHECK_API(gather(&f, 1024));
	if (self->rank)
		anvil_comm_destroy(f.comm);
	else
		CHECK_REFUSED(anvil_coll_finalize(f.comm), -ETIMEDOUT, "still queued");
	/* One after the other, so that the first needs its watchdog. */
	for (int turn = 0; turn < 2; turn++) {
		test_barrier(self);
		if (turn != self->rank)
			continue;
		gate = true;
		CHECK_API(device->platform->kernels->stream_wait(device, f.stream));
	}
	test_fixture_destroy(&f);
}

TEST(queued_call_keeps_its_memory)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .settings = BY_STREAMS}, leave_a_call_queued);
}

static int copy_as_a_gpu(struct anvil_device *device, void *stream, const struct anvil_copies *copies)
{
	struct anvil_copies unstoppable = *copies;
	unstoppable.called_off = NULL;
	return anvil_cpu_stream_ops.copy(device, stream, &unstoppable);
}

enum withdrawal {
	DEREGISTERS,
	ABORTS_FIRST,
	DESTROYS,
	JOINS_AN_ASKING_CALL,
	WITHDRAWALS,
};

/* In each pair, the second rank takes its memory back while the first has calls queued behind other work. */
static void withdraw_from_a_call(struct test_rank *self)
{
	const enum withdrawal how = self->rank / 2;
	struct anvil_comm *keeper = test_pair_comm_create(self);
	struct test_fixture f = {.rank = self->rank % 2, .comm = test_pair_comm_create(self)};
	struct anvil_window *nested;
	CHECK_API(anvil_mem_alloc(keeper, SIZE, (void **)&f.window.bytes));
	test_ordered_by_peers(f.window.bytes, SIZE);
	CHECK_API(anvil_window_register(f.comm, f.window.bytes, SIZE, 0, &f.window.host));
	if (how == JOINS_AN_ASKING_CALL)
		CHECK_API(anvil_window_register(f.comm, f.window.bytes, 8, 0, &nested));
	CHECK_API(anvil_coll_init(f.comm));
	struct anvil_stream_ops streams = anvil_cpu_stream_ops;
	streams.copy = copy_as_a_gpu;
	coll_of(&f)->streams = &streams;
	CHECK_API(anvil_stream_create(keeper, &f.stream));
	test_barrier(self);
	_Atomic bool gate = false;
	if (!f.rank)
		queue_gate(&f, &gate);
	/* More than the low byte of a tag can count. */
	for (int i = 0; i < (how == JOINS_AN_ASKING_CALL ? 1 : f.rank ? 0 : 129); i++)
		CHECK_API(gather(&f, 1024));
	test_barrier(self);
	if (f.rank && (how == ABORTS_FIRST || how == JOINS_AN_ASKING_CALL))
		anvil_comm_abort(f.comm);
	/* Or a call that both have made could succeed. */
	test_barrier(self);
	if (f.rank) {
		if (how == DESTROYS)
			anvil_comm_destroy(f.comm);
		else
			anvil_window_deregister(f.window.host);
		memset(f.window.bytes, 0x77, SIZE);
	}
	/* If nothing fails the calls before, the close does. */
	if (f.rank && how != DESTROYS)
		anvil_comm_destroy(f.comm);
	if (!f.rank) {
		/* Time for a withdrawal that does not wait for these calls to return. */
		test_sleep_us(300000);
		gate = true;
		CHECK(anvil_stream_synchronize(f.comm, f.stream));
		anvil_comm_destroy(f.comm);
	}
	test_barrier(self);
	if (f.rank)
		CHECK_FILLED(f.window.bytes, 0x77, SIZE);
	anvil_stream_destroy(keeper, f.stream);
	anvil_comm_destroy(keeper);
}

TEST(no_failed_call_writes_to_a_deregistered_window)
{
	test_run_ranks((struct test_job){2 * WITHDRAWALS, 1, .settings = BY_STREAMS}, withdraw_from_a_call);
}

/* Rank 0 is in a later call, which rank 1 makes only after its deregistration. */
static void deregister_between_calls(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	struct test_window other = test_window_create(f.comm, SIZE, false);
	CHECK_API(anvil_all_gather(other.bytes, other.bytes + 1024, 128, ANVIL_UINT8, f.comm, f.stream));
	/* The count of calls starts again. */
	CHECK_API(anvil_coll_finalize(f.comm));
	struct test_window third = test_window_create(f.comm, SIZE, false);
	CHECK_API(anvil_coll_init(f.comm));
	for (int i = 0; i < 2; i++) {
		if (i)
			CHECK_API(
				anvil_all_gather(third.bytes, third.bytes + 1024, 128, ANVIL_UINT8, f.comm, f.stream));
		if (!self->rank)
			CHECK_API(gather(&f, 1024));
		test_barrier(self);
		if (self->rank) {
			anvil_window_deregister(i ? third.host : other.host);
			CHECK_API(gather(&f, 1024));
		}
		drain_stream(&f);
	}
	test_fixture_destroy(&f);
}

TEST(a_deregistration_waits_for_no_call_on_another_window)
{
	test_run_ranks((struct test_job){2, 1, .settings = BY_STREAMS}, deregister_between_calls);
}

/* What rank 0 receives fits in the small window, and what rank 1 receives does not. */
static void receive_in_nested_windows(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	const size_t sizes[] = {64, SIZE, 32}, sent[] = {8, 100}, sent_at[] = {0, 8}, rank = (size_t)self->rank;
	const size_t expected[] = {sent[rank], sent[rank]}, expected_at[] = {0, sent[rank]};
	const size_t peer_at[] = {rank * sent[0], rank * sent[1]};
	uint8_t *recv;
	struct anvil_window *window;
	CHECK_API(anvil_mem_alloc(f.comm, SIZE, (void **)&recv));
	test_ordered_by_peers(recv, SIZE);
	for (size_t i = 0; i < ANVIL_COUNT_OF(sizes); i++)
		CHECK_API(anvil_window_register(f.comm, recv, sizes[i], 0, &window));
	memset(f.window.bytes, 1 + self->rank, SIZE);
	CHECK_API(anvil_all_to_all_v(f.window.bytes, sent, sent_at, recv, expected, expected_at, peer_at, ANVIL_UINT8,
				     f.comm, f.stream));
	drain_stream(&f);
	for (int peer = 0; peer < 2; peer++)
		CHECK_FILLED(recv + expected_at[peer], 1 + peer, expected[peer]);
	test_fixture_destroy(&f);
}

TEST(uneven_sizes_pick_one_of_nested_windows)
{
	on_every_path(2, receive_in_nested_windows);
}

/* Both pick the older window, which rank 0 gives up before the call and rank 1 after it. */
static void deregister_a_nested_window_early(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	uint8_t *pool;
	CHECK_API(anvil_mem_alloc(f.comm, SIZE, (void **)&pool));
	test_ordered_by_peers(pool, SIZE);
	for (uint8_t outer_first = 0; outer_first < 2; outer_first++) {
		struct anvil_window *windows[2];
		for (int i = 0; i < 2; i++) {
			bool inner = i == outer_first;
			CHECK_API(anvil_window_register(f.comm, pool + (inner ? 512 : 0), inner ? 512 : SIZE, 0,
							&windows[i]));
		}
		memset(f.window.bytes, 1 + 2 * outer_first + self->rank, 128);
		if (!self->rank)
			anvil_window_deregister(windows[0]);
		CHECK_API(anvil_all_gather(f.window.bytes, pool + 640, 128, ANVIL_UINT8, f.comm, f.stream));
		drain_stream(&f);
		CHECK_FILLED(pool, 0, 640);
		for (size_t peer = 0; peer < 2; peer++)
			CHECK_FILLED(pool + 640 + 128 * peer, 1 + 2 * outer_first + peer, 128);
		CHECK_FILLED(pool + 896, 0, SIZE - 896);
		if (self->rank)
			anvil_window_deregister(windows[0]);
		anvil_window_deregister(windows[1]);
	}
	test_fixture_destroy(&f);
}

TEST(a_call_needs_only_one_of_two_nested_windows)
{
	on_every_path(2, deregister_a_nested_window_early);
}

TEST_MAIN(cmocka_unit_test(bad_calls_queue_nothing), cmocka_unit_test(unmapped_peer_needs_compute_units),
	  cmocka_unit_test(capture_takes_the_kernel_where_it_must), cmocka_unit_test(absent_rank_is_named),
	  cmocka_unit_test(absent_rank_is_named_in_a_graph),
	  cmocka_unit_test(long_work_before_a_collective_is_no_timeout),
	  cmocka_unit_test(asymmetric_buffers_are_caught), cmocka_unit_test(wrong_count_moves_no_byte),
	  cmocka_unit_test(calls_on_different_paths_are_caught),
	  cmocka_unit_test(only_the_root_says_whether_a_call_is_in_place),
	  cmocka_unit_test(late_replay_learns_that_a_peer_gave_up),
	  cmocka_unit_test(overwritten_result_is_an_error_even_after_finalize),
	  cmocka_unit_test(queued_call_keeps_its_memory),
	  cmocka_unit_test(no_failed_call_writes_to_a_deregistered_window),
	  cmocka_unit_test(a_deregistration_waits_for_no_call_on_another_window),
	  cmocka_unit_test(uneven_sizes_pick_one_of_nested_windows),
	  cmocka_unit_test(a_call_needs_only_one_of_two_nested_windows))
