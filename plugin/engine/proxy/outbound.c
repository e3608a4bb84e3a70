/* A link's outgoing stream: queues records, stages what the CPU cannot read, and packs frames. */
#include <string.h>

#include "plugin/engine/proxy/link.h"

static bool has_room(const struct anvil_outbound *out)
{
	return out->records_added - out->records_sent < ANVIL_OUTGOING_RECORDS;
}

static struct anvil_outgoing *add_record(struct anvil_outbound *out, struct anvil_outgoing outgoing)
{
	struct anvil_outgoing *added = &out->records[out->records_added++ % ANVIL_OUTGOING_RECORDS];
	*added = outgoing;
	out->queued += anvil_record_cost(&outgoing.record);
	if (outgoing.record.kind == ANVIL_RECORD_SIGNAL)
		out->urgent = out->queued;
	return added;
}

static struct anvil_record record_at(enum anvil_record_kind kind, struct anvil_proxy_place place, uint64_t amount)
{
	return (struct anvil_record){kind, 0, place.window->serial, place.offset, amount};
}

static bool holds_staging(const struct anvil_outbound *out)
{
	for (uint64_t i = out->rndv_ended; i != out->rndv_started; i++)
		if (out->rndvs[i % ANVIL_MAX_RNDV].staged)
			return true;
	for (uint64_t i = out->records_sent; i != out->records_added; i++)
		if (out->records[i % ANVIL_OUTGOING_RECORDS].staged)
			return true;
	return false;
}

static bool stage(struct anvil_link *link, struct anvil_outgoing *outgoing)
{
	struct anvil_proxy *proxy = link->proxy;
	if (anvil_staging_is_scarce(&proxy->leaving) && holds_staging(&link->out))
		return false;
	char *staged = anvil_staging_take(&proxy->leaving, outgoing->record.amount);
	if (!staged)
		return false;
	struct anvil_memory to = {staged, {.cpu = true, .engine = true}},
			    from = {outgoing->data, outgoing->window->reach};
	if (!anvil_producer_copy(proxy->own_producer, to, from, outgoing->record.amount, &outgoing->staged_by)) {
		anvil_staging_give(&proxy->leaving, staged);
		return false;
	}
	outgoing->data = staged;
	outgoing->window = NULL;
	outgoing->staged = true;
	return true;
}

/* Queues the first chunk of a put or a reply. Returns its size, or 0. */
static uint64_t add_data(struct anvil_link *link, struct anvil_record record, struct anvil_proxy_place from)
{
	const struct anvil_transport *transport = link->transport;
	if (!has_room(&link->out))
		return 0;
	bool rndv = transport->rndv_bytes && record.amount >= transport->rndv_bytes;
	size_t fits = transport->frame_bytes - sizeof(struct anvil_frame_header) - sizeof(record);
	record.flags = rndv ? ANVIL_RECORD_RNDV : 0;
	record.amount =
		ANVIL_MIN(record.amount, rndv ? ANVIL_MIN(ANVIL_CHUNK_BYTES, transport->max_fetch_bytes) : fits);

	struct anvil_outgoing outgoing = {
		.record = record, .data = anvil_own_memory(from).address, .window = from.window};
	bool in_place = rndv ? from.window->mr != NULL : from.window->reach.cpu;
	if (!in_place && !stage(link, &outgoing))
		return 0;
	add_record(&link->out, outgoing);
	return record.amount;
}

uint64_t anvil_link_put(struct anvil_link *link, struct anvil_proxy_place to, struct anvil_proxy_place from,
			uint64_t bytes, uint64_t *goal)
{
	bytes = add_data(link, record_at(ANVIL_RECORD_PUT, to, bytes), from);
	*goal = link->out.queued;
	return bytes;
}

uint64_t anvil_link_put_value(struct anvil_link *link, struct anvil_proxy_place to, uint64_t value, uint64_t bytes,
			      uint64_t *goal)
{
	if (!has_room(&link->out))
		return 0;
	struct anvil_outgoing *added = add_record(
		&link->out, (struct anvil_outgoing){.record = record_at(ANVIL_RECORD_PUT, to, bytes), .value = value});
	added->data = (char *)&added->value;
	*goal = link->out.queued;
	return bytes;
}

