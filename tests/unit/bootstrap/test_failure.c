/* Ranks that are absent, dead, mistaken or strangers: everybody's call ends, and says who and why. */
#include <linux/filter.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "plugin/bootstrap/listener.h"
#include "plugin/bootstrap/news.h"
#include "plugin/util/system.h"
#include "tests/support/handshake.h"
#include "tests/support/random.h"

#define CHECK_FAILS(call, err, part) (CHECK_EQ(call, err), CHECK_CONTAINS(anvil_error_message(), part))

static void run_on_one_host_and_many(int nranks, int arg, void (*body)(struct test_rank *self))
{
	test_run_ranks((struct test_job){nranks, 1, .arg = &arg}, body);
	test_run_ranks((struct test_job){nranks, 1, .settings = "FORCE_NET=1", .arg = &arg}, body);
}

static void check_blamed(int rank)
{
	char name[32];
	snprintf(name, sizeof(name), "rank %d on ", rank);
	CHECK_CONTAINS(anvil_error_message(), name);
}

/* Six jobs at once, so that their waits overlap: each rank in turn misses connect, then a later call. */
static void miss_a_call(struct test_rank *self)
{
	enum {
		JOB = 3
	};
	const int job = self->rank / JOB, rank = self->rank % JOB, absent = job % JOB;
	struct handshake handshake;
	handshake_listen(&handshake, self);
	void *handles[JOB];
	for (int peer = 0; peer < JOB; peer++)
		handles[peer] = &handshake.handles[job * JOB + peer];

	int err = 0;
	if (job >= JOB || rank != absent)
		err = anvil_bootstrap_connect(handshake.listener, handles, JOB, rank, &handshake.bootstrap);
	if (job >= JOB && rank != absent) {
		CHECK_OK(err);
		err = anvil_bootstrap_agree(handshake.bootstrap, "regMrSym", 0);
	}
	if (rank != absent) {
		CHECK_FAILS(err, -ETIMEDOUT, job < JOB ? "did not join connect" : "did not join regMrSym");
		check_blamed(absent);
	}
	test_barrier(self);
	anvil_bootstrap_close(handshake.bootstrap);
	anvil_listener_close(handshake.listener);
}

TEST(a_rank_that_never_joins_is_named)
{
	test_run_ranks((struct test_job){.nranks = 18, .settings = "TIMEOUT=2"}, miss_a_call);
}

static int take_slowly(void *released, int peer, const void *data, size_t bytes, const int *fds, size_t nfds)
{
	(void)data, (void)bytes, (void)fds, (void)nfds;
	if (peer == 1)
		CHECK_EVENTUALLY(*(atomic_bool *)released);
	return 0;
}

/* Rank 2 hangs between two rounds of its host, and rank 1 waits for it. So both are behind rank 0, on another host. */
static void hold_up_a_neighbour(struct test_rank *self)
{
	atomic_bool *released = self->arg;
	setenv("NCCL_HOSTID", self->rank ? "second" : "first", true);
	if (!self->rank)
		test_set("TIMEOUT", "4");
	struct anvil_bootstrap *bootstrap = test_bootstrap(self);
	int fds[ANVIL_MAX_SHARED_FDS];
	for (size_t i = 0; i < ANVIL_COUNT_OF(fds); i++)
		fds[i] = STDERR_FILENO;
	int err = anvil_bootstrap_share(bootstrap, "share", NULL, 0, fds, ANVIL_COUNT_OF(fds), take_slowly, released);
	if (!self->rank) {
		CHECK_OK(err);
		CHECK_FAILS(anvil_bootstrap_agree(bootstrap, "map", 0), -ETIMEDOUT, "did not join map");
		check_blamed(2);
		*released = true;
	}
	test_barrier(self);
	anvil_bootstrap_close(bootstrap);
}

TEST(a_rank_that_waits_in_an_earlier_round_is_not_blamed)
{
	test_run_ranks((struct test_job){3, 1, .arg = test_shared(sizeof(atomic_bool))}, hold_up_a_neighbour);
}

static void die_before_a_call(struct test_rank *self)
{
	const int victim = *(int *)self->arg;
	struct anvil_bootstrap *bootstrap = test_bootstrap(self);
	test_barrier(self);
	if (self->rank == victim)
		test_die(self);
	CHECK_EQ(anvil_bootstrap_agree(bootstrap, "regMrSym", 0), -ECONNRESET);
	check_blamed(victim);
	test_barrier(self);
	anvil_bootstrap_close(bootstrap);
}

TEST(a_death_fails_the_next_exchange)
{
	run_on_one_host_and_many(11, 0, die_before_a_call);
	run_on_one_host_and_many(11, 10, die_before_a_call);
}

