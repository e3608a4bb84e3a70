/* How host threads wait: for something that may stall, and for work while they are idle. Times are in nanoseconds. */
#ifndef ANVIL_UTIL_WAIT_H
#define ANVIL_UTIL_WAIT_H

#include <stdatomic.h>

#include "plugin/util/system.h"

#define ANVIL_NO_TIMEOUT UINT64_MAX

/* A wait for a rank that is alive warns after this long, and again whenever it has lasted twice as long. */
#define ANVIL_LATE_WARNING (60 * ANVIL_SECOND)
#define ANVIL_GOES_ON_WAITING \
	"That is no error, and it goes on waiting. Look at that rank with `gin-anvil status`, or set a limit with NCCL_GIN_ANVIL_TIMEOUT."

/*
 * The time since *polled_at, which becomes now. A gap longer than `max_gap` counts as that much only: the rest is time
 * for which this process was suspended, by a scheduler or in a debugger, and nobody else is to blame for it.
 */
uint64_t anvil_awake_since(uint64_t *polled_at, uint64_t max_gap);

/*
 * A wait that gives up once nothing has happened for its timeout:
 *
 *	struct anvil_waiter waiter = anvil_waiter_begin(timeout);
 *	while (!done())
 *		if (!anvil_waiter_pause(&waiter))
 *			return -ETIMEDOUT;
 */
struct anvil_waiter {
	uint64_t timeout; /* may be ANVIL_NO_TIMEOUT */
	uint64_t waited;  /* since the last progress, without the time for which this process was suspended */
	uint64_t polled_at;
};

struct anvil_waiter anvil_waiter_begin(uint64_t timeout);
/* Starts the timeout, and the back-off, afresh. */
void anvil_waiter_progress(struct anvil_waiter *waiter);
/* Yields, or later sleeps. Returns false instead if the timeout had passed before the caller's last poll. */
bool anvil_waiter_pause(struct anvil_waiter *waiter);

/* For a caller that pauses by itself, as in poll(): the most that one pause may last, and the call to follow each. */
uint64_t anvil_waiter_max_pause(const struct anvil_waiter *waiter);
bool anvil_waiter_timed_out(struct anvil_waiter *waiter);

/* The same for one of many things that a thread watches, with one anvil_awake_since() for all. Starts as zeros. */
struct anvil_progress {
	uint64_t mark;
	uint64_t still_for;
	uint64_t reported_at; /* about how long it had stood still when that was last reported; or 0 */
	bool waited;	      /* at the last poll */
};

/* `tick` has passed since the last poll. `mark` is anything that changes with progress. Returns whether it has. */
bool anvil_progress_poll(struct anvil_progress *progress, uint64_t tick, bool waits, uint64_t mark);

/* How long a thread that has found no work for `idle` sleeps before it polls again: 0, to yield, at first. */
uint64_t anvil_backoff_time(uint64_t idle, uint64_t max_sleep);
/* One such pause, of up to 1 ms, for a loop that last found work at `active_at`. */
void anvil_backoff(uint64_t active_at);

/*
 * The same for a thread that polls what kernels store, where a late answer delays the job: it spins through the gaps
 * within a step, and its sleeps stay far shorter.
 */
uint64_t anvil_doorbell_sleep_time(uint64_t idle, uint64_t max_sleep);
/*
 * Lengthens a long sleep in proportion to the pass of polls before it, so that idleness costs the same however much
 * there is to poll. *last_pass is the thread's own, and starts as 0.
 */
uint64_t anvil_sleep_after_pass(uint64_t sleep_time, uint64_t pass, uint64_t *last_pass);

/* A mutex that a polling thread holds nearly all the time, and would take straight back if it did not stand aside. */
struct anvil_poll_lock {
	pthread_mutex_t mutex;
	atomic_uint waiters;
};

#define ANVIL_POLL_LOCK_INITIALIZER {.mutex = PTHREAD_MUTEX_INITIALIZER}

void anvil_poll_lock(struct anvil_poll_lock *lock);
/* For the polling thread: fails if another holds the lock or waits for it. */
bool anvil_poll_trylock(struct anvil_poll_lock *lock);
/* Returns false if the lock was not to be had in that time. */
bool anvil_poll_lock_within(struct anvil_poll_lock *lock, uint64_t timeout);
void anvil_poll_unlock(struct anvil_poll_lock *lock);
/* Unlocks, sleeps or with 0 yields, and locks again after all who wait have had their turn. */
void anvil_poll_pause(struct anvil_poll_lock *lock, uint64_t sleep_time);

/* Returns false if the mutex was not to be had in that time. */
bool anvil_lock_within(pthread_mutex_t *mutex, uint64_t timeout);

#endif
