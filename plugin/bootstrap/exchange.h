/* The exchanges of bootstrap.h, for a caller that holds the bootstrap's lock. */
#ifndef ANVIL_BOOTSTRAP_EXCHANGE_H
#define ANVIL_BOOTSTRAP_EXCHANGE_H

#include "plugin/bootstrap/mesh.h"

struct anvil_offer {
	const void *data;
	size_t bytes;
	const int *fds;
	size_t nfds;
};

int anvil_exchange_allgather(struct anvil_mesh *mesh, const char *step, int status, const void *mine, void *all,
			     size_t bytes);
int anvil_exchange_share(struct anvil_mesh *mesh, const char *step, const struct anvil_offer *offer,
			 anvil_offer_fn take, void *arg);

#endif
