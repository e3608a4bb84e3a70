#include "plugin/engine/proxy/flow.h"

#include <stdlib.h>

#include "plugin/engine/proxy/link.h"

#define REQUESTS_PER_BLOCK 64

struct anvil_request_block {
	struct anvil_request_block *next;
	struct anvil_proxy_request requests[REQUESTS_PER_BLOCK];
};

static struct anvil_proxy_request *take_request(struct anvil_proxy_client *client)
{
	/* Pairs with the CAS in anvil_proxy_test(), after which a caller leaves the request alone. */
	if (!client->spare)
		client->spare = atomic_exchange(&client->returned, NULL);
	if (!client->spare) {
		struct anvil_request_block *block = calloc(1, sizeof(*block));
		if (!block)
			return NULL;
		for (size_t i = 1; i < REQUESTS_PER_BLOCK; i++)
			block->requests[i - 1].next = &block->requests[i];
		block->next = client->blocks;
		client->blocks = block;
		client->spare = block->requests;
	}
	struct anvil_proxy_request *request = client->spare;
	client->spare = request->next;
	return request;
}

void anvil_client_free_requests(struct anvil_proxy_client *client)
{
	for (struct anvil_request_block *block; (block = client->blocks); free(block))
		client->blocks = block->next;
}

void anvil_flow_list(struct anvil_flow *flow)
{
	if (!flow->listed)
		TAILQ_INSERT_TAIL(&flow->client->proxy->busy_flows, flow, busy);
	flow->listed = true;
	flow->idle_rounds = 0;
}

void anvil_flow_unlist(struct anvil_flow *flow)
{
	if (flow->listed)
		TAILQ_REMOVE(&flow->client->proxy->busy_flows, flow, busy);
	flow->listed = false;
}

struct anvil_proxy_request *anvil_flow_accept(struct anvil_flow *flow, const struct anvil_proxy_op *op)
{
	struct anvil_proxy_request *request = take_request(flow->client);
	if (!request) {
		anvil_sticky_fail(flow->client->error, -ENOMEM,
				  "rank %d: no host memory to queue an operation to rank %d",
				  flow->client->proxy->comm->rank, flow->peer);
		return NULL;
	}
	request->next = NULL;
	request->flow = flow;
	request->number = flow->accepted++;
	atomic_store_explicit(&request->status, ANVIL_REQUEST_PENDING, memory_order_relaxed);
	request->tests = 0;
	request->op = *op;
	request->moved = 0;
	request->owes_signal = anvil_op_signals(op);
	request->owes_count = op->counts;
	request->goals = (struct anvil_goals){{0}};

	if (flow->first)
		flow->last->next = request;
	else
		flow->first = request;
	flow->last = request;
	flow->to_move = flow->to_move ? flow->to_move : request;
	flow->to_signal = flow->to_signal ? flow->to_signal : request;
	flow->to_count = flow->to_count ? flow->to_count : request;
	anvil_flow_list(flow);
	return request;
}

static struct anvil_producer *producer_of(const struct anvil_flow *flow)
{
	return flow->client->proxy->producer_to[flow->peer];
}

/* What comes next. A ring and a link each keep their own order, so what takes one need not wait for that one. */
enum next_step {
	NEXT_BY_CPU,
	NEXT_BY_RING,
	NEXT_BY_LINK,
};

/* Whether the next step, if it is taken now, follows all the work up to `goals`. */
static bool may_follow(const struct anvil_flow *flow, const struct anvil_goals *goals, enum next_step next)
{
	if (producer_of(flow)->done < goals->on[next == NEXT_BY_RING ? ANVIL_BY_COPY_OUT : ANVIL_BY_RING])
		return false;
	const struct anvil_link *link = flow->client->proxy->links[flow->peer];
	if (!link)
		return true;
	if (link->in.settled.gets < goals->on[ANVIL_BY_REPLY])
		return false;
	return next == NEXT_BY_LINK || link->out.acknowledged >= goals->on[ANVIL_BY_LINK];
}

static enum next_step step_to(struct anvil_memory cell)
{
	if (!cell.address)
		return NEXT_BY_LINK;
	return cell.reach.cpu ? NEXT_BY_CPU : NEXT_BY_RING;
}

/* The address is null if the peer must do the work itself. */
static struct anvil_memory peer_memory(const struct anvil_flow *flow, struct anvil_proxy_place place)
{
	if (flow->peer == flow->client->proxy->comm->rank)
		return anvil_own_memory(place);
	uint64_t base = anvil_window_base(place.window, flow->peer);
	return (struct anvil_memory){base ? (char *)(base + place.offset) : NULL, {.engine = true}};
}

