/* What a range of memory is, and how a peer maps it. */
#include <unistd.h>

#include "plugin/platform/cuda/device.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define BY_OWNERS_HANDLE 1 /* as an import's token */
#define LARGEST_PARKED (16U << 20)
#define MAX_FABRIC_SEGMENTS (sizeof(((struct anvil_export_record *)0)->opaque) / CU_FABRIC_HANDLE_BYTES)

/* A record's method is the type of its shareable handles, or 0. Fabric handles lie side by side in its opaque bytes. */
static unsigned char *fabric_handle(struct anvil_export_record *record, size_t segment)
{
	return record->opaque + segment * CU_FABRIC_HANDLE_BYTES;
}

static bool is_part_of(uint64_t address, uint64_t allocation)
{
	uint64_t found;
	if (anvil_cuda.cuMemRetainAllocationHandle(&found, (void *)address))
		return false;
	anvil_cuda.cuMemRelease(found);
	return found == allocation;
}

/* Retains the VMM allocation that holds an address. */
static bool retain_segment(struct anvil_device *device, uint64_t address, uint64_t *base,
			   struct anvil_export_segment *segment)
{
	if (anvil_cuda.cuMemGetAddressRange(base, &segment->size, address) ||
	    anvil_cuda.cuMemRetainAllocationHandle(&segment->token, (void *)address))
		return false;
	/* Some drivers give no base for an allocation in host memory. */
	size_t step = anvil_cuda_device_of(device)->granularity;
	if (!*base)
		for (*base = address / step * step;
		     address - *base + step < segment->size && is_part_of(*base - step, segment->token);)
			*base -= step;
	return true;
}

/* Memory of another GPU, or read-only memory, would fault in the pump. */
static bool denied(const struct anvil_device *device, uint64_t address)
{
	struct cu_location here = {CU_LOCATION_DEVICE, device->ordinal};
	uint64_t access;
	return !anvil_cuda.cuMemGetAccess(&access, &here, address) && access != CU_ACCESS_READ_WRITE;
}

void anvil_cuda_reach(struct anvil_device *device, const void *address, size_t size, struct anvil_reach *out)
{
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	uint64_t start = (uint64_t)address, at = start, base;
	bool writable = true, pieced = false;
	for (struct anvil_export_segment segment; at - start < size && retain_segment(device, at, &base, &segment);) {
		pieced = at != start;
		anvil_cuda.cuMemRelease(segment.token);
		writable &= !denied(device, base);
		at = base + segment.size;
	}
	unsigned type = CU_MEMORY_HOST;
	anvil_cuda.cuPointerGetAttribute(&type, CU_POINTER_MEMORY_TYPE, start);
	anvil_cuda_leave(mode);
	*out = (struct anvil_reach){.cpu = at == start && type == CU_MEMORY_HOST &&
					   anvil_host_range_mapped(address, size),
				    .engine = writable && at - start >= size,
				    .pieced = pieced};
}

static void close_descriptors(struct anvil_export *exported)
{
	while (exported->nfds)
		close(exported->fds[--exported->nfds]);
}

/*
 * On GB200 some memory has only fabric handles. Memory that was made with no sharing in mind gets neither, and can
 * still be mapped within this process.
 */
static int choose_method(struct anvil_export_record *record)
{
	int types = CU_HANDLE_DESCRIPTOR | (record->segments <= MAX_FABRIC_SEGMENTS ? CU_HANDLE_FABRIC : 0);
	for (uint32_t i = 0; i < record->segments; i++) {
		struct cu_allocation allocation;
		int err = CU(cuMemGetAllocationPropertiesFromHandle, &allocation, record->segment[i].token);
		if (err)
			return err;
		types &= allocation.handle_types;
	}
	record->method = (uint32_t)(types & CU_HANDLE_DESCRIPTOR ? CU_HANDLE_DESCRIPTOR : types);
	return 0;
}

static int export_handles(struct anvil_export *exported)
{
	struct anvil_export_record *record = &exported->record;
	int err = choose_method(record);
	for (uint32_t i = 0; !err && record->method && i < record->segments; i++) {
		const bool by_descriptor = record->method == CU_HANDLE_DESCRIPTOR;
		void *handle = by_descriptor ? (void *)&exported->fds[i] : fabric_handle(record, i);
		err = CU(cuMemExportToShareableHandle, handle, record->segment[i].token, (int)record->method, 0);
		exported->nfds += by_descriptor && !err;
	}
	return err;
}

