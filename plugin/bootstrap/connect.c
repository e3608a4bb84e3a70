/* Making a mesh's connections: in the tree each rank dials the lower ones, and admits the higher. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "plugin/bootstrap/mesh.h"

/* After accept() has failed, the caller is still there, and a poll would return at once. */
#define ADMIT_PAUSE (100 * ANVIL_MS)

static void open_neighbour(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour, int fd)
{
	neighbour->state = ANVIL_NEIGHBOUR_OPEN;
	anvil_lifeline_hold(&neighbour->channel.socket, fd);
	anvil_channel_flush(&neighbour->channel);
	if (neighbour->peer.relation == ANVIL_RING)
		anvil_mesh_brief(mesh, neighbour);
}

static void fail_socket(struct anvil_mesh *mesh, int err)
{
	anvil_mesh_break(mesh, err, "rank %d cannot open a connection: %s. Check the limit on open files (ulimit -n).",
			 mesh->rank, strerror(-err));
}

struct anvil_hello anvil_mesh_hello(const struct anvil_mesh *mesh, int peer, enum anvil_purpose purpose)
{
	struct anvil_hello hello = {
		.job = mesh->job, .rank = (uint32_t)mesh->rank, .version = ANVIL_WIRE_VERSION, .purpose = purpose};
	memcpy(hello.secret, mesh->handles[peer].secret, sizeof(hello.secret));
	return hello;
}

static struct anvil_neighbour *awaited_neighbour(struct anvil_mesh *mesh, uint32_t rank)
{
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (neighbour->state == ANVIL_NEIGHBOUR_AWAITED && (uint32_t)neighbour->peer.rank == rank)
			return neighbour;
	}
	return NULL;
}

static void take_caller(struct anvil_mesh *mesh, const struct anvil_hello *hello, int fd)
{
	bool of_this_job = hello->version == ANVIL_WIRE_VERSION && hello->job == mesh->job &&
			   hello->rank < (uint32_t)mesh->nranks && hello->rank != (uint32_t)mesh->rank;
	struct anvil_neighbour *neighbour = NULL;
	if (hello->purpose == ANVIL_FOR_TREE) {
		neighbour = awaited_neighbour(mesh, hello->rank);
		if (!(of_this_job && neighbour) && mesh->connecting)
			anvil_mesh_break(
				mesh, -EPROTO,
				"ranks %u and %d disagree about the job. Give all ranks the same handles in the same "
				"order, and each its own rank.",
				hello->rank, mesh->rank);
	} else if (of_this_job && hello->purpose == ANVIL_FOR_RING) {
		neighbour = anvil_ring_add(mesh, (int)hello->rank);
	} else if (of_this_job && hello->purpose == ANVIL_FOR_NOTICE) {
		bool done = !mesh->take_notice || mesh->take_notice(mesh->notice_arg, (int)hello->rank, hello->notice);
		const char answer = done ? ANVIL_ANSWER_DONE : ANVIL_ANSWER_BUSY;
		send(fd, &answer, 1, MSG_NOSIGNAL);
	}
	if (!neighbour) {
		close(fd);
		return;
	}
	neighbour->answered = true;
	open_neighbour(mesh, neighbour, fd);
}

void anvil_mesh_admit(struct anvil_mesh *mesh)
{
	struct anvil_hello hello;
	int fd;
	while ((fd = anvil_listener_admit(mesh->listener, mesh->rank, &hello)) >= 0)
		take_caller(mesh, &hello, fd);
	if (fd == -EAGAIN)
		return;
	fail_socket(mesh, fd);
	/* The caller may be waiting for an answer. */
	if (!mesh->connecting)
		anvil_news_fail(mesh->news, fd, mesh->failure.message);
	/* Go on after one failure, so that the callers may hear of it. */
	if (mesh->socket_error)
		mesh->admit_at = anvil_now() + ADMIT_PAUSE;
	mesh->socket_error = fd;
}

int anvil_mesh_dial(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour)
{
	const struct anvil_tree_edge *peer = &neighbour->peer;
	struct anvil_hello hello =
		anvil_mesh_hello(mesh, peer->rank, peer->relation == ANVIL_RING ? ANVIL_FOR_RING : ANVIL_FOR_TREE);
	struct anvil_frame *frame = anvil_frame_create(ANVIL_FRAME_HELLO, 0, &hello, sizeof(hello));
	int err = frame ? anvil_channel_send(&neighbour->channel, frame) : -ENOMEM;
	anvil_frame_release(frame);
	int fd = err ? err
		     : anvil_listener_dial(mesh->listener, &mesh->handles[peer->rank], peer->same_host, mesh->rank);
	if (fd < 0) {
		anvil_mesh_disconnect(neighbour, ANVIL_NEIGHBOUR_LOST, fd);
		return fd;
	}
	open_neighbour(mesh, neighbour, fd);
	return 0;
}

static void dial_parent(struct anvil_mesh *mesh, struct anvil_neighbour *parent)
{
	int err = anvil_mesh_dial(mesh, parent);
	if (err == -EMFILE || err == -ENFILE || err == -ENOBUFS || err == -ENOMEM) {
		/* Once more, so that the peer may hear of the failure rather than time out. */
		mesh->socket_error = err;
		anvil_mesh_dial(mesh, parent);
	}
}

int anvil_mesh_open(struct anvil_mesh *mesh, struct anvil_listener *listener)
{
	mesh->listener = listener;
	mesh->connecting = true;
	mesh->timeout = listener->timeout;
	mesh->job = anvil_hash(ANVIL_HASH_SEED, mesh->handles, sizeof(*mesh->handles) * (size_t)mesh->nranks);
	mesh->news = anvil_news_create(mesh->rank, mesh->nranks);
	struct anvil_tree_edge edges[ANVIL_MAX_NEIGHBOURS];
	int count = mesh->news ? anvil_tree_neighbours(mesh->handles, mesh->nranks, mesh->rank, edges) : -ENOMEM;
	if (count < 0)
		return anvil_fail(count, "rank %d: no host memory to connect.", mesh->rank);
	for (int i = 0; i < count; i++) {
		struct anvil_neighbour *neighbour = &mesh->neighbours[mesh->n_neighbours++];
		*neighbour = (struct anvil_neighbour){.peer = edges[i], .answered = true, .channel.socket.fd = -1};
		if (neighbour->peer.relation == ANVIL_PARENT)
			dial_parent(mesh, neighbour);
	}
	if (mesh->socket_error)
		fail_socket(mesh, mesh->socket_error);
	return 0;
}

static bool is_connecting(struct anvil_mesh *mesh)
{
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (neighbour->state == ANVIL_NEIGHBOUR_AWAITED ? !mesh->admit_at : neighbour->channel.outgoing != NULL)
			return true;
	}
	return false;
}

void anvil_mesh_end_connect(struct anvil_mesh *mesh, bool succeeded)
{
	if (succeeded) {
		mesh->connecting = false;
		mesh->timeout = mesh->listener->rank_timeout;
		anvil_listener_keep(mesh->listener, anvil_tree_spans_hosts(mesh->handles, mesh->nranks));
		return;
	}
	/* A neighbour that found nobody here would blame this rank instead of learning the cause. */
	while (is_connecting(mesh) && !anvil_waiter_timed_out(&mesh->waiter))
		anvil_mesh_serve(mesh, anvil_waiter_max_pause(&mesh->waiter));
	anvil_listener_drop_callers(mesh->listener);
}
