#include "plugin/bootstrap/mesh.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define RETRY_PAUSE (50 * ANVIL_MS)

static bool send_new(struct anvil_neighbour *neighbour, struct anvil_frame *frame)
{
	bool sent = frame && !anvil_channel_send(&neighbour->channel, frame);
	anvil_frame_release(frame);
	return sent;
}

static void send_failure(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour)
{
	send_new(neighbour,
		 anvil_frame_create(ANVIL_FRAME_ABORT, mesh->failed_round, &mesh->failure, sizeof(mesh->failure)));
}

static void send_news(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour)
{
	uint64_t edition = neighbour->edition_sent;
	neighbour->news_unread = send_new(neighbour, anvil_news_pack(mesh->news, &edition));
	if (neighbour->news_unread)
		neighbour->edition_sent = edition;
}

static bool news_due(const struct anvil_mesh *mesh, const struct anvil_neighbour *neighbour)
{
	return neighbour->state == ANVIL_NEIGHBOUR_OPEN && !neighbour->news_unread &&
	       neighbour->edition_sent != anvil_news_edition(mesh->news);
}

void anvil_mesh_brief(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour)
{
	if (mesh->failure.status)
		send_failure(mesh, neighbour);
	send_news(mesh, neighbour);
}

/* A failure names its round, because it may overtake the good end of the round before. The first cause stays. */
static void spread_failure(struct anvil_mesh *mesh, uint64_t round, const struct anvil_report *failure)
{
	if (anvil_mesh_round_fails(mesh, round))
		return;
	if (!mesh->failure.status)
		mesh->failure = *failure;
	mesh->failed_round = round;
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (neighbour->state == ANVIL_NEIGHBOUR_OPEN || neighbour->state == ANVIL_NEIGHBOUR_AWAITED)
			send_failure(mesh, neighbour);
	}
}

void anvil_mesh_break(struct anvil_mesh *mesh, int err, const char *format, ...)
{
	struct anvil_report failure = {.status = err, .rank = (uint32_t)mesh->rank};
	va_list args;
	va_start(args, format);
	vsnprintf(failure.message, sizeof(failure.message), format, args);
	va_end(args);
	/* Between rounds, the last one may still be ending well elsewhere. */
	spread_failure(mesh, mesh->step || mesh->connecting ? mesh->round : mesh->round + 1, &failure);
}

/* A rank can have finished only the rounds to which this one has contributed. */
void anvil_mesh_heed_departures(struct anvil_mesh *mesh)
{
	struct anvil_departures gone = anvil_news_departures(mesh->news);
	/* All the others may have contributed to the next round already, and then only this rank can end it. */
	const enum anvil_fate own = anvil_news_fate(mesh->news, mesh->rank);
	if (!gone.count && (own == ANVIL_ABORTED || own == ANVIL_FAILED))
		gone = (struct anvil_departures){.count = 1, .rank = mesh->rank, .fate = own};
	if (!gone.count || mesh->connecting || anvil_mesh_round_fails(mesh, mesh->contributed + 1))
		return;
	struct anvil_report failure = {.status = gone.fate == ANVIL_ABORTED ? -ECANCELED : -ECONNRESET};
	struct anvil_report cause = anvil_news_failure(mesh->news);
	if (gone.fate == ANVIL_FAILED) {
		failure.status = cause.status;
		gone.rank = (int)cause.rank;
	}
	snprintf(failure.message, sizeof(failure.message), "rank %d on %s %s. %.360s", gone.rank,
		 mesh->handles[gone.rank].host_name, anvil_fate_words(gone.fate),
		 gone.fate == ANVIL_FAILED ? cause.message : "See its log.");
	spread_failure(mesh, mesh->contributed + 1, &failure);
}

