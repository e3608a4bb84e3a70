#include "plugin/platform/hip/kfd.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin/platform/hip/runtime.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

/* The GPU's TLB covers this much with one entry, if the addresses are aligned to it. */
#define LARGE_FRAGMENT ((size_t)2 << 20)

static int call(const struct anvil_kfd *kfd, unsigned long request, void *args)
{
	while (ioctl(kfd->fd, request, args))
		if (errno != EINTR && errno != EAGAIN)
			return -errno;
	return 0;
}

static int refused(int err, const char *step)
{
	return anvil_fail_quietly(err, "%s failed: %s", step, strerror(-err));
}

void *anvil_kfd_reserve(size_t size)
{
	size_t slack = size < LARGE_FRAGMENT ? 0 : LARGE_FRAGMENT;
	char *start = mmap(NULL, size + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (start == MAP_FAILED)
		return NULL;
	if (!slack)
		return start;
	size_t head = anvil_round_up((size_t)start, LARGE_FRAGMENT) - (size_t)start;
	if (head)
		munmap(start, head);
	munmap(start + head + size, slack - head);
	return start + head;
}

static int set_gpu_mapping(const struct anvil_kfd *kfd, unsigned long request, uint64_t handle)
{
	struct anvil_kfd_map_args args = {handle, (uint64_t)&kfd->gpu_id, 1, 0};
	int err = call(kfd, request, &args);
	return err || args.n_success == 1 ? err : -EIO;
}

/* The CPU's mapping of doorbells comes from /dev/kfd, at `doorbell_offset`; that of memory from the render node. */
static int create_buffer(const struct anvil_kfd *kfd, size_t size, uint32_t flags, uint64_t doorbell_offset,
			 struct anvil_kfd_buffer *out)
{
	void *address = anvil_kfd_reserve(size);
	if (!address)
		return refused(-ENOMEM, "reserving addresses");
	struct anvil_kfd_alloc_args args = {.va_addr = (uint64_t)address,
					    .size = size,
					    .gpu_id = kfd->gpu_id,
					    .flags = flags | ANVIL_KFD_WRITABLE | ANVIL_KFD_COHERENT};
	int err = call(kfd, ANVIL_KFD_ALLOC_MEMORY, &args);
	if (err) {
		refused(err, flags & ANVIL_KFD_VRAM ? "allocating VRAM that the CPU can map, which needs a large BAR,"
						    : "KFD's ALLOC_MEMORY_OF_GPU");
		goto err_release_addresses;
	}
	bool doorbell = flags & ANVIL_KFD_DOORBELL;
	if (mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, doorbell ? kfd->fd : kfd->render_fd,
		 (off_t)(doorbell ? doorbell_offset : args.mmap_offset)) == MAP_FAILED) {
		err = refused(errno > 0 ? -errno : -EIO,
			      doorbell ? "mapping the doorbells" : "mapping memory by libdrm's render descriptor");
		goto err_free;
	}
	madvise(address, size, MADV_DONTFORK);
	err = set_gpu_mapping(kfd, ANVIL_KFD_MAP_MEMORY, args.handle);
	if (err) {
		refused(err, "KFD's MAP_MEMORY_TO_GPU");
		goto err_free;
	}
	*out = (struct anvil_kfd_buffer){address, size, args.handle};
	return 0;

err_free:
	call(kfd, ANVIL_KFD_FREE_MEMORY, &(struct anvil_kfd_free_args){args.handle});
err_release_addresses:
	munmap(address, size);
	return err;
}

int anvil_kfd_alloc(const struct anvil_kfd *kfd, size_t size, uint32_t place, struct anvil_kfd_buffer *out)
{
	uint32_t flags = place | ANVIL_KFD_EXECUTABLE | ANVIL_KFD_UNCACHED;
	int err = create_buffer(kfd, size, place == ANVIL_KFD_VRAM ? flags | ANVIL_KFD_PUBLIC : flags, 0, out);
	if (err)
		return err;
	/* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it supposes that mmap() may fail with errno 0. */
	memset(out->address, 0, size);
	anvil_kfd_publish(out);
	return 0;
}

