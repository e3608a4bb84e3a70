/* The anvil engine: all that a communicator's kernels need to start operations themselves. */
#ifndef ANVIL_ENGINE_ANVIL_ENGINE_H
#define ANVIL_ENGINE_ANVIL_ENGINE_H

#include "plugin/engine/anvil/journal.h"
#include "plugin/engine/anvil/queues.h"
#include "plugin/engine/anvil/tables.h"

struct anvil_engine {
	struct anvil_comm_state *comm;
	struct anvil_queues *queues;
	struct anvil_tables *tables;   /* null in hosted mode, where kernels use nothing of ours */
	struct anvil_heap_range rings; /* what contexts point to as their queues */
	uint32_t threshold;
	bool pumped; /* the device drains descriptor rings itself, and there is no proxy engine */
	/* A debugging mode is on. Kernels then have no copy rings, as only descriptors name windows and offsets. */
	bool debugged;
	struct anvil_journal journal;
};

static inline bool anvil_engine_wants_rings(const struct anvil_engine *engine)
{
	return engine->comm->tier == ANVIL_TIER_KERNEL_RINGS && !engine->debugged;
}

/* Collective. After a failure too, the engine is closed by anvil_engine_close(). */
int anvil_engine_open(struct anvil_engine *engine, struct anvil_comm_state *comm, bool hosted);
void anvil_engine_close(struct anvil_engine *engine);

#endif
