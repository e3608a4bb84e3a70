/* A link's incoming stream: puts frames in order, checks every record, and applies it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "devicelib/common/resolve.h"
#include "plugin/engine/proxy/link.h"

struct anvil_held_frame {
	struct anvil_held_frame *next;
	uint64_t position; /* of the first record that is not applied */
	size_t applied, bytes;
	char records[];
};

/* Returns false, as do the functions below when a record must wait. */
static bool reject(struct anvil_link *link, const char *what)
{
	struct anvil_comm_state *comm = link->proxy->comm;
	anvil_sticky_fail(&comm->error, -EPROTO,
			  "rank %d: rank %d sent %s, at position %" PRIu64
			  " of its stream. Run the same release on every rank; if it is, report this.",
			  comm->rank, link->peer, what, link->in.applied.position);
	return false;
}

static bool start_fetch(struct anvil_link *link, struct anvil_proxy_place to, size_t bytes, const char *payload)
{
	struct anvil_transport *transport = link->transport;
	struct anvil_inbound *in = &link->in;
	if (in->fetches_started - in->fetches_ended == ANVIL_MAX_RNDV)
		return false;
	struct anvil_fetch *fetch = &in->fetches[in->fetches_started % ANVIL_MAX_RNDV];
	*fetch = (struct anvil_fetch){in->applied, to.window, anvil_own_memory(to).address, NULL, bytes, false};
	struct anvil_span span = {fetch->to, bytes, to.window->mr};
	if (!span.mr) {
		if (anvil_staging_is_scarce(&link->proxy->arriving) && in->fetches_started != in->fetches_ended)
			return false;
		if (!(fetch->staged = anvil_staging_take(&link->proxy->arriving, bytes)))
			return false;
		span = (struct anvil_span){fetch->staged, bytes, link->proxy->staging_mr};
	}
	struct anvil_rkey rkey;
	memcpy(&rkey, payload, sizeof(rkey));
	bool started =
		anvil_link_succeeded(link, transport->ops->fetch(transport, link->peer, &rkey, span, &fetch->done));
	if (!started && fetch->staged)
		anvil_staging_give(&link->proxy->arriving, fetch->staged);
	in->fetches_started += started;
	return started;
}

static bool land(struct anvil_link *link, struct anvil_proxy_place to, const struct anvil_record *record,
		 const char *payload)
{
	if (record->flags & ANVIL_RECORD_RNDV)
		return start_fetch(link, to, record->amount, payload);
	struct anvil_memory from = {(char *)payload, {.cpu = true}};
	return anvil_producer_copy(link->proxy->own_producer, anvil_own_memory(to), from, record->amount,
				   &link->in.last_packet);
}

/* A sender that cannot map the window does not know its address, and checks only the offset. */
static bool reject_misaligned(struct anvil_link *link, struct anvil_proxy_place place)
{
	struct anvil_comm_state *comm = link->proxy->comm;
	if (place.offset % 8)
		return reject(link, "a signal that is not aligned to 8 bytes");
	anvil_sticky_fail(&comm->error, -EINVAL,
			  "rank %d: rank %d's signal at offset %" PRIu64 " of window %" PRIu64 " is misaligned, as the "
			  "window starts at %p here. Start a window that holds signals at a multiple of 8 bytes.",
			  comm->rank, link->peer, place.offset, place.window->serial, (void *)place.window->address);
	return false;
}

static bool apply_signal(struct anvil_link *link, struct anvil_proxy_place place, const struct anvil_record *record)
{
	struct anvil_inbound *in = &link->in;
	struct anvil_producer *producer = link->proxy->own_producer;
	struct anvil_memory cell = anvil_own_memory(place);
	if ((uintptr_t)cell.address % 8)
		return reject_misaligned(link, place);
	/* The ring keeps its own add behind its copies; the CPU's must wait for them. */
	if (in->fetches_ended != in->fetches_started || (cell.reach.cpu && producer->done < in->last_packet))
		return false;
	return anvil_producer_add(producer, cell, record->amount, record->flags & ANVIL_RECORD_AFTER_SIGNALS,
				  &in->last_packet);
}

static bool owe_reply(struct anvil_link *link, struct anvil_proxy_place from, uint64_t bytes)
{
	struct anvil_outbound *out = &link->out;
	if (!bytes || out->replies_owed - out->replies_queued == ANVIL_MAX_GETS)
		return reject(link, "an empty get, or too many gets");
	out->replies[out->replies_owed++ % ANVIL_MAX_GETS] = (struct anvil_get){from.window, from.offset, bytes};
	return true;
}

