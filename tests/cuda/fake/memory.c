/* Virtual memory management and pinned memory. An allocation is a memfd, whose name says whose it is. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cuda/fake/driver.h"

#define GRANULARITY ((size_t)2 << 20)
#define HOST (-1)

struct allocation {
	int fd, gpu, handle_types;
	size_t size;
	bool imported;
	unsigned references;
};

/* A reservation, a mapping inside one, or pinned memory. */
struct range {
	char *start;
	size_t size;
	struct allocation *allocation;
	int gpu;	 /* that holds it, or HOST */
	unsigned access; /* a bit for each GPU */
	uint64_t id;
	struct range *next;
};

struct fabric_handle {
	pid_t process;
	int fd;
};

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static struct range *reservations, *mappings;
static uint64_t last_id;

_Thread_local int fake_running_on;

static struct range *find(struct range *list, const void *address)
{
	while (list && (uintptr_t)address - (uintptr_t)list->start >= list->size)
		list = list->next;
	return list;
}

static void add(struct range **list, struct range range)
{
	struct range *added = malloc(sizeof(*added));
	REQUIRE(added);
	*added = range;
	added->id = ++last_id;
	added->next = *list;
	*list = added;
	fake_counters.objects++;
}

static void drop(struct range **list, struct range *range)
{
	ANVIL_UNLINK(*list, range);
	free(range);
	fake_counters.objects--;
}

/* A copy of the mapping that holds the address; its size is 0 if there is none. */
static struct range look_up(const void *address)
{
	pthread_rwlock_rdlock(&lock);
	const struct range *found = find(mappings, address);
	const struct range copy = found ? *found : (struct range){0};
	pthread_rwlock_unlock(&lock);
	return copy;
}

bool fake_is_reachable(int gpu, const void *address, size_t size)
{
	if (!look_up(address).size)
		return false;
	for (const char *at = address; at < (const char *)address + size;) {
		const struct range range = look_up(at);
		if (!(range.access >> gpu & 1))
			fake_die("GPU %d cannot reach %p, in %zu bytes at %p", gpu, (const void *)at, size, address);
		at = range.start + range.size;
	}
	return true;
}

static bool is_peers(const void *address)
{
	const struct range range = look_up(address);
	return range.size && range.gpu != HOST && range.gpu != fake_running_on;
}

void *fake_gpu_move(void *dst, const void *src, size_t size)
{
	REQUIRE(fake_is_reachable(fake_running_on, dst, size) && fake_is_reachable(fake_running_on, src, size));
	if (is_peers(dst) || is_peers(src))
		fake_counters.peer_bytes += size;
	return memmove(dst, src, size);
}

