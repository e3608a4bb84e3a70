/* One rank's way through listen and connect, with room for a test to meddle in between. */
#ifndef ANVIL_TESTS_BOOTSTRAP_PARTY_H
#define ANVIL_TESTS_BOOTSTRAP_PARTY_H

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "plugin/bootstrap/wire.h"
#include "tests/support/ranks.h"

#define PARTY_MAX_RANKS 80

struct party {
	struct test_rank *self;
	struct anvil_listener *listener;
	struct anvil_handle handles[PARTY_MAX_RANKS];
	struct anvil_bootstrap *bootstrap;
};

/* Collective. */
static inline void party_listen(struct party *party, struct test_rank *self)
{
	struct anvil_settings settings;
	struct anvil_handle handle;
	anvil_settings_read(&settings);
	*party = (struct party){.self = self};
	CHECK_OK(anvil_listener_open(&settings, &handle, &party->listener));
	test_allgather(self, &handle, party->handles, sizeof(handle));
}

static inline int party_connect(struct party *party)
{
	void *handles[PARTY_MAX_RANKS];
	for (int peer = 0; peer < party->self->nranks; peer++)
		handles[peer] = &party->handles[peer];
	int err = anvil_bootstrap_connect(party->listener, handles, party->self->nranks, party->self->rank,
					  &party->bootstrap);
	anvil_listener_close(party->listener);
	return err;
}

static inline struct anvil_bootstrap *party_join(struct test_rank *self)
{
	struct party party;
	party_listen(&party, self);
	CHECK_OK(party_connect(&party));
	return party.bootstrap;
}

static inline bool was_hung_up_on(int fd)
{
	char answer[256];
	ssize_t bytes = recv(fd, answer, sizeof(answer), MSG_DONTWAIT);
	return !bytes || (bytes < 0 && errno == ECONNRESET);
}

#endif
