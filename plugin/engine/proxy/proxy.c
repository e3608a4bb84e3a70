/* The proxy's life: its transports, the resources of its data path, and the windows that it may touch. */
#include <stdlib.h>
#include <string.h>

#include "plugin/bootstrap/news.h"
#include "plugin/engine/proxy/flow.h"
#include "plugin/engine/proxy/link.h"
#include "plugin/util/fault.h"

/* The staging, the producers' marks, and the signals that the bypass has read. */
#define BYPASS_VALUES_OFFSET (2 * ANVIL_STAGING_BYTES + ANVIL_MAX_MAPPED_RANKS * sizeof(uint64_t))
#define HOST_MEMORY_BYTES (BYPASS_VALUES_OFFSET + ANVIL_BYPASS_MAX_ADDS * sizeof(uint64_t))
/* How long a closing rank tries to tell its peers. One that is not told finds out by the timeout, if it needs to. */
#define GOODBYE_TIMEOUT (200 * ANVIL_MS)
#define RECALL_LOCK_TIMEOUT (2 * ANVIL_MS)

static int open_transports(struct anvil_proxy *proxy)
{
	struct anvil_comm_state *comm = proxy->comm;
	struct anvil_transport_config config = {.rank = comm->rank,
						.nranks = comm->nranks,
						.settings = &comm->settings,
						.bootstrap = comm->bootstrap,
						.device = comm->device};
	int err = comm->nranks > 1 ? anvil_shm_transport_create(&config, &proxy->shm) : 0;
	return err || !anvil_comm_spans_hosts(comm) ? err : anvil_fabric_transport_create(&config, &proxy->network);
}

static void close_transport(struct anvil_proxy *proxy, struct anvil_transport **transport)
{
	if (!*transport)
		return;
	for (int peer = 0; peer < proxy->comm->nranks; peer++) {
		struct anvil_link *link = proxy->links[peer];
		if (link && link->transport == *transport) {
			anvil_link_end_rndv(link, UINT64_MAX);
			link->transport = NULL;
		}
	}
	(*transport)->ops->destroy(*transport);
	*transport = NULL;
}

int anvil_proxy_create(struct anvil_comm_state *comm, struct anvil_proxy **out)
{
	struct anvil_proxy *proxy = calloc(1, sizeof(*proxy));
	struct anvil_link **links = (struct anvil_link **)calloc((size_t)comm->nranks, sizeof(*links));
	bool allocated = proxy && links;
	int err = allocated ? 0 : anvil_fail(-ENOMEM, "rank %d: no host memory for the proxy engine", comm->rank);
	if ((err = anvil_bootstrap_agree(comm->bootstrap, "connect (proxy engine)", err)) || !allocated) {
		free((void *)links);
		free(proxy);
		return err;
	}
	proxy->comm = comm;
	proxy->links = links;
	proxy->bypass.comm = comm;
	proxy->debugging = anvil_debug_start(&proxy->debug, comm);
	pthread_mutex_init(&proxy->lock.mutex, NULL);
	TAILQ_INIT(&proxy->busy_flows);
	TAILQ_INIT(&proxy->busy_links);
	err = open_transports(proxy);
	if (!err && anvil_comm_spans_hosts(comm))
		err = anvil_bootstrap_agree(comm->bootstrap, "connect (copy engines)",
					    anvil_bypass_open(&proxy->bypass));
	if (err)
		anvil_proxy_destroy(proxy);
	else
		*out = proxy;
	return err;
}

/* Peers whose requests the pool gives the same ring share a producer. */
static int open_producer(struct anvil_proxy *proxy, int peer, struct anvil_producer **out)
{
	struct anvil_comm_state *comm = proxy->comm;
	struct anvil_queue_request request = {
		.host_producer = true, .peer_device = &comm->peers[peer].device, .rank = comm->rank, .peer = peer};
	struct anvil_queue *queue;
	int err = anvil_queue_acquire(comm->device, &request, &queue);
	if (err)
		return err;
	uint32_t *marks = (uint32_t *)((char *)proxy->host_memory + 2 * ANVIL_STAGING_BYTES);
	struct anvil_producer *producer = proxy->producers;
	for (; producer && producer->queue != queue; producer = producer->next)
		marks++;
	if (producer || !(producer = calloc(1, sizeof(*producer)))) {
		anvil_queue_release(queue);
	} else {
		producer->queue = queue;
		producer->staging = &proxy->arriving;
		producer->marks = marks;
		producer->next = proxy->producers;
		proxy->producers = producer;
	}
	if (!producer)
		return anvil_fail_quietly(-ENOMEM, "no host memory");
	*out = producer;
	return 0;
}

