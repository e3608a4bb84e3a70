/* A communicator's mappings of its peers' allocations: one of each, however many windows lie in it. */
#ifndef ANVIL_CORE_MAPPINGS_H
#define ANVIL_CORE_MAPPINGS_H

#include "plugin/platform/platform.h"

struct anvil_mapping;

/* Start from zeros. It needs no destructor once every mapping is released. */
struct anvil_mappings {
	void *tree;
};

/* Stores where this device sees the range that the peer exported. Fails quietly, as the platform's import does. */
int anvil_mapping_acquire(struct anvil_mappings *mappings, struct anvil_device *device, int peer,
			  const struct anvil_import_source *source, struct anvil_mapping **out, uint64_t *address);
void anvil_mapping_release(struct anvil_mappings *mappings, struct anvil_device *device, struct anvil_mapping *mapping);

#endif