/* Lets pass what is not the driver's: fences on the CPU are atomics on a word of their own. */
void fake_gpu_check_atomic(const void *address)
{
	if (fake_is_reachable(fake_running_on, address, 1) && is_peers(address))
		REQUIRE(fake_has_atomics(fake_running_on, look_up(address).gpu));
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags)
{
	REQUIRE(fake_context() && flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
	if ((*out = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	pthread_rwlock_wrlock(&lock);
	add(&mappings, (struct range){*out, size, .gpu = HOST, .access = ~0U});
	pthread_rwlock_unlock(&lock);
	fake_counters.pinned_bytes += size;
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address)
{
	pthread_rwlock_wrlock(&lock);
	struct range *range = find(mappings, address);
	REQUIRE(fake_context() && range && range->start == address && range->gpu == HOST);
	munmap(address, range->size);
	fake_counters.pinned_bytes -= range->size;
	drop(&mappings, range);
	pthread_rwlock_unlock(&lock);
	return CUDA_SUCCESS;
}

static void check_properties(const CUmemAllocationProp *properties)
{
	const int types =
		CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | (fake_machine()->fabric ? CU_MEM_HANDLE_TYPE_FABRIC : 0);
	REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
		properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
	REQUIRE(!(properties->requestedHandleTypes & ~types) && !properties->allocFlags.compressionType);
	/* Without the flag a network card cannot reach the memory. */
	REQUIRE(properties->allocFlags.gpuDirectRDMACapable == fake_machine()->rdma);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
				       CUmemAllocationGranularity_flags option)
{
	(void)option;
	check_properties(properties);
	*granularity = GRANULARITY;
	return CUDA_SUCCESS;
}

static CUresult give_handle(struct allocation made, CUmemGenericAllocationHandle *handle)
{
	struct allocation *allocation = malloc(sizeof(*allocation));
	REQUIRE(allocation && made.fd >= 0);
	*allocation = made;
	allocation->references = 1;
	*handle = (uintptr_t)allocation;
	fake_counters.objects++;
	return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
		     unsigned long long flags)
{
	check_properties(properties);
	REQUIRE(size && size % GRANULARITY == 0 && !flags);
	struct allocation made = {.gpu = fake_gpu_of(properties->location.id),
				  .handle_types = (int)properties->requestedHandleTypes,
				  .size = size};
	char name[32];
	snprintf(name, sizeof(name), "fake-gpu-%d", made.gpu);
	made.fd = memfd_create(name, MFD_CLOEXEC);
	REQUIRE(!ftruncate(made.fd, (off_t)size));
	return give_handle(made, handle);
}

static void release(struct allocation *allocation)
{
	REQUIRE(allocation->references);
	if (--allocation->references)
		return;
	close(allocation->fd);
	free(allocation);
	fake_counters.objects--;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	pthread_rwlock_wrlock(&lock);
	release((struct allocation *)handle);
	pthread_rwlock_unlock(&lock);
	return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
	pthread_rwlock_wrlock(&lock);
	const struct range *range = find(mappings, address);
	struct allocation *allocation = range ? range->allocation : NULL;
	if (allocation) {
		allocation->references++;
		*handle = (uintptr_t)allocation;
	}
	pthread_rwlock_unlock(&lock);
	return allocation ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties, CUmemGenericAllocationHandle handle)
{
	const struct allocation *allocation = (const struct allocation *)handle;
	*properties = (CUmemAllocationProp){
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = (CUmemAllocationHandleType)allocation->handle_types,
		.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = fake_ordinal_of(allocation->gpu)}};
	return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
				      unsigned long long flags)
{
	const struct allocation *allocation = (const struct allocation *)handle;
	REQUIRE(allocation->handle_types & (int)type && !flags);
	if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
		*(int *)out = fcntl(allocation->fd, F_DUPFD_CLOEXEC, 0);
		return *(int *)out < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
	}
	REQUIRE(type == CU_MEM_HANDLE_TYPE_FABRIC);
	memset(out, 0xFA, sizeof(CUmemFabricHandle));
	memcpy(out, &(struct fabric_handle){getpid(), allocation->fd}, sizeof(struct fabric_handle));
	return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
					CUmemAllocationHandleType type)
{
	struct fabric_handle source = {getpid(), (int)(intptr_t)shareable};
	if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
		REQUIRE(type == CU_MEM_HANDLE_TYPE_FABRIC &&
			((CUmemFabricHandle *)shareable)->data[CU_IPC_HANDLE_SIZE - 1] == 0xFA);
		memcpy(&source, shareable, sizeof(source));
	}
	char path[64], name[64] = "";
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", source.process, source.fd);
	const char *prefix = "/memfd:fake-gpu-";
	REQUIRE(fake_context() && readlink(path, name, sizeof(name) - 1) > 0 && !strncmp(name, prefix, strlen(prefix)));
	const int gpu = name[strlen(prefix)] - '0';
	if (fake_ordinal_of(gpu) < 0 && (fake_machine()->visible != FAKE_OWN || fake_machine()->mig))
		return CUDA_ERROR_NOT_SUPPORTED;
	struct stat file;
	const int fd = open(path, O_RDWR | O_CLOEXEC);
	REQUIRE(fd >= 0 && !fstat(fd, &file));
	return give_handle((struct allocation){fd, gpu, (int)type, (size_t)file.st_size, .imported = true}, handle);
}

