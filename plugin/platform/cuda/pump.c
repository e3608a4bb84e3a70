#include "plugin/platform/cuda/pump.h"

#include <stdlib.h>

#include "devicelib/pump/calls.h"
#include "launcher.h"
#include "plugin/util/doorbells.h"
#include "plugin/util/log.h"

/* Kernels that copy for themselves this often in a row, each within the gap of the last, are better off with the pump.
 */
#define HINTS_TO_LAUNCH 4
#define MAX_HINT_GAP (60 * ANVIL_US)
#define WATCHDOG_PERIOD ANVIL_MS
#define WATCHDOG_STAYS (35 * ANVIL_MS)
#define MAX_ANSWER (5 * ANVIL_MS)
/* However short the timeout, memory must not go from under a copy: a batch may be 32 GiB, over PCIe. */
#define MAX_BATCH (10 * ANVIL_SECOND)

struct hints {
	uint64_t last, seen_at;
	unsigned count;
};

struct anvil_pump {
	struct anvil_cuda_device *cuda;
	struct anvil_heap_range control_range, mailbox_range;
	struct anvil_pump_control *control;
	struct anvil_pump_mailbox *mailbox;
	struct anvil_launcher *launcher;
	atomic_bool quit, called;

	struct anvil_doorbell_client client;
	bool is_client;
	struct hints hints;
	bool wanted; /* at the last poll, and not only hinted at */
	_Atomic uint64_t answering_since;

	/* The watchdog sleeps while the job is idle. */
	pthread_t watchdog;
	bool has_watchdog;
	pthread_mutex_t watchdog_lock;
	pthread_cond_t activated;
	atomic_bool active;

	struct anvil_poll_lock lock; /* of what follows */
	bool stuck;		     /* the running kernel has ignored a hold, as it does when its context has failed */
	bool torn;		     /* the table's last writing failed */
	struct anvil_pump_entry *entries;
	struct anvil_heap_range table;
};

static bool running(const struct anvil_pump *pump)
{
	/* Pairs with anvil_open_epoch() and anvil_leave_epoch(). */
	return __atomic_load_n(&pump->mailbox->running, __ATOMIC_SEQ_CST);
}

/* With the lock. */
static bool is_wanted(struct anvil_pump *pump)
{
	if (running(pump) || pump->torn)
		return false;
	pump->stuck = false;
	for (const struct anvil_pump_entry *entry = pump->entries; entry; entry = entry->next)
		for (size_t i = 0; i < entry->count; i++)
			if (anvil_source_calls(&entry->sources[i]))
				return true;
	return pump->called && atomic_exchange(&pump->called, false);
}

static bool is_hinted_at(struct anvil_pump *pump, uint64_t now)
{
	uint64_t hint = __atomic_load_n(&pump->mailbox->hint, __ATOMIC_RELAXED);
	struct hints *hints = &pump->hints;
	if (hint == hints->last)
		return false;
	*hints = (struct hints){hint, now, now - hints->seen_at < MAX_HINT_GAP ? hints->count + 1 : 1};
	return hints->count >= HINTS_TO_LAUNCH && !running(pump) && !pump->torn;
}

static void activate(struct anvil_pump *pump)
{
	pthread_mutex_lock(&pump->watchdog_lock);
	pump->active = true;
	pthread_cond_signal(&pump->activated);
	pthread_mutex_unlock(&pump->watchdog_lock);
}

static bool poll_doorbells(struct anvil_doorbell_client *client, uint64_t now)
{
	struct anvil_pump *pump = ANVIL_CONTAINER_OF(client, struct anvil_pump, client);
	if (!anvil_poll_trylock(&pump->lock))
		return false;
	pump->wanted = is_wanted(pump);
	bool due = pump->wanted || is_hinted_at(pump, now);
	anvil_poll_unlock(&pump->lock);
	client->active_at = ANVIL_MAX(client->active_at, running(pump) ? now : pump->hints.seen_at);
	if (now > client->active_at + WATCHDOG_STAYS && pump->active)
		pump->active = false;
	return due;
}