static void die_and_leave_a_child(struct test_rank *self)
{
	const int victim = *(int *)self->arg;
	struct anvil_bootstrap *bootstrap = test_bootstrap(self);
	test_barrier(self);
	if (self->rank == victim) {
		/* As a data loader would, it inherits every descriptor. */
		pid_t child = fork();
		if (!child) {
			alarm(2 * TEST_TIMEOUT_SECONDS);
			pause();
		}
		((int *)self->arg)[1] = child;
		test_die(self);
	}
	CHECK_EVENTUALLY(anvil_news_fate(anvil_bootstrap_news(bootstrap), victim) == ANVIL_DIED);
	test_barrier(self);
	anvil_bootstrap_close(bootstrap);
}

TEST(news_of_a_death_reaches_all_despite_a_forked_child)
{
	int *shared = test_shared(2 * sizeof(int));
	shared[0] = 10;
	test_run_ranks((struct test_job){11, 1, .arg = shared}, die_and_leave_a_child);
	CHECK(shared[1] > 0);
	CHECK_OK(kill(shared[1], SIGKILL));
}

static void leave_early(struct test_rank *self)
{
	struct anvil_bootstrap *bootstrap = test_bootstrap(self);
	if (self->rank != 1) {
		CHECK_FAILS(anvil_bootstrap_agree(bootstrap, "regMrSym", 0), -ECONNRESET, "closed its communicator");
		check_blamed(1);
		CHECK_EVENTUALLY(anvil_news_fate(anvil_bootstrap_news(bootstrap), 1) == ANVIL_CLOSED);
	}
	anvil_bootstrap_close(bootstrap);
}

TEST(closing_is_no_death)
{
	run_on_one_host_and_many(3, 0, leave_early);
}

/* All but two leave, one after another, so that the tree is long in pieces when the last but one dies. */
static void leave_in_turn(struct test_rank *self)
{
	int order[HANDSHAKE_MAX_RANKS] = {0};
	uint64_t random = (uint64_t)*(int *)self->arg;
	for (int i = 0; i < self->nranks; i++) {
		int other = (int)test_random_below(&random, (uint64_t)i + 1);
		order[i] = order[other];
		order[other] = i;
	}
	struct anvil_bootstrap *bootstrap = test_bootstrap(self);
	struct anvil_news *news = anvil_bootstrap_news(bootstrap);
	for (int turn = 0; turn < self->nranks - 1; turn++) {
		bool dies = turn == self->nranks - 2;
		if (order[turn] == self->rank && dies) {
			/* Its last connection is there once the other has answered. */
			uint64_t roll_call = anvil_news_call_roll(news);
			CHECK_EVENTUALLY(anvil_news_bulletin(news, order[turn + 1]).roll_call >= roll_call);
			test_die(self);
		}
		if (order[turn] == self->rank)
			break;
		CHECK_EVENTUALLY(anvil_news_fate(news, order[turn]) != ANVIL_ALIVE);
		CHECK_EQ(anvil_news_fate(news, order[turn]), dies ? ANVIL_DIED : ANVIL_CLOSED);
	}
	anvil_bootstrap_close(bootstrap);
}

TEST(every_departure_reaches_every_survivor)
{
	for (int seed = 0; seed < 3; seed++)
		run_on_one_host_and_many(20, seed, leave_in_turn);
}

/* Rank 1 is the only way between rank 9 and the others in the tree. */
static void abort_behind_a_stopped_rank(struct test_rank *self)
{
	pid_t mine = getpid(), pids[HANDSHAKE_MAX_RANKS];
	struct anvil_bootstrap *bootstrap = test_bootstrap(self);
	struct anvil_news *news = anvil_bootstrap_news(bootstrap);
	test_allgather(self, &mine, pids, sizeof(mine));
	if (self->rank == 1)
		test_die_by(self, SIGSTOP);
	test_barrier(self);
	if (self->rank == 9)
		anvil_news_leave(news, ANVIL_ABORTED, 0);
	CHECK_EVENTUALLY(anvil_news_fate(news, 9) == ANVIL_ABORTED);
	CHECK_EQ(anvil_news_fate(news, 1), ANVIL_ALIVE);
	test_barrier(self);
	if (!self->rank)
		CHECK_OK(kill(pids[1], SIGKILL));
	anvil_bootstrap_close(bootstrap);
}

TEST(news_goes_round_a_stopped_rank)
{
	run_on_one_host_and_many(11, 0, abort_behind_a_stopped_rank);
}

/* Far more than the sockets' buffers hold. */
#define LARGE ((size_t)16 << 20)

