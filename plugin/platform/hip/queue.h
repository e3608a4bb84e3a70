/* The HIP platform's two kinds of copy ring. Every call fails quietly. */
#ifndef ANVIL_PLATFORM_HIP_QUEUE_H
#define ANVIL_PLATFORM_HIP_QUEUE_H

#include "plugin/platform/hip/hip.h"

/* A hardware SDMA queue, which has carried a copy from the kind of producer that asked for it. */
int anvil_sdma_queue_create(struct anvil_hip_device *hip, const struct anvil_queue_request *request,
			    struct anvil_queue **out);
void anvil_sdma_queue_destroy(struct anvil_queue *queue);
int anvil_sdma_queue_settle(struct anvil_queue *queue);
/* Once the platform's kernels can no longer run. */
void anvil_sdma_free_retired(struct anvil_hip_device *hip);

/* Makes `own_queue`, and proves with it that kernels see what SDMA writes. */
int anvil_sdma_open(struct anvil_hip_device *hip);
/* Runs a packet on a queue of the CPU's, and waits for it. */
int anvil_sdma_run(struct anvil_queue *queue, struct anvil_sdma_slot packet);

/* A ring for CPU producers that a thread serves by launching kernels, since SDMA is not to be had for that `reason`. */
int anvil_copier_create(struct anvil_hip_device *hip, const char *reason, struct anvil_queue **out);
void anvil_copier_destroy(struct anvil_queue *queue);
int anvil_copier_settle(struct anvil_queue *queue);
void anvil_copier_wake(struct anvil_queue *queue);

#endif
