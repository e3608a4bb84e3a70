#include "plugin/core/monitor.h"

#include "plugin/core/core.h"
#include "plugin/engine/anvil/watch.h"
#include "plugin/util/system.h"

#define TICK (20 * ANVIL_MS)
/* A look at the rings takes copies from the device, so it is rarer. */
#define LOOKS_PER_TIMEOUT 8
#define LONGEST_BETWEEN_LOOKS (2 * ANVIL_SECOND)

/* Held across the thread's start and its join, and taken before `lock`. */
static pthread_mutex_t life = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t emptied = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, anvil_comm) comms;
static pthread_t thread;

static void visit(struct anvil_comm *comm)
{
	struct anvil_team *team = &comm->team;
	int dead = anvil_bootstrap_dead_peer(team->bootstrap);
	if (dead >= 0)
		anvil_sticky_fail(
			&team->error, -ECONNRESET,
			"rank %d: rank %d ended, or was cut off, without closing its communicator. Look at its "
			"log, and destroy this one.",
			team->rank, dead);

	uint64_t now = anvil_now();
	bool look =
		now - comm->watched_at >= ANVIL_MIN(team->settings.timeout / LOOKS_PER_TIMEOUT, LONGEST_BETWEEN_LOOKS);
	if (look)
		comm->watched_at = now;
	if (look)
		anvil_queues_watch(comm->engine.queues, now);
	/* A drain may hold the lock for long, and must not keep the other communicators from being watched. */
	if (pthread_mutex_trylock(&comm->lock))
		return;
	anvil_comm_poll(comm);
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context; context = LIST_NEXT(context, link)) {
		struct anvil_set *set = &context->set;
		if (context->client && set->halted)
			anvil_proxy_client_skip_abandoned(context->client, set->produced,
							  anvil_set_part(set, set->states, 0));
		if (look)
			anvil_set_watch(set, now);
	}
	pthread_mutex_unlock(&comm->lock);
}

static void *run(void *unused)
{
	pthread_mutex_lock(&lock);
	while (!LIST_EMPTY(&comms)) {
		for (struct anvil_comm *comm = LIST_FIRST(&comms); comm; comm = LIST_NEXT(comm, link))
			visit(comm);
		anvil_cond_wait_for(&emptied, &lock, TICK);
	}
	pthread_mutex_unlock(&lock);
	return unused;
}

int anvil_monitor_add(struct anvil_comm *comm)
{
	pthread_mutex_lock(&life);
	pthread_mutex_lock(&lock);
	int err = LIST_EMPTY(&comms) ? anvil_thread_start(&thread, "anvil-monitor", run, NULL) : 0;
	if (!err) {
		comm->watched_at = anvil_now();
		LIST_INSERT_HEAD(&comms, comm, link);
	}
	pthread_mutex_unlock(&lock);
	pthread_mutex_unlock(&life);
	return err;
}

void anvil_monitor_remove(struct anvil_comm *comm)
{
	pthread_mutex_lock(&life);
	pthread_mutex_lock(&lock);
	bool watched = comm->watched_at;
	if (watched)
		LIST_REMOVE(comm, link);
	bool last = watched && LIST_EMPTY(&comms);
	pthread_cond_signal(&emptied);
	pthread_mutex_unlock(&lock);
	if (last)
		pthread_join(thread, NULL);
	pthread_mutex_unlock(&life);
}
