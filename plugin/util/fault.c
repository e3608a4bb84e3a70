#include "plugin/util/fault.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/util/log.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char current[64];
static long passages;

static bool passage_fails(const char *fault, const char *point, int rank)
{
	size_t name_length = strcspn(fault, "@:");
	if (name_length != strlen(point) || strncmp(fault, point, name_length) != 0)
		return false;
	const char *at = strchr(fault, '@');
	if (at && rank != ANVIL_ANY_RANK && strtol(at + 1, NULL, 10) != rank)
		return false;
	const char *colon = strchr(fault, ':');
	return !colon || ++passages == strtol(colon + 1, NULL, 10);
}

bool anvil_fault(const char *point, int rank)
{
	const char *fault = getenv("NCCL_GIN_ANVIL_FAULT");
	if (!fault)
		fault = "";
	pthread_mutex_lock(&lock);
	if (strncmp(fault, current, sizeof(current) - 1) != 0) {
		snprintf(current, sizeof(current), "%s", fault);
		passages = 0;
	}
	bool fails = passage_fails(fault, point, rank);
	pthread_mutex_unlock(&lock);
	if (fails)
		anvil_warn("failing on purpose, as NCCL_GIN_ANVIL_FAULT=%s asks", fault);
	return fails;
}
