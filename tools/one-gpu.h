/* Defaults of the environment for NCCL jobs on one host, as initialisers of {name, value}. */
#ifndef ANVIL_TOOLS_ONE_GPU_H
#define ANVIL_TOOLS_ONE_GPU_H

/* clang-format off */
/* All ranks' kernels must fit on the GPU together, and none may wait behind one that spins. */
#define ANVIL_ONE_GPU_DEFAULTS \
	{"NCCL_MULTI_RANK_GPU_ENABLE", "1"}, {"NCCL_NVLS_ENABLE", "0"}, {"NCCL_MAX_CTAS", "4"}, \
	{"CUDA_MODULE_LOADING", "EAGER"}, {"CUDA_DEVICE_MAX_CONNECTIONS", "32"}

/* Our own tests and benchmarks also want ranks to reach each other by GIN, rather than by NCCL's peer stores. */
#define ANVIL_OWN_JOB_DEFAULTS \
	ANVIL_ONE_GPU_DEFAULTS, {"NCCL_GIN_PLUGIN", "anvil"}, {"NCCL_LSA_TEAM_SIZE", "1"}, {"NCCL_DEBUG", "WARN"}, \
	{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_IB_DISABLE", "1"}, {"NCCL_RAS_ENABLE", "0"}
/* clang-format on */

#endif
