#include "plugin/bootstrap/round.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Another thread's abort does not interrupt a poll. */
#define ABORT_POLL (20 * ANVIL_MS)

/* Whether the round still needs something of this connection. */
typedef bool (*pending_fn)(const struct anvil_neighbour *neighbour, bool host_only);

static bool is(const struct anvil_neighbour *neighbour, enum anvil_relation relation, bool host_only)
{
	return neighbour->peer.relation == relation && (neighbour->peer.same_host || !host_only);
}

static bool has_yet_to_report(const struct anvil_neighbour *neighbour, bool host_only)
{
	return neighbour->state == ANVIL_NEIGHBOUR_AWAITED ||
	       (is(neighbour, ANVIL_CHILD, host_only) && !neighbour->inbox);
}

static bool has_yet_to_answer(const struct anvil_neighbour *neighbour, bool host_only)
{
	return is(neighbour, ANVIL_PARENT, host_only) && !neighbour->inbox;
}

static bool has_yet_to_be_told(const struct anvil_neighbour *neighbour, bool host_only)
{
	return is(neighbour, ANVIL_CHILD, host_only) && neighbour->channel.outgoing;
}

int anvil_round_log_failure(const struct anvil_mesh *mesh)
{
	return anvil_fail(mesh->failure.status, "rank %d: %s failed: %s", mesh->rank, mesh->step,
			  mesh->failure.message);
}

static int check_round(struct anvil_mesh *mesh)
{
	enum anvil_fate own = anvil_news_fate(mesh->news, mesh->rank);
	if (anvil_mesh_round_fails(mesh, mesh->round))
		return anvil_round_log_failure(mesh);
	if (own == ANVIL_ALIVE)
		return 0;
	struct anvil_report cause = anvil_news_failure(mesh->news);
	return anvil_round_fail(mesh, own == ANVIL_FAILED ? cause.status : -ECANCELED, "rank %d on %s %s. %.360s",
				mesh->rank, mesh->handles[mesh->rank].host_name, anvil_fate_words(own),
				own == ANVIL_FAILED ? cause.message : "Destroy the communicator.");
}

static int fail_ended_neighbour(struct anvil_mesh *mesh, const struct anvil_neighbour *neighbour)
{
	const int peer = neighbour->peer.rank;
	const struct anvil_handle *handle = &mesh->handles[peer];
	if (neighbour->state == ANVIL_NEIGHBOUR_CLOSED)
		return anvil_round_fail(mesh, -ECONNRESET,
					"rank %d on %s closed its communicator without joining %s. See its log.", peer,
					handle->host_name, mesh->step);
	if (neighbour->peer.same_host || !mesh->connecting)
		return anvil_round_fail(mesh, -ECONNRESET, "rank %d on %s is gone (%s). See its log.", peer,
					handle->host_name, strerror(-neighbour->error));
	char address[64];
	anvil_handle_describe(handle, address, sizeof(address));
	return anvil_round_fail(mesh, -ECONNRESET,
				"rank %d on %s cannot be reached at %s (%s). See its log, and check that "
				"NCCL_SOCKET_IFNAME names a network that all hosts share.",
				peer, handle->host_name, address, strerror(-neighbour->error));
}

static bool has_answered(const struct anvil_mesh *mesh, int rank)
{
	return anvil_news_bulletin(mesh->news, rank).roll_call >= mesh->roll_call;
}

/*
 * By the roll call: a rank that is running but waits in no round, or else a neighbour that is silent. Any other
 * silent rank may only be cut off by the one that is to blame, so it is a `guess`. Returns -1 if there is none.
 */
static int find_absent(struct anvil_mesh *mesh, pending_fn pending, bool host_only, bool guess)
{
	for (int rank = 0; rank < mesh->nranks; rank++) {
		struct anvil_bulletin bulletin = anvil_news_bulletin(mesh->news, rank);
		bool takes_part =
			!host_only || anvil_tree_locality(mesh->handles, mesh->rank, rank) != ANVIL_OTHER_HOST;
		if (takes_part && rank != mesh->rank && bulletin.roll_call >= mesh->roll_call &&
		    bulletin.round < mesh->round)
			return rank;
	}
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (pending(neighbour, host_only) && !has_answered(mesh, neighbour->peer.rank))
			return neighbour->peer.rank;
	}
	for (int rank = 0; guess && rank < mesh->nranks; rank++)
		if (!has_answered(mesh, rank))
			return rank;
	return -1;
}

