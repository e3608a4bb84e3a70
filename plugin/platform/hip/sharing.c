/*
 * Maps a peer's memory. Every allocation travels as a dma-buf, and hipMalloc's with IPC handles too. libdrm maps it if
 * it can, or else ROCr: HIP's calls to map and unmap wait for the application's kernels, and those for virtual memory
 * also leak (6.3) or map the wrong memory (gfx950). Either way the memory outlives its owner's hipFree.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin/platform/hip/hip.h"
#include "plugin/util/system.h"

/* Bits of a record's method. A segment's token is the offset of hipMalloc's allocation in its dma-buf. */
enum {
	HAS_DMA_BUFS = 1 << 0,
	HAS_HIP_HANDLE = 1 << 1,
	HAS_ROCR_HANDLE = 1 << 2,
};

/* A record's opaque part. */
struct extras {
	struct anvil_hip_ipc_handle hip_handle;
	struct anvil_hsa_ipc_handle rocr_handle;
	struct anvil_hip_stamp stamp;
};

struct anvil_hip_mapping {
	enum anvil_hip_mapper mapper;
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

/* Some builds of ROCm 7.14 give out the descriptor that they keep. Only then is a second export the same number. */
static int export_vmm_handle(struct anvil_hsa_handle handle, int *fd)
{
	int again, status = anvil_hip.hsa_amd_vmem_export_shareable_handle(fd, handle, 0);
	if (status)
		return anvil_fail_quietly(-ENOTSUP, "ROCr cannot export it (status %#x); check ulimit -n", status);
	if (anvil_hip.hsa_amd_vmem_export_shareable_handle(&again, handle, 0))
		return 0;
	if (again == *fd)
		*fd = fcntl(again, F_DUPFD_CLOEXEC, 0);
	else
		close(again);
	return *fd < 0 ? anvil_fail_quietly(-ENOTSUP, "no descriptor is left; check ulimit -n") : 0;
}

/* Returns -ENOENT if the allocation is not from hipMemCreate. */
static int export_vmm_segment(void *base, int *fd)
{
	struct anvil_hsa_handle handle;
	if (anvil_hip.hsa_amd_vmem_retain_alloc_handle(&handle, base))
		return anvil_fail_quietly(-ENOENT, "it spans allocations that are not all from hipMemCreate");
	int err = export_vmm_handle(handle, fd);
	anvil_hip.hsa_amd_vmem_handle_release(handle);
	return err;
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

static int export_allocation(struct anvil_hip_device *hip, void *base, size_t length, struct anvil_export *out)
{
	struct anvil_export_record *record = &out->record;
	record->segments = 1;
	record->segment[0].size = length;
	record->method = 0;
	if (!anvil_hip.hsa_amd_portable_export_dmabuf(base, length, &out->fds[0], &record->segment[0].token)) {
		record->method = HAS_DMA_BUFS;
		out->nfds = 1;
	}
	struct extras extras = {.stamp = anvil_hip_stamp_of(hip, base)};
	if (!ANVIL_HIP(hipIpcGetMemHandle, &extras.hip_handle, base))
		record->method |= HAS_HIP_HANDLE;
	if (!ANVIL_HSA(hsa_amd_ipc_memory_create, base, length, &extras.rocr_handle))
		record->method |= HAS_ROCR_HANDLE;
	memcpy(record->opaque, &extras, sizeof(extras));
	return record->method
		       ? 0
		       : anvil_fail_quietly(-ENOTSUP, "ROCr gives no dma-buf for it, and %s", anvil_error_message());
}

static int export_range(struct anvil_hip_device *hip, const char *address, size_t size, struct anvil_export *out)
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
	return err == -ENOENT && size <= length - out->record.offset ? export_allocation(hip, base, length, out) : err;
}

int anvil_hip_export(struct anvil_device *device, const void *address, size_t size, struct anvil_export *out)
{
	*out = (struct anvil_export){.nfds = 0};
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	pthread_mutex_lock(&vmm_lock);
	int err = export_range(anvil_hip_device_of(device), address, size, out);
	pthread_mutex_unlock(&vmm_lock);
	anvil_hip_leave(scope);
	if (err)
		anvil_hip_export_release(device, out);
	for (size_t i = 0; i < out->nfds; i++)
		out->record.segment[i].identity = anvil_file_identity(out->fds[i]);
	return err ? -ENOTSUP : 0;
}

static void unmap(struct anvil_hip_device *hip, struct anvil_hip_mapping *mapping)
{
	pthread_mutex_lock(&hip->lock);
	ANVIL_UNLINK(hip->mappings, mapping);
	pthread_mutex_unlock(&hip->lock);
	while (mapping->count) {
		const struct segment *segment = &mapping->segments[--mapping->count];
		anvil_kfd_unmap_dma_buf(segment->handle, segment->address, segment->size);
	}
	if (mapping->mapper == ANVIL_HIP_BY_DRM)
		munmap(mapping->base, mapping->size);
	else if (mapping->mapper == ANVIL_HIP_BY_ROCR_IPC)
		ANVIL_HSA(hsa_amd_ipc_memory_detach, mapping->base);
	else
		ANVIL_HIP(hipIpcCloseMemHandle, mapping->base);
}

static void list(struct anvil_hip_device *hip, struct anvil_hip_mapping *mapping)
{
	pthread_mutex_lock(&hip->lock);
	mapping->next = hip->mappings;
	hip->mappings = mapping;
	pthread_mutex_unlock(&hip->lock);
}

/* A mapping starts where its dma-buf does, which hipMalloc may share between small allocations. */
static size_t mapped_size(const struct anvil_export_segment *segment)
{
	return anvil_round_up(segment->token + segment->size, (size_t)getpagesize());
}

static int map_by_drm(struct anvil_hip_device *hip, const struct anvil_import_source *source,
		      struct anvil_hip_mapping *mapping)
{
	const struct anvil_export_record *record = source->record;
	if (!(record->method & HAS_DMA_BUFS))
		return anvil_fail_quietly(-ENOTSUP, "ROCr gives no dma-buf for it");
	int err = anvil_hip_require(&hip->has_kfd);
	if (err)
		return err;
	for (unsigned i = 0; i < record->segments; i++)
		mapping->size += mapped_size(&record->segment[i]);
	mapping->base = anvil_kfd_reserve(mapping->size);
	if (!mapping->base)
		return anvil_fail_quietly(-ENOMEM, "no addresses are left; check ulimit -v");
	list(hip, mapping);
	for (char *at = mapping->base; mapping->count < record->segments; mapping->count++) {
		struct segment *segment = &mapping->segments[mapping->count];
		*segment = (struct segment){at, mapped_size(&record->segment[mapping->count]), NULL};
		err = anvil_kfd_map_dma_buf(&hip->kfd, source->fds[mapping->count], at, segment->size,
					    &segment->handle);
		if (err) {
			unmap(hip, mapping);
			return err;
		}
		at += segment->size;
	}
	if ((err = anvil_kfd_flush_mappings(&hip->kfd)))
		unmap(hip, mapping);
	return err;
}

static int map_by_ipc(struct anvil_hip_device *hip, const struct anvil_import_source *source,
		      const struct extras *extras, struct anvil_hip_mapping *mapping)
{
	bool by_hip = mapping->mapper == ANVIL_HIP_BY_HIP_IPC;
	if (!(source->record->method & (by_hip ? HAS_HIP_HANDLE : HAS_ROCR_HANDLE)) || source->same_process)
		return anvil_fail_quietly(-ENOTSUP, "IPC serves only hipMalloc memory of another process");
	mapping->size = source->record->segment[0].size;
	void **base = (void **)&mapping->base;
	int err = by_hip ? ANVIL_HIP(hipIpcOpenMemHandle, base, extras->hip_handle, ANVIL_HIP_IPC_LAZY_PEER_ACCESS)
			 : ANVIL_HSA(hsa_amd_ipc_memory_attach, &extras->rocr_handle, mapping->size, 1, &hip->agent,
				     base);
	if (!err)
		list(hip, mapping);
	return err;
}

static char *allocation_in(const struct anvil_hip_mapping *mapping, const struct anvil_export_record *record)
{
	return mapping->base + (mapping->mapper == ANVIL_HIP_BY_DRM ? record->segment[0].token : 0);
}

static int check_stamp(struct anvil_hip_device *hip, const char *allocation, struct anvil_hip_stamp stamp)
{
	uint64_t found;
	int err = anvil_hip_transfer(hip, &found, allocation + stamp.offset, sizeof(found));
	if (err || found == stamp.value)
		return err;
	anvil_warn(
		"GPU %s: a mapping of a peer's memory leads to other memory, and is not used. Update the amdgpu driver and ROCm.",
		hip->base.id.text);
	return anvil_fail_quietly(-EIO, "its mapping leads to other memory");
}

static int map_by(struct anvil_hip_device *hip, const struct anvil_import_source *source, enum anvil_hip_mapper mapper,
		  struct anvil_hip_mapping *mapping)
{
	struct extras extras;
	memcpy(&extras, source->record->opaque, sizeof(extras));
	*mapping = (struct anvil_hip_mapping){.mapper = mapper};
	int err = mapper == ANVIL_HIP_BY_DRM ? map_by_drm(hip, source, mapping)
					     : map_by_ipc(hip, source, &extras, mapping);
	if (!err && extras.stamp.offset &&
	    (err = check_stamp(hip, allocation_in(mapping, source->record), extras.stamp)))
		unmap(hip, mapping);
	return err;
}

static int map(struct anvil_hip_device *hip, const struct anvil_import_source *source,
	       struct anvil_hip_mapping *mapping)
{
	/* Collectives that launch no kernel have only HIP's copies, which need HIP's mappings. */
	bool hip_first = !hip->base.settings.coll_compute_units;
	if (!map_by(hip, source, hip_first ? ANVIL_HIP_BY_HIP_IPC : ANVIL_HIP_BY_DRM, mapping))
		return 0;
	char first[ANVIL_MESSAGE_BYTES];
	memcpy(first, anvil_error_message(), sizeof(first));
	int err = map_by(hip, source, hip_first ? ANVIL_HIP_BY_DRM : ANVIL_HIP_BY_ROCR_IPC, mapping);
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
	int err = map(hip, source, mapping);
	anvil_hip_leave(scope);
	if (err) {
		free(mapping);
		return -ENOTSUP;
	}
	*out = (struct anvil_import){.address = (uint64_t)allocation_in(mapping, record) + record->offset,
				     .base = mapping};
	return 0;
}

void anvil_hip_import_release(struct anvil_device *device, struct anvil_import *imported)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	unmap(anvil_hip_device_of(device), imported->base);
	anvil_hip_leave(scope);
	free(imported->base);
}

enum anvil_hip_mapper anvil_hip_mapper_of(struct anvil_hip_device *hip, uint64_t address)
{
	pthread_mutex_lock(&hip->lock);
	const struct anvil_hip_mapping *mapping = hip->mappings;
	while (mapping && address - (uint64_t)mapping->base >= mapping->size)
		mapping = mapping->next;
	enum anvil_hip_mapper mapper = mapping ? mapping->mapper : ANVIL_HIP_NOT_IMPORTED;
	pthread_mutex_unlock(&hip->lock);
	return mapper;
}
