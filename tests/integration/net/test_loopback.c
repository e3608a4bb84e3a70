/* Whole jobs with the network forced, over loopback. */
#include <anvil/device.h>
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "traffic.h"
#include "unruly_provider.h"

static void run_traffic(struct test_rank *self)
{
	struct test_fixture fixture = traffic_open(self);
	struct anvil_peer_info info = {.size = sizeof(info)};
	CHECK_API(anvil_comm_query_peer(fixture.comm, self->rank ^ 1, &info));
	CHECK_EQ(info.route, ANVIL_ROUTE_NETWORK);
	traffic_between_all(&fixture);
	CHECK_EQ(traffic_stream(&fixture, self->rank ^ 1, 50, 0, NULL), 50);
	CHECK_API(anvil_context_error(fixture.context));
	test_fixture_destroy(&fixture);
}

TEST(puts_gets_and_signals_cross_the_network)
{
	test_run_ranks((struct test_job){4, 2, .settings = "FORCE_NET=1"}, run_traffic);
}

static void compare_munmap(struct test_rank *self)
{
	unsigned char before[16];
	const void *code = dlsym(RTLD_NEXT, "munmap");
	memcpy(before, code, sizeof(before));
	struct test_fixture fixture = test_fixture_create(self, (struct test_fixture_config){.window_bytes = 1});
	CHECK_BYTES(code, before, sizeof(before));
	test_fixture_destroy(&fixture);
}

/* A thread that was in it would crash. Only a provider of RDMA tries, so this tells most under soft-roce. */
TEST(the_code_of_the_c_library_is_not_rewritten)
{
	test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1"}, compare_munmap);
}

static void run_unruly(struct unruly_habits habits, void (*body)(struct test_rank *self))
{
	test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1 LIBFABRIC=" UNRULY_PROVIDER, .arg = &habits},
		       body);
}

static struct unruly *take_habits(const struct test_rank *self)
{
	struct unruly *unruly = unruly_load();
	unruly->habits = *(const struct unruly_habits *)self->arg;
	return unruly;
}

TEST(signals_follow_their_puts_on_a_provider_that_orders_nothing)
{
	test_run_ranks((struct test_job){4, 2, .settings = "FORCE_NET=1 LIBFABRIC=" UNRULY_PROVIDER}, run_traffic);
}

static void run_traffic_with_habits(struct test_rank *self)
{
	struct unruly *unruly = take_habits(self);
	run_traffic(self);
	CHECK_EQ(unruly->open_registrations + unruly->open_endpoints, 0);
}

TEST(a_job_runs_with_the_habits_of_efa_direct_and_of_cxi)
{
	run_unruly((struct unruly_habits){.max_message = 8192, .max_read = 100000}, run_traffic_with_habits);
	run_unruly((struct unruly_habits){.binds_memory = true}, run_traffic_with_habits);
}

static void stage_one_window(struct test_rank *self)
{
	struct unruly *unruly = unruly_load();
	struct test_fixture fixture =
		test_fixture_create(self, (struct test_fixture_config){.signals = TRAFFIC_SIGNALS, .window_bytes = 1});
	test_window_destroy(fixture.comm, &fixture.window);
	const unsigned before = unruly->registrations;
	unruly->habits.max_locked = self->rank ? 0 : 1;
	fixture.window = test_window_create(fixture.comm, TRAFFIC_WINDOW_BYTES, false);
	CHECK_EQ(unruly->registrations - before, self->rank ? 1 : 0);
	traffic_between_all(&fixture);
	CHECK_API(anvil_context_error(fixture.context));
	test_fixture_destroy(&fixture);
}

TEST(a_window_that_the_provider_refuses_is_staged)
{
	run_unruly((struct unruly_habits){0}, stage_one_window);
}

static void count_registrations(struct test_rank *self)
{
	struct unruly *unruly = unruly_load();
	struct test_fixture fixture = traffic_open(self);
	const unsigned before = unruly->registrations;
	traffic_between_all(&fixture);
	CHECK_EQ(traffic_stream(&fixture, self->rank ^ 1, 50, 0, NULL), 50);
	test_barrier(self);
	const struct anvil_dev_window *window = fixture.window.dev;
	for (int i = 0; i < (TEST_SANITIZED ? 10 : 1000) && !self->rank; i++)
		CHECK_OK(anvil_dev_put(fixture.dev, ANVIL_THREAD, 1, window, 0, window, (uint64_t)i * 4096, 4U << 20,
				       anvil_no_action()));
	CHECK_OK(anvil_dev_flush(fixture.dev, ANVIL_THREAD));
	test_barrier(self);
	CHECK_EQ(unruly->registrations, before);
	test_fixture_destroy(&fixture);
}

TEST(nothing_is_registered_while_data_moves)
{
	run_unruly((struct unruly_habits){0}, count_registrations);
}

static void fail_to_send(struct test_rank *self)
{
	const int cause = take_habits(self)->habits.send_error;
	struct test_fixture fixture = traffic_open(self);
	if (!self->rank) {
		anvil_dev_signal(fixture.dev, ANVIL_THREAD, 1, anvil_signal_inc(0));
		CHECK_EVENTUALLY(anvil_context_error(fixture.context));
		CHECK_CONTAINS(anvil_last_error(), "cannot send to rank 1");
		CHECK_CONTAINS(anvil_last_error(), strerror(cause));
		CHECK_CONTAINS(anvil_last_error(), "the card's own words");
	}
	test_fixture_destroy(&fixture);
}

