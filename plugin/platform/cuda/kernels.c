/* Modules, streams and launches in the application's context. */
#include "plugin/platform/cuda/device.h"
#include "plugin/util/log.h"

int anvil_cuda_load_image(const struct anvil_image *image, void **module)
{
	/* Another kind of GPU, or a driver older than ptxas, refuses the machine code. */
	if (*image->cubin && !anvil_cuda.cuModuleLoadData(module, image->cubin))
		return 0;
	return CU(cuModuleLoadData, module, image->ptx);
}

static int module_load(struct anvil_device *device, const struct anvil_image *image, void **module)
{
	if (!image->ptx)
		return anvil_fail(-ENOEXEC,
				  "this build has no kernels for NVIDIA GPUs. Install clang 17 or later, and rebuild.");
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	return anvil_cuda_finish(device, mode, anvil_cuda_load_image(image, module), "load kernels");
}

static void module_unload(struct anvil_device *device, void *module)
{
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	anvil_cuda_finish(device, mode, CU(cuModuleUnload, module), "unload kernels");
}

static int kernel_find(struct anvil_device *device, void *module, const char *name, void **kernel)
{
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	return anvil_cuda_finish(device, mode, CU(cuModuleGetFunction, kernel, module, name), "load a kernel");
}

static int stream_create(struct anvil_device *device, void **stream)
{
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	return anvil_cuda_finish(device, mode, CU(cuStreamCreateWithPriority, stream, CU_STREAM_FLAG_NON_BLOCKING, 0),
				 "create a stream");
}

static void stream_destroy(struct anvil_device *device, void *stream)
{
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	anvil_cuda_finish(device, mode, CU(cuStreamDestroy, stream), "destroy a stream");
}

static int stream_wait(struct anvil_device *device, void *stream)
{
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	return anvil_cuda_finish(device, mode, CU(cuStreamSynchronize, stream), "finish a stream");
}

static int launch_kernel(struct anvil_device *device, void *stream, const struct anvil_launch *launch)
{
	int mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	void *parameters[] = {(void *)launch->argument};
	return anvil_cuda_finish(device, mode,
				 CU(cuLaunchKernel, launch->kernel, launch->blocks, 1, 1, launch->threads, 1, 1, 0,
				    stream, parameters, NULL),
				 "launch a kernel");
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