uint64_t anvil_link_get(struct anvil_link *link, struct anvil_proxy_place to, struct anvil_proxy_place from,
			uint64_t bytes, uint64_t *goal)
{
	struct anvil_inbound *in = &link->in;
	if (!has_room(&link->out) || in->gets_asked - in->applied.gets == ANVIL_MAX_GETS)
		return 0;
	add_record(&link->out, (struct anvil_outgoing){.record = record_at(ANVIL_RECORD_GET, from, bytes)});
	in->gets[in->gets_asked % ANVIL_MAX_GETS] = (struct anvil_get){to.window, to.offset, bytes};
	*goal = ++in->gets_asked;
	return bytes;
}

bool anvil_link_signal(struct anvil_link *link, struct anvil_proxy_place cell, uint64_t operand, bool after_signals,
		       uint64_t *goal)
{
	if (!has_room(&link->out))
		return false;
	struct anvil_record record = record_at(ANVIL_RECORD_SIGNAL, cell, operand);
	record.flags = after_signals ? ANVIL_RECORD_AFTER_SIGNALS : 0;
	add_record(&link->out, (struct anvil_outgoing){.record = record});
	*goal = link->out.queued;
	return true;
}

static void queue_replies(struct anvil_link *link)
{
	struct anvil_outbound *out = &link->out;
	while (out->replies_queued != out->replies_owed && has_room(out)) {
		struct anvil_get *get = &out->replies[out->replies_queued % ANVIL_MAX_GETS];
		uint64_t bytes = get->bytes;
		if (get->window)
			bytes = add_data(link, (struct anvil_record){.kind = ANVIL_RECORD_REPLY, .amount = bytes},
					 (struct anvil_proxy_place){get->window, get->offset});
		else
			add_record(out, (struct anvil_outgoing){.record.kind = ANVIL_RECORD_REFUSAL});
		if (!bytes)
			return;
		get->offset += bytes;
		get->bytes -= bytes;
		out->replies_queued += !get->bytes;
	}
}

void anvil_link_end_rndv(struct anvil_link *link, uint64_t position)
{
	struct anvil_outbound *out = &link->out;
	for (; out->rndv_ended != out->rndv_started; out->rndv_ended++) {
		const struct anvil_rndv *rndv = &out->rndvs[out->rndv_ended % ANVIL_MAX_RNDV];
		if (rndv->end > position)
			return;
		if (rndv->staged)
			anvil_staging_give(&link->proxy->leaving, rndv->staged);
	}
}

/* The oldest record, if its data is there and the window lets it go. */
static struct anvil_outgoing *next_record(struct anvil_link *link)
{
	struct anvil_outbound *out = &link->out;
	struct anvil_outgoing *next = &out->records[out->records_sent % ANVIL_OUTGOING_RECORDS];
	if (out->records_sent == out->records_added || anvil_proxy_failed(link->proxy) ||
	    next->staged_by > link->proxy->own_producer->done)
		return NULL;
	return out->sent + anvil_record_cost(&next->record) - out->acknowledged <= ANVIL_STREAM_WINDOW ? next : NULL;
}

static void pass_record(struct anvil_link *link, const struct anvil_outgoing *outgoing)
{
	if (outgoing->staged)
		anvil_staging_give(&link->proxy->leaving, outgoing->data);
	link->out.sent += anvil_record_cost(&outgoing->record);
	link->out.records_sent++;
}

/* The rendezvous takes over the staging. */
static void start_rndv(struct anvil_link *link, struct anvil_outgoing *outgoing, struct anvil_rkey *rkey)
{
	struct anvil_outbound *out = &link->out;
	struct anvil_span span = {outgoing->data, outgoing->record.amount,
				  outgoing->staged ? link->proxy->staging_mr : outgoing->window->mr};
	link->transport->ops->describe(link->transport, span, rkey);
	out->rndvs[out->rndv_started++ % ANVIL_MAX_RNDV] =
		(struct anvil_rndv){out->sent + anvil_record_cost(&outgoing->record), outgoing->window,
				    outgoing->staged ? outgoing->data : NULL};
	outgoing->staged = false;
}

