/*
 * Maps a peer's memory. Every allocation travels as a dma-buf, and hipMalloc's with an IPC handle too. The importer
 * takes the first way that works: HIP's IPC, HIP's virtual memory calls, libdrm. Each gives an address of its own,
 * within a process too, so the memory outlives its owner's hipFree.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin/platform/hip/hip.h"
#include "plugin/util/system.h"

/* Bits of a record's method. A segment's token is the offset of hipMalloc's allocation in its dma-buf. */
enum {
	HAS_DMA_BUFS = 1 << 0,
	HAS_IPC_HANDLE = 1 << 1,
};

enum mapper {
	BY_IPC,
	BY_VMM,
	BY_DRM,
};

struct anvil_hip_mapping {
	enum mapper mapper;
	char *base;
	size_t size;
	struct anvil_hip_mapping *next;
	unsigned count;
	struct segment {
		char *address;
		size_t size;
		void *handle;
	} segments[];
};

/* ROCr's virtual memory calls race with each other. */
static pthread_mutex_t vmm_lock = PTHREAD_MUTEX_INITIALIZER;

void anvil_hip_export_release(struct anvil_device *device, struct anvil_export *exported)
{
	(void)device;
	while (exported->nfds)
		close(exported->fds[--exported->nfds]);
}

/* Returns -ENOENT if the allocation is not from hipMemCreate. */
static int export_vmm_segment(void *base, int *fd)
{
	struct anvil_hsa_handle handle;
	if (anvil_hip.hsa_amd_vmem_retain_alloc_handle(&handle, base))
		return anvil_fail_quietly(-ENOENT, "it spans allocations that are not all from hipMemCreate");
	int status = anvil_hip.hsa_amd_vmem_export_shareable_handle(fd, handle, 0);
	anvil_hip.hsa_amd_vmem_handle_release(handle);
	return status ? anvil_fail_quietly(-ENOTSUP, "ROCr cannot export it (status %#x); check ulimit -n", status) : 0;
}

static int export_vmm(const char *address, size_t size, struct anvil_export *out)
{
	struct anvil_export_record *record = &out->record;
	record->method = HAS_DMA_BUFS;
	for (const char *at = address; at < address + size; record->segments++, out->nfds++) {
		if (record->segments == ANVIL_MAX_SEGMENTS)
			return anvil_fail_quietly(-ENOTSUP, "it spans more than %d allocations", ANVIL_MAX_SEGMENTS);
		char *base;
		size_t length;
		int err = ANVIL_HIP(hipMemGetAddressRange, (void **)&base, &length, (void *)at);
		if (err || (err = export_vmm_segment(base, &out->fds[out->nfds])))
			return err;
		record->segment[record->segments].size = length;
		at = base + length;
	}
	return 0;
}

static int export_allocation(void *base, size_t length, struct anvil_export *out)
{
	struct anvil_export_record *record = &out->record;
	record->segments = 1;
	record->segment[0].size = length;
	record->method = 0;
	if (!anvil_hip.hsa_amd_portable_export_dmabuf(base, length, &out->fds[0], &record->segment[0].token)) {
		record->method = HAS_DMA_BUFS;
		out->nfds = 1;
	}
	struct anvil_hip_ipc_handle handle;
	if (!ANVIL_HIP(hipIpcGetMemHandle, &handle, base)) {
		record->method |= HAS_IPC_HANDLE;
		memcpy(record->opaque, &handle, sizeof(handle));
	}
	return record->method
		       ? 0
		       : anvil_fail_quietly(-ENOTSUP, "ROCr gives no dma-buf for it, and %s", anvil_error_message());
}

static int export_range(const char *address, size_t size, struct anvil_export *out)
{
	struct anvil_hip_pointer_attributes attributes;
	if (ANVIL_HIP(hipPointerGetAttributes, &attributes, address) || attributes.type != ANVIL_HIP_MEMORY_DEVICE)
		return anvil_fail_quietly(-ENOTSUP, "it is not device memory");
	char *base;
	size_t length;
	int err = ANVIL_HIP(hipMemGetAddressRange, (void **)&base, &length, (void *)address);
	if (err)
		return err;
	out->record.offset = (uint64_t)(address - base);
	err = export_vmm(address, size, out);
	return err == -ENOENT && size <= length - out->record.offset ? export_allocation(base, length, out) : err;
}

