#include "plugin/bootstrap/round.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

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
	return anvil_mesh_abort(mesh, err, "rank %d cannot pass on the data of %s: %s. %s", mesh->rank, mesh->step,
				strerror(-err), anvil_mesh_remedy(err));
}

static int send_to(struct anvil_mesh *mesh, enum anvil_relation relation, bool host_only, struct anvil_frame *frame)
{
	anvil_for_each_neighbour(neighbour, mesh) if (is(neighbour, relation, host_only) &&
						      neighbour->state == ANVIL_NEIGHBOUR_OPEN &&
						      anvil_channel_send(&neighbour->channel,
									 frame)) return fail_to_relay(mesh, -ENOMEM);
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
			err = anvil_mesh_wait(mesh, has_yet_to_answer, host_only);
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
	int err = anvil_mesh_begin(mesh, round->step, round->number);
	if (!err)
		err = anvil_mesh_wait(mesh, has_yet_to_report, round->host_only);
	if (!err && (err = combine(mesh, round, &outcome, &frame)))
		fail_to_relay(mesh, err);
	if (!err)
		err = ask_parent(mesh, round->host_only, &outcome, &frame);
	if (!err)
		err = send_to(mesh, ANVIL_CHILD, round->host_only, frame);
	if (!err)
		err = anvil_mesh_wait(mesh, has_yet_to_be_told, round->host_only);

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