/* Returns how many bytes of records it wrote. */
static size_t pack(struct anvil_link *link, char *to, size_t room)
{
	size_t used = 0;
	for (struct anvil_outgoing *next; (next = next_record(link)); pass_record(link, next)) {
		const struct anvil_record *record = &next->record;
		size_t bytes = anvil_record_bytes(record);
		if (bytes > room - used)
			break;
		char *payload = to + used + sizeof(*record);
		if (record->flags & ANVIL_RECORD_RNDV) {
			start_rndv(link, next, (struct anvil_rkey *)payload);
		} else if (next->data) {
			memset(to + used + bytes - 8, 0, 8);
			memcpy(payload, next->data, record->amount);
		}
		memcpy(to + used, record, sizeof(*record));
		used += bytes;
	}
	return used;
}

static bool records_due(struct anvil_link *link)
{
	const struct anvil_outbound *out = &link->out;
	bool few_in_flight = out->frame_ends[out->frames % ANVIL_EAGER_FRAMES] <= out->acknowledged;
	bool worth_a_frame = out->queued - out->sent >= link->transport->frame_bytes / 2 || !has_room(out);
	return (few_in_flight || worth_a_frame || out->urgent > out->sent) && next_record(link);
}

/* Whether the header alone is worth a frame. */
static bool header_due(struct anvil_link *link)
{
	struct anvil_inbound *in = &link->in;
	uint64_t unreported = in->settled.position - in->reported, delay = link->transport->ack_delay;
	if (link->out.flags != link->out.flags_sent || unreported >= ANVIL_STREAM_WINDOW / 4)
		return true;
	if (!unreported || !delay)
		return unreported;
	uint64_t now = anvil_now();
	if (!in->report_by)
		in->report_by = now + delay;
	return now >= in->report_by;
}

static bool send_frame(struct anvil_link *link)
{
	struct anvil_transport *transport = link->transport;
	struct anvil_outbound *out = &link->out;
	struct anvil_frame_header *header;
	if (!anvil_link_succeeded(link, transport->ops->reserve(transport, link->peer, (void **)&header)))
		return false;
	*header =
		(struct anvil_frame_header){ANVIL_PROXY_WIRE_VERSION, out->flags, out->sent, link->in.settled.position};
	size_t bytes = pack(link, (char *)(header + 1), transport->frame_bytes - sizeof(*header));
	if (!bytes && !header_due(link))
		return false;
	if (bytes)
		out->frame_ends[out->frames++ % ANVIL_EAGER_FRAMES] = out->sent;
	out->flags_sent = out->flags;
	link->in.reported = link->in.settled.position;
	link->in.report_by = 0;
	transport->ops->send(transport, link->peer, header, sizeof(*header) + bytes);
	return true;
}

/* A peer that has closed needs nothing more, so a late write to it is complete as it is. */
static bool drop_records(struct anvil_link *link)
{
	struct anvil_outbound *out = &link->out;
	uint64_t before = out->acknowledged;
	anvil_link_end_rndv(link, UINT64_MAX);
	out->replies_queued = out->replies_owed;
	for (;;) {
		out->acknowledged = out->sent;
		const struct anvil_outgoing *next = next_record(link);
		if (!next)
			return out->acknowledged != before;
		pass_record(link, next);
	}
}

bool anvil_link_send(struct anvil_link *link)
{
	if (!link->transport)
		return false;
	if (link->peer_left)
		return drop_records(link);
	if (!anvil_proxy_failed(link->proxy))
		queue_replies(link);
	bool sent = false;
	while ((records_due(link) || header_due(link)) && send_frame(link))
		sent = true;
	return sent;
}
