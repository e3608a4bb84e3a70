/* The objects that are alive. NCCL tears down in any order, and has passed pointers that were never ours. */
#ifndef ANVIL_CORE_REGISTRY_H
#define ANVIL_CORE_REGISTRY_H

#include <stdbool.h>

enum anvil_object_kind {
	ANVIL_OBJECT_WINDOW,
	ANVIL_OBJECT_CONTEXT,
};

int anvil_registry_add(const void *object, enum anvil_object_kind kind);
/* Accepts one that was never added. */
void anvil_registry_remove(const void *object);
bool anvil_registry_has(const void *object, enum anvil_object_kind kind);

#endif