/* A silent host is given up after 2 s, but a rank that is alive is waited for as by default. */
static void connect_impatiently(struct handshake *handshake, struct test_rank *self)
{
	handshake_listen(handshake, self);
	handshake->listener->timeout = 8 * ANVIL_SECOND / 3;
	CHECK_OK(handshake_connect(handshake));
}

static int gather(struct anvil_bootstrap *bootstrap, size_t bytes)
{
	char *memory = calloc(3, bytes + 1);
	CHECK(memory);
	int err = anvil_bootstrap_allgather(bootstrap, "gather", 0, memory, memory + bytes, bytes);
	free(memory);
	return err;
}

static void *resume_later(void *pid)
{
	/* By then the probes of the closed window are over 2 s apart. */
	test_sleep_us(6000000);
	CHECK_OK(kill(*(pid_t *)pid, SIGCONT));
	return NULL;
}

static void send_much_to_a_stopped_rank(struct test_rank *self)
{
	pid_t mine = getpid(), pids[2];
	struct handshake handshake;
	connect_impatiently(&handshake, self);
	test_allgather(self, &mine, pids, sizeof(mine));
	test_barrier(self);
	pthread_t thread;
	if (self->rank) {
		CHECK_OK(kill(pids[0], SIGSTOP));
		CHECK_OK(pthread_create(&thread, NULL, resume_later, &pids[0]));
	}
	int err = gather(handshake.bootstrap, LARGE);
	if (self->rank)
		CHECK_OK(pthread_join(thread, NULL));
	CHECK_OK(err);
	test_barrier(self);
	anvil_bootstrap_close(handshake.bootstrap);
}

TEST(a_stopped_rank_outlasts_a_large_frame)
{
	test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1"}, send_much_to_a_stopped_rank);
}

/* Makes this process's connections to the handle drop all that arrives. */
static void go_deaf_to(const struct anvil_handle *handle)
{
	struct sock_fprog drop_all = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0)};
	int found = 0;
	for (int fd = 0; fd < 1024; fd++) {
		union anvil_address peer = {0};
		if (getpeername(fd, &peer.any, &(socklen_t){sizeof(peer)}) || peer.any.sa_family == AF_UNIX ||
		    ntohs(peer.v4.sin_port) != handle->port)
			continue;
		CHECK_OK(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &drop_all, sizeof(drop_all)));
		found++;
	}
	CHECK(found);
}

static void lose_the_network(struct test_rank *self)
{
	struct handshake handshake;
	connect_impatiently(&handshake, self);
	test_barrier(self);
	if (self->rank) {
		const size_t *bytes = self->arg;
		go_deaf_to(&handshake.handles[0]);
		if (bytes)
			CHECK_EQ(gather(handshake.bootstrap, *bytes), -ECONNRESET);
		CHECK_EVENTUALLY(anvil_news_fate(anvil_bootstrap_news(handshake.bootstrap), 0) == ANVIL_DIED);
	}
	test_barrier(self);
	anvil_bootstrap_close(handshake.bootstrap);
}

TEST(a_silent_host_is_given_up_with_or_without_data_for_it)
{
	test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1"}, lose_the_network);
	test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1", .arg = &(size_t){LARGE}}, lose_the_network);
}

static void disagree(struct test_rank *self)
{
	struct anvil_bootstrap *bootstrap = test_bootstrap(self);
	const bool odd = self->rank == 9;
	int status = odd ? anvil_fail_quietly(-ENOSPC, "no room") : 0;
	CHECK_FAILS(anvil_bootstrap_agree(bootstrap, "a", status), -ENOSPC,
		    odd ? "no room" : "rank 9 reports: no room");
	CHECK_FAILS(anvil_bootstrap_agree(bootstrap, odd ? "b" : "c", 0), -EPROTO, "rank 9 is in b");
	uint64_t mine = 0, all[10];
	CHECK_FAILS(anvil_bootstrap_allgather(bootstrap, "d", 0, &mine, all, odd ? 4 : 8), -EPROTO, "rank 9 gives 4");
	CHECK_OK(anvil_bootstrap_agree(bootstrap, "e", 0));
	anvil_bootstrap_close(bootstrap);
}

TEST(one_ranks_error_or_other_call_fails_all_and_passes)
{
	test_run_ranks((struct test_job){.nranks = 10}, disagree);
}

static void connect_with_a_bad_handle(struct test_rank *self)
{
	struct handshake handshake;
	handshake_listen(&handshake, self);
	handshake.handles[1].version = 99;
	CHECK_FAILS(handshake_connect(&handshake), -EPROTO, "rank 1 speaks wire version 99");
	handshake_listen(&handshake, self);
	handshake.handles[1].port ^= 1;
	CHECK_FAILS(handshake_connect(&handshake), -EINVAL, "the handle of rank 1 is malformed");
	handshake_listen(&handshake, self);
	handshake.handles[self->rank] = handshake.handles[!self->rank];
	CHECK_FAILS(handshake_connect(&handshake), -EINVAL, "rank order");
}