const char *anvil_mesh_remedy(int err)
{
	if (err == -EMFILE)
		return "Raise the limit on open files (ulimit -n).";
	if (err == -ENOMEM)
		return "Free some host memory, or raise its limit (ulimit -v).";
	return "Install the same gin-anvil on all hosts, and make the same calls in the same order on all ranks.";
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
	neighbour->answered = true;
	if (header->type == ANVIL_FRAME_BYE) {
		anvil_mesh_disconnect(neighbour, ANVIL_NEIGHBOUR_CLOSED, 0);
	} else if (header->type == ANVIL_FRAME_READ) {
		neighbour->news_unread = false;
	} else if (!anvil_report_parse(header, frame->body, mesh->nranks, &report)) {
		return -EPROTO;
	} else if (header->type == ANVIL_FRAME_ABORT) {
		spread_failure(mesh, header->round, &report);
	} else if (header->type == ANVIL_FRAME_NEWS) {
		if (!anvil_news_unpack(mesh->news, frame, &report))
			return -EPROTO;
		if (!send_new(neighbour, anvil_frame_create(ANVIL_FRAME_READ, 0, NULL, 0)))
			return -ENOMEM;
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

static void say_goodbye(struct anvil_neighbour *neighbour)
{
	struct anvil_frame *frame;
	send_new(neighbour, anvil_frame_create(ANVIL_FRAME_BYE, 0, NULL, 0));
	/* Closing a socket with unread bytes resets it, which may discard the goodbye. */
	while (neighbour->channel.socket.fd >= 0 && !neighbour->error &&
	       !anvil_channel_receive(&neighbour->channel, &frame))
		anvil_frame_release(frame);
	anvil_mesh_disconnect(neighbour, ANVIL_NEIGHBOUR_CLOSED, 0);
}

static void lose_neighbour(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour, int err)
{
	const int peer = neighbour->peer.rank, send_error = neighbour->channel.send_error;
	if (neighbour->answered)
		anvil_news_mark(mesh->news, peer, ANVIL_MARK_LOST);
	else
		anvil_ring_missed(mesh, peer, send_error ? send_error : err);
	anvil_mesh_disconnect(neighbour, ANVIL_NEIGHBOUR_LOST, err);
}

static void read_neighbour(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour)
{
	int err = 0, peer = neighbour->peer.rank;
	while (!err && neighbour->state == ANVIL_NEIGHBOUR_OPEN) {
		struct anvil_frame *frame;
		err = anvil_channel_receive(&neighbour->channel, &frame);
		if (!err) {
			err = take_frame(mesh, neighbour, frame);
			anvil_frame_release(frame);
		}
	}
	if (err == -EPROTO || err == -ENOMEM || err == -EMFILE) {
		anvil_mesh_break(mesh, err, "rank %d cannot take a message from rank %d: %s. %s", mesh->rank, peer,
				 strerror(-err), anvil_mesh_remedy(err));
		neighbour->error = err;
		say_goodbye(neighbour);
	} else if (err && err != -EAGAIN) {
		lose_neighbour(mesh, neighbour, err);
	}
}

static bool is_on_network(const struct anvil_neighbour *neighbour)
{
	return neighbour->channel.socket.fd >= 0 && !neighbour->peer.same_host;
}

size_t anvil_mesh_polls(struct anvil_mesh *mesh, struct pollfd *out, uint64_t *duration)
{
	size_t count = 0;
	if (!mesh->listener)
		return 0;
	if (mesh->admit_at || mesh->redial_at)
		*duration = ANVIL_MIN(*duration, RETRY_PAUSE);
	anvil_for_each_neighbour(neighbour, mesh)
	{
		const struct anvil_channel *channel = &neighbour->channel;
		if ((channel->throttled && channel->outgoing) || news_due(mesh, neighbour))
			*duration = ANVIL_MIN(*duration, ANVIL_MS);
		if (is_on_network(neighbour))
			*duration = ANVIL_MIN(*duration, anvil_keepalive_interval(mesh->listener->timeout));
		short events = channel->outgoing && !channel->throttled ? POLLIN | POLLOUT : POLLIN;
		if (channel->socket.fd >= 0)
			out[count++] = (struct pollfd){.fd = channel->socket.fd, .events = events};
	}
	return mesh->admit_at ? count : count + anvil_listener_polls(mesh->listener, out + count);
}

void anvil_mesh_serve(struct anvil_mesh *mesh, uint64_t duration)
{
	if (!mesh->listener)
		return;
	struct pollfd polls[ANVIL_MESH_POLLS], *next = polls;
	size_t count = anvil_mesh_polls(mesh, polls, &duration);
	poll(polls, count, (int)((ANVIL_MIN(duration, ANVIL_SECOND) + ANVIL_MS - 1) / ANVIL_MS));

	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (neighbour->channel.socket.fd < 0)
			continue;
		anvil_channel_flush(&neighbour->channel);
		if (next++->revents & ~POLLOUT)
			read_neighbour(mesh, neighbour);
		else if (is_on_network(neighbour) &&
			 anvil_keepalive_expired(&neighbour->keepalive, neighbour->channel.socket.fd,
						 mesh->listener->timeout))
			lose_neighbour(mesh, neighbour, -ETIMEDOUT);
	}
	bool called = false;
	for (; next < polls + count; next++)
		called |= next->revents != 0;
	if (called)
		anvil_mesh_admit(mesh);
	else if (mesh->admit_at && anvil_now() >= mesh->admit_at)
		mesh->admit_at = 0;

	if (!mesh->connecting)
		anvil_ring_mend(mesh);
	anvil_news_answer(mesh->news, mesh->step ? ANVIL_AMID_ROUND : mesh->round);
	anvil_mesh_heed_departures(mesh);
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (news_due(mesh, neighbour))
			send_news(mesh, neighbour);
	}
}

void anvil_mesh_close(struct anvil_mesh *mesh)
{
	if (!mesh->listener || !mesh->news)
		return;
	anvil_news_leave(mesh->news, ANVIL_CLOSED, 0);
	anvil_news_mark(mesh->news, mesh->rank, ANVIL_MARK_LEFT);
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (neighbour->state == ANVIL_NEIGHBOUR_OPEN)
			send_news(mesh, neighbour);
	}
	/* Only now, as a neighbour that is still here may pass the news on to one that will find this rank gone. */
	anvil_for_each_neighbour(neighbour, mesh)
	{
		say_goodbye(neighbour);
		anvil_frame_release(neighbour->inbox);
		neighbour->inbox = NULL;
	}
	if (!mesh->connecting)
		anvil_listener_let_go(mesh->listener);
	mesh->listener = NULL;
}
