/*
 * The hang report: what a communicator's kernels wait for, and what is unfinished. Each engine adds its own lines.
 * Nothing stops for it, so it is exact only for what stands still.
 */
#ifndef ANVIL_DIAG_HANG_H
#define ANVIL_DIAG_HANG_H

#include <stdio.h>

#include "format.h"
#include "plugin/engine/comm_state.h"

struct anvil_context_group;

/* Each has its own share of the report, so that a thousand of one do not crowd out another. */
enum anvil_hang_topic {
	ANVIL_HANG_GROUP,
	ANVIL_HANG_WAIT,
	ANVIL_HANG_DESCRIPTOR_RING,
	ANVIL_HANG_COPY_RING,
	ANVIL_HANG_QUEUE,
	ANVIL_HANG_STREAM,
	ANVIL_HANG_FINISHED,
	ANVIL_HANG_CELLS,
	ANVIL_HANG_COUNTS,
	ANVIL_HANG_WINDOW,
	ANVIL_HANG_TOPICS,
};

#define ANVIL_HANG_MAX_IN_LOG 8

struct anvil_hang {
	struct anvil_comm_state *comm;
	const struct anvil_context_group *const *groups;
	size_t n_groups;
	uint32_t most;				/* entries of each topic */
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

/* What follows an error in the log. */
static inline struct anvil_hang anvil_hang_after_error(struct anvil_comm_state *comm)
{
	return (struct anvil_hang){.comm = comm, .most = ANVIL_HANG_MAX_IN_LOG, .brief = true, .cause = &comm->error};
}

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
/* Those fields, for a copy ring at these positions. */
struct anvil_dump_header anvil_hang_copy_ring(const struct anvil_queue *queue, uint64_t published, uint64_t rptr);

/* A line for each window of the user's. */
void anvil_hang_windows(struct anvil_hang *hang);

#endif
