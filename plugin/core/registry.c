#include "plugin/core/registry.h"

#include <pthread.h>
#include <search.h>
#include <stdint.h>

#include "plugin/util/log.h"

#define KINDS (ANVIL_OBJECT_CONTEXT + 1)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *trees[KINDS];

static int compare_addresses(const void *a, const void *b)
{
	return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

int anvil_registry_add(const void *object, enum anvil_object_kind kind)
{
	pthread_mutex_lock(&lock);
	bool added = tsearch(object, &trees[kind], compare_addresses);
	pthread_mutex_unlock(&lock);
	return added ? 0 : anvil_fail(-ENOMEM, "no host memory to list an object");
}

void anvil_registry_remove(const void *object)
{
	pthread_mutex_lock(&lock);
	for (int kind = 0; kind < KINDS; kind++)
		tdelete(object, &trees[kind], compare_addresses);
	pthread_mutex_unlock(&lock);
}

bool anvil_registry_has(const void *object, enum anvil_object_kind kind)
{
	pthread_mutex_lock(&lock);
	bool found = tfind(object, &trees[kind], compare_addresses);
	pthread_mutex_unlock(&lock);
	return found;
}
