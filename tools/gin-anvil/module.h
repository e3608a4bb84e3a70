/* Built-in kernels, loaded for a rank. Ranks that share a process and a GPU share them: a driver compiles each load. */
#ifndef ANVIL_TOOLS_MODULE_H
#define ANVIL_TOOLS_MODULE_H

#include "command.h"
#include "plugin/platform/platform.h"

#define MAX_KERNELS 5

struct module {
	void *handle, *kernels[MAX_KERNELS];
};

/* Collective. `names` ends with null if it is not full. A null image gives an empty module. */
struct module module_load(struct rank *rank, struct anvil_device *device, const struct anvil_image *image,
			  const char *const names[MAX_KERNELS]);
/* Only after the last kernel of every rank. */
void module_unload(struct rank *rank, struct anvil_device *device, const struct module *module);

#endif
