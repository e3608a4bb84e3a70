/* A communicator's copy rings: the best tier that all its ranks can have, and a watch on their progress. */
#ifndef ANVIL_ENGINE_ANVIL_QUEUES_H
#define ANVIL_ENGINE_ANVIL_QUEUES_H

#include "plugin/diag/hang.h"

struct anvil_queues;

/* Collective. Sets communicator->tier. */
int anvil_queues_create(struct anvil_comm_state *comm, bool for_kernels, struct anvil_queues **out);
/* Accepts null. */
void anvil_queues_destroy(struct anvil_queues *queues);

/* Fills [peer * channels + channel] of a zeroed array with the rings that kernels produce into. */
void anvil_queues_describe(const struct anvil_queues *queues, struct anvil_ring *rings);

/* Waits for what kernels have published. A ring that makes no progress for the timeout fails the communicator. */
void anvil_queues_drain(struct anvil_queues *queues);
/*
 * Only the monitor calls these two. The first is one look, `tick` after the last. If a ring has stalled, it fails the
 * communicator and returns true; the second then ends that ring's work and its producers' waits.
 */
bool anvil_queues_watch(struct anvil_queues *queues, uint64_t tick);
void anvil_queues_fail_stalled(struct anvil_queues *queues);

/* The hang report's lines on the rings that kernels produce into. */
void anvil_queues_report(const struct anvil_queues *queues, struct anvil_hang *hang);

#endif
