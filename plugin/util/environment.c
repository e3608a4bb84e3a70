#include "plugin/util/environment.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/util/log.h"

/* Never freed, as another thread may be reading it. The assignment follows the variables. */
struct environment {
	struct environment *previous;
	char *variables[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Keeps them all reachable after a later setenv(). */
static struct environment *volatile latest;

/* setenv() may free the array that another rank's getenv() is reading, so the array is replaced whole. */
static int extend(const char *name, const char *value)
{
	size_t count = 0, bytes = strlen(name) + strlen(value) + sizeof("=");
	while (environ && environ[count])
		count++;
	struct environment *copy = calloc(1, sizeof(*copy) + (count + 2) * sizeof(char *) + bytes);
	if (!copy)
		return anvil_fail(-ENOMEM, "no host memory to set %s", name);
	if (count)
		memcpy(copy->variables, environ, count * sizeof(char *));
	copy->variables[count] = (char *)&copy->variables[count + 2];
	snprintf(copy->variables[count], bytes, "%s=%s", name, value);
	copy->previous = latest;
	latest = copy;
	/* Pairs with getenv() in other threads, which must find the array filled. */
	__atomic_store_n(&environ, copy->variables, __ATOMIC_RELEASE);
	return 0;
}

int anvil_environment_default(const char *name, const char *value)
{
	pthread_mutex_lock(&lock);
	int err = getenv(name) ? 0 : extend(name, value);
	pthread_mutex_unlock(&lock);
	return err;
}

int anvil_environment_default_during(const char *name, const char *value, int (*call)(void *arg), void *arg)
{
	pthread_mutex_lock(&lock);
	const bool ours = !getenv(name);
	int err = ours ? extend(name, value) : 0;
	if (!err)
		err = call(arg);
	/* It frees nothing, and moves only what follows the variable, which is the last. */
	if (ours)
		unsetenv(name);
	pthread_mutex_unlock(&lock);
	return err;
}
