/* A hardware compute queue of the platform's own, from ROCr, and the platform's kernels. Every call fails quietly. */
#ifndef ANVIL_PLATFORM_HIP_AQL_H
#define ANVIL_PLATFORM_HIP_AQL_H

#include <pthread.h>

#include "plugin/platform/hip/rocm_abi.h"

/* Those of hip_kernels.h. */
enum anvil_hip_builtin {
	ANVIL_HIP_KERNEL_APPLY,
	ANVIL_HIP_KERNEL_MOVE,
	ANVIL_HIP_KERNEL_POST,
	ANVIL_HIP_KERNEL_REREAD,
	ANVIL_HIP_KERNEL_COUNT,
};

extern const struct anvil_hip_builtin_shape {
	const char *name;
	unsigned threads;
	size_t argument_bytes;
} anvil_hip_builtins[ANVIL_HIP_KERNEL_COUNT];

struct anvil_aql {
	struct anvil_hsa_handle reader, executable, done;
	struct anvil_hsa_queue *queue;
	struct anvil_hsa_packet packets[ANVIL_HIP_KERNEL_COUNT]; /* all that does not change between launches */
	char *arguments;					 /* pinned; a slot for each packet of the queue */
	uint64_t timeout;

	pthread_mutex_t lock;
	_Atomic uint64_t launched;
};

/* `code` is the code object of hip_kernels.c. */
int anvil_aql_open(struct anvil_aql *aql, struct anvil_hsa_handle agent, const void *code, uint64_t timeout);
void anvil_aql_close(struct anvil_aql *aql);

/* Kernels run one after another. */
int anvil_aql_launch(struct anvil_aql *aql, enum anvil_hip_builtin kernel, unsigned blocks, const void *argument);
/* For the kernels launched so far, while they end within the timeout of each other. */
int anvil_aql_wait(struct anvil_aql *aql);

#endif
