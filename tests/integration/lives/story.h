/* A job's whole life, from a seed: the steps that all ranks take in order, on two communicators, and who leaves when.
 */
#ifndef ANVIL_TESTS_LIVES_STORY_H
#define ANVIL_TESTS_LIVES_STORY_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "include/anvil/coll.h"

#define MAX_RANKS 8
#define COMMS 2
#define MAX_STEPS 24
#define MAX_BLOCK 96

enum act {
	/* These need every rank. */
	COLLECTIVE,
	EXCHANGE,
	BARRIER,
	LATE_WRITE, /* `rank` deregisters a window and reuses its memory, and then the next rank puts there */
	/* These do not. */
	PASS,	       /* each rank puts to the next that is still there, and waits for the one before */
	WRITE_TO_LEFT, /* each puts to `rank`, which has left */
	WAIT_FOR_LEFT, /* each waits for a signal from `rank`, likewise */
	REFUSE_ALL,
	FORK,
	/* Departures of `rank`, from one communicator and then from both. After the first, it is as good as gone. */
	REFUSE_ALONE,
	CLOSE,
	ABORT,
	RETURN,
	DIE,
	ACTS
};

struct step {
	enum act act;
	int comm, rank;
	unsigned present; /* a bit for each rank that has not left the communicator before this step */
	int late_rank;
	unsigned late_us;
	bool suspends; /* as late_rank gets here, the test stops the whole job for a while */

	/* Of a collective. `rank` is the root. */
	enum anvil_collective collective;
	size_t bytes[MAX_RANKS][MAX_RANKS]; /* [from][to] */
	bool nested;		/* its receive buffer has a window of its own, at another offset on each rank */
	bool deregisters_early; /* that window goes while the call is queued */
};

struct story {
	uint64_t seed;
	int nranks, hosts, n_steps;
	const char *setting, *value; /* one more, or null */
	bool sets_timeout;
	bool long_puts; /* which another host reads by rendezvous; a rank that aborts leaves one under way */
	bool staged;	/* the network refuses to register the pool */
	struct step steps[MAX_STEPS];
};

void story_from_seed(uint64_t seed, bool has_network, struct story *story);
void story_print(const struct story *story, FILE *file);
const char *act_name(enum act act);

#endif
