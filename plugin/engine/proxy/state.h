/* What the parts of the proxy engine share. The proxy's lock guards all of it, except where a field is atomic. */
#ifndef ANVIL_ENGINE_PROXY_STATE_H
#define ANVIL_ENGINE_PROXY_STATE_H

#include <sys/queue.h>

#include "debug.h"
#include "plugin/engine/proxy/proxy.h"
#include "producer.h"
#include "threads.h"

#define ANVIL_CACHED_WINDOWS 32

struct anvil_proxy {
	struct anvil_comm_state *comm;
	struct anvil_transport *shm, *network; /* null if no peer needs it */
	struct anvil_link **links;	       /* [nranks], made on first use */

	struct anvil_poll_lock lock;
	struct anvil_proxy_service service;

	/* From the first client on. */
	bool started;
	void *host_memory;
	struct anvil_staging arriving, leaving; /* apart, or two ranks could each wait for the other */
	struct anvil_mr *staging_mr;		/* of both, with the network */
	struct anvil_producer *producers;	/* one per copy ring */
	struct anvil_producer **producer_to;	/* [nranks] */
	struct anvil_producer *own_producer;
	struct anvil_bypass bypass; /* of that one's ring */

	struct anvil_proxy_client *clients;
	TAILQ_HEAD(, anvil_flow) busy_flows;
	TAILQ_HEAD(, anvil_link) busy_links;
	uint64_t watched_at, active_at;
	bool warned_of_staging;
	bool dumped; /* since the communicator failed */

	/* Spare the data path the communicator's lock. */
	const struct anvil_window_state *by_serial[ANVIL_CACHED_WINDOWS], *by_handle[ANVIL_CACHED_WINDOWS];

	bool debugging; /* a debugging mode is on */
	struct anvil_proxy_debug debug;
};

static inline void anvil_proxy_lock(struct anvil_proxy *proxy)
{
	anvil_poll_lock(&proxy->lock);
}

static inline void anvil_proxy_unlock(struct anvil_proxy *proxy)
{
	anvil_poll_unlock(&proxy->lock);
}

static inline bool anvil_proxy_failed(const struct anvil_proxy *proxy)
{
	return proxy->comm->error.code;
}

static inline struct anvil_memory anvil_own_memory(struct anvil_proxy_place place)
{
	return (struct anvil_memory){place.window->address + place.offset, place.window->reach};
}

/* proxy.c */

/* Gets what the data path needs, and has the poller serve it, unless that is done. Called without the lock. */
int anvil_proxy_start(struct anvil_proxy *proxy);
const struct anvil_window_state *anvil_proxy_window_by_serial(struct anvil_proxy *proxy, uint64_t serial);
const struct anvil_window_state *anvil_proxy_window_by_handle(struct anvil_proxy *proxy, uint64_t handle);
/* Waits for the packets that are posted by now. The watch ends this if a ring stalls. */
void anvil_proxy_await_packets(struct anvil_proxy *proxy);

/* progress.c */

/* Hands what flows have queued to the rings and the transports. Returns whether anything happened. */
bool anvil_proxy_push(struct anvil_proxy *proxy);
/* anvil_waiter_pause() for a caller that holds the lock: runs a round, and lets go of the lock for a while. */
bool anvil_proxy_wait_step(struct anvil_proxy *proxy, struct anvil_waiter *waiter);

/* How many of the kernels' rings that have had no work lately a round polls. */
enum anvil_scan {
	ANVIL_SCAN_SOME,
	ANVIL_SCAN_ALL,
};

/* A round, which also looks for stalls if that is due. Returns whether anything happened. */
bool anvil_proxy_serve(struct anvil_proxy *proxy, uint64_t now, enum anvil_scan scan);

/* watch.c */

/* Looks for stalls. */
void anvil_proxy_watch(struct anvil_proxy *proxy);

/* snapshot.c */

/* Shows the observer all that the engine holds; after the communicator has failed, only once. */
void anvil_proxy_dump(struct anvil_proxy *proxy);

#endif
