/* The HIP platform's two kinds of copy ring. */
#ifndef ANVIL_PLATFORM_HIP_QUEUE_H
#define ANVIL_PLATFORM_HIP_QUEUE_H

#include "plugin/platform/hip/hip.h"

/* A hardware SDMA queue, which has carried a copy and a signal from the kind of producer that asked for it. */
int anvil_sdma_queue_create(struct anvil_hip_device *hip, const struct anvil_queue_request *request,
			    struct anvil_queue **out);
void anvil_sdma_queue_destroy(struct anvil_queue *queue);
int anvil_sdma_queue_settle(struct anvil_queue *queue);

/* A ring for CPU producers that a thread serves with HIP's copies. */
int anvil_copier_create(struct anvil_hip_device *hip, struct anvil_queue **out);
void anvil_copier_destroy(struct anvil_queue *queue);
int anvil_copier_settle(struct anvil_queue *queue);
void anvil_copier_wake(struct anvil_queue *queue);

#endif
