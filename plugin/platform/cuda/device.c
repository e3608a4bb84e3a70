#include "plugin/platform/cuda/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "plugin/platform/cuda/pump.h"
#include "plugin/platform/dma.h"
#include "plugin/platform/stream.h"
#include "plugin/util/log.h"

#define DEFAULT_THRESHOLD 512
#define OLDEST_ARCHITECTURE 7
#define HOPPER 9

int anvil_cuda_report(const struct anvil_device *device, int err, const char *purpose)
{
	if (!err || err == ANVIL_EXITING)
		return err;
	return anvil_fail(err, "GPU %s: cannot %s: %s.%s", device->id.text, purpose, anvil_error_message(),
			  err == -ENOMEM ? " Free some memory, or ask for less." : "");
}

int anvil_cuda_finish(const struct anvil_device *device, int mode, int err, const char *purpose)
{
	anvil_cuda_leave(mode);
	return anvil_cuda_report(device, err, purpose);
}

int anvil_cuda_check_device(struct anvil_device *device)
{
	const struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	int mode = anvil_cuda_enter(cuda->side), result = anvil_cuda.cuStreamQuery(cuda->side_stream);
	anvil_cuda_leave(mode);
	return result == CU_NOT_READY ? 0 : anvil_cuda_check("cuStreamQuery", result);
}

static int current_device(void)
{
	int ordinal;
	return anvil_cuda.cuCtxGetDevice(&ordinal) == CU_SUCCESS ? ordinal : 0;
}

static int count_devices(void)
{
	int count = 0;
	anvil_cuda.cuDeviceGetCount(&count);
	return count;
}

static int use_device(int ordinal)
{
	void *primary;
	int err = CU(cuDevicePrimaryCtxRetain, &primary, ordinal);
	return err ? err : CU(cuCtxSetCurrent, primary);
}

static uint64_t free_memory(void)
{
	size_t available, total;
	return CU(cuMemGetInfo, &available, &total) ? 0 : available;
}

static int wait_for_device(void)
{
	return anvil_cuda_check("cuCtxSynchronize", anvil_cuda.cuCtxSynchronize());
}

