/* How a job ends: in any order, by an abort, with a rank that dies, and with one that never comes. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/fixture.h"
#include "tests/support/host.h"

#define HALF 4096
/* Far beyond the job's own deadline, so that a test fails if anything waits for the timeout. */
#define NO_TIMEOUT "TIMEOUT=1h "

static struct test_fixture fixture_create(struct test_rank *self, bool from_malloc)
{
	struct test_fixture_config config = {2 * HALF, from_malloc, .signals = 2, .counters = 1, .queue_depth = 2};
	struct test_fixture fixture = test_fixture_create(self, config);
	memset(fixture.window.bytes, 0x40 + self->rank, HALF);
	return fixture;
}

static int put_half(const struct test_fixture *fixture, int peer)
{
	return anvil_dev_put(fixture->dev, ANVIL_THREAD, peer, fixture->window.dev, HALF, fixture->window.dev, 0, HALF,
			     anvil_signal_inc(0));
}

/* c destroys the context and w deregisters the window. The communicator takes what is left. */
static void tear_down(struct test_fixture *fixture, const char *order)
{
	for (; *order; order++) {
		if (*order == 'c')
			anvil_context_destroy(fixture->context);
		else
			anvil_window_deregister(fixture->window.host);
	}
	anvil_comm_destroy(fixture->comm);
}

static void free_window(struct test_fixture *fixture)
{
	if (fixture->window.from_malloc)
		free(fixture->window.bytes);
}

static const char *const orders[] = {"", "c", "w", "cw", "wc"};
#define ORDERS (sizeof(orders) / sizeof(orders[0]))

static void leave_with_work_posted(struct test_rank *self)
{
	for (size_t i = 0; i < 2 * ORDERS; i++) {
		struct test_fixture fixture = fixture_create(self, i >= ORDERS);
		if (self->rank) {
			CHECK_OK(anvil_dev_signal_wait(fixture.dev, ANVIL_THREAD, 0, 2));
			CHECK_FILLED(fixture.window.bytes + HALF, 0x40, HALF);
			/* A rank that leaves on purpose is no error. */
			test_barrier(self);
			CHECK_API(anvil_comm_error(fixture.comm));
			tear_down(&fixture, orders[(i + 1) % ORDERS]);
		} else {
			CHECK_OK(put_half(&fixture, 1));
			CHECK_OK(put_half(&fixture, 1));
			tear_down(&fixture, orders[i % ORDERS]);
			test_barrier(self);
		}
		free_window(&fixture);
	}
}

TEST(teardown_in_any_order_delivers_posted_work)
{
	for (int per_process = 0; per_process <= 1; per_process++)
		test_run_ranks(
			(struct test_job){2, per_process, .settings = NO_TIMEOUT "SDMA_THRESHOLD=0 CPU_DELAY=5ms"},
			leave_with_work_posted);
}

static void write_late(struct test_rank *self)
{
	for (int i = 0; i < 8; i++) {
		bool from_malloc = i & 1, whole_rank_leaves = i & 2;
		struct test_fixture fixture = fixture_create(self, from_malloc);
		if (self->rank) {
			anvil_window_deregister(fixture.window.host);
			if (i & 4)
				anvil_context_destroy(fixture.context);
			if (!from_malloc)
				CHECK_API(anvil_mem_free(fixture.comm, fixture.window.bytes));
			if (whole_rank_leaves)
				anvil_comm_destroy(fixture.comm);
		}
		test_barrier(self);
		if (!self->rank) {
			/* These may fail, but they must end. More puts than the ring holds. */
			for (int put = 0; put < 5; put++)
				put_half(&fixture, 1);
			anvil_dev_flush(fixture.dev, ANVIL_THREAD);
			anvil_comm_destroy(fixture.comm);
		}
		test_barrier(self);
		if (self->rank && !whole_rank_leaves)
			anvil_comm_destroy(fixture.comm);
		if (self->rank && from_malloc)
			CHECK_FILLED(fixture.window.bytes + HALF, 0, HALF);
		free_window(&fixture);
	}
}

TEST(a_slower_peers_late_write_harms_nothing)
{
	test_run_ranks((struct test_job){2, 0, .settings = NO_TIMEOUT "SDMA_THRESHOLD=0"}, write_late);
	test_run_ranks((struct test_job){2, 1, .settings = NO_TIMEOUT}, write_late);
}

