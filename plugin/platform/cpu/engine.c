#include "plugin/platform/cpu/engine.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "devicelib/common/packet.h"
#include "devicelib/pump/executor.h"
#include "devicelib/pump/queue_pair.h"
#include "plugin/util/log.h"
#include "plugin/util/wait.h"

#define PREFETCH_PACKETS 16
#define LONG_COPY_BYTES (1u << 20)
#define MAX_SLEEP ANVIL_MS
#define MAX_SEEDED_PAUSE (40 * ANVIL_US)
#define CORRUPT_RING_ADVICE "Look for a stray write in this process, or a kernel built with another release's headers."

struct served_ring {
	const struct anvil_ring *ring;
	uint64_t position; /* of the next packet to fetch */
	struct anvil_op fetched[PREFETCH_PACKETS];
	unsigned pending;
	uint64_t batches; /* that have run */
	uint64_t not_before;
	bool delayed; /* the next copy has had its delay */
	bool stopped;
	struct served_ring *next;
};

struct anvil_served_queue_pairs {
	struct anvil_served_queue_pairs *next;
	size_t count;
	struct anvil_cursor cursors[];
};

struct anvil_cpu_engine {
	struct anvil_cpu_engine_config config;
	unsigned short random[3];
	pthread_t thread;
	struct anvil_poll_lock lock;
	pthread_cond_t wake;
	atomic_bool sleeping;
	bool quit;
	struct served_ring *rings;
	struct anvil_served_queue_pairs *queue_pairs;
};

static unsigned roll(struct anvil_cpu_engine *engine, unsigned sides)
{
	return (unsigned)nrand48(engine->random) % sides;
}

static void stop_ring(struct served_ring *served)
{
	served->stopped = true;
	served->pending = 0;
	if (served->ring->control)
		anvil_store32(&served->ring->control->failed, 1);
}

static void fetch(struct anvil_cpu_engine *engine, struct served_ring *served)
{
	const struct anvil_ring *ring = served->ring;
	if (anvil_reached64(served->position, anvil_load64(ring->doorbell)))
		return;
	uint64_t waiting = anvil_load64(ring->wptr) - served->position;
	if (!waiting || waiting >= ring->size || waiting % ANVIL_SDMA_SLOT_BYTES) {
		anvil_warn("copy ring stopped: its doorbell rang with wptr %" PRIu64
			   " bytes ahead in a ring of %u. " CORRUPT_RING_ADVICE,
			   waiting, ring->size);
		stop_ring(served);
		return;
	}
	unsigned most = engine->config.seed ? 1 + roll(engine, PREFETCH_PACKETS) : PREFETCH_PACKETS;
	for (; served->pending < most && waiting; waiting -= ANVIL_SDMA_SLOT_BYTES) {
		struct anvil_sdma_slot slot = anvil_slot_load(anvil_slot_at(ring->slots, ring->size, served->position));
		struct anvil_op *op = &served->fetched[served->pending++];
		if (!anvil_packet_decode_with_fences(&slot, op) || op->bytes > ring->max_copy) {
			anvil_warn("copy ring stopped: bad packet %08x %08x at position %" PRIu64
				   ". " CORRUPT_RING_ADVICE,
				   slot.dword[0], slot.dword[1], served->position);
			stop_ring(served);
			return;
		}
		served->position += ANVIL_SDMA_SLOT_BYTES;
	}
	if (engine->config.seed && ring->flags & ANVIL_RING_HARDWARE)
		anvil_store64(ring->rptr, served->position);
}

static bool is_fence(const struct anvil_op *op)
{
	return op->is_value && op->after_signals;
}

/* Hardware may overlap neighbouring copies, but keeps an add or a fence behind all that came before it. */
static unsigned choose_packet(struct anvil_cpu_engine *engine, const struct served_ring *served)
{
	unsigned copies = 0;
	while (engine->config.seed && copies < served->pending && !served->fetched[copies].signal &&
	       !is_fence(&served->fetched[copies]))
		copies++;
	return copies ? roll(engine, copies) : 0;
}

/* Returns whether the ring's next packet must wait. */
static bool held_back(struct anvil_cpu_engine *engine, struct served_ring *served)
{
	if (!engine->config.seed && !engine->config.delay)
		return false;
	uint64_t now = anvil_now();
	if (!served->delayed) {
		served->not_before = now + (served->fetched[0].bytes ? engine->config.delay : 0);
		if (engine->config.seed && !roll(engine, 4))
			served->not_before += roll(engine, MAX_SEEDED_PAUSE);
	}
	served->delayed = now < served->not_before;
	return served->delayed;
}

/* A batch is reported as a whole, unless that would make a ring that moves look as if it had stalled. */
static void report_early(const struct anvil_cpu_engine *engine, const struct served_ring *served)
{
	const bool in_order = !engine->config.seed;
	if (in_order && (engine->config.delay || served->fetched[0].bytes >= LONG_COPY_BYTES))
		anvil_store64(served->ring->rptr, served->position - (uint64_t)served->pending * ANVIL_SDMA_SLOT_BYTES);
}

/* Returns whether the ring had work. */
static bool serve(struct anvil_cpu_engine *engine, struct served_ring *served)
{
	if (!served->pending && !served->stopped)
		fetch(engine, served);
	if (!served->pending)
		return false;
	const struct anvil_ring_control *control = served->ring->control;
	if (control && anvil_load32(&control->failed))
		served->pending = 0;
	while (served->pending) {
		report_early(engine, served);
		if (held_back(engine, served))
			return served->not_before < anvil_now() + MAX_SLEEP;
		struct anvil_op *op = &served->fetched[choose_packet(engine, served)];
		if (is_fence(op))
			anvil_store32((uint32_t *)op->dst, (uint32_t)op->src);
		else
			anvil_execute(op);
		memmove(op, op + 1, (size_t)(&served->fetched[--served->pending] - op) * sizeof(*op));
	}
	served->batches++;
	anvil_store64(served->ring->rptr, served->position);
	return true;
}