static void *reserve(void *address, size_t size, int flags)
{
	return mmap(address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags)
{
	REQUIRE(size && size % GRANULARITY == 0 && !alignment && !flags);
	char *found = hint ? reserve((void *)hint, size, MAP_FIXED_NOREPLACE) : reserve(NULL, size + GRANULARITY, 0);
	if (found == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	char *start = (char *)anvil_round_up((size_t)found, GRANULARITY);
	if (!hint) {
		munmap(found, (size_t)(start - found));
		munmap(start + size, GRANULARITY - (size_t)(start - found));
	}
	pthread_rwlock_wrlock(&lock);
	add(&reservations, (struct range){.start = start, .size = size});
	pthread_rwlock_unlock(&lock);
	*out = (uintptr_t)start;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
	pthread_rwlock_wrlock(&lock);
	struct range *range = find(reservations, (void *)address);
	REQUIRE(range && range->start == (char *)address && range->size == size);
	for (const struct range *mapping = mappings; mapping; mapping = mapping->next)
		REQUIRE((uintptr_t)mapping->start - address >= size);
	munmap(range->start, size);
	drop(&reservations, range);
	pthread_rwlock_unlock(&lock);
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
		  unsigned long long flags)
{
	struct allocation *allocation = (struct allocation *)handle;
	char *start = (char *)address;
	pthread_rwlock_wrlock(&lock);
	const struct range *reserved = find(reservations, start);
	REQUIRE(reserved && reserved == find(reservations, start + size - 1) && !find(mappings, start));
	REQUIRE(size == allocation->size && !offset && !flags);
	REQUIRE(mmap(start, size, PROT_NONE, MAP_SHARED | MAP_FIXED, allocation->fd, 0) == start);
	allocation->references++;
	add(&mappings, (struct range){start, size, allocation, .gpu = allocation->gpu});
	pthread_rwlock_unlock(&lock);
	fake_counters.imported_mappings += allocation->imported;
	return CUDA_SUCCESS;
}

/* The mapping that starts at `at`, and ends by `end`. */
static struct range *whole_mapping(CUdeviceptr at, CUdeviceptr end)
{
	struct range *range = find(mappings, (void *)at);
	REQUIRE(range && range->allocation && range->start == (char *)at && range->size <= end - at);
	return range;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
	pthread_rwlock_wrlock(&lock);
	for (CUdeviceptr at = address; at < address + size;) {
		struct range *range = whole_mapping(at, address + size);
		at += range->size;
		REQUIRE(reserve(range->start, range->size, MAP_FIXED) == range->start);
		fake_counters.imported_mappings -= range->allocation->imported;
		release(range->allocation);
		drop(&mappings, range);
	}
	pthread_rwlock_unlock(&lock);
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count)
{
	REQUIRE(count == 1 && access->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
		access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
	const int gpu = fake_gpu_of(access->location.id);
	pthread_rwlock_wrlock(&lock);
	for (CUdeviceptr at = address; at < address + size;) {
		struct range *range = whole_mapping(at, address + size);
		at += range->size;
		REQUIRE(fake_has_access(gpu, range->gpu) &&
			!mprotect(range->start, range->size, PROT_READ | PROT_WRITE));
		range->access |= 1U << gpu;
	}
	pthread_rwlock_unlock(&lock);
	return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr address)
{
	const struct range range = look_up((void *)address);
	REQUIRE(range.allocation && location->type == CU_MEM_LOCATION_TYPE_DEVICE);
	*flags = range.access >> fake_gpu_of(location->id) & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
							       : CU_MEM_ACCESS_FLAGS_PROT_NONE;
	return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
	const struct range range = look_up((void *)address);
	if (!fake_context() || !range.size)
		return CUDA_ERROR_NOT_FOUND;
	*base = (uintptr_t)range.start;
	*size = range.size;
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address)
{
	const struct range range = look_up((void *)address);
	if (!range.size)
		return CUDA_ERROR_INVALID_VALUE;
	REQUIRE(attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID || attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
	if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
		*(uint64_t *)out = range.id;
	else
		*(unsigned *)out = range.gpu == HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
	return CUDA_SUCCESS;
}

void *fake_cuda_alloc(void *address, size_t size, size_t count, enum fake_cuda_handles handles)
{
	const CUmemLocation here = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = fake_ordinal_of(fake_context()->gpu)};
	const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
						.requestedHandleTypes = (CUmemAllocationHandleType)handles,
						.location = here,
						.allocFlags.gpuDirectRDMACapable = fake_machine()->rdma};
	CUdeviceptr base;
	REQUIRE(!cuMemAddressReserve(&base, size * count, 0, (uintptr_t)address, 0));
	for (size_t i = 0; i < count; i++) {
		CUmemGenericAllocationHandle handle;
		REQUIRE(!cuMemCreate(&handle, size, &properties, 0) && !cuMemMap(base + i * size, size, 0, handle, 0) &&
			!cuMemRelease(handle));
	}
	REQUIRE(!cuMemSetAccess(base, size * count, &(CUmemAccessDesc){here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
	return (void *)base;
}

void fake_cuda_free(void *address, size_t size)
{
	REQUIRE(!cuMemUnmap((uintptr_t)address, size) && !cuMemAddressFree((uintptr_t)address, size));
}
