/* The HIP platform: AMD's MI200, MI300 and MI350, whose SDMA engines serve the copy rings. */
#ifndef ANVIL_PLATFORM_HIP_HIP_H
#define ANVIL_PLATFORM_HIP_HIP_H

#include <pthread.h>

#include "plugin/platform/hip/aql.h"
#include "plugin/platform/hip/freer.h"
#include "plugin/platform/hip/kfd.h"
#include "plugin/platform/hip/runtime.h"
#include "plugin/util/log.h"

#define ANVIL_GFX90A 90010u
#define ANVIL_GFX942 90402u

#define ANVIL_HIP_BOUNCE_BYTES (1u << 20)

struct anvil_op;

/* A part that the platform can do without. */
struct anvil_hip_option {
	int error;
	char reason[ANVIL_MESSAGE_BYTES];
};

/* What ends each allocation that peers may map, so that a peer can tell that its mapping leads there. */
struct anvil_hip_stamp {
	uint64_t offset, value; /* 0, 0: there is none */
};

/*
 * The platform's own work never goes on a HIP stream. HIP deals all streams out to a few hardware queues, where a
 * kernel of the application's that waits would hold it up.
 */
struct anvil_hip_device {
	struct anvil_device base;
	struct anvil_kfd_node node;
	struct anvil_hsa_handle agent;
	uint64_t *cached_line; /* device memory */

	struct anvil_hip_option has_kfd;
	struct anvil_kfd kfd;

	struct anvil_aql aql;
	void *module, *kernels[ANVIL_HIP_KERNEL_COUNT]; /* the same kernels, for the application's streams */

	pthread_mutex_t start_lock;
	bool started; /* and with it the next two */
	struct anvil_hip_option has_sdma;
	struct anvil_queue *own_queue; /* for the platform's copies */
	unsigned silent_queues[2];     /* how many in a row have failed their proof: of kernels, of the CPU */

	struct anvil_freer freer;

	pthread_mutex_t copy_lock;
	char *bounce; /* pinned */
	bool copy_is_late;

	pthread_mutex_t lock;
	struct anvil_hip_mapping *mappings;
	struct anvil_hip_stamped *stamped;
	struct anvil_queue *retired_queues; /* destroyed, but a kernel that has yet to run uses them */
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

/* Finds out whether SDMA serves, at the first call. That may take seconds, which opening a device must not. */
void anvil_hip_start_sdma(struct anvil_hip_device *hip);

/* Whether this build has the platform's kernels for such a GPU. */
int anvil_hip_builtins_check(const struct anvil_kfd_node *node);
/* Fills in `aql`, the module and its kernels. */
int anvil_hip_builtins_load(struct anvil_hip_device *hip);
void anvil_hip_builtins_unload(struct anvil_hip_device *hip);
/* Launches an op on any memory that engines reach: its copy or its value, then its adds. */
int anvil_hip_launch_op(struct anvil_hip_device *hip, const struct anvil_op *op);
int anvil_hip_launch_op_on(struct anvil_hip_device *hip, void *stream, const struct anvil_op *op);

int anvil_hip_alloc_pinned(size_t size, void **out);
/* Whether HIP knows the address as device memory; and all of the range as this GPU's. */
bool anvil_hip_on_device(const void *address);
bool anvil_hip_on_this_device(const struct anvil_hip_device *hip, const void *address, size_t size);
struct anvil_hip_stamp anvil_hip_stamp_of(struct anvil_hip_device *hip, const void *allocation);

enum anvil_hip_mapper {
	ANVIL_HIP_NOT_IMPORTED,
	ANVIL_HIP_BY_HIP_IPC,
	ANVIL_HIP_BY_ROCR_IPC, /* HIP's own calls must not be given an address from this or the next */
	ANVIL_HIP_BY_DRM,
};

enum anvil_hip_mapper anvil_hip_mapper_of(struct anvil_hip_device *hip, uint64_t address);

/* Both take any memory that engines reach, and are done on return. */
int anvil_hip_zero(struct anvil_hip_device *hip, void *address, size_t size);
int anvil_hip_transfer(struct anvil_hip_device *hip, void *dst, const void *src, size_t size);

#endif
