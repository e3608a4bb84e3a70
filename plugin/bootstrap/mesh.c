#include "plugin/bootstrap/mesh.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "plugin/util/system.h"

#define TIMEOUT_ADVICE "Check that it makes the same calls, or raise " ANVIL_SETTING_PREFIX "TIMEOUT."

static bool reachable(const struct anvil_neighbour *neighbour)
{
	return neighbour->state == ANVIL_NEIGHBOUR_OPEN || neighbour->state == ANVIL_NEIGHBOUR_AWAITED;
}

/* News that is lost for want of memory leaves the peers to their own timeouts. */
static void tell_neighbours(struct anvil_mesh *mesh, enum anvil_frame_type type, uint64_t round,
			    const struct anvil_report *report)
{
	struct anvil_frame *frame = anvil_frame_create(type, round, report, report ? sizeof(*report) : 0);
	anvil_for_each_neighbour(neighbour, mesh) if (frame && reachable(neighbour))
		anvil_channel_send(&neighbour->channel, frame);
	anvil_frame_release(frame);
}

/* A failure names its round, because it may overtake the good end of the round before. */
static void spread_failure(struct anvil_mesh *mesh, uint64_t round, const struct anvil_report *failure)
{
	if (mesh->failure.status && mesh->failed_round <= round)
		return;
	mesh->failure = *failure;
	mesh->failed_round = round;
	tell_neighbours(mesh, ANVIL_FRAME_ABORT, round, failure);
}

static void vbreak_mesh(struct anvil_mesh *mesh, int err, const char *format, va_list args)
{
	struct anvil_report failure = {.status = err, .rank = (uint32_t)mesh->rank};
	vsnprintf(failure.message, sizeof(failure.message), format, args);
	spread_failure(mesh, mesh->round, &failure);
}

void anvil_mesh_break(struct anvil_mesh *mesh, int err, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	vbreak_mesh(mesh, err, format, args);
	va_end(args);
}

static int log_failure(const struct anvil_mesh *mesh)
{
	return anvil_fail(mesh->failure.status, "rank %d: %s failed: %s", mesh->rank, mesh->step,
			  mesh->failure.message);
}

int anvil_mesh_abort(struct anvil_mesh *mesh, int err, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	vbreak_mesh(mesh, err, format, args);
	va_end(args);
	return log_failure(mesh);
}

const char *anvil_mesh_remedy(int err)
{
	if (err == -EMFILE)
		return "Raise the limit on open files (ulimit -n).";
	if (err == -ENOMEM)
		return "Free some host memory, or raise its limit (ulimit -v).";
	return "Install the same gin-anvil on all hosts, and make the same calls in the same order on all ranks.";
}

void anvil_mesh_report_death(struct anvil_mesh *mesh, int rank)
{
	if (mesh->dead >= 0)
		return;
	mesh->dead = rank;
	tell_neighbours(mesh, ANVIL_FRAME_DEATH, 0, &(struct anvil_report){.rank = (uint32_t)rank});
}

void anvil_mesh_disconnect(struct anvil_neighbour *neighbour, enum anvil_neighbour_state state, int err)
{
	neighbour->state = state;
	neighbour->error = err;
	anvil_channel_close(&neighbour->channel);
}

static int take_frame(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour, struct anvil_frame *frame)
{
	const struct anvil_mesh_frame_header *header = &frame->header;
	struct anvil_report report;
	if (header->type == ANVIL_FRAME_BYE || header->type == ANVIL_FRAME_LEFT) {
		neighbour->left = header->type == ANVIL_FRAME_LEFT;
		anvil_mesh_disconnect(neighbour, ANVIL_NEIGHBOUR_CLOSED, 0);
	} else if (header->type == ANVIL_FRAME_PROBE) {
		neighbour->probed = header->round;
		mesh->overdue = ANVIL_MAX(mesh->overdue, header->round);
	} else if (!anvil_report_parse(header, frame->body, mesh->nranks, &report)) {
		return -EPROTO;
	} else if (header->type == ANVIL_FRAME_ABORT) {
		spread_failure(mesh, header->round, &report);
	} else if (header->type == ANVIL_FRAME_DEATH) {
		anvil_mesh_report_death(mesh, (int)report.rank);
	} else {
		if (neighbour->inbox ||
		    neighbour->peer.relation != (header->type == ANVIL_FRAME_UP ? ANVIL_CHILD : ANVIL_PARENT))
			return -EPROTO;
		frame->references++;
		neighbour->inbox = frame;
		neighbour->report = report;
	}
	return 0;
}