TEST(a_send_that_fails_is_reported_with_its_cause)
{
	run_unruly((struct unruly_habits){.send_error = EMSGSIZE}, fail_to_send);
	run_unruly((struct unruly_habits){.send_error = EHOSTUNREACH}, fail_to_send);
}

static void fail_to_read(struct test_rank *self)
{
	take_habits(self);
	struct test_fixture fixture = traffic_open(self);
	const struct anvil_dev_window *window = fixture.window.dev;
	if (self->rank)
		anvil_dev_put(fixture.dev, ANVIL_THREAD, 0, window, 0, window, 0, 1 << 20, anvil_signal_inc(0));
	CHECK_EVENTUALLY(anvil_context_error(fixture.context));
	CHECK_CONTAINS(anvil_last_error(), "cannot read from rank 1");
	CHECK_EQ(anvil_dev_signal_read(fixture.dev, 0), 0);
	test_fixture_destroy(&fixture);
}

TEST(a_read_that_fails_while_its_peer_runs_is_reported)
{
	run_unruly((struct unruly_habits){.read_error = EHOSTUNREACH}, fail_to_read);
}

static void lose_rank_one(struct test_rank *self)
{
	struct test_fixture fixture = traffic_open(self);
	/* Ranks 2 and 3 never talk to it, and hear of it all the same. */
	traffic_stream(&fixture, self->rank ^ 1, self->rank < 2 ? UINT32_MAX : 1, 20,
		       self->rank == 1 ? test_die : NULL);
	CHECK_EVENTUALLY(anvil_context_error(fixture.context));
	const char *message = anvil_last_error();
	CHECK_CONTAINS(message, "rank 1");
	test_fixture_destroy(&fixture);
}

TEST(a_killed_peer_is_named_by_every_survivor)
{
	test_run_ranks((struct test_job){4, 1, .settings = "FORCE_NET=1"}, lose_rank_one);
}

static void leave_at_once(struct test_rank *self)
{
	for (int round = 0; round < 10; round++) {
		struct test_fixture fixture = traffic_open(self);
		CHECK_EQ(traffic_stream(&fixture, self->rank ^ 1, 1 + round, 0, NULL), 1 + round);
		CHECK_API(anvil_context_error(fixture.context));
		anvil_comm_destroy(fixture.comm);
	}
}

TEST(a_rank_may_close_as_soon_as_it_has_its_signals)
{
	test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1"}, leave_at_once);
}

static void write_after_the_peer_has_closed(struct test_rank *self)
{
	struct test_fixture fixture = traffic_open(self);
	const struct anvil_dev_window *window = fixture.window.dev;
	if (self->arg)
		traffic_between_all(&fixture);
	if (self->rank)
		anvil_comm_destroy(fixture.comm);
	test_barrier(self);
	if (self->rank)
		return;
	CHECK_OK(anvil_dev_put(fixture.dev, ANVIL_THREAD, 1, window, 0, window, 0, 1 << 20, anvil_signal_inc(0)));
	CHECK_OK(anvil_dev_flush(fixture.dev, ANVIL_THREAD));
	CHECK_API(anvil_context_error(fixture.context));
	anvil_comm_destroy(fixture.comm);
}

static void a_late_write_harms_nothing_with_or_without_a_connection(void **state)
{
	test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1"}, write_after_the_peer_has_closed);
	test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1", .arg = state},
		       write_after_the_peer_has_closed);
}

static void stay_on_one_host(struct test_rank *self)
{
	struct test_fixture fixture = traffic_open(self);
	traffic_between_all(&fixture);
	test_fixture_destroy(&fixture);
	CHECK(!dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD));
}

static void fail_to_span_hosts(struct test_rank *self)
{
	const struct anvil_comm_config config = {sizeof(config), self->rank, self->nranks, test_allgather, self, NULL};
	struct anvil_comm *comm;
	CHECK(anvil_comm_create(&config, &comm) < 0);
	CHECK_CONTAINS(anvil_last_error(), "Install libfabric");
}

TEST(only_a_job_that_spans_hosts_needs_libfabric)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1}, stay_on_one_host);
	test_run_ranks((struct test_job){2, 1, .settings = "LIBFABRIC=missing.so"}, stay_on_one_host);
	test_run_ranks((struct test_job){2, 1, .settings = "LIBFABRIC=missing.so FORCE_NET=1"}, fail_to_span_hosts);
}

TEST_MAIN(cmocka_unit_test(puts_gets_and_signals_cross_the_network),
	  cmocka_unit_test(the_code_of_the_c_library_is_not_rewritten),
	  cmocka_unit_test(signals_follow_their_puts_on_a_provider_that_orders_nothing),
	  cmocka_unit_test(a_job_runs_with_the_habits_of_efa_direct_and_of_cxi),
	  cmocka_unit_test(a_window_that_the_provider_refuses_is_staged),
	  cmocka_unit_test(nothing_is_registered_while_data_moves),
	  cmocka_unit_test(a_send_that_fails_is_reported_with_its_cause),
	  cmocka_unit_test(a_read_that_fails_while_its_peer_runs_is_reported),
	  cmocka_unit_test(a_killed_peer_is_named_by_every_survivor),
	  cmocka_unit_test(a_rank_may_close_as_soon_as_it_has_its_signals),
	  cmocka_unit_test(a_late_write_harms_nothing_with_or_without_a_connection),
	  cmocka_unit_test(only_a_job_that_spans_hosts_needs_libfabric))