/* Only a warning, as the contract allows it at teardown. */
static void warn_of_late_put(struct anvil_link *link, const struct anvil_record *record)
{
	const struct anvil_comm_state *comm = link->proxy->comm;
	if (!comm->settings.check || record->kind != ANVIL_RECORD_PUT || link->wrote_late)
		return;
	link->wrote_late = true;
	anvil_warn("rank %d: dropped a put from rank %d to offset %" PRIu64 " of window %" PRIu64 ", which was "
		   "deregistered here. If its data matters, deregister the window after its signal has come.",
		   comm->rank, link->peer, record->offset, record->window);
}

static bool apply_to_window(struct anvil_link *link, const struct anvil_record *record, const char *payload)
{
	struct anvil_proxy_place place = {anvil_proxy_window_by_serial(link->proxy, record->window), record->offset};
	uint64_t bytes = record->kind == ANVIL_RECORD_SIGNAL ? 8 : record->amount;
	if (place.window && !anvil_within(place.offset, bytes, place.window->size))
		return reject(link, "an operation that reaches outside its window");
	if (record->kind == ANVIL_RECORD_GET)
		return owe_reply(link, place, bytes);
	/* Deregistration is local, so a slower peer may still write. */
	if (!place.window) {
		warn_of_late_put(link, record);
		return true;
	}
	return record->kind == ANVIL_RECORD_PUT ? land(link, place, record, payload)
						: apply_signal(link, place, record);
}

static bool apply_answer(struct anvil_link *link, const struct anvil_record *record, const char *payload)
{
	struct anvil_comm_state *comm = link->proxy->comm;
	struct anvil_inbound *in = &link->in;
	struct anvil_get *get = &in->gets[in->applied.gets % ANVIL_MAX_GETS];
	if (in->applied.gets == in->gets_asked || record->amount > get->bytes)
		return reject(link, "an answer that fits no get");
	if (record->kind == ANVIL_RECORD_REFUSAL) {
		anvil_sticky_fail(&comm->error, -ENOENT,
				  "rank %d: a get reads from a window that rank %d has deregistered. Keep a window "
				  "until its peers have finished reading from it.",
				  comm->rank, link->peer);
		return false;
	}
	if (!land(link, (struct anvil_proxy_place){get->window, get->offset}, record, payload))
		return false;
	get->offset += record->amount;
	get->bytes -= record->amount;
	in->applied.gets += !get->bytes;
	return true;
}

static bool well_formed(const struct anvil_link *link, const struct anvil_record *record)
{
	if (anvil_record_has_data(record))
		return record->amount - 1 < ANVIL_CHUNK_BYTES &&
		       (!record->flags || (record->flags == ANVIL_RECORD_RNDV && link->transport->rndv_bytes));
	if (record->kind == ANVIL_RECORD_SIGNAL)
		return !(record->flags & ~(uint32_t)ANVIL_RECORD_AFTER_SIGNALS);
	return (record->kind == ANVIL_RECORD_GET || record->kind == ANVIL_RECORD_REFUSAL) && !record->flags;
}

/* Returns how many bytes it has applied. */
static size_t apply_records(struct anvil_link *link, const char *records, size_t bytes)
{
	size_t applied = 0;
	while (applied < bytes && !anvil_proxy_failed(link->proxy)) {
		/* A copy, as the sender may still be able to write to the frame. */
		struct anvil_record record = {0};
		if (bytes - applied >= sizeof(record))
			memcpy(&record, records + applied, sizeof(record));
		if (!well_formed(link, &record) || anvil_record_bytes(&record) > bytes - applied) {
			reject(link, "a malformed record");
			break;
		}
		const char *payload = records + applied + sizeof(record);
		bool answers = record.kind == ANVIL_RECORD_REPLY || record.kind == ANVIL_RECORD_REFUSAL;
		if (!(answers ? apply_answer(link, &record, payload) : apply_to_window(link, &record, payload)))
			break;
		link->in.applied.position += anvil_record_cost(&record);
		applied += anvil_record_bytes(&record);
	}
	return applied;
}

static void hold(struct anvil_link *link, uint64_t position, const char *records, size_t bytes)
{
	struct anvil_comm_state *comm = link->proxy->comm;
	struct anvil_inbound *in = &link->in;
	if (position - in->applied.position >= ANVIL_STREAM_WINDOW || in->held_bytes + bytes > ANVIL_STREAM_WINDOW) {
		reject(link, "a frame that is out of sequence");
		return;
	}
	struct anvil_held_frame *frame = malloc(sizeof(*frame) + bytes);
	if (!frame) {
		anvil_sticky_fail(&comm->error, -ENOMEM, "rank %d: no host memory for what rank %d sends", comm->rank,
				  link->peer);
		return;
	}
	struct anvil_held_frame **place =
		in->held && in->last_held->position < position ? &in->last_held->next : &in->held;
	while (*place && (*place)->position < position)
		place = &(*place)->next;
	*frame = (struct anvil_held_frame){.next = *place, .position = position, .bytes = bytes};
	memcpy(frame->records, records, bytes);
	*place = frame;
	if (!frame->next)
		in->last_held = frame;
	in->held_bytes += bytes;
}

