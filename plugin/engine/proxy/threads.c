#include "threads.h"

#include <sys/prctl.h>

#include "plugin/util/doorbells.h"
#include "state.h"

#define STAND_BACK_FOR (500 * ANVIL_US)
/* Even then the poller runs a round this often, as the caller's rounds do not look for stalls. */
#define MAX_UNWATCHED (10 * ANVIL_MS)

/* A round of this length would hold up another engine that has had work within that time. */
#define LONG_ROUND (30 * ANVIL_US)
#define RECENTLY ANVIL_MS
/* After a pause the first few rounds are long only for cold caches, and waking a worker would cost more than they. */
#define COLD_ROUNDS 5
#define WORKER_IDLE (200 * ANVIL_US)

#define IDLE_POLL ANVIL_MS
/* A poller that sleeps no longer than this polls the GPUs' doorbells too, so that no second thread spins. */
#define RELIEF_SLEEP (WORKER_IDLE / 4)

/* Held across the poller's start and its join, and taken before `lock`. */
static pthread_mutex_t life = PTHREAD_MUTEX_INITIALIZER;
static pthread_t poller;
/* Guards the list, which changes under both. The poller holds it during a pass, and only tries the engines' locks. */
static struct anvil_poll_lock lock = ANVIL_POLL_LOCK_INITIALIZER;
static struct anvil_proxy *proxies;

static void work_until_idle(struct anvil_proxy *proxy)
{
	anvil_proxy_lock(proxy);
	uint64_t now = anvil_now();
	for (uint64_t worked_at = now; now - worked_at < WORKER_IDLE && !proxy->service.quit;) {
		proxy->service.on_worker = true;
		bool happened = anvil_proxy_serve(proxy, now, ANVIL_SCAN_SOME);
		proxy->service.on_worker = false;
		now = anvil_now();
		worked_at = happened ? now : worked_at;
		anvil_poll_pause(&proxy->lock, 0);
	}
	anvil_proxy_unlock(proxy);
}

static void *run_worker(void *argument)
{
	struct anvil_proxy *proxy = argument;
	struct anvil_proxy_service *service = &proxy->service;
	while (!service->quit) {
		work_until_idle(proxy);
		pthread_mutex_lock(&service->lock);
		service->delegated = false;
		while (!service->delegated && !service->quit)
			pthread_cond_wait(&service->wake, &service->lock);
		pthread_mutex_unlock(&service->lock);
	}
	return NULL;
}

static void set_and_wake(struct anvil_proxy_service *service, atomic_bool *flag)
{
	pthread_mutex_lock(&service->lock);
	*flag = true;
	pthread_cond_signal(&service->wake);
	pthread_mutex_unlock(&service->lock);
}

/* Without a worker the poller goes on alone. */
static void delegate(struct anvil_proxy *proxy)
{
	struct anvil_proxy_service *service = &proxy->service;
	if (service->worker_failed)
		return;
	set_and_wake(service, &service->delegated);
	if (service->has_worker)
		return;
	service->has_worker = !anvil_thread_start(&service->worker, "anvil-worker", run_worker, proxy);
	service->worker_failed = !service->has_worker;
	if (service->worker_failed)
		service->delegated = false;
}

bool anvil_proxy_may_block(struct anvil_proxy *proxy)
{
	struct anvil_proxy_service *service = &proxy->service;
	bool may = service->on_worker || service->worker_failed;
	service->wants_worker = !may;
	return may;
}

static bool holds_up_another(const struct anvil_proxy *proxy, uint64_t now)
{
	for (const struct anvil_proxy *other = proxies; other; other = other->service.next)
		if (other != proxy && !other->service.delegated && now - other->service.worked_at < RECENTLY)
			return true;
	return false;
}

/* Whether a caller is running the engine's rounds, as NCCL's own thread does in hosted mode. */
static bool stands_back(struct anvil_proxy_service *service, uint64_t now)
{
	if (now >= service->stand_back_until && service->helped) {
		service->helped = false;
		service->stand_back_until = now + STAND_BACK_FOR;
	}
	return now < service->stand_back_until;
}

