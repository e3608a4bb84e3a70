/* Clients, and the calls by which the host posts and tests operations. */
#include <inttypes.h>
#include <stdlib.h>

#include "plugin/engine/proxy/decoder.h"
#include "plugin/util/system.h"

/* NCCL tests every pending request and then calls for progress, but one of its callers only tests. */
#define TESTS_PER_PROGRESS 256
#define TESTS_OF_OLDEST_PER_PROGRESS 4

int anvil_proxy_client_create(struct anvil_proxy *proxy, const struct anvil_proxy_rings *rings,
			      struct anvil_sticky_error *error, struct anvil_proxy_client **out)
{
	size_t nranks = (size_t)proxy->comm->nranks, contexts = rings ? rings->contexts : 1;
	size_t n_flows = nranks * contexts * (rings && rings->companions ? 2 : 1);
	struct anvil_proxy_client *client = calloc(1, sizeof(*client) + n_flows * sizeof(client->flows[0]));
	if (!client)
		return anvil_fail(-ENOMEM, "rank %d: no host memory for %zu queues. Ask for fewer contexts.",
				  proxy->comm->rank, n_flows);
	int err = anvil_proxy_start(proxy);
	if (!err && rings)
		err = anvil_bypass_claim_signals(&proxy->bypass, rings->cells);
	if (err) {
		free(client);
		return err;
	}
	client->proxy = proxy;
	client->error = error;
	if (rings)
		client->rings = *rings;
	client->n_flows = n_flows;
	for (size_t i = 0; i < n_flows; i++) {
		client->flows[i].client = client;
		client->flows[i].context = (unsigned)(i / nranks % contexts);
		client->flows[i].peer = (int)(i % nranks);
	}
	anvil_proxy_lock(proxy);
	client->next = proxy->clients;
	proxy->clients = client;
	anvil_proxy_unlock(proxy);
	*out = client;
	return 0;
}

/* So that a drain ends even while other threads keep posting. */
static void set_drain_goals(struct anvil_proxy_client *client)
{
	for (struct anvil_flow *flow = client->flows; flow < client->flows + client->n_flows; flow++) {
		flow->drain_goal = flow->accepted + anvil_flow_waiting(flow, client->rings.depth);
		if (flow->drain_goal != flow->completed)
			anvil_flow_list(flow);
	}
}

/* Changes whenever a request completes, or a long one starts another chunk. */
static uint64_t progress_of(const struct anvil_flow *flow)
{
	return flow->completed * ANVIL_GOLDEN_RATIO + (flow->to_move ? flow->to_move->moved : 0);
}

/* Returns false, having failed the client, if it stands still for the timeout. With `dump`, logs all queues. */
static bool await_drain_goals(struct anvil_proxy_client *client, struct anvil_waiter *waiter, bool dump)
{
	struct anvil_comm_state *comm = client->proxy->comm;
	for (struct anvil_flow *flow = client->flows; flow < client->flows + client->n_flows; flow++)
		while (flow->completed < flow->drain_goal) {
			/* A failed client's work is being discarded, which must end before its memory goes. */
			struct anvil_waiter endless = anvil_waiter_begin(ANVIL_NO_TIMEOUT);
			if (anvil_client_status(client)) {
				anvil_proxy_wait_step(client->proxy, &endless);
				continue;
			}
			uint64_t before = progress_of(flow);
			if (!anvil_proxy_wait_step(client->proxy, waiter)) {
				if (dump)
					anvil_proxy_dump(client->proxy);
				anvil_sticky_fail(client->error, -ETIMEDOUT,
						  "rank %d: %" PRIu64 " operations to rank %d were not complete after "
						  "%.3g s. See that rank's log, or raise " ANVIL_SETTING_PREFIX
						  "TIMEOUT.",
						  comm->rank, flow->drain_goal - flow->completed, flow->peer,
						  (double)comm->settings.rank_timeout / ANVIL_SECOND);
				return false;
			}
			if (progress_of(flow) != before)
				anvil_waiter_progress(waiter);
		}
	return true;
}

void anvil_proxy_drain(struct anvil_proxy *proxy)
{
	struct anvil_waiter waiter = anvil_waiter_begin(proxy->comm->settings.rank_timeout);
	bool on_time = true;
	anvil_proxy_lock(proxy);
	for (struct anvil_proxy_client *client = proxy->clients; client; client = client->next)
		set_drain_goals(client);
	/* Past the timeout too: a client that is not failed now would get a timeout of its own from the next drain. */
	for (struct anvil_proxy_client *client = proxy->clients; client; client = client->next)
		on_time &= await_drain_goals(client, &waiter, on_time);
	/* An error completes requests at once, while their packets still run. */
	anvil_proxy_await_packets(proxy);
	anvil_proxy_unlock(proxy);
}

