#include "plugin/diag/hang_queues.h"

#include <inttypes.h>

#include "devicelib/kernel/ring.h"
#include "plugin/engine/proxy/flow.h"
#include "plugin/engine/proxy/link.h"

#define MAX_FOR_LOCK ANVIL_SECOND

static uint64_t count_from(const struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	return request ? flow->accepted - request->number : 0;
}

static void add_place(struct anvil_text *text, struct anvil_proxy_place place)
{
	anvil_words_for_place(text, &(struct anvil_window_name){.serial = place.window->serial}, place.offset);
}

static void add_data(struct anvil_text *text, const struct anvil_proxy_request *request)
{
	const struct anvil_proxy_op *op = &request->op;
	bool get = op->verb == ANVIL_VERB_GET;
	uint64_t left = op->bytes - request->moved;
	anvil_text_add(text, "a %s", op->verb == ANVIL_VERB_PUT_VALUE ? "value" : get ? "get" : "put");
	if (left)
		anvil_text_add(text, " with %" PRIu64 " byte%s to start, at ", left, anvil_plural(left));
	else
		anvil_text_add(text, " whose data is under way, and ends at ");
	struct anvil_proxy_place to = get ? op->local : op->remote;
	to.offset += request->moved;
	add_place(text, to);
}

static void write_oldest(const struct anvil_hang *hang, const struct anvil_flow *flow)
{
	const struct anvil_proxy_op *op = &flow->first->op;
	struct anvil_text text = {0};
	if (op->bytes)
		add_data(&text, flow->first);
	if (anvil_op_signals(op))
		anvil_text_add(&text, "%sadd %" PRIu64 " to ", text.length ? ", then " : "", op->operand);
	if (op->signal.window)
		add_place(&text, op->signal);
	if (op->signals_by_index)
		anvil_text_add(&text, "signal %" PRIu64 " of context %u", op->signal_index, flow->context);
	if (op->counts)
		anvil_text_add(&text, "%sadd 1 to counter %" PRIu64 " of context %u", text.length ? ", then " : "",
			       op->counter_index, flow->context);
	anvil_hang_line(hang, "  oldest: %s", text.length ? text.chars : "a flush");
}

static void write_flow(struct anvil_hang *hang, const struct anvil_flow *flow)
{
	/* A descriptor ring's own line has these counts. */
	bool finished = !flow->first && flow->accepted && !hang->brief && !flow->client->rings.decoder;
	if (finished && anvil_hang_admit(hang, ANVIL_HANG_FINISHED))
		anvil_hang_line(hang, "queue to rank %d, context %u: %" PRIu64 " posted, %" PRIu64 " complete",
				flow->peer, flow->context, flow->accepted, (uint64_t)flow->completed);
	if (!flow->first || !anvil_hang_admit(hang, ANVIL_HANG_QUEUE))
		return;
	anvil_hang_line(hang,
			"queue to rank %d, context %u: %" PRIu64 " posted, %" PRIu64 " complete; %" PRIu64
			" have data to start, %" PRIu64 " are short of their signal",
			flow->peer, flow->context, flow->accepted, (uint64_t)flow->completed,
			count_from(flow, flow->to_move), count_from(flow, flow->to_signal));
	write_oldest(hang, flow);
}

static void write_link(struct anvil_hang *hang, const struct anvil_link *link)
{
	const struct anvil_outbound *out = &link->out;
	const struct anvil_inbound *in = &link->in;
	if (!anvil_link_waits(link) || !anvil_hang_admit(hang, ANVIL_HANG_STREAM))
		return;
	anvil_hang_line(hang,
			"stream to rank %d: queued %" PRIu64 ", sent %" PRIu64 ", acknowledged %" PRIu64
			"; from it: applied %" PRIu64 ", landed %" PRIu64 ", %zu bytes held; %" PRIu64
			" gets and %" PRIu64 " fetches open",
			link->peer, out->queued, out->sent, out->acknowledged, in->applied.position,
			in->settled.position, in->held_bytes, in->gets_asked - in->settled.gets,
			in->fetches_started - in->fetches_ended);
}

static void write_producer(struct anvil_hang *hang, const struct anvil_producer *producer)
{
	const struct anvil_ring *handle = &producer->queue->ring;
	if (producer->done != producer->posted && anvil_hang_admit(hang, ANVIL_HANG_COPY_RING))
		anvil_hang_line(hang,
				"the proxy engine's copy ring: %" PRIu64 " packets posted, %" PRIu64
				" submitted, %" PRIu64 " done; wptr %" PRIu64 ", rptr %" PRIu64,
				producer->posted, producer->submitted, producer->done, anvil_load64(handle->published),
				anvil_load64(handle->rptr));
}

static void dump_ring(struct anvil_hang *hang, const struct anvil_proxy *proxy, const struct anvil_producer *producer)
{
	const struct anvil_ring *handle = &producer->queue->ring;
	uint64_t published = anvil_load64(handle->published), rptr = anvil_load64(handle->rptr);
	struct anvil_dump_header ring = anvil_hang_copy_ring(producer->queue, published, rptr);
	ring.kind = ANVIL_DUMP_PROXY_PACKETS;
	while (ring.peer + 1 < proxy->comm->nranks && proxy->producer_to[ring.peer] != producer)
		ring.peer++;
	if (ring.posted)
		anvil_hang_dump(hang, &ring, handle->slots);
}

static void write_proxy(struct anvil_hang *hang, const struct anvil_proxy *proxy)
{
	for (const struct anvil_proxy_client *client = proxy->clients; client; client = client->next)
		for (size_t i = 0; i < client->n_flows; i++)
			write_flow(hang, &client->flows[i]);
	for (struct anvil_link *link = TAILQ_FIRST(&proxy->busy_links); link; link = TAILQ_NEXT(link, busy))
		write_link(hang, link);
	for (const struct anvil_producer *producer = proxy->started ? proxy->producers : NULL; producer;
	     producer = producer->next)
		write_producer(hang, producer);
}

void anvil_proxy_report(struct anvil_proxy *proxy, struct anvil_hang *hang)
{
	proxy->lock.waiters++;
	bool locked = anvil_lock_within(&proxy->lock.mutex, MAX_FOR_LOCK);
	proxy->lock.waiters--;
	if (!locked) {
		anvil_hang_line(hang, "the proxy engine is not shown: a thread has held its lock for %llu s",
				MAX_FOR_LOCK / ANVIL_SECOND);
		return;
	}
	write_proxy(hang, proxy);
	const struct anvil_producer *producers = proxy->started ? proxy->producers : NULL;
	anvil_proxy_unlock(proxy);
	/* Not under the lock, as a dump calls the driver. A started engine's producers stay as they are. */
	for (const struct anvil_producer *producer = producers; producer; producer = producer->next)
		dump_ring(hang, proxy, producer);
}

void anvil_proxy_dump(struct anvil_proxy *proxy)
{
	if (proxy->dumped)
		return;
	proxy->dumped = anvil_proxy_failed(proxy);
	struct anvil_hang hang = anvil_hang_after_error(proxy->comm);
	write_proxy(&hang, proxy);
	anvil_hang_finish(&hang);
}
