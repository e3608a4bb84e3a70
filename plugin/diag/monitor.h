/*
 * The monitor finds kernels' errors, dead peers and stalled rings, ends the waits on them, and reports long waits. It
 * has a thread for each device, as a read of a device that is stuck may never return, and one for `gin-anvil status`.
 */
#ifndef ANVIL_DIAG_MONITOR_H
#define ANVIL_DIAG_MONITOR_H

#include <sys/queue.h>

#include "plugin/engine/anvil/group.h"
#include "plugin/engine/proxy/proxy.h"

/* What the monitor knows of a context group. Its owner embeds it. */
struct anvil_watched_group {
	struct anvil_context_group *group;
	struct anvil_proxy_client *client; /* that takes its descriptors, or null */
	TAILQ_ENTRY(anvil_watched_group) node;
};

/* And of a communicator. */
struct anvil_watched {
	struct anvil_comm_state *state;
	struct anvil_engine *engine;
	struct anvil_proxy *proxy; /* or null */
	bool hosted;
	void (*visit)(struct anvil_watched *comm); /* at every tick, without the lock: for the layers above */
	pthread_mutex_t *lock;			   /* of the groups */
	/* Taken after that to change the list. A report takes it alone, as a drain may hold the other for long. */
	pthread_mutex_t list_lock;
	TAILQ_HEAD(, anvil_watched_group) groups; /* the oldest first */

	/* Kept by monitor.c. */
	uint32_t number; /* counts those of the process, from 1 */
	uint64_t watched_at;
	uint64_t stuck_at; /* when a kernel was last found stuck, since a rank left; 0 once it has moved */
	struct {
		bool seen; /* at the last poll */
		uint64_t roll_call;
		int polls;	/* since all answered it */
	} standstill;		/* of all ranks that are left */
	uint64_t past_barriers; /* those of the groups that are gone */
	pthread_mutex_t visit_lock;
	unsigned visitors;
	bool listed;
	TAILQ_ENTRY(anvil_watched) node;
};

int anvil_monitor_add(struct anvil_watched *comm);
/* Accepts one that was never added. A thread ends with the last communicator that needs it. */
void anvil_monitor_remove(struct anvil_watched *comm);

/* The caller of these two holds comm->lock. */
void anvil_monitor_add_group(struct anvil_watched *comm, struct anvil_watched_group *group);
void anvil_monitor_remove_group(struct anvil_watched *comm, struct anvil_watched_group *group);

#endif
