/* /dev/kfd, by the kernel's own header and with the checks of Linux 6.12. */
#include <fcntl.h>
#include <linux/kfd_ioctl.h>

#include "tests/amd/fake/driver.h"

/* Newer than the header of some distributions. */
#define TYPE_SDMA_BY_ENGINE 4
#define ENGINE_ID_OFFSET 88
#define CREATE_QUEUE_BYTES 96

#define FLAG(name) ((uint32_t)KFD_IOC_ALLOC_MEM_FLAGS_##name)
#define WRITABLE (1u << 31) /* the header shifts a signed 1 */
#define DOORBELL_BYTES (2 * FAKE_PAGE)
#define MAX_ENGINES 16
#define SLOTS_PER_GPU (MAX_ENGINES * FAKE_QUEUES_PER_ENGINE)

struct buffer {
	struct kfd_ioctl_alloc_memory_of_gpu_args args;
	unsigned gpu, queue_references;
	int fd;
	bool cpu_mapped, gpu_mapped;
	struct buffer *next;
};

struct queue {
	struct fake_sdma_queue sdma; /* no ring: free */
	struct buffer *buffers[3];
	bool running;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *buffers;
static uint64_t handles;
static struct gpu {
	struct queue queues[SLOTS_PER_GPU];
	unsigned queue_count;
	int doorbell_fd;
	char *doorbells; /* while there are queues */
} gpus[FAKE_MAX_GPUS];

/* All processes share a GPU's queue slots: a forked rank holds a lock on one byte of this file for each. */
static int slots_fd;

__attribute__((constructor)) static void create_slots(void)
{
	slots_fd = fake_file_create("queue-slots", 0, 0);
}

static bool lock_slot(unsigned gpu, unsigned slot, short type)
{
	struct flock byte = {.l_type = type, .l_start = gpu * SLOTS_PER_GPU + slot, .l_len = 1};
	return !fcntl(slots_fd, F_SETLK, &byte);
}

static unsigned gpu_with_id(uint32_t id)
{
	for (unsigned gpu = 0; gpu < fake_machine()->gpus; gpu++)
		if (fake_gpu_id(gpu) == id)
			return gpu;
	fake_die("there is no gpu_id %u", id);
}

static uint64_t doorbell_offset(unsigned gpu)
{
	return 3ull << 62 | (uint64_t)fake_gpu_id(gpu) << 46;
}

static struct buffer *buffer_with_handle(uint64_t handle)
{
	for (struct buffer *buffer = buffers; buffer; buffer = buffer->next)
		if (buffer->args.handle == handle)
			return buffer;
	fake_die("KFD has no such buffer");
}

static int alloc_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *args)
{
	uint32_t place = args->flags & (FLAG(VRAM) | FLAG(GTT) | FLAG(USERPTR) | FLAG(DOORBELL) | FLAG(MMIO_REMAP));
	REQUIRE(place == FLAG(VRAM) || place == FLAG(GTT) || place == FLAG(DOORBELL));
	REQUIRE(args->va_addr && args->size && (args->va_addr | args->size) % FAKE_PAGE == 0);
	REQUIRE(place != FLAG(DOORBELL) || args->size == DOORBELL_BYTES);
	if (place == FLAG(VRAM) && args->flags & FLAG(PUBLIC) && fake_is_broken("small-bar"))
		return EINVAL;
	if (fake_call_fails("ALLOC_MEMORY_OF_GPU"))
		return ENOMEM;
	args->handle = (uint64_t)args->gpu_id << 32 | ++handles;
	args->mmap_offset = handles << 32;
	struct buffer *buffer = malloc(sizeof(*buffer));
	REQUIRE(buffer);
	*buffer = (struct buffer){.args = *args,
				  .gpu = gpu_with_id(args->gpu_id),
				  .fd = fake_file_create("kfd-buffer", 0, args->size),
				  .next = buffers};
	/* Nobody has cleared it. */
	char litter[FAKE_PAGE];
	REQUIRE(pwrite(buffer->fd, memset(litter, 0xA5, FAKE_PAGE), FAKE_PAGE, 0) == FAKE_PAGE);
	buffers = buffer;
	fake_counters.objects++;
	return 0;
}

