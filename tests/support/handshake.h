/* One rank's way through listen and connect, with room for a test to meddle in between. */
#ifndef ANVIL_TESTS_SUPPORT_HANDSHAKE_H
#define ANVIL_TESTS_SUPPORT_HANDSHAKE_H

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "plugin/bootstrap/interface.h"
#include "plugin/bootstrap/wire.h"
#include "tests/support/ranks.h"

#define HANDSHAKE_MAX_RANKS 80

struct handshake {
	struct test_rank *self;
	struct anvil_listener *listener;
	struct anvil_handle handles[HANDSHAKE_MAX_RANKS];
	struct anvil_bootstrap *bootstrap;
};

/* Collective. */
static inline void handshake_listen(struct handshake *handshake, struct test_rank *self)
{
	struct anvil_settings settings;
	struct anvil_handle handle;
	anvil_settings_read(&settings);
	*handshake = (struct handshake){.self = self};
	CHECK_OK(anvil_listener_open(&settings, &handle, &handshake->listener));
	test_allgather(self, &handle, handshake->handles, sizeof(handle));
}

static inline int handshake_connect(struct handshake *handshake)
{
	void *handles[HANDSHAKE_MAX_RANKS];
	for (int peer = 0; peer < handshake->self->nranks; peer++)
		handles[peer] = &handshake->handles[peer];
	int err = anvil_bootstrap_connect(handshake->listener, handles, handshake->self->nranks, handshake->self->rank,
					  &handshake->bootstrap);
	anvil_listener_close(handshake->listener);
	return err;
}

static inline struct anvil_bootstrap *test_bootstrap(struct test_rank *self)
{
	struct handshake handshake;
	handshake_listen(&handshake, self);
	CHECK_OK(handshake_connect(&handshake));
	return handshake.bootstrap;
}

static inline void skip_without_ipv6(void)
{
	struct ifaddrs *all;
	CHECK_OK(getifaddrs(&all));
	bool has_ipv6 = anvil_interface_pick(all, "=lo", AF_INET6, NULL);
	freeifaddrs(all);
	if (!has_ipv6) {
		print_message("the loopback interface has no IPv6 address\n");
		skip();
	}
}

static inline bool was_hung_up_on(int fd)
{
	char answer[256];
	ssize_t bytes = recv(fd, answer, sizeof(answer), MSG_DONTWAIT);
	return !bytes || (bytes < 0 && errno == ECONNRESET);
}

#endif