/* Runs a round if one is due, and advances *now. Returns how long the poller may sleep, for all this engine cares. */
static uint64_t visit(struct anvil_proxy *proxy, bool has_slept, uint64_t *now)
{
	struct anvil_proxy_service *service = &proxy->service;
	if (service->delegated) {
		service->worked_at = service->poll_at = *now;
		return WORKER_IDLE / 4;
	}
	bool helped = stands_back(service, *now);
	uint64_t sleep_time = helped ? STAND_BACK_FOR : anvil_doorbell_sleep_time(*now - service->worked_at, IDLE_POLL);
	bool due = helped ? *now >= service->poll_at + MAX_UNWATCHED : has_slept || *now >= service->poll_at;
	if (!due || !anvil_poll_trylock(&proxy->lock))
		return sleep_time;
	uint64_t start = *now;
	bool happened = anvil_proxy_serve(proxy, start, sleep_time ? ANVIL_SCAN_ALL : ANVIL_SCAN_SOME);
	anvil_proxy_unlock(proxy);
	*now = anvil_now();
	if (!happened || helped) {
		if (*now - service->worked_at >= RECENTLY)
			service->long_rounds = 0;
		service->poll_at = *now + sleep_time;
		return sleep_time;
	}
	service->worked_at = service->poll_at = *now;
	if (*now - start >= LONG_ROUND && ++service->long_rounds > COLD_ROUNDS && holds_up_another(proxy, start))
		delegate(proxy);
	return 0;
}

/* Returns the poller's sleep, which the doorbells may shorten. */
static uint64_t mind_doorbells(uint64_t now, uint64_t sleep_time, bool *relieves)
{
	if (*relieves && sleep_time > RELIEF_SLEEP)
		anvil_doorbells_resume();
	*relieves = sleep_time <= RELIEF_SLEEP;
	uint64_t allowed = *relieves ? anvil_doorbells_relieve(now) : sleep_time;
	return ANVIL_MIN(sleep_time, allowed);
}

static void *run_poller(void *unused)
{
	/* The default of 50 us would double the shortest sleeps. */
	prctl(PR_SET_TIMERSLACK, ANVIL_US);
	uint64_t sleep_time = 0, last_pass = 0;
	bool relieves = false;
	anvil_poll_lock(&lock);
	while (proxies) {
		bool has_slept = sleep_time;
		uint64_t start = anvil_now(), now = start;
		sleep_time = IDLE_POLL;
		for (struct anvil_proxy *proxy = proxies; proxy; proxy = proxy->service.next) {
			uint64_t allowed = visit(proxy, has_slept, &now);
			sleep_time = ANVIL_MIN(sleep_time, allowed);
			if (proxy->service.wants_worker && atomic_exchange(&proxy->service.wants_worker, false))
				delegate(proxy);
		}
		sleep_time = anvil_sleep_after_pass(sleep_time, now - start, &last_pass);
		sleep_time = mind_doorbells(now, sleep_time, &relieves);
		anvil_poll_pause(&lock, sleep_time);
	}
	if (relieves)
		anvil_doorbells_resume();
	anvil_poll_unlock(&lock);
	return unused;
}

int anvil_proxy_threads_add(struct anvil_proxy *proxy)
{
	pthread_mutex_init(&proxy->service.lock, NULL);
	pthread_cond_init(&proxy->service.wake, NULL);
	pthread_mutex_lock(&life);
	anvil_poll_lock(&lock);
	int err = proxies ? 0 : anvil_thread_start(&poller, "anvil-proxy", run_poller, NULL);
	if (!err) {
		proxy->service.next = proxies;
		proxies = proxy;
	}
	anvil_poll_unlock(&lock);
	pthread_mutex_unlock(&life);
	return err;
}

void anvil_proxy_threads_remove(struct anvil_proxy *proxy)
{
	pthread_mutex_lock(&life);
	anvil_poll_lock(&lock);
	struct anvil_proxy **at = &proxies;
	while (*at != proxy)
		at = &(*at)->service.next;
	*at = proxy->service.next;
	anvil_poll_unlock(&lock);
	if (!proxies)
		pthread_join(poller, NULL);
	pthread_mutex_unlock(&life);

	set_and_wake(&proxy->service, &proxy->service.quit);
	if (proxy->service.has_worker)
		pthread_join(proxy->service.worker, NULL);
}