static int free_memory(const struct kfd_ioctl_free_memory_of_gpu_args *args)
{
	struct buffer *buffer = buffer_with_handle(args->handle);
	REQUIRE(!buffer->gpu_mapped);
	ANVIL_UNLINK(buffers, buffer);
	close(buffer->fd);
	free(buffer);
	fake_counters.objects--;
	return 0;
}

static int map_memory(struct kfd_ioctl_map_memory_to_gpu_args *args, bool map)
{
	struct buffer *buffer = buffer_with_handle(args->handle);
	REQUIRE(args->n_devices == 1 && args->n_success == 0);
	REQUIRE(gpu_with_id(*(const uint32_t *)args->device_ids_array_ptr) == buffer->gpu);
	REQUIRE(buffer->gpu_mapped != map && !buffer->queue_references);
	/* A limit of this model, in which the GPU uses the CPU's mapping. */
	REQUIRE(buffer->cpu_mapped && anvil_host_range_mapped((void *)buffer->args.va_addr, buffer->args.size));
	if (map && fake_call_fails("MAP_MEMORY_TO_GPU"))
		return ENOMEM;
	if (map)
		fake_range_add((struct fake_range){
			(char *)buffer->args.va_addr, buffer->args.size, FAKE_KFD, 1u << buffer->gpu, .owner = buffer,
			.memory = buffer->args.flags & FLAG(DOORBELL) ? AMDGCN_DOORBELLS : AMDGCN_UNCACHED,
			.on_host = buffer->args.flags & FLAG(GTT)});
	else
		fake_range_remove((void *)buffer->args.va_addr, FAKE_KFD);
	fake_tlb_flushes[buffer->gpu] += map;
	buffer->gpu_mapped = map;
	args->n_success = 1;
	return 0;
}

/* The address must lie in the first page of a mapping of exactly this size. */
static struct buffer *queue_buffer(unsigned gpu, uint64_t address, size_t size)
{
	struct fake_range range;
	REQUIRE(fake_range_find((void *)address, &range) && range.kind == FAKE_KFD && range.gpus >> gpu & 1);
	REQUIRE(address - (uint64_t)range.address < FAKE_PAGE && range.size == size);
	struct buffer *buffer = range.owner;
	uint32_t needed = WRITABLE | FLAG(COHERENT);
	REQUIRE((buffer->args.flags & needed) == needed);
	/* The engine does not look into the shaders' L2. */
	REQUIRE(buffer->args.flags & (FLAG(GTT) | FLAG(UNCACHED)));
	return buffer;
}

/* Returns a slot, or -1. Like the kernel, it goes round the engines before it takes a second slot of any. */
static int take_slot(unsigned gpu, const struct kfd_ioctl_create_queue_args *args)
{
	const struct fake_machine *machine = fake_machine();
	uint32_t first = 0, count = machine->engines;
	if (args->queue_type == TYPE_SDMA_BY_ENGINE) {
		memcpy(&first, (const char *)args + ENGINE_ID_OFFSET, sizeof(first));
		count = 1;
		REQUIRE(machine->kfd_minor >= 17 && first < machine->engines + machine->xgmi_engines);
	} else if (args->queue_type == KFD_IOC_QUEUE_TYPE_SDMA_XGMI) {
		first = machine->engines;
		count = machine->xgmi_engines;
	} else {
		REQUIRE(args->queue_type == KFD_IOC_QUEUE_TYPE_SDMA);
	}
	for (unsigned i = 0; i < count * FAKE_QUEUES_PER_ENGINE; i++) {
		unsigned slot = (first + i % count) * FAKE_QUEUES_PER_ENGINE + i / count;
		if (!gpus[gpu].queues[slot].sdma.ring && lock_slot(gpu, slot, F_WRLCK))
			return (int)slot;
	}
	return -1;
}

/* In doorbells of 8 bytes, as amdgpu lays them out. */
static size_t first_doorbell(unsigned gpu, unsigned engine)
{
	const struct fake_machine *machine = fake_machine();
	return 0x100 + 10 * (size_t)(engine + (machine->partitioned ? gpu * machine->engines : 0));
}

/* As allocate_doorbell(), before or after commit f145d5b3f740. */
static size_t doorbell_of(unsigned gpu, unsigned slot)
{
	size_t first = first_doorbell(gpu, slot / FAKE_QUEUES_PER_ENGINE), queue = slot % FAKE_QUEUES_PER_ENGINE;
	return (fake_machine()->doorbells_mended ? anvil_round_up(first, 4) : first) + queue % 2 * 512 + queue / 2;
}

