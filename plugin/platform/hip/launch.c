/* Streams, code objects and kernel launches. */
#include "plugin/platform/hip/hip.h"
#include "plugin/platform/hip/hip_kernels.h"
#include "plugin/util/system.h"

#define MOVE_MAX_BLOCKS 32u
#define MOVE_MAX_BYTES (1u << 30)
#define MOVE_BLOCK_BYTES (16u << 10)

static const void *code_for(const struct anvil_kfd_node *node, const struct anvil_image *image)
{
	return node->gfx == ANVIL_GFX90A ? image->gfx90a : node->gfx == ANVIL_GFX942 ? image->gfx942 : image->gfx950;
}

static int check_image(const struct anvil_kfd_node *node, const struct anvil_image *image)
{
	if (code_for(node, image))
		return 0;
	return anvil_fail_quietly(-ENOEXEC, "this build has no kernels for %s; build again with clang-22 and lld-22",
				  node->target);
}

static int load_image(const struct anvil_hip_device *hip, const struct anvil_image *image, void **module)
{
	int err = check_image(&hip->node, image);
	return err ? err : ANVIL_HIP(hipModuleLoadData, module, code_for(&hip->node, image));
}

static int launch_on(void *stream, const struct anvil_launch *launch)
{
	void *parameters[] = {(void *)launch->argument};
	return ANVIL_HIP(hipModuleLaunchKernel, launch->kernel, launch->blocks, 1, 1, launch->threads, 1, 1, 0, stream,
			 parameters, NULL);
}

int anvil_hip_builtins_check(const struct anvil_kfd_node *node)
{
	return check_image(node, &anvil_hip_image);
}

int anvil_hip_builtins_load(struct anvil_hip_device *hip)
{
	void *module;
	int err = load_image(hip, &anvil_hip_image, &module);
	if (err)
		return err;
	for (size_t i = 0; i < ANVIL_HIP_KERNEL_COUNT && !err; i++)
		err = ANVIL_HIP(hipModuleGetFunction, &hip->kernels[i], module, anvil_hip_builtins[i].name);
	if (!err)
		err = anvil_aql_open(&hip->aql, hip->agent, code_for(&hip->node, &anvil_hip_image),
				     hip->base.settings.timeout);
	if (err)
		anvil_hip.hipModuleUnload(module);
	else
		hip->module = module;
	return err;
}

void anvil_hip_builtins_unload(struct anvil_hip_device *hip)
{
	anvil_aql_close(&hip->aql);
	ANVIL_HIP(hipModuleUnload, hip->module);
}

/* On *stream, or without one on the platform's own queue. */
static int launch_builtin(struct anvil_hip_device *hip, void *const *stream, enum anvil_hip_builtin kernel,
			  unsigned blocks, const void *argument)
{
	const struct anvil_launch launch = {hip->kernels[kernel], blocks, anvil_hip_builtins[kernel].threads, argument,
					    anvil_hip_builtins[kernel].argument_bytes};
	return stream ? launch_on(*stream, &launch) : anvil_aql_launch(&hip->aql, kernel, blocks, argument);
}

static int launch_op(struct anvil_hip_device *hip, void *const *stream, const struct anvil_op *op)
{
	int err = 0;
	for (uint64_t done = 0; !op->is_value && done < op->bytes && !err; done += MOVE_MAX_BYTES) {
		struct anvil_hip_move_args move = {op->dst + done, op->src + done,
						   (uint32_t)ANVIL_MIN(op->bytes - done, MOVE_MAX_BYTES)};
		unsigned blocks = ANVIL_MIN(1 + move.bytes / MOVE_BLOCK_BYTES, MOVE_MAX_BLOCKS);
		err = launch_builtin(hip, stream, ANVIL_HIP_KERNEL_MOVE, blocks, &move);
	}
	if (!err && (op->is_value || op->signal || op->counter))
		err = launch_builtin(hip, stream, ANVIL_HIP_KERNEL_APPLY, 1, op);
	return err;
}

int anvil_hip_launch_op(struct anvil_hip_device *hip, const struct anvil_op *op)
{
	return launch_op(hip, NULL, op);
}

int anvil_hip_launch_op_on(struct anvil_hip_device *hip, void *stream, const struct anvil_op *op)
{
	return launch_op(hip, &stream, op);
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
