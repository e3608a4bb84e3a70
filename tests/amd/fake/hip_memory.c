/* HIP's allocations, its IPC, and ROCr's exports. A buffer's file has its enum amdgcn_memory as its number. */
#include <fcntl.h>

#include "tests/amd/fake/driver.h"

#define HSA_INVALID_ALLOCATION 0x1003
#define HSA_OUT_OF_RESOURCES 0x1008
#define LENDS_DESCRIPTORS 714 /* this ROCm exports the descriptor that it keeps for itself */
#define LARGEST_ALLOCATION (192ull << 30)
/* hipMalloc carves small allocations out of larger buffers. */
#define SMALL_BYTES (2u << 20)
#define FRAGMENT_OFFSET (3 * FAKE_PAGE)

struct physical {
	int fd;
	size_t offset;
	atomic_uint references;
};

struct ipc_handle {
	pid_t pid;
	int fd;
	size_t offset, size;
};

static struct physical *physical_create(int fd, size_t offset)
{
	struct physical *physical = malloc(sizeof(*physical));
	REQUIRE(physical && fd >= 0);
	*physical = (struct physical){fd, offset, 1};
	fake_counters.objects++;
	return physical;
}

static void physical_release(struct physical *physical)
{
	if (--physical->references)
		return;
	REQUIRE(!close(physical->fd));
	free(physical);
	fake_counters.objects--;
}

static size_t in_pages(size_t size)
{
	return anvil_round_up(size, FAKE_PAGE);
}

static char *reserve(size_t size)
{
	char *address = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	REQUIRE(address != MAP_FAILED);
	return address;
}

static char *map_on_device(char *address, enum fake_kind kind, struct physical *physical, size_t size)
{
	fake_pages_show(address, in_pages(size), physical->fd, (off_t)physical->offset);
	fake_range_add((struct fake_range){address, size, kind, 1u << fake_current_gpu(), fake_current_ordinal(),
					   physical,
					   .memory = (enum amdgcn_memory)fake_file_number(physical->fd, "vram")});
	return address;
}

static int unmap(void *address, enum fake_kind kind)
{
	struct fake_range range = fake_range_remove(address, kind);
	munmap(address, range.size);
	if (range.owner)
		physical_release(range.owner);
	return 0;
}

/* HIP promises no content. */
static void *littered(char *address, size_t size)
{
	address[0] = address[size - 1] = (char)0xA5;
	return address;
}

int hipExtMallocWithFlags(void **address, size_t size, unsigned flags)
{
	REQUIRE(size && (flags == ANVIL_HIP_MALLOC_DEFAULT || flags == ANVIL_HIP_MALLOC_UNCACHED));
	FAKE_MAY_FAIL();
	size_t offset = size < SMALL_BYTES ? FRAGMENT_OFFSET : 0;
	int fd = size > LARGEST_ALLOCATION ? -1
					   : fake_file_create("vram", flags ? AMDGCN_UNCACHED : AMDGCN_CACHED,
							      2 * offset + in_pages(size));
	if (fd < 0)
		return fake_hip_error(ANVIL_HIP_OUT_OF_MEMORY);
	*address = littered(map_on_device(reserve(size), FAKE_MALLOC, physical_create(fd, offset), size), size);
	return 0;
}

int hipFree(void *address)
{
	fake_streams_drain(fake_current_gpu());
	return unmap(address, FAKE_MALLOC);
}

int hipHostMalloc(void **address, size_t size, unsigned flags)
{
	/* HIP refuses both. With neither, it is up to the environment whether a running kernel sees the CPU's stores.
	 */
	REQUIRE(size && !(flags & ANVIL_HIP_HOST_COHERENT) != !(flags & ANVIL_HIP_HOST_UNCACHED));
	REQUIRE(!(flags & ANVIL_HIP_HOST_UNCACHED) || fake_machine()->rocm >= ANVIL_HIP_VERSION(7, 0));
	bool cached = fake_machine()->gfx == 90500 && !(flags & ANVIL_HIP_HOST_UNCACHED);
	FAKE_MAY_FAIL();
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return fake_hip_error(ANVIL_HIP_OUT_OF_MEMORY);
	fake_range_add((struct fake_range){memory, size, FAKE_PINNED, ~0u, fake_current_ordinal(), NULL,
					   cached ? AMDGCN_CACHED : AMDGCN_UNCACHED, .on_host = true});
	*address = littered(memory, size);
	return 0;
}