/* The CPU combines its writes to VRAM, until an instruction that drains its buffers. */
void anvil_kfd_send_writes(void)
{
#ifdef __x86_64__
	__builtin_ia32_sfence();
#else
	__sync_synchronize();
#endif
}

/* PCIe posts writes, and answers a read only behind them. */
void anvil_kfd_publish(const struct anvil_kfd_buffer *buffer)
{
	anvil_kfd_send_writes();
	(void)*((volatile const char *)buffer->address + buffer->size - 1);
}

void anvil_kfd_free(const struct anvil_kfd *kfd, struct anvil_kfd_buffer *buffer)
{
	if (!buffer->address)
		return;
	/* Addresses that the GPU still maps must not be handed out again. */
	if (!set_gpu_mapping(kfd, ANVIL_KFD_UNMAP_MEMORY, buffer->handle)) {
		call(kfd, ANVIL_KFD_FREE_MEMORY, &(struct anvil_kfd_free_args){buffer->handle});
		munmap(buffer->address, buffer->size);
	}
	buffer->address = NULL;
}

/* libdrm's mapping neither waits for the page tables nor flushes the TLB. Any mapping of KFD's does both, for all. */
int anvil_kfd_flush_mappings(const struct anvil_kfd *kfd)
{
	struct anvil_kfd_buffer page;
	int err = anvil_kfd_alloc(kfd, (size_t)getpagesize(), ANVIL_KFD_GTT, &page);
	if (!err)
		anvil_kfd_free(kfd, &page);
	return err;
}

/* libdrm keeps one device per GPU and process, so a new descriptor leads to the one that ROCr gave to KFD. */
static int open_drm(struct anvil_kfd *kfd, uint32_t render_minor)
{
	if (anvil_hip.drm_lacks)
		return anvil_fail_quietly(-ENOTSUP, "HIP's libdrm_amdgpu lacks %s; install a newer one",
					  anvil_hip.drm_lacks);
	char path[32];
	snprintf(path, sizeof(path), "/dev/dri/renderD%u", render_minor);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0) {
		int err = -errno;
		return anvil_fail_quietly(err, "%s does not open: %s; add the user to the group render", path,
					  strerror(-err));
	}
	uint32_t major, minor, feature;
	int err = anvil_hip.amdgpu_device_initialize(fd, &major, &minor, &kfd->drm);
	close(fd);
	if (err)
		return refused(err < 0 ? err : -EIO, "amdgpu_device_initialize");
	kfd->render_fd = anvil_hip.amdgpu_device_get_fd(kfd->drm);
	kfd->model = anvil_hip.amdgpu_get_marketing_name(kfd->drm);
	anvil_hip.amdgpu_query_firmware_version(kfd->drm, ANVIL_DRM_FIRMWARE_SDMA, 0, 0, &kfd->sdma_firmware, &feature);
	return 0;
}

int anvil_kfd_open(const struct anvil_kfd_node *node, struct anvil_kfd *out)
{
	struct anvil_kfd kfd = {.fd = open(ANVIL_KFD_PATH, O_RDWR | O_CLOEXEC), .gpu_id = node->gpu_id};
	if (kfd.fd < 0)
		return refused(-errno, "opening " ANVIL_KFD_PATH);
	struct anvil_kfd_version_args version = {0, 0};
	int err = call(&kfd, ANVIL_KFD_GET_VERSION, &version);
	if (err || version.major_version != 1) {
		err = err ? refused(err, "KFD's GET_VERSION")
			  : anvil_fail_quietly(-ENOTSUP, "KFD's major version is %u, not 1", version.major_version);
		goto err_close;
	}
	kfd.minor_version = version.minor_version;
	err = open_drm(&kfd, node->render_minor);
	if (err)
		goto err_close;

	/* Only the descriptor that owns HIP's address space maps KFD's memory. Another would put dma-bufs elsewhere. */
	err = anvil_kfd_flush_mappings(&kfd);
	if (err)
		goto err_close_drm;
	*out = kfd;
	return 0;

err_close_drm:
	anvil_hip.amdgpu_device_deinitialize(kfd.drm);
err_close:
	close(kfd.fd);
	return err;
}

