/* The anvil engine: all that a communicator's kernels need to start operations themselves. */
#ifndef ANVIL_ENGINE_ANVIL_ENGINE_H
#define ANVIL_ENGINE_ANVIL_ENGINE_H

#include "plugin/engine/anvil/queues.h"
#include "plugin/engine/anvil/tables.h"

/* What a device handle points to, for the host's stock kernels. */
enum anvil_view {
	ANVIL_VIEW_NONE, /* our own contexts */
	ANVIL_VIEW_PROXY,
	ANVIL_VIEW_GDAKI,
};

struct anvil_engine {
	struct anvil_comm_state *comm;
	struct anvil_queues *queues;
	struct anvil_tables *tables;   /* null in hosted mode, where kernels use nothing of ours */
	struct anvil_heap_range rings; /* what contexts point to as their queues */
	uint32_t threshold, threshold_per_thread, threshold_without_pump;
	/* A debugging mode is on. All that is queued then goes to the proxy engine, by window and offset. */
	bool debugged;
	bool needs_proxy;
	bool needs_mappings; /* nothing but the pump serves its kernels' puts to mapped peers */
	/* The CPU engine serves queue pairs within the process, and so takes even memory that cannot be shared. */
	bool maps_by_address;
};

static inline bool anvil_engine_wants_rings(const struct anvil_engine *engine)
{
	return engine->comm->tier == ANVIL_TIER_KERNEL_RINGS && !engine->debugged;
}

/* Collective. After a failure too, the engine is closed by anvil_engine_close(). */
int anvil_engine_open(struct anvil_engine *engine, struct anvil_comm_state *comm, bool hosted, enum anvil_view view);
void anvil_engine_close(struct anvil_engine *engine);

#endif
