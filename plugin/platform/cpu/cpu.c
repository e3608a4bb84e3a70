#include "plugin/platform/cpu/cpu.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>

#include "plugin/platform/cpu/engine.h"
#include "plugin/platform/stream.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define DEFAULT_RING_BYTES (64U << 10)
#define DEFAULT_THRESHOLD (256U << 10)

struct cpu_queue {
	struct anvil_queue base;
	alignas(ANVIL_CACHE_LINE) struct anvil_ring_control control;
	alignas(ANVIL_CACHE_LINE) uint64_t published;
	alignas(ANVIL_CACHE_LINE) uint64_t wptr, doorbell;
	alignas(ANVIL_CACHE_LINE) uint64_t rptr;
	alignas(ANVIL_CACHE_LINE) struct anvil_sdma_slot slots[];
};

static int probe(void)
{
	return 0;
}

static int current_device(void)
{
	return 0;
}

static int count_devices(void)
{
	return 1;
}

static int use_device(int ordinal)
{
	return ordinal ? anvil_fail_quietly(-ENODEV, "the CPU platform has one device") : 0;
}

static uint64_t free_memory(void)
{
	return 0;
}

static int wait_for_device(void)
{
	return anvil_fail_quietly(-ENOTSUP, "the CPU platform waits only for a stream");
}

static int open_device(int ordinal, const struct anvil_settings *settings, struct anvil_device **out)
{
	(void)ordinal;
	struct anvil_cpu_device *cpu = malloc(sizeof(*cpu));
	if (!cpu)
		return anvil_fail(-ENOMEM, "no host memory for the CPU platform");
	*cpu = (struct anvil_cpu_device){.base = {.id.text = "cpu", .default_threshold = DEFAULT_THRESHOLD},
					 .lock = PTHREAD_MUTEX_INITIALIZER};
	snprintf(cpu->base.description, sizeof(cpu->base.description), "CPU threads over shared memory%s",
		 settings->shuffle ? ", shuffled" : "");
	*out = &cpu->base;
	return 0;
}

static void close_device(struct anvil_device *device)
{
	struct anvil_cpu_device *cpu = anvil_cpu_device_of(device);
	if (cpu->default_stream)
		anvil_cpu_kernel_ops.stream_destroy(device, cpu->default_stream);
	if (cpu->engine)
		anvil_cpu_engine_destroy(cpu->engine);
	free(cpu);
}

static bool can_map(struct anvil_device *device, const struct anvil_device_id *peer)
{
	(void)device;
	(void)peer;
	return true;
}

static int queue_create(struct anvil_device *device, const struct anvil_queue_request *request,
			struct anvil_queue **out)
{
	(void)request;
	struct anvil_cpu_device *cpu = anvil_cpu_device_of(device);
	const struct anvil_settings *settings = &device->settings;
	struct anvil_cpu_engine_config config = {.seed = settings->shuffle, .delay = settings->cpu_delay};
	int err = cpu->engine ? 0 : anvil_cpu_engine_create(&config, &cpu->engine);
	if (err)
		return err;

	uint32_t size = settings->ring_bytes == ANVIL_AUTO ? DEFAULT_RING_BYTES : (uint32_t)settings->ring_bytes;
	struct cpu_queue *queue;
	if ((err = anvil_cpu_alloc(device, sizeof(*queue) + size, ANVIL_MEMORY_HOST, (void **)&queue)))
		return err;
	uint64_t start = anvil_first_ring_position(settings);
	queue->control.reserved = queue->control.rptr_cache = start;
	queue->published = queue->wptr = queue->doorbell = queue->rptr = start;
	queue->base.ring = (struct anvil_ring){.slots = queue->slots,
					       .control = &queue->control,
					       .published = &queue->published,
					       .rptr = &queue->rptr,
					       .wptr = &queue->wptr,
					       .doorbell = &queue->doorbell,
					       .size = size,
					       .max_copy = ANVIL_SDMA_SAFE_COPY_BYTES,
					       .flags = settings->shuffle ? ANVIL_RING_HARDWARE : 0};
	if ((err = anvil_cpu_engine_attach(cpu->engine, &queue->base.ring)))
		anvil_cpu_free(device, queue, sizeof(*queue) + size, ANVIL_MEMORY_HOST);
	else
		*out = &queue->base;
	return err;
}

static struct anvil_cpu_engine *engine_of(const struct anvil_queue *queue)
{
	return anvil_cpu_device_of(queue->device)->engine;
}

static void queue_destroy(struct anvil_queue *queue)
{
	anvil_cpu_engine_detach(engine_of(queue), &queue->ring);
	anvil_cpu_free(queue->device, queue, sizeof(struct cpu_queue) + queue->ring.size, ANVIL_MEMORY_HOST);
}

static int queue_settle(struct anvil_queue *queue)
{
	return anvil_cpu_engine_settle(engine_of(queue), &queue->ring, queue->device->settings.timeout);
}

static void queue_wake(struct anvil_queue *queue)
{
	anvil_cpu_engine_wake(engine_of(queue));
}

/* Any memory may be registered, and another process cannot map all of it. The engine delays only rings. */
static bool drain_serves(const struct anvil_device *device, bool same_process)
{
	return same_process && !device->settings.shuffle && !device->settings.cpu_delay;
}

/* The engine came with the communicator's rings. */
static int drain_start(struct anvil_device *device, const struct anvil_pump_source *sources, size_t count, void **drain)
{
	struct anvil_served_queue_pairs *served = NULL;
	int err = anvil_cpu_engine_add_queue_pairs(anvil_cpu_device_of(device)->engine, sources, count, &served);
	*drain = served;
	return err;
}

static void drain_call(struct anvil_device *device)
{
	anvil_cpu_engine_wake(anvil_cpu_device_of(device)->engine);
}

static void drain_stop(struct anvil_device *device, void *drain)
{
	anvil_cpu_engine_remove_queue_pairs(anvil_cpu_device_of(device)->engine, drain);
}

static const struct anvil_drain_ops drain_ops = {
	.serves = drain_serves, .start = drain_start, .call = drain_call, .stop = drain_stop};

const struct anvil_platform anvil_cpu_platform = {
	.name = "cpu",
	.engine = "an engine thread",
	.probe = probe,
	.current_device = current_device,
	.count_devices = count_devices,
	.use_device = use_device,
	.free_memory = free_memory,
	.wait_for_device = wait_for_device,
	.open = open_device,
	.close = close_device,
	.can_map = can_map,
	.alloc = anvil_cpu_alloc,
	.free = anvil_cpu_free,
	.copy = anvil_cpu_copy,
	.reach = anvil_cpu_reach,
	.export_range = anvil_cpu_export,
	.export_release = anvil_cpu_export_release,
	.import_range = anvil_cpu_import,
	.import_release = anvil_cpu_import_release,
	.queue_key = anvil_software_queue_key,
	.queue_create = queue_create,
	.queue_destroy = queue_destroy,
	.queue_settle = queue_settle,
	.queue_wake = queue_wake,
	.drain = &drain_ops,
	.kernels = &anvil_cpu_kernel_ops,
	.streams = &anvil_cpu_stream_ops,
};
