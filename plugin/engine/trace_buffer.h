/* A rank's latest operations, which the engines record and plugin/diag writes to the trace's file. */
#ifndef ANVIL_ENGINE_TRACE_BUFFER_H
#define ANVIL_ENGINE_TRACE_BUFFER_H

#include <pthread.h>

#include "abi/trace.h"

struct anvil_trace {
	pthread_mutex_t lock; /* guards the rest */
	uint64_t recorded;
	uint64_t limit;
	struct anvil_trace_event *events; /* number n is at n % limit */
};

/* Any thread. Times are anvil_now()'s. */
void anvil_trace_record(struct anvil_trace *trace, const struct anvil_trace_event *event);

#endif
