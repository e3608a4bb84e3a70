/* A round of the engine, for a caller that tests or waits, or for one of the engine's threads. */
#include "plugin/engine/proxy/decoder.h"
#include "plugin/engine/proxy/link.h"

/* A ring that has had work is polled every round for this long; the others take turns, so that they cost little. */
#define WARM_ROUNDS 4096
#define COLD_RINGS_PER_ROUND 16

#define WATCH_EVERY (10 * ANVIL_MS)
#define MAX_SLEEP ANVIL_MS

/* Whoever comes first gets the staging and the room in the rings, so each comes first in turn. */
#define ROTATE(list)                                                     \
	do {                                                             \
		__typeof__(TAILQ_FIRST(list)) first = TAILQ_FIRST(list); \
		if (first && TAILQ_NEXT(first, busy)) {                  \
			TAILQ_REMOVE(list, first, busy);                 \
			TAILQ_INSERT_TAIL(list, first, busy);            \
		}                                                        \
	} while (0)

static void deliver(void *proxy, int peer, const void *frame, size_t bytes)
{
	struct anvil_link *link = anvil_link_open(proxy, peer);
	if (link)
		anvil_link_receive(link, frame, bytes);
}

static bool receive(struct anvil_proxy *proxy, struct anvil_transport *transport)
{
	int count = transport ? transport->ops->poll(transport, deliver, proxy) : 0;
	if (count < 0 && count != -EAGAIN)
		anvil_sticky_fail(&proxy->comm->error, count, "rank %d: %s", proxy->comm->rank, anvil_error_message());
	return count > 0;
}

/* Lists the flows whose rings have something. */
static void scan_rings(struct anvil_proxy_client *client, size_t count)
{
	if (client->rings.decoder->answer_doorbells)
		client->rings.decoder->answer_doorbells(client);
	for (count = ANVIL_MIN(count, client->n_flows); count; count--) {
		struct anvil_flow *flow = &client->flows[client->next_to_scan];
		if (++client->next_to_scan == client->n_flows)
			client->next_to_scan = 0;
		if (!flow->listed && anvil_flow_waiting(flow, 1))
			anvil_flow_list(flow);
	}
}

static bool serve_flows(struct anvil_proxy *proxy)
{
	bool happened = false;
	ROTATE(&proxy->busy_flows);
	for (struct anvil_flow *flow = TAILQ_FIRST(&proxy->busy_flows), *next; flow; flow = next) {
		next = TAILQ_NEXT(flow, busy);
		bool has_ring = flow->client->rings.decoder;
		happened |= has_ring && anvil_flow_take(flow);
		happened |= anvil_flow_progress(flow);
		if (has_ring)
			anvil_flow_report(flow);
		if (has_ring ? flow->reported == flow->accepted && ++flow->idle_rounds > WARM_ROUNDS : !flow->first)
			anvil_flow_unlist(flow);
	}
	return happened;
}

static bool submit_packets(struct anvil_proxy *proxy)
{
	bool happened = false;
	for (struct anvil_producer *producer = proxy->producers; producer; producer = producer->next) {
		if (anvil_proxy_failed(proxy))
			anvil_producer_cancel(producer);
		happened |= anvil_producer_submit(producer);
	}
	return happened;
}

bool anvil_proxy_push(struct anvil_proxy *proxy)
{
	bool happened = submit_packets(proxy);
	if (TAILQ_EMPTY(&proxy->busy_links))
		return happened;
	ROTATE(&proxy->busy_links);
	for (struct anvil_link *link = TAILQ_FIRST(&proxy->busy_links), *next; link; link = next) {
		next = TAILQ_NEXT(link, busy);
		happened |= anvil_link_progress(link);
		if (anvil_link_idle(link)) {
			/* A failure makes a link idle whatever it holds, and the dump lists only busy ones. */
			if (anvil_proxy_failed(proxy))
				anvil_proxy_dump(proxy);
			TAILQ_REMOVE(&proxy->busy_links, link, busy);
			link->listed = false;
		}
	}
	return submit_packets(proxy) || happened;
}

/* Returns whether anything happened. */
static bool run_round(struct anvil_proxy *proxy, size_t cold_rings)
{
	if (!proxy->started)
		return false;
	bool happened = receive(proxy, proxy->shm);
	happened |= receive(proxy, proxy->network);
	for (struct anvil_producer *producer = proxy->producers; producer; producer = producer->next)
		happened |= anvil_producer_reap(producer);
	for (struct anvil_proxy_client *client = proxy->clients; client; client = client->next)
		if (client->rings.decoder)
			scan_rings(client, cold_rings);
	happened |= serve_flows(proxy);
	return anvil_proxy_push(proxy) || happened;
}

void anvil_proxy_progress(struct anvil_proxy *proxy)
{
	atomic_store_explicit(&proxy->service.helped, true, memory_order_relaxed);
	if (!anvil_poll_trylock(&proxy->lock))
		return;
	run_round(proxy, COLD_RINGS_PER_ROUND);
	anvil_proxy_unlock(proxy);
}

bool anvil_proxy_serve(struct anvil_proxy *proxy, uint64_t now, enum anvil_scan scan)
{
	if (now >= proxy->watched_at + WATCH_EVERY)
		anvil_proxy_watch(proxy);
	return run_round(proxy, scan == ANVIL_SCAN_ALL ? SIZE_MAX : COLD_RINGS_PER_ROUND);
}

bool anvil_proxy_wait_step(struct anvil_proxy *proxy, struct anvil_waiter *waiter)
{
	if (waiter->waited >= waiter->timeout)
		return false;
	uint64_t now = anvil_now();
	if (anvil_proxy_serve(proxy, now, ANVIL_SCAN_SOME) || !waiter->waited)
		proxy->active_at = now;
	anvil_poll_pause(&proxy->lock, anvil_backoff_time(now - proxy->active_at, MAX_SLEEP));
	anvil_waiter_timed_out(waiter);
	return true;
}
