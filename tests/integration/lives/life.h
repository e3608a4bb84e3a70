/* One rank's way through a story, and the model that says which results each of its calls may have. */
#ifndef ANVIL_TESTS_LIVES_LIFE_H
#define ANVIL_TESTS_LIVES_LIFE_H

#include <pthread.h>
#include <stdatomic.h>

#include "story.h"

/* What the ranks and the test share, past the library. */
struct stage {
	pthread_barrier_t meeting;
	char gathered[MAX_RANKS][256];

	_Atomic int step_of[MAX_RANKS];
	_Atomic int suspensions; /* that are asked for */
	/* From when a rank begins to leave a communicator; 0 until then. */
	_Atomic double left_at[COMMS][MAX_RANKS];
	/* A rank has aborted, died or refused a call there, or has begun a call that needs one that has left. */
	atomic_bool harmed[COMMS];
	atomic_bool completed[MAX_STEPS]; /* on some rank */
	_Atomic int late_write[MAX_STEPS];

	double slowest_news[MAX_RANKS]; /* from a departure, or from the call if later, to that call's error */
	unsigned errors_seen[MAX_RANKS];
	char complaints[MAX_RANKS][768];
};

/* In the rank's own process, which it ends. */
_Noreturn void live(const struct story *story, struct stage *stage, int rank);

#endif
