/* What the host learns from a set of contexts, and tells it. One thread at a time calls for one set. */
#ifndef ANVIL_ENGINE_ANVIL_WATCH_H
#define ANVIL_ENGINE_ANVIL_WATCH_H

#include "plugin/engine/anvil/set.h"

/* Makes a kernel's report the set's error. After any error, the team's too, ends the kernels' waits. */
void anvil_set_poll(struct anvil_set *set);

/* These two are for descriptor rings that the device drains. One that stalls for the timeout fails the set. */
void anvil_set_watch(struct anvil_set *set, uint64_t now);
void anvil_set_drain(struct anvil_set *set);

/* Logs each context's operations by path. */
void anvil_set_log_counts(const struct anvil_set *set);

#endif