void anvil_kfd_close(struct anvil_kfd *kfd)
{
	anvil_kfd_free(kfd, &kfd->doorbells);
	anvil_hip.amdgpu_device_deinitialize(kfd->drm);
	close(kfd->fd);
}

int anvil_kfd_queue_create(struct anvil_kfd *kfd, const struct anvil_kfd_queue_config *config, struct anvil_ring *ring,
			   uint32_t *id)
{
	struct anvil_kfd_create_queue_args args = {
		.ring_base_address = (uint64_t)ring->slots,
		.write_pointer_address = (uint64_t)ring->wptr,
		.read_pointer_address = (uint64_t)ring->rptr,
		.ring_size = ring->size,
		.gpu_id = kfd->gpu_id,
		.queue_type = config->type,
		.queue_percentage = 100,
		.queue_priority = config->priority,
		.sdma_engine_id = config->engine,
	};
	int err = call(kfd, ANVIL_KFD_CREATE_QUEUE, &args);
	if (err == -ENOMEM)
		return anvil_fail_quietly(
			err,
			"KFD has no free SDMA queue; all processes on the GPU share them, so run fewer or lower " ANVIL_SETTING_PREFIX
			"SDMA_NUM_CHANNELS");
	if (err)
		return refused(err, "KFD's CREATE_QUEUE");

	uint64_t place = args.doorbell_offset % ANVIL_KFD_DOORBELL_BYTES;
	if (!kfd->doorbells.address)
		err = create_buffer(kfd, ANVIL_KFD_DOORBELL_BYTES, ANVIL_KFD_DOORBELL, args.doorbell_offset - place,
				    &kfd->doorbells);
	if (err) {
		anvil_kfd_queue_destroy(kfd, args.queue_id);
		return err;
	}
	ring->doorbell = (uint64_t *)((char *)kfd->doorbells.address + place);
	*id = args.queue_id;
	return 0;
}

int anvil_kfd_queue_destroy(const struct anvil_kfd *kfd, uint32_t id)
{
	int err = call(kfd, ANVIL_KFD_DESTROY_QUEUE, &(struct anvil_kfd_destroy_queue_args){id, 0});
	if (err)
		anvil_warn("KFD cannot stop SDMA queue %u: %s. Look for a GPU reset in dmesg.", id, strerror(-err));
	return err;
}

int anvil_kfd_map_dma_buf(const struct anvil_kfd *kfd, int fd, void *address, size_t size, void **buffer)
{
	if (kfd->minor_version < ANVIL_KFD_WITH_DRM_MAPPINGS)
		return anvil_fail_quietly(-ENOTSUP, "KFD 1.%u does not let libdrm map memory", kfd->minor_version);
	struct anvil_drm_import imported;
	int err = anvil_hip.amdgpu_bo_import(kfd->drm, ANVIL_DRM_HANDLE_DMA_BUF, (uint32_t)fd, &imported);
	if (err)
		return refused(err, "amdgpu_bo_import");
	err = anvil_hip.amdgpu_bo_va_op(imported.buffer, 0, size, (uint64_t)address, ANVIL_DRM_PAGE_READ_WRITE,
					ANVIL_DRM_VA_MAP);
	if (err) {
		anvil_hip.amdgpu_bo_free(imported.buffer);
		return refused(err, "amdgpu_bo_va_op");
	}
	*buffer = imported.buffer;
	return 0;
}

void anvil_kfd_unmap_dma_buf(void *buffer, void *address, size_t size)
{
	anvil_hip.amdgpu_bo_va_op(buffer, 0, size, (uint64_t)address, 0, ANVIL_DRM_VA_UNMAP);
	anvil_hip.amdgpu_bo_free(buffer);
}
