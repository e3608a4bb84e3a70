/*
 * Watches the doorbells of all GPUs. A kernel's doorbell is a plain store, which wakes nobody, so one thread of the
 * process polls them: without a break while the job is active, and ever more rarely after that.
 *
 * That thread answers by itself, as waking another would take longer than all the rest. An answer may block, so there
 * is a thread for each client, and one of those that sleep takes over the watch.
 */
#ifndef ANVIL_UTIL_DOORBELLS_H
#define ANVIL_UTIL_DOORBELLS_H

#include "plugin/util/wait.h"

/* Its two functions are called one at a time, but by any thread. The rest starts as zeros. */
struct anvil_doorbell_client {
	/* Returns whether an answer is due. It never waits. */
	bool (*poll)(struct anvil_doorbell_client *client, uint64_t now);
	/* Returns whether it could do anything. */
	bool (*answer)(struct anvil_doorbell_client *client);
	uint64_t active_at; /* which `poll` may raise */

	enum {
		ANVIL_DOORBELL_WATCHED,
		ANVIL_DOORBELL_DUE,
		ANVIL_DOORBELL_ANSWERING,
	} state;
	uint64_t poll_at;
	struct anvil_doorbell_client *next;
};

int anvil_doorbells_add(struct anvil_doorbell_client *client);
/* Waits for an answer that has begun, but not for another client's. */
void anvil_doorbells_remove(struct anvil_doorbell_client *client);

/* Data path: a host thread has rung, which spares it the wait for the next poll. */
void anvil_doorbells_wake(void);

/*
 * For one other thread, while it spins anyway: it polls in the watch's place, and wakes a thread for each answer.
 * Returns how long it may sleep. Should it stall, the watch resumes by itself.
 */
uint64_t anvil_doorbells_relieve(uint64_t now);
void anvil_doorbells_resume(void);

#endif
