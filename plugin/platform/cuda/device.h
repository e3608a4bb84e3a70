/* The CUDA platform. Its engine is the pump, and only VMM memory is within the reach of both of its contexts. */
#ifndef ANVIL_PLATFORM_CUDA_DEVICE_H
#define ANVIL_PLATFORM_CUDA_DEVICE_H

#include <pthread.h>

#include "plugin/platform/cuda/driver.h"
#include "plugin/platform/heap.h"

#define ANVIL_CUDA_MAX_PARKED 64

struct anvil_cuda_device {
	struct anvil_device base;
	void *primary; /* the application's context */
	/* Ours: calls in it go on while the application is blocked in the driver. `primary`, if a GPU takes only one.
	 */
	void *side;
	void *side_stream;
	size_t granularity;

	pthread_mutex_t lock;	 /* of what follows */
	struct anvil_pump *pump; /* from the first ring on */
	struct anvil_heap device_heap, host_heap;

	pthread_mutex_t parking_lock; /* of what follows */
	struct anvil_import parked[ANVIL_CUDA_MAX_PARKED];
	size_t n_parked;
};

static inline struct anvil_cuda_device *anvil_cuda_device_of(struct anvil_device *device)
{
	return (struct anvil_cuda_device *)device;
}

/* Logs the quiet error of a driver call, with what it was for. Returns `err`. */
int anvil_cuda_report(const struct anvil_device *device, int err, const char *purpose);
/* The same, after anvil_cuda_leave(mode). */
int anvil_cuda_finish(const struct anvil_device *device, int mode, int err, const char *purpose);
int anvil_cuda_check_device(struct anvil_device *device);

/* Properties of device memory that peers can map. */
struct cu_allocation anvil_cuda_shareable(int ordinal);
/* Maps allocations side by side, for this device to read and write. The handles stay the caller's. */
int anvil_cuda_map(const struct anvil_device *device, const struct anvil_export_segment *segments, size_t count,
		   uint64_t *base, size_t *size);
void anvil_cuda_unmap(uint64_t base, size_t size);

bool anvil_cuda_can_map(struct anvil_device *device, const struct anvil_device_id *peer);
bool anvil_cuda_can_add(struct anvil_device *device, const struct anvil_device_id *peer);
bool anvil_cuda_is_hidden(struct anvil_device *device, const struct anvil_device_id *peer);

int anvil_cuda_alloc(struct anvil_device *device, size_t size, enum anvil_memory_kind kind, void **out);
void anvil_cuda_free(struct anvil_device *device, void *address, size_t size, enum anvil_memory_kind kind);
int anvil_cuda_copy(struct anvil_device *device, void *dst, const void *src, size_t size);

void anvil_cuda_reach(struct anvil_device *device, const void *address, size_t size, struct anvil_reach *out);
int anvil_cuda_export(struct anvil_device *device, const void *address, size_t size, struct anvil_export *out);
void anvil_cuda_export_release(struct anvil_device *device, struct anvil_export *exported);
int anvil_cuda_import(struct anvil_device *device, const struct anvil_import_source *source, struct anvil_import *out);
void anvil_cuda_import_release(struct anvil_device *device, struct anvil_import *imported);
void anvil_cuda_unmap_parked(struct anvil_cuda_device *cuda);

int anvil_cuda_queue_create(struct anvil_device *device, const struct anvil_queue_request *request,
			    struct anvil_queue **out);
void anvil_cuda_queue_destroy(struct anvil_queue *queue);
int anvil_cuda_queue_settle(struct anvil_queue *queue);
void anvil_cuda_queue_wake(struct anvil_queue *queue);

/* Into the current context. */
int anvil_cuda_load_image(const struct anvil_image *image, void **module);

extern const struct anvil_drain_ops anvil_cuda_drain_ops;
extern const struct anvil_kernel_ops anvil_cuda_kernel_ops;

#endif