int hipHostFree(void *address)
{
	fake_streams_drain(fake_current_gpu());
	return unmap(address, FAKE_PINNED);
}

static bool hip_knows(const void *address, struct fake_range *range)
{
	return fake_range_find(address, range) && range->kind < FAKE_DRM;
}

int hipPointerGetAttributes(struct anvil_hip_pointer_attributes *attributes, const void *address)
{
	struct fake_range range;
	if (!address)
		return fake_hip_error(FAKE_HIP_INVALID_VALUE);
	*attributes = (struct anvil_hip_pointer_attributes){.type = ANVIL_HIP_MEMORY_UNREGISTERED, .device = -2};
	if (!hip_knows(address, &range))
		return fake_machine()->rocm < ANVIL_HIP_VERSION(6, 1) ? fake_hip_error(FAKE_HIP_INVALID_VALUE) : 0;
	attributes->type = range.kind == FAKE_PINNED ? ANVIL_HIP_MEMORY_HOST : ANVIL_HIP_MEMORY_DEVICE;
	attributes->device = range.ordinal;
	attributes->device_pointer = (void *)address;
	attributes->host_pointer = range.kind == FAKE_PINNED ? (void *)address : NULL;
	return 0;
}

static const void *_Atomic without_base;

void fake_amd_hide_base(const void *address)
{
	without_base = address;
}

int hipMemGetAddressRange(void **base, size_t *size, void *address)
{
	struct fake_range range;
	if (!hip_knows(address, &range))
		return fake_hip_error(FAKE_HIP_NOT_FOUND);
	bool hidden = range.address == without_base;
	*base = hidden ? NULL : range.address;
	*size = hidden && !range.on_host ? SIZE_MAX : range.size;
	return 0;
}

static struct ipc_handle ipc_create(const void *address)
{
	struct fake_range range;
	REQUIRE(hip_knows(address, &range) && range.kind == FAKE_MALLOC && range.address == address);
	const struct physical *physical = range.owner;
	return (struct ipc_handle){getpid(), physical->fd, physical->offset, range.size};
}

/* Returns null if the owner has freed it. */
static void *ipc_attach(struct ipc_handle ipc, enum fake_kind kind)
{
	REQUIRE(ipc.size && ipc.pid != getpid());
	char path[48];
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", ipc.pid, ipc.fd);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	fake_counters.ipc_mappings++;
	return map_on_device(reserve(ipc.size), kind, physical_create(fd, ipc.offset), ipc.size);
}

int hipIpcGetMemHandle(struct anvil_hip_ipc_handle *handle, void *address)
{
	struct ipc_handle ipc = ipc_create(address);
	FAKE_MAY_FAIL();
	memcpy(memset(handle, 0, sizeof(*handle)), &ipc, sizeof(ipc));
	return 0;
}

int hipIpcOpenMemHandle(void **address, struct anvil_hip_ipc_handle handle, unsigned flags)
{
	struct ipc_handle ipc;
	memcpy(&ipc, &handle, sizeof(ipc));
	REQUIRE(flags == ANVIL_HIP_IPC_LAZY_PEER_ACCESS);
	FAKE_MAY_FAIL();
	*address = ipc_attach(ipc, FAKE_HIP_IPC);
	return *address ? 0 : fake_hip_error(FAKE_HIP_INVALID_VALUE);
}

int hipIpcCloseMemHandle(void *address)
{
	fake_streams_drain(fake_current_gpu());
	fake_counters.ipc_mappings--;
	return unmap(address, FAKE_HIP_IPC);
}