static bool answer_doorbells(struct anvil_doorbell_client *client)
{
	struct anvil_pump *pump = ANVIL_CONTAINER_OF(client, struct anvil_pump, client);
	if (!pump->active)
		activate(pump);
	pump->answering_since = anvil_now();
	int mode = anvil_cuda_enter(pump->cuda->primary);
	bool launched = pump->wanted ? anvil_launcher_launch(pump->launcher) : anvil_launcher_offer(pump->launcher);
	anvil_cuda_leave(mode);
	pump->answering_since = 0;
	return launched;
}

/* In the launch, or on its way into or out of the application's context. */
static bool is_blocked(const struct anvil_pump *pump)
{
	uint64_t since = pump->answering_since;
	return anvil_launcher_is_blocked(pump->launcher) || (since && anvil_now() - since > MAX_ANSWER);
}

/* A launch in the application's context may block for as long as the application waits for us. This stands in. */
static void *run_watchdog(void *argument)
{
	struct anvil_pump *pump = argument;
	pthread_mutex_lock(&pump->watchdog_lock);
	while (!pump->quit) {
		if (pump->active)
			anvil_cond_wait_for(&pump->activated, &pump->watchdog_lock, WATCHDOG_PERIOD);
		else
			pthread_cond_wait(&pump->activated, &pump->watchdog_lock);
		pthread_mutex_unlock(&pump->watchdog_lock);
		for (uint64_t active_at = anvil_now(); is_blocked(pump) && !pump->quit; anvil_backoff(active_at)) {
			anvil_poll_lock(&pump->lock);
			bool wanted = is_wanted(pump);
			anvil_poll_unlock(&pump->lock);
			if (wanted && anvil_launcher_rescue(pump->launcher))
				active_at = anvil_now();
		}
		pthread_mutex_lock(&pump->watchdog_lock);
	}
	pthread_mutex_unlock(&pump->watchdog_lock);
	return NULL;
}

void anvil_pump_call(struct anvil_pump *pump)
{
	pump->called = true;
	anvil_doorbells_wake();
}

/* Makes the kernel leave, and keeps it off the sources. One that starts later sees the hold and leaves at once. */
static void hold(struct anvil_pump *pump)
{
	/* Pairs with the fence in anvil_open_epoch(). */
	__atomic_store_n(&pump->mailbox->hold, 1, __ATOMIC_SEQ_CST);
	struct anvil_waiter waiter = anvil_waiter_begin(ANVIL_MAX(pump->cuda->base.settings.timeout, MAX_BATCH));
	pump->stuck &= running(pump);
	while (running(pump) && !pump->stuck)
		pump->stuck = !anvil_waiter_pause(&waiter) ||
			      (waiter.waited >= MAX_ANSWER && anvil_cuda_check_device(&pump->cuda->base));
}

static int copy(const struct anvil_pump *pump, void *dst, const void *src, size_t size)
{
	return anvil_cuda_copy(&pump->cuda->base, dst, src, size);
}

/* An entry's sources go straight from its owner's array, so that a removal needs no memory and cannot fail. */
static int write_table(struct anvil_pump *pump, const struct anvil_pump_entry *first_changed)
{
	struct anvil_pump_source *table = (struct anvil_pump_source *)pump->table.address;
	uint32_t count = 0;
	bool changed = pump->torn;
	int err = 0;
	for (const struct anvil_pump_entry *entry = pump->entries; entry && !err; entry = entry->next) {
		changed |= entry == first_changed;
		if (changed)
			err = copy(pump, table + count, entry->sources, entry->count * sizeof(*table));
		count += (uint32_t)entry->count;
	}
	if (!err && !(err = copy(pump, (void *)&pump->control->sources, (const void *)&table, sizeof(void *))))
		err = copy(pump, &pump->control->n_sources, &count, sizeof(count));
	/* A table that could not be written is never served. */
	pump->torn = err;
	/* Pairs with anvil_open_epoch(), which then finds the new table. */
	if (!err)
		__atomic_store_n(&pump->mailbox->hold, 0, __ATOMIC_RELEASE);
	return err;
}

/* Returns 1 if the table has moved. */
static int make_room(struct anvil_pump *pump, size_t count)
{
	size_t needed = count * sizeof(struct anvil_pump_source), before = pump->table.range.size;
	if (pump->table.address && needed <= before)
		return 0;
	anvil_heap_give(&pump->table);
	int err = anvil_heap_take(&pump->cuda->device_heap, 2 * needed, &pump->table);
	if (err && before)
		anvil_heap_take(&pump->cuda->device_heap, before, &pump->table);
	return err ? err : 1;
}

