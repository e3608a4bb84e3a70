/*
 * The tree falls apart as ranks leave. So each rank also keeps a connection to the nearest rank before it that is still
 * there, and the first to the last. That ring holds the survivors together, and leads round a rank that is stopped.
 */
#include "plugin/bootstrap/mesh.h"

#define REDIAL_PAUSE (50 * ANVIL_MS)
#define MAX_DIALS 5

static bool has_gone(struct anvil_mesh *mesh, int rank)
{
	return anvil_news_fate(mesh->news, rank) != ANVIL_ALIVE && anvil_news_bulletin(mesh->news, rank).marks;
}

/* The mesh's own rank if there is no other. */
static int predecessor(struct anvil_mesh *mesh)
{
	int rank = mesh->rank;
	do
		rank = (rank + mesh->nranks - 1) % mesh->nranks;
	while (rank != mesh->rank && has_gone(mesh, rank));
	return rank;
}

static bool needs_connection(struct anvil_mesh *mesh, int peer)
{
	bool has_parent = false;
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (neighbour->state != ANVIL_NEIGHBOUR_OPEN)
			continue;
		if (neighbour->peer.rank == peer)
			return false;
		has_parent |= neighbour->peer.relation == ANVIL_PARENT && !has_gone(mesh, neighbour->peer.rank);
	}
	/* Threads of one process are stopped together, so they need only stay connected, and save the descriptors. */
	if (anvil_tree_locality(mesh->handles, mesh->rank, peer) == ANVIL_SAME_PROCESS)
		return peer < mesh->rank && !has_parent;
	return true;
}

struct anvil_neighbour *anvil_ring_add(struct anvil_mesh *mesh, int rank)
{
	struct anvil_neighbour *place = NULL;
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (neighbour->peer.relation == ANVIL_RING &&
		    (neighbour->state != ANVIL_NEIGHBOUR_OPEN || has_gone(mesh, neighbour->peer.rank)))
			place = neighbour;
	}
	if (place)
		anvil_channel_close(&place->channel);
	else if (mesh->n_neighbours < ANVIL_MAX_CONNECTIONS)
		place = &mesh->neighbours[mesh->n_neighbours++];
	else
		return NULL;
	bool same_host = anvil_tree_locality(mesh->handles, mesh->rank, rank) != ANVIL_OTHER_HOST;
	*place = (struct anvil_neighbour){
		.peer = {rank, ANVIL_RING, same_host}, .state = ANVIL_NEIGHBOUR_CLOSED, .channel.socket.fd = -1};
	return place;
}

void anvil_ring_missed(struct anvil_mesh *mesh, int rank, int err)
{
	mesh->redial_at = anvil_now() + REDIAL_PAUSE;
	/* Those are this rank's own troubles. */
	if (err == -EMFILE || err == -ENFILE || err == -ENOMEM || err == -ENOBUFS || err == -EAGAIN ||
	    err == -EADDRNOTAVAIL)
		return;
	mesh->missed_dials = rank == mesh->missed_rank ? mesh->missed_dials + 1 : 1;
	mesh->missed_rank = rank;
	if (err != -ECONNREFUSED && mesh->missed_dials < MAX_DIALS)
		return;
	bool host_answers = err == -ECONNREFUSED || err == -ECONNRESET || err == -EPIPE;
	anvil_news_mark(mesh->news, rank, host_answers ? ANVIL_MARK_LEFT : ANVIL_MARK_LOST);
	mesh->redial_at = 0;
}

void anvil_ring_mend(struct anvil_mesh *mesh)
{
	if (mesh->redial_at && anvil_now() < mesh->redial_at)
		return;
	mesh->redial_at = 0;
	for (int peer = predecessor(mesh); !mesh->redial_at && peer != mesh->rank && needs_connection(mesh, peer);
	     peer = predecessor(mesh)) {
		struct anvil_neighbour *neighbour = anvil_ring_add(mesh, peer);
		int err = neighbour ? anvil_mesh_dial(mesh, neighbour) : -EAGAIN;
		if (err)
			anvil_ring_missed(mesh, peer, err);
	}
}
