/* The proxy's life: its transports, the resources of its data path, and the regions that it may touch. */
#include <stdlib.h>
#include <string.h>

#include "plugin/engine/proxy/flow.h"
#include "plugin/engine/proxy/link.h"
#include "plugin/util/fault.h"

#define HOST_MEMORY_BYTES (2 * ANVIL_STAGING_BYTES + ANVIL_MAX_MAPPED_RANKS * sizeof(uint64_t))
/* How long a closing rank tries to tell its peers. One that is not told finds out by the timeout, if it needs to. */
#define GOODBYE_PATIENCE (200 * ANVIL_MS)

static int open_transports(struct anvil_proxy *proxy)
{
	struct anvil_team *team = proxy->team;
	struct anvil_transport_config config = {.rank = team->rank,
						.nranks = team->nranks,
						.settings = &team->settings,
						.bootstrap = team->bootstrap,
						.platform = team->device->platform->name,
						.device_ordinal = team->device->ordinal};
	int err = team->nranks > 1 ? anvil_shm_transport_create(&config, &proxy->shm) : 0;
	return err || !anvil_team_spans_hosts(team) ? err : anvil_fabric_transport_create(&config, &proxy->network);
}

static void close_transport(struct anvil_proxy *proxy, struct anvil_transport **transport)
{
	if (!*transport)
		return;
	for (int peer = 0; peer < proxy->team->nranks; peer++) {
		struct anvil_peer_link *link = proxy->links[peer];
		if (link && link->transport == *transport) {
			anvil_link_end_loans(link, UINT64_MAX);
			link->transport = NULL;
		}
	}
	(*transport)->ops->destroy(*transport);
	*transport = NULL;
}

int anvil_proxy_create(struct anvil_team *team, struct anvil_proxy **out)
{
	struct anvil_proxy *proxy = calloc(1, sizeof(*proxy));
	struct anvil_peer_link **links = (struct anvil_peer_link **)calloc((size_t)team->nranks, sizeof(*links));
	bool allocated = proxy && links;
	int err = allocated ? 0 : anvil_fail(-ENOMEM, "rank %d: no host memory for the proxy engine", team->rank);
	if ((err = anvil_bootstrap_agree(team->bootstrap, "connect (proxy engine)", err)) || !allocated) {
		free((void *)links);
		free(proxy);
		return err;
	}
	proxy->team = team;
	proxy->links = links;
	proxy->inspects = anvil_inspection_start(&proxy->inspection, team);
	pthread_mutex_init(&proxy->lock, NULL);
	TAILQ_INIT(&proxy->busy_flows);
	TAILQ_INIT(&proxy->busy_links);
	if ((err = open_transports(proxy)))
		anvil_proxy_destroy(proxy);
	else
		*out = proxy;
	return err;
}

/* Peers whose requests the pool gives the same ring share a mover. */
static int open_mover(struct anvil_proxy *proxy, int peer, struct anvil_mover **out)
{
	struct anvil_team *team = proxy->team;
	struct anvil_queue_request request = {.tier = team->tier,
					      .host_producer = true,
					      .peer_device = &team->peers[peer].device,
					      .rank = team->rank,
					      .peer = peer};
	struct anvil_queue *queue;
	int err = anvil_queue_acquire(team->device, &request, &queue);
	if (err)
		return err;
	uint64_t *marks = (uint64_t *)((char *)proxy->host_memory + 2 * ANVIL_STAGING_BYTES);
	struct anvil_mover *mover = proxy->movers;
	for (; mover && mover->queue != queue; mover = mover->next)
		marks++;
	if (mover || !(mover = calloc(1, sizeof(*mover)))) {
		anvil_queue_release(queue);
	} else {
		mover->queue = queue;
		mover->staging = &proxy->arriving;
		mover->marks = marks;
		mover->next = proxy->movers;
		proxy->movers = mover;
	}
	if (!mover)
		return anvil_fail_quietly(-ENOMEM, "no host memory");
	*out = mover;
	return 0;
}

static int open_movers(struct anvil_proxy *proxy)
{
	struct anvil_team *team = proxy->team;
	int err = open_mover(proxy, team->rank, &proxy->own_mover);
	if (err)
		return anvil_fail(err, "rank %d: the proxy engine has no copy ring: %s", team->rank,
				  anvil_error_message());
	/* Any ring reaches any mapped peer, if more slowly than the one that is meant for it. */
	for (int peer = 0; peer < team->nranks; peer++)
		if (peer == team->rank || !team->peers[peer].mapped || open_mover(proxy, peer, &proxy->mover_to[peer]))
			proxy->mover_to[peer] = proxy->own_mover;
	return 0;
}

static void release_data_path(struct anvil_proxy *proxy)
{
	struct anvil_device *device = proxy->team->device;
	for (struct anvil_mover *mover; (mover = proxy->movers); free(mover)) {
		proxy->movers = mover->next;
		anvil_queue_release(mover->queue);
	}
	if (proxy->host_memory)
		device->platform->free(device, proxy->host_memory, HOST_MEMORY_BYTES, ANVIL_MEMORY_HOST);
	free((void *)proxy->mover_to);
	proxy->host_memory = NULL;
	proxy->mover_to = NULL;
}

