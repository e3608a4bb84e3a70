#include "trace_buffer.h"

void anvil_trace_record(struct anvil_trace *trace, const struct anvil_trace_event *event)
{
	pthread_mutex_lock(&trace->lock);
	trace->events[trace->recorded++ % trace->limit] = *event;
	pthread_mutex_unlock(&trace->lock);
}

void anvil_trace_count_dropped(struct anvil_trace *trace, uint64_t count)
{
	pthread_mutex_lock(&trace->lock);
	trace->lost += count;
	pthread_mutex_unlock(&trace->lock);
}

void anvil_trace_collect(struct anvil_trace *trace)
{
	pthread_mutex_lock(&trace->feed_lock);
	if (trace->feed)
		trace->feed->collect(trace->feed, trace);
	pthread_mutex_unlock(&trace->feed_lock);
}

void anvil_trace_set_feed(struct anvil_trace *trace, struct anvil_trace_feed *feed)
{
	anvil_trace_collect(trace);
	pthread_mutex_lock(&trace->feed_lock);
	trace->feed = feed;
	pthread_mutex_unlock(&trace->feed_lock);
}
