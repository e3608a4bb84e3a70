/* Copy rings and queue pairs, as sources of the pump. */
#include <stdalign.h>
#include <stdlib.h>

#include "plugin/platform/cuda/pump.h"
#include "plugin/util/doorbells.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define DEFAULT_RING_BYTES (64U << 10)
#define MAX_COPY_BYTES (128U << 20)
#define GPU_CACHE_LINE 128

struct ring_header {
	alignas(GPU_CACHE_LINE) struct anvil_ring_control control;
	uint64_t wptr; /* nobody reads it */
	alignas(GPU_CACHE_LINE) uint64_t published;
	alignas(GPU_CACHE_LINE) uint64_t rptr;
};

struct doorbell {
	uint64_t rung, answered;
};

struct cuda_queue {
	struct anvil_queue base;
	struct anvil_heap_range memory, doorbell;
	struct anvil_pump_source source;
	struct anvil_pump_entry entry;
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
	int err = anvil_heap_take(host ? &cuda->host_heap : &cuda->device_heap, sizeof(initial) + size, &queue->memory);
	if (!err)
		err = anvil_cuda_copy(&cuda->base, queue->memory.address, &initial, sizeof(initial));
	if (!err && !host)
		err = anvil_heap_take(&cuda->host_heap, sizeof(struct doorbell), &queue->doorbell);
	if (err)
		return err;

	struct ring_header *header = (struct ring_header *)queue->memory.address;
	struct anvil_ring *ring = &queue->base.ring;
	*ring = (struct anvil_ring){.slots = (struct anvil_sdma_slot *)(header + 1),
				    .control = &header->control,
				    .published = &header->published,
				    .rptr = &header->rptr,
				    .size = size,
				    .max_copy = MAX_COPY_BYTES,
				    .flags = host ? ANVIL_RING_HOST_PRODUCER : 0};
	queue->source = (struct anvil_pump_source){.produced = ring->published,
						   .consumed = ring->rptr,
						   .slots = ring->slots,
						   .failed = &header->control.failed,
						   .size = size,
						   .kind = ANVIL_SOURCE_PACKETS};
	queue->entry = (struct anvil_pump_entry){.sources = &queue->source, .count = 1};
	if (!host) {
		struct doorbell *doorbell = (struct doorbell *)queue->doorbell.address;
		*doorbell = (struct doorbell){start, start};
		ring->wptr = &header->wptr;
		queue->source.doorbell = ring->doorbell = &doorbell->rung;
		queue->source.answered = &doorbell->answered;
		queue->source.announced = &header->control.reserved;
	}
	return anvil_pump_add(cuda->pump, &queue->entry);
}

static void cleanup_queue(struct anvil_cuda_device *cuda, struct cuda_queue *queue)
{
	if (cuda->pump)
		anvil_pump_remove(cuda->pump, &queue->entry);
	anvil_heap_give(&queue->doorbell);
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
	(void)queue;
	anvil_doorbells_wake();
}

static bool drain_serves(const struct anvil_device *device, bool same_process)
{
	(void)device;
	(void)same_process;
	return true;
}

static int drain_start(struct anvil_device *device, const struct anvil_pump_source *sources, size_t count, void **out)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	struct anvil_pump_entry *entry = malloc(sizeof(*entry));
	if (!entry)
		return anvil_fail(-ENOMEM, "no host memory to list queue pairs");
	*entry = (struct anvil_pump_entry){.sources = sources, .count = count};
	pthread_mutex_lock(&cuda->lock);
	int err = anvil_cuda_report(device, start_pump(cuda), "start the pump");
	if (!err)
		err = anvil_pump_add(cuda->pump, entry);
	pthread_mutex_unlock(&cuda->lock);
	if (err)
		free(entry);
	else
		*out = entry;
	return err;
}

static void drain_call(struct anvil_device *device)
{
	anvil_pump_call(anvil_cuda_device_of(device)->pump);
}

static void drain_stop(struct anvil_device *device, void *drain)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	pthread_mutex_lock(&cuda->lock);
	anvil_pump_remove(cuda->pump, drain);
	pthread_mutex_unlock(&cuda->lock);
	free(drain);
}

const struct anvil_drain_ops anvil_cuda_drain_ops = {
	.is_pump = true, .serves = drain_serves, .start = drain_start, .call = drain_call, .stop = drain_stop};
