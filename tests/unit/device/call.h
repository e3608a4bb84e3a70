/* A call of the device library on a thread of its own, so that a test can see it wait; and the CPU engine. */
#ifndef ANVIL_TESTS_DEVICE_CALL_H
#define ANVIL_TESTS_DEVICE_CALL_H

#include <pthread.h>

#include "plugin/platform/cpu/engine.h"
#include "world.h"

struct call {
	int (*run)(struct world_rank *self);
	struct world_rank *self;
	pthread_t thread;
	int status;
	bool done;
};

struct call *call_start(int (*run)(struct world_rank *self), struct world_rank *self);
/* Gives the call some time, and says whether it is still under way. */
bool call_waits(struct call *call);
/* Returns what the call returned, and frees it. */
int call_finish(struct call *call);

/* Calls that many tests make. The signals are strong increments of peer 1's signal 0. */
int call_flush(struct world_rank *self);
int call_signal(struct world_rank *self);
int call_wait_for_signal(struct world_rank *self);

/* Rank 0 and its peer 1. A ring stands still until it is served. */
struct pair {
	struct world *world;
	struct world_rank *self, *peer;
	struct anvil_cpu_engine *engine;
	uint64_t served; /* a bit per queue */
};

#define ALL_QUEUES UINT64_MAX

/* A seed makes the engine delay and reorder. The rings have doorbells. */
struct pair pair_create(struct world_config config, uint64_t seed);
/* Serves these of rank 0's queues, and no others. */
void pair_serve(struct pair *pair, uint64_t queues);
void pair_destroy(struct pair *pair);

#endif