static bool serve_queue_pair(struct anvil_cursor *cursor)
{
	uint32_t count = 0;
	for (struct anvil_op op; count < PREFETCH_PACKETS && anvil_fetch_work(cursor, &op); count++, cursor->position++)
		anvil_execute(&op);
	if (count)
		anvil_commit_work(cursor, count);
	return count;
}

static void *run(void *argument)
{
	struct anvil_cpu_engine *engine = argument;
	uint64_t active_at = 0;
	anvil_poll_lock(&engine->lock);
	while (!engine->quit) {
		bool busy = false;
		for (struct served_ring *served = engine->rings; served; served = served->next)
			busy |= serve(engine, served);
		for (struct anvil_served_queue_pairs *served = engine->queue_pairs; served; served = served->next)
			for (size_t i = 0; i < served->count; i++)
				busy |= serve_queue_pair(&served->cursors[i]);
		uint64_t now = anvil_now();
		if (busy)
			active_at = now;
		uint64_t sleep_time = anvil_backoff_time(now - active_at, MAX_SLEEP);
		if (!sleep_time) {
			anvil_poll_pause(&engine->lock, 0);
			continue;
		}
		/* A kernel's doorbell is a plain store, which wakes nobody. */
		engine->sleeping = true;
		anvil_cond_wait_for(&engine->wake, &engine->lock.mutex, sleep_time);
		engine->sleeping = false;
	}
	anvil_poll_unlock(&engine->lock);
	return NULL;
}

int anvil_cpu_engine_create(const struct anvil_cpu_engine_config *config, struct anvil_cpu_engine **out)
{
	struct anvil_cpu_engine *engine = malloc(sizeof(*engine));
	if (!engine)
		return anvil_fail(-ENOMEM, "no host memory for the CPU engine");
	*engine = (struct anvil_cpu_engine){
		.config = *config, .lock = ANVIL_POLL_LOCK_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
	memcpy(engine->random, &config->seed, sizeof(engine->random));
	int err = anvil_thread_start(&engine->thread, "anvil-engine", run, engine);
	if (err)
		free(engine);
	else
		*out = engine;
	return err;
}

void anvil_cpu_engine_destroy(struct anvil_cpu_engine *engine)
{
	anvil_poll_lock(&engine->lock);
	engine->quit = true;
	pthread_cond_signal(&engine->wake);
	anvil_poll_unlock(&engine->lock);
	pthread_join(engine->thread, NULL);
	free(engine);
}

int anvil_cpu_engine_attach(struct anvil_cpu_engine *engine, const struct anvil_ring *ring)
{
	struct served_ring *served = malloc(sizeof(*served));
	if (!served)
		return anvil_fail(-ENOMEM, "no host memory to serve a copy ring");
	anvil_poll_lock(&engine->lock);
	*served = (struct served_ring){.ring = ring, .position = anvil_load64(ring->rptr), .next = engine->rings};
	engine->rings = served;
	anvil_poll_unlock(&engine->lock);
	return 0;
}

static struct served_ring *enter_ring(struct anvil_cpu_engine *engine, const struct anvil_ring *ring)
{
	anvil_poll_lock(&engine->lock);
	struct served_ring *served = engine->rings;
	while (served->ring != ring)
		served = served->next;
	return served;
}

void anvil_cpu_engine_detach(struct anvil_cpu_engine *engine, const struct anvil_ring *ring)
{
	struct served_ring *served = enter_ring(engine, ring);
	ANVIL_UNLINK(engine->rings, served);
	anvil_poll_unlock(&engine->lock);
	free(served);
}

int anvil_cpu_engine_settle(struct anvil_cpu_engine *engine, const struct anvil_ring *ring, uint64_t timeout)
{
	struct served_ring *served = enter_ring(engine, ring);
	uint64_t batches = served->batches;
	struct anvil_waiter waiter = anvil_waiter_begin(timeout);
	while (served->pending && served->batches == batches) {
		anvil_poll_unlock(&engine->lock);
		if (!anvil_waiter_pause(&waiter))
			return -ETIMEDOUT;
		anvil_poll_lock(&engine->lock);
	}
	anvil_poll_unlock(&engine->lock);
	return 0;
}

void anvil_cpu_engine_wake(struct anvil_cpu_engine *engine)
{
	if (engine->sleeping)
		pthread_cond_signal(&engine->wake);
}

int anvil_cpu_engine_add_queue_pairs(struct anvil_cpu_engine *engine, const struct anvil_pump_source *sources,
				     size_t count, struct anvil_served_queue_pairs **out)
{
	struct anvil_served_queue_pairs *served = malloc(sizeof(*served) + count * sizeof(*served->cursors));
	if (!served)
		return anvil_fail(-ENOMEM, "no host memory to serve queue pairs");
	served->count = count;
	for (size_t i = 0; i < count; i++)
		served->cursors[i] = anvil_cursor_open(&sources[i]);
	anvil_poll_lock(&engine->lock);
	served->next = engine->queue_pairs;
	engine->queue_pairs = *out = served;
	anvil_poll_unlock(&engine->lock);
	return 0;
}

void anvil_cpu_engine_remove_queue_pairs(struct anvil_cpu_engine *engine, struct anvil_served_queue_pairs *served)
{
	anvil_poll_lock(&engine->lock);
	ANVIL_UNLINK(engine->queue_pairs, served);
	anvil_poll_unlock(&engine->lock);
	free(served);
}
