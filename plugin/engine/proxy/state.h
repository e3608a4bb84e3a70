/* What the parts of the proxy engine share. The proxy's lock guards all of it, except where a field is atomic. */
#ifndef ANVIL_ENGINE_PROXY_STATE_H
#define ANVIL_ENGINE_PROXY_STATE_H

#include <sys/queue.h>

#include "plugin/engine/proxy/inspection.h"
#include "plugin/engine/proxy/mover.h"
#include "plugin/engine/proxy/proxy.h"

#define ANVIL_CACHED_REGIONS 32

struct anvil_proxy {
	struct anvil_team *team;
	struct anvil_transport *shm, *network; /* null if no peer needs it */
	struct anvil_peer_link **links;	       /* [nranks], made on first use */

	pthread_mutex_t lock;
	atomic_uint waiters; /* want the lock, which a busy thread would otherwise take straight back */
	atomic_bool helped;  /* a caller has made progress, so the thread need not */
	atomic_bool quit;

	/* From the first client on. */
	bool started;
	pthread_t thread;
	void *host_memory;
	struct anvil_staging arriving, leaving; /* apart, as only the second waits for peers */
	struct anvil_mover *movers;		/* one per copy ring */
	struct anvil_mover **mover_to;		/* [nranks] */
	struct anvil_mover *own_mover;

	struct anvil_proxy_client *clients;
	TAILQ_HEAD(, anvil_flow) busy_flows;
	TAILQ_HEAD(, anvil_peer_link) busy_links;
	uint64_t watched_at;
	uint32_t hearsay; /* 0, or one more than a rank that a peer has lost */
	bool dumped;	  /* since the team failed */

	/* Spare the data path the team's lock. */
	const struct anvil_region *by_serial[ANVIL_CACHED_REGIONS], *by_handle[ANVIL_CACHED_REGIONS];

	bool inspects; /* a debugging mode is on */
	struct anvil_proxy_inspection inspection;
};

static inline bool anvil_proxy_failed(const struct anvil_proxy *proxy)
{
	return proxy->team->error.code;
}

static inline struct anvil_memory anvil_own_memory(struct anvil_proxy_place place)
{
	return (struct anvil_memory){place.region->address + place.offset, place.region->reach};
}

/* proxy.c */

/* Gets what the data path needs, and starts the thread, unless that is done. Called without the lock. */
int anvil_proxy_start(struct anvil_proxy *proxy);
const struct anvil_region *anvil_proxy_region_by_serial(struct anvil_proxy *proxy, uint64_t serial);
const struct anvil_region *anvil_proxy_region_by_handle(struct anvil_proxy *proxy, uint64_t handle);

/* progress.c */

void anvil_proxy_lock(struct anvil_proxy *proxy);
void anvil_proxy_unlock(struct anvil_proxy *proxy);
/* Hands what flows have queued to the rings and the transports. Returns whether anything happened. */
bool anvil_proxy_push(struct anvil_proxy *proxy);
/* One step of a wait that holds the lock, and lets go of it for a while. *active_at starts as the time. */
void anvil_proxy_wait_step(struct anvil_proxy *proxy, uint64_t *active_at);
void *anvil_proxy_thread(void *proxy);

/* watch.c */

/* Looks for stalls. */
void anvil_proxy_watch(struct anvil_proxy *proxy, uint64_t now);

/* report.c */

/* Logs every queue that holds work; after the team has failed, only once. */
void anvil_proxy_dump(struct anvil_proxy *proxy);

#endif
