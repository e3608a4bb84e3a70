#include "plugin/platform/cuda/pump.h"

#include <stdlib.h>
#include <string.h>

#include "launcher.h"
#include "plugin/util/log.h"
#include "plugin/util/wait.h"

#define CONTROL_BYTES (512U << 10)
#define INDEX_BYTES ((4U << 20) - CONTROL_BYTES)
#define CACHE_LINE 128
/* Between looks at the rings: after recent work, and at the most, which bounds an idle rank's first put. */
#define MIN_SLEEP (30 * ANVIL_US)
#define MAX_SLEEP (1500 * ANVIL_US)
#define SLEEP_WHILE_RUNNING (100 * ANVIL_US)
/* However short the timeout, memory must not go from under a copy: a batch may be 32 GiB, over PCIe. */
#define MAX_BATCH (10 * ANVIL_SECOND)

ANVIL_STATIC_ASSERT(sizeof(struct anvil_pump_control) <= CONTROL_BYTES);

struct anvil_pump {
	struct anvil_cuda_device *cuda;
	struct anvil_pump_control *control; /* the indices follow it */
	struct anvil_heap_range mailbox_chunk;
	struct anvil_pump_mailbox *mailbox;
	struct anvil_launcher *launcher;
	void *poll_stream;
	pthread_t watchdog;
	bool watching;

	pthread_mutex_t lock; /* of what follows */
	pthread_cond_t wake;
	bool quit;
	bool stuck; /* the running kernel has ignored a hold, as it does when its context has failed */
	bool torn;  /* the table's last writing failed */
	struct anvil_range *indices;
	size_t indices_end;
	char *snapshot; /* of the indices, in pinned memory */
	struct anvil_pump_entry *entries;
	struct anvil_heap_range table;
};

static char *index_memory(const struct anvil_pump *pump)
{
	return (char *)pump->control + CONTROL_BYTES;
}

static bool running(const struct anvil_pump *pump)
{
	return __atomic_load_n(&pump->mailbox->running, __ATOMIC_SEQ_CST);
}

static bool has_work(struct anvil_pump *pump)
{
	for (const struct anvil_pump_entry *entry = pump->entries; entry; entry = entry->next)
		if (!entry->produced &&
		    __atomic_load_n((const uint64_t *)entry->sources->produced, __ATOMIC_ACQUIRE) !=
			    __atomic_load_n((const uint64_t *)entry->sources->consumed, __ATOMIC_ACQUIRE))
			return true;
	if (!pump->indices_end ||
	    CU(cuMemcpyAsync, (uint64_t)pump->snapshot, (uint64_t)index_memory(pump), pump->indices_end,
	       pump->poll_stream) ||
	    CU(cuStreamSynchronize, pump->poll_stream))
		return false;
	for (const struct anvil_pump_entry *entry = pump->entries; entry; entry = entry->next) {
		const char *produced = pump->snapshot + entry->range.offset;
		if (entry->produced && memcmp(produced, produced + entry->range.size / 2, entry->range.size / 2) != 0)
			return true;
	}
	return false;
}

static void *watch(void *argument)
{
	struct anvil_pump *pump = argument;
	int mode = anvil_cuda_enter(pump->cuda->side);
	uint64_t active_at = 0;
	pthread_mutex_lock(&pump->lock);
	while (!pump->quit) {
		uint64_t sleep_time = SLEEP_WHILE_RUNNING;
		pump->stuck &= running(pump);
		if (running(pump)) {
			active_at = anvil_now();
		} else if (has_work(pump)) {
			pthread_mutex_unlock(&pump->lock);
			anvil_launcher_launch(pump->launcher);
			pthread_mutex_lock(&pump->lock);
			active_at = anvil_now();
			sleep_time = MIN_SLEEP;
		} else {
			sleep_time = ANVIL_MIN(MIN_SLEEP + (anvil_now() - active_at) / 16, MAX_SLEEP);
		}
		anvil_cond_wait_for(&pump->wake, &pump->lock, sleep_time);
	}
	pthread_mutex_unlock(&pump->lock);
	anvil_cuda_leave(mode);
	return NULL;
}

void anvil_pump_wake(struct anvil_pump *pump)
{
	if (!__atomic_load_n(&pump->mailbox->running, __ATOMIC_RELAXED))
		pthread_cond_signal(&pump->wake);
}

/* Makes the kernel leave, and keeps it off the sources. One that starts later sees the hold and leaves at once. */
static void hold(struct anvil_pump *pump)
{
	__atomic_store_n(&pump->mailbox->hold, 1, __ATOMIC_SEQ_CST);
	uint64_t timeout = ANVIL_MAX(pump->cuda->base.settings.timeout, MAX_BATCH);
	pump->stuck &= running(pump);
	for (uint64_t since = anvil_now(); running(pump) && !pump->stuck; anvil_backoff(since))
		pump->stuck = anvil_now() - since > timeout;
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
	bool changed = pump->torn, debugged = false;
	int err = 0;
	for (const struct anvil_pump_entry *entry = pump->entries; entry && !err; entry = entry->next) {
		changed |= entry == first_changed;
		if (changed)
			err = copy(pump, table + count, entry->sources, entry->count * sizeof(*table));
		count += (uint32_t)entry->count;
		debugged |= entry->debugged;
	}
	anvil_launcher_choose(pump->launcher, debugged);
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
	/* Outside the lock: this may wait for kernels that wait for the watchdog. */
	int err = entry->debugged ? anvil_launcher_load_debug_pump(pump->launcher) : 0;
	if (err)
		return anvil_cuda_report(&pump->cuda->base, err, "load the pump that has the debugging modes");
	pthread_mutex_lock(&pump->lock);
	hold(pump);
	size_t count = entry->count;
	struct anvil_pump_entry **end = &pump->entries;
	for (; *end; end = &(*end)->next)
		count += (*end)->count;
	int moved = make_room(pump, count);
	entry->next = NULL;
	if (moved >= 0)
		*end = entry;
	err = write_table(pump, moved ? pump->entries : entry);
	if (err) {
		*end = NULL;
		write_table(pump, NULL);
	}
	pthread_mutex_unlock(&pump->lock);
	return moved < 0 ? moved : err;
}