static bool take_header(struct anvil_link *link, const struct anvil_frame_header *header)
{
	if (header->version != ANVIL_PROXY_WIRE_VERSION)
		return reject(link, "a frame that is not in this release's version of the proxy protocol");
	if (header->acknowledged > link->out.sent)
		return reject(link, "an acknowledgement of more than it was sent");
	link->out.acknowledged = ANVIL_MAX(link->out.acknowledged, header->acknowledged);
	anvil_link_end_rndv(link, link->out.acknowledged);
	link->peer_left |= header->flags & ANVIL_FRAME_LEFT;
	return true;
}

void anvil_link_receive(struct anvil_link *link, const void *frame, size_t bytes)
{
	struct anvil_frame_header header;
	if (bytes < sizeof(header)) {
		reject(link, "a frame without a header");
		return;
	}
	memcpy(&header, frame, sizeof(header));
	if (!take_header(link, &header))
		return;
	const char *records = (const char *)frame + sizeof(header);
	size_t applied = 0;
	bytes -= sizeof(header);
	if (header.position == link->in.applied.position) {
		applied = apply_records(link, records, bytes);
		header.position = link->in.applied.position;
	}
	if (applied < bytes && !anvil_proxy_failed(link->proxy))
		hold(link, header.position, records + applied, bytes - applied);
}

static void free_first_held(struct anvil_inbound *in)
{
	struct anvil_held_frame *frame = in->held;
	in->held = frame->next;
	in->held_bytes -= frame->bytes - frame->applied;
	free(frame);
}

void anvil_link_drop_held(struct anvil_link *link)
{
	while (link->in.held)
		free_first_held(&link->in);
}

static void apply_held(struct anvil_link *link)
{
	struct anvil_inbound *in = &link->in;
	for (struct anvil_held_frame *frame; (frame = in->held) && frame->position <= in->applied.position;) {
		if (frame->position != in->applied.position) {
			reject(link, "frames that overlap");
			return;
		}
		size_t applied = apply_records(link, frame->records + frame->applied, frame->bytes - frame->applied);
		in->held_bytes -= applied;
		frame->applied += applied;
		frame->position = in->applied.position;
		if (frame->applied != frame->bytes)
			return;
		free_first_held(in);
	}
}

static bool unstage(struct anvil_link *link, const struct anvil_fetch *fetch)
{
	if (!fetch->window->reach.cpu)
		return anvil_producer_unload(link->proxy->own_producer, fetch->to, fetch->staged, fetch->bytes,
					     &link->in.last_packet);
	memcpy(fetch->to, fetch->staged, fetch->bytes);
	anvil_staging_give(&link->proxy->arriving, fetch->staged);
	return true;
}

static void end_fetches(struct anvil_link *link)
{
	struct anvil_inbound *in = &link->in;
	for (; in->fetches_ended != in->fetches_started; in->fetches_ended++) {
		const struct anvil_fetch *fetch = &in->fetches[in->fetches_ended % ANVIL_MAX_RNDV];
		if (!fetch->done || (fetch->staged && !unstage(link, fetch)))
			return;
	}
}

void anvil_link_drop_lost(struct anvil_link *link)
{
	struct anvil_inbound *in = &link->in;
	const struct anvil_fetch *first = &in->fetches[in->fetches_ended % ANVIL_MAX_RNDV];
	if (in->fetches_ended == in->fetches_started || first->done)
		return;
	unsigned open = 0;
	for (uint64_t i = in->fetches_ended; i != in->fetches_started; i++)
		open += !in->fetches[i % ANVIL_MAX_RNDV].done;
	if (open != link->transport->ops->lost_fetches(link->transport, link->peer))
		return;
	/* No frame fills the gap that this leaves, so no later signal is applied, and no later get is answered. */
	in->applied = first->before;
	anvil_link_drop_held(link);
	for (; in->fetches_ended != in->fetches_started; in->fetches_ended++) {
		const char *staged = in->fetches[in->fetches_ended % ANVIL_MAX_RNDV].staged;
		if (staged)
			anvil_staging_give(&link->proxy->arriving, staged);
	}
}

bool anvil_link_settle(struct anvil_link *link)
{
	struct anvil_inbound *in = &link->in;
	uint64_t before = in->applied.position + in->settled.position;
	end_fetches(link);
	apply_held(link);
	while (link->proxy->own_producer->done >= in->settling_packet) {
		bool fetching = in->fetches_ended != in->fetches_started;
		in->settled = in->settling;
		in->settling = fetching ? in->fetches[in->fetches_ended % ANVIL_MAX_RNDV].before : in->applied;
		in->settling_packet = in->last_packet;
		if (in->settling.position == in->settled.position)
			break;
	}
	return in->applied.position + in->settled.position != before;
}
