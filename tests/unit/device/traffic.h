/*
 * A kernel of random transfers from rank 0 that holds the library to its contract as it goes. Each thread has its own
 * slice of the windows, its own signal and its own counter. The library and the engine are the caller's choice.
 */
#ifndef ANVIL_TESTS_DEVICE_TRAFFIC_H
#define ANVIL_TESTS_DEVICE_TRAFFIC_H

#include "world.h"

#include "devicelib/common/op.h"

struct traffic {
	struct world *world;
	uint64_t seed;
	uint32_t threads; /* in the whole grid; at most WORLD_SIGNALS */
	uint32_t rounds;  /* each ends with a check of all that it sent */
	uint32_t burst;	  /* the most puts in a round */
	/* If set, these stand in for the library's calls. */
	void (*post)(const struct world_rank *self, int peer, struct anvil_request request);
	void (*flush)(const struct world_rank *self, int peer);
};

/* Its argument is a struct traffic. Lanes diverge, so they must not be in lock step. */
void traffic_kernel(const void *argument);

#endif