static int open_producers(struct anvil_proxy *proxy)
{
	struct anvil_comm_state *comm = proxy->comm;
	int err = open_producer(proxy, comm->rank, &proxy->own_producer);
	if (err)
		return anvil_fail(err, "rank %d: the proxy engine has no copy ring: %s", comm->rank,
				  anvil_error_message());
	proxy->bypass.staging = (struct anvil_dev_mapping){(uint64_t)proxy->host_memory, 2 * ANVIL_STAGING_BYTES};
	proxy->bypass.values = (uint64_t *)((char *)proxy->host_memory + BYPASS_VALUES_OFFSET);
	proxy->own_producer->bypass = proxy->bypass.stream ? &proxy->bypass : NULL;
	/* Any ring reaches any mapped peer, if more slowly than the one that is meant for it. */
	for (int peer = 0; peer < comm->nranks; peer++)
		if (peer == comm->rank || !comm->peers[peer].copied ||
		    open_producer(proxy, peer, &proxy->producer_to[peer]))
			proxy->producer_to[peer] = proxy->own_producer;
	return 0;
}

static void release_data_path(struct anvil_proxy *proxy)
{
	struct anvil_device *device = proxy->comm->device;
	for (struct anvil_producer *producer; (producer = proxy->producers); free(producer)) {
		proxy->producers = producer->next;
		anvil_queue_release(producer->queue);
	}
	if (proxy->network && proxy->staging_mr)
		proxy->network->ops->deregister_memory(proxy->network, proxy->staging_mr);
	proxy->staging_mr = NULL;
	if (proxy->host_memory)
		device->platform->free(device, proxy->host_memory, HOST_MEMORY_BYTES, ANVIL_MEMORY_HOST);
	free((void *)proxy->producer_to);
	proxy->host_memory = NULL;
	proxy->producer_to = NULL;
}

static int register_staging(struct anvil_proxy *proxy)
{
	struct anvil_transport *network = proxy->network;
	int err = network ? network->ops->register_memory(network, proxy->host_memory, 2 * ANVIL_STAGING_BYTES, false,
							  &proxy->staging_mr)
			  : 0;
	return err ? anvil_fail(err, "rank %d: %s", proxy->comm->rank, anvil_error_message()) : 0;
}

int anvil_proxy_start(struct anvil_proxy *proxy)
{
	struct anvil_comm_state *comm = proxy->comm;
	if (proxy->started)
		return 0;
	proxy->producer_to = (struct anvil_producer **)calloc((size_t)comm->nranks, sizeof(*proxy->producer_to));
	if (!proxy->producer_to || anvil_fault("proxy", comm->rank)) {
		release_data_path(proxy);
		return anvil_fail(-ENOMEM, "rank %d: no host memory for the proxy engine", comm->rank);
	}
	int err =
		comm->device->platform->alloc(comm->device, HOST_MEMORY_BYTES, ANVIL_MEMORY_HOST, &proxy->host_memory);
	if (!err && !(err = register_staging(proxy)) && !(err = open_producers(proxy))) {
		anvil_proxy_lock(proxy);
		proxy->arriving.base = proxy->host_memory;
		proxy->leaving.base = proxy->arriving.base + ANVIL_STAGING_BYTES;
		proxy->watched_at = proxy->active_at = anvil_now();
		anvil_proxy_unlock(proxy);
		err = anvil_proxy_threads_add(proxy);
		anvil_proxy_lock(proxy);
		proxy->started = !err;
		anvil_proxy_unlock(proxy);
	}
	if (err)
		release_data_path(proxy);
	return err;
}

void anvil_proxy_add_window(struct anvil_proxy *proxy, struct anvil_window_state *window)
{
	anvil_proxy_lock(proxy);
	struct anvil_transport *network = proxy->network;
	int err = 0;
	/* A smaller window's data all goes in frames. */
	if (network && window->size >= network->rndv_bytes)
		err = network->ops->register_memory(network, window->address, window->size, !window->reach.cpu,
						    &window->mr);
	if (err && err != -ENOTSUP && !proxy->warned_of_staging) {
		proxy->warned_of_staging = true;
		anvil_warn(
			"rank %d: a window is staged through host memory on its way to other hosts, which is slower: %s",
			proxy->comm->rank, anvil_error_message());
	}
	anvil_proxy_unlock(proxy);
}

const struct anvil_window_state *anvil_proxy_window_by_serial(struct anvil_proxy *proxy, uint64_t serial)
{
	const struct anvil_window_state **cached = &proxy->by_serial[serial % ANVIL_CACHED_WINDOWS];
	if (!*cached || (*cached)->serial != serial)
		*cached = anvil_window_by_serial(proxy->comm, serial);
	return *cached;
}

const struct anvil_window_state *anvil_proxy_window_by_handle(struct anvil_proxy *proxy, uint64_t handle)
{
	const struct anvil_window_state **cached =
		&proxy->by_handle[(handle * ANVIL_GOLDEN_RATIO >> 48) % ANVIL_CACHED_WINDOWS];
	if (!*cached || (uint64_t)(*cached)->handle != handle)
		*cached = anvil_window_by_handle(proxy->comm, handle);
	return *cached;
}

void anvil_proxy_await_packets(struct anvil_proxy *proxy)
{
	struct anvil_waiter waiter = anvil_waiter_begin(ANVIL_NO_TIMEOUT);
	for (struct anvil_producer *producer = proxy->producers; producer; producer = producer->next) {
		for (uint64_t goal = producer->posted;
		     !producer->failed && producer->done < ANVIL_MIN(goal, producer->posted);)
			anvil_proxy_wait_step(proxy, &waiter);
		if (producer->failed && producer->bypass)
			anvil_bypass_settle(producer->bypass);
		if (producer->failed)
			producer->queue->device->platform->queue_settle(producer->queue);
	}
}