/* A link without atomics still carries data. The signal then goes to the peer's proxy engine, once that has landed. */
static struct anvil_memory peer_data(const struct anvil_flow *flow, struct anvil_proxy_place place)
{
	const uint64_t base =
		place.window->copy_bases ? __atomic_load_n(&place.window->copy_bases[flow->peer], __ATOMIC_RELAXED) : 0;
	if (!base)
		return peer_memory(flow, place);
	return (struct anvil_memory){(char *)(base + place.offset), {.engine = true}};
}

static struct anvil_proxy_place after(struct anvil_proxy_place place, uint64_t bytes)
{
	return (struct anvil_proxy_place){place.window, place.offset + bytes};
}

static uint64_t move_by_link(struct anvil_flow *flow, struct anvil_proxy_request *request)
{
	const struct anvil_proxy_op *op = &request->op;
	struct anvil_link *link = anvil_link_open(flow->client->proxy, flow->peer);
	if (!link)
		return 0;
	struct anvil_proxy_place local = after(op->local, request->moved), remote = after(op->remote, request->moved);
	uint64_t bytes = op->bytes - request->moved, *goals = request->goals.on;
	if (op->verb == ANVIL_VERB_GET)
		return anvil_link_get(link, local, remote, bytes, &goals[ANVIL_BY_REPLY]);
	if (op->verb == ANVIL_VERB_PUT_VALUE)
		return anvil_link_put_value(link, remote, op->value, bytes, &goals[ANVIL_BY_LINK]);
	return anvil_link_put(link, remote, local, bytes, &goals[ANVIL_BY_LINK]);
}

/* Returns how many bytes are on their way. */
static uint64_t move_chunk(struct anvil_flow *flow, struct anvil_proxy_request *request)
{
	struct anvil_proxy_op *op = &request->op;
	/* A value goes the way of its signal, which then need not wait for this rank's ring. */
	bool with_signal = op->verb == ANVIL_VERB_PUT_VALUE && anvil_op_signals(op);
	struct anvil_memory there = (with_signal ? peer_memory : peer_data)(flow, after(op->remote, request->moved));
	if (!there.address)
		return move_by_link(flow, request);
	struct anvil_memory here = {(char *)&op->value, {.cpu = true}};
	if (op->verb != ANVIL_VERB_PUT_VALUE)
		here = anvil_own_memory(after(op->local, request->moved));
	bool get = op->verb == ANVIL_VERB_GET;
	struct anvil_memory to = get ? here : there, from = get ? there : here;
	uint64_t *goals = request->goals.on;
	uint64_t bytes =
		anvil_producer_copy(producer_of(flow), to, from, op->bytes - request->moved, &goals[ANVIL_BY_RING]);
	if (!to.reach.engine)
		goals[ANVIL_BY_COPY_OUT] = goals[ANVIL_BY_RING];
	return bytes;
}

bool anvil_flow_move(struct anvil_flow *flow, struct anvil_proxy_request *request)
{
	uint64_t bytes = request->moved < request->op.bytes ? move_chunk(flow, request) : 0;
	request->moved += bytes;
	return bytes;
}

bool anvil_flow_landed(const struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	return may_follow(flow, &request->goals, NEXT_BY_CPU);
}

static struct anvil_proxy_place signal_of(const struct anvil_flow *flow, const struct anvil_proxy_op *op)
{
	const struct anvil_proxy_rings *rings = &flow->client->rings;
	if (!op->signals_by_index)
		return op->signal;
	return (struct anvil_proxy_place){rings->cells,
					  flow->context * rings->signal_stride + op->signal_index * sizeof(uint64_t)};
}

bool anvil_flow_signal(struct anvil_flow *flow, struct anvil_proxy_request *request, const struct anvil_goals *behind)
{
	const struct anvil_proxy_op *op = &request->op;
	struct anvil_proxy_place place = signal_of(flow, op);
	struct anvil_memory cell = peer_memory(flow, place);
	if (!may_follow(flow, behind, step_to(cell)))
		return false;
	/* A signal with no data follows earlier signals too, as barriers need. */
	bool after_signals = !op->bytes;
	uint64_t *goals = request->goals.on;
	if (cell.address)
		return anvil_producer_add(producer_of(flow), cell, op->operand, after_signals, &goals[ANVIL_BY_RING]);
	struct anvil_link *link = anvil_link_open(flow->client->proxy, flow->peer);
	return link && anvil_link_signal(link, place, op->operand, after_signals, &goals[ANVIL_BY_LINK]);
}

static void keep_signals_behind(struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	for (int path = 0; path < ANVIL_PROXY_PATHS; path++)
		flow->signal_after.on[path] = ANVIL_MAX(flow->signal_after.on[path], request->goals.on[path]);
}

