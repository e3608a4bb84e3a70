#include "trace_buffer.h"

void anvil_trace_record(struct anvil_trace *trace, const struct anvil_trace_event *event)
{
	pthread_mutex_lock(&trace->lock);
	trace->events[trace->recorded++ % trace->limit] = *event;
	pthread_mutex_unlock(&trace->lock);
}