/* A shader rings the engine that has the first of each four doorbells. */
static bool shaders_reach(unsigned gpu, unsigned slot)
{
	return !fake_is_broken("deaf-to-gpu") &&
	       (fake_machine()->gfx == 90010 ||
		doorbell_of(gpu, slot) % 512 / 4 * 4 >= first_doorbell(gpu, slot / FAKE_QUEUES_PER_ENGINE));
}

static int create_queue(struct kfd_ioctl_create_queue_args *args)
{
	unsigned index = gpu_with_id(args->gpu_id);
	REQUIRE(args->queue_percentage && args->queue_percentage <= KFD_MAX_QUEUE_PERCENTAGE);
	REQUIRE(args->queue_priority <= KFD_MAX_QUEUE_PRIORITY);
	REQUIRE(args->ring_size >= 1024 && !(args->ring_size & (args->ring_size - 1)));
	REQUIRE(args->ring_base_address % 256 == 0 &&
		(args->read_pointer_address | args->write_pointer_address) % 8 == 0);
	REQUIRE(!(args->eop_buffer_address | args->ctx_save_restore_address | args->ctl_stack_size));
	struct queue queue = {.buffers = {queue_buffer(index, args->ring_base_address, args->ring_size),
					  queue_buffer(index, args->read_pointer_address, FAKE_PAGE),
					  queue_buffer(index, args->write_pointer_address, FAKE_PAGE)}};
	REQUIRE(queue.buffers[0]->args.flags & FLAG(EXECUTABLE));
	int slot = fake_call_fails("CREATE_QUEUE") ? -1 : take_slot(index, args);
	if (slot < 0)
		return ENOMEM;

	struct gpu *gpu = &gpus[index];
	if (!gpu->doorbells) {
		gpu->doorbell_fd = fake_file_create("doorbells", index, DOORBELL_BYTES);
		gpu->doorbells = mmap(NULL, DOORBELL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, gpu->doorbell_fd, 0);
		REQUIRE(gpu->doorbells != MAP_FAILED);
	}
	size_t doorbell = 8 * doorbell_of(index, (unsigned)slot);
	queue.sdma = (struct fake_sdma_queue){.gpu = index,
					      .ring = (void *)args->ring_base_address,
					      .size = args->ring_size,
					      .rptr = (void *)args->read_pointer_address,
					      .wptr = (void *)args->write_pointer_address,
					      .doorbell = (void *)(gpu->doorbells + doorbell),
					      .doorbell_offset = doorbell,
					      .urgent = args->queue_priority == KFD_MAX_QUEUE_PRIORITY};
	REQUIRE(!*queue.sdma.rptr && !*queue.sdma.wptr);
	*queue.sdma.doorbell = 0;
	for (size_t i = 0; i < ANVIL_COUNT_OF(queue.buffers); i++)
		queue.buffers[i]->queue_references++;
	/* A ring in VRAM is one that kernels produce into, even where a test's thread stands in for them. */
	queue.running = !fake_is_broken("dead-engine") &&
			(!(queue.buffers[0]->args.flags & FLAG(VRAM)) || shaders_reach(index, (unsigned)slot));
	gpu->queues[slot] = queue;
	if (queue.running)
		fake_sdma_attach(queue.sdma);
	gpu->queue_count++;
	fake_counters.queues++;
	args->queue_id = index * SLOTS_PER_GPU + (unsigned)slot;
	args->doorbell_offset = doorbell_offset(index) | doorbell;
	return 0;
}

static int destroy_queue(const struct kfd_ioctl_destroy_queue_args *args)
{
	unsigned index = args->queue_id / SLOTS_PER_GPU, slot = args->queue_id % SLOTS_PER_GPU;
	REQUIRE(index < FAKE_MAX_GPUS && gpus[index].queues[slot].sdma.ring);
	struct queue *queue = &gpus[index].queues[slot];
	if (queue->running)
		fake_sdma_detach(&queue->sdma);
	for (size_t i = 0; i < ANVIL_COUNT_OF(queue->buffers); i++)
		queue->buffers[i]->queue_references--;
	*queue = (struct queue){.running = false};
	lock_slot(index, slot, F_UNLCK);
	gpus[index].queue_count--;
	fake_counters.queues--;
	return 0;
}

