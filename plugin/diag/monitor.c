#include "plugin/diag/monitor.h"

#include <stdlib.h>

#include "plugin/diag/departures.h"
#include "plugin/diag/hang.h"
#include "plugin/diag/report.h"
#include "plugin/diag/status.h"
#include "plugin/diag/trace.h"

#define TICK (20 * ANVIL_MS)
/* Only a person waits for this one, and wake-ups are most of what an idle process costs. */
#define STATUS_TICK (100 * ANVIL_MS)
/* A poll of the rings takes copies from the device, so it is rarer. */
#define POLLS_PER_TIMEOUT 8
#define MAX_POLL_INTERVAL (2 * ANVIL_SECOND)
/* Once a peer has left, as a wait for it must then end soon. */
#define SHORT_POLL_INTERVAL (80 * ANVIL_MS)
/* How long `gin-anvil status` waits for a communicator that its monitor is visiting. */
#define VISIT_TIMEOUT (2 * ANVIL_SECOND)

struct monitor {
	const struct anvil_device *device; /* null in the one that answers `gin-anvil status` */
	unsigned users;
	pthread_t thread;
	bool quit;
	struct monitor *next;
};

/* Guards the list of monitors. Held across a thread's start and its join, and taken before `lock`. */
static pthread_mutex_t life = PTHREAD_MUTEX_INITIALIZER;
static struct monitor *monitors;

/* Guards the list of communicators, their `visitors`, and each `quit`. Never held during a visit. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t quitting = PTHREAD_COND_INITIALIZER, visit_ended = PTHREAD_COND_INITIALIZER;
static TAILQ_HEAD(, anvil_watched) comms = TAILQ_HEAD_INITIALIZER(comms);
static uint32_t comms_added;

/* `tick` is 0 between polls. Returns the longest stall for which a hang report is due, or 0. */
static uint64_t visit_groups(struct anvil_watched *comm, uint64_t tick)
{
	uint64_t longest = 0;
	for (struct anvil_watched_group *it = TAILQ_FIRST(&comm->groups); it; it = TAILQ_NEXT(it, node)) {
		struct anvil_context_group *group = it->group;
		anvil_contexts_poll(group);
		if (it->client && group->halted)
			anvil_proxy_client_skip_abandoned(it->client, group->produced,
							  anvil_contexts_part(group, group->states, 0));
		uint64_t stall = tick ? anvil_hang_watch(group, tick) : 0;
		longest = ANVIL_MAX(longest, stall);
	}
	return longest;
}

static bool is_stuck_in_another(const struct anvil_watched *comm)
{
	pthread_mutex_lock(&lock);
	const struct anvil_watched *other = TAILQ_FIRST(&comms);
	while (other &&
	       (other == comm || other->state->device != comm->state->device || !anvil_departures_holds(other, comm)))
		other = TAILQ_NEXT(other, node);
	pthread_mutex_unlock(&lock);
	return other;
}

static void watch(struct anvil_watched *comm)
{
	struct anvil_comm_state *state = comm->state;
	bool peer_left = anvil_departures_hear(comm);
	comm->visit(comm);

	uint64_t interval = ANVIL_MIN(state->settings.timeout / POLLS_PER_TIMEOUT,
				      peer_left ? SHORT_POLL_INTERVAL : MAX_POLL_INTERVAL);
	if (state->error.code)
		interval = ANVIL_MIN(interval, ANVIL_ABANDONED_RING_TIMEOUT / 4);
	bool poll = anvil_now() - comm->watched_at >= interval;
	uint64_t tick = poll ? anvil_awake_since(&comm->watched_at, 2 * interval) : 0;
	bool ring_stalled = poll && anvil_queues_watch(comm->engine->queues, tick);
	bool stuck_in_another = poll && peer_left && is_stuck_in_another(comm);
	/* A drain may hold the lock for long, and must not keep the other communicators from being watched. */
	bool locked = anvil_lock_within(comm->lock, poll ? TICK : 0);
	/* While the ring's packets, and the waits for them, are still there. */
	if (ring_stalled && locked)
		for (struct anvil_watched_group *it = TAILQ_FIRST(&comm->groups); it; it = TAILQ_NEXT(it, node))
			anvil_contexts_report_failure(it->group);
	if (ring_stalled)
		anvil_queues_fail_stalled(comm->engine->queues);
	if (!locked)
		return;
	uint64_t stall = visit_groups(comm, tick);
	if (poll && peer_left)
		anvil_departures_end_waits(comm, stuck_in_another);
	pthread_mutex_unlock(comm->lock);
	if (stall)
		anvil_report_long_wait(comm, stall);
}

/* Walks the communicators of a device, or with null all, starting from null. The one that it returns stays listed. */
static struct anvil_watched *next_comm(struct anvil_watched *last, const struct anvil_device *device)
{
	pthread_mutex_lock(&lock);
	struct anvil_watched *comm = last ? TAILQ_NEXT(last, node) : TAILQ_FIRST(&comms);
	while (comm && (!comm->listed || (device && comm->state->device != device)))
		comm = TAILQ_NEXT(comm, node);
	if (comm)
		comm->visitors++;
	if (last && !--last->visitors)
		pthread_cond_broadcast(&visit_ended);
	pthread_mutex_unlock(&lock);
	return comm;
}

