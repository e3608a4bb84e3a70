#include "plugin/platform/cpu/engine.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "devicelib/common/packet.h"
#include "devicelib/pump/executor.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define PREFETCH_PACKETS 16
#define BUSY_FOR (2 * ANVIL_MS)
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

struct anvil_cpu_engine {
	struct anvil_cpu_engine_config config;
	unsigned short random[3];
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t wake;
	atomic_uint visitors; /* want the lock, which a busy engine would otherwise take straight back */
	atomic_bool napping;
	bool quit;
	struct served_ring *rings;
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
		if (!anvil_packet_decode(&slot, op) || op->bytes > ring->max_copy) {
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

/* Hardware may overlap neighbouring copies, but keeps an add behind all that came before it. */
static unsigned choose_packet(struct anvil_cpu_engine *engine, const struct served_ring *served)
{
	unsigned copies = 0;
	while (engine->config.seed && copies < served->pending && !served->fetched[copies].signal)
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
		if (held_back(engine, served))
			return served->not_before < anvil_now() + MAX_SLEEP;
		struct anvil_op *op = &served->fetched[choose_packet(engine, served)];
		anvil_execute(NULL, op);
		memmove(op, op + 1, (size_t)(&served->fetched[--served->pending] - op) * sizeof(*op));
	}
	served->batches++;
	anvil_store64(served->ring->rptr, served->position);
	return true;
}

static void *run(void *argument)
{
	struct anvil_cpu_engine *engine = argument;
	uint64_t active_at = 0;
	pthread_mutex_lock(&engine->lock);
	while (!engine->quit) {
		bool busy = false;
		for (struct served_ring *served = engine->rings; served; served = served->next)
			busy |= serve(engine, served);
		uint64_t now = anvil_now();
		if (busy)
			active_at = now;
		if (now - active_at > BUSY_FOR) {
			/* A kernel's doorbell is a plain store, which wakes nobody. */
			engine->napping = true;
			anvil_cond_wait_for(&engine->wake, &engine->lock, ANVIL_MIN((now - active_at) / 64, MAX_SLEEP));
			engine->napping = false;
			continue;
		}
		pthread_mutex_unlock(&engine->lock);
		do
			sched_yield();
		while (engine->visitors);
		pthread_mutex_lock(&engine->lock);
	}
	pthread_mutex_unlock(&engine->lock);
	return NULL;
}

static void enter(struct anvil_cpu_engine *engine)
{
	engine->visitors++;
	pthread_mutex_lock(&engine->lock);
	engine->visitors--;
}

int anvil_cpu_engine_create(const struct anvil_cpu_engine_config *config, struct anvil_cpu_engine **out)
{
	struct anvil_cpu_engine *engine = malloc(sizeof(*engine));
	if (!engine)
		return anvil_fail(-ENOMEM, "no host memory for the CPU engine");
	*engine = (struct anvil_cpu_engine){
		.config = *config, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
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
	enter(engine);
	engine->quit = true;
	pthread_cond_signal(&engine->wake);
	pthread_mutex_unlock(&engine->lock);
	pthread_join(engine->thread, NULL);
	free(engine);
}

int anvil_cpu_engine_attach(struct anvil_cpu_engine *engine, const struct anvil_ring *ring)
{
	struct served_ring *served = malloc(sizeof(*served));
	if (!served)
		return anvil_fail(-ENOMEM, "no host memory to serve a copy ring");
	enter(engine);
	*served = (struct served_ring){.ring = ring, .position = anvil_load64(ring->rptr), .next = engine->rings};
	engine->rings = served;
	pthread_mutex_unlock(&engine->lock);
	return 0;
}

static struct served_ring *enter_ring(struct anvil_cpu_engine *engine, const struct anvil_ring *ring)
{
	enter(engine);
	struct served_ring *served = engine->rings;
	while (served->ring != ring)
		served = served->next;
	return served;
}

void anvil_cpu_engine_detach(struct anvil_cpu_engine *engine, const struct anvil_ring *ring)
{
	struct served_ring *served = enter_ring(engine, ring);
	ANVIL_UNLINK(engine->rings, served);
	pthread_mutex_unlock(&engine->lock);
	free(served);
}

int anvil_cpu_engine_settle(struct anvil_cpu_engine *engine, const struct anvil_ring *ring, uint64_t timeout)
{
	struct served_ring *served = enter_ring(engine, ring);
	uint64_t start = anvil_now(), batches = served->batches;
	bool running;
	while ((running = served->pending && served->batches == batches) && anvil_now() - start < timeout) {
		pthread_mutex_unlock(&engine->lock);
		anvil_backoff(start);
		enter(engine);
	}
	pthread_mutex_unlock(&engine->lock);
	return running ? -ETIMEDOUT : 0;
}

void anvil_cpu_engine_wake(struct anvil_cpu_engine *engine)
{
	if (engine->napping)
		pthread_cond_signal(&engine->wake);
}
