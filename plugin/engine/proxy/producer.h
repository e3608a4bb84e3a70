/*
 * Copies and adds between any memory that this rank reaches: by the CPU where it can, else by packets in a copy ring.
 * Nothing here waits for the ring, or makes a driver call that could block behind the kernel that is waiting for us.
 *
 * Packets are numbered from 1. A call that queues one stores its number in *goal, and has taken effect once `done`
 * reaches that; what the CPU does has taken effect on return. An add follows all earlier packets' copies, but
 * for those to memory that only the CPU reaches: they go through staging, and end after the ring has passed them.
 */
#ifndef ANVIL_ENGINE_PROXY_PRODUCER_H
#define ANVIL_ENGINE_PROXY_PRODUCER_H

#include "bypass.h"
#include "plugin/util/wait.h"

/* The most that is staged, read by a peer or copied by the CPU in one step. */
#define ANVIL_CHUNK_BYTES (1U << 20)
#define ANVIL_STAGING_SEGMENTS 9 /* a link's rendezvous, and one to spare */
#define ANVIL_STAGING_BYTES ((size_t)ANVIL_STAGING_SEGMENTS * ANVIL_CHUNK_BYTES)

/* A fixed pool of host memory that both the CPU and the copy rings reach. */
struct anvil_staging {
	char *base;
	unsigned current; /* the segment that is being handed out */
	size_t used;	  /* of that one */
	unsigned busy;	  /* segments that have takers */
	unsigned takers[ANVIL_STAGING_SEGMENTS];
};

/* Up to a chunk. Null if there is no room now. */
char *anvil_staging_take(struct anvil_staging *staging, size_t bytes);
/* In any order. */
void anvil_staging_give(struct anvil_staging *staging, const char *taken);

/* A link that holds some must then wait: it keeps what it has while its peer is stopped, and others need the rest. */
static inline bool anvil_staging_is_scarce(const struct anvil_staging *staging)
{
	return staging->busy >= ANVIL_STAGING_SEGMENTS - 1;
}

#define ANVIL_BATCH_PACKETS 128
#define ANVIL_BATCHES 16
#define ANVIL_COMPLETIONS 512

struct anvil_memory {
	char *address;
	struct anvil_reach reach;
};

struct anvil_producer {
	struct anvil_queue *queue;
	struct anvil_staging *staging;
	uint32_t *marks;	     /* host memory in which a hardware ring stores the number of each batch */
	struct anvil_bypass *bypass; /* or null */
	uint64_t last_shared_add;    /* the latest packet that adds where others may too */
	bool failed;

	uint64_t posted, submitted, done;
	struct anvil_sdma_slot packets[ANVIL_BATCH_PACKETS + 1]; /* posted but not submitted, and room for a mark */

	uint64_t batches_submitted, batches_done;
	uint64_t gather_until;
	struct anvil_batch {
		uint64_t last_packet;
		uint64_t end; /* in the ring */
	} batches[ANVIL_BATCHES];

	/* Staging to give back, and first to copy out if `to` is set. */
	uint64_t completions_added, completions_done;
	struct anvil_completion {
		uint64_t packet;
		char *staged, *to;
		size_t bytes;
	} completions[ANVIL_COMPLETIONS];

	struct anvil_progress progress;
	struct anvil_producer *next;
};

/* Starts on the first bytes. Returns how many: all of up to a chunk, or 0 if there is no room now. */
uint64_t anvil_producer_copy(struct anvil_producer *producer, struct anvil_memory to, struct anvil_memory from,
			     uint64_t bytes, uint64_t *goal);
/* Copies from the producer's staging, and gives that back afterwards. False if there is no room now. */
bool anvil_producer_unload(struct anvil_producer *producer, char *to, char *staged, size_t bytes, uint64_t *goal);
/* With `after_adds` it follows earlier adds too. False if there is no room now. */
bool anvil_producer_add(struct anvil_producer *producer, struct anvil_memory cell, uint64_t operand, bool after_adds,
			uint64_t *goal);

/* Both return whether anything happened. */
bool anvil_producer_submit(struct anvil_producer *producer);
bool anvil_producer_reap(struct anvil_producer *producer);

/* Forgets the packets that the ring has not been given. */
void anvil_producer_cancel(struct anvil_producer *producer);

#endif
