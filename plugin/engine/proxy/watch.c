/* Turns work that makes no progress into the communicator's error. */
#include "devicelib/kernel/ring.h"
#include "plugin/engine/proxy/link.h"

#define MAX_TICK (100 * ANVIL_MS)

static void watch_producer(struct anvil_proxy *proxy, struct anvil_producer *producer, uint64_t tick)
{
	struct anvil_comm_state *comm = proxy->comm;
	bool waits = producer->done != producer->posted, broken = waits && anvil_ring_failed(&producer->queue->ring);
	anvil_progress_poll(&producer->progress, tick, waits, producer->done);
	if (producer->progress.still_for < comm->settings.timeout && !broken)
		return;
	if (broken)
		anvil_sticky_fail(&comm->error, -EIO,
				  "rank %d: the copy ring has failed. See the log for its first error.", comm->rank);
	else
		anvil_sticky_fail(&comm->error, -ETIMEDOUT,
				  "rank %d: the copy ring has completed nothing for %.3g s. Run gin-anvil selftest, or "
				  "raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
				  comm->rank, (double)comm->settings.timeout / ANVIL_SECOND);
	producer->failed = true;
	anvil_queue_fail(producer->queue);
}

static void watch_link(struct anvil_proxy *proxy, struct anvil_link *link, uint64_t tick)
{
	struct anvil_comm_state *comm = proxy->comm;
	const struct anvil_transport_ops *ops = link->transport->ops;
	link->peer_left |= ops->has_left && ops->has_left(link->transport, link->peer);
	anvil_progress_poll(&link->progress, tick, anvil_link_waits(link),
			    link->out.acknowledged + link->in.settled.position);
	if (ops->check_peer && !link->peer_left && anvil_link_waits(link))
		anvil_link_succeeded(link, ops->check_peer(link->transport, link->peer));
	if (link->progress.still_for < comm->settings.timeout)
		return;
	anvil_sticky_fail(&comm->error, -ETIMEDOUT,
			  "rank %d: rank %d has not answered for %.3g s. Check that it is running%s, or "
			  "raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			  comm->rank, link->peer, (double)comm->settings.timeout / ANVIL_SECOND,
			  link->transport == proxy->network ? " and that the network reaches it" : "");
}

void anvil_proxy_watch(struct anvil_proxy *proxy)
{
	uint64_t tick = anvil_awake_since(&proxy->watched_at, MAX_TICK);
	for (struct anvil_producer *producer = proxy->producers; producer; producer = producer->next)
		if (!producer->failed)
			watch_producer(proxy, producer, tick);
	for (struct anvil_link *link = TAILQ_FIRST(&proxy->busy_links); link; link = TAILQ_NEXT(link, busy))
		if (!anvil_proxy_failed(proxy))
			watch_link(proxy, link, tick);
	if (!anvil_proxy_failed(proxy))
		return;
	anvil_proxy_dump(proxy);
	/* A peer with no work for this rank may still be waiting for its signal. */
	for (int peer = 0; peer < proxy->comm->nranks; peer++)
		if (proxy->links[peer] && !(proxy->links[peer]->out.flags & ANVIL_FRAME_FAILED))
			anvil_link_open(proxy, peer);
}
