/* Reads real code objects as HIP's loader does, then runs the CPU's build of their kernels. */
#include <elf.h>
#include <stdalign.h>

#include "anvil/device.h"
#include "plugin/platform/hip/hip_kernels.h"
#include "tests/amd/fake/driver.h"

#define MAX_FUNCTIONS 64
#define MAX_ARGUMENT_BYTES 4096
/* The kernels ask for the size of their block, and thousands of threads would crawl on a CPU. */
#define BLOCK_THREADS 4
#define ELF_MACHINE_MASK 0xFF
#define DESCRIPTOR_ARGUMENT_BYTES 8 /* the offset of kernarg_size in a kernel descriptor */

extern const struct anvil_image anvil_coll_direct_image, anvil_coll_routed_image, bench_image, script_image;
static const struct anvil_image *const images[] = {&anvil_hip_image, &anvil_coll_direct_image, &anvil_coll_routed_image,
						   &bench_image, &script_image};

struct function {
	const struct anvil_cpu_kernel *body;
	uint32_t argument_bytes;
	unsigned gpu;
};

struct module {
	const char *image;
	unsigned gpu, count;
	struct function functions[MAX_FUNCTIONS];
};

int hipModuleLoadData(void **handle, const void *image)
{
	const Elf64_Ehdr *header = image;
	REQUIRE(!memcmp(header->e_ident, ELFMAG, SELFMAG) && header->e_type == ET_DYN &&
		header->e_machine == EM_AMDGPU);
	REQUIRE((header->e_flags & ELF_MACHINE_MASK) == fake_machine()->elf_machine);
	FAKE_MAY_FAIL();
	struct module *module = malloc(sizeof(*module));
	REQUIRE(module);
	*module = (struct module){.image = image, .gpu = fake_current_gpu()};
	*handle = module;
	fake_counters.objects++;
	return 0;
}

int hipModuleUnload(void *handle)
{
	free(handle);
	fake_counters.objects--;
	return 0;
}

static const char *find_descriptor(const char *image, const char *name)
{
	const Elf64_Ehdr *header = (const void *)image;
	const Elf64_Shdr *sections = (const void *)(image + header->e_shoff), *table = sections;
	while (table->sh_type != SHT_DYNSYM)
		table++;
	const Elf64_Sym *symbols = (const void *)(image + table->sh_offset);
	const char *descriptor = NULL;
	for (const Elf64_Sym *symbol = symbols + 1; symbol < symbols + table->sh_size / sizeof(*symbol); symbol++) {
		const char *text = image + sections[table->sh_link].sh_offset + symbol->st_name;
		if (symbol->st_shndx == SHN_UNDEF)
			fake_die("a code object needs %s, which nothing defines", text);
		const Elf64_Shdr *section = &sections[symbol->st_shndx];
		if (!strncmp(text, name, strlen(name)) && !strcmp(text + strlen(name), ".kd"))
			descriptor = image + section->sh_offset + (symbol->st_value - section->sh_addr);
	}
	return descriptor;
}

/* The size of the first argument, from the MessagePack note, whose keys are sorted: .args comes before .name. */
static uint32_t first_argument_bytes(const char *image, const char *name, uint32_t limit)
{
	char key[128];
	size_t length = (size_t)snprintf(key, sizeof(key), "%s.kd", name), size = ((const Elf64_Ehdr *)image)->e_shoff;
	const char *symbol = memmem(image, size, key, length), *args = NULL;
	for (const char *at = image; (at = memmem(at, (size_t)(symbol - at), "\xA5.args", 6)); at++)
		args = at;
	REQUIRE(args);
	const uint8_t *value = (const uint8_t *)memmem(args, (size_t)(symbol - args), "\xA5.size", 6) + 6;
	uint32_t bytes = value[0] == 0xCD ? (uint32_t)value[1] << 8 | value[2] : value[0] == 0xCC ? value[1] : value[0];
	REQUIRE(bytes <= limit && bytes <= MAX_ARGUMENT_BYTES);
	return bytes;
}