/* Rank 0 posts a put and does not flush it. Rank 1 takes its memory back while the put is held up in a ring. */
static void reuse_behind_a_queued_put(struct test_rank *self)
{
	struct test_fixture fixture = fixture_create(self, false);
	if (!self->rank)
		CHECK_OK(put_half(&fixture, 1));
	/* So that a proxy engine has most likely made a packet of it. */
	test_sleep_us(50000);
	CHECK_API(anvil_comm_exchange(fixture.comm, NULL, NULL, 0));
	if (self->rank) {
		anvil_window_deregister(fixture.window.host);
		memset(fixture.window.bytes + HALF, 0x77, HALF);
	} else {
		CHECK_OK(anvil_dev_flush(fixture.dev, ANVIL_THREAD));
	}
	test_barrier(self);
	if (self->rank)
		CHECK_FILLED(fixture.window.bytes + HALF, 0x77, HALF);
	CHECK_API(anvil_comm_error(fixture.comm));
	anvil_comm_destroy(fixture.comm);
}

#define SLOW_RINGS NO_TIMEOUT "SDMA_THRESHOLD=0 CPU_DELAY=300ms "

TEST(a_deregistration_waits_for_a_peers_copy_ring)
{
	test_run_ranks((struct test_job){2, 0, .settings = SLOW_RINGS}, reuse_behind_a_queued_put);
	test_run_ranks((struct test_job){2, 1, .settings = SLOW_RINGS}, reuse_behind_a_queued_put);
}

/* As on hardware, the ring's read pointer then passes packets that have yet to run. */
TEST(a_deregistration_waits_for_packets_that_were_fetched)
{
	test_run_ranks((struct test_job){2, 1, .settings = SLOW_RINGS "SHUFFLE=1"}, reuse_behind_a_queued_put);
}

/* In checking mode the proxy engine takes all puts. */
TEST(a_deregistration_waits_for_a_peers_proxy_engine)
{
	test_run_ranks((struct test_job){2, 1, .settings = SLOW_RINGS "CHECK=1"}, reuse_behind_a_queued_put);
}

enum mishap {
	NONE,
	ABORTS,
	CONTEXT_FAILS,
	COMM_FAILS,
};

/* Each is a pair of ranks: the first has queued a put to the second, which then takes its memory back. */
static const struct ending {
	enum mishap sender, owner;
	bool by_proxy;
	bool sender_deregisters; /* at the same time */
	bool owner_destroys;	 /* in place of a deregistration */
} endings[] = {
	{.sender = ABORTS},
	{.sender = ABORTS, .owner_destroys = true},
	{.sender = ABORTS, .by_proxy = true},
	{.sender = ABORTS, .owner = ABORTS},
	{.owner = ABORTS},
	{.owner = ABORTS, .owner_destroys = true},
	{.sender = COMM_FAILS},
	{.owner = COMM_FAILS},
	{.sender = CONTEXT_FAILS, .owner = CONTEXT_FAILS},
	{.sender = CONTEXT_FAILS, .by_proxy = true, .sender_deregisters = true},
};

/* The peer has deregistered `gone`, which this rank cannot map. */
static void suffer(enum mishap mishap, struct anvil_comm *comm, struct anvil_context *context, int peer,
		   const struct anvil_dev_window *gone)
{
	const struct anvil_dev_context *dev = anvil_context_device(context, 0);
	if (mishap == ABORTS)
		anvil_comm_abort(comm);
	else if (mishap == CONTEXT_FAILS)
		CHECK(anvil_dev_put(dev, ANVIL_THREAD, peer, gone, HALF, gone, 0, 8, anvil_no_action()));
	else if (mishap == COMM_FAILS)
		CHECK_OK(anvil_dev_get(anvil_context_device(context, 1), ANVIL_THREAD, peer, gone, 0, gone, 0, 8));
	CHECK_EVENTUALLY(!mishap || anvil_comm_error(comm));
}

