/*
 * PyTorch counts GPUs through NVML and hands their ordinals to the driver, and the shim stands before neither. So each
 * worker of torchrun is told instead that it is alone on its node, before Python reads the environment.
 */
#include <stdlib.h>

static void copy_variable(const char *to, const char *from)
{
	const char *value = getenv(from);
	if (value)
		setenv(to, value, 1);
}

__attribute__((constructor)) static void give_each_worker_a_node(void)
{
	if (!getenv("TORCHELASTIC_RUN_ID"))
		return;
	copy_variable("GROUP_RANK", "RANK");
	copy_variable("GROUP_WORLD_SIZE", "WORLD_SIZE");
	setenv("LOCAL_RANK", "0", 1);
	setenv("LOCAL_WORLD_SIZE", "1", 1);
}