/* The kernel keeps a process's doorbells until it exits, which a test would count as a leak. */
static void drop_unused_doorbells(void)
{
	for (unsigned index = 0; index < FAKE_MAX_GPUS; index++) {
		struct gpu *gpu = &gpus[index];
		bool used = gpu->queue_count;
		for (const struct buffer *buffer = buffers; buffer && gpu->doorbells && !used; buffer = buffer->next)
			used = buffer->gpu == index && buffer->args.flags & FLAG(DOORBELL);
		if (gpu->doorbells && !used) {
			munmap(gpu->doorbells, DOORBELL_BYTES);
			close(gpu->doorbell_fd);
			gpu->doorbells = NULL;
		}
	}
}

static int dispatch(unsigned long request, void *args)
{
	/* The kernel takes CREATE_QUEUE at its old size and at its new one. */
	if (request == _IOC(_IOC_READ | _IOC_WRITE, 'K', _IOC_NR(AMDKFD_IOC_CREATE_QUEUE), CREATE_QUEUE_BYTES))
		return create_queue(args);
	switch (request) {
	case AMDKFD_IOC_GET_VERSION:
		*(struct kfd_ioctl_get_version_args *)args =
			(struct kfd_ioctl_get_version_args){1, fake_machine()->kfd_minor};
		return fake_call_fails("GET_VERSION") ? EPERM : 0;
	case AMDKFD_IOC_DESTROY_QUEUE:
		return destroy_queue(args);
	case AMDKFD_IOC_ALLOC_MEMORY_OF_GPU:
		return alloc_memory(args);
	case AMDKFD_IOC_FREE_MEMORY_OF_GPU:
		return free_memory(args);
	case AMDKFD_IOC_MAP_MEMORY_TO_GPU:
	case AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU:
		return map_memory(args, request == AMDKFD_IOC_MAP_MEMORY_TO_GPU);
	default:
		fake_die("KFD's ioctl %#lx is unknown, or is ROCr's to make", request);
	}
}

int fake_kfd_ioctl(unsigned long request, void *args)
{
	static unsigned calls;
	pthread_mutex_lock(&lock);
	/* A signal may interrupt any of them. */
	int error = ++calls % 7 ? dispatch(request, args) : EINTR;
	drop_unused_doorbells();
	pthread_mutex_unlock(&lock);
	return error;
}

static struct buffer *buffer_at(const void *address, size_t size)
{
	for (struct buffer *buffer = buffers; buffer; buffer = buffer->next)
		if (buffer->args.va_addr == (uint64_t)address && buffer->args.size == size)
			return buffer;
	fake_die("a mapping at %p does not match a buffer of KFD's, so the GPU would not reach it", address);
}

int fake_kfd_mmap_doorbells(void *address, size_t size, uint64_t offset, int *fd)
{
	pthread_mutex_lock(&lock);
	struct buffer *buffer = buffer_at(address, size);
	REQUIRE(buffer->args.flags & FLAG(DOORBELL) && offset == doorbell_offset(buffer->gpu));
	REQUIRE(gpus[buffer->gpu].doorbells);
	buffer->cpu_mapped = true;
	*fd = gpus[buffer->gpu].doorbell_fd;
	pthread_mutex_unlock(&lock);
	return fake_call_fails("mmap") ? ENOMEM : 0;
}

int fake_kfd_mmap_buffer(unsigned gpu, void *address, size_t size, uint64_t offset, int *fd)
{
	pthread_mutex_lock(&lock);
	struct buffer *buffer = buffer_at(address, size);
	REQUIRE(buffer->gpu == gpu && buffer->args.mmap_offset == offset);
	REQUIRE(buffer->args.flags & (FLAG(GTT) | FLAG(PUBLIC)));
	buffer->cpu_mapped = true;
	*fd = buffer->fd;
	pthread_mutex_unlock(&lock);
	return fake_call_fails("mmap") ? ENOMEM : 0;
}

void fake_kfd_count_engines(unsigned engines[FAKE_MAX_GPUS])
{
	pthread_mutex_lock(&lock);
	for (unsigned gpu = 0; gpu < FAKE_MAX_GPUS; gpu++)
		for (unsigned slot = 0; slot < SLOTS_PER_GPU; slot++)
			engines[gpu] |= (gpus[gpu].queues[slot].sdma.ring != NULL) << slot / FAKE_QUEUES_PER_ENGINE;
	pthread_mutex_unlock(&lock);
}
