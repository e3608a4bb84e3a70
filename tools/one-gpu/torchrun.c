/*
 * PyTorch counts GPUs through NVML and hands their ordinals to the driver, and the shim stands before neither. So each
 * worker of torchrun is told instead that it is alone on its node, before Python reads the environment.
 */
#include <stdlib.h>

__attribute__((constructor)) static void give_each_worker_a_node(void)
{
	const char *rank = getenv("RANK"), *nranks = getenv("WORLD_SIZE");
	if (!getenv("TORCHELASTIC_RUN_ID") || !rank || !nranks)
		return;
	setenv("GROUP_RANK", rank, 1);
	setenv("GROUP_WORLD_SIZE", nranks, 1);
	setenv("LOCAL_RANK", "0", 1);
	setenv("LOCAL_WORLD_SIZE", "1", 1);
}
