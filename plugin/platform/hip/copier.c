/* The last tier: a thread that turns a ring's packets into kernels. */
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "devicelib/kernel/ring.h"
#include "plugin/platform/hip/queue.h"
#include "plugin/util/wait.h"

#define DEFAULT_RING_BYTES (64u << 10)
#define MAX_COPY_BYTES (1u << 30)
#define BATCH_BYTES (64 * (uint64_t)ANVIL_SDMA_SLOT_BYTES)
#define MAX_SLEEP (10 * ANVIL_MS)

struct copier {
	struct anvil_queue base;
	struct anvil_hip_device *hip;
	char reason[ANVIL_MESSAGE_BYTES];
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t wake;
	atomic_bool sleeping, quit;

	alignas(ANVIL_CACHE_LINE) struct anvil_ring_control control;
	alignas(ANVIL_CACHE_LINE) uint64_t published;
	alignas(ANVIL_CACHE_LINE) uint64_t rptr;
	alignas(ANVIL_CACHE_LINE) struct anvil_sdma_slot slots[];
};

static int run_packets(struct copier *copier, uint64_t from, uint64_t to)
{
	const struct anvil_ring *ring = &copier->base.ring;
	int err = 0;
	for (uint64_t at = from; at != to && !err; at += ANVIL_SDMA_SLOT_BYTES) {
		struct anvil_sdma_slot slot = anvil_slot_load(anvil_slot_at(ring->slots, ring->size, at));
		struct anvil_op op;
		err = anvil_packet_decode(&slot, &op) ? anvil_hip_launch_op(copier->hip, &op)
						      : anvil_fail_quietly(-EPROTO, "bad packet %08x", slot.dword[0]);
	}
	return err ? err : anvil_aql_wait(&copier->hip->aql);
}

static void sleep_until_woken(struct copier *copier, uint64_t position)
{
	pthread_mutex_lock(&copier->lock);
	copier->sleeping = true;
	if (!copier->quit && anvil_load64(&copier->published) == position)
		anvil_cond_wait_for(&copier->wake, &copier->lock, MAX_SLEEP);
	copier->sleeping = false;
	pthread_mutex_unlock(&copier->lock);
}

static void *serve(void *argument)
{
	struct copier *copier = argument;
	for (uint64_t position = copier->rptr, active_at = anvil_now(); !copier->quit;) {
		uint64_t waiting = anvil_acquire64(&copier->published) - position;
		if (!waiting) {
			if (anvil_backoff_time(anvil_now() - active_at, MAX_SLEEP))
				sleep_until_woken(copier, position);
			else
				sched_yield();
			continue;
		}
		uint64_t end = position + ANVIL_MIN(waiting, BATCH_BYTES);
		if (!anvil_ring_failed(&copier->base.ring) && run_packets(copier, position, end)) {
			anvil_warn("GPU %s: copy ring stopped: %s", copier->hip->base.id.text, anvil_error_message());
			anvil_store32(&copier->control.failed, 1);
		}
		anvil_store64(&copier->rptr, position = end);
		active_at = anvil_now();
	}
	return NULL;
}

int anvil_copier_create(struct anvil_hip_device *hip, const char *reason, struct anvil_queue **out)
{
	const struct anvil_settings *settings = &hip->base.settings;
	uint32_t size = settings->ring_bytes == ANVIL_AUTO ? DEFAULT_RING_BYTES : (uint32_t)settings->ring_bytes;
	struct copier *copier = aligned_alloc(ANVIL_CACHE_LINE, sizeof(*copier) + size);
	if (!copier)
		return anvil_fail_quietly(-ENOMEM, "no host memory for a copy ring");
	uint64_t start = anvil_first_ring_position(settings);
	*copier = (struct copier){.base.ring = {.slots = copier->slots,
						.control = &copier->control,
						.published = &copier->published,
						.rptr = &copier->rptr,
						.size = size,
						.max_copy = MAX_COPY_BYTES},
				  .base.obstacle = copier->reason,
				  .hip = hip,
				  .lock = PTHREAD_MUTEX_INITIALIZER,
				  .wake = PTHREAD_COND_INITIALIZER,
				  .control = {.reserved = start, .rptr_cache = start},
				  .published = start,
				  .rptr = start};
	snprintf(copier->reason, sizeof(copier->reason), "%s", reason);
	int err = anvil_thread_start(&copier->thread, "anvil-copier", serve, copier);
	if (err)
		free(copier);
	else
		*out = &copier->base;
	return err;
}

void anvil_copier_wake(struct anvil_queue *queue)
{
	struct copier *copier = (struct copier *)queue;
	if (!copier->sleeping)
		return;
	pthread_mutex_lock(&copier->lock);
	pthread_cond_signal(&copier->wake);
	pthread_mutex_unlock(&copier->lock);
}

/* Only after a failure does rptr pass kernels that have yet to end. */
int anvil_copier_settle(struct anvil_queue *queue)
{
	struct copier *copier = (struct copier *)queue;
	if (!anvil_ring_failed(&queue->ring))
		return 0;
	struct anvil_waiter waiter = anvil_waiter_begin(copier->hip->base.settings.timeout);
	/* Until then the thread may be launching more. */
	uint64_t end = anvil_acquire64(&copier->published);
	while (!anvil_reached64(anvil_acquire64(&copier->rptr), end))
		if (!anvil_waiter_pause(&waiter))
			return anvil_fail_quietly(
				-ETIMEDOUT, "the GPU has not finished a ring's copies; look for a reset in dmesg");
	return anvil_aql_wait(&copier->hip->aql);
}

void anvil_copier_destroy(struct anvil_queue *queue)
{
	struct copier *copier = (struct copier *)queue;
	copier->quit = true;
	anvil_copier_wake(queue);
	pthread_join(copier->thread, NULL);
	free(copier);
}