static void reuse_after_a_mishap(struct test_rank *self)
{
	const struct ending *ending = &endings[self->rank / 2];
	const bool owns = self->rank % 2;
	test_set("CHECK", "%d", ending->by_proxy);
	struct anvil_comm *keeper = test_pair_comm_create(self), *comm = test_pair_comm_create(self);
	/* The memory outlives `comm`, and its rings are not given up, as the keeper shares them. */
	void *memory;
	CHECK_API(anvil_mem_alloc(keeper, HALF, &memory));
	test_ordered_by_peers(memory, HALF);
	struct anvil_window *window;
	CHECK_API(anvil_window_register(comm, memory, HALF, 0, &window));
	struct test_window gone = test_window_create(comm, 8, true);
	struct anvil_context *context;
	CHECK_API(anvil_context_create(
		comm, &(struct anvil_context_config){sizeof(struct anvil_context_config), .contexts = 2}, &context));
	if ((owns ? ending->sender : ending->owner) == COMM_FAILS)
		anvil_window_deregister(gone.host);
	test_barrier(self);

	const struct anvil_dev_window *dev = anvil_window_device(window);
	if (!owns)
		CHECK_OK(anvil_dev_put(anvil_context_device(context, 0), ANVIL_THREAD, 1, dev, 0, dev, 0, HALF,
				       anvil_no_action()));
	/* So that a proxy engine has most likely made a packet of it; and then, that the news has spread. */
	test_sleep_us(50000);
	suffer(owns ? ending->owner : ending->sender, comm, context, !owns, gone.dev);
	if (!owns && ending->sender_deregisters)
		anvil_window_deregister(window);
	if (owns) {
		test_sleep_us(50000);
		if (ending->owner_destroys)
			anvil_comm_destroy(comm);
		else
			anvil_window_deregister(window);
		memset(memory, 0x77, HALF);
	}
	test_barrier(self);
	if (!owns || !ending->owner_destroys)
		anvil_comm_destroy(comm);
	test_barrier(self);
	if (owns)
		CHECK_FILLED(memory, 0x77, HALF);
	anvil_comm_destroy(keeper);
	free(gone.bytes);
}

TEST(no_queued_put_lands_after_an_abort_or_an_error)
{
	test_run_ranks((struct test_job){2 * sizeof(endings) / sizeof(*endings), 1,
					 .settings = NO_TIMEOUT "SDMA_THRESHOLD=0 CPU_DELAY=1.5"},
		       reuse_after_a_mishap);
}

static void *abort_soon(void *comm)
{
	test_sleep_us(20000);
	anvil_comm_abort(comm);
	return NULL;
}

static void deregister_behind_a_stalled_put(struct test_rank *self)
{
	struct test_fixture fixture = fixture_create(self, false);
	if (!self->rank)
		CHECK_OK(put_half(&fixture, 1));
	test_barrier(self);
	pthread_t thread;
	bool aborts = !self->rank && *(bool *)self->arg;
	if (aborts)
		CHECK_OK(pthread_create(&thread, NULL, abort_soon, fixture.comm));
	if (self->rank)
		anvil_window_deregister(fixture.window.host);
	if (aborts)
		CHECK_OK(pthread_join(thread, NULL));
	test_barrier(self);
	/* Its own teardown would wait for the ring. */
	if (!self->rank)
		test_die(self);
	anvil_comm_destroy(fixture.comm);
}

TEST(an_abort_or_a_stall_ends_the_wait_of_a_deregistration)
{
	test_run_ranks(
		(struct test_job){2, 1, .settings = NO_TIMEOUT "SDMA_THRESHOLD=0 CPU_DELAY=1h", .arg = &(bool){true}},
		deregister_behind_a_stalled_put);
	test_run_ranks(
		(struct test_job){2, 1, .settings = "TIMEOUT=2 SDMA_THRESHOLD=0 CPU_DELAY=1h", .arg = &(bool){false}},
		deregister_behind_a_stalled_put);
}

/* Each block waits for something that never comes. */
static void wait_in_vain(const void *argument)
{
	const struct test_fixture *fixture = argument;
	uint32_t block = anvil_dev_block_index();
	int status = block == 0	  ? anvil_dev_signal_wait(fixture->dev, ANVIL_BLOCK, 1, 1)
		     : block == 1 ? anvil_dev_counter_wait(fixture->dev, ANVIL_THREAD, 0, 1)
		     : block == 2 ? anvil_dev_signal_wait_at(fixture->dev, ANVIL_WAVE, fixture->window.dev, HALF, 1)
				  : anvil_dev_barrier(fixture->dev, ANVIL_BLOCK, (uint32_t)fixture->self->rank);
	CHECK_EQ(status, ANVIL_DEV_ABORTED);
}

static void launch_waits(const struct test_fixture *fixture)
{
	CHECK_OK(anvil_cpu_launch((struct anvil_cpu_grid){.blocks = 4, .threads = 2}, wait_in_vain, fixture));
}

