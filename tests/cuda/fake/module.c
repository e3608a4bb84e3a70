/* Finds a kernel in real PTX, then runs the CPU's build of it. */
#include <stdalign.h>

#include "anvil/device.h"
#include "devicelib/pump/control.h"
#include "plugin/platform/platform.h"
#include "tests/cuda/fake/driver.h"

#define MAX_FUNCTIONS 64
#define MAX_ARGUMENT_BYTES 4096
/* Thousands of threads would crawl on a CPU. The pump needs two waves. */
#define BLOCK_THREADS 2

extern const struct anvil_image anvil_pump_image, anvil_coll_direct_image, anvil_coll_routed_image;
static const struct anvil_image *const images[] = {&anvil_pump_image, &anvil_coll_direct_image,
						   &anvil_coll_routed_image};

struct CUfunc_st {
	const struct anvil_cpu_kernel *body;
	size_t argument_bytes;
	CUcontext context;
};

struct CUmod_st {
	const char *ptx;
	CUcontext context;
	unsigned count;
	struct CUfunc_st functions[MAX_FUNCTIONS];
};

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	if (!strncmp(image, "\177ELF", 4))
		return CUDA_ERROR_NO_BINARY_FOR_GPU;
	REQUIRE(strstr(image, ".version") && strstr(image, ".target sm_") && (*module = malloc(sizeof(**module))));
	**module = (struct CUmod_st){.ptx = image, .context = fake_context()};
	fake_counters.objects++;
	return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
	REQUIRE(module->context == fake_context());
	free(module);
	fake_counters.objects--;
	return CUDA_SUCCESS;
}

static const struct anvil_cpu_kernel *find_body(const char *name)
{
	for (size_t i = 0; i < ANVIL_COUNT_OF(images); i++)
		for (const struct anvil_cpu_kernel *kernel = images[i]->cpu; kernel->name; kernel++)
			if (!strcmp(kernel->name, name))
				return kernel;
	fake_die("kernel %s is in none of the images that " __FILE__ " lists", name);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
	char head[128];
	snprintf(head, sizeof(head), ".entry %s(", name);
	const char *entry = strstr(module->ptx, head);
	if (!entry)
		return CUDA_ERROR_NOT_FOUND;
	REQUIRE(module->context == fake_context() && module->count < MAX_FUNCTIONS);
	*function = &module->functions[module->count++];
	/* Its one parameter is an array of bytes. */
	**function = (struct CUfunc_st){find_body(name), strtoul(strchr(entry, '[') + 1, NULL, 10), module->context};
	REQUIRE((*function)->argument_bytes <= MAX_ARGUMENT_BYTES);
	return CUDA_SUCCESS;
}

struct launch {
	const struct anvil_cpu_kernel *body;
	struct anvil_cpu_grid grid;
	CUcontext context;
	alignas(max_align_t) char argument[MAX_ARGUMENT_BYTES];
};

static void run_thread(const void *argument)
{
	const struct launch *launch = argument;
	fake_running_on = launch->context->gpu;
	launch->body->run(launch->argument);
}

static void run_kernel(const void *argument)
{
	const struct launch *launch = argument;
	fake_wait_for_an_sm(launch->context);
	/* The pump must make do with the blocks that get onto a GPU together, and here that is one. */
	struct anvil_cpu_grid grid = launch->grid;
	const bool is_pump = strstr(launch->body->name, "pump");
	if (is_pump)
		grid.blocks = 1;
	if (is_pump && fake_is_to_fault) {
		const struct anvil_pump_launch *pump = (const void *)launch->argument;
		__atomic_store_n(&pump->mailbox->running, 1, __ATOMIC_RELEASE);
		fake_has_faulted = true;
		return;
	}
	for (uint32_t done = 0; done < launch->grid.blocks; done += grid.blocks)
		REQUIRE(!anvil_cpu_launch(grid, run_thread, launch));
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
			unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream,
			void **parameters, void **extra)
{
	REQUIRE(function->context == fake_context() && blocks && threads && threads <= 1024);
	REQUIRE(blocks_y * blocks_z * threads_y * threads_z == 1 && !shared_bytes && parameters && !extra);
	fake_wait_if_blocked(function->context);
	if (fake_has_shut_down)
		return CUDA_ERROR_DEINITIALIZED;
	if (fake_has_faulted)
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	if (fake_refuses_launch())
		return CUDA_ERROR_OUT_OF_MEMORY;
	struct launch launch = {
		function->body, {blocks, ANVIL_MIN(threads, BLOCK_THREADS), 1, true}, function->context, {0}};
	memcpy(launch.argument, parameters[0], function->argument_bytes);
	fake_stream_enqueue(stream, run_kernel, &launch, offsetof(struct launch, argument) + function->argument_bytes);
	return CUDA_SUCCESS;
}
