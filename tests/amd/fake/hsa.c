/* ROCr's agents, executables, signals and compute queues. */
#include <elf.h>

#include "tests/amd/fake/driver.h"

#define HSA_OUT_OF_RESOURCES 0x1008
#define HSA_INVALID_SYMBOL_NAME 0x1013
#define FIRST_AGENT 0x1000
#define INVALID_PACKET 1u

#define MAY_FAIL()                     \
	if (fake_call_fails(__func__)) \
	return HSA_OUT_OF_RESOURCES

struct executable {
	struct amdgcn_code *code;
	uint64_t agent;
	bool frozen;
};

struct queue {
	struct anvil_hsa_queue base; /* its doorbell is its own address */
	unsigned gpu, size;
	uint64_t written, taken;
	struct fake_hardware_queue hardware;
};

unsigned fake_gpu_of_agent(struct anvil_hsa_handle agent)
{
	REQUIRE(agent.handle - FIRST_AGENT < fake_machine()->gpus);
	return (unsigned)(agent.handle - FIRST_AGENT);
}

static void *create(size_t size, struct anvil_hsa_handle *handle)
{
	void *object = calloc(1, size);
	REQUIRE(object);
	handle->handle = (uint64_t)object;
	fake_counters.objects++;
	return object;
}

static int destroy(struct anvil_hsa_handle handle)
{
	free((void *)handle.handle);
	fake_counters.objects--;
	return 0;
}

int hsa_amd_pointer_info(const void *address, struct anvil_hsa_pointer_info *info, void *allocate, uint32_t *count,
			 void *agents)
{
	struct fake_range range;
	REQUIRE(info->size == sizeof(*info) && !allocate && !count && !agents);
	REQUIRE(fake_range_find(address, &range) && range.kind == FAKE_MALLOC);
	info->owner.handle = FIRST_AGENT + (unsigned)fake_machine()->gpu_of[range.ordinal];
	return 0;
}

int hsa_agent_get_info(struct anvil_hsa_handle agent, int attribute, void *value)
{
	REQUIRE(attribute == ANVIL_HSA_AGENT_LOCATION || attribute == ANVIL_HSA_AGENT_DOMAIN);
	*(uint32_t *)value = attribute == ANVIL_HSA_AGENT_LOCATION ? fake_pci_location(fake_gpu_of_agent(agent)) : 0;
	return 0;
}

int hsa_code_object_reader_create_from_memory(const void *image, size_t size, struct anvil_hsa_handle *reader)
{
	const Elf64_Ehdr *header = image;
	const Elf64_Shdr *sections = (const void *)((const char *)image + header->e_shoff);
	for (unsigned i = 0; i < header->e_shnum; i++)
		REQUIRE(sections[i].sh_type == SHT_NOBITS || sections[i].sh_offset + sections[i].sh_size <= size);
	MAY_FAIL();
	*(const void **)create(sizeof(image), reader) = image;
	return 0;
}

int hsa_code_object_reader_destroy(struct anvil_hsa_handle reader)
{
	return destroy(reader);
}

int hsa_executable_create_alt(int profile, int rounding, const char *options, struct anvil_hsa_handle *handle)
{
	REQUIRE(profile == ANVIL_HSA_PROFILE_FULL && rounding == ANVIL_HSA_DEFAULT_ROUNDING && !options);
	MAY_FAIL();
	create(sizeof(struct executable), handle);
	return 0;
}

int hsa_executable_load_agent_code_object(struct anvil_hsa_handle handle, struct anvil_hsa_handle agent,
					  struct anvil_hsa_handle reader, const char *options, void *loaded)
{
	struct executable *executable = (void *)handle.handle;
	REQUIRE(!executable->code && !executable->frozen && !options && !loaded);
	MAY_FAIL();
	executable->agent = agent.handle;
	executable->code = amdgcn_load(*(const void **)reader.handle, fake_machine()->elf_machine);
	return 0;
}

int hsa_executable_freeze(struct anvil_hsa_handle handle, const char *options)
{
	REQUIRE(!options);
	MAY_FAIL();
	((struct executable *)handle.handle)->frozen = true;
	return 0;
}

int hsa_executable_destroy(struct anvil_hsa_handle handle)
{
	const struct executable *executable = (void *)handle.handle;
	if (executable->code)
		amdgcn_unload(executable->code);
	return destroy(handle);
}

int hsa_executable_get_symbol_by_name(struct anvil_hsa_handle handle, const char *name,
				      const struct anvil_hsa_handle *agent, struct anvil_hsa_handle *symbol)
{
	const struct executable *executable = (void *)handle.handle;
	REQUIRE(executable->frozen && agent->handle == executable->agent);
	char kernel[64] = "", suffix[8] = "";
	sscanf(name, "%63[^.]%7s", kernel, suffix);
	symbol->handle = strcmp(suffix, ".kd") ? 0 : (uint64_t)amdgcn_find(executable->code, kernel);
	return symbol->handle ? 0 : HSA_INVALID_SYMBOL_NAME;
}

