#include "plugin/bootstrap/lifeline.h"

#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, anvil_lifeline) held;

static void lock_list(void)
{
	pthread_mutex_lock(&lock);
}

static void unlock_list(void)
{
	pthread_mutex_unlock(&lock);
}

static void drop_locked(struct anvil_lifeline *lifeline)
{
	LIST_REMOVE(lifeline, entry);
	close(lifeline->fd);
	lifeline->fd = -1;
}

static void drop_all_in_child(void)
{
	while (!LIST_EMPTY(&held))
		drop_locked(LIST_FIRST(&held));
	unlock_list();
}

/* The C library forgets these handlers when this library is unloaded. */
static void watch_forks(void)
{
	pthread_atfork(lock_list, unlock_list, drop_all_in_child);
}

void anvil_lifeline_hold(struct anvil_lifeline *lifeline, int fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, watch_forks);
	lock_list();
	lifeline->fd = fd;
	LIST_INSERT_HEAD(&held, lifeline, entry);
	unlock_list();
}

void anvil_lifeline_drop(struct anvil_lifeline *lifeline)
{
	lock_list();
	if (lifeline->fd >= 0)
		drop_locked(lifeline);
	unlock_list();
}
