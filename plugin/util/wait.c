#include "plugin/util/wait.h"

#include <sched.h>

#define YIELD_FOR (2 * ANVIL_MS)
/* A sleep is this fraction of the time that has passed idle, and so adds little to it. */
#define SLEEP_RATIO 64
#define MAX_SLEEP ANVIL_MS

#define DOORBELL_SPIN_FOR (35 * ANVIL_MS)
/* A wake-up costs about 10 us. So sleeps keep this length for a while, and then grow with the square of the idle time.
 */
#define DOORBELL_FIRST_SLEEP (50 * ANVIL_US)
#define DOORBELL_GROWS_AFTER (250 * ANVIL_MS)

#define CHEAP_PASS (4 * ANVIL_US)
#define LONG_SLEEP (500 * ANVIL_US)
#define LONGEST_SLEEP (20 * ANVIL_MS)

/* One suspension costs a waiter at most this much, or this share of a short timeout. */
#define MAX_GAP (200 * ANVIL_MS)
#define MIN_POLLS_PER_TIMEOUT 8

uint64_t anvil_awake_since(uint64_t *polled_at, uint64_t max_gap)
{
	uint64_t now = anvil_now(), gap = now - *polled_at;
	*polled_at = now;
	return ANVIL_MIN(gap, max_gap);
}

static uint64_t max_gap(const struct anvil_waiter *waiter)
{
	return ANVIL_MIN(waiter->timeout / MIN_POLLS_PER_TIMEOUT + 1, MAX_GAP);
}

static void pause_for(uint64_t sleep_time)
{
	if (sleep_time)
		anvil_sleep(sleep_time);
	else
		sched_yield();
}

struct anvil_waiter anvil_waiter_begin(uint64_t timeout)
{
	return (struct anvil_waiter){.timeout = timeout, .polled_at = anvil_now()};
}

void anvil_waiter_progress(struct anvil_waiter *waiter)
{
	*waiter = anvil_waiter_begin(waiter->timeout);
}

uint64_t anvil_waiter_max_pause(const struct anvil_waiter *waiter)
{
	return max_gap(waiter) / 2;
}

bool anvil_waiter_timed_out(struct anvil_waiter *waiter)
{
	waiter->waited += anvil_awake_since(&waiter->polled_at, max_gap(waiter));
	return waiter->waited >= waiter->timeout;
}

bool anvil_waiter_pause(struct anvil_waiter *waiter)
{
	if (waiter->waited >= waiter->timeout)
		return false;
	pause_for(anvil_backoff_time(waiter->waited, MAX_SLEEP));
	anvil_waiter_timed_out(waiter);
	return true;
}

bool anvil_progress_poll(struct anvil_progress *progress, uint64_t tick, bool waits, uint64_t mark)
{
	const bool moved = mark != progress->mark;
	if (waits && progress->waited && !moved)
		progress->still_for += tick;
	else
		*progress = (struct anvil_progress){.mark = mark, .waited = waits};
	return moved;
}

uint64_t anvil_backoff_time(uint64_t idle, uint64_t max_sleep)
{
	return idle < YIELD_FOR ? 0 : ANVIL_MIN(idle / SLEEP_RATIO, max_sleep);
}

void anvil_backoff(uint64_t active_at)
{
	pause_for(anvil_backoff_time(anvil_now() - active_at, MAX_SLEEP));
}

uint64_t anvil_doorbell_sleep_time(uint64_t idle, uint64_t max_sleep)
{
	if (idle < DOORBELL_SPIN_FOR)
		return 0;
	uint64_t periods = ANVIL_MIN(idle / DOORBELL_GROWS_AFTER + 1, 100);
	return ANVIL_MIN(DOORBELL_FIRST_SLEEP * periods * periods, max_sleep);
}

uint64_t anvil_sleep_after_pass(uint64_t sleep_time, uint64_t pass, uint64_t *last_pass)
{
	/* The shorter of two, as one may have lost its core. */
	uint64_t usual = ANVIL_MIN(pass, *last_pass);
	*last_pass = pass;
	if (usual <= CHEAP_PASS || sleep_time < LONG_SLEEP)
		return sleep_time;
	return ANVIL_MIN(sleep_time * usual / CHEAP_PASS, LONGEST_SLEEP);
}

void anvil_poll_lock(struct anvil_poll_lock *lock)
{
	if (!pthread_mutex_trylock(&lock->mutex))
		return;
	lock->waiters++;
	pthread_mutex_lock(&lock->mutex);
	lock->waiters--;
}

bool anvil_poll_trylock(struct anvil_poll_lock *lock)
{
	return !lock->waiters && !pthread_mutex_trylock(&lock->mutex);
}

bool anvil_poll_lock_within(struct anvil_poll_lock *lock, uint64_t timeout)
{
	lock->waiters++;
	bool locked = anvil_lock_within(&lock->mutex, timeout);
	lock->waiters--;
	return locked;
}

void anvil_poll_unlock(struct anvil_poll_lock *lock)
{
	pthread_mutex_unlock(&lock->mutex);
}

void anvil_poll_pause(struct anvil_poll_lock *lock, uint64_t sleep_time)
{
	anvil_poll_unlock(lock);
	pause_for(sleep_time);
	while (lock->waiters)
		sched_yield();
	anvil_poll_lock(lock);
}

bool anvil_lock_within(pthread_mutex_t *mutex, uint64_t timeout)
{
	struct anvil_waiter waiter = anvil_waiter_begin(timeout);
	while (pthread_mutex_trylock(mutex))
		if (!anvil_waiter_pause(&waiter))
			return false;
	return true;
}
