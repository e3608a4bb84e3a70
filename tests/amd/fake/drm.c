/* libdrm_amdgpu, by its own header. */
#pragma GCC visibility push(default)
#include <amdgpu.h>
#include <amdgpu_drm.h>
#pragma GCC visibility pop
#include <fcntl.h>

#include "tests/amd/fake/driver.h"

struct amdgpu_device {
	unsigned gpu;
	int fd;
	atomic_uint buffers;
};

struct amdgpu_bo {
	struct amdgpu_device *device;
	int fd;
	bool mapped;
};

int amdgpu_device_initialize(int fd, uint32_t *major_version, uint32_t *minor_version,
			     amdgpu_device_handle *device_handle)
{
	int gpu = fake_file_number(fd, "render");
	REQUIRE(gpu >= 0);
	if (fake_call_fails(__func__))
		return -ENOMEM;
	struct amdgpu_device *device = malloc(sizeof(*device));
	REQUIRE(device);
	const char *kind = fake_is_broken("second-drm") ? "render" : "rocr-render";
	*device = (struct amdgpu_device){.gpu = (unsigned)gpu, .fd = fake_file_create(kind, (unsigned)gpu, 0)};
	*major_version = 3;
	*minor_version = 59;
	*device_handle = device;
	fake_counters.objects++;
	return 0;
}

int amdgpu_device_deinitialize(amdgpu_device_handle device_handle)
{
	REQUIRE(!device_handle->buffers);
	close(device_handle->fd);
	free(device_handle);
	fake_counters.objects--;
	return 0;
}

static int get_fd(amdgpu_device_handle device)
{
	return device->fd;
}

/* dlsym() calls this, and so finds nothing in a release before 2.4.111. */
__attribute__((used)) static int (*resolve_get_fd(void))(amdgpu_device_handle)
{
	return fake_is_broken("old-drm") ? NULL : get_fd;
}
int amdgpu_device_get_fd(amdgpu_device_handle device_handle) __attribute__((ifunc("resolve_get_fd")));

const char *amdgpu_get_marketing_name(amdgpu_device_handle dev)
{
	REQUIRE(dev);
	/* A release older than the GPU does not know its name. */
	return fake_machine()->gfx == 90500 ? NULL : fake_machine()->model;
}

int amdgpu_query_firmware_version(amdgpu_device_handle dev, unsigned fw_type, unsigned ip_instance, unsigned index,
				  uint32_t *version, uint32_t *feature)
{
	REQUIRE(dev && fw_type == AMDGPU_INFO_FW_SDMA && !ip_instance && index < fake_machine()->engines);
	*version = 22;
	*feature = 44;
	return 0;
}

int amdgpu_bo_import(amdgpu_device_handle dev, enum amdgpu_bo_handle_type type, uint32_t shared_handle,
		     struct amdgpu_bo_import_result *output)
{
	int fd = (int)shared_handle;
	REQUIRE(type == amdgpu_bo_handle_type_dma_buf_fd && fake_file_number(fd, "vram") >= 0);
	if (fake_call_fails(__func__))
		return -ENOMEM;
	struct amdgpu_bo *buffer = malloc(sizeof(*buffer));
	REQUIRE(buffer);
	*buffer = (struct amdgpu_bo){dev, fcntl(fd, F_DUPFD_CLOEXEC, 0), false};
	*output = (struct amdgpu_bo_import_result){buffer, (uint64_t)lseek(fd, 0, SEEK_END)};
	dev->buffers++;
	return 0;
}

int amdgpu_bo_free(amdgpu_bo_handle buf_handle)
{
	REQUIRE(!buf_handle->mapped);
	buf_handle->device->buffers--;
	close(buf_handle->fd);
	free(buf_handle);
	return 0;
}

int amdgpu_bo_va_op(amdgpu_bo_handle bo, uint64_t offset, uint64_t size, uint64_t addr, uint64_t flags, uint32_t ops)
{
	if (ops == AMDGPU_VA_OP_UNMAP) {
		REQUIRE(fake_range_remove((void *)addr, FAKE_DRM).size == size);
		fake_pages_hide((void *)addr, size);
		bo->mapped = false;
		fake_counters.drm_mappings--;
		return 0;
	}
	REQUIRE(ops == AMDGPU_VA_OP_MAP && flags == (AMDGPU_VM_PAGE_READABLE | AMDGPU_VM_PAGE_WRITEABLE));
	REQUIRE(fake_machine()->kfd_minor >= 15 && fake_file_number(bo->device->fd, "rocr-render") >= 0);
	/* Or ROCr may hand out the same addresses. */
	REQUIRE(anvil_host_range_mapped((void *)addr, size));
	if (fake_call_fails(__func__))
		return -ENOMEM;
	fake_range_add((struct fake_range){(char *)addr, size, FAKE_DRM, 1u << bo->device->gpu, .owner = bo,
					   .flushes = fake_tlb_flushes[bo->device->gpu],
					   .memory = (enum amdgcn_memory)fake_file_number(bo->fd, "vram")});
	if (fake_is_broken("wrong-mapping")) {
		close(bo->fd);
		bo->fd = fake_file_create("vram", AMDGCN_UNCACHED, offset + size);
	}
	fake_pages_show((void *)addr, size, bo->fd, (off_t)offset);
	bo->mapped = true;
	fake_counters.drm_mappings++;
	return 0;
}
