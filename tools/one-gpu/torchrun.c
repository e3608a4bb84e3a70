/*
 * PyTorch counts GPUs through NVML, and it and DeepEP hand their ordinals to the driver. The shim stands before
 * neither. So each worker of torchrun is told instead that it is alone on a node with one GPU, before Python reads the
 * environment.
 */
#include <stdlib.h>
#include <string.h>

#include "count.h"

static void copy_variable(const char *to, const char *from)
{
	const char *value = getenv(from);
	if (value)
		setenv(to, value, 1);
}

/* Takes back a default that only ranks in one context need. A value that the user gave stays. */
static void drop_default(const char *name)
{
	const char *defaults = getenv(ANVIL_SHIM_DEFAULTS_VARIABLE);
	if (defaults && strstr(defaults, name))
		unsetenv(name);
}

__attribute__((constructor)) static void give_each_worker_a_node(void)
{
	if (!getenv("TORCHELASTIC_RUN_ID"))
		return;
	copy_variable("GROUP_RANK", "RANK");
	copy_variable("GROUP_WORLD_SIZE", "WORLD_SIZE");
	setenv("LOCAL_RANK", "0", 1);
	setenv("LOCAL_WORLD_SIZE", "1", 1);
	setenv(ANVIL_SHIM_GPUS_VARIABLE, "1", 1);
	/* They cost each context time, memory and hardware queues, and every worker has contexts of its own. */
	drop_default("CUDA_MODULE_LOADING");
	drop_default("CUDA_DEVICE_MAX_CONNECTIONS");
}
