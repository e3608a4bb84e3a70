/*
 * The hang report: what a communicator's kernels wait for, and what is unfinished.
 * Nothing stops for it, so it is exact only for what stands still.
 */
#ifndef ANVIL_DIAG_HANG_H
#define ANVIL_DIAG_HANG_H

#include <stdio.h>

#include "format.h"
#include "plugin/engine/anvil/watch.h"
#include "plugin/engine/proxy/snapshot.h"

/* Each has its own share of the report, so that a thousand of one do not crowd out another. */
enum anvil_hang_topic {
	ANVIL_HANG_GROUP,
	ANVIL_HANG_WAIT,
	ANVIL_HANG_DESCRIPTOR_RING,
	ANVIL_HANG_QUEUE_PAIR,
	ANVIL_HANG_COPY_RING,
	ANVIL_HANG_QUEUE,
	ANVIL_HANG_STREAM,
	ANVIL_HANG_FINISHED,
	ANVIL_HANG_CELLS,
	ANVIL_HANG_COUNTS,
	ANVIL_HANG_WINDOW,
	ANVIL_HANG_TOPICS,
};

struct anvil_hang {
	struct anvil_comm_state *comm;
	const struct anvil_context_group *const *groups;
	size_t n_groups;
	uint32_t max_entries;			/* entries of each topic */
	bool brief;				/* only what is unfinished */
	const struct anvil_sticky_error *cause; /* of a brief report */
	FILE *text;				/* null: the log, as warnings */
	FILE *dumps;				/* if set, gets the rings, one after another */
	uint32_t communicator;

	/* Start as zero. */
	uint64_t entries[ANVIL_HANG_TOPICS];
	uint64_t cell_bytes_read;
	uint64_t rings_dumped, bytes_dumped, rings_not_dumped;
	bool blind; /* the device could not be read */
};

/* hang.c */

void anvil_hang_line(const struct anvil_hang *hang, const char *format, ...) ANVIL_PRINTF(2);
/* Counts an entry. Returns whether it is to be written. */
bool anvil_hang_admit(struct anvil_hang *hang, enum anvil_hang_topic topic);
/* Says what was left out. After an error it ends with that, as ncclGetLastError() returns the last warning. */
void anvil_hang_finish(const struct anvil_hang *hang);

/* Reads memory that kernels and engines may be writing. After one failure it tries no more. */
bool anvil_hang_read(struct anvil_hang *hang, void *dst, const void *src, size_t size);
/* Reads the word at `address`, and names it, if it is in a window of this rank. */
bool anvil_hang_read_in_window(struct anvil_hang *hang, uint64_t address, uint64_t *value, struct anvil_text *name);

/* These two take the ring's kind, peer, set, index, slots, first slot and counts from `ring`. */
void anvil_hang_oldest(struct anvil_hang *hang, const struct anvil_dump_header *ring, const void *slots);
void anvil_hang_dump(struct anvil_hang *hang, const struct anvil_dump_header *ring, const void *slots);
/* A line for each window of the user's. */
void anvil_hang_windows(struct anvil_hang *hang);

/* hang_contexts.c: the descriptor rings, signals and counters of all hang->groups, and their waits. */
void anvil_hang_contexts(struct anvil_hang *hang);

/* hang_waits.c: the long waits that kernels have recorded; devicelib/common/awaited.h is their side. */

/* A copy of each context's state, for the caller to free; or null. */
struct anvil_dev_state *anvil_hang_read_states(struct anvil_hang *hang, const struct anvil_context_group *group);
bool anvil_hang_has_waits(const struct anvil_dev_state *state);
/* A line for each wait of one context. */
void anvil_hang_waits(struct anvil_hang *hang, const struct anvil_context_group *group, uint32_t context,
		      const struct anvil_dev_state *state);
/*
 * One poll of a group's waits and rings, `tick` after the last. Returns for how long a wait, or a ring of the proxy
 * engine's, has stalled, if a report of that is due; or 0. That is no error.
 */
uint64_t anvil_hang_watch(struct anvil_context_group *group, uint64_t tick);

/* hang_queues.c */

void anvil_hang_copy_ring(struct anvil_hang *hang, const struct anvil_held_queue *held);
/* Those that kernels produce into. */
void anvil_hang_copy_rings(struct anvil_hang *hang, const struct anvil_queues *queues);
void anvil_hang_proxy(struct anvil_hang *hang, const struct anvil_proxy_snapshot *snapshot);

#endif