int anvil_hip_export(struct anvil_device *device, const void *address, size_t size, struct anvil_export *out)
{
	*out = (struct anvil_export){.nfds = 0};
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	pthread_mutex_lock(&vmm_lock);
	int err = export_range(address, size, out);
	pthread_mutex_unlock(&vmm_lock);
	anvil_hip_leave(scope);
	if (err)
		anvil_hip_export_release(device, out);
	for (size_t i = 0; i < out->nfds; i++)
		out->record.segment[i].identity = anvil_file_identity(out->fds[i]);
	return err ? -ENOTSUP : 0;
}

static int map_by_vmm(int ordinal, int fd, struct segment *segment)
{
	/* Up to ROCm 7.0 the argument points to the descriptor; from 7.1 on it is the descriptor. */
	void *shareable = anvil_hip.version >= ANVIL_HIP_VERSION(7, 1) ? (void *)(uintptr_t)fd : &fd;
	int err = ANVIL_HIP(hipMemImportFromShareableHandle, &segment->handle, shareable, ANVIL_HIP_HANDLE_FD);
	if (err)
		return err;
	err = ANVIL_HIP(hipMemMap, segment->address, segment->size, 0, segment->handle, 0);
	if (err)
		goto err_release;
	struct anvil_hip_access access = {ANVIL_HIP_LOCATION_DEVICE, ordinal, ANVIL_HIP_ACCESS_READ_WRITE};
	err = ANVIL_HIP(hipMemSetAccess, segment->address, segment->size, &access, 1);
	if (!err)
		return 0;
	anvil_hip.hipMemUnmap(segment->address, segment->size);
err_release:
	anvil_hip.hipMemRelease(segment->handle);
	return err;
}

static void unmap(struct anvil_hip_mapping *mapping)
{
	while (mapping->count) {
		const struct segment *segment = &mapping->segments[--mapping->count];
		if (mapping->mapper == BY_DRM) {
			anvil_kfd_unmap_dma_buf(segment->handle, segment->address, segment->size);
		} else {
			ANVIL_HIP(hipMemUnmap, segment->address, segment->size);
			ANVIL_HIP(hipMemRelease, segment->handle);
		}
	}
	if (mapping->mapper == BY_DRM)
		munmap(mapping->base, mapping->size);
	else if (mapping->mapper == BY_VMM)
		ANVIL_HIP(hipMemAddressFree, mapping->base, mapping->size);
	else
		ANVIL_HIP(hipIpcCloseMemHandle, mapping->base);
}

/* A mapping starts where its dma-buf does, which hipMalloc may share between small allocations. */
static size_t mapped_size(const struct anvil_export_segment *segment)
{
	return anvil_round_up(segment->token + segment->size, (size_t)getpagesize());
}

static int reserve(struct anvil_hip_device *hip, struct anvil_hip_mapping *mapping)
{
	if (mapping->mapper == BY_VMM)
		return ANVIL_HIP(hipMemAddressReserve, (void **)&mapping->base, mapping->size, 0, NULL, 0);
	int err = anvil_hip_require(&hip->has_kfd);
	if (!err && !(mapping->base = anvil_kfd_reserve(mapping->size)))
		err = anvil_fail_quietly(-ENOMEM, "no addresses are left; check ulimit -v");
	return err;
}

static int map_dma_bufs(struct anvil_hip_device *hip, const struct anvil_import_source *source, enum mapper mapper,
			struct anvil_hip_mapping *mapping)
{
	const struct anvil_export_record *record = source->record;
	*mapping = (struct anvil_hip_mapping){.mapper = mapper};
	for (unsigned i = 0; i < record->segments; i++)
		mapping->size += mapped_size(&record->segment[i]);
	int err = reserve(hip, mapping);
	if (err)
		return err;
	for (char *at = mapping->base; mapping->count < record->segments; mapping->count++) {
		struct segment *segment = &mapping->segments[mapping->count];
		*segment = (struct segment){at, mapped_size(&record->segment[mapping->count]), NULL};
		int fd = source->fds[mapping->count];
		err = mapper == BY_VMM ? map_by_vmm(hip->base.ordinal, fd, segment)
				       : anvil_kfd_map_dma_buf(&hip->kfd, fd, at, segment->size, &segment->handle);
		if (err) {
			unmap(mapping);
			return err;
		}
		at += segment->size;
	}
	return 0;
}

