/* Turns work that makes no progress into the team's error. */
#include "devicelib/ring.h"
#include "plugin/engine/proxy/link.h"

/* A longer gap between two looks is time in which the whole process stood still, as in a debugger. */
#define LONGEST_TICK ANVIL_SECOND

static void watch_mover(struct anvil_proxy *proxy, struct anvil_mover *mover, uint64_t tick)
{
	struct anvil_team *team = proxy->team;
	bool waits = mover->done != mover->posted, broken = waits && anvil_ring_failed(&mover->queue->ring);
	anvil_progress_look(&mover->progress, tick, waits, mover->done);
	if (mover->progress.still_for < team->settings.timeout && !broken)
		return;
	if (broken)
		anvil_sticky_fail(&team->error, -EIO,
				  "rank %d: the copy ring has failed. See the log for its first error.", team->rank);
	else
		anvil_sticky_fail(&team->error, -ETIMEDOUT,
				  "rank %d: the copy ring has completed nothing for %.3g s. Run gin-anvil selftest, or "
				  "raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
				  team->rank, (double)team->settings.timeout / ANVIL_SECOND);
	mover->failed = true;
	anvil_queue_condemn(mover->queue);
}

static void watch_link(struct anvil_proxy *proxy, struct anvil_peer_link *link, uint64_t tick)
{
	struct anvil_team *team = proxy->team;
	const struct anvil_transport_ops *ops = link->transport->ops;
	link->peer_left |= ops->has_left && ops->has_left(link->transport, link->peer);
	anvil_progress_look(&link->progress, tick, anvil_link_waits(link),
			    link->out.acknowledged + link->in.settled.position);
	if (link->progress.still_for < team->settings.timeout)
		return;
	anvil_sticky_fail(&team->error, -ETIMEDOUT,
			  "rank %d: rank %d has not answered for %.3g s. Check that it is running%s, or "
			  "raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			  team->rank, link->peer, (double)team->settings.timeout / ANVIL_SECOND,
			  link->transport == proxy->network ? " and that the network reaches it" : "");
}

void anvil_proxy_watch(struct anvil_proxy *proxy, uint64_t now)
{
	uint64_t tick = ANVIL_MIN(now - proxy->watched_at, LONGEST_TICK);
	proxy->watched_at = now;
	for (struct anvil_mover *mover = proxy->movers; mover; mover = mover->next)
		if (!mover->failed)
			watch_mover(proxy, mover, tick);
	for (struct anvil_peer_link *link = TAILQ_FIRST(&proxy->busy_links); link; link = TAILQ_NEXT(link, busy))
		if (!anvil_proxy_failed(proxy))
			watch_link(proxy, link, tick);
	if (!anvil_proxy_failed(proxy))
		return;
	anvil_proxy_dump(proxy);
	/* A peer with no work for this rank may still be waiting for its signal. */
	for (int peer = 0; peer < proxy->team->nranks; peer++)
		if (proxy->links[peer] && !(proxy->links[peer]->out.flags & ANVIL_FRAME_FAILED))
			anvil_link_open(proxy, peer);
}
