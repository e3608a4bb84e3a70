/* The CPU platform: ranks without a GPU. Its device memory is shared memory, and its kernels are threads. */
#ifndef ANVIL_PLATFORM_CPU_CPU_H
#define ANVIL_PLATFORM_CPU_CPU_H

#include <pthread.h>

#include "plugin/platform/platform.h"

struct anvil_cpu_device {
	struct anvil_device base;
	struct anvil_cpu_engine *engine; /* from the first queue on */
	pthread_mutex_t lock;
	struct anvil_cpu_stream *default_stream; /* from its first use on */
};

static inline struct anvil_cpu_device *anvil_cpu_device_of(struct anvil_device *device)
{
	return (struct anvil_cpu_device *)device;
}

int anvil_cpu_alloc(struct anvil_device *device, size_t size, enum anvil_memory_kind kind, void **out);
void anvil_cpu_free(struct anvil_device *device, void *address, size_t size, enum anvil_memory_kind kind);
int anvil_cpu_copy(struct anvil_device *device, void *dst, const void *src, size_t size);
void anvil_cpu_reach(struct anvil_device *device, const void *address, size_t size, struct anvil_reach *out);
int anvil_cpu_export(struct anvil_device *device, const void *address, size_t size, struct anvil_export *out);
void anvil_cpu_export_release(struct anvil_device *device, struct anvil_export *exported);
int anvil_cpu_import(struct anvil_device *device, const struct anvil_import_source *source, struct anvil_import *out);
void anvil_cpu_import_release(struct anvil_device *device, struct anvil_import *imported);

extern const struct anvil_kernel_ops anvil_cpu_kernel_ops;

/* The most that a task's argument may have: a kernel's, and its grid. */
#define ANVIL_CPU_TASK_BYTES (4096 + 64)

/* Queues `run` on a stream with a copy of `argument`. Its first error comes back from stream_wait. */
int anvil_cpu_stream_enqueue(struct anvil_device *device, void *stream, int (*run)(const void *argument),
			     const void *argument, size_t bytes);

#endif
