/* Copy rings and descriptor rings, as sources of the pump. */
#include <stdalign.h>
#include <stdlib.h>

#include "plugin/platform/cuda/pump.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define DEFAULT_RING_BYTES (64U << 10)
#define MAX_COPY_BYTES (128U << 20)
#define CACHE_LINE 128
#define SECTOR 32
/* More contexts than this share cache lines, which keeps the watchdog's copy short. */
#define CONTEXTS_KEPT_APART 16

/* A kernel's ring has its two indices elsewhere, among those that the watchdog reads. */
struct ring_header {
	alignas(CACHE_LINE) struct anvil_ring_control control;
	alignas(CACHE_LINE) uint64_t published;
	alignas(CACHE_LINE) uint64_t rptr;
};

struct cuda_queue {
	struct anvil_queue base;
	struct anvil_heap_range memory;
	struct anvil_pump_source source;
	struct anvil_pump_entry entry;
};

struct cuda_drain {
	struct anvil_drain base;
	unsigned contexts, nranks;
	struct anvil_pump_entry entry;
	struct anvil_pump_source sources[];
};

static int start_pump(struct anvil_cuda_device *cuda)
{
	return cuda->pump ? 0 : anvil_pump_create(cuda, &cuda->pump);
}

static int build_queue(struct anvil_cuda_device *cuda, struct cuda_queue *queue, bool host)
{
	const struct anvil_settings *settings = &cuda->base.settings;
	uint32_t size = settings->ring_bytes == ANVIL_AUTO ? DEFAULT_RING_BYTES : (uint32_t)settings->ring_bytes;
	uint64_t start = anvil_first_ring_position(settings);
	struct ring_header initial = {
		.control = {.reserved = start, .rptr_cache = start}, .published = start, .rptr = start};
	int err;
	if ((err = anvil_heap_take(host ? &cuda->host_heap : &cuda->device_heap, sizeof(initial) + size,
				   &queue->memory)) ||
	    (err = anvil_cuda_copy(&cuda->base, queue->memory.address, &initial, sizeof(initial))) ||
	    (!host && (err = anvil_pump_take_indices(cuda->pump, &queue->entry, sizeof(start), start))))
		return err;

	struct ring_header *header = (struct ring_header *)queue->memory.address;
	struct anvil_ring *ring = &queue->base.ring;
	*ring = (struct anvil_ring){.slots = (struct anvil_sdma_slot *)(header + 1),
				    .control = &header->control,
				    .published = host ? &header->published : (uint64_t *)queue->entry.produced,
				    .rptr = host ? &header->rptr : (uint64_t *)queue->entry.consumed,
				    .size = size,
				    .max_copy = MAX_COPY_BYTES,
				    .flags = host ? ANVIL_RING_HOST_PRODUCER : 0};
	queue->source = (struct anvil_pump_source){.produced = ring->published,
						   .consumed = ring->rptr,
						   .slots = ring->slots,
						   .failed = &header->control.failed,
						   .size = size,
						   .kind = host ? ANVIL_SOURCE_HOST_PACKETS : ANVIL_SOURCE_PACKETS};
	queue->entry.sources = &queue->source;
	queue->entry.count = 1;
	return anvil_pump_add(cuda->pump, &queue->entry);
}

static void cleanup_queue(struct anvil_cuda_device *cuda, struct cuda_queue *queue)
{
	if (cuda->pump)
		anvil_pump_remove(cuda->pump, &queue->entry);
	anvil_heap_give(&queue->memory);
	free(queue);
}

int anvil_cuda_queue_create(struct anvil_device *device, const struct anvil_queue_request *request,
			    struct anvil_queue **out)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	struct cuda_queue *queue = calloc(1, sizeof(*queue));
	if (!queue)
		return anvil_fail_quietly(-ENOMEM, "no host memory for a copy ring");
	pthread_mutex_lock(&cuda->lock);
	int err = start_pump(cuda);
	if (err || (err = build_queue(cuda, queue, request->host_producer)))
		cleanup_queue(cuda, queue);
	else
		*out = &queue->base;
	pthread_mutex_unlock(&cuda->lock);
	return err;
}

