#include "plugin/bootstrap/bootstrap.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "abi/context.h"
#include "plugin/bootstrap/exchange.h"
#include "plugin/bootstrap/shortage.h"
#include "plugin/util/fault.h"

struct anvil_bootstrap {
	pthread_mutex_t lock; /* held throughout an exchange */
	struct anvil_mesh mesh;
	struct anvil_handle handles[];
};

static int read_handle(const void *bytes, int rank, int peer, struct anvil_handle *out)
{
	int err = bytes ? anvil_handle_parse(bytes, out) : -EINVAL;
	if (err == -EPROTO)
		return anvil_fail(err,
				  "rank %d: rank %d speaks wire version %u, and this rank version %u. Install the same "
				  "gin-anvil on all hosts.",
				  rank, peer, out->version, ANVIL_WIRE_VERSION);
	if (err)
		return anvil_fail(err,
				  "rank %d: the handle of rank %d is malformed. Check that every rank loads gin-anvil, "
				  "and that all %d bytes of each handle arrive.",
				  rank, peer, ANVIL_HANDLE_BYTES);
	return 0;
}

/* All ranks see the same handles, so all refuse alike. */
static int check_addresses(const struct anvil_handle *handles, int nranks, int rank)
{
	bool spans_hosts = false;
	for (int peer = 0; peer < nranks; peer++)
		spans_hosts |= anvil_tree_locality(handles, rank, peer) == ANVIL_OTHER_HOST;
	for (int peer = 0; spans_hosts && peer < nranks; peer++)
		if (!handles[peer].ip_version)
			return anvil_fail(-ENETUNREACH,
					  "rank %d: the job spans hosts, but rank %d on %s has no usable network "
					  "interface. Check NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY there.",
					  rank, peer, handles[peer].host_name);
	return 0;
}

static int read_handles(const struct anvil_listener *listener, void *const handles[], int nranks, int rank,
			struct anvil_handle *out)
{
	for (int peer = 0; peer < nranks; peer++) {
		int err = read_handle(handles[peer], rank, peer, &out[peer]);
		if (err)
			return err;
	}
	if (memcmp(&out[rank], &listener->handle, sizeof(*out)) != 0)
		return anvil_fail(-EINVAL, "rank %d: handle %d is not this listener's. Pass the handles in rank order.",
				  rank, rank);
	return check_addresses(out, nranks, rank);
}

static int meet(struct anvil_bootstrap *bootstrap, struct anvil_listener *listener, int nranks, int rank)
{
	struct anvil_mesh *mesh = &bootstrap->mesh;
	int err = anvil_mesh_open(mesh, listener, bootstrap->handles, nranks, rank);
	if (err)
		return err;
	if (anvil_fault("exchange", rank))
		err = anvil_fail(-EIO, "rank %d: the exchange between ranks failed in connect.", rank);
	err = anvil_exchange_allgather(mesh, "connect", err, NULL, NULL, 0);
	anvil_mesh_stop_admitting(mesh);
	return err;
}

int anvil_bootstrap_connect(struct anvil_listener *listener, void *const handles[], int nranks, int rank,
			    struct anvil_bootstrap **out)
{
	if (nranks < 1 || nranks > ANVIL_MAX_RANKS)
		return anvil_fail(-EINVAL, "cannot connect %d ranks; a job has from 1 to %d.", nranks, ANVIL_MAX_RANKS);
	if (rank < 0 || rank >= nranks)
		return anvil_fail(-EINVAL, "rank %d is not one of %d ranks.", rank, nranks);
	if (!listener || !handles)
		return anvil_fail(-EINVAL, "rank %d: connect needs a listener and the handles of all ranks.", rank);
	struct anvil_bootstrap *bootstrap =
		anvil_realloc_retrying(NULL, sizeof(*bootstrap) + sizeof(struct anvil_handle) * (size_t)nranks);
	if (!bootstrap)
		return anvil_fail(-ENOMEM, "rank %d: no host memory for the handles of %d ranks.", rank, nranks);
	memset(bootstrap, 0, sizeof(*bootstrap));
	pthread_mutex_init(&bootstrap->lock, NULL);

	int err = read_handles(listener, handles, nranks, rank, bootstrap->handles);
	if (!err)
		err = meet(bootstrap, listener, nranks, rank);
	if (err) {
		anvil_bootstrap_close(bootstrap);
		return err;
	}
	*out = bootstrap;
	return 0;
}

void anvil_bootstrap_close(struct anvil_bootstrap *bootstrap)
{
	if (!bootstrap)
		return;
	anvil_mesh_close(&bootstrap->mesh);
	pthread_mutex_destroy(&bootstrap->lock);
	free(bootstrap);
}

enum anvil_locality anvil_bootstrap_locality(const struct anvil_bootstrap *bootstrap, int peer)
{
	return anvil_tree_locality(bootstrap->handles, bootstrap->mesh.rank, peer);
}

/* The name stays when NCCL_HOSTID or a network namespace splits a machine. */
bool anvil_bootstrap_same_machine(const struct anvil_bootstrap *bootstrap, int peer)
{
	const struct anvil_handle *ours = &bootstrap->handles[bootstrap->mesh.rank],
				  *theirs = &bootstrap->handles[peer];
	return ours->host == theirs->host || !strncmp(ours->host_name, theirs->host_name, sizeof(ours->host_name));
}

const unsigned char *anvil_bootstrap_secret(const struct anvil_bootstrap *bootstrap)
{
	return bootstrap->handles[0].secret;
}

int anvil_bootstrap_allgather(struct anvil_bootstrap *bootstrap, const char *step, int status, const void *mine,
			      void *all, size_t bytes)
{
	pthread_mutex_lock(&bootstrap->lock);
	int err = anvil_exchange_allgather(&bootstrap->mesh, step, status, mine, all, bytes);
	pthread_mutex_unlock(&bootstrap->lock);
	return err;
}

int anvil_bootstrap_share(struct anvil_bootstrap *bootstrap, const char *step, const void *data, size_t bytes,
			  const int *fds, size_t nfds, anvil_offer_fn take, void *arg)
{
	const struct anvil_offer offer = {data, bytes, fds, nfds};
	pthread_mutex_lock(&bootstrap->lock);
	int err = anvil_exchange_share(&bootstrap->mesh, step, &offer, take, arg);
	pthread_mutex_unlock(&bootstrap->lock);
	return err;
}

int anvil_bootstrap_dead_peer(struct anvil_bootstrap *bootstrap)
{
	/* An exchange that holds the lock is serving the connections itself. */
	if (!pthread_mutex_trylock(&bootstrap->lock)) {
		anvil_mesh_serve(&bootstrap->mesh, 0);
		pthread_mutex_unlock(&bootstrap->lock);
	}
	return bootstrap->mesh.dead;
}

bool anvil_bootstrap_has_left(struct anvil_bootstrap *bootstrap, int peer)
{
	anvil_for_each_neighbour(neighbour, &bootstrap->mesh) if (neighbour->peer.rank == peer) return neighbour->left;
	return false;
}
