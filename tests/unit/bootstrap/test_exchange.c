/* What the bootstrap does when all goes well. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "plugin/bootstrap/news.h"
#include "tests/support/handshake.h"
#include "tests/support/leaks.h"
#include "tests/support/random.h"

struct shape {
	int per_process, per_host;
	size_t nfds;
};

static void check_allgather(struct test_rank *self, struct anvil_bootstrap *bootstrap, size_t bytes)
{
	char *mine = malloc(bytes), *all = malloc(bytes * self->nranks);
	test_fill(mine, bytes, self->rank);
	CHECK_OK(anvil_bootstrap_allgather(bootstrap, "gather", 0, mine, all, bytes));
	for (int peer = 0; peer < self->nranks; peer++) {
		test_fill(mine, bytes, peer);
		CHECK_BYTES(all + peer * bytes, mine, bytes);
	}
	free(all);
	free(mine);
}

struct taken {
	size_t nfds;
	int from[HANDSHAKE_MAX_RANKS];
};

static int take_offer(void *arg, int peer, const void *data, size_t bytes, const int *fds, size_t nfds)
{
	struct taken *taken = arg;
	CHECK_EQ(bytes, sizeof(int));
	CHECK_EQ(*(const int *)data, peer);
	CHECK_EQ(nfds, taken->nfds);
	for (size_t i = 0; i < nfds; i++)
		CHECK_EQ(lseek(fds[i], 0, SEEK_END), (size_t)peer * 1000 + i);
	taken->from[peer]++;
	return 0;
}

/* The size of each file tells whose it is. */
static void check_share(struct test_rank *self, struct anvil_bootstrap *bootstrap, size_t nfds)
{
	int fds[ANVIL_MAX_SHARED_FDS];
	for (size_t i = 0; i < nfds; i++) {
		fds[i] = memfd_create("offer", 0);
		CHECK_OK(ftruncate(fds[i], (off_t)((size_t)self->rank * 1000 + i)));
	}
	struct taken taken = {.nfds = nfds};
	CHECK_OK(anvil_bootstrap_share(bootstrap, "share", &self->rank, sizeof(int), fds, nfds, take_offer, &taken));
	for (int peer = 0; peer < self->nranks; peer++)
		CHECK_EQ(taken.from[peer],
			 peer != self->rank && anvil_bootstrap_locality(bootstrap, peer) != ANVIL_OTHER_HOST);
	for (size_t i = 0; i < nfds; i++)
		close(fds[i]);
}

static void check_localities(struct test_rank *self, struct anvil_bootstrap *bootstrap, const struct shape *shape)
{
	for (int peer = 0; peer < self->nranks; peer++) {
		enum anvil_locality expected = ANVIL_SAME_PROCESS;
		if (peer / shape->per_host != self->rank / shape->per_host)
			expected = ANVIL_OTHER_HOST;
		else if (peer / shape->per_process != self->rank / shape->per_process)
			expected = ANVIL_SAME_HOST;
		CHECK_EQ(anvil_bootstrap_locality(bootstrap, peer), expected);
	}
}

static void exchange_everything(struct test_rank *self)
{
	const struct shape *shape = self->arg;
	if (shape->per_process == 1) {
		char host[16];
		snprintf(host, sizeof(host), "host%d", self->rank / shape->per_host);
		setenv("NCCL_HOSTID", host, true);
	}
	struct anvil_bootstrap *bootstrap = test_bootstrap(self);
	check_localities(self, bootstrap, shape);

	unsigned char secrets[HANDSHAKE_MAX_RANKS][ANVIL_SECRET_BYTES];
	test_allgather(self, anvil_bootstrap_secret(bootstrap), secrets, ANVIL_SECRET_BYTES);
	CHECK_BYTES(secrets[self->rank], secrets[0], ANVIL_SECRET_BYTES);

	check_allgather(self, bootstrap, 1);
	check_allgather(self, bootstrap, self->nranks > 8 ? 1001 : 300001);
	check_share(self, bootstrap, shape->nfds);
	CHECK_OK(anvil_bootstrap_agree(bootstrap, "end", 0));
	CHECK(anvil_news_departures(anvil_bootstrap_news(bootstrap)).fate <= ANVIL_CLOSED);
	anvil_bootstrap_close(bootstrap);
}

static void run(int nranks, struct shape shape, const char *settings)
{
	test_run_ranks((struct test_job){nranks, shape.per_process, .settings = settings, .arg = &shape},
		       exchange_everything);
}

TEST(one_rank_needs_no_peer)
{
	run(1, (struct shape){1, 1, 1}, NULL);
}

TEST(threads_processes_and_both_exchange)
{
	run(5, (struct shape){5, 5, 3}, NULL);
	run(5, (struct shape){1, 5, 3}, NULL);
	run(5, (struct shape){2, 5, 0}, NULL);
}

TEST(hosts_exchange_over_tcp)
{
	run(7, (struct shape){1, 3, 2}, NULL);
	run(12, (struct shape){4, 1, 2}, "FORCE_NET=1");
}

TEST(eighty_ranks_exchange)
{
	run(80, (struct shape){10, 80, 2}, NULL);
	run(80, (struct shape){10, 1, 0}, "FORCE_NET=1");
}

TEST(the_most_descriptors_are_shared_within_the_usual_limit)
{
	struct rlimit saved;
	CHECK_OK(getrlimit(RLIMIT_NOFILE, &saved));
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, saved.rlim_max}));
	run(8, (struct shape){1, 8, ANVIL_MAX_SHARED_FDS}, NULL);
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &saved));
}

static void count_connections(struct test_rank *self)
{
	int before = self->rank ? 0 : test_resources().descriptors;
	test_barrier(self);
	struct anvil_bootstrap *bootstrap = test_bootstrap(self);
	test_barrier(self);
	/* Both ends of a tree's edges, a listener each, and the relay's bell. Ranks of other hosts add a ring. */
	int opened = self->rank ? 0 : test_resources().descriptors - before, tree = 3 * self->nranks - 1;
	if (!self->rank)
		CHECK(opened >= tree && opened <= tree + (self->arg ? 2 * self->nranks : 0));
	test_barrier(self);
	anvil_bootstrap_close(bootstrap);
}

TEST(descriptors_grow_with_the_ranks_alone)
{
	test_run_ranks((struct test_job){.nranks = 20}, count_connections);
	test_run_ranks((struct test_job){.nranks = 20, .settings = "FORCE_NET=1", .arg = "hosts"}, count_connections);
}

TEST_MAIN(cmocka_unit_test(one_rank_needs_no_peer), cmocka_unit_test(threads_processes_and_both_exchange),
	  cmocka_unit_test(hosts_exchange_over_tcp), cmocka_unit_test(eighty_ranks_exchange),
	  cmocka_unit_test(the_most_descriptors_are_shared_within_the_usual_limit),
	  cmocka_unit_test(descriptors_grow_with_the_ranks_alone))
