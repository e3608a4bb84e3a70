#include "plugin/export/own_collectives.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VARIABLE "NCCL_SYM_GIN_KERNELS_ENABLE"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Never freed, as another thread may be reading it. This keeps it reachable after a later setenv(). */
static char **volatile extended;

/* setenv() may free the array that another rank's getenv() is reading, so the array is replaced whole. */
static int extend_environment(char *assignment)
{
	size_t count = 0;
	while (environ && environ[count])
		count++;
	char **copy = calloc(count + 2, sizeof(*copy));
	if (!copy)
		return anvil_fail(-ENOMEM, "no host memory to set " VARIABLE);
	if (count)
		memcpy(copy, environ, count * sizeof(*copy));
	copy[count] = assignment;
	extended = copy;
	/* Pairs with getenv() in other threads, which must find the array filled. */
	__atomic_store_n(&environ, copy, __ATOMIC_RELEASE);
	return 0;
}

int anvil_keep_own_collectives_off_gin(void)
{
	static char off[] = VARIABLE "=0";
	pthread_mutex_lock(&lock);
	int err = getenv(VARIABLE) ? 0 : extend_environment(off);
	pthread_mutex_unlock(&lock);
	return err;
}
