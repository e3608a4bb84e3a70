/* Modules, streams and launches in the application's context. */
#include "plugin/platform/cuda/device.h"
#include "plugin/util/log.h"

/* Evaluates a driver call with the application's context current, and logs its failure. */
#define IN_PRIMARY(device, purpose, call) \
	(mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary), finish(device, purpose, call, &mode))

static int finish(const struct anvil_device *device, const char *purpose, int err, const int *mode)
{
	anvil_cuda_leave(*mode);
	return anvil_cuda_report(device, err, purpose);
}

static int module_load(struct anvil_device *device, const struct anvil_image *image, void **module)
{
	int mode;
	if (!image->ptx)
		return anvil_fail(-ENOEXEC,
				  "this build has no kernels for NVIDIA GPUs. Install clang 17 or later, and rebuild.");
	return IN_PRIMARY(device, "load kernels", CU(cuModuleLoadData, module, image->ptx));
}

static void module_unload(struct anvil_device *device, void *module)
{
	int mode;
	IN_PRIMARY(device, "unload kernels", CU(cuModuleUnload, module));
}

static int kernel_find(struct anvil_device *device, void *module, const char *name, void **kernel)
{
	int mode;
	return IN_PRIMARY(device, "load a kernel", CU(cuModuleGetFunction, kernel, module, name));
}

static int stream_create(struct anvil_device *device, void **stream)
{
	int mode;
	return IN_PRIMARY(device, "create a stream",
			  CU(cuStreamCreateWithPriority, stream, CU_STREAM_FLAG_NON_BLOCKING, 0));
}

static void stream_destroy(struct anvil_device *device, void *stream)
{
	int mode;
	IN_PRIMARY(device, "destroy a stream", CU(cuStreamDestroy, stream));
}

static int stream_wait(struct anvil_device *device, void *stream)
{
	int mode;
	return IN_PRIMARY(device, "finish a stream", CU(cuStreamSynchronize, stream));
}

static int launch_kernel(struct anvil_device *device, void *stream, const struct anvil_launch *launch)
{
	int mode;
	void *parameters[] = {(void *)launch->argument};
	return IN_PRIMARY(device, "launch a kernel",
			  CU(cuLaunchKernel, launch->kernel, launch->blocks, 1, 1, launch->threads, 1, 1, 0, stream,
			     parameters, NULL));
}

const struct anvil_kernel_ops anvil_cuda_kernel_ops = {
	.module_load = module_load,
	.module_unload = module_unload,
	.kernel_find = kernel_find,
	.stream_create = stream_create,
	.stream_destroy = stream_destroy,
	.stream_wait = stream_wait,
	.launch = launch_kernel,
};
