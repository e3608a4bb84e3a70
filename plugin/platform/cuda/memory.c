/* Allocation and copies, all in the side context. */
#include <string.h>

#include "plugin/platform/cuda/device.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

struct cu_allocation anvil_cuda_shareable(int ordinal)
{
	return (struct cu_allocation){.type = CU_ALLOCATION_PINNED,
				      .handle_types = CU_HANDLE_DESCRIPTOR,
				      .location = {CU_LOCATION_DEVICE, ordinal},
				      .rdma_capable = anvil_cuda_attribute(ordinal, CU_ATTRIBUTE_RDMA_WITH_VMM) != 0};
}

int anvil_cuda_map(const struct anvil_device *device, const struct anvil_export_segment *segments, size_t count,
		   uint64_t *base, size_t *size)
{
	size_t total = 0, mapped = 0;
	for (size_t i = 0; i < count; i++)
		total += segments[i].size;
	int err = CU(cuMemAddressReserve, base, total, 0, 0, 0);
	if (err)
		return err;
	for (size_t i = 0;
	     i < count && !(err = CU(cuMemMap, *base + mapped, segments[i].size, 0, segments[i].token, 0)); i++)
		mapped += segments[i].size;
	struct cu_access access = {{CU_LOCATION_DEVICE, device->ordinal}, CU_ACCESS_READ_WRITE};
	if (err || (err = CU(cuMemSetAccess, *base, total, &access, 1))) {
		anvil_cuda.cuMemUnmap(*base, mapped);
		anvil_cuda.cuMemAddressFree(*base, total);
	}
	*size = total;
	return err;
}

void anvil_cuda_unmap(uint64_t base, size_t size)
{
	/* Driver 580 frees an allocation twice when two threads remove its last two mappings at once. */
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	pthread_mutex_lock(&lock);
	anvil_cuda.cuMemUnmap(base, size);
	pthread_mutex_unlock(&lock);
	anvil_cuda.cuMemAddressFree(base, size);
}

static int alloc_device(struct anvil_cuda_device *cuda, size_t size, void **out)
{
	struct cu_allocation shareable = anvil_cuda_shareable(cuda->base.ordinal);
	struct anvil_export_segment segment = {.size = anvil_round_up(size, cuda->granularity)};
	uint64_t base;
	int err = CU(cuMemCreate, &segment.token, segment.size, &shareable, 0);
	if (err)
		return err;
	err = anvil_cuda_map(&cuda->base, &segment, 1, &base, &size);
	anvil_cuda.cuMemRelease(segment.token);
	if (err)
		return err;
	if ((err = CU(cuMemsetD8Async, base, 0, size, cuda->side_stream)) ||
	    (err = CU(cuStreamSynchronize, cuda->side_stream)))
		anvil_cuda_unmap(base, size);
	else
		*out = (void *)base;
	return err;
}

int anvil_cuda_alloc(struct anvil_device *device, size_t size, enum anvil_memory_kind kind, void **out)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	bool host = kind == ANVIL_MEMORY_HOST;
	int mode = anvil_cuda_enter(cuda->side);
	int err = host ? CU(cuMemHostAlloc, out, size, CU_HOST_PORTABLE_AND_MAPPED) : alloc_device(cuda, size, out);
	anvil_cuda_leave(mode);
	if (err)
		return anvil_fail(err,
				  "GPU %s: cannot allocate %zu bytes of %s memory: %s. Free some, or ask for less.",
				  device->id.text, size, host ? "pinned host" : "device", anvil_error_message());
	if (host)
		memset(*out, 0, size);
	return 0;
}

void anvil_cuda_free(struct anvil_device *device, void *address, size_t size, enum anvil_memory_kind kind)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	int mode = anvil_cuda_enter(cuda->side);
	if (kind == ANVIL_MEMORY_HOST)
		anvil_cuda.cuMemFreeHost(address);
	else
		anvil_cuda_unmap((uint64_t)address, anvil_round_up(size, cuda->granularity));
	anvil_cuda_leave(mode);
}

int anvil_cuda_copy(struct anvil_device *device, void *dst, const void *src, size_t size)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	int mode = anvil_cuda_enter(cuda->side);
	int err = CU(cuMemcpyAsync, (uint64_t)dst, (uint64_t)src, size, cuda->side_stream);
	if (!err)
		err = CU(cuStreamSynchronize, cuda->side_stream);
	return anvil_cuda_finish(device, mode, err, "copy");
}