bool anvil_proxy_recalled(struct anvil_proxy *proxy, int peer, uint64_t serial)
{
	if (!anvil_poll_lock_within(&proxy->lock, RECALL_LOCK_TIMEOUT))
		return false;
	bool done = true;
	if (proxy->started) {
		const struct anvil_producer *producer = proxy->producer_to[peer];
		struct anvil_recall *recall = &proxy->comm->peers[peer].recall;
		if (recall->serial != serial)
			*recall = (struct anvil_recall){serial, producer->posted};
		done = producer->done >= ANVIL_MIN(recall->goal, producer->posted);
		if (!done && producer->failed)
			anvil_window_warn_of_stall(proxy->comm, peer);
		done |= producer->failed;
	}
	anvil_proxy_unlock(proxy);
	return done;
}

static bool flows_use(struct anvil_proxy *proxy, const struct anvil_window_state *window)
{
	struct anvil_flow *flow = TAILQ_FIRST(&proxy->busy_flows);
	while (flow && !anvil_flow_uses(flow, window))
		flow = TAILQ_NEXT(flow, busy);
	return flow;
}

static bool links_use(const struct anvil_proxy *proxy, const struct anvil_window_state *window)
{
	int peer = 0;
	while (peer < proxy->comm->nranks && !(proxy->links[peer] && anvil_link_uses(proxy->links[peer], window)))
		peer++;
	return peer < proxy->comm->nranks;
}

void anvil_proxy_forget_window(struct anvil_proxy *proxy, const struct anvil_window_state *window)
{
	anvil_proxy_lock(proxy);
	memset((void *)proxy->by_serial, 0, sizeof(proxy->by_serial));
	memset((void *)proxy->by_handle, 0, sizeof(proxy->by_handle));
	/* Nothing new can name the window, and what does either completes or stalls, which fails the communicator. */
	struct anvil_waiter waiter = anvil_waiter_begin(ANVIL_NO_TIMEOUT);
	while (flows_use(proxy, window) || (!anvil_proxy_failed(proxy) && links_use(proxy, window)))
		anvil_proxy_wait_step(proxy, &waiter);
	/* A failed communicator's links stand still, but a network goes on with their rendezvous and fetches. */
	if (links_use(proxy, window))
		close_transport(proxy, &proxy->network);
	if (proxy->network && window->mr)
		proxy->network->ops->deregister_memory(proxy->network, window->mr);
	anvil_proxy_await_packets(proxy);
	anvil_proxy_unlock(proxy);
}

/* The monitor has stopped, so a peer's death or failure no longer becomes this communicator's error. */
static bool owes(const struct anvil_link *link)
{
	const struct anvil_outbound *out = &link->out;
	return (out->acknowledged != out->queued || out->replies_queued != out->replies_owed) &&
	       anvil_news_fate(anvil_bootstrap_news(link->proxy->comm->bootstrap), link->peer) < ANVIL_FAILED;
}

static bool links_owe(struct anvil_proxy *proxy)
{
	struct anvil_link *link = TAILQ_FIRST(&proxy->busy_links);
	while (link && !owes(link))
		link = TAILQ_NEXT(link, busy);
	return link && !anvil_proxy_failed(proxy);
}

static void say_goodbye(struct anvil_proxy *proxy)
{
	struct anvil_waiter waiter = anvil_waiter_begin(proxy->comm->settings.rank_timeout);
	while (links_owe(proxy) && anvil_proxy_wait_step(proxy, &waiter))
		continue;
	for (int peer = 0; peer < proxy->comm->nranks; peer++)
		if (proxy->links[peer])
			anvil_link_open(proxy, peer)->out.flags |= ANVIL_FRAME_LEFT;
	waiter = anvil_waiter_begin(GOODBYE_TIMEOUT);
	while (!TAILQ_EMPTY(&proxy->busy_links) && anvil_proxy_wait_step(proxy, &waiter))
		continue;
	TAILQ_INIT(&proxy->busy_links);
}

void anvil_proxy_destroy(struct anvil_proxy *proxy)
{
	if (!proxy)
		return;
	if (proxy->started)
		anvil_proxy_threads_remove(proxy);
	anvil_proxy_lock(proxy);
	say_goodbye(proxy);
	close_transport(proxy, &proxy->network);
	close_transport(proxy, &proxy->shm);
	anvil_proxy_await_packets(proxy);
	anvil_proxy_unlock(proxy);

	anvil_bypass_close(&proxy->bypass);
	release_data_path(proxy);
	for (int peer = 0; peer < proxy->comm->nranks; peer++)
		if (proxy->links[peer])
			anvil_link_free(proxy->links[peer]);
	pthread_mutex_destroy(&proxy->lock.mutex);
	free((void *)proxy->links);
	free(proxy);
}
