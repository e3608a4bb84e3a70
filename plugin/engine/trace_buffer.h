/* A rank's latest operations, which the engines record and plugin/diag writes to the trace's file. */
#ifndef ANVIL_ENGINE_TRACE_BUFFER_H
#define ANVIL_ENGINE_TRACE_BUFFER_H

#include <pthread.h>

#include "abi/trace.h"

struct anvil_trace {
	pthread_mutex_t feed_lock; /* taken before `lock` */
	struct anvil_trace_feed *feed;

	pthread_mutex_t lock; /* guards the rest */
	uint64_t recorded, lost;
	uint64_t limit;
	struct anvil_trace_event *events; /* number n is at n % limit */
};

/* Any thread. Times are anvil_now()'s. */
void anvil_trace_record(struct anvil_trace *trace, const struct anvil_trace_event *event);
/* Counts events that were lost before they could be recorded. */
void anvil_trace_count_dropped(struct anvil_trace *trace, uint64_t count);

/* Events that a device keeps. Its owner embeds it. */
struct anvil_trace_feed {
	/*
	 * Records those that are new. It runs before each save, on any thread that meets an error, one call at a time;
	 * so it takes no lock of the engines, and raises no error.
	 */
	void (*collect)(struct anvil_trace_feed *feed, struct anvil_trace *trace);
};

/* Collects from the trace's feed, if it has one. */
void anvil_trace_collect(struct anvil_trace *trace);
/* The same, and then replaces the feed. Accepts a null one. */
void anvil_trace_set_feed(struct anvil_trace *trace, struct anvil_trace_feed *feed);

#endif
