/* HIP's modules, whose kernels the interpreter runs. */
#include <stdalign.h>

#include "tests/amd/fake/driver.h"

#define MAX_SEGMENT_BYTES 4608
#define IMPLICIT_BYTES 256

struct module {
	struct amdgcn_code *code;
	unsigned gpu;
	struct module *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct module *modules;

static struct amdgcn_range translate(unsigned gpu, uint64_t address)
{
	struct fake_range range;
	fake_gpu_access(gpu, address, 1);
	REQUIRE(fake_range_find((void *)address, &range));
	if (range.size == FAKE_ENDLESS)
		return (struct amdgcn_range){address / FAKE_PAGE * FAKE_PAGE, FAKE_PAGE, AMDGCN_UNCACHED};
	return (struct amdgcn_range){(uint64_t)range.address, range.size, range.memory};
}

static void ring(unsigned gpu, uint64_t address, uint64_t value)
{
	fake_sdma_ring(gpu, address - translate(gpu, address).start, value);
}

void fake_kernel_run(unsigned gpu, const struct amdgcn_kernel *kernel, unsigned blocks, unsigned threads,
		     const void *arguments, enum fake_launcher launcher)
{
	static _Atomic uint64_t launches;
	const struct fake_machine *machine = fake_machine();
	const bool by_hip = launcher == FAKE_BY_HIP;
	const struct amdgcn_dispatch dispatch = {.kernel = kernel,
						 .arguments = arguments,
						 .blocks = blocks,
						 .threads = threads,
						 .seed = machine->seed << 32 | launches++,
						 .max_instructions = by_hip ? machine->max_instructions : 0,
						 .keeps_stale_lines = fake_is_broken("stale-lines"),
						 .hides_packet = by_hip,
						 .gpu = gpu,
						 .translate = translate,
						 .ring = ring};
	fake_counters.instructions += amdgcn_run(&dispatch);
}

int hipModuleLoadData(void **handle, const void *image)
{
	FAKE_MAY_FAIL();
	struct module *module = malloc(sizeof(*module));
	REQUIRE(module);
	pthread_mutex_lock(&lock);
	*module = (struct module){amdgcn_load(image, fake_machine()->elf_machine), fake_current_gpu(), modules};
	*handle = modules = module;
	pthread_mutex_unlock(&lock);
	fake_counters.objects++;
	return 0;
}

int hipModuleUnload(void *handle)
{
	struct module *module = handle;
	pthread_mutex_lock(&lock);
	ANVIL_UNLINK(modules, module);
	pthread_mutex_unlock(&lock);
	amdgcn_unload(module->code);
	free(module);
	fake_counters.objects--;
	return 0;
}

int hipModuleGetFunction(void **handle, void *module, const char *name)
{
	const struct amdgcn_kernel *kernel = amdgcn_find(((struct module *)module)->code, name);
	if (!kernel)
		return fake_hip_error(FAKE_HIP_NOT_FOUND);
	FAKE_MAY_FAIL();
	*handle = (void *)kernel;
	return 0;
}

static unsigned gpu_of(const struct amdgcn_kernel *kernel)
{
	pthread_mutex_lock(&lock);
	const struct module *module = modules;
	while (module && module->code != kernel->code)
		module = module->next;
	REQUIRE(module);
	unsigned gpu = module->gpu;
	pthread_mutex_unlock(&lock);
	return gpu;
}

struct launch {
	const struct amdgcn_kernel *kernel;
	unsigned blocks, threads;
	alignas(16) char arguments[MAX_SEGMENT_BYTES];
};

/* The start of the implicit arguments, in version 5 of the code object. */
struct implicit_sizes {
	uint32_t blocks[3];
	uint16_t threads[3];
};

static void run_kernel(unsigned gpu, const void *argument)
{
	const struct launch *launch = argument;
	fake_kernel_run(gpu, launch->kernel, launch->blocks, launch->threads, launch->arguments, FAKE_BY_HIP);
}

int hipModuleLaunchKernel(void *handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
			  unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void *stream,
			  void **parameters, void **extra)
{
	const struct amdgcn_kernel *kernel = handle;
	REQUIRE(gpu_of(kernel) == fake_current_gpu() && blocks && threads && threads <= 1024);
	REQUIRE(blocks_y * blocks_z * threads_y * threads_z == 1 && !shared_bytes && parameters && !extra);
	size_t implicit_at = anvil_round_up(kernel->argument_bytes, 8);
	REQUIRE(implicit_at + IMPLICIT_BYTES <= MAX_SEGMENT_BYTES &&
		kernel->segment_bytes <= implicit_at + IMPLICIT_BYTES);
	FAKE_MAY_FAIL();
	struct launch launch = {kernel, blocks, threads, {0}};
	memcpy(launch.arguments, parameters[0], kernel->argument_bytes);
	if (kernel->segment_bytes == implicit_at + IMPLICIT_BYTES)
		*(struct implicit_sizes *)(launch.arguments + implicit_at) =
			(struct implicit_sizes){{blocks, 1, 1}, {(uint16_t)threads, 1, 1}};
	fake_stream_enqueue(stream, run_kernel, &launch, sizeof(launch));
	return 0;
}
