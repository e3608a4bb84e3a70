/* Turns work that makes no progress into the team's error, and says what was waiting. */
#include <inttypes.h>

#include "devicelib/ring.h"
#include "plugin/engine/proxy/flow.h"
#include "plugin/engine/proxy/link.h"

/* A longer gap between two looks is time in which the whole process stood still, as in a debugger. */
#define LONGEST_TICK ANVIL_SECOND
#define MOST_LINES 32

static uint64_t count_from(const struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	return request ? flow->accepted - request->number : 0;
}

static void dump_flow(int rank, const struct anvil_flow *flow)
{
	anvil_warn("rank %d: queue to rank %d, context %u: %" PRIu64 " posted, %" PRIu64 " complete; %" PRIu64
		   " have data to start, %" PRIu64 " are short of their signal",
		   rank, flow->peer, flow->context, flow->accepted, (uint64_t)flow->completed,
		   count_from(flow, flow->to_move), count_from(flow, flow->to_signal));
}

static void dump_link(int rank, const struct anvil_peer_link *link)
{
	const struct anvil_outbound *out = &link->out;
	const struct anvil_inbound *in = &link->in;
	anvil_warn("rank %d: stream to rank %d: queued %" PRIu64 ", sent %" PRIu64 ", acknowledged %" PRIu64
		   "; from it: applied %" PRIu64 ", landed %" PRIu64 ", %zu bytes held; %" PRIu64 " gets and %" PRIu64
		   " fetches open",
		   rank, link->peer, out->queued, out->sent, out->acknowledged, in->applied.position,
		   in->settled.position, in->held_bytes, in->gets_asked - in->settled.gets,
		   in->fetches_started - in->fetches_ended);
}

static void dump_mover(int rank, const struct anvil_mover *mover)
{
	const struct anvil_ring *ring = &mover->queue->ring;
	anvil_warn("rank %d: copy ring: %" PRIu64 " packets posted, %" PRIu64 " submitted, %" PRIu64
		   " done; wptr %" PRIu64 ", rptr %" PRIu64,
		   rank, mover->posted, mover->submitted, mover->done, anvil_load64(ring->published),
		   anvil_load64(ring->rptr));
}

void anvil_proxy_dump(struct anvil_proxy *proxy)
{
	if (proxy->dumped)
		return;
	proxy->dumped = anvil_proxy_failed(proxy);
	int rank = proxy->team->rank, flows = 0, links = 0;
	for (struct anvil_flow *flow = TAILQ_FIRST(&proxy->busy_flows); flow; flow = TAILQ_NEXT(flow, busy))
		if (flow->first && flows++ < MOST_LINES)
			dump_flow(rank, flow);
	for (struct anvil_peer_link *link = TAILQ_FIRST(&proxy->busy_links); link; link = TAILQ_NEXT(link, busy))
		if (anvil_link_waits(link) && links++ < MOST_LINES)
			dump_link(rank, link);
	for (const struct anvil_mover *mover = proxy->movers; mover; mover = mover->next)
		if (mover->done != mover->posted)
			dump_mover(rank, mover);
	if (flows > MOST_LINES || links > MOST_LINES)
		anvil_warn("rank %d: in all, %d queues and %d streams hold work", rank, flows, links);
}

/* Returns whether something that waits has now gone the whole timeout with the same `progress`. */
static bool stalled(const struct anvil_team *team, uint64_t tick, bool waits, uint64_t progress, uint64_t *watched,
		    uint64_t *stalled_for)
{
	*stalled_for = waits && progress == *watched ? *stalled_for + tick : 0;
	*watched = progress;
	return *stalled_for >= team->settings.timeout;
}

static void watch_mover(struct anvil_proxy *proxy, struct anvil_mover *mover, uint64_t tick)
{
	struct anvil_team *team = proxy->team;
	bool waits = mover->done != mover->posted, broken = waits && anvil_ring_failed(&mover->queue->ring);
	if (!stalled(team, tick, waits, mover->done, &mover->watched_done, &mover->stalled_for) && !broken)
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
	uint64_t progress = link->out.acknowledged + link->in.settled.position;
	if (!stalled(team, tick, anvil_link_waits(link), progress, &link->watched_progress, &link->stalled_for))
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