int anvil_cuda_export(struct anvil_device *device, const void *address, size_t size, struct anvil_export *out)
{
	struct anvil_export_record *record = &out->record;
	*out = (struct anvil_export){0};
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary), err = 0;
	for (uint64_t start = (uint64_t)address, at = start, base; at - start < size;) {
		if (record->segments == ANVIL_MAX_SEGMENTS ||
		    !retain_segment(device, at, &base, &record->segment[record->segments])) {
			err = anvil_fail_quietly(-ENOTSUP, "it does not lie in %d VMM allocations or fewer",
						 ANVIL_MAX_SEGMENTS);
			break;
		}
		if (!record->segments)
			record->offset = start - base;
		anvil_cuda.cuPointerGetAttribute(&record->segment[record->segments].identity, CU_POINTER_BUFFER_ID, at);
		at = base + record->segment[record->segments++].size;
	}
	if (err || (err = export_handles(out)))
		anvil_cuda_export_release(device, out);
	anvil_cuda_leave(mode);
	return err;
}

void anvil_cuda_export_release(struct anvil_device *device, struct anvil_export *exported)
{
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->side);
	close_descriptors(exported);
	while (exported->record.segments)
		anvil_cuda.cuMemRelease(exported->record.segment[--exported->record.segments].token);
	anvil_cuda_leave(mode);
}

/*
 * A mapping by its owner's handle must not go while the owner unmaps: see anvil_cuda_unmap(). NCCL frees its signal
 * buffers, which are small, just as its peers release them. So those stay until the next registration, which is
 * collective and so follows the owner's call.
 */
static bool park(struct anvil_cuda_device *cuda, const struct anvil_import *imported)
{
	pthread_mutex_lock(&cuda->parking_lock);
	bool parks = imported->token == BY_OWNERS_HANDLE && imported->size <= LARGEST_PARKED &&
		     cuda->n_parked < ANVIL_CUDA_MAX_PARKED;
	if (parks)
		cuda->parked[cuda->n_parked++] = *imported;
	pthread_mutex_unlock(&cuda->parking_lock);
	return parks;
}

static void unmap_import(struct anvil_cuda_device *cuda, const struct anvil_import *imported)
{
	int mode = anvil_cuda_enter(cuda->side);
	anvil_cuda_unmap((uint64_t)imported->base, imported->size);
	anvil_cuda_leave(mode);
}

void anvil_cuda_unmap_parked(struct anvil_cuda_device *cuda)
{
	pthread_mutex_lock(&cuda->parking_lock);
	while (cuda->n_parked)
		unmap_import(cuda, &cuda->parked[--cuda->n_parked]);
	pthread_mutex_unlock(&cuda->parking_lock);
}

int anvil_cuda_import(struct anvil_device *device, const struct anvil_import_source *source, struct anvil_import *out)
{
	struct anvil_export_record record = *source->record;
	anvil_cuda_unmap_parked(anvil_cuda_device_of(device));
	/* Within a process too: an import is a driver object of its own, safe from its owner's unmapping. */
	const bool by_descriptor = record.method == CU_HANDLE_DESCRIPTOR && source->nfds == record.segments;
	const bool by_fabric = record.method == CU_HANDLE_FABRIC && record.segments <= MAX_FABRIC_SEGMENTS;
	const bool shareable = by_descriptor || by_fabric;
	if (!shareable && !source->same_process)
		return anvil_fail_quietly(-ENOTSUP,
					  "it was not allocated for sharing, by file descriptor or fabric handle");
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->side), err = 0;
	size_t imported = 0;
	while (shareable && !err && imported < record.segments) {
		void *handle = by_fabric ? fabric_handle(&record, imported) : (void *)(intptr_t)source->fds[imported];
		err = CU(cuMemImportFromShareableHandle, &record.segment[imported].token, handle, (int)record.method);
		imported += !err;
	}
	uint64_t base;
	size_t size;
	if (!err && !(err = anvil_cuda_map(device, record.segment, record.segments, &base, &size)))
		*out = (struct anvil_import){.address = base + record.offset,
					     .base = (void *)base,
					     .size = size,
					     .token = shareable ? 0 : BY_OWNERS_HANDLE};
	while (imported)
		anvil_cuda.cuMemRelease(record.segment[--imported].token);
	anvil_cuda_leave(mode);
	return err;
}

void anvil_cuda_import_release(struct anvil_device *device, struct anvil_import *imported)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	if (!park(cuda, imported))
		unmap_import(cuda, imported);
}
