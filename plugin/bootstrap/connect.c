/* Making a mesh's connections: each rank dials the lower ones, and admits the higher. */
#include <string.h>
#include <unistd.h>

#include "plugin/bootstrap/mesh.h"
#include "plugin/util/system.h"

static void open_neighbour(struct anvil_neighbour *neighbour, int fd)
{
	neighbour->state = ANVIL_NEIGHBOUR_OPEN;
	anvil_lifeline_hold(&neighbour->channel.socket, fd);
	anvil_channel_flush(&neighbour->channel);
}

static void fail_socket(struct anvil_mesh *mesh, int err)
{
	anvil_mesh_break(mesh, err, "rank %d cannot open a connection: %s. Check the limit on open files (ulimit -n).",
			 mesh->rank, strerror(-err));
}

static void forget_listener(struct anvil_mesh *mesh)
{
	if (mesh->listener)
		anvil_listener_drop_callers(mesh->listener);
	mesh->listener = NULL;
}

void anvil_mesh_admit(struct anvil_mesh *mesh)
{
	struct anvil_hello hello;
	int fd;
	while ((fd = anvil_listener_admit(mesh->listener, mesh->rank, &hello)) >= 0) {
		bool expected = hello.version == ANVIL_WIRE_VERSION && hello.job == mesh->job;
		anvil_for_each_neighbour(neighbour, mesh) if (fd >= 0 && neighbour->state == ANVIL_NEIGHBOUR_AWAITED &&
							      (uint32_t)neighbour->peer.rank == hello.rank)
		{
			open_neighbour(neighbour, fd);
			fd = -1;
		}
		if (!expected || fd >= 0)
			anvil_mesh_break(
				mesh, -EPROTO,
				"ranks %u and %d disagree about the job. Give all ranks the same handles in the same "
				"order, and each its own rank.",
				hello.rank, mesh->rank);
		if (fd >= 0)
			close(fd);
	}
	if (fd == -EAGAIN)
		return;
	/* Go on after one failure, so that the callers may hear of it. */
	fail_socket(mesh, fd);
	if (mesh->socket_error)
		forget_listener(mesh);
	mesh->socket_error = fd;
}

bool anvil_mesh_awaits_callers(struct anvil_mesh *mesh)
{
	anvil_for_each_neighbour(neighbour,
				 mesh) if (neighbour->state == ANVIL_NEIGHBOUR_AWAITED) return mesh->listener != NULL;
	return false;
}

static int dial(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour)
{
	const struct anvil_handle *peer = &mesh->handles[neighbour->peer.rank];
	struct anvil_hello hello = {.job = mesh->job, .rank = (uint32_t)mesh->rank, .version = ANVIL_WIRE_VERSION};
	memcpy(hello.secret, peer->secret, sizeof(hello.secret));
	struct anvil_frame *frame = anvil_frame_create(ANVIL_FRAME_HELLO, 0, &hello, sizeof(hello));
	int err = frame ? anvil_channel_send(&neighbour->channel, frame) : -ENOMEM;
	anvil_frame_release(frame);
	if (err)
		return err;

	int fd = anvil_listener_dial(mesh->listener, peer, neighbour->peer.same_host, mesh->rank);
	if (fd == -EMFILE || fd == -ENFILE || fd == -ENOBUFS || fd == -ENOMEM) {
		/* Once more, so that the peer may hear of the failure rather than time out. */
		mesh->socket_error = fd;
		fd = anvil_listener_dial(mesh->listener, peer, neighbour->peer.same_host, mesh->rank);
	}
	if (fd < 0)
		anvil_mesh_disconnect(neighbour, ANVIL_NEIGHBOUR_LOST, fd);
	else
		open_neighbour(neighbour, fd);
	return 0;
}

int anvil_mesh_open(struct anvil_mesh *mesh, struct anvil_listener *listener, const struct anvil_handle *handles,
		    int nranks, int rank)
{
	*mesh = (struct anvil_mesh){.rank = rank,
				    .nranks = nranks,
				    .handles = handles,
				    .timeout = listener->timeout,
				    .listener = listener,
				    .job = anvil_hash(ANVIL_HASH_SEED, handles, sizeof(*handles) * (size_t)nranks),
				    .dead = -1};
	struct anvil_tree_edge neighbours[ANVIL_MAX_NEIGHBOURS];
	int count = anvil_tree_neighbours(handles, nranks, rank, neighbours);
	int err = ANVIL_MIN(count, 0);
	for (int i = 0; !err && i < count; i++) {
		struct anvil_neighbour *neighbour = &mesh->neighbours[mesh->n_neighbours++];
		neighbour->peer = neighbours[i];
		neighbour->channel.socket.fd = -1;
		if (neighbour->peer.rank < rank)
			err = dial(mesh, neighbour);
	}
	if (err)
		return anvil_fail(err, "rank %d: no host memory to connect.", rank);
	if (mesh->socket_error)
		fail_socket(mesh, mesh->socket_error);
	return 0;
}

static bool is_dialling(struct anvil_mesh *mesh)
{
	anvil_for_each_neighbour(neighbour, mesh) if (neighbour->state == ANVIL_NEIGHBOUR_OPEN &&
						      neighbour->channel.outgoing) return true;
	return false;
}

void anvil_mesh_stop_admitting(struct anvil_mesh *mesh)
{
	/* After a failure, a neighbour that found nobody here would blame this rank instead of learning the cause. */
	for (uint64_t now;
	     (anvil_mesh_awaits_callers(mesh) || is_dialling(mesh)) && (now = anvil_now()) < mesh->deadline;)
		anvil_mesh_serve(mesh, mesh->deadline - now);
	forget_listener(mesh);
}