int hsa_executable_symbol_get_info(struct anvil_hsa_handle symbol, int attribute, void *value)
{
	REQUIRE(attribute == ANVIL_HSA_KERNEL_OBJECT || attribute == ANVIL_HSA_KERNEL_PRIVATE_BYTES);
	if (attribute == ANVIL_HSA_KERNEL_OBJECT)
		*(uint64_t *)value = symbol.handle;
	else
		*(uint32_t *)value = ((const struct amdgcn_kernel *)symbol.handle)->private_bytes;
	return 0;
}

int hsa_signal_create(int64_t value, uint32_t count, const void *consumers, struct anvil_hsa_handle *signal)
{
	REQUIRE(!count && !consumers);
	MAY_FAIL();
	*(int64_t *)create(sizeof(value), signal) = value;
	return 0;
}

int hsa_signal_destroy(struct anvil_hsa_handle signal)
{
	return destroy(signal);
}

int64_t hsa_signal_load_scacquire(struct anvil_hsa_handle signal)
{
	return __atomic_load_n((int64_t *)signal.handle, __ATOMIC_ACQUIRE);
}

int hsa_queue_create(struct anvil_hsa_handle agent, uint32_t size, uint32_t type, void *callback, void *data,
		     uint32_t private_bytes, uint32_t group_bytes, struct anvil_hsa_queue **out)
{
	REQUIRE(size >= 64 && !(size & (size - 1)) && type == ANVIL_HSA_QUEUE_MULTI && !callback && !data);
	REQUIRE(private_bytes == UINT32_MAX && group_bytes == UINT32_MAX);
	MAY_FAIL();
	struct anvil_hsa_handle handle;
	struct queue *queue = create(sizeof(*queue) + size * sizeof(struct anvil_hsa_packet), &handle);
	*queue = (struct queue){.base = {.packets = (void *)(queue + 1), .doorbell = handle},
				.gpu = fake_gpu_of_agent(agent),
				.size = size};
	for (unsigned i = 0; i < size; i++)
		queue->base.packets[i].header = INVALID_PACKET;
	*out = &queue->base;
	return 0;
}

int hsa_queue_destroy(struct anvil_hsa_queue *base)
{
	fake_hardware_queue_drain(&((struct queue *)base)->hardware);
	return destroy(base->doorbell);
}

int hsa_amd_queue_set_priority(struct anvil_hsa_queue *queue, int priority)
{
	REQUIRE(queue && priority >= 0 && priority <= ANVIL_HSA_PRIORITY_HIGH);
	return 0;
}

void hsa_queue_store_write_index_relaxed(const struct anvil_hsa_queue *base, uint64_t index)
{
	((struct queue *)base)->written = index;
}

static void run_packet(unsigned gpu, const void *argument)
{
	struct anvil_hsa_packet *slot = *(struct anvil_hsa_packet *const *)argument, packet = *slot;
	const struct amdgcn_kernel *kernel = (const void *)packet.kernel;
	slot->header = INVALID_PACKET;
	REQUIRE(packet.header == ANVIL_HSA_DISPATCH_HEADER && packet.grid[0] % packet.block[0] == 0);
	REQUIRE(packet.block[1] * packet.block[2] * packet.grid[1] * packet.grid[2] == 1 &&
		(uintptr_t)packet.arguments % 16 == 0);
	REQUIRE(packet.private_bytes >= kernel->private_bytes && packet.group_bytes >= kernel->group_bytes);
	fake_gpu_access(gpu, (uint64_t)packet.arguments, kernel->segment_bytes);
	if (fake_is_broken("full-gpu"))
		anvil_sleep(1200 * ANVIL_MS);
	fake_kernel_run(gpu, kernel, packet.grid[0] / packet.block[0], packet.block[0], packet.arguments, FAKE_BY_HSA);
	__atomic_fetch_sub((int64_t *)packet.completion.handle, 1, __ATOMIC_RELEASE);
}

/* Only for a doorbell. */
void hsa_signal_store_screlease(struct anvil_hsa_handle signal, int64_t index)
{
	struct queue *queue = (void *)signal.handle;
	REQUIRE((uint64_t)index < queue->written);
	while (queue->taken <= (uint64_t)index) {
		struct anvil_hsa_packet *slot = &queue->base.packets[queue->taken++ % queue->size];
		fake_hardware_queue_add(&queue->hardware, queue->gpu, run_packet, (const void *)&slot, sizeof(void *));
	}
}
