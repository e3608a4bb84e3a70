#include "snapshot.h"

#include <stdlib.h>

#include "flow.h"
#include "link.h"

static uint32_t serial_of(struct anvil_proxy_place place)
{
	return place.window ? (uint32_t)place.window->serial : 0;
}

struct anvil_trace_event anvil_request_event(const struct anvil_proxy_request *request)
{
	const struct anvil_proxy_op *op = &request->op;
	struct anvil_trace_event event = {.bytes = op->bytes,
					  .operand = op->operand,
					  .context = (uint16_t)request->flow->context,
					  .peer = (uint16_t)request->flow->peer};
	if (op->bytes) {
		event.verb = (uint8_t)op->verb;
		event.local_window = serial_of(op->local);
		event.local_offset = op->verb == ANVIL_VERB_PUT_VALUE ? op->value : op->local.offset;
		event.remote_window = serial_of(op->remote);
		event.remote_offset = op->remote.offset;
	}
	if (anvil_op_signals(op)) {
		event.flags = ANVIL_ACTION_ADD | (op->weak ? ANVIL_ACTION_WEAK : 0) |
			      (op->signals_by_index ? 0 : ANVIL_ACTION_AT_ADDRESS);
		event.signal = op->signals_by_index ? op->signal_index : op->signal.offset;
		event.signal_window = serial_of(op->signal);
	}
	if (op->counts) {
		event.flags |= ANVIL_ACTION_COUNT;
		event.counter = (uint32_t)op->counter_index;
	}
	return event;
}

/* A kernels' ring has counts of its own for what is complete. */
static bool is_shown(const struct anvil_flow *flow)
{
	return flow->first || (flow->accepted && !flow->client->rings.decoder);
}

static uint64_t count_from(const struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	return request ? flow->accepted - request->number : 0;
}

static struct anvil_flow_snapshot of_flow(const struct anvil_flow *flow)
{
	struct anvil_flow_snapshot snapshot = {.peer = flow->peer,
					       .context = flow->context,
					       .posted = flow->accepted,
					       .completed = flow->completed,
					       .short_of_data = count_from(flow, flow->to_move),
					       .short_of_signal = count_from(flow, flow->to_signal)};
	if (flow->first) {
		snapshot.oldest = anvil_request_event(flow->first);
		snapshot.oldest_bytes_to_start = flow->first->op.bytes - flow->first->moved;
	}
	return snapshot;
}

static struct anvil_link_snapshot of_link(const struct anvil_link *link)
{
	return (struct anvil_link_snapshot){.peer = link->peer,
					    .queued = link->out.queued,
					    .sent = link->out.sent,
					    .acknowledged = link->out.acknowledged,
					    .applied = link->in.applied.position,
					    .landed = link->in.settled.position,
					    .held_bytes = link->in.held_bytes,
					    .gets = link->in.gets_asked - link->in.settled.gets,
					    .fetches = link->in.fetches_started - link->in.fetches_ended};
}

static struct anvil_producer_snapshot of_producer(const struct anvil_proxy *proxy,
						  const struct anvil_producer *producer)
{
	int peer = 0;
	while (peer + 1 < proxy->comm->nranks && proxy->producer_to[peer] != producer)
		peer++;
	return (struct anvil_producer_snapshot){producer->queue, peer, producer->posted, producer->submitted,
						producer->done};
}

static int take(const struct anvil_proxy *proxy, struct anvil_proxy_snapshot *out)
{
	size_t n_flows = 0, nranks = (size_t)proxy->comm->nranks;
	for (const struct anvil_proxy_client *client = proxy->clients; client; client = client->next)
		for (size_t i = 0; i < client->n_flows; i++)
			n_flows += is_shown(&client->flows[i]);
	struct anvil_proxy_snapshot it = {.flows = calloc(n_flows + 1, sizeof(*it.flows)),
					  .links = calloc(nranks, sizeof(*it.links)),
					  .producers = calloc(nranks + 1, sizeof(*it.producers))};
	if (!it.flows || !it.links || !it.producers) {
		anvil_proxy_snapshot_free(&it);
		return anvil_fail_quietly(-ENOMEM, "no host memory");
	}
	for (const struct anvil_proxy_client *client = proxy->clients; client; client = client->next)
		for (size_t i = 0; i < client->n_flows; i++)
			if (is_shown(&client->flows[i]))
				it.flows[it.n_flows++] = of_flow(&client->flows[i]);
	for (struct anvil_link *link = TAILQ_FIRST(&proxy->busy_links); link; link = TAILQ_NEXT(link, busy))
		if (anvil_link_waits(link))
			it.links[it.n_links++] = of_link(link);
	/* Until it has started, another thread may be adding to the list. */
	if (proxy->started)
		for (const struct anvil_producer *producer = proxy->producers; producer; producer = producer->next)
			it.producers[it.n_producers++] = of_producer(proxy, producer);
	*out = it;
	return 0;
}

int anvil_proxy_snapshot(struct anvil_proxy *proxy, uint64_t timeout, struct anvil_proxy_snapshot *out)
{
	proxy->lock.waiters++;
	bool locked = anvil_lock_within(&proxy->lock.mutex, timeout);
	proxy->lock.waiters--;
	if (!locked)
		return anvil_fail_quietly(-EBUSY, "a thread has held its lock for %g s",
					  (double)timeout / ANVIL_SECOND);
	int err = take(proxy, out);
	anvil_proxy_unlock(proxy);
	return err;
}

void anvil_proxy_snapshot_free(struct anvil_proxy_snapshot *snapshot)
{
	free(snapshot->flows);
	free(snapshot->links);
	free(snapshot->producers);
}

void anvil_proxy_dump(struct anvil_proxy *proxy)
{
	struct anvil_proxy_snapshot snapshot;
	if (proxy->dumped || take(proxy, &snapshot))
		return;
	proxy->dumped = anvil_proxy_failed(proxy);
	proxy->comm->observer->proxy_failed(proxy->comm, &snapshot);
	anvil_proxy_snapshot_free(&snapshot);
}
