/* NCCL_SOCKET_IFNAME, NCCL_SOCKET_FAMILY and NCCL_COMM_ID. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/bootstrap/interface.h"
#include "plugin/util/system.h"
#include "tests/support/handshake.h"

static const struct {
	char *name, *address;
	unsigned flags;
} host[] = {
	{"lo", "127.0.0.1", IFF_RUNNING},    {"docker0", "172.17.0.1", IFF_RUNNING}, {"eth0", "10.0.0.1", IFF_UP},
	{"eth10", "10.0.10.1", IFF_RUNNING}, {"eth1", "fe80::1", IFF_RUNNING},	     {"eth1", "fd00::1", IFF_RUNNING},
	{"eth1", "10.0.1.1", IFF_RUNNING},   {"ib0", "10.1.0.1", IFF_RUNNING},
};

static union anvil_address parse(const char *text)
{
	union anvil_address address = {.any.sa_family = strchr(text, ':') ? AF_INET6 : AF_INET};
	void *bytes = address.any.sa_family == AF_INET ? (void *)&address.v4.sin_addr : &address.v6.sin6_addr;
	assert_true(inet_pton(address.any.sa_family, text, bytes));
	return address;
}

/* The address that is picked among the first `count`. */
static const char *pick_near(size_t count, const char *names, int family, const char *root_text)
{
	union anvil_address masks[] = {parse("255.255.255.0"), parse("ffff:ffff::")};
	struct ifaddrs entries[ANVIL_COUNT_OF(host)];
	union anvil_address addresses[ANVIL_COUNT_OF(host)] = {0};
	for (size_t i = 0; i < count; i++) {
		addresses[i] = parse(host[i].address);
		entries[i] = (struct ifaddrs){.ifa_next = i + 1 < count ? &entries[i + 1] : NULL,
					      .ifa_name = host[i].name,
					      .ifa_flags = host[i].flags,
					      .ifa_addr = &addresses[i].any,
					      .ifa_netmask = &masks[addresses[i].any.sa_family == AF_INET6].any};
	}
	const union anvil_address root = parse(root_text ? root_text : "::");
	const struct ifaddrs *found = anvil_interface_pick(entries, names, family, root_text ? &root : NULL);
	return found ? host[found - entries].address : "none";
}

static const char *pick(size_t count, const char *names, int family)
{
	return pick_near(count, names, family, NULL);
}

TEST(the_roots_subnet_comes_after_names_and_infiniband)
{
	assert_string_equal(pick_near(7, "", AF_UNSPEC, "10.0.1.9"), "10.0.1.1");
	assert_string_equal(pick_near(7, "", AF_UNSPEC, "fd00::9"), "fd00::1");
	assert_string_equal(pick_near(7, "", AF_UNSPEC, "10.0.0.9"), "10.0.10.1");
	assert_string_equal(pick_near(7, "docker", AF_UNSPEC, "10.0.1.9"), "172.17.0.1");
	assert_string_equal(pick_near(8, "", AF_UNSPEC, "10.0.1.9"), "10.1.0.1");
}

static void choose_loopback(struct test_rank *self)
{
	(void)self;
	unsetenv("NCCL_SOCKET_IFNAME");
	struct anvil_interface interface;
	CHECK_OK(anvil_interface_choose(&interface));
	CHECK(!strcmp(interface.name, "lo") || !strncmp(interface.name, "ib", 2));
}

TEST(the_root_is_read_from_nccls_variable)
{
	test_run_ranks((struct test_job){.settings = "NCCL_COMM_ID=127.0.0.9:29400"}, choose_loopback);
}

TEST(the_default_prefers_what_nccl_prefers)
{
	assert_string_equal(pick(8, "", AF_UNSPEC), "10.1.0.1");
	assert_string_equal(pick(7, "", AF_UNSPEC), "10.0.10.1");
	assert_string_equal(pick(3, "", AF_UNSPEC), "172.17.0.1");
	assert_string_equal(pick(1, "", AF_UNSPEC), "127.0.0.1");
}

TEST(names_follow_nccls_syntax)
{
	assert_string_equal(pick(8, "eth1", AF_INET), "10.0.10.1");
	assert_string_equal(pick(8, "=eth1", AF_INET), "10.0.1.1");
	assert_string_equal(pick(8, "=eth", AF_INET), "none");
	assert_string_equal(pick(8, "wlan,ib", AF_INET), "10.1.0.1");
	assert_string_equal(pick(8, "^lo,docker,eth1", AF_INET), "10.1.0.1");
	assert_string_equal(pick(8, "^=lo,docker0,eth1", AF_INET), "10.0.10.1");
	assert_string_equal(pick(8, "ib0:1234", AF_INET), "10.1.0.1");
	assert_string_equal(pick(8, "eth0", AF_UNSPEC), "none");
	assert_string_equal(pick(8, "", AF_INET6), "fd00::1");
	assert_string_equal(pick(5, "", AF_INET6), "fe80::1");
}

static void connect_over_ipv6(struct test_rank *self)
{
	struct handshake handshake;
	handshake_listen(&handshake, self);
	CHECK_EQ(handshake.handles[0].ip_version, 6);
	CHECK_OK(handshake_connect(&handshake));
	anvil_bootstrap_close(handshake.bootstrap);
}

TEST(hosts_connect_over_ipv6)
{
	skip_without_ipv6();
	test_run_ranks((struct test_job){3, .settings = "FORCE_NET=1 NCCL_SOCKET_FAMILY=AF_INET6"}, connect_over_ipv6);
}

static void connect_without_an_interface(struct test_rank *self)
{
	struct handshake handshake;
	handshake_listen(&handshake, self);
	CHECK_EQ(handshake_connect(&handshake), self->arg ? -ENETUNREACH : 0);
	if (self->arg)
		CHECK_CONTAINS(anvil_error_message(), "NCCL_SOCKET_IFNAME");
	anvil_bootstrap_close(handshake.bootstrap);
}

static void only_a_job_that_spans_hosts_needs_an_interface(void **state)
{
	test_run_ranks((struct test_job){2, .settings = "NCCL_SOCKET_IFNAME=nowhere"}, connect_without_an_interface);
	test_run_ranks((struct test_job){2, .settings = "NCCL_SOCKET_IFNAME=nowhere FORCE_NET=1", .arg = state},
		       connect_without_an_interface);
}

TEST_MAIN(cmocka_unit_test(the_default_prefers_what_nccl_prefers), cmocka_unit_test(names_follow_nccls_syntax),
	  cmocka_unit_test(the_roots_subnet_comes_after_names_and_infiniband),
	  cmocka_unit_test(the_root_is_read_from_nccls_variable), cmocka_unit_test(hosts_connect_over_ipv6),
	  cmocka_unit_test(only_a_job_that_spans_hosts_needs_an_interface))