void anvil_proxy_client_destroy(struct anvil_proxy_client *client)
{
	if (!client)
		return;
	struct anvil_proxy *proxy = client->proxy;
	anvil_proxy_lock(proxy);
	set_drain_goals(client);
	struct anvil_waiter waiter = anvil_waiter_begin(proxy->comm->settings.rank_timeout);
	await_drain_goals(client, &waiter, true);
	for (size_t i = 0; i < client->n_flows; i++)
		anvil_flow_unlist(&client->flows[i]);
	ANVIL_UNLINK(proxy->clients, client);
	anvil_proxy_unlock(proxy);
	anvil_client_free_requests(client);
	free(client);
}

void anvil_proxy_client_skip_abandoned(struct anvil_proxy_client *client, const uint32_t *produced,
				       const struct anvil_dev_state *states)
{
	struct anvil_comm_state *comm = client->proxy->comm;
	struct anvil_device *device = comm->device;
	size_t nranks = (size_t)comm->nranks;
	for (unsigned context = 0; context < client->rings.contexts; context++) {
		/* Not under the lock: the driver may keep this thread waiting, and other clients must go on. */
		uint32_t abandoned, indices[ANVIL_MAX_RANKS];
		if (device->platform->copy(device, &abandoned, &states[context].abandoned, sizeof(abandoned)))
			return;
		if (!abandoned)
			continue;
		if (device->platform->copy(device, indices, produced + context * client->rings.index_stride,
					   nranks * sizeof(*indices)))
			return;
		anvil_proxy_lock(client->proxy);
		for (size_t peer = 0; peer < nranks; peer++)
			anvil_descriptors_pass_holes(&client->flows[context * nranks + peer], indices[peer]);
		anvil_proxy_unlock(client->proxy);
	}
}

void anvil_proxy_client_add_counts(struct anvil_proxy_client *client, struct anvil_proxy_counts *sum)
{
	anvil_proxy_lock(client->proxy);
	sum->by_copy_ring += client->counts.by_copy_ring;
	sum->by_shared_memory += client->counts.by_shared_memory;
	sum->by_network += client->counts.by_network;
	anvil_proxy_unlock(client->proxy);
}

/* Makes the error that stopped a client this thread's last. */
static int recall_error(const struct anvil_proxy_client *client)
{
	int err = anvil_sticky_check(client->error);
	return err ? err : anvil_sticky_check(&client->proxy->comm->error);
}

int anvil_proxy_post(struct anvil_proxy_client *client, const struct anvil_proxy_op *op,
		     struct anvil_proxy_request **out)
{
	struct anvil_proxy *proxy = client->proxy;
	if (anvil_client_status(client))
		return recall_error(client);
	int err = anvil_check_op(client, op);
	if (err)
		return anvil_sticky_fail(client->error, err, "rank %d, peer %d: %s", proxy->comm->rank, op->peer,
					 anvil_error_message());

	struct anvil_flow *flow = &client->flows[op->peer];
	anvil_proxy_lock(proxy);
	struct anvil_proxy_request *request = anvil_flow_accept(flow, op);
	anvil_flow_progress(flow);
	anvil_proxy_push(proxy);
	anvil_proxy_unlock(proxy);
	if (!request)
		return -ENOMEM;
	*out = request;
	return 0;
}

int anvil_proxy_test(struct anvil_proxy_request *request, bool *done)
{
	struct anvil_proxy_client *client = request->flow->client;
	request->tests++;
	if (request->status == ANVIL_REQUEST_PENDING && request->tests % TESTS_OF_OLDEST_PER_PROGRESS == 0 &&
	    (request->number == request->flow->completed || request->tests % TESTS_PER_PROGRESS == 0))
		anvil_proxy_progress(client->proxy);
	/* Pairs with the release in anvil_flow_complete_first(): the data has arrived. */
	int status = request->status;
	*done = !status;
	if (status == ANVIL_REQUEST_PENDING)
		return 0;
	request->next = atomic_load_explicit(&client->returned, memory_order_relaxed);
	/* Pairs with the exchange in take_request(). */
	while (!atomic_compare_exchange_weak(&client->returned, &request->next, request))
		;
	return status ? recall_error(client) : 0;
}
