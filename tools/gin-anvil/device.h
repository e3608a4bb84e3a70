/* A rank's device, as the library's platform gives it, and the command's built-in kernels on it. Errors end the job. */
#ifndef ANVIL_TOOLS_DEVICE_H
#define ANVIL_TOOLS_DEVICE_H

#include "command.h"
#include "plugin/export/tool.h"

#define MAX_KERNELS 5

struct module {
	void *handle, *kernels[MAX_KERNELS];
};

/* Ends the program if the library is of another build. */
const struct anvil_tool_ops *library_ops(void);
/* Takes the result of a call into the library. */
void rank_must(struct rank *rank, int err);

struct anvil_device *device_open(struct rank *rank, void **stream);
void device_close(struct anvil_device *device, void *stream);

/*
 * Collective. `names` ends with null if it is not full. A null image gives an empty module. Ranks that share a process
 * and a GPU share the module, as a driver compiles each load.
 */
struct module module_load(struct rank *rank, struct anvil_device *device, const struct anvil_image *image,
			  const char *const names[MAX_KERNELS]);
/* Only after the last kernel of every rank. */
void module_unload(struct rank *rank, struct anvil_device *device, const struct module *module);

#endif
