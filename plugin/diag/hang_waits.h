/* The long waits that a set's kernels have recorded; devicelib/common/awaited.h is their side. */
#ifndef ANVIL_DIAG_HANG_WAITS_H
#define ANVIL_DIAG_HANG_WAITS_H

#include "plugin/diag/hang.h"
#include "plugin/util/wait.h"

/* A copy of each context's state, for the caller to free; or null. */
struct anvil_dev_state *anvil_hang_read_states(struct anvil_hang *hang, const struct anvil_context_group *group);

/*
 * One look at them, which frees the records of those that are over. `watches` has ANVIL_WAIT_RECORDS for each context.
 * A flush is left to its rings' watches.
 */
void anvil_hang_watch_waits(const struct anvil_context_group *group, struct anvil_progress *watches, uint64_t tick);

bool anvil_hang_has_waits(const struct anvil_dev_state *state);
/* A line for each wait of one context. `watches` are as above, or null. */
void anvil_hang_waits(struct anvil_hang *hang, const struct anvil_context_group *group, uint32_t context,
		      const struct anvil_dev_state *state, const struct anvil_progress *watches);

#endif
