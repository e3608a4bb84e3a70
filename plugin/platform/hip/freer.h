/* hipFree() waits for all the application's kernels, which may be waiting for its caller. So a thread calls it. */
#ifndef ANVIL_PLATFORM_HIP_FREER_H
#define ANVIL_PLATFORM_HIP_FREER_H

#include <stdatomic.h>

#include "plugin/platform/platform.h"

/* Starts as zeros, but for the lock. The thread runs only while there is memory to free. */
struct anvil_freer {
	struct anvil_device *device;
	pthread_mutex_t lock;
	struct anvil_garbage *garbage;
	pthread_t thread;
	bool joinable;
	atomic_bool busy;
};

/* The memory is gone on return, unless HIP takes long. */
void anvil_freer_add(struct anvil_freer *freer, void *address, enum anvil_memory_kind kind);
/* Returns false if there is still memory to free after the timeout. */
bool anvil_freer_wait(struct anvil_freer *freer, uint64_t timeout);
/* Waits for all of it. */
void anvil_freer_close(struct anvil_freer *freer);

#endif
