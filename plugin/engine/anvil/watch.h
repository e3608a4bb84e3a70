/* What the host learns from a set of contexts, and tells it. One thread at a time calls for one set. */
#ifndef ANVIL_ENGINE_ANVIL_WATCH_H
#define ANVIL_ENGINE_ANVIL_WATCH_H

#include "group.h"

/* Makes a kernel's report the set's error. After any error, the communicator's too, ends the kernels' waits. */
void anvil_contexts_poll(struct anvil_context_group *group);
/* If a stall or a lost peer has failed the set, logs what is unfinished, once. A poll does so before it ends that. */
void anvil_contexts_report_failure(struct anvil_context_group *group);

/*
 * One look, `tick` after the last. A descriptor ring that the device drains fails the set if it stalls for the timeout.
 * Returns whether something else has, for the first time: a wait, or a ring of the proxy engine's. That is no error.
 */
bool anvil_contexts_watch(struct anvil_context_group *group, uint64_t tick);
/* Waits for the descriptor rings that the device drains, and fails the set likewise. */
void anvil_contexts_drain(struct anvil_context_group *group);

/* Logs each context's operations by path. */
void anvil_contexts_log_counts(const struct anvil_context_group *group);

#endif