int hsa_amd_ipc_memory_create(void *address, size_t size, struct anvil_hsa_ipc_handle *handle)
{
	struct ipc_handle ipc = ipc_create(address);
	REQUIRE(size == ipc.size);
	if (fake_call_fails(__func__))
		return HSA_OUT_OF_RESOURCES;
	memcpy(memset(handle, 0, sizeof(*handle)), &ipc, sizeof(ipc));
	return 0;
}

int hsa_amd_ipc_memory_attach(const struct anvil_hsa_ipc_handle *handle, size_t size, uint32_t count,
			      const struct anvil_hsa_handle *agents, void **address)
{
	struct ipc_handle ipc;
	memcpy(&ipc, handle, sizeof(ipc));
	REQUIRE(size == ipc.size && count == 1 && fake_gpu_of_agent(*agents) == fake_current_gpu());
	if (fake_call_fails(__func__))
		return HSA_OUT_OF_RESOURCES;
	*address = ipc_attach(ipc, FAKE_ROCR_IPC);
	return *address ? 0 : HSA_INVALID_ALLOCATION;
}

int hsa_amd_ipc_memory_detach(void *address)
{
	fake_counters.ipc_mappings--;
	return unmap(address, FAKE_ROCR_IPC);
}

void *fake_amd_vmm_create(size_t segment_bytes, unsigned segments)
{
	char *address = reserve(segments * segment_bytes);
	for (unsigned i = 0; i < segments; i++)
		map_on_device(address + i * segment_bytes, FAKE_VMM,
			      physical_create(fake_file_create("vram", AMDGCN_CACHED, segment_bytes), 0),
			      segment_bytes);
	return address;
}

void fake_amd_vmm_destroy(void *address, size_t segment_bytes, unsigned segments)
{
	for (unsigned i = 0; i < segments; i++)
		unmap((char *)address + i * segment_bytes, FAKE_VMM);
}

int hsa_amd_vmem_retain_alloc_handle(struct anvil_hsa_handle *handle, void *address)
{
	struct fake_range range;
	if (!hip_knows(address, &range) || range.kind != FAKE_VMM || range.address != address)
		return HSA_INVALID_ALLOCATION;
	((struct physical *)range.owner)->references++;
	handle->handle = (uint64_t)range.owner;
	return 0;
}

int hsa_amd_vmem_handle_release(struct anvil_hsa_handle handle)
{
	physical_release((void *)handle.handle);
	return 0;
}

static int export_dma_buf(const struct physical *physical, int *fd, const char *point)
{
	if (fake_machine()->kfd_minor < 12 || fake_call_fails(point))
		return HSA_OUT_OF_RESOURCES;
	*fd = fcntl(physical->fd, F_DUPFD_CLOEXEC, 0);
	return *fd < 0 ? HSA_OUT_OF_RESOURCES : 0;
}

int hsa_amd_vmem_export_shareable_handle(int *fd, struct anvil_hsa_handle handle, uint64_t flags)
{
	REQUIRE(!flags);
	const struct physical *physical = (const void *)handle.handle;
	if (fake_machine()->rocm / ANVIL_HIP_VERSION(0, 1) != LENDS_DESCRIPTORS)
		return export_dma_buf(physical, fd, __func__);
	*fd = physical->fd;
	return 0;
}

int hsa_amd_portable_export_dmabuf(const void *address, size_t size, int *fd, uint64_t *offset)
{
	struct fake_range range;
	if (!hip_knows(address, &range) || range.kind != FAKE_MALLOC)
		return HSA_INVALID_ALLOCATION;
	size_t within = (size_t)((const char *)address - range.address);
	REQUIRE(within + size <= range.size);
	const struct physical *physical = range.owner;
	int status = export_dma_buf(physical, fd, __func__);
	if (!status)
		*offset = physical->offset + within;
	return status;
}