/* NCCL trusts the order from Hopper on, but not where the host reaches the GPU by another link than the card does. */
static bool orders_rdma_writes(int ordinal)
{
	return anvil_cuda_attribute(ordinal, CU_ATTRIBUTE_RDMA_WRITES_ORDERING) >= CU_RDMA_WRITES_ORDERED_FOR_OWNER &&
	       anvil_cuda_attribute(ordinal, CU_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= HOPPER &&
	       !anvil_cuda_attribute(ordinal, CU_ATTRIBUTE_HOST_NATIVE_ATOMICS);
}

static int describe(struct anvil_cuda_device *cuda)
{
	struct anvil_device *device = &cuda->base;
	struct cu_allocation shareable = anvil_cuda_shareable(device->ordinal);
	char name[96];
	int version, major, has_vmm, err;
	if ((err = CU(cuDeviceGetPCIBusId, device->id.text, sizeof(device->id.text), device->ordinal)) ||
	    (err = CU(cuDeviceGetUuid, device->id.uuid, device->ordinal)) ||
	    (err = CU(cuDeviceGetName, name, sizeof(name), device->ordinal)) ||
	    (err = CU(cuDriverGetVersion, &version)) ||
	    (err = CU(cuDeviceGetAttribute, &major, CU_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device->ordinal)) ||
	    (err = CU(cuDeviceGetAttribute, &has_vmm, CU_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT, device->ordinal)))
		return err;
	if (major < OLDEST_ARCHITECTURE || !has_vmm)
		return anvil_fail_quietly(-ENODEV, "%s is older than sm_70, or lacks virtual memory management", name);
	snprintf(device->description, sizeof(device->description), "%s, driver for CUDA %d.%d", name, version / 1000,
		 version / 10 % 100);
	if (!shareable.rdma_capable)
		device->nccl_obstacle = "this GPU lacks GPUDirect RDMA, as GeForce cards do";
	device->orders_rdma_writes = orders_rdma_writes(device->ordinal);
	return CU(cuMemGetAllocationGranularity, &cuda->granularity, &shareable, 0);
}

static int use_primary_as_side(struct anvil_cuda_device *cuda)
{
	anvil_warn(
		"GPU %s is in exclusive-process mode, and takes no second context. A kernel that waits for GIN can then "
		"hang if it fills the GPU, or if its host blocks in the driver. `nvidia-smi -c DEFAULT` lifts that.",
		cuda->base.id.text);
	cuda->side = cuda->primary;
	int mode = anvil_cuda_enter(cuda->side);
	int err = CU(cuStreamCreateWithPriority, &cuda->side_stream, CU_STREAM_FLAG_NON_BLOCKING, 0);
	anvil_cuda_leave(mode);
	return err;
}

static int create_side_context(struct anvil_cuda_device *cuda)
{
	if (CU(cuCtxCreate, &cuda->side, 0, cuda->base.ordinal)) {
		if (anvil_cuda_attribute(cuda->base.ordinal, CU_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTE_EXCLUSIVE_PROCESS)
			return use_primary_as_side(cuda);
		return anvil_fail_quietly(
			-EIO, "no second context (%s); it needs about 600 MiB free, and a GPU that few processes share",
			anvil_error_message());
	}
	/* The pump uses none of these, and they are half of a context's memory. */
	anvil_cuda.cuCtxSetLimit(CU_LIMIT_STACK, 0);
	anvil_cuda.cuCtxSetLimit(CU_LIMIT_HEAP, 0);
	anvil_cuda.cuCtxSetLimit(CU_LIMIT_PRINTF, 0);
	int err = CU(cuStreamCreateWithPriority, &cuda->side_stream, CU_STREAM_FLAG_NON_BLOCKING, 0);
	void *created;
	anvil_cuda.cuCtxPopCurrent(&created);
	return err;
}

static void close_device(struct anvil_device *device)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	anvil_pump_destroy(cuda->pump);
	anvil_cuda_unmap_parked(cuda);
	anvil_heap_clear(&cuda->device_heap);
	anvil_heap_clear(&cuda->host_heap);
	if (cuda->side && cuda->side != cuda->primary) {
		anvil_cuda.cuCtxDestroy(cuda->side);
	} else if (cuda->side_stream) {
		int mode = anvil_cuda_enter(cuda->side);
		anvil_cuda.cuStreamDestroy(cuda->side_stream);
		anvil_cuda_leave(mode);
	}
	if (cuda->primary)
		anvil_cuda.cuDevicePrimaryCtxRelease(device->ordinal);
	free(cuda);
}

static int open_device(int ordinal, const struct anvil_settings *settings, struct anvil_device **out)
{
	(void)settings;
	struct anvil_cuda_device *cuda = malloc(sizeof(*cuda));
	if (!cuda)
		return anvil_fail(-ENOMEM, "no host memory for the CUDA platform");
	*cuda = (struct anvil_cuda_device){.base = {.ordinal = ordinal, .default_threshold = DEFAULT_THRESHOLD},
					   .lock = PTHREAD_MUTEX_INITIALIZER,
					   .parking_lock = PTHREAD_MUTEX_INITIALIZER,
					   .device_heap = {.device = &cuda->base, .kind = ANVIL_MEMORY_DATA},
					   .host_heap = {.device = &cuda->base, .kind = ANVIL_MEMORY_HOST}};
	int err;
	if ((err = describe(cuda)) || (err = CU(cuDevicePrimaryCtxRetain, &cuda->primary, ordinal)) ||
	    (err = create_side_context(cuda))) {
		anvil_cuda_report(&cuda->base, err, "use it");
		close_device(&cuda->base);
		return err;
	}
	*out = &cuda->base;
	return 0;
}

static int enter(struct anvil_device *device)
{
	return anvil_cuda_enter(anvil_cuda_device_of(device)->side);
}

const struct anvil_platform anvil_cuda_platform = {
	.name = "cuda",
	.engine = "the pump, a persistent kernel",
	.probe = anvil_cuda_probe,
	.current_device = current_device,
	.count_devices = count_devices,
	.use_device = use_device,
	.free_memory = free_memory,
	.wait_for_device = wait_for_device,
	.open = open_device,
	.close = close_device,
	.can_map = anvil_cuda_can_map,
	.can_add = anvil_cuda_can_add,
	.is_hidden = anvil_cuda_is_hidden,
	.check = anvil_cuda_check_device,
	.enter = enter,
	.leave = anvil_cuda_leave,
	.alloc = anvil_cuda_alloc,
	.free = anvil_cuda_free,
	.copy = anvil_cuda_copy,
	.reach = anvil_cuda_reach,
	.export_range = anvil_cuda_export,
	.export_release = anvil_cuda_export_release,
	.import_range = anvil_cuda_import,
	.import_release = anvil_cuda_import_release,
	.queue_key = anvil_software_queue_key,
	.queue_create = anvil_cuda_queue_create,
	.queue_destroy = anvil_cuda_queue_destroy,
	.queue_settle = anvil_cuda_queue_settle,
	.queue_wake = anvil_cuda_queue_wake,
	.drain = &anvil_cuda_drain_ops,
	.kernels = &anvil_cuda_kernel_ops,
	.streams = &anvil_cuda_stream_ops,
	.dma = &anvil_cuda_dma_ops,
};