void anvil_pump_remove(struct anvil_pump *pump, struct anvil_pump_entry *entry)
{
	pthread_mutex_lock(&pump->lock);
	struct anvil_pump_entry **node = &pump->entries;
	while (*node && *node != entry)
		node = &(*node)->next;
	if (*node) {
		hold(pump);
		*node = entry->next;
		write_table(pump, entry->next);
	}
	if (entry->produced)
		anvil_range_give(&pump->indices, &entry->range);
	pump->indices_end = 0;
	for (const struct anvil_range *range = pump->indices; range; range = range->next)
		pump->indices_end = range->offset + range->size;
	pthread_mutex_unlock(&pump->lock);
}

void anvil_pump_interrupt(struct anvil_pump *pump)
{
	pthread_mutex_lock(&pump->lock);
	hold(pump);
	if (!pump->torn)
		__atomic_store_n(&pump->mailbox->hold, 0, __ATOMIC_RELEASE);
	pthread_mutex_unlock(&pump->lock);
}

int anvil_pump_take_indices(struct anvil_pump *pump, struct anvil_pump_entry *entry, size_t bytes, uint64_t pattern)
{
	size_t size = 2 * anvil_round_up(bytes, CACHE_LINE);
	int err = 0;
	pthread_mutex_lock(&pump->lock);
	if (anvil_range_take(&pump->indices, INDEX_BYTES, size, &entry->range)) {
		entry->produced = index_memory(pump) + entry->range.offset;
		entry->consumed = entry->produced + size / 2;
		pump->indices_end = ANVIL_MAX(pump->indices_end, entry->range.offset + size);
		uint64_t *words = (uint64_t *)(pump->snapshot + entry->range.offset);
		for (size_t i = 0; i < size / sizeof(*words); i++)
			words[i] = pattern;
		err = copy(pump, entry->produced, words, size);
	} else {
		err = anvil_fail(-ENOSPC,
				 "GPU %s: the pump has no room for more rings. Create fewer contexts in this process.",
				 pump->cuda->base.id.text);
	}
	pthread_mutex_unlock(&pump->lock);
	return err;
}

static int assemble(struct anvil_pump *pump)
{
	struct anvil_cuda_device *cuda = pump->cuda;
	int err;
	if ((err = anvil_cuda_alloc(&cuda->base, CONTROL_BYTES + INDEX_BYTES, ANVIL_MEMORY_DATA,
				    (void **)&pump->control)) ||
	    (err = anvil_cuda_alloc(&cuda->base, INDEX_BYTES, ANVIL_MEMORY_HOST, (void **)&pump->snapshot)) ||
	    (err = anvil_heap_take(&cuda->host_heap, sizeof(*pump->mailbox), &pump->mailbox_chunk)))
		return err;
	pump->mailbox = (struct anvil_pump_mailbox *)pump->mailbox_chunk.address;
	*pump->mailbox = (struct anvil_pump_mailbox){.hold = 1};
	int mode = anvil_cuda_enter(cuda->side);
	err = CU(cuStreamCreateWithPriority, &pump->poll_stream, CU_STREAM_FLAG_NON_BLOCKING, 0);
	anvil_cuda_leave(mode);
	if (err || (err = anvil_launcher_create(cuda, pump->control, pump->mailbox, &pump->launcher)))
		return err;
	err = anvil_thread_start(&pump->watchdog, "anvil-watchdog", watch, pump);
	pump->watching = !err;
	return err;
}

int anvil_pump_create(struct anvil_cuda_device *cuda, struct anvil_pump **out)
{
	struct anvil_pump *pump = malloc(sizeof(*pump));
	if (!pump)
		return anvil_fail_quietly(-ENOMEM, "no host memory for the pump");
	*pump = (struct anvil_pump){.cuda = cuda, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
	int err = assemble(pump);
	if (err)
		anvil_pump_destroy(pump);
	else
		*out = pump;
	return err;
}

void anvil_pump_destroy(struct anvil_pump *pump)
{
	if (!pump)
		return;
	struct anvil_cuda_device *cuda = pump->cuda;
	if (pump->watching) {
		pthread_mutex_lock(&pump->lock);
		hold(pump);
		pump->quit = true;
		pthread_cond_signal(&pump->wake);
		pthread_mutex_unlock(&pump->lock);
		pthread_join(pump->watchdog, NULL);
	}
	anvil_launcher_destroy(pump->launcher);
	if (pump->poll_stream)
		anvil_cuda.cuStreamDestroy(pump->poll_stream);
	anvil_heap_give(&pump->table);
	anvil_heap_give(&pump->mailbox_chunk);
	if (pump->snapshot)
		anvil_cuda_free(&cuda->base, pump->snapshot, INDEX_BYTES, ANVIL_MEMORY_HOST);
	if (pump->control)
		anvil_cuda_free(&cuda->base, pump->control, CONTROL_BYTES + INDEX_BYTES, ANVIL_MEMORY_DATA);
	free(pump);
}