static void watch_device(const struct anvil_device *device)
{
	for (struct anvil_watched *comm = next_comm(NULL, device); comm; comm = next_comm(comm, device)) {
		if (pthread_mutex_trylock(&comm->visit_lock))
			continue;
		watch(comm);
		pthread_mutex_unlock(&comm->visit_lock);
	}
}

static void write_status(FILE *text, FILE *dumps, uint32_t max_entries)
{
	const char *separator = "";
	for (struct anvil_watched *comm = next_comm(NULL, NULL); comm; comm = next_comm(comm, NULL)) {
		fputs(separator, text);
		separator = "\n";
		if (!anvil_lock_within(&comm->visit_lock, VISIT_TIMEOUT)) {
			fprintf(text, "communicator %u: rank %d is not shown, as %s does not answer\n", comm->number,
				comm->state->rank, comm->state->device->description);
			continue;
		}
		anvil_report_status(comm, text, dumps, max_entries);
		pthread_mutex_unlock(&comm->visit_lock);
	}
	anvil_trace_save_all("gin-anvil status");
}

/* Returns false if the thread is to end. */
static bool await_tick(const struct monitor *monitor)
{
	pthread_mutex_lock(&lock);
	if (!monitor->quit)
		anvil_cond_wait_for(&quitting, &lock, monitor->device ? TICK : STATUS_TICK);
	bool quit = monitor->quit;
	pthread_mutex_unlock(&lock);
	return !quit;
}

static void *run(void *argument)
{
	const struct monitor *monitor = argument;
	while (await_tick(monitor))
		if (monitor->device)
			watch_device(monitor->device);
		else
			anvil_status_serve(write_status);
	return NULL;
}

static struct monitor *find_monitor(const struct anvil_device *device)
{
	struct monitor *monitor = monitors;
	while (monitor && monitor->device != device)
		monitor = monitor->next;
	return monitor;
}

static int acquire_monitor(const struct anvil_device *device)
{
	struct monitor *monitor = find_monitor(device);
	if (monitor) {
		monitor->users++;
		return 0;
	}
	monitor = malloc(sizeof(*monitor));
	if (!monitor)
		return anvil_fail(-ENOMEM, "no host memory for the monitor");
	*monitor = (struct monitor){.device = device, .users = 1, .next = monitors};
	if (!device)
		anvil_status_open();
	int err = anvil_thread_start(&monitor->thread, device ? "anvil-monitor" : "anvil-status", run, monitor);
	if (err)
		goto err_close_status;
	monitors = monitor;
	return 0;

err_close_status:
	if (!device)
		anvil_status_close();
	free(monitor);
	return err;
}

/* The thread visits no communicator by now, so it ends at once. */
static void release_monitor(const struct anvil_device *device)
{
	struct monitor *monitor = find_monitor(device);
	if (--monitor->users)
		return;
	pthread_mutex_lock(&lock);
	monitor->quit = true;
	pthread_cond_broadcast(&quitting);
	pthread_mutex_unlock(&lock);
	pthread_join(monitor->thread, NULL);
	if (!device)
		anvil_status_close();
	ANVIL_UNLINK(monitors, monitor);
	free(monitor);
}

int anvil_monitor_add(struct anvil_watched *comm)
{
	pthread_mutex_lock(&life);
	int err = acquire_monitor(NULL);
	if (!err) {
		err = acquire_monitor(comm->state->device);
		if (err)
			release_monitor(NULL);
	}
	pthread_mutex_unlock(&life);
	if (err)
		return err;
	pthread_mutex_lock(&lock);
	comm->watched_at = anvil_now();
	comm->number = ++comms_added;
	comm->listed = true;
	TAILQ_INSERT_TAIL(&comms, comm, node);
	pthread_mutex_unlock(&lock);
	return 0;
}

void anvil_monitor_remove(struct anvil_watched *comm)
{
	if (!comm->listed)
		return;
	pthread_mutex_lock(&lock);
	comm->listed = false;
	while (comm->visitors)
		pthread_cond_wait(&visit_ended, &lock);
	TAILQ_REMOVE(&comms, comm, node);
	pthread_mutex_unlock(&lock);

	pthread_mutex_lock(&life);
	release_monitor(comm->state->device);
	release_monitor(NULL);
	pthread_mutex_unlock(&life);
}

void anvil_monitor_add_group(struct anvil_watched *comm, struct anvil_watched_group *group)
{
	pthread_mutex_lock(&comm->list_lock);
	TAILQ_INSERT_TAIL(&comm->groups, group, node);
	pthread_mutex_unlock(&comm->list_lock);
}

void anvil_monitor_remove_group(struct anvil_watched *comm, struct anvil_watched_group *group)
{
	comm->past_barriers += anvil_group_barriers(group->group);
	pthread_mutex_lock(&comm->list_lock);
	TAILQ_REMOVE(&comm->groups, group, node);
	pthread_mutex_unlock(&comm->list_lock);
}