static void abort_rank_zero(struct test_rank *self)
{
	struct test_fixture fixture = fixture_create(self, false), bystander = fixture_create(self, false);
	if (!self->rank) {
		pthread_t thread;
		CHECK_OK(pthread_create(&thread, NULL, abort_soon, fixture.comm));
		launch_waits(&fixture);
		CHECK_OK(pthread_join(thread, NULL));
		CHECK_EQ(anvil_context_error(fixture.context), -ECANCELED);
		CHECK_EQ(anvil_comm_error(fixture.comm), -ECANCELED);
		CHECK_CONTAINS(anvil_last_error(), "aborted");
		CHECK_EQ(put_half(&fixture, 1), ANVIL_DEV_ABORTED);
	}
	test_barrier(self);
	CHECK_EQ(anvil_dev_signal_read(fixture.dev, 0), 0);
	struct anvil_window *window;
	CHECK(anvil_window_register(fixture.comm, fixture.window.bytes, 8, 0, &window) < 0);
	CHECK_CONTAINS(anvil_last_error(), "rank 0");
	anvil_comm_destroy(fixture.comm);

	/* It shared its device and its copy rings with the aborted one. */
	CHECK_OK(put_half(&bystander, !self->rank));
	CHECK_OK(anvil_dev_signal_wait(bystander.dev, ANVIL_THREAD, 0, 1));
	CHECK_FILLED(bystander.window.bytes + HALF, 0x40 + !self->rank, HALF);
	CHECK_API(anvil_comm_error(bystander.comm));
	test_fixture_destroy(&bystander);
}

TEST(an_abort_ends_every_wait_of_its_communicator)
{
	test_run_ranks((struct test_job){2, 1, .settings = NO_TIMEOUT "SDMA_THRESHOLD=0"}, abort_rank_zero);
}

/* The rank keeps its communicator until the others have returned, so its close cannot be what ends their call. */
static void abort_late(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	char all[3], name[16];
	test_barrier(self);
	if (self->rank == *(const int *)self->arg) {
		test_sleep_us(200000);
		anvil_comm_abort(comm);
	} else {
		CHECK_EQ(anvil_comm_exchange(comm, "x", all, 1), -ECANCELED);
		snprintf(name, sizeof(name), "rank %d on ", *(const int *)self->arg);
		CHECK_CONTAINS(anvil_last_error(), name);
	}
	test_barrier(self);
	anvil_comm_destroy(comm);
}

TEST(an_abort_ends_a_call_that_all_the_others_have_joined)
{
	for (int rank = 0; rank < 3; rank++)
		test_run_ranks((struct test_job){3, 1, .settings = NO_TIMEOUT, .arg = &rank}, abort_late);
}

/* The dead rank's proxy engine serves nothing, so this comes to wait for room in the ring. */
static void *put_until_refused(void *fixture)
{
	while (!put_half(fixture, 2)) {
	}
	return NULL;
}

static void lose_rank_two(struct test_rank *self)
{
	struct test_fixture fixture = fixture_create(self, true);
	if (self->rank == 2)
		test_die(self);
	test_barrier(self);
	pthread_t sender;
	if (self->rank == 1)
		CHECK_OK(pthread_create(&sender, NULL, put_until_refused, &fixture));
	launch_waits(&fixture);
	if (self->rank == 1)
		CHECK_OK(pthread_join(sender, NULL));
	CHECK_EQ(anvil_context_error(fixture.context), -ECONNRESET);
	CHECK_CONTAINS(anvil_last_error(), "rank 2");
	CHECK(anvil_comm_exchange(fixture.comm, NULL, NULL, 0) < 0);
	anvil_comm_destroy(fixture.comm);
	free_window(&fixture);
}

TEST(a_dead_peer_ends_every_wait_and_is_named)
{
	test_run_ranks((struct test_job){4, 1, .settings = NO_TIMEOUT}, lose_rank_two);
}

/* The ranks that do come must meet within it, on a loaded machine too. */
#define SHORT_TIMEOUT (TEST_SANITIZED ? "NCCL_GIN_TYPE=5 TIMEOUT=4" : "NCCL_GIN_TYPE=5 TIMEOUT=2")

static void connect_without_rank_two(struct test_rank *self)
{
	struct test_host host = test_host_load(GIN_V13);
	CHECK_OK(host.table.init(&host.instance, 0, test_logger));
	char mine[NCCL_LISTEN_HANDLE_BYTES] = {0}, all[3][NCCL_LISTEN_HANDLE_BYTES];
	void *listener, *handles[] = {all[0], all[1], all[2]};
	CHECK_OK(host.table.listen(host.instance, 0, mine, &listener));
	test_allgather(self, mine, all, sizeof(mine));
	if (self->rank != 2) {
		CHECK_EQ(host.table.connect(host.instance, handles, 3, self->rank, listener, &host.comm),
			 ncclSystemError);
		CHECK(!host.comm);
		CHECK_WARNED("rank 2 on");
		CHECK_WARNED("NCCL_GIN_ANVIL_TIMEOUT");
	}
	test_barrier(self);
	CHECK_OK(host.table.closeListen(listener));
	test_host_close(&host);
}

