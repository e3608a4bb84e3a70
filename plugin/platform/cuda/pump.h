/* The host's side of the pump: the table of queues that it serves, and the answer to their doorbells. */
#ifndef ANVIL_PLATFORM_CUDA_PUMP_H
#define ANVIL_PLATFORM_CUDA_PUMP_H

#include "plugin/platform/cuda/device.h"

/* Queues that are served together. It must not move while it is added. */
struct anvil_pump_entry {
	const struct anvil_pump_source *sources;
	size_t count;
	struct anvil_pump_entry *next;
};

int anvil_pump_create(struct anvil_cuda_device *cuda, struct anvil_pump **out);
/* After its entries are removed. Accepts null. */
void anvil_pump_destroy(struct anvil_pump *pump);

int anvil_pump_add(struct anvil_pump *pump, struct anvil_pump_entry *entry);
/* Waits until the pump is off the queues, or taken for dead. Accepts an entry that was not added. */
void anvil_pump_remove(struct anvil_pump *pump, struct anvil_pump_entry *entry);

/* Ends the pump's epoch, and so every copy that it has begun. It discards a failed ring's packets from then on. */
void anvil_pump_interrupt(struct anvil_pump *pump);

/* Calls the pump, although no doorbell has rung. */
void anvil_pump_call(struct anvil_pump *pump);

#endif
