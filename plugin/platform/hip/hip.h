/* The HIP platform: AMD's MI200, MI300 and MI350, whose SDMA engines serve the copy rings. */
#ifndef ANVIL_PLATFORM_HIP_HIP_H
#define ANVIL_PLATFORM_HIP_HIP_H

#include <pthread.h>

#include "plugin/platform/hip/kfd.h"
#include "plugin/platform/hip/runtime.h"
#include "plugin/util/log.h"

#define ANVIL_GFX90A 90010u
#define ANVIL_GFX942 90402u

struct anvil_op;

enum anvil_hip_builtin {
	ANVIL_HIP_KERNEL_APPLY,
	ANVIL_HIP_KERNEL_COPY,
	ANVIL_HIP_KERNEL_POST,
	ANVIL_HIP_KERNEL_COUNT,
};

/* A part that the platform can do without. */
struct anvil_hip_option {
	int error;
	char reason[ANVIL_MESSAGE_BYTES];
};

struct anvil_hip_device {
	struct anvil_device base;
	struct anvil_kfd_node node;
	void *copy_stream;

	struct anvil_hip_option has_kfd;
	struct anvil_kfd kfd;

	struct anvil_hip_option has_kernels;
	void *module, *kernels[ANVIL_HIP_KERNEL_COUNT];
	void *post_stream; /* apart, as a kernel that waits for a full ring must not hold copies back */

	pthread_mutex_t lock;
	struct anvil_hip_mapping *drm_mappings;
};

static inline struct anvil_hip_device *anvil_hip_device_of(struct anvil_device *device)
{
	return (struct anvil_hip_device *)device;
}

static inline int anvil_hip_require(const struct anvil_hip_option *option)
{
	return option->error ? anvil_fail_quietly(option->error, "%s", option->reason) : 0;
}

/* The platform's slots. */
int anvil_hip_alloc(struct anvil_device *device, size_t size, enum anvil_memory_kind kind, void **out);
void anvil_hip_free(struct anvil_device *device, void *address, size_t size, enum anvil_memory_kind kind);
int anvil_hip_copy(struct anvil_device *device, void *dst, const void *src, size_t size);
void anvil_hip_reach(struct anvil_device *device, const void *address, size_t size, struct anvil_reach *out);
int anvil_hip_export(struct anvil_device *device, const void *address, size_t size, struct anvil_export *out);
void anvil_hip_export_release(struct anvil_device *device, struct anvil_export *exported);
int anvil_hip_import(struct anvil_device *device, const struct anvil_import_source *source, struct anvil_import *out);
void anvil_hip_import_release(struct anvil_device *device, struct anvil_import *imported);
/* Leaves the scope, and logs the quiet error `err`, which it returns. */
int anvil_hip_finish(struct anvil_device *device, struct anvil_hip_scope scope, int err);

extern const struct anvil_kernel_ops anvil_hip_kernel_ops;

/* The rest fails quietly, and is called between anvil_hip_enter() and anvil_hip_leave(). */

/* Fills in the module, its kernels and their stream. */
int anvil_hip_builtins_load(struct anvil_hip_device *hip);
void anvil_hip_builtins_unload(struct anvil_hip_device *hip);
int anvil_hip_builtin_launch(struct anvil_hip_device *hip, void *stream, enum anvil_hip_builtin kernel, unsigned blocks,
			     const void *argument);

/* A stream that neither waits for the application's nor shares their hardware queues. */
int anvil_hip_private_stream(void **out);
int anvil_hip_stream_wait_for(void *stream, uint64_t timeout);

/* Whether HIP knows the address as device memory. */
bool anvil_hip_on_device(const void *address);
/* Whether libdrm mapped this address of a peer's memory, so that HIP's own calls must not be given it. */
bool anvil_hip_mapped_by_drm(struct anvil_hip_device *hip, uint64_t address);
/* Queues an op on any memory that engines reach: its copy or its value, then its adds. */
int anvil_hip_enqueue(struct anvil_hip_device *hip, void *stream, const struct anvil_op *op);

#endif
