/* What the host learns from a context group, and tells it. One thread at a time calls for one group. */
#ifndef ANVIL_ENGINE_ANVIL_WATCH_H
#define ANVIL_ENGINE_ANVIL_WATCH_H

#include "group.h"

/* Makes a kernel's report the group's error. After any error, the communicator's too, ends the kernels' waits. */
void anvil_contexts_poll(struct anvil_context_group *group);
/* If a stall or a lost peer has failed the group, logs what is unfinished, once. A poll does so before it ends that. */
void anvil_contexts_report_failure(struct anvil_context_group *group);

/* A copy of all the producers' indices followed by all the consumers', for the caller to free; or null. */
uint32_t *anvil_contexts_read_indices(const struct anvil_context_group *group);

/* How long each recorded wait, descriptor ring and queue pair has stood still. */
struct anvil_ring_watch {
	bool failure_reported;
	size_t n_waits, n_rings;
	struct anvil_progress *rings; /* one for each index, then for each queue pair; they follow the waits' */
	struct anvil_progress waits[];
};

/* Makes them if they are new. Null without memory. */
struct anvil_ring_watch *anvil_contexts_watches(struct anvil_context_group *group);
/* After that: one poll, `tick` after the last. A queue pair that the device serves fails the group if it stalls. */
void anvil_contexts_watch_rings(struct anvil_context_group *group, uint64_t tick);
void anvil_contexts_watch_queue_pairs(struct anvil_context_group *group, uint64_t tick);
/* Waits for the queue pairs that the device serves, and fails the group likewise. */
void anvil_contexts_drain(struct anvil_context_group *group);
/* Like anvil_queues_recalled(), for those queue pairs. It may be called alongside the others. */
bool anvil_contexts_recalled(const struct anvil_context_group *group, int peer, uint64_t serial);

/* Logs each context's operations by path. */
void anvil_contexts_log_counts(const struct anvil_context_group *group);

#endif