TEST(connect_names_the_rank_that_never_came)
{
	test_run_ranks((struct test_job){3, 1, .settings = SHORT_TIMEOUT}, connect_without_rank_two);
}

static void register_without_rank_two(struct test_rank *self)
{
	struct test_host host = test_host_open(self, GIN_V14, test_logger);
	uint64_t word;
	struct test_host_window window;
	test_barrier(self);
	if (self->rank != 2) {
		CHECK_EQ(test_host_register(&host, &word, sizeof(word), &window), ncclSystemError);
		CHECK_WARNED("rank 2 on");
	}
	test_barrier(self);
	/* Now it is too late, and it must not take the others' earlier call for an answer. */
	if (self->rank == 2)
		CHECK_EQ(test_host_register(&host, &word, sizeof(word), &window), ncclSystemError);
	test_host_close(&host);
}

TEST(registration_names_the_rank_that_never_came)
{
	test_run_ranks((struct test_job){3, 1, .settings = SHORT_TIMEOUT}, register_without_rank_two);
}

static void stall_the_engine(struct test_rank *self)
{
	struct test_fixture fixture = fixture_create(self, false);
	CHECK_OK(put_half(&fixture, 0));
	CHECK(anvil_dev_flush(fixture.dev, ANVIL_THREAD));
	CHECK_EQ(anvil_comm_error(fixture.comm), -ETIMEDOUT);
	CHECK_CONTAINS(anvil_last_error(), "copy ring to rank 0, channel 0, made no progress");
	CHECK_EQ(anvil_dev_signal_read(fixture.dev, 0), 0);
	anvil_comm_destroy(fixture.comm);
}

TEST(a_stalled_engine_ends_the_flush_and_is_named)
{
	test_run_ranks((struct test_job){.settings = "TIMEOUT=0.3 SDMA_THRESHOLD=0 CPU_DELAY=1h"}, stall_the_engine);
}

/* Returns what the child's anvil_comm_create() did. */
static int create_in_child(void)
{
	pid_t child = fork();
	CHECK(child >= 0);
	if (!child) {
		struct anvil_comm *comm = NULL;
		int err = anvil_comm_create(
			&(struct anvil_comm_config){.size = sizeof(struct anvil_comm_config), .nranks = 1}, &comm);
		if (err)
			CHECK_CONTAINS(anvil_last_error(), "was forked from");
		anvil_comm_destroy(comm);
		_exit(-err);
	}
	int status;
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK(WIFEXITED(status));
	return -WEXITSTATUS(status);
}

static void fork_with_and_without_a_communicator(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	CHECK_EQ(create_in_child(), -ENOTSUP);
	CHECK_API(anvil_comm_error(comm));
	anvil_comm_destroy(comm);
	if (!TEST_SANITIZED) /* ThreadSanitizer lets such a child start no thread */
		CHECK_OK(create_in_child());
}

TEST(a_child_without_the_librarys_threads_is_refused)
{
	test_run_ranks((struct test_job){.settings = NO_TIMEOUT}, fork_with_and_without_a_communicator);
}

TEST_MAIN(cmocka_unit_test(teardown_in_any_order_delivers_posted_work),
	  cmocka_unit_test(a_slower_peers_late_write_harms_nothing),
	  cmocka_unit_test(a_deregistration_waits_for_a_peers_copy_ring),
	  cmocka_unit_test(a_deregistration_waits_for_packets_that_were_fetched),
	  cmocka_unit_test(a_deregistration_waits_for_a_peers_proxy_engine),
	  cmocka_unit_test(no_queued_put_lands_after_an_abort_or_an_error),
	  cmocka_unit_test(an_abort_or_a_stall_ends_the_wait_of_a_deregistration),
	  cmocka_unit_test(an_abort_ends_every_wait_of_its_communicator),
	  cmocka_unit_test(an_abort_ends_a_call_that_all_the_others_have_joined),
	  cmocka_unit_test(a_dead_peer_ends_every_wait_and_is_named),
	  cmocka_unit_test(connect_names_the_rank_that_never_came),
	  cmocka_unit_test(registration_names_the_rank_that_never_came),
	  cmocka_unit_test(a_stalled_engine_ends_the_flush_and_is_named),
	  cmocka_unit_test(a_child_without_the_librarys_threads_is_refused))
