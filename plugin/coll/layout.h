/* What the host, the kernels and the peers of a collective share: the sync window, and the kernels' arguments. */
#ifndef ANVIL_COLL_LAYOUT_H
#define ANVIL_COLL_LAYOUT_H

#include "abi/context.h"

/* Ranks compare it at init. It covers this file and the digest of a call. */
#define ANVIL_COLL_PROTOCOL 1

enum anvil_coll_phase {
	ANVIL_COLL_READY,
	ANVIL_COLL_COMPLETE,
	ANVIL_COLL_PHASES,
};

/*
 * The words of the syncs that streams make. A collective's tag is its sequence number plus its digest shifted left
 * by 8: the low byte tells it from the one before, and the rest from a call with other arguments. The ready sync
 * exchanges the tag, and the complete sync the tag plus 1.
 */
struct anvil_coll_slot_set {
	uint32_t entered; /* the tag of the last collective that the stream has reached */
	uint32_t left;	  /* eager: the last tag of the last one that it has finished */
	uint32_t watched; /* captured: set by the watchdog and cleared by each replay, as replays look alike */
	uint32_t unused[13];
	uint32_t slots[ANVIL_COLL_PHASES][ANVIL_MAX_MAPPED_RANKS]; /* by the rank that writes */
};

/* A graph cannot count, so it uses a slot set of its own, with one sequence number, and clears the slots behind it. */
enum anvil_coll_slot_set_kind {
	ANVIL_COLL_EAGER,
	ANVIL_COLL_CAPTURED,
	ANVIL_COLL_SLOT_SETS,
};
#define ANVIL_COLL_CAPTURED_SEQUENCE 1u
#define ANVIL_COLL_DIGEST_SHIFT 8

/* However many blocks share a part of a round, their increments add up to 1 << this. */
#define ANVIL_COLL_ROUND_SHIFT 16

/* What kernels keep about one peer. Rounds are counted on the device, so a replay is just one more. */
struct anvil_coll_mailbox {
	uint64_t ready;		/* its round << 32 | its digest */
	uint64_t done;		/* its rounds whose copies have ended; in this rank's own box, those of our blocks */
	uint64_t offset, bytes; /* all-to-all-v: where in its window it wants our block, and how much */
	uint64_t announced;	/* what we have made of our `ready` over there */
	uint64_t unused[3];
};

#define ANVIL_COLL_MAX_BLOCKS 32

struct anvil_coll_control {
	struct anvil_coll_slot_set slot_sets[ANVIL_COLL_SLOT_SETS];
	uint32_t departed; /* the ticket of the last eager kernel that has finished */
	uint32_t gave_up;  /* 0, or one more than a peer whose stream no longer waits for this rank; never cleared */
	uint32_t unused[14];
	uint32_t failed[ANVIL_COLL_MAX_BLOCKS]; /* how a block's threads agree to give up */
	struct anvil_coll_mailbox boxes[];	/* [nranks] */
};

enum anvil_coll_error_kind {
	ANVIL_COLL_MISMATCH, /* the peer's call has other arguments */
	ANVIL_COLL_BAD_COUNT,
	ANVIL_COLL_ABSENT,
	ANVIL_COLL_UNFINISHED,
	ANVIL_COLL_ERROR_KINDS,
};

/* In host memory. A kernel that complains waits for `released`, so the error is set before its stream goes on. */
struct anvil_coll_report {
	uint32_t peer_at_fault[ANVIL_COLL_ERROR_KINDS]; /* a rank plus 1 */
	uint32_t released;
};

/* One block of a collective: where it is in the local window, and in the peer's. */
struct anvil_coll_move {
	uint64_t local, remote, bytes;
};

/* The moves of all but all-to-all-v: that of rank 0, and the step from one rank to the next. */
struct anvil_coll_pattern {
	struct anvil_coll_move first;
	uint64_t local_stride, remote_stride;
};

#define ANVIL_COLL_DIRECT_THREADS 512
#define ANVIL_COLL_ROUTED_THREADS 256

struct anvil_coll_round {
	struct anvil_coll_control *control;
	struct anvil_coll_report *report;
	const struct anvil_dev_window *sync, *local, *remote;
	const struct anvil_dev_context *context; /* routed kernels only */
	uint64_t timeout;
	uint32_t rank, nranks;
	uint32_t blocks;
	uint32_t slice_shift; /* a move is cut into 1 << this slices */
	uint32_t digest;
	uint32_t ticket;   /* 0 in a graph */
	uint32_t pull;	   /* the moves read the peers' memory */
	uint32_t in_place; /* this rank's own block is where it belongs */
};

struct anvil_coll_even_round {
	struct anvil_coll_round round;
	struct anvil_coll_pattern pattern;
};

/* A kernel's argument has 4 KiB at most, so all-to-all-v takes a round for each group of so many peers. */
#define ANVIL_COLL_GROUP 64

struct anvil_coll_uneven_round {
	struct anvil_coll_round round;
	uint32_t first_pair, pairs;
	struct anvil_coll_pair {
		uint64_t send_offset, send_bytes, recv_offset, recv_bytes;
	} pair[ANVIL_COLL_GROUP];
};

#endif