int anvil_proxy_start(struct anvil_proxy *proxy)
{
	struct anvil_team *team = proxy->team;
	if (proxy->started)
		return 0;
	proxy->mover_to = (struct anvil_mover **)calloc((size_t)team->nranks, sizeof(*proxy->mover_to));
	if (!proxy->mover_to || anvil_fault("proxy", team->rank)) {
		release_data_path(proxy);
		return anvil_fail(-ENOMEM, "rank %d: no host memory for the proxy engine", team->rank);
	}
	int err =
		team->device->platform->alloc(team->device, HOST_MEMORY_BYTES, ANVIL_MEMORY_HOST, &proxy->host_memory);
	if (!err && !(err = open_movers(proxy))) {
		anvil_proxy_lock(proxy);
		proxy->arriving.base = proxy->host_memory;
		proxy->leaving.base = proxy->arriving.base + ANVIL_STAGING_BYTES;
		proxy->watched_at = anvil_now();
		err = anvil_thread_start(&proxy->thread, "anvil-proxy", anvil_proxy_thread, proxy);
		proxy->started = !err;
		anvil_proxy_unlock(proxy);
	}
	if (err)
		release_data_path(proxy);
	return err;
}

const struct anvil_region *anvil_proxy_region_by_serial(struct anvil_proxy *proxy, uint64_t serial)
{
	const struct anvil_region **cached = &proxy->by_serial[serial % ANVIL_CACHED_REGIONS];
	if (!*cached || (*cached)->serial != serial)
		*cached = anvil_team_region_by_serial(proxy->team, serial);
	return *cached;
}

const struct anvil_region *anvil_proxy_region_by_handle(struct anvil_proxy *proxy, uint64_t handle)
{
	const uint64_t golden_ratio = 0x9E3779B97F4A7C15;
	const struct anvil_region **cached = &proxy->by_handle[(handle * golden_ratio >> 48) % ANVIL_CACHED_REGIONS];
	if (!*cached || (uint64_t)(*cached)->handle != handle)
		*cached = anvil_team_region_by_handle(proxy->team, handle);
	return *cached;
}

/* Waits for the packets that are posted by now. The watch ends this if a ring stalls. */
static void await_packets(struct anvil_proxy *proxy)
{
	uint64_t active_at = anvil_now();
	for (struct anvil_mover *mover = proxy->movers; mover; mover = mover->next) {
		for (uint64_t goal = mover->posted; !mover->failed && mover->done < ANVIL_MIN(goal, mover->posted);)
			anvil_proxy_wait_step(proxy, &active_at);
		if (mover->failed)
			mover->queue->device->platform->queue_settle(mover->queue);
	}
}

static bool flows_use(struct anvil_proxy *proxy, const struct anvil_region *region)
{
	struct anvil_flow *flow = TAILQ_FIRST(&proxy->busy_flows);
	while (flow && !anvil_flow_uses(flow, region))
		flow = TAILQ_NEXT(flow, busy);
	return flow;
}

static bool links_use(const struct anvil_proxy *proxy, const struct anvil_region *region)
{
	int peer = 0;
	while (peer < proxy->team->nranks && !(proxy->links[peer] && anvil_link_uses(proxy->links[peer], region)))
		peer++;
	return peer < proxy->team->nranks;
}

void anvil_proxy_forget_region(struct anvil_proxy *proxy, const struct anvil_region *region)
{
	anvil_proxy_lock(proxy);
	memset((void *)proxy->by_serial, 0, sizeof(proxy->by_serial));
	memset((void *)proxy->by_handle, 0, sizeof(proxy->by_handle));
	/* Nothing new can name the region, and what does either completes or stalls, which fails the team. */
	uint64_t active_at = anvil_now();
	while (flows_use(proxy, region) || (!anvil_proxy_failed(proxy) && links_use(proxy, region)))
		anvil_proxy_wait_step(proxy, &active_at);
	/* A failed team's links stand still, but a network goes on with their loans and fetches. */
	if (links_use(proxy, region))
		close_transport(proxy, &proxy->network);
	await_packets(proxy);
	anvil_proxy_unlock(proxy);
}

static bool links_owe(struct anvil_proxy *proxy)
{
	struct anvil_peer_link *link = TAILQ_FIRST(&proxy->busy_links);
	while (link && link->out.acknowledged == link->out.queued && link->out.replies_queued == link->out.replies_owed)
		link = TAILQ_NEXT(link, busy);
	return link && !anvil_proxy_failed(proxy);
}

static void say_goodbye(struct anvil_proxy *proxy)
{
	uint64_t since = anvil_now(), active_at = since;
	while (links_owe(proxy) && anvil_now() - since < proxy->team->settings.timeout)
		anvil_proxy_wait_step(proxy, &active_at);
	for (int peer = 0; peer < proxy->team->nranks; peer++)
		if (proxy->links[peer])
			anvil_link_open(proxy, peer)->out.flags |= ANVIL_FRAME_LEFT;
	since = anvil_now();
	while (!TAILQ_EMPTY(&proxy->busy_links) && anvil_now() - since < GOODBYE_PATIENCE)
		anvil_proxy_wait_step(proxy, &active_at);
	TAILQ_INIT(&proxy->busy_links);
}

void anvil_proxy_destroy(struct anvil_proxy *proxy)
{
	if (!proxy)
		return;
	proxy->quit = true;
	if (proxy->started)
		pthread_join(proxy->thread, NULL);
	anvil_proxy_lock(proxy);
	say_goodbye(proxy);
	close_transport(proxy, &proxy->network);
	close_transport(proxy, &proxy->shm);
	await_packets(proxy);
	anvil_proxy_unlock(proxy);

	release_data_path(proxy);
	for (int peer = 0; peer < proxy->team->nranks; peer++)
		if (proxy->links[peer])
			anvil_link_free(proxy->links[peer]);
	pthread_mutex_destroy(&proxy->lock);
	free((void *)proxy->links);
	free(proxy);
}
