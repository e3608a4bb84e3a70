#include "plugin/platform/cuda/pump.h"

#include <stdlib.h>

#include "launcher.h"
#include "plugin/util/log.h"
#include "plugin/util/wait.h"

/* A kernel's doorbell is a plain store, which wakes nobody: it is polled, ever more rarely once the job is idle. */
#define SPIN_FOR (35 * ANVIL_MS)
#define SLEEP_RATIO 4096
#define MAX_SLEEP (400 * ANVIL_US)
/* Kernels that copy for themselves this often in a row, each within the gap of the last, are better off with the pump.
 */
#define HINTS_TO_LAUNCH 4
#define MAX_HINT_GAP (60 * ANVIL_US)
#define WATCHDOG_PERIOD ANVIL_MS
/* However short the timeout, memory must not go from under a copy: a batch may be 32 GiB, over PCIe. */
#define MAX_BATCH (10 * ANVIL_SECOND)

struct anvil_pump {
	struct anvil_cuda_device *cuda;
	struct anvil_heap_range control_range, mailbox_range;
	struct anvil_pump_control *control;
	struct anvil_pump_mailbox *mailbox;
	struct anvil_launcher *launcher;
	pthread_t threads[2];
	unsigned n_threads;
	atomic_bool quit, called, sleeping;

	/* The watchdog sleeps while the job is idle. */
	pthread_mutex_t watchdog_lock;
	pthread_cond_t activated;
	atomic_bool active;

	struct anvil_poll_lock lock; /* of what follows */
	pthread_cond_t wake;
	bool stuck; /* the running kernel has ignored a hold, as it does when its context has failed */
	bool torn;  /* the table's last writing failed */
	struct anvil_pump_entry *entries;
	struct anvil_heap_range table;
};

static bool running(const struct anvil_pump *pump)
{
	/* Pairs with anvil_open_epoch() and anvil_leave_epoch(). */
	return __atomic_load_n(&pump->mailbox->running, __ATOMIC_SEQ_CST);
}

static bool has_rung(const struct anvil_sources *sources)
{
	uint64_t differs = 0;
	for (size_t i = 0; i < sources->n_doorbells; i++)
		differs |= __atomic_load_n(&sources->doorbells[i], __ATOMIC_RELAXED) ^
			   __atomic_load_n(&sources->answers[i], __ATOMIC_RELAXED);
	return differs;
}

/* With the lock. */
static bool is_wanted(struct anvil_pump *pump)
{
	if (running(pump) || pump->torn)
		return false;
	pump->stuck = false;
	for (const struct anvil_pump_entry *entry = pump->entries; entry; entry = entry->next)
		if (has_rung(&entry->sources))
			return true;
	return pump->called && atomic_exchange(&pump->called, false);
}

struct hints {
	uint64_t last, seen_at;
	unsigned count;
};

