/* The pump on the simulated GPU, with as much of a host as it needs. */
#ifndef ANVIL_TESTS_DEVICE_PUMP_HOST_H
#define ANVIL_TESTS_DEVICE_PUMP_HOST_H

#include "devicelib/pump/control.h"
#include "simulator.h"
#include "traffic.h"

#define PUMP_MAX_SOURCES 256

/* Near enough to the end of both 32 and 64 bits that every run wraps. */
#define NEAR_WRAP(distance) (0 - (uint64_t)(distance))

struct pump_host {
	struct anvil_pump_control control;
	struct anvil_pump_mailbox mailbox;
	struct anvil_pump_source sources[PUMP_MAX_SOURCES];
	uint64_t answers[PUMP_MAX_SOURCES];
	struct anvil_cpu_grid grid;
	uint64_t idle, lifetime;
	uint64_t block_delay; /* block n gets onto the GPU n times this late */
	bool elastic;	      /* it has one block unless the last was loaded */
	uint32_t launches;
	struct pump_stream {
		struct pump_host *host;
		struct anvil_pump_launch launch;
		struct sim_kernel *kernel;
	} streams[ANVIL_PUMP_MODES];
};

/* It lasts as long as the world, has no sources, and stays until it is stopped. */
struct pump_host *pump_create(struct world *world, uint32_t blocks, uint32_t waves, uint32_t lanes);
/* Adds a rank's copy rings, and its queue pairs if it has them. */
void pump_add_rank(struct pump_host *pump, const struct world_rank *rank);

/* Launches the pump, unless the last launch of that mode is still there. */
void pump_launch(struct pump_host *pump, enum anvil_pump_mode mode);
bool pump_has_work(const struct pump_host *pump);
/* Answers the doorbells, in every mode at once, until the kernel has ended and no work is left. Frees the kernel. */
void pump_watch(struct pump_host *pump, struct sim_kernel *kernel);
/* Waits until every launch has left by itself, and checks that the control block is fit for the next. */
void pump_join(struct pump_host *pump);
void pump_stop(struct pump_host *pump);

/* Makes the traffic that of unchanged kernels. */
struct traffic stock_traffic(struct traffic traffic);

#endif
