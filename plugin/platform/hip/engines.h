/* Which SDMA engine a queue goes on. */
#ifndef ANVIL_PLATFORM_HIP_ENGINES_H
#define ANVIL_PLATFORM_HIP_ENGINES_H

#include "plugin/platform/hip/hip.h"

struct anvil_sdma_place {
	struct anvil_kfd_route route;
	unsigned channel, priority;
	bool host_producer;

	/* Results. */
	uint32_t id;
	char engine[32]; /* for people */
};

/* Starts a queue on the ring, where its producers' doorbell reaches it. Fails quietly. */
int anvil_sdma_start(struct anvil_hip_device *hip, struct anvil_sdma_place *place, struct anvil_ring *ring);

#endif
