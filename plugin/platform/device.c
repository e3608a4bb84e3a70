/* Chooses a platform, and pools its devices and their copy rings for the whole process. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "plugin/platform/platform.h"
#include "plugin/util/fault.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define RANKS_KEPT_APART 8

const struct anvil_platform *const anvil_platforms[] = {&anvil_hip_platform, &anvil_cuda_platform, &anvil_cpu_platform,
							NULL};

/* Guards the list of devices, and their `users`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct anvil_device *devices;

static int probe(const struct anvil_platform *platform)
{
	if (anvil_fault("probe", ANVIL_ANY_RANK))
		return anvil_fail_quietly(-ENODEV, "no usable copy engine was found");
	return platform->probe();
}

int anvil_platform_select(const struct anvil_settings *settings, const struct anvil_platform **out)
{
	static const char *const names[] = {"auto", "hip", "cuda", "cpu"};
	bool automatic = settings->platform == ANVIL_PLATFORM_AUTO;
	char reasons[ANVIL_MESSAGE_BYTES] = "";
	for (const struct anvil_platform *const *platform = anvil_platforms; *platform; platform++) {
		if (automatic ? *platform == &anvil_cpu_platform
			      : strcmp((*platform)->name, names[settings->platform]) != 0)
			continue;
		if (!probe(*platform)) {
			*out = *platform;
			return 0;
		}
		size_t used = strlen(reasons);
		snprintf(reasons + used, sizeof(reasons) - used, " [%s: %s]", (*platform)->name, anvil_error_message());
	}
	return anvil_fail_quietly(-ENODEV, "platform %s is not usable%s.%s", names[settings->platform],
				  settings->platform == ANVIL_PLATFORM_CPU
					  ? ""
					  : "; to run without a GPU, set " ANVIL_SETTING_PREFIX "PLATFORM=cpu",
				  reasons);
}

/* A device's pump and rings serve all its communicators, so only the first can choose. */
static void warn_of_ignored_settings(const struct anvil_device *device, const struct anvil_settings *settings)
{
	for (const struct anvil_setting *it = anvil_setting_table; it < anvil_setting_table + anvil_setting_count;
	     it++) {
		if (strncmp(it->name, "PUMP_", strlen("PUMP_")) != 0 && strcmp(it->name, "SDMA_RING_SIZE") != 0)
			continue;
		char kept[32], asked[32];
		anvil_setting_format(it, &device->settings, kept, sizeof(kept));
		anvil_setting_format(it, settings, asked, sizeof(asked));
		if (strcmp(kept, asked) != 0)
			anvil_warn(ANVIL_SETTING_PREFIX "%s=%s has no effect: device %s keeps %s while it has other "
							"communicators. Set it before the first is created.",
				   it->name, asked, device->id.text, kept);
	}
}

int anvil_device_acquire(const struct anvil_platform *platform, int ordinal, const struct anvil_settings *settings,
			 struct anvil_device **out)
{
	if (ordinal == ANVIL_CURRENT_DEVICE)
		ordinal = platform->current_device();
	int err = 0;
	pthread_mutex_lock(&lock);
	struct anvil_device *device = devices;
	while (device && (device->platform != platform || device->ordinal != ordinal))
		device = device->next;
	if (!device && !(err = platform->open(ordinal, settings, &device))) {
		device->platform = platform;
		device->ordinal = ordinal;
		device->settings = *settings;
		device->pool = (struct anvil_queue_pool){.lock = PTHREAD_MUTEX_INITIALIZER};
		device->next = devices;
		devices = device;
	}
	if (!err) {
		device->users++;
		*out = device;
	}
	pthread_mutex_unlock(&lock);
	if (!err)
		warn_of_ignored_settings(device, settings);
	return err;
}

void anvil_device_retain(struct anvil_device *device)
{
	pthread_mutex_lock(&lock);
	device->users++;
	pthread_mutex_unlock(&lock);
}

void anvil_device_release(struct anvil_device *device)
{
	pthread_mutex_lock(&lock);
	if (!--device->users) {
		ANVIL_UNLINK(devices, device);
		device->platform->close(device);
	}
	pthread_mutex_unlock(&lock);
}

static int create_queue(struct anvil_device *device, const struct anvil_queue_request *request, uint64_t key,
			struct anvil_queue **out)
{
	struct anvil_queue_pool *pool = &device->pool;
	if (anvil_fault("queue", request->rank))
		return anvil_fail_quietly(-ENOSPC, "no copy ring could be made");
	int err = device->platform->queue_create(device, request, out);
	if (err)
		return err;
	(*out)->device = device;
	(*out)->key = key;
	(*out)->next = pool->queues;
	pool->queues = *out;
	return 0;
}

int anvil_queue_acquire(struct anvil_device *device, const struct anvil_queue_request *request,
			struct anvil_queue **out)
{
	struct anvil_queue_pool *pool = &device->pool;
	pthread_mutex_lock(&pool->lock);
	uint64_t key = device->platform->queue_key(device, request);
	struct anvil_queue *queue = pool->queues;
	while (queue && (queue->key != key || queue->failed))
		queue = queue->next;
	int err = queue ? 0 : create_queue(device, request, key, &queue);
	if (!err) {
		queue->users++;
		*out = queue;
	}
	pthread_mutex_unlock(&pool->lock);
	return err;
}

void anvil_queue_release(struct anvil_queue *queue)
{
	struct anvil_queue_pool *pool = &queue->device->pool;
	pthread_mutex_lock(&pool->lock);
	if (!--queue->users) {
		ANVIL_UNLINK(pool->queues, queue);
		queue->device->platform->queue_destroy(queue);
	}
	pthread_mutex_unlock(&pool->lock);
}

void anvil_queue_fail(struct anvil_queue *queue)
{
	const uint32_t failed = 1;
	queue->failed = true;
	queue->device->platform->copy(queue->device, &queue->ring.control->failed, &failed, sizeof(failed));
}

uint64_t anvil_software_queue_key(struct anvil_device *device, const struct anvil_queue_request *request)
{
	(void)device;
	if (request->host_producer)
		return UINT64_MAX - (unsigned)request->rank % RANKS_KEPT_APART;
	unsigned pair = (unsigned)request->rank % RANKS_KEPT_APART * RANKS_KEPT_APART +
			(unsigned)request->peer % RANKS_KEPT_APART;
	return 1 + (uint64_t)pair * ANVIL_MAX_CHANNELS + request->channel;
}
