/* Streams, code objects and kernel launches. */
#include "plugin/platform/hip/hip.h"
#include "plugin/platform/hip/hip_kernels.h"
#include "plugin/util/wait.h"

/* HIP spreads the streams of each priority over a few hardware queues, where a waiting kernel blocks its neighbours. */
int anvil_hip_private_stream(void **out)
{
	int least, greatest;
	int err = ANVIL_HIP(hipDeviceGetStreamPriorityRange, &least, &greatest);
	return err ? err : ANVIL_HIP(hipStreamCreateWithPriority, out, ANVIL_HIP_STREAM_NON_BLOCKING, greatest);
}

int anvil_hip_stream_wait_for(void *stream, uint64_t timeout)
{
	for (struct anvil_waiter waiter = anvil_waiter_begin(timeout);;) {
		int result = anvil_hip.hipStreamQuery(stream);
		if (result != ANVIL_HIP_NOT_READY)
			return anvil_hip_check(result, "hipStreamQuery");
		anvil_hip.hipGetLastError();
		if (!anvil_waiter_pause(&waiter))
			return anvil_fail_quietly(-ETIMEDOUT,
						  "a HIP stream has not finished in %g s; look for a kernel that fills "
						  "the GPU, or for a reset in dmesg",
						  (double)timeout / ANVIL_SECOND);
	}
}

static int load_image(const struct anvil_hip_device *hip, const struct anvil_image *image, void **module)
{
	uint32_t gfx = hip->node.gfx;
	const void *code = gfx == ANVIL_GFX90A ? image->gfx90a : gfx == ANVIL_GFX942 ? image->gfx942 : image->gfx950;
	if (code)
		return ANVIL_HIP(hipModuleLoadData, module, code);
	return anvil_fail_quietly(-ENOEXEC, "this build has no kernels for %s; build again with clang-22 and lld-22",
				  hip->node.target);
}

static int launch_on(void *stream, const struct anvil_launch *launch)
{
	void *parameters[] = {(void *)launch->argument};
	return ANVIL_HIP(hipModuleLaunchKernel, launch->kernel, launch->blocks, 1, 1, launch->threads, 1, 1, 0, stream,
			 parameters, NULL);
}

int anvil_hip_builtins_load(struct anvil_hip_device *hip)
{
	static const char *const names[ANVIL_HIP_KERNEL_COUNT] = {"anvil_hip_apply", "anvil_hip_move",
								  "anvil_hip_post"};
	int err = load_image(hip, &anvil_hip_image, &hip->module);
	if (err)
		return err;
	for (size_t i = 0; i < ANVIL_HIP_KERNEL_COUNT && !err; i++)
		err = ANVIL_HIP(hipModuleGetFunction, &hip->kernels[i], hip->module, names[i]);
	if (err || (err = anvil_hip_private_stream(&hip->post_stream)))
		anvil_hip.hipModuleUnload(hip->module);
	return err;
}

void anvil_hip_builtins_unload(struct anvil_hip_device *hip)
{
	ANVIL_HIP(hipStreamDestroy, hip->post_stream);
	ANVIL_HIP(hipModuleUnload, hip->module);
}

int anvil_hip_builtin_launch(struct anvil_hip_device *hip, void *stream, enum anvil_hip_builtin kernel, unsigned blocks,
			     const void *argument)
{
	struct anvil_launch launch = {.kernel = hip->kernels[kernel],
				      .blocks = blocks,
				      .threads = kernel == ANVIL_HIP_KERNEL_COPY ? ANVIL_HIP_COPY_THREADS : 1,
				      .argument = argument};
	int err = anvil_hip_require(&hip->has_kernels);
	return err ? err : launch_on(stream, &launch);
}

int anvil_hip_finish(struct anvil_device *device, struct anvil_hip_scope scope, int err)
{
	anvil_hip_leave(scope);
	return err ? anvil_fail(err, "GPU %s: %s", device->id.text, anvil_error_message()) : 0;
}

static int module_load(struct anvil_device *device, const struct anvil_image *image, void **module)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	return anvil_hip_finish(device, scope, load_image(anvil_hip_device_of(device), image, module));
}

static void module_unload(struct anvil_device *device, void *module)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	anvil_hip_finish(device, scope, ANVIL_HIP(hipModuleUnload, module));
}

static int kernel_find(struct anvil_device *device, void *module, const char *name, void **kernel)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	int err = ANVIL_HIP(hipModuleGetFunction, kernel, module, name);
	return anvil_hip_finish(device, scope,
				err ? anvil_fail_quietly(-ENOENT, "no kernel %s: %s", name, anvil_error_message()) : 0);
}

static int stream_create(struct anvil_device *device, void **stream)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	return anvil_hip_finish(device, scope,
				ANVIL_HIP(hipStreamCreateWithPriority, stream, ANVIL_HIP_STREAM_NON_BLOCKING, 0));
}

static void stream_destroy(struct anvil_device *device, void *stream)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	anvil_hip_finish(device, scope, ANVIL_HIP(hipStreamDestroy, stream));
}

static int stream_wait(struct anvil_device *device, void *stream)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	return anvil_hip_finish(device, scope, ANVIL_HIP(hipStreamSynchronize, stream));
}

static int launch_kernel(struct anvil_device *device, void *stream, const struct anvil_launch *launch)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	return anvil_hip_finish(device, scope, launch_on(stream, launch));
}

const struct anvil_kernel_ops anvil_hip_kernel_ops = {
	.module_load = module_load,
	.module_unload = module_unload,
	.kernel_find = kernel_find,
	.stream_create = stream_create,
	.stream_destroy = stream_destroy,
	.stream_wait = stream_wait,
	.launch = launch_kernel,
};