bool anvil_flow_send_signals(struct anvil_flow *flow)
{
	struct anvil_proxy_request *start = flow->to_signal;
	for (struct anvil_proxy_request *request; (request = flow->to_signal) != flow->to_move;) {
		keep_signals_behind(flow, request);
		if (request->owes_signal && !anvil_flow_signal(flow, request, &flow->signal_after))
			break;
		keep_signals_behind(flow, request);
		flow->to_signal = request->next;
	}
	return flow->to_signal != start;
}

static bool move_data(struct anvil_flow *flow)
{
	bool moved = false;
	for (struct anvil_proxy_request *request; (request = flow->to_move); moved = true) {
		bool started = anvil_flow_move(flow, request);
		/* A chunk a round: a long transfer takes turns with other flows. */
		if (request->moved < request->op.bytes)
			return moved || started;
		flow->to_move = request->next;
		/* At once, or later data would get in front of this signal. */
		anvil_flow_send_signals(flow);
	}
	return moved;
}

bool anvil_flow_count(struct anvil_flow *flow, struct anvil_proxy_request *request)
{
	const struct anvil_proxy_rings *rings = &flow->client->rings;
	size_t counters = rings->counter_offset + flow->context * rings->counter_stride;
	struct anvil_memory cell = anvil_own_memory(
		(struct anvil_proxy_place){rings->cells, counters + request->op.counter_index * sizeof(uint64_t)});
	/* Kernels add to counters too. */
	cell.reach.sole_writer = false;
	return may_follow(flow, &request->goals, step_to(cell)) &&
	       anvil_producer_add(producer_of(flow), cell, 1, false, &request->goals.on[ANVIL_BY_RING]);
}

void anvil_flow_add_counts(struct anvil_flow *flow)
{
	for (struct anvil_proxy_request *request; (request = flow->to_count) != flow->to_signal;) {
		if (request->owes_count && !anvil_flow_count(flow, request))
			return;
		flow->to_count = request->next;
	}
}

static void tally(const struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	struct anvil_proxy_counts *counts = &flow->client->counts;
	if (!(request->goals.on[ANVIL_BY_LINK] | request->goals.on[ANVIL_BY_REPLY]))
		counts->by_copy_ring += request->op.bytes || anvil_op_signals(&request->op);
	else if (flow->client->proxy->comm->peers[flow->peer].locality == ANVIL_OTHER_HOST)
		counts->by_network++;
	else
		counts->by_shared_memory++;
}

bool anvil_flow_first_is_done(const struct anvil_flow *flow)
{
	return flow->first != flow->to_count && anvil_flow_landed(flow, flow->first);
}

void anvil_flow_complete_first(struct anvil_flow *flow, int status)
{
	struct anvil_proxy_client *client = flow->client;
	struct anvil_proxy_request *request = flow->first;
	if (!status)
		tally(flow, request);
	flow->first = request->next;
	atomic_store_explicit(&flow->completed, request->number + 1, memory_order_relaxed);
	if (client->rings.decoder) {
		request->next = client->spare;
		client->spare = request;
	} else {
		/* Pairs with the load in anvil_proxy_test(): from here on the request is the caller's. */
		atomic_store_explicit(&request->status, status, memory_order_release);
	}
}

int anvil_flow_status(const struct anvil_flow *flow)
{
	int status = anvil_client_status(flow->client);
	if (status)
		return status;
	/* A kernel may have met an error that the host has yet to put into words. */
	const struct anvil_dev_report *reports = flow->client->rings.reports;
	return reports && anvil_load32(&reports[flow->context].error) ? -ECANCELED : 0;
}

void anvil_flow_stop(struct anvil_flow *flow)
{
	if (anvil_proxy_failed(flow->client->proxy))
		anvil_proxy_dump(flow->client->proxy);
	flow->to_move = flow->to_signal = flow->to_count = NULL;
}

bool anvil_flow_progress(struct anvil_flow *flow)
{
	if (!flow->first)
		return false;
	if (flow->client->proxy->debugging)
		return anvil_debug_progress(flow);
	int status = anvil_flow_status(flow);
	if (status) {
		anvil_flow_stop(flow);
		while (flow->first)
			anvil_flow_complete_first(flow, status);
		return true;
	}
	bool happened = anvil_flow_send_signals(flow);
	happened |= move_data(flow);
	anvil_flow_add_counts(flow);

	struct anvil_proxy_request *oldest = flow->first;
	while (anvil_flow_first_is_done(flow))
		anvil_flow_complete_first(flow, 0);
	return happened || flow->first != oldest;
}

bool anvil_flow_uses(const struct anvil_flow *flow, const struct anvil_window_state *window)
{
	for (const struct anvil_proxy_request *request = flow->first; request; request = request->next) {
		const struct anvil_proxy_op *op = &request->op;
		if (op->local.window == window || op->remote.window == window || op->signal.window == window ||
		    flow->client->rings.cells == window)
			return true;
	}
	return false;
}