/* Calls the roll a little before a warning or the timeout is due, and then names the rank that is late. */
static int mind_lateness(struct anvil_mesh *mesh, pending_fn pending, bool host_only, int slow_neighbour)
{
	const uint64_t due = ANVIL_MIN(mesh->warn_at, mesh->timeout), grace = ANVIL_MIN(due / 2, ANVIL_SECOND);
	const uint64_t waited = mesh->waiter.waited;
	if (!mesh->roll_call && waited >= due - grace)
		mesh->roll_call = anvil_news_call_roll(mesh->news);
	if (waited < due)
		return 0;
	bool last_chance = waited >= due + grace;
	int absent = find_absent(mesh, pending, host_only, last_chance);
	if (absent < 0 && !last_chance)
		return 0;
	int late = absent < 0 ? slow_neighbour : absent;
	const char *host = mesh->handles[late].host_name;
	if (due == mesh->timeout)
		return anvil_round_fail(mesh, -ETIMEDOUT,
					"rank %d on %s did not %s %s within %g s. Check that it makes the same calls, "
					"or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
					late, host, absent < 0 ? "finish" : "join", mesh->step,
					(double)due / ANVIL_SECOND);
	anvil_warn("rank %d: %s has waited %g s for rank %d on %s. " ANVIL_GOES_ON_WAITING, mesh->rank, mesh->step,
		   (double)due / ANVIL_SECOND, late, host);
	mesh->warn_at *= 2;
	mesh->roll_call = 0;
	return 0;
}

static int await(struct anvil_mesh *mesh, pending_fn pending, bool host_only)
{
	for (;;) {
		const struct anvil_neighbour *slow = NULL, *ended = NULL;
		anvil_for_each_neighbour(neighbour, mesh)
		{
			if (!pending(neighbour, host_only))
				continue;
			slow = neighbour;
			if (neighbour->state == ANVIL_NEIGHBOUR_CLOSED || neighbour->state == ANVIL_NEIGHBOUR_LOST)
				ended = neighbour;
		}
		if (!slow)
			return 0;
		int err = check_round(mesh);
		if (err)
			return err;
		err = ended ? fail_ended_neighbour(mesh, ended)
			    : mind_lateness(mesh, pending, host_only, slow->peer.rank);
		if (err)
			return err;
		/* Before the connections are served, so that being descheduled never makes a peer look late. */
		anvil_waiter_timed_out(&mesh->waiter);
		anvil_mesh_serve(mesh, ANVIL_MIN(anvil_waiter_max_pause(&mesh->waiter), ABORT_POLL));
	}
}

static int begin(struct anvil_mesh *mesh, const struct anvil_round *round)
{
	mesh->step = round->step;
	mesh->round = round->number;
	mesh->waiter = anvil_waiter_begin(mesh->timeout);
	mesh->warn_at = ANVIL_LATE_WARNING;
	mesh->roll_call = 0;
	anvil_mesh_heed_departures(mesh);
	return check_round(mesh);
}

static struct anvil_report own_report(const struct anvil_mesh *mesh, const struct anvil_round *round)
{
	struct anvil_report report = {
		.status = round->status, .rank = (uint32_t)mesh->rank, .bytes = round->agreed_bytes};
	snprintf(report.step, sizeof(report.step), "%s", round->step);
	if (round->status)
		snprintf(report.message, sizeof(report.message), "rank %d reports: %.480s", mesh->rank,
			 *anvil_error_message() ? anvil_error_message() : strerror(-round->status));
	return report;
}

/* The first failure stands. */
static void merge_report(struct anvil_report *outcome, const struct anvil_report *child)
{
	if (outcome->status)
		return;
	if (child->status) {
		*outcome = *child;
	} else if (strcmp(outcome->step, child->step) != 0) {
		outcome->status = -EPROTO;
		snprintf(outcome->message, sizeof(outcome->message),
			 "rank %u is in %s while rank %u is in %s. Make the same calls in the same order on all ranks.",
			 outcome->rank, outcome->step, child->rank, child->step);
	} else if (outcome->bytes != child->bytes) {
		outcome->status = -EPROTO;
		snprintf(outcome->message, sizeof(outcome->message),
			 "rank %u gives %" PRIu64 " bytes while rank %u gives %" PRIu64
			 ". Make the same calls in the same order on all ranks.",
			 outcome->rank, outcome->bytes, child->rank, child->bytes);
	}
}

static int append_own_record(struct anvil_frame *frame, int rank, const struct anvil_round *round)
{
	const struct anvil_mesh_record record = {(uint32_t)rank, (uint32_t)round->nfds, (uint32_t)round->bytes};
	unsigned char *end = mempcpy(frame->body + frame->header.bytes, &record, sizeof(record));
	if (round->bytes)
		memcpy(end, round->data, round->bytes);
	frame->header.bytes += sizeof(record) + round->bytes;
	/* Copies, as a frame may stay queued after its round has failed. */
	for (size_t i = 0; i < round->nfds; i++) {
		int fd = fcntl(round->fds[i], F_DUPFD_CLOEXEC, 0);
		if (fd < 0)
			return -errno;
		frame->fds[frame->header.nfds++] = fd;
	}
	return 0;
}

