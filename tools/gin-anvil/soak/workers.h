/*
 * What the soak's host and kernel share. A worker group is a few blocks on one context, whose callers (threads, waves
 * or blocks) each send bursts to their counterpart on one rank and check those from another.
 */
#ifndef ANVIL_TOOLS_SOAK_WORKERS_H
#define ANVIL_TOOLS_SOAK_WORKERS_H

#include "anvil/device.h"

#define SOAK_THREADS 128
#define SOAK_MAX_BLOCKS 32
#define WORKER_GROUP_PATHS 3

/* A transfer starts 16 to 31 bytes into its slot, and the word on each side of it must not change. */
#define SLOT_MARGIN 48

/* Such a worker group puts only aligned words, and signals once a burst: the pump has a short cut for a backlog of
 * those. */
#define WORDS_ONLY 16

/* A caller's two signals, from twice its number on. */
enum {
	SIGNAL_SENT,
	SIGNAL_CHECKED,
	SIGNALS_PER_CALLER,
};

/* What a caller's cells should hold. It is kept between launches, so that no stray signal is ever forgotten. */
struct ledger {
	uint64_t sent[2]; /* by index, and by address */
	uint64_t checked, counted;
};

/* Offsets are in the window. */
struct worker_group {
	/* Copies of one context that send a transfer different ways. */
	const struct anvil_dev_context *paths[WORKER_GROUP_PATHS];
	enum anvil_group group;
	uint32_t burst;		    /* transfers in a round; at most 32 */
	uint32_t max_bytes;	    /* a multiple of 16; WORDS_ONLY is special */
	uint32_t pace;		    /* rounds for each of a launch's */
	uint64_t cells, ledgers;    /* a signal by address and a ledger per caller */
	uint64_t outboxes, inboxes; /* `burst` slots per caller, zero between rounds */
	uint64_t shelf;		    /* one slot that never changes, for gets */
};

enum finding {
	FOUND_NOTHING,
	FOUND_STATUS,
	FOUND_LOST_SIGNAL,
	FOUND_EXTRA_SIGNAL,
	FOUND_EXTRA_COUNT,
	FOUND_WRONG_PUT,
	FOUND_WRONG_GET,
};

/* In host memory. `finding` is stored last. */
struct soak_report {
	uint32_t finding;
	uint32_t worker_group, caller, peer;
	uint64_t round, offset, found, expected;
	uint32_t finished[SOAK_MAX_BLOCKS]; /* the last launch that each block has ended */
};

/* In device memory. */
struct soak_tally {
	uint64_t operations;
	uint32_t failing;
};

struct soak_launch {
	const struct worker_group *worker_groups;
	const struct anvil_dev_window *window;
	struct soak_tally *tally;
	struct soak_report *report;
	uint32_t number; /* from 1 */
	uint32_t blocks_per_worker_group;
	uint64_t seed, first_round, rounds;
	uint64_t timeout; /* after which a signal is lost */
};

#endif