TEST(another_version_or_a_damaged_handle_is_refused_by_name)
{
	test_run_ranks((struct test_job){.nranks = 2}, connect_with_a_bad_handle);
}

static int call_rank_zero(const struct handshake *handshake)
{
	int fd = anvil_listener_dial(handshake->listener, &handshake->handles[0], handshake->handles[0].socket_name, 1);
	CHECK(fd >= 0);
	CHECK_EQ(poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, TEST_TIMEOUT_SECONDS * 1000), 1);
	return fd;
}

/* If the first caller were let in, it would take the place of rank 1, whose own call would then be refused. */
static void connect_behind_strangers(struct test_rank *self)
{
	struct handshake handshake;
	handshake_listen(&handshake, self);
	int strangers[ANVIL_MAX_CALLERS + 4];
	const size_t count = self->rank == 1 ? sizeof(strangers) / sizeof(int) : 0;
	struct {
		struct anvil_mesh_frame_header header;
		struct anvil_hello hello;
	} greeting = {{.type = ANVIL_FRAME_HELLO, .bytes = sizeof(struct anvil_hello)},
		      {.job = anvil_hash(ANVIL_HASH_SEED, handshake.handles, 2 * sizeof(struct anvil_handle)),
		       .rank = 1,
		       .version = ANVIL_WIRE_VERSION}};
	memcpy(greeting.hello.secret, handshake.handles[0].secret, ANVIL_SECRET_BYTES);
	greeting.hello.secret[ANVIL_SECRET_BYTES - 1] ^= 1;
	for (size_t i = 0; i < count; i++) {
		const size_t said = i ? i % 2 * 10 : sizeof(greeting); /* the others stop halfway, or say nothing */
		strangers[i] = call_rank_zero(&handshake);
		CHECK_EQ(write(strangers[i], &greeting, said), said);
	}
	CHECK_OK(handshake_connect(&handshake));
	CHECK_OK(anvil_bootstrap_agree(handshake.bootstrap, "after", 0));
	for (size_t i = 0; i < count; i++) {
		CHECK_EVENTUALLY(was_hung_up_on(strangers[i]));
		close(strangers[i]);
	}
	anvil_bootstrap_close(handshake.bootstrap);
}

TEST(callers_without_the_secret_are_dropped_at_no_cost)
{
	run_on_one_host_and_many(2, 0, connect_behind_strangers);
}

static void connect_with_a_fault(struct test_rank *self)
{
	struct handshake handshake;
	handshake_listen(&handshake, self);
	test_set("FAULT", "%s", (const char *)self->arg);
	CHECK(handshake_connect(&handshake) < 0);
	CHECK(!handshake.bootstrap);
	CHECK_CONTAINS(anvil_error_message(), strstr(self->arg, "socket") ? "cannot open a connection" : "exchange");
	test_set("FAULT", NULL);
	anvil_bootstrap_close(test_bootstrap(self));
}

TEST(a_fault_in_connect_fails_all_and_leaves_nothing)
{
	test_run_ranks((struct test_job){1, 1, .arg = "exchange"}, connect_with_a_fault);
	static char *const faults[] = {"exchange@2", "socket@0:1", "socket@0:2", "socket@2:1", "socket@2:2"};
	for (size_t i = 0; i < sizeof(faults) / sizeof(faults[0]); i++)
		test_run_ranks((struct test_job){3, 1, .arg = faults[i]}, connect_with_a_fault);
}

TEST_MAIN(cmocka_unit_test(a_rank_that_never_joins_is_named),
	  cmocka_unit_test(a_rank_that_waits_in_an_earlier_round_is_not_blamed),
	  cmocka_unit_test(a_death_fails_the_next_exchange),
	  cmocka_unit_test(news_of_a_death_reaches_all_despite_a_forked_child), cmocka_unit_test(closing_is_no_death),
	  cmocka_unit_test(every_departure_reaches_every_survivor), cmocka_unit_test(news_goes_round_a_stopped_rank),
	  cmocka_unit_test(a_stopped_rank_outlasts_a_large_frame),
	  cmocka_unit_test(a_silent_host_is_given_up_with_or_without_data_for_it),
	  cmocka_unit_test(one_ranks_error_or_other_call_fails_all_and_passes),
	  cmocka_unit_test(another_version_or_a_damaged_handle_is_refused_by_name),
	  cmocka_unit_test(callers_without_the_secret_are_dropped_at_no_cost),
	  cmocka_unit_test(a_fault_in_connect_fails_all_and_leaves_nothing))