static void say_goodbye(struct anvil_neighbour *neighbour, enum anvil_frame_type type)
{
	struct anvil_frame *frame = anvil_frame_create(type, 0, NULL, 0);
	if (frame)
		anvil_channel_send(&neighbour->channel, frame);
	anvil_frame_release(frame);
	/* Closing a socket with unread bytes resets it, which may discard the goodbye. */
	while (neighbour->channel.socket.fd >= 0 && !neighbour->error &&
	       !anvil_channel_receive(&neighbour->channel, &frame))
		anvil_frame_release(frame);
	anvil_mesh_disconnect(neighbour, ANVIL_NEIGHBOUR_CLOSED, 0);
}

static void read_neighbour(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour)
{
	int err = 0;
	while (!err && neighbour->state == ANVIL_NEIGHBOUR_OPEN) {
		struct anvil_frame *frame;
		err = anvil_channel_receive(&neighbour->channel, &frame);
		if (!err) {
			err = take_frame(mesh, neighbour, frame);
			anvil_frame_release(frame);
		}
	}
	if (err == -EPROTO || err == -ENOMEM || err == -EMFILE) {
		anvil_mesh_break(mesh, err, "rank %d cannot take a message from rank %d: %s. %s", mesh->rank,
				 neighbour->peer.rank, strerror(-err), anvil_mesh_remedy(err));
		neighbour->error = err;
		say_goodbye(neighbour, ANVIL_FRAME_BYE);
	} else if (err && err != -EAGAIN) {
		anvil_mesh_disconnect(neighbour, ANVIL_NEIGHBOUR_LOST, err);
		anvil_mesh_report_death(mesh, neighbour->peer.rank);
	}
}

void anvil_mesh_serve(struct anvil_mesh *mesh, uint64_t duration)
{
	struct pollfd polls[ANVIL_MAX_NEIGHBOURS + ANVIL_LISTENER_POLLS];
	size_t count = 0;
	anvil_for_each_neighbour(neighbour, mesh)
	{
		const struct anvil_channel *channel = &neighbour->channel;
		if (channel->throttled && channel->outgoing)
			duration = ANVIL_MIN(duration, ANVIL_MS);
		short events = channel->outgoing && !channel->throttled ? POLLIN | POLLOUT : POLLIN;
		polls[count++] = (struct pollfd){.fd = channel->socket.fd, .events = events};
	}
	bool admitting = anvil_mesh_awaits_callers(mesh);
	if (admitting)
		count += anvil_listener_polls(mesh->listener, polls + count);
	poll(polls, count, (int)((ANVIL_MIN(duration, ANVIL_SECOND) + ANVIL_MS - 1) / ANVIL_MS));

	anvil_for_each_neighbour(neighbour, mesh)
	{
		anvil_channel_flush(&neighbour->channel);
		if (polls[neighbour - mesh->neighbours].revents & ~POLLOUT)
			read_neighbour(mesh, neighbour);
	}
	if (admitting)
		anvil_mesh_admit(mesh);
}

static int fail_ended_neighbour(struct anvil_mesh *mesh, const struct anvil_neighbour *neighbour)
{
	const int peer = neighbour->peer.rank;
	const struct anvil_handle *handle = &mesh->handles[peer];
	if (neighbour->state == ANVIL_NEIGHBOUR_CLOSED)
		return anvil_mesh_abort(mesh, -ECONNRESET,
					"rank %d on %s closed its communicator without joining %s. See its log.", peer,
					handle->host_name, mesh->step);
	if (neighbour->peer.same_host || !mesh->listener)
		return anvil_mesh_abort(mesh, -ECONNRESET, "rank %d on %s is gone (%s). See its log.", peer,
					handle->host_name, strerror(-neighbour->error));
	char address[64];
	anvil_handle_describe(handle, address, sizeof(address));
	return anvil_mesh_abort(mesh, -ECONNRESET,
				"rank %d on %s cannot be reached at %s (%s). See its log, and check that "
				"NCCL_SOCKET_IFNAME names a network that all hosts share.",
				peer, handle->host_name, address, strerror(-neighbour->error));
}

