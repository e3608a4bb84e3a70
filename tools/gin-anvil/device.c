#include "device.h"

#include <stdio.h>

const struct anvil_tool_ops *library_ops(void)
{
	const struct anvil_tool_ops *ops = anvil_private_tool_ops(ANVIL_TOOL_LAYOUT);
	if (ops)
		return ops;
	fprintf(stderr,
		"gin-anvil: the library that was loaded, of release %s, is not of this command's build. Use the command "
		"that came with it, or take it off LD_LIBRARY_PATH.\n",
		anvil_version());
	rank_give_up();
}

void rank_must(struct rank *rank, int err)
{
	if (err)
		rank_fail(rank, "%s", anvil_last_error());
}

struct anvil_device *device_open(struct rank *rank, void **stream)
{
	const struct plan *plan = plan_of(rank);
	struct anvil_device *device;
	rank_must(rank,
		  library_ops()->device_acquire(plan->platform, rank->index % plan->devices, &plan->settings, &device));
	rank_must(rank, plan->platform->kernels->stream_create(device, stream));
	return device;
}

void device_close(struct anvil_device *device, void *stream)
{
	device->platform->kernels->stream_destroy(device, stream);
	library_ops()->device_release(device);
}

/* The first rank of its process on its GPU. */
static int owner(const struct rank *rank)
{
	int place = rank->index % plan_of(rank)->per_process;
	return rank->index - place + place % plan_of(rank)->devices;
}

struct module module_load(struct rank *rank, struct anvil_device *device, const struct anvil_image *image,
			  const char *const names[MAX_KERNELS])
{
	const struct anvil_kernel_ops *kernels = device->platform->kernels;
	struct module mine = {0}, all[MAX_RANKS];
	if (image && owner(rank) == rank->index) {
		rank_must(rank, kernels->module_load(device, image, &mine.handle));
		for (int i = 0; i < MAX_KERNELS && names[i]; i++)
			rank_must(rank, kernels->kernel_find(device, mine.handle, names[i], &mine.kernels[i]));
	}
	rank_gather(rank, &mine, all, sizeof(mine));
	return all[owner(rank)];
}

void module_unload(struct rank *rank, struct anvil_device *device, const struct module *module)
{
	if (module->handle && owner(rank) == rank->index)
		device->platform->kernels->module_unload(device, module->handle);
}
