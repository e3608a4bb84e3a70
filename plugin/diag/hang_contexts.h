/* The hang report's lines on sets of contexts: their waits, descriptor rings, signals and counters. */
#ifndef ANVIL_DIAG_HANG_CONTEXTS_H
#define ANVIL_DIAG_HANG_CONTEXTS_H

#include "plugin/diag/hang.h"
#include "plugin/util/wait.h"

/* What a set's `watches` point to, from the first look on. */
struct anvil_ring_watch {
	bool failure_reported;
	struct anvil_progress *rings; /* one for each index; they follow the waits' */
	struct anvil_progress waits[];
};

/* A copy of all the producers' indices followed by all the consumers', for the caller to free; or null. */
uint32_t *anvil_hang_read_indices(struct anvil_hang *hang, const struct anvil_context_group *group);

/* For all of hang->groups. */
void anvil_hang_contexts(struct anvil_hang *hang);

#endif
