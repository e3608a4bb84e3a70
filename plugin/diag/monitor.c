#include "plugin/diag/monitor.h"

#include <unistd.h>

#include "plugin/core/core.h"
#include "plugin/diag/report.h"
#include "plugin/diag/status.h"
#include "plugin/engine/anvil/watch.h"
#include "plugin/util/wait.h"

#define TICK (20 * ANVIL_MS)
/* A look at the rings takes copies from the device, so it is rarer. */
#define POLLS_PER_TIMEOUT 8
#define MAX_POLL_INTERVAL (2 * ANVIL_SECOND)

/* Held across the thread's start and its join, and taken before `lock`. */
static pthread_mutex_t life = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t emptied = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, anvil_comm) comms;
static uint32_t comms_added;
static pthread_t thread;
/* In which the thread runs, or 0. Read without a lock, as a child of fork() may find both held. */
static _Atomic pid_t process;

/* `tick` is 0 between looks. Returns whether a hang report is due. */
static bool visit_contexts(struct anvil_comm *comm, uint64_t tick)
{
	bool hangs = false;
	anvil_comm_poll(comm);
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context; context = LIST_NEXT(context, node)) {
		struct anvil_context_group *group = &context->group;
		if (context->client && group->halted)
			anvil_proxy_client_skip_abandoned(context->client, group->produced,
							  anvil_contexts_part(group, group->states, 0));
		if (tick && context->cells)
			hangs |= anvil_contexts_watch(group, tick);
	}
	return hangs;
}

static void visit(struct anvil_comm *comm)
{
	struct anvil_comm_state *state = &comm->state;
	int dead = anvil_bootstrap_dead_peer(state->bootstrap);
	if (dead >= 0)
		anvil_sticky_fail(
			&state->error, -ECONNRESET,
			"rank %d: rank %d ended, or was cut off, without closing its communicator. Look at its "
			"log, and destroy this one.",
			state->rank, dead);

	uint64_t interval = ANVIL_MIN(state->settings.timeout / POLLS_PER_TIMEOUT, MAX_POLL_INTERVAL);
	bool look = anvil_now() - comm->watched_at >= interval;
	uint64_t tick = look ? anvil_awake_since(&comm->watched_at, 2 * interval) : 0;
	bool ring_stalled = look && anvil_queues_watch(comm->engine.queues, tick);
	/* A drain may hold the lock for long, and must not keep the other communicators from being watched. */
	bool locked = anvil_lock_within(&comm->lock, look ? TICK : 0);
	if (ring_stalled) {
		/* While the ring's packets, and the waits for them, are still there. */
		for (struct anvil_context *context = locked ? LIST_FIRST(&comm->contexts) : NULL; context;
		     context = LIST_NEXT(context, node))
			if (context->cells)
				anvil_contexts_report_failure(&context->group);
		anvil_queues_fail_stalled(comm->engine.queues);
	}
	if (!locked)
		return;
	bool hangs = visit_contexts(comm, tick);
	pthread_mutex_unlock(&comm->lock);
	if (hangs)
		anvil_comm_log_hang(comm);
}

static void write_status(FILE *text, FILE *dumps, uint32_t most)
{
	for (struct anvil_comm *comm = LIST_FIRST(&comms); comm; comm = LIST_NEXT(comm, node)) {
		fputs(comm == LIST_FIRST(&comms) ? "" : "\n", text);
		anvil_comm_write_status(comm, text, dumps, most);
	}
	anvil_trace_save_all("gin-anvil status");
}

static void *run(void *unused)
{
	pthread_mutex_lock(&lock);
	while (!LIST_EMPTY(&comms)) {
		for (struct anvil_comm *comm = LIST_FIRST(&comms); comm; comm = LIST_NEXT(comm, node))
			visit(comm);
		anvil_status_serve(write_status);
		anvil_cond_wait_for(&emptied, &lock, TICK);
	}
	pthread_mutex_unlock(&lock);
	return unused;
}

/* At the end, so that a report has them in the order of their making. */
static void append(struct anvil_comm *comm)
{
	struct anvil_comm *last = LIST_FIRST(&comms);
	while (last && LIST_NEXT(last, node))
		last = LIST_NEXT(last, node);
	if (last)
		LIST_INSERT_AFTER(last, comm, node);
	else
		LIST_INSERT_HEAD(&comms, comm, node);
}

int anvil_monitor_check_process(int rank)
{
	pid_t home = process;
	if (!home || home == getpid())
		return 0;
	return anvil_fail(-ENOTSUP,
			  "rank %d: this process was forked from process %d while that had a communicator, and lacks "
			  "the threads that serve one. Fork first, or start the child with exec.",
			  rank, home);
}

int anvil_monitor_add(struct anvil_comm *comm)
{
	pthread_mutex_lock(&life);
	pthread_mutex_lock(&lock);
	int err = LIST_EMPTY(&comms) ? anvil_thread_start(&thread, "anvil-monitor", run, NULL) : 0;
	if (!err) {
		if (LIST_EMPTY(&comms))
			anvil_status_open();
		process = getpid();
		comm->watched_at = anvil_now();
		comm->number = ++comms_added;
		append(comm);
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
		LIST_REMOVE(comm, node);
	bool last = watched && LIST_EMPTY(&comms);
	pthread_cond_signal(&emptied);
	pthread_mutex_unlock(&lock);
	if (last) {
		pthread_join(thread, NULL);
		anvil_status_close();
		process = 0;
	}
	pthread_mutex_unlock(&life);
}
