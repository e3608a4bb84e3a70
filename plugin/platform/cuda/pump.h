/* The host's side of the pump: the table of rings that it serves, and a watchdog that starts it when one has work. */
#ifndef ANVIL_PLATFORM_CUDA_PUMP_H
#define ANVIL_PLATFORM_CUDA_PUMP_H

#include "devicelib/pump/control.h"
#include "plugin/platform/cuda/device.h"

/* Rings that are served together. It must not move between anvil_pump_take_indices() and anvil_pump_remove(). */
struct anvil_pump_entry {
	/* Device memory that the watchdog can read in one copy with all the others. Null for a host producer's ring. */
	char *produced, *consumed;
	struct anvil_range range;

	struct anvil_pump_source *sources; /* the owner's */
	size_t count;
	bool debugged; /* they need the pump that has the debugging modes */
	struct anvil_pump_entry *next;
};

int anvil_pump_create(struct anvil_cuda_device *cuda, struct anvil_pump **out);
/* After its entries are removed. Accepts null. */
void anvil_pump_destroy(struct anvil_pump *pump);

/* Gives the entry two arrays of `bytes`, a multiple of 8, filled with `pattern`. */
int anvil_pump_take_indices(struct anvil_pump *pump, struct anvil_pump_entry *entry, size_t bytes, uint64_t pattern);
int anvil_pump_add(struct anvil_pump *pump, struct anvil_pump_entry *entry);
/* Waits until the pump is off the rings, or taken for dead. It also gives the indices back, added or not. */
void anvil_pump_remove(struct anvil_pump *pump, struct anvil_pump_entry *entry);

/* Ends the pump's epoch, and so every copy that it has begun. It discards a failed ring's packets from then on. */
void anvil_pump_interrupt(struct anvil_pump *pump);

/* Data path. */
void anvil_pump_wake(struct anvil_pump *pump);

#endif