static const struct anvil_cpu_kernel *find_body(const char *name)
{
	for (size_t i = 0; i < ANVIL_COUNT_OF(images); i++)
		for (const struct anvil_cpu_kernel *kernel = images[i]->cpu; kernel->name; kernel++)
			if (!strcmp(kernel->name, name))
				return kernel;
	fake_die("kernel %s is in none of the images that " __FILE__ " lists", name);
}

int hipModuleGetFunction(void **handle, void *module_handle, const char *name)
{
	struct module *module = module_handle;
	const char *descriptor = find_descriptor(module->image, name);
	if (!descriptor)
		return fake_hip_error(FAKE_HIP_NOT_FOUND);
	FAKE_MAY_FAIL();
	const struct anvil_cpu_kernel *body = find_body(name);
	struct function *function = module->functions;
	while (function < module->functions + module->count && function->body != body)
		function++;
	if (function == module->functions + module->count) {
		REQUIRE(++module->count <= MAX_FUNCTIONS);
		uint32_t limit;
		memcpy(&limit, descriptor + DESCRIPTOR_ARGUMENT_BYTES, sizeof(limit));
		*function = (struct function){body, first_argument_bytes(module->image, name, limit), module->gpu};
	}
	*handle = function;
	return 0;
}

struct launch {
	const struct anvil_cpu_kernel *body;
	struct anvil_cpu_grid grid;
	alignas(max_align_t) char argument[MAX_ARGUMENT_BYTES];
};

/* Threads have no page tables, so the addresses of the platform's own kernels are checked beforehand. */
static void check_addresses(unsigned gpu, const char *name, const void *argument)
{
	if (!strcmp(name, "anvil_hip_post")) {
		const struct anvil_ring *ring = ((const struct anvil_hip_post_args *)argument)->ring;
		const void *words[] = {ring,	   ring->slots, ring->control, ring->published,
				       ring->rptr, ring->wptr,	ring->doorbell};
		for (size_t i = 0; i < ANVIL_COUNT_OF(words); i++)
			fake_gpu_access(gpu, (uint64_t)words[i], 8);
	} else if (!strcmp(name, "anvil_hip_move")) {
		const struct anvil_hip_copy_args *copy = argument;
		fake_gpu_access(gpu, copy->dst, copy->bytes);
		fake_gpu_access(gpu, copy->src, copy->bytes);
	} else if (!strcmp(name, "anvil_hip_apply")) {
		const struct anvil_op *op = argument;
		fake_gpu_access(gpu, op->dst, op->is_value ? op->bytes : 0);
		fake_gpu_access(gpu, op->signal, op->signal ? 8 : 0);
	}
}

static void run_kernel(unsigned gpu, const void *argument)
{
	const struct launch *launch = argument;
	check_addresses(gpu, launch->body->name, launch->argument);
	if (launch->grid.blocks * launch->grid.threads == 1)
		launch->body->run(launch->argument);
	else
		REQUIRE(!anvil_cpu_launch(launch->grid, launch->body->run, launch->argument));
}

int hipModuleLaunchKernel(void *handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
			  unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void *stream,
			  void **parameters, void **extra)
{
	const struct function *function = handle;
	REQUIRE(function->gpu == fake_current_gpu() && blocks && threads && threads <= 1024);
	REQUIRE(blocks_y * blocks_z * threads_y * threads_z == 1 && !shared_bytes && parameters && !extra);
	FAKE_MAY_FAIL();
	struct launch launch = {function->body, {.blocks = blocks, .threads = ANVIL_MIN(threads, BLOCK_THREADS)}, {0}};
	memcpy(launch.argument, parameters[0], function->argument_bytes);
	/* This one is told the size of its grid. */
	if (!strcmp(function->body->name, "anvil_hip_move")) {
		struct anvil_hip_copy_args *copy = (void *)launch.argument;
		REQUIRE(copy->threads == blocks * threads);
		copy->threads = launch.grid.blocks = launch.grid.threads = 1;
	}
	fake_stream_enqueue(stream, run_kernel, &launch, offsetof(struct launch, argument) + function->argument_bytes);
	return 0;
}