int anvil_mesh_begin(struct anvil_mesh *mesh, const char *step, uint64_t round)
{
	mesh->step = step;
	mesh->round = round;
	mesh->deadline = anvil_now() + mesh->timeout;
	if (mesh->failure.status && mesh->failed_round <= round)
		return log_failure(mesh);
	int dead = mesh->dead;
	if (dead >= 0)
		return anvil_mesh_abort(mesh, -ECONNRESET, "rank %d on %s is gone. See its log.", dead,
					mesh->handles[dead].host_name);
	return 0;
}

/*
 * A silent neighbour may be absent, or be waiting for somebody else. So, one grace period before its deadline, a rank
 * probes its neighbours, and all who are in a round do likewise. Only the absent stay silent, and at the deadline
 * their neighbours name them to everybody. Returns when to look again.
 */
static uint64_t probe_if_overdue(struct anvil_mesh *mesh, uint64_t now, uint64_t grace)
{
	if (now + grace >= mesh->deadline)
		mesh->overdue = ANVIL_MAX(mesh->overdue, mesh->round);
	if (mesh->overdue < mesh->round)
		return mesh->deadline - grace;
	mesh->deadline = ANVIL_MIN(mesh->deadline, now + grace);
	if (mesh->probed < mesh->overdue) {
		mesh->probed = mesh->overdue;
		tell_neighbours(mesh, ANVIL_FRAME_PROBE, mesh->probed, NULL);
	}
	return now < mesh->deadline ? mesh->deadline : mesh->deadline + grace;
}

static int fail_late_neighbour(struct anvil_mesh *mesh, const struct anvil_neighbour *neighbour, const char *what)
{
	return anvil_mesh_abort(mesh, -ETIMEDOUT, "rank %d on %s did not %s %s within %g s. " TIMEOUT_ADVICE,
				neighbour->peer.rank, mesh->handles[neighbour->peer.rank].host_name, what, mesh->step,
				(double)mesh->timeout / ANVIL_SECOND);
}

int anvil_mesh_wait(struct anvil_mesh *mesh, anvil_pending_fn pending, bool host_only)
{
	const uint64_t grace = ANVIL_MIN(mesh->timeout / 2, ANVIL_SECOND);
	/* The time is taken before the connections are served, so that being descheduled never makes a peer look late.
	 */
	for (uint64_t served = 0;;) {
		const struct anvil_neighbour *slow = NULL, *silent = NULL, *ended = NULL;
		anvil_for_each_neighbour(neighbour, mesh)
		{
			if (!pending(neighbour, host_only))
				continue;
			slow = neighbour;
			if (!reachable(neighbour))
				ended = neighbour;
			else if (neighbour->probed < mesh->round)
				silent = neighbour;
		}
		if (!slow)
			return 0;
		if (mesh->failure.status && mesh->failed_round <= mesh->round)
			return log_failure(mesh);
		if (ended)
			return fail_ended_neighbour(mesh, ended);
		if (silent && served >= mesh->deadline)
			return fail_late_neighbour(mesh, silent, "join");
		if (served >= mesh->deadline + grace)
			return fail_late_neighbour(mesh, slow, "finish");

		uint64_t now = anvil_now();
		uint64_t until = probe_if_overdue(mesh, now, grace);
		bool judging = silent && now >= mesh->deadline;
		anvil_mesh_serve(mesh, until > now && !judging ? until - now : 0);
		served = now;
	}
}

void anvil_mesh_close(struct anvil_mesh *mesh)
{
	anvil_for_each_neighbour(neighbour, mesh)
	{
		say_goodbye(neighbour, ANVIL_FRAME_LEFT);
		anvil_frame_release(neighbour->inbox);
	}
}
