/* Two hosts of two ranks, with one host name, and a link between them that can be slowed or cut. */
#include <stdio.h>
#include <string.h>

#include "hosts.h"
#include "traffic.h"

#define SHAPE "tc qdisc replace dev link0 root tbf burst 32k latency 50ms rate "

static struct test_fixture open_on_host(struct test_rank *self)
{
	host_enter(self->rank / 2);
	return traffic_open(self);
}

static void run(const char *timeout, void (*body)(struct test_rank *self))
{
	char settings[64];
	snprintf(settings, sizeof(settings), "NCCL_SOCKET_IFNAME=link TIMEOUT=%s", timeout);
	test_run_ranks((struct test_job){4, 1, .settings = settings}, body);
}

static void mix_routes(struct test_rank *self)
{
	struct test_fixture fixture = open_on_host(self);
	for (int peer = 0; peer < self->nranks; peer++) {
		struct anvil_peer_info info = {.size = sizeof(info)};
		CHECK_API(anvil_comm_query_peer(fixture.comm, peer, &info));
		CHECK_EQ(info.route, peer / 2 == self->rank / 2 ? ANVIL_ROUTE_MAPPED : ANVIL_ROUTE_NETWORK);
	}
	traffic_between_all(&fixture);
	test_fixture_destroy(&fixture);
}

TEST(one_job_mixes_mapped_and_distant_peers)
{
	run("60", mix_routes);
}

/* Every rank must end in an error that names one of these. */
static void stream_until_it_fails(struct test_rank *self, void (*meddle)(struct test_rank *self), int first, int last)
{
	struct test_fixture fixture = open_on_host(self);
	traffic_stream(&fixture, self->rank ^ 2, UINT32_MAX, 20, self->rank == 3 ? meddle : NULL);
	CHECK(anvil_context_error(fixture.context));
	const char *message = anvil_last_error();
	bool named = false;
	for (int peer = first; peer <= last; peer++) {
		char name[32];
		snprintf(name, sizeof(name), "rank %d", peer);
		named |= strstr(message, name) != NULL;
	}
	if (!named)
		FAIL("rank %d blames the wrong rank: %s", self->rank, message);
	test_fixture_destroy(&fixture);
}

static void lose_a_rank(struct test_rank *self)
{
	stream_until_it_fails(self, test_die, 3, 3);
}

TEST(a_killed_peer_is_named_on_both_hosts)
{
	run("60", lose_a_rank);
}

static void need_traffic_control(void)
{
	if (run_on_host(0, SHAPE "1gbit"))
		return;
	print_message("needs tc and the tbf queueing discipline\n");
	skip();
}

static void stream_slowly(struct test_rank *self)
{
	struct test_fixture fixture = open_on_host(self);
	CHECK_EQ(traffic_stream(&fixture, self->rank ^ 2, 10, 0, NULL), 10);
	CHECK_API(anvil_context_error(fixture.context));
	test_fixture_destroy(&fixture);
}

TEST(a_slow_link_loses_nothing)
{
	need_traffic_control();
	CHECK(run_on_host(0, SHAPE "20mbit"));
	run("60", stream_slowly);
}

static void choke(struct test_rank *self)
{
	(void)self;
	CHECK(run_on_host(0, SHAPE "800bit"));
}

/* Packets vanish, and no socket is told. */
static void cut(struct test_rank *self)
{
	(void)self;
	CHECK(run_on_host(0, "ip address del 10.0.0.1/24 dev link0"));
}

static void lose_the_link(struct test_rank *self, void (*meddle)(struct test_rank *self))
{
	const int first = self->rank < 2 ? 2 : 0;
	stream_until_it_fails(self, meddle, first, first + 1);
}

static void stream_until_choked(struct test_rank *self)
{
	lose_the_link(self, choke);
}

static void stream_until_cut(struct test_rank *self)
{
	lose_the_link(self, cut);
}

TEST(a_link_slowed_to_a_crawl_ends_in_a_named_error)
{
	need_traffic_control();
	run("3", stream_until_choked);
}

TEST(a_cut_link_ends_in_a_named_error)
{
	run("3", stream_until_cut);
}

TEST_HOOK(mend_link)
{
	return !run_on_host(
		0, "tc qdisc del dev link0 root 2>/dev/null || true; ip address replace 10.0.0.1/24 dev link0");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_job_mixes_mapped_and_distant_peers),
		cmocka_unit_test(a_killed_peer_is_named_on_both_hosts),
		cmocka_unit_test_teardown(a_slow_link_loses_nothing, mend_link),
		cmocka_unit_test_teardown(a_link_slowed_to_a_crawl_ends_in_a_named_error, mend_link),
		cmocka_unit_test_teardown(a_cut_link_ends_in_a_named_error, mend_link),
	};
	if (!hosts_create())
		return 77;
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