void anvil_cuda_queue_destroy(struct anvil_queue *queue)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(queue->device);
	pthread_mutex_lock(&cuda->lock);
	cleanup_queue(cuda, (struct cuda_queue *)queue);
	pthread_mutex_unlock(&cuda->lock);
}

/* The pump moves rptr only past packets that have run. But a ring that was given up may merely be slow. */
int anvil_cuda_queue_settle(struct anvil_queue *queue)
{
	if (queue->failed)
		anvil_pump_interrupt(anvil_cuda_device_of(queue->device)->pump);
	return 0;
}

void anvil_cuda_queue_wake(struct anvil_queue *queue)
{
	anvil_pump_wake(anvil_cuda_device_of(queue->device)->pump);
}

static void drain_destroy(struct anvil_device *device, struct anvil_drain *drain)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	pthread_mutex_lock(&cuda->lock);
	if (cuda->pump)
		anvil_pump_remove(cuda->pump, &((struct cuda_drain *)drain)->entry);
	pthread_mutex_unlock(&cuda->lock);
	free(drain);
}

static int drain_create(struct anvil_device *device, unsigned count, unsigned nranks, uint32_t first_index,
			struct anvil_drain **out)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	struct cuda_drain *drain = calloc(1, sizeof(*drain) + (size_t)count * nranks * sizeof(*drain->sources));
	if (!drain)
		return anvil_fail(-ENOMEM, "no host memory to list descriptor rings");
	size_t stride = anvil_round_up(nranks * sizeof(first_index), count > CONTEXTS_KEPT_APART ? SECTOR : CACHE_LINE);
	pthread_mutex_lock(&cuda->lock);
	int err = anvil_cuda_report(device, start_pump(cuda), "start the pump");
	if (!err)
		err = anvil_pump_take_indices(cuda->pump, &drain->entry, count * stride,
					      (uint64_t)first_index << 32 | first_index);
	pthread_mutex_unlock(&cuda->lock);
	if (err) {
		drain_destroy(device, &drain->base);
		return err;
	}
	drain->base = (struct anvil_drain){(uint32_t *)drain->entry.produced, (uint32_t *)drain->entry.consumed,
					   stride / sizeof(first_index)};
	drain->contexts = count;
	drain->nranks = nranks;
	*out = &drain->base;
	return 0;
}

static int drain_start(struct anvil_device *device, struct anvil_drain *base, const struct anvil_dev_context *contexts,
		       const struct anvil_dev_context *copies)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	struct cuda_drain *drain = (struct cuda_drain *)base;
	drain->entry.sources = drain->sources;
	drain->entry.debugged = copies->debug != NULL;
	for (unsigned context = 0; context < drain->contexts; context++) {
		const struct anvil_gfd_rings *rings = &copies[context].descriptors;
		for (unsigned peer = 0; peer < drain->nranks; peer++)
			drain->sources[drain->entry.count++] =
				(struct anvil_pump_source){.produced = rings->produced + peer,
							   .consumed = rings->consumed + peer,
							   .slots = rings->slots + (size_t)peer * rings->depth,
							   .failed = &copies[context].state->error,
							   .context = &contexts[context],
							   .peer = (int32_t)peer,
							   .size = rings->depth,
							   .kind = ANVIL_SOURCE_DESCRIPTORS};
	}
	pthread_mutex_lock(&cuda->lock);
	int err = anvil_pump_add(cuda->pump, &drain->entry);
	pthread_mutex_unlock(&cuda->lock);
	return err;
}

const struct anvil_drain_ops anvil_cuda_drain_ops = {
	.create = drain_create, .start = drain_start, .destroy = drain_destroy};