static int map(struct anvil_hip_device *hip, const struct anvil_import_source *source,
	       struct anvil_hip_mapping *mapping)
{
	const struct anvil_export_record *record = source->record;
	int err = anvil_fail_quietly(-ENOTSUP,
				     "ROCr gives no dma-buf for it, and HIP's IPC does not work within a process");
	if (record->method & HAS_IPC_HANDLE && !source->same_process) {
		struct anvil_hip_ipc_handle handle;
		memcpy(&handle, record->opaque, sizeof(handle));
		*mapping = (struct anvil_hip_mapping){.mapper = BY_IPC, .size = record->segment[0].size};
		err = ANVIL_HIP(hipIpcOpenMemHandle, (void **)&mapping->base, handle, ANVIL_HIP_IPC_LAZY_PEER_ACCESS);
	}
	if (!err || !(record->method & HAS_DMA_BUFS))
		return err;
	if (!map_dma_bufs(hip, source, BY_VMM, mapping))
		return 0;
	char first[ANVIL_MESSAGE_BYTES];
	memcpy(first, anvil_error_message(), sizeof(first));
	err = map_dma_bufs(hip, source, BY_DRM, mapping);
	return err ? anvil_fail_quietly(err, "%s, and %s", first, anvil_error_message()) : 0;
}

int anvil_hip_import(struct anvil_device *device, const struct anvil_import_source *source, struct anvil_import *out)
{
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	const struct anvil_export_record *record = source->record;
	if (!record->segments || record->segments > ANVIL_MAX_SEGMENTS ||
	    source->nfds != (record->method & HAS_DMA_BUFS ? record->segments : 0))
		return anvil_fail_quietly(-EPROTO, "the peer's memory is not what it announced");
	struct anvil_hip_mapping *mapping = malloc(sizeof(*mapping) + record->segments * sizeof(struct segment));
	if (!mapping)
		return anvil_fail_quietly(-ENOMEM, "no host memory to list a mapping");
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	pthread_mutex_lock(&vmm_lock);
	int err = map(hip, source, mapping);
	pthread_mutex_unlock(&vmm_lock);
	anvil_hip_leave(scope);
	if (err) {
		free(mapping);
		return -ENOTSUP;
	}
	if (mapping->mapper == BY_DRM) {
		pthread_mutex_lock(&hip->lock);
		mapping->next = hip->drm_mappings;
		hip->drm_mappings = mapping;
		pthread_mutex_unlock(&hip->lock);
	}
	uint64_t offset = record->offset + (mapping->mapper == BY_IPC ? 0 : record->segment[0].token);
	*out = (struct anvil_import){.address = (uint64_t)mapping->base + offset, .base = mapping};
	return 0;
}

void anvil_hip_import_release(struct anvil_device *device, struct anvil_import *imported)
{
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	struct anvil_hip_mapping *mapping = imported->base;
	if (mapping->mapper == BY_DRM) {
		pthread_mutex_lock(&hip->lock);
		ANVIL_UNLINK(hip->drm_mappings, mapping);
		pthread_mutex_unlock(&hip->lock);
	}
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	pthread_mutex_lock(&vmm_lock);
	unmap(mapping);
	pthread_mutex_unlock(&vmm_lock);
	anvil_hip_leave(scope);
	free(mapping);
}

bool anvil_hip_mapped_by_drm(struct anvil_hip_device *hip, uint64_t address)
{
	pthread_mutex_lock(&hip->lock);
	const struct anvil_hip_mapping *mapping = hip->drm_mappings;
	while (mapping && address - (uint64_t)mapping->base >= mapping->size)
		mapping = mapping->next;
	pthread_mutex_unlock(&hip->lock);
	return mapping;
}
