/* What the host, the kernels and the peers of a collective share: the sync window, and the kernels' arguments. */
#ifndef ANVIL_COLL_LAYOUT_H
#define ANVIL_COLL_LAYOUT_H

#include "abi/context.h"

/* Ranks compare it at init. It covers this file and the digest of a call. */
#define ANVIL_COLL_PROTOCOL 2

enum anvil_coll_phase {
	ANVIL_COLL_READY,
	ANVIL_COLL_COMPLETE,
	ANVIL_COLL_PHASES,
};

/*
 * Of a scatter or a gather: digests of where the small buffers are. Only the root knows whether the call is in place,
 * so only the root checks them. All zero for other calls.
 */
struct anvil_coll_placement {
	uint32_t root;	      /* plus 1 */
	uint32_t first, step; /* the root has rank 0's and the step to the next; another rank has its own */
};

/* The largest prime that fits beside a sequence number. */
#define ANVIL_COLL_PLACES 16777213u

/* What two ranks add to their call's digest for each other. */
#define anvil_coll_pair_digest(placement, rank, peer)                                                        \
	((rank) + 1 == (placement).root || (peer) + 1 == (placement).root                                    \
		 ? (uint32_t)(((placement).first + (uint64_t)(peer) * (placement).step) % ANVIL_COLL_PLACES) \
		 : 0u)

/* What a stream writes for the watchdog. */
struct anvil_coll_marks {
	uint32_t entered; /* the tag of the last collective that the stream has reached */
	uint32_t left;	  /* eager: the sequence number after the last one that it has finished */
	uint32_t watched; /* captured: set by the watchdog and cleared by each replay, as replays look alike */
	uint32_t placed;  /* the tag of the collective that has this placement */
	struct anvil_coll_placement placement;
};

/*
 * The words of the syncs that streams make. A collective's tag is its sequence number plus its digest shifted left
 * by 8: the low byte tells it from the one before, and the rest from a call with other arguments. The ready sync
 * exchanges the tag, with the pair's digest likewise, and the complete sync the tag plus 1.
 */
struct anvil_coll_slot_set {
	struct anvil_coll_marks marks;
	uint32_t unused[9];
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
	uint64_t ready;	    /* its round << 32 | its digest */
	uint64_t done;	    /* its rounds whose copies have ended; in this rank's own box, those of our blocks */
	uint64_t announced; /* what we have made of our `ready` over there */
	uint64_t unused[5];
};

/* A second window that holds a receive buffer, for a sender that has deregistered the first already. */
struct anvil_coll_spare {
	uint64_t window; /* its serial, or 0 */
	uint64_t shift;	 /* what an offset in the first window gains there */
};

/* Where a peer wants our block, if asked. It comes as plain data, so it lies apart from what the watchdog reads. */
struct anvil_coll_destination {
	uint64_t offset, bytes;
	uint64_t window; /* the serial of the window that the offset is in */
	struct anvil_coll_spare spare;
	uint64_t unused[3];
};

#define ANVIL_COLL_MAX_BLOCKS 32

struct anvil_coll_control {
	struct anvil_coll_slot_set slot_sets[ANVIL_COLL_SLOT_SETS];
	uint32_t departed; /* the ticket of the last eager kernel that has finished */
	uint32_t gave_up;  /* 0, or one more than a rank that has cut a collective short; never cleared */
	uint32_t unused[14];
	uint32_t failed[ANVIL_COLL_MAX_BLOCKS]; /* how a block's threads agree to give up */
	struct anvil_coll_mailbox boxes[];	/* [nranks], and then as many destinations */
};

enum anvil_coll_error_kind {
	ANVIL_COLL_MISMATCH, /* the peer's call has other arguments */
	ANVIL_COLL_BAD_COUNT,
	ANVIL_COLL_NO_WINDOW,
	ANVIL_COLL_ERROR_KINDS,
};

/* In host memory. After an error a kernel waits for `released`, so the error is set before its stream goes on. */
struct anvil_coll_report {
	uint32_t peer_at_fault[ANVIL_COLL_ERROR_KINDS]; /* a rank plus 1 */
	uint32_t released;
	uint32_t waiting; /* set by a wait that has taken long, and cleared by the watchdog */
	uint32_t moved;	  /* set between the pieces of a long copy, and cleared likewise */
};

/* One block of a collective: where it is in the local window, and in the peer's. */
struct anvil_coll_move {
	uint64_t local, remote, bytes;
};

/* The moves between symmetric buffers: that of rank 0, and the step from one rank to the next. */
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
	uint32_t rank, nranks;
	uint32_t blocks;
	uint32_t slice_shift; /* a move is cut into 1 << this slices */
	uint32_t digest;
	struct anvil_coll_placement placement;
	uint32_t ticket;   /* 0 in a graph */
	uint32_t pull;	   /* the moves read the peers' memory */
	uint32_t in_place; /* this rank's own block is where it belongs */
};

struct anvil_coll_even_round {
	struct anvil_coll_round round;
	struct anvil_coll_pattern pattern;
};

/* A kernel's argument has 4 KiB at most, so a call that asks takes a round for each group of so many peers. */
#define ANVIL_COLL_GROUP 64

struct anvil_coll_uneven_round {
	struct anvil_coll_round round;
	const struct anvil_dev_ipc_table *windows;
	uint64_t recv_window; /* the serial of round.remote, which is null if this rank receives nothing */
	struct anvil_coll_spare spare;
	uint32_t first_pair, pairs;
	struct anvil_coll_pair {
		uint64_t send_offset, send_bytes, recv_offset, recv_bytes;
	} pair[ANVIL_COLL_GROUP];
};

#endif
