#include "module.h"

#include "plugin/util/log.h"

static int owner(const struct rank *rank)
{
	return plan_of(rank)->options.processes ? rank->index : rank->index % plan_of(rank)->devices;
}

struct module module_load(struct rank *rank, struct anvil_device *device, const struct anvil_image *image,
			  const char *const names[MAX_KERNELS])
{
	const struct anvil_kernel_ops *kernels = device->platform->kernels;
	struct module mine = {0}, all[MAX_RANKS];
	if (image && owner(rank) == rank->index) {
		int err = kernels->module_load(device, image, &mine.handle);
		for (int i = 0; !err && i < MAX_KERNELS && names[i]; i++)
			err = kernels->kernel_find(device, mine.handle, names[i], &mine.kernels[i]);
		if (err)
			rank_fail(rank, "%s", anvil_error_message());
	}
	rank_gather(rank, &mine, all, sizeof(mine));
	return all[owner(rank)];
}

void module_unload(struct rank *rank, struct anvil_device *device, const struct module *module)
{
	if (module->handle && owner(rank) == rank->index)
		device->platform->kernels->module_unload(device, module->handle);
}
