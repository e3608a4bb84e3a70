#include "plugin/platform/hip/freer.h"

#include <stdlib.h>

#include "plugin/platform/hip/runtime.h"
#include "plugin/util/wait.h"

/* An idle GPU's memory is free within this, and a program that then exits leaves no thread inside HIP. */
#define PATIENCE (100 * ANVIL_MS)

struct anvil_garbage {
	void *address;
	enum anvil_memory_kind kind;
	struct anvil_garbage *next;
};

static void free_now(const struct anvil_device *device, void *address, enum anvil_memory_kind kind)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	if (kind == ANVIL_MEMORY_HOST ? ANVIL_HIP(hipHostFree, address) : ANVIL_HIP(hipFree, address))
		anvil_warn("GPU %s: %s", device->id.text, anvil_error_message());
	anvil_hip_leave(scope);
}

static void *free_all(void *argument)
{
	struct anvil_freer *freer = argument;
	pthread_mutex_lock(&freer->lock);
	while (freer->garbage) {
		struct anvil_garbage *garbage = freer->garbage;
		freer->garbage = garbage->next;
		pthread_mutex_unlock(&freer->lock);
		free_now(freer->device, garbage->address, garbage->kind);
		free(garbage);
		pthread_mutex_lock(&freer->lock);
	}
	freer->busy = false;
	pthread_mutex_unlock(&freer->lock);
	return NULL;
}

static void join(struct anvil_freer *freer)
{
	if (freer->joinable)
		pthread_join(freer->thread, NULL);
	freer->joinable = false;
}

/* Under the lock. */
static bool start(struct anvil_freer *freer)
{
	join(freer);
	freer->joinable = !anvil_thread_start(&freer->thread, "anvil-freer", free_all, freer);
	freer->busy = freer->joinable;
	return freer->joinable;
}

void anvil_freer_add(struct anvil_freer *freer, void *address, enum anvil_memory_kind kind)
{
	struct anvil_garbage *garbage = malloc(sizeof(*garbage));
	pthread_mutex_lock(&freer->lock);
	bool was_busy = freer->busy, listed = garbage && (was_busy || start(freer));
	if (listed) {
		*garbage = (struct anvil_garbage){address, kind, freer->garbage};
		freer->garbage = garbage;
	}
	pthread_mutex_unlock(&freer->lock);
	if (!listed) {
		free(garbage);
		free_now(freer->device, address, kind);
	} else if (!was_busy) {
		anvil_freer_wait(freer, PATIENCE);
	}
}

bool anvil_freer_wait(struct anvil_freer *freer, uint64_t timeout)
{
	for (struct anvil_waiter waiter = anvil_waiter_begin(timeout); freer->busy;)
		if (!anvil_waiter_pause(&waiter))
			return false;
	pthread_mutex_lock(&freer->lock);
	if (!freer->busy)
		join(freer);
	pthread_mutex_unlock(&freer->lock);
	return true;
}

void anvil_freer_close(struct anvil_freer *freer)
{
	join(freer);
}