static bool is_hinted_at(const struct anvil_pump *pump, struct hints *hints, uint64_t now)
{
	uint64_t hint = __atomic_load_n(&pump->mailbox->hint, __ATOMIC_RELAXED);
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

/* It launches the pump itself, as waking another thread would take longer than all the rest. */
static void *answer_doorbells(void *argument)
{
	struct anvil_pump *pump = argument;
	int mode = anvil_cuda_enter(pump->cuda->primary);
	uint64_t active_at = 0;
	struct hints hints = {0};
	anvil_poll_lock(&pump->lock);
	while (!pump->quit) {
		bool busy = running(pump), wanted = is_wanted(pump);
		if (wanted || is_hinted_at(pump, &hints, anvil_now())) {
			anvil_poll_unlock(&pump->lock);
			if (!pump->active)
				activate(pump);
			busy = wanted ? anvil_launcher_launch(pump->launcher) : anvil_launcher_offer(pump->launcher);
			anvil_poll_lock(&pump->lock);
		}
		uint64_t now = anvil_now();
		active_at = busy ? now : ANVIL_MAX(active_at, hints.seen_at);
		if (now - active_at < SPIN_FOR) {
			anvil_poll_pause(&pump->lock, 0);
			continue;
		}
		pump->active = false;
		pump->sleeping = true;
		anvil_cond_wait_for(&pump->wake, &pump->lock.mutex,
				    ANVIL_MIN((now - active_at) / SLEEP_RATIO, MAX_SLEEP));
		pump->sleeping = false;
	}
	anvil_poll_unlock(&pump->lock);
	anvil_cuda_leave(mode);
	return NULL;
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
		for (uint64_t active_at = anvil_now(); anvil_launcher_is_blocked(pump->launcher) && !pump->quit;
		     anvil_backoff(active_at)) {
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

void anvil_pump_wake(struct anvil_pump *pump)
{
	if (pump->sleeping)
		pthread_cond_signal(&pump->wake);
}

void anvil_pump_call(struct anvil_pump *pump)
{
	pump->called = true;
	anvil_pump_wake(pump);
}

/* Makes the kernel leave, and keeps it off the sources. One that starts later sees the hold and leaves at once. */
static void hold(struct anvil_pump *pump)
{
	/* Pairs with the fence in anvil_open_epoch(). */
	__atomic_store_n(&pump->mailbox->hold, 1, __ATOMIC_SEQ_CST);
	struct anvil_waiter waiter = anvil_waiter_begin(ANVIL_MAX(pump->cuda->base.settings.timeout, MAX_BATCH));
	pump->stuck &= running(pump);
	while (running(pump) && !pump->stuck)
		pump->stuck = !anvil_waiter_pause(&waiter);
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
			err = copy(pump, table + count, entry->sources.list, entry->sources.count * sizeof(*table));
		count += (uint32_t)entry->sources.count;
	}
	if (!err && !(err = copy(pump, (void *)&pump->control->sources, (const void *)&table, sizeof(void *))))
		err = copy(pump, &pump->control->n_sources, &count, sizeof(count));
	/* A table that could not be written is never served. */
	pump->torn = err;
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
	size_t count = entry->sources.count;
	struct anvil_pump_entry **end = &pump->entries;
	for (; *end; end = &(*end)->next)
		count += (*end)->sources.count;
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
	if (!pump->torn)
		__atomic_store_n(&pump->mailbox->hold, 0, __ATOMIC_RELEASE);
	anvil_poll_unlock(&pump->lock);
}

static int start_thread(struct anvil_pump *pump, const char *name, void *(*run)(void *))
{
	int err = anvil_thread_start(&pump->threads[pump->n_threads], name, run, pump);
	pump->n_threads += !err;
	return err;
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
		err = start_thread(pump, "anvil-doorbell", answer_doorbells);
	return err ? err : start_thread(pump, "anvil-watchdog", run_watchdog);
}

int anvil_pump_create(struct anvil_cuda_device *cuda, struct anvil_pump **out)
{
	struct anvil_pump *pump = malloc(sizeof(*pump));
	if (!pump)
		return anvil_fail_quietly(-ENOMEM, "no host memory for the pump");
	*pump = (struct anvil_pump){.cuda = cuda,
				    .watchdog_lock = PTHREAD_MUTEX_INITIALIZER,
				    .activated = PTHREAD_COND_INITIALIZER,
				    .lock = ANVIL_POLL_LOCK_INITIALIZER,
				    .wake = PTHREAD_COND_INITIALIZER};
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
	if (pump->n_threads) {
		anvil_poll_lock(&pump->lock);
		hold(pump);
		pump->quit = true;
		pthread_cond_signal(&pump->wake);
		anvil_poll_unlock(&pump->lock);
		activate(pump);
	}
	while (pump->n_threads)
		pthread_join(pump->threads[--pump->n_threads], NULL);
	anvil_launcher_destroy(pump->launcher);
	anvil_heap_give(&pump->table);
	anvil_heap_give(&pump->mailbox_range);
	anvil_heap_give(&pump->control_range);
	free(pump);
}
