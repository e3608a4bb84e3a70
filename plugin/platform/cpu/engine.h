/*
 * A thread that serves copy rings as SDMA hardware does: it watches the doorbell, reads wptr and runs the packets. It
 * serves queue pairs with the pump's code, as a wave of one lane.
 */
#ifndef ANVIL_PLATFORM_CPU_ENGINE_H
#define ANVIL_PLATFORM_CPU_ENGINE_H

#include "devicelib/pump/control.h"

struct anvil_cpu_engine;

struct anvil_cpu_engine_config {
	uint64_t seed;	/* not 0: delay, reorder copies, and move a hardware ring's rptr before its packets have run */
	uint64_t delay; /* nanoseconds before each copy */
};

int anvil_cpu_engine_create(const struct anvil_cpu_engine_config *config, struct anvil_cpu_engine **out);
/* Its rings are detached first. */
void anvil_cpu_engine_destroy(struct anvil_cpu_engine *engine);

/*
 * Serves a ring, which outlives its attachment, from where its rptr stands. It needs slots, size, max_copy, flags,
 * rptr, wptr and doorbell. A bad packet or wptr is logged and stops the ring; control->failed, if there is one, is set.
 */
int anvil_cpu_engine_attach(struct anvil_cpu_engine *engine, const struct anvil_ring *ring);
/* Work that has not run is dropped. */
void anvil_cpu_engine_detach(struct anvil_cpu_engine *engine, const struct anvil_ring *ring);
/* Waits, for at most `timeout`, until the ring's packets that have been fetched have run. */
int anvil_cpu_engine_settle(struct anvil_cpu_engine *engine, const struct anvil_ring *ring, uint64_t timeout);
void anvil_cpu_engine_wake(struct anvil_cpu_engine *engine);

struct anvil_served_queue_pairs;
int anvil_cpu_engine_add_queue_pairs(struct anvil_cpu_engine *engine, const struct anvil_pump_source *sources,
				     size_t count, struct anvil_served_queue_pairs **out);
void anvil_cpu_engine_remove_queue_pairs(struct anvil_cpu_engine *engine, struct anvil_served_queue_pairs *served);

#endif
