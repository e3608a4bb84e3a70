#include "plugin/util/doorbells.h"

#include <sys/prctl.h>

#define MAX_SLEEP (900 * ANVIL_US)
#define RETRY_AFTER (50 * ANVIL_US)
#define RELIEF_LASTS (10 * ANVIL_MS)

/* Held across a thread's retirement, and taken before `lock`. */
static pthread_mutex_t life = PTHREAD_MUTEX_INITIALIZER;
/* Stays set during the polls between two sleeps, or a ring just after its poll would wake nobody. */
static atomic_bool watch_sleeps;

/* Guards what follows, and the clients' states. It is held during a poll, but not during an answer. */
static struct anvil_poll_lock lock = ANVIL_POLL_LOCK_INITIALIZER;
static pthread_cond_t needed = PTHREAD_COND_INITIALIZER, done = PTHREAD_COND_INITIALIZER;
static struct anvil_doorbell_client *clients;
static bool watched; /* a thread has the watch */
static uint64_t relieved_until;
static bool one_too_many;
static pthread_t retired;

static struct anvil_doorbell_client *find(unsigned state)
{
	struct anvil_doorbell_client *client = clients;
	while (client && client->state != state)
		client = client->next;
	return client;
}

/* Returns how long the caller may sleep. */
static uint64_t poll_all(uint64_t now, bool *any_due)
{
	uint64_t sleep_time = MAX_SLEEP;
	for (struct anvil_doorbell_client *client = clients; client; client = client->next) {
		if (client->state != ANVIL_DOORBELL_WATCHED)
			continue;
		if (now >= client->poll_at && client->poll(client, now)) {
			client->state = ANVIL_DOORBELL_DUE;
			*any_due = true;
		}
		uint64_t allowed = anvil_doorbell_sleep_time(now - ANVIL_MIN(client->active_at, now), MAX_SLEEP);
		sleep_time = ANVIL_MIN(sleep_time, allowed);
	}
	return sleep_time;
}

static void keep_watch(void)
{
	uint64_t last_pass = 0;
	watched = true;
	for (bool any_due = false; !one_too_many && !find(ANVIL_DOORBELL_DUE);) {
		uint64_t now = anvil_now();
		if (now < relieved_until) {
			watch_sleeps = false;
			anvil_cond_wait_for(&needed, &lock.mutex, relieved_until - now);
			continue;
		}
		uint64_t sleep_time = poll_all(now, &any_due);
		if (any_due)
			break;
		/* A change is followed by another pass, which finds what has rung before it. */
		if (watch_sleeps != (sleep_time != 0))
			watch_sleeps = sleep_time != 0;
		else if (sleep_time)
			anvil_cond_wait_for(&needed, &lock.mutex,
					    anvil_sleep_after_pass(sleep_time, anvil_now() - now, &last_pass));
		else
			anvil_poll_pause(&lock, 0);
	}
	watch_sleeps = false;
	watched = false;
}

static void answer(struct anvil_doorbell_client *client)
{
	client->state = ANVIL_DOORBELL_ANSWERING;
	if (find(ANVIL_DOORBELL_DUE) || (!watched && find(ANVIL_DOORBELL_WATCHED)))
		pthread_cond_signal(&needed);
	anvil_poll_unlock(&lock);
	bool helped = client->answer(client);
	anvil_poll_lock(&lock);
	if (helped)
		client->active_at = anvil_now();
	else
		client->poll_at = anvil_now() + RETRY_AFTER;
	client->state = ANVIL_DOORBELL_WATCHED;
	pthread_cond_broadcast(&done);
	/* Whoever has the watch may have gone to sleep for the other clients' sake. */
	if (helped && watch_sleeps)
		pthread_cond_broadcast(&needed);
}

static void *run(void *unused)
{
	/* The default of 50 us would be added to each sleep. */
	prctl(PR_SET_TIMERSLACK, ANVIL_US);
	anvil_poll_lock(&lock);
	while (!one_too_many) {
		struct anvil_doorbell_client *due = find(ANVIL_DOORBELL_DUE);
		if (due)
			answer(due);
		else if (watched)
			pthread_cond_wait(&needed, &lock.mutex);
		else
			keep_watch();
	}
	one_too_many = false;
	retired = pthread_self();
	pthread_cond_broadcast(&done);
	pthread_cond_signal(&needed);
	anvil_poll_unlock(&lock);
	return unused;
}

int anvil_doorbells_add(struct anvil_doorbell_client *client)
{
	pthread_t thread;
	anvil_poll_lock(&lock);
	int err = anvil_thread_start(&thread, "anvil-doorbell", run, NULL);
	if (!err) {
		client->next = clients;
		clients = client;
	}
	anvil_poll_unlock(&lock);
	return err;
}

void anvil_doorbells_remove(struct anvil_doorbell_client *client)
{
	anvil_poll_lock(&lock);
	ANVIL_UNLINK(clients, client);
	while (client->state == ANVIL_DOORBELL_ANSWERING)
		pthread_cond_wait(&done, &lock.mutex);
	anvil_poll_unlock(&lock);

	/* Any thread will do, and at least one is in no answer now. */
	pthread_mutex_lock(&life);
	anvil_poll_lock(&lock);
	one_too_many = true;
	pthread_cond_signal(&needed);
	while (one_too_many)
		pthread_cond_wait(&done, &lock.mutex);
	anvil_poll_unlock(&lock);
	pthread_join(retired, NULL);
	pthread_mutex_unlock(&life);
}

void anvil_doorbells_wake(void)
{
	if (!watch_sleeps)
		return;
	/* Once the lock is had, the watch is in its wait. */
	anvil_poll_lock(&lock);
	anvil_poll_unlock(&lock);
	pthread_cond_broadcast(&needed);
}

uint64_t anvil_doorbells_relieve(uint64_t now)
{
	bool any_due = false;
	anvil_poll_lock(&lock);
	relieved_until = now + RELIEF_LASTS;
	uint64_t sleep_time = poll_all(now, &any_due);
	anvil_poll_unlock(&lock);
	if (any_due)
		pthread_cond_signal(&needed);
	return sleep_time;
}

void anvil_doorbells_resume(void)
{
	anvil_poll_lock(&lock);
	relieved_until = 0;
	anvil_poll_unlock(&lock);
	pthread_cond_broadcast(&needed);
}
