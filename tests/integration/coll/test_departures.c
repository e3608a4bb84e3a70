/* Collectives that meet a rank which has died, failed or closed. */
#include "failures.h"
#include "plugin/bootstrap/news.h"

static void finish_before_a_death(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	f.window.bytes[0] = (uint8_t)(7 + self->rank);
	CHECK_API(gather(&f, 1024));
	if (self->rank) {
		drain_stream(&f);
		test_die(self);
	}
	CHECK_EVENTUALLY(anvil_comm_error(f.comm));
	CHECK_API(anvil_stream_synchronize(f.comm, f.stream));
	CHECK_EQ(f.window.bytes[1024 + 128], 8);
	CHECK_REFUSED(gather(&f, 1024), -ECONNRESET, "rank 1 ended");
	test_fixture_destroy(&f);
}

TEST(what_has_completed_stays_a_success)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .settings = BY_STREAMS}, finish_before_a_death);
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .settings = BY_KERNEL}, finish_before_a_death);
}

static void lose_a_peer(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	CHECK_API(anvil_coll_init(f.comm));
	if (!self->rank)
		CHECK_API(gather(&f, 1024));
	test_barrier(self);
	if (self->rank)
		test_die(self);
	check_failure(&f, "rank 1");
	test_fixture_destroy(&f);
}

TEST(dead_peer_ends_the_wait)
{
	on_every_path(2, lose_a_peer);
}

static bool visit_finds_an_error(struct anvil_comm *comm)
{
	comm->watched.visit(&comm->watched);
	return comm->state.error.code;
}

/* As when the news comes just after the monitor has looked for some. */
static void hear_of_a_failure_amid_a_visit(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	CHECK_API(anvil_coll_init(f.comm));
	if (!self->rank) {
		pthread_mutex_lock(&f.comm->watched.visit_lock);
		CHECK_API(gather(&f, 1024));
	}
	test_barrier(self);
	if (self->rank) {
		anvil_sticky_fail(&f.comm->state.error, -EIO, "the first cause");
	} else {
		CHECK_EVENTUALLY(visit_finds_an_error(f.comm));
		pthread_mutex_unlock(&f.comm->watched.visit_lock);
		check_failure(&f, "the first cause");
	}
	test_barrier(self);
	test_fixture_destroy(&f);
}

TEST(a_wait_for_a_failed_rank_repeats_the_cause)
{
	on_every_path(2, hear_of_a_failure_amid_a_visit);
}

/* Rank 0 aborts and is killed. Rank 1 sees its connection end first, and rank 2 hears of the abort first. */
static void take_an_abort_for_a_death(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	struct anvil_comm_state *state = &f.comm->state;
	if (!self->rank)
		anvil_comm_abort(f.comm);
	CHECK_EVENTUALLY(anvil_news_fate(anvil_bootstrap_news(state->bootstrap), 0) == ANVIL_ABORTED);
	if (self->rank == 1) {
		state->failed_by_peer = true;
		anvil_sticky_fail(&state->error, -ECONNRESET, "rank 0 ended");
	} else if (self->rank == 2) {
		CHECK_EVENTUALLY(anvil_comm_error(f.comm));
		CHECK_CONTAINS(anvil_last_error(), "rank 0 ended");
	}
	test_fixture_destroy(&f);
}

TEST(a_failure_that_others_have_no_cause_for_is_announced)
{
	test_run_ranks((struct test_job){.nranks = 3, .per_process = 1}, take_an_abort_for_a_death);
}

/* The hosts exchange their counts. A peer that heard of a refusal would blame this rank. */
static void ask_a_rank_that_has_closed(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	const size_t counts[] = {8, 8}, offsets[] = {0, 8};
	CHECK_API(anvil_coll_init(f.comm));
	test_barrier(self);
	if (!self->rank) {
		CHECK_REFUSED(anvil_all_to_all_v(f.window.bytes, counts, offsets, f.window.bytes + 64, counts, offsets,
						 NULL, ANVIL_UINT8, f.comm, f.stream),
			      -ECONNRESET, "rank 1");
		CHECK_EQ(anvil_news_bulletin(anvil_bootstrap_news(f.comm->state.bootstrap), 0).refusals, 0);
	}
	anvil_stream_destroy(f.comm, f.stream);
	anvil_comm_destroy(f.comm);
}

TEST(a_call_that_a_departure_ends_is_no_refusal)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .settings = BY_STREAMS},
		       ask_a_rank_that_has_closed);
}

static void fail_between_the_syncs(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, SIZE, false);
	CHECK_API(anvil_coll_init(f.comm));
	coll_of(&f)->faults = self->rank ? 0 : ANVIL_COLL_FAULT_LAUNCH;
	if (self->rank)
		CHECK_API(gather(&f, 1024));
	test_barrier(self);
	if (!self->rank)
		CHECK_EQ(gather(&f, 1024), -EIO);
	check_failure(&f, self->rank ? "rank 0" : "queued only in part");
	test_fixture_destroy(&f);
}

TEST(half_queued_collective_fails_every_rank)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .settings = BY_STREAMS},
		       fail_between_the_syncs);
}

TEST_MAIN(cmocka_unit_test(what_has_completed_stays_a_success), cmocka_unit_test(dead_peer_ends_the_wait),
	  cmocka_unit_test(a_failure_that_others_have_no_cause_for_is_announced),
	  cmocka_unit_test(a_wait_for_a_failed_rank_repeats_the_cause),
	  cmocka_unit_test(a_call_that_a_departure_ends_is_no_refusal),
	  cmocka_unit_test(half_queued_collective_fails_every_rank))
