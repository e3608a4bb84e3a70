/* What the monitor does when a rank leaves: it tells the others of this one, and ends the waits that need another. */
#ifndef ANVIL_DIAG_DEPARTURES_H
#define ANVIL_DIAG_DEPARTURES_H

#include "plugin/diag/monitor.h"

/*
 * Spreads an error of this rank's own, and makes a peer's death or failure this rank's error. Returns whether a peer
 * has closed or aborted instead, which is none.
 */
bool anvil_departures_hear(struct anvil_watched *comm);
/* After anvil_hang_watch(), with comm->lock: fails each context group that waits in vain for such a peer. */
void anvil_departures_end_waits(struct anvil_watched *comm, bool stuck_in_another);
/*
 * Whether this rank is stuck in `other`, where only ranks that are left in `comm` could free it. One of them must be
 * stuck in `comm` instead, or `other` is about to end that wait by itself, and the rank will go on.
 */
bool anvil_departures_holds(const struct anvil_watched *other, const struct anvil_watched *comm);

/* How many barriers the kernels have entered: on one group, and with comm->lock on all that there ever were. */
uint64_t anvil_group_barriers(const struct anvil_context_group *group);
uint64_t anvil_comm_barriers(const struct anvil_watched *comm);

#endif