int anvil_pump_add(struct anvil_pump *pump, struct anvil_pump_entry *entry)
{
	anvil_poll_lock(&pump->lock);
	hold(pump);
	size_t count = entry->count;
	struct anvil_pump_entry **end = &pump->entries;
	for (; *end; end = &(*end)->next)
		count += (*end)->count;
	int moved = make_room(pump, count);
	entry->next = NULL;
	if (moved >= 0)
		*end = entry;
	int err = write_table(pump, moved ? pump->entries : entry);
	if (err) {
		*end = NULL;
		write_table(pump, NULL);
	}
	anvil_poll_unlock(&pump->lock);
	return moved < 0 ? moved : err;
}

void anvil_pump_remove(struct anvil_pump *pump, struct anvil_pump_entry *entry)
{
	anvil_poll_lock(&pump->lock);
	struct anvil_pump_entry **node = &pump->entries;
	while (*node && *node != entry)
		node = &(*node)->next;
	if (*node) {
		hold(pump);
		*node = entry->next;
		write_table(pump, entry->next);
	}
	anvil_poll_unlock(&pump->lock);
}

void anvil_pump_interrupt(struct anvil_pump *pump)
{
	anvil_poll_lock(&pump->lock);
	hold(pump);
	/* Pairs with anvil_open_epoch(). */
	if (!pump->torn)
		__atomic_store_n(&pump->mailbox->hold, 0, __ATOMIC_RELEASE);
	anvil_poll_unlock(&pump->lock);
}

static int assemble(struct anvil_pump *pump)
{
	static const char zeros[offsetof(struct anvil_pump_control, jobs)];
	struct anvil_cuda_device *cuda = pump->cuda;
	int err = anvil_heap_take(&cuda->device_heap, sizeof(*pump->control), &pump->control_range);
	if (!err)
		err = anvil_heap_take(&cuda->host_heap, sizeof(*pump->mailbox), &pump->mailbox_range);
	if (err)
		return err;
	pump->control = (struct anvil_pump_control *)pump->control_range.address;
	pump->mailbox = (struct anvil_pump_mailbox *)pump->mailbox_range.address;
	*pump->mailbox = (struct anvil_pump_mailbox){.hold = 1};
	err = copy(pump, pump->control, zeros, sizeof(zeros));
	if (!err)
		err = anvil_launcher_create(cuda, pump->control, pump->mailbox, &pump->launcher);
	if (!err)
		err = anvil_thread_start(&pump->watchdog, "anvil-watchdog", run_watchdog, pump);
	pump->has_watchdog = !err;
	if (!err)
		err = anvil_doorbells_add(&pump->client);
	pump->is_client = !err;
	return err;
}

int anvil_pump_create(struct anvil_cuda_device *cuda, struct anvil_pump **out)
{
	struct anvil_pump *pump = malloc(sizeof(*pump));
	if (!pump)
		return anvil_fail_quietly(-ENOMEM, "no host memory for the pump");
	*pump = (struct anvil_pump){.cuda = cuda,
				    .client = {.poll = poll_doorbells, .answer = answer_doorbells},
				    .watchdog_lock = PTHREAD_MUTEX_INITIALIZER,
				    .activated = PTHREAD_COND_INITIALIZER,
				    .lock = ANVIL_POLL_LOCK_INITIALIZER};
	int err = assemble(pump);
	if (err) {
		anvil_pump_destroy(pump);
		return err;
	}
	cuda->base.pump_hint = &pump->mailbox->hint;
	cuda->base.pump_is_here = &pump->control->taken;
	*out = pump;
	return 0;
}

void anvil_pump_destroy(struct anvil_pump *pump)
{
	if (!pump)
		return;
	if (pump->is_client) {
		anvil_poll_lock(&pump->lock);
		hold(pump);
		anvil_poll_unlock(&pump->lock);
		anvil_doorbells_remove(&pump->client);
	}
	if (pump->has_watchdog) {
		pump->quit = true;
		activate(pump);
		pthread_join(pump->watchdog, NULL);
	}
	anvil_launcher_destroy(pump->launcher);
	anvil_heap_give(&pump->table);
	anvil_heap_give(&pump->mailbox_range);
	anvil_heap_give(&pump->control_range);
	free(pump);
}
