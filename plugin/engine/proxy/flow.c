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

struct anvil_proxy_request *anvil_flow_accept(struct anvil_flow *flow, const struct anvil_task *task)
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
	request->bare = !task->op.bytes;
	request->goals = (struct anvil_goals){{0}};
	request->task = *task;

	*(flow->first ? &flow->last->next : &flow->first) = request;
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

/* Whether the work is complete on every path, but for the ring or the link if what follows takes the same. */
static bool reached(const struct anvil_flow *flow, const struct anvil_goals *goals, bool but_ring, bool but_link)
{
	const struct anvil_link *link = flow->client->proxy->links[flow->peer];
	if (producer_of(flow)->done < goals->on[but_ring ? ANVIL_BY_COPY_OUT : ANVIL_BY_RING])
		return false;
	return !link || ((but_link || link->out.acknowledged >= goals->on[ANVIL_BY_LINK]) &&
			 link->in.settled.gets >= goals->on[ANVIL_BY_REPLY]);
}

/* The address is null if the peer must do the work itself. */
static struct anvil_memory peer_memory(const struct anvil_flow *flow, struct anvil_proxy_place place)
{
	if (flow->peer == flow->client->proxy->comm->rank)
		return anvil_own_memory(place);
	uint64_t base = place.window->peers[flow->peer].base;
	return (struct anvil_memory){base ? (char *)(base + place.offset) : NULL, {.engine = true}};
}

static uint64_t move_by_link(struct anvil_flow *flow, struct anvil_proxy_request *request)
{
	const struct anvil_task *task = &request->task;
	const struct anvil_proxy_op *op = &task->op;
	struct anvil_link *link = anvil_link_open(flow->client->proxy, flow->peer);
	if (!link)
		return 0;
	if (op->verb == ANVIL_PROXY_GET)
		return anvil_link_get(link, op->local, op->remote, op->bytes, &request->goals.on[ANVIL_BY_REPLY]);
	uint64_t *goal = &request->goals.on[ANVIL_BY_LINK];
	return task->is_value ? anvil_link_put_value(link, op->remote, task->value, op->bytes, goal)
			      : anvil_link_put(link, op->remote, op->local, op->bytes, goal);
}

/* Returns how many bytes are on their way. */
static uint64_t move_chunk(struct anvil_flow *flow, struct anvil_proxy_request *request)
{
	struct anvil_task *task = &request->task;
	struct anvil_memory there = peer_memory(flow, task->op.remote);
	if (!there.address)
		return move_by_link(flow, request);
	struct anvil_memory here = task->is_value ? (struct anvil_memory){(char *)&task->value, {.cpu = true}}
						  : anvil_own_memory(task->op.local);
	bool get = task->op.verb == ANVIL_PROXY_GET;
	struct anvil_memory to = get ? here : there, from = get ? there : here;
	uint64_t *goals = request->goals.on;
	uint64_t bytes = anvil_producer_copy(producer_of(flow), to, from, task->op.bytes, &goals[ANVIL_BY_RING]);
	if (!to.reach.engine)
		goals[ANVIL_BY_COPY_OUT] = goals[ANVIL_BY_RING];
	return bytes;
}

bool anvil_flow_move(struct anvil_flow *flow, struct anvil_proxy_request *request)
{
	struct anvil_proxy_op *op = &request->task.op;
	uint64_t bytes = op->bytes ? move_chunk(flow, request) : 0;
	op->local.offset += bytes;
	op->remote.offset += bytes;
	op->bytes -= bytes;
	return bytes;
}

bool anvil_flow_landed(const struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	return reached(flow, &request->goals, false, false);
}

bool anvil_flow_signal(struct anvil_flow *flow, struct anvil_proxy_request *request, const struct anvil_goals *after)
{
	const struct anvil_proxy_op *op = &request->task.op;
	struct anvil_memory cell = peer_memory(flow, op->signal);
	if (!reached(flow, after, cell.address && !cell.reach.cpu, !cell.address))
		return false;
	if (cell.address)
		return anvil_producer_add(producer_of(flow), cell, op->operand, request->bare,
					  &request->goals.on[ANVIL_BY_RING]);
	struct anvil_link *link = anvil_link_open(flow->client->proxy, flow->peer);
	return link &&
	       anvil_link_signal(link, op->signal, op->operand, request->bare, &request->goals.on[ANVIL_BY_LINK]);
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
		if (request->task.op.signal.window && !anvil_flow_signal(flow, request, &flow->signal_after))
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
		if (request->task.op.bytes)
			return moved || started;
		flow->to_move = request->next;
		/* At once, or later data would get in front of this signal. */
		anvil_flow_send_signals(flow);
	}
	return moved;
}

bool anvil_flow_count(struct anvil_flow *flow, struct anvil_proxy_request *request)
{
	struct anvil_memory cell = anvil_own_memory(request->task.counter);
	return reached(flow, &request->goals, !cell.reach.cpu, false) &&
	       anvil_producer_add(producer_of(flow), cell, 1, false, &request->goals.on[ANVIL_BY_RING]);
}

void anvil_flow_add_counts(struct anvil_flow *flow)
{
	for (struct anvil_proxy_request *request; (request = flow->to_count) != flow->to_signal;) {
		if (request->task.counter.window && !anvil_flow_count(flow, request))
			return;
		flow->to_count = request->next;
	}
}

static void tally(const struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	struct anvil_proxy_counts *counts = &flow->client->counts;
	if (!(request->goals.on[ANVIL_BY_LINK] | request->goals.on[ANVIL_BY_REPLY]))
		counts->by_copy_ring += !request->bare || request->task.op.signal.window;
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
	if (client->rings.slots) {
		request->next = client->spare;
		client->spare = request;
	} else {
		/* From here on the request is the caller's. */
		atomic_store_explicit(&request->status, status, memory_order_release);
	}
}

int anvil_flow_status(const struct anvil_flow *flow)
{
	int status = anvil_client_status(flow->client);
	return status || !anvil_descriptors_failed(flow) ? status : -ECANCELED;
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
	if (flow->client->proxy->inspects)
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
		const struct anvil_task *task = &request->task;
		if (task->op.local.window == window || task->op.remote.window == window ||
		    task->op.signal.window == window || task->counter.window == window)
			return true;
	}
	return false;
}
