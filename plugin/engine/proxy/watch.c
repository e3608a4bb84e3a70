/* Turns work that makes no progress into the communicator's error. */
#include "devicelib/kernel/ring.h"
#include "plugin/bootstrap/news.h"
#include "plugin/engine/proxy/link.h"
#include "plugin/util/process.h"

#define MAX_TICK (100 * ANVIL_MS)
/* A link that has stood still for this long is looked into. */
#define SUSPECT_AFTER (500 * ANVIL_MS)

static void watch_producer(struct anvil_proxy *proxy, struct anvil_producer *producer, uint64_t tick)
{
	struct anvil_comm_state *comm = proxy->comm;
	bool waits = producer->done != producer->posted, broken = waits && anvil_ring_failed(&producer->queue->ring);
	anvil_comm_poll_progress(comm, &producer->progress, tick, waits, producer->done);
	const struct anvil_platform *platform = comm->device->platform;
	int lost = producer->progress.still_for >= MAX_TICK && platform->check ? platform->check(comm->device) : 0;
	if (producer->progress.still_for < comm->settings.timeout && !broken && !lost)
		return;
	if (lost)
		anvil_sticky_fail(&comm->error, lost, "rank %d: lost the device: %s", comm->rank,
				  anvil_error_message());
	else if (broken)
		anvil_sticky_fail(&comm->error, -EIO,
				  "rank %d: the copy ring has failed. See the log for its first error.", comm->rank);
	else
		anvil_sticky_fail(&comm->error, -ETIMEDOUT,
				  "rank %d: the copy ring has completed nothing for %.3g s. Run gin-anvil selftest, or "
				  "raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
				  comm->rank, (double)comm->settings.timeout / ANVIL_SECOND);
	producer->failed = true;
	/* Not anvil_queue_fail(): its copy might never return from this device, and the poller serves others too. */
	producer->queue->failed = true;
	anvil_store32(&producer->queue->ring.control->failed, 1);
}

/* A network connects at the first frame, and only retries where either end has no descriptor for that. */
static void check_descriptors(struct anvil_link *link, bool peer_is_out)
{
	struct anvil_comm_state *comm = link->proxy->comm;
	if (link->transport != link->proxy->network || link->out.acknowledged || link->in.applied.position)
		return;
	if (peer_is_out || anvil_out_of_fds())
		anvil_sticky_fail(&comm->error, -EMFILE,
				  "rank %d: cannot connect to rank %d, as rank %d has too many open files. Raise the "
				  "limit there (ulimit -n).",
				  comm->rank, link->peer, peer_is_out ? link->peer : comm->rank);
}

/* Returns a rank that has yet to answer the roll call, or -1. One that has aborted answers until it hangs up. */
static int find_stopped(struct anvil_link *link, struct anvil_news *news)
{
	const struct anvil_comm_state *comm = link->proxy->comm;
	for (; link->stall.answered < comm->nranks; link->stall.answered++) {
		struct anvil_bulletin bulletin = anvil_news_bulletin(news, link->stall.answered);
		if (link->stall.answered != comm->rank && !bulletin.marks && bulletin.roll_call < link->stall.roll_call)
			return link->stall.answered;
	}
	return -1;
}

/*
 * Counts only the time for which all ranks are known to be running. Stopped ones may hold all the staging, sends or
 * reads of either end, themselves or through the ranks that wait for them. Returns the rank to blame.
 */
static int watch_stall(struct anvil_link *link, uint64_t tick)
{
	struct anvil_comm_state *comm = link->proxy->comm;
	struct anvil_news *news = anvil_bootstrap_news(comm->bootstrap);
	if (link->stall.silent_for >= link->stall.call_at) {
		link->stall.roll_call = anvil_news_call_roll(news);
		link->stall.answered = 0;
		link->stall.unanswered_for = 0;
		link->stall.call_at += comm->settings.timeout / 4;
	}
	struct anvil_bulletin peer = anvil_news_bulletin(news, link->peer);
	bool running = peer.roll_call >= link->stall.roll_call;
	int stopped = running || peer.marks ? find_stopped(link, news) : link->peer;
	if (stopped < 0)
		link->stall.silent_for += tick;
	else
		link->stall.unanswered_for += tick;
	check_descriptors(link, running && peer.out_of_fds);
	uint64_t warn_at = ANVIL_MAX(2 * link->stall.warned_at, ANVIL_LATE_WARNING);
	if (stopped >= 0 && link->progress.still_for >= warn_at) {
		link->stall.warned_at = warn_at;
		anvil_warn(
			"rank %d: work has waited %g s for rank %d, which seems to be stopped. " ANVIL_GOES_ON_WAITING,
			comm->rank, (double)warn_at / ANVIL_SECOND, stopped);
	}
	return stopped >= 0 && link->stall.unanswered_for >= SUSPECT_AFTER ? stopped : link->peer;
}

static void watch_link(struct anvil_proxy *proxy, struct anvil_link *link, uint64_t tick)
{
	struct anvil_comm_state *comm = proxy->comm;
	const struct anvil_transport_ops *ops = link->transport->ops;
	enum anvil_fate fate = anvil_news_fate(anvil_bootstrap_news(comm->bootstrap), link->peer);
	link->peer_left |= fate == ANVIL_CLOSED || fate == ANVIL_ABORTED;
	if (link->peer_left)
		anvil_link_drop_lost(link);
	anvil_comm_poll_progress(comm, &link->progress, tick, anvil_link_waits(link),
				 link->out.acknowledged + link->in.settled.position);
	int silent = link->peer;
	if (link->progress.still_for >= SUSPECT_AFTER)
		silent = watch_stall(link, tick);
	else
		link->stall = (__typeof__(link->stall)){0};
	if (ops->check_peer && !link->peer_left && anvil_link_waits(link))
		anvil_link_succeeded(link, ops->check_peer(link->transport, link->peer));
	if (link->stall.silent_for < comm->settings.timeout && link->progress.still_for < comm->settings.rank_timeout)
		return;
	anvil_sticky_fail(&comm->error, -ETIMEDOUT,
			  "rank %d: rank %d has not answered for %.3g s. Check that it is running%s, or "
			  "raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			  comm->rank, silent, (double)comm->settings.timeout / ANVIL_SECOND,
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
	if (anvil_proxy_failed(proxy))
		anvil_proxy_dump(proxy);
}