static void move_records(struct anvil_frame *frame, struct anvil_frame *from)
{
	struct anvil_records records = anvil_records_of(&from->header, from->body);
	memcpy(frame->body + frame->header.bytes, records.next, records.bytes);
	frame->header.bytes += records.bytes;
	memcpy(frame->fds + frame->header.nfds, from->fds, sizeof(int) * records.nfds);
	frame->header.nfds += from->header.nfds;
	from->header.nfds = 0;
}

/* Makes the frame for this rank's subtree. After a failure it holds the outcome alone. */
static int combine(struct anvil_mesh *mesh, const struct anvil_round *round, struct anvil_report *outcome,
		   struct anvil_frame **out)
{
	size_t bytes = sizeof(*outcome) + sizeof(struct anvil_mesh_record) + round->bytes, nfds = round->nfds;
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (!is(neighbour, ANVIL_CHILD, round->host_only))
			continue;
		if (neighbour->inbox->header.round != round->number)
			return -EPROTO;
		merge_report(outcome, &neighbour->report);
		bytes += neighbour->inbox->header.bytes - sizeof(*outcome);
		nfds += neighbour->inbox->header.nfds;
	}
	if (outcome->status)
		bytes = sizeof(*outcome);
	if (bytes > ANVIL_MAX_FRAME_BYTES || nfds > ANVIL_MAX_SHARED_FDS)
		return -EPROTO;
	struct anvil_frame *frame = *out = anvil_frame_create(ANVIL_FRAME_UP, round->number, NULL, bytes);
	if (!frame)
		return -ENOMEM;
	memcpy(frame->body, outcome, sizeof(*outcome));
	frame->header.bytes = sizeof(*outcome);

	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (!is(neighbour, ANVIL_CHILD, round->host_only))
			continue;
		if (!outcome->status)
			move_records(frame, neighbour->inbox);
		anvil_frame_release(neighbour->inbox);
		neighbour->inbox = NULL;
	}
	return round->gives && !outcome->status ? append_own_record(frame, mesh->rank, round) : 0;
}

static int fail_to_relay(struct anvil_mesh *mesh, int err)
{
	return anvil_round_fail(mesh, err, "rank %d cannot pass on the data of %s: %s. %s", mesh->rank, mesh->step,
				strerror(-err), anvil_mesh_remedy(err));
}

static int send_to(struct anvil_mesh *mesh, enum anvil_relation relation, bool host_only, struct anvil_frame *frame)
{
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (!is(neighbour, relation, host_only) || neighbour->state != ANVIL_NEIGHBOUR_OPEN)
			continue;
		if (anvil_channel_send(&neighbour->channel, frame))
			return fail_to_relay(mesh, -ENOMEM);
	}
	return 0;
}

/* Trades the subtree's frame and outcome for everybody's. The root has them already. */
static int ask_parent(struct anvil_mesh *mesh, bool host_only, struct anvil_report *outcome, struct anvil_frame **frame)
{
	anvil_for_each_neighbour(neighbour, mesh)
	{
		if (!is(neighbour, ANVIL_PARENT, host_only))
			continue;
		int err = send_to(mesh, ANVIL_PARENT, host_only, *frame);
		anvil_frame_release(*frame);
		*frame = NULL;
		if (!err)
			err = await(mesh, has_yet_to_answer, host_only);
		if (err)
			return err;
		*frame = neighbour->inbox;
		*outcome = neighbour->report;
		neighbour->inbox = NULL;
		return (*frame)->header.round == mesh->round ? 0 : fail_to_relay(mesh, -EPROTO);
	}
	(*frame)->header.type = ANVIL_FRAME_DOWN;
	return 0;
}

int anvil_round_run(struct anvil_mesh *mesh, const struct anvil_round *round, struct anvil_frame **out)
{
	struct anvil_report outcome = own_report(mesh, round);
	struct anvil_frame *frame = NULL;
	int err = begin(mesh, round);
	if (!err)
		err = await(mesh, has_yet_to_report, round->host_only);
	if (!err) {
		err = combine(mesh, round, &outcome, &frame);
		if (err)
			fail_to_relay(mesh, err);
	}
	if (!err) {
		mesh->contributed = round->number;
		err = ask_parent(mesh, round->host_only, &outcome, &frame);
	}
	if (!err)
		err = send_to(mesh, ANVIL_CHILD, round->host_only, frame);
	if (!err)
		err = await(mesh, has_yet_to_be_told, round->host_only);
	mesh->step = NULL;

	if (round->status)
		err = round->status;
	else if (!err && outcome.status)
		err = anvil_fail(outcome.status, "rank %d: %s failed: %s", mesh->rank, round->step, outcome.message);
	if (err)
		anvil_frame_release(frame);
	else
		*out = frame;
	return err;
}
