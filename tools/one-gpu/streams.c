/* Which streams belong to which ordinal, and waits that cover only one ordinal's. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "shim.h"

#define STREAM_NON_BLOCKING 1u
#define EVENT_DISABLE_TIMING 2u

int cudaStreamCreate(void **stream);
int cudaStreamCreateWithFlags(void **stream, unsigned flags);
int cudaStreamCreateWithPriority(void **stream, unsigned flags, int priority);
int cudaStreamDestroy(void *stream);
int cudaDeviceSynchronize(void);
int cudaEventCreateWithFlags(void **event, unsigned flags);
int cudaEventDestroy(void *event);

struct stream {
	struct stream *next;
	void *handle;
	int ordinal;
	bool was_blocking;
	int visitors;
};

enum selection {
	ALL_STREAMS,
	BLOCKING_STREAMS,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t visit_ended = PTHREAD_COND_INITIALIZER;
static struct stream *streams;

/* A process that is one rank keeps its streams as they are. A thread may make its stream before the others start. */
static unsigned flags_for(unsigned asked)
{
	return has_several_ranks() || gettid() != getpid() ? asked | STREAM_NON_BLOCKING : asked;
}

static int remember(int result, void *const *handle, bool was_blocking)
{
	if (result)
		return result;
	struct stream *stream = malloc(sizeof(*stream));
	if (!stream)
		return ERROR_MEMORY_ALLOCATION;
	pthread_mutex_lock(&lock);
	*stream = (struct stream){streams, *handle, current_ordinal(), .was_blocking = was_blocking};
	streams = stream;
	pthread_mutex_unlock(&lock);
	return 0;
}

static int create(void *caller, void **stream, unsigned asked)
{
	unsigned flags = flags_for(asked);
	return remember(NEXT(caller, cudaStreamCreateWithFlags, stream, flags), stream, flags != asked);
}

int cudaStreamCreate(void **stream)
{
	return create(CALLER, stream, 0);
}

int cudaStreamCreateWithFlags(void **stream, unsigned flags)
{
	return create(CALLER, stream, flags);
}

int cudaStreamCreateWithPriority(void **stream, unsigned flags, int priority)
{
	unsigned given = flags_for(flags);
	return remember(NEXT(CALLER, cudaStreamCreateWithPriority, stream, given, priority), stream, given != flags);
}

static struct stream **link_to(const void *handle)
{
	struct stream **link = &streams;
	while (*link && (*link)->handle != handle)
		link = &(*link)->next;
	return link;
}

int cudaStreamDestroy(void *stream)
{
	pthread_mutex_lock(&lock);
	struct stream **link, *known;
	while ((known = *(link = link_to(stream))) && known->visitors)
		pthread_cond_wait(&visit_ended, &lock);
	if (known)
		*link = known->next;
	pthread_mutex_unlock(&lock);
	free(known);
	return NEXT(CALLER, cudaStreamDestroy, stream);
}

bool other_ranks_have_streams(void)
{
	pthread_mutex_lock(&lock);
	const struct stream *stream = streams;
	while (stream && stream->ordinal == current_ordinal())
		stream = stream->next;
	pthread_mutex_unlock(&lock);
	return stream;
}

static int visit_own(void *caller, enum selection selection, int (*visit)(void *caller, void *stream))
{
	int result = 0;
	pthread_mutex_lock(&lock);
	for (struct stream *stream = streams; stream && !result; stream = stream->next) {
		if (stream->ordinal != current_ordinal() || (selection == BLOCKING_STREAMS && !stream->was_blocking))
			continue;
		stream->visitors++;
		pthread_mutex_unlock(&lock);
		result = visit(caller, stream->handle);
		pthread_mutex_lock(&lock);
		stream->visitors--;
		pthread_cond_broadcast(&visit_ended);
	}
	pthread_mutex_unlock(&lock);
	return result;
}

static int await(void *caller, void *stream)
{
	return NEXT(caller, cudaStreamSynchronize, stream);
}

static int order(void *caller, void *earlier, void *later)
{
	void *event;
	int result = NEXT(caller, cudaEventCreateWithFlags, &event, EVENT_DISABLE_TIMING);
	if (result)
		return result;
	result = NEXT(caller, cudaEventRecord, event, earlier);
	if (!result)
		result = NEXT(caller, cudaStreamWaitEvent, later, event, 0);
	NEXT(caller, cudaEventDestroy, event);
	return result;
}

static int order_null_stream_after(void *caller, void *stream)
{
	return order(caller, stream, NULL);
}

static int order_after_null_stream(void *caller, void *stream)
{
	return order(caller, NULL, stream);
}

int await_blocking_streams(void *caller)
{
	return visit_own(caller, BLOCKING_STREAMS, await);
}

int order_null_stream_after_blocking(void *caller)
{
	return visit_own(caller, BLOCKING_STREAMS, order_null_stream_after);
}

int order_blocking_after_null_stream(void *caller)
{
	return visit_own(caller, BLOCKING_STREAMS, order_after_null_stream);
}

int await_own_streams(void *caller)
{
	int result = await(caller, NULL);
	return result ? result : visit_own(caller, ALL_STREAMS, await);
}

int cudaDeviceSynchronize(void)
{
	return await_own_streams(CALLER);
}

int cudaStreamSynchronize(void *stream)
{
	int result = is_null_stream(stream) ? await_blocking_streams(CALLER) : 0;
	return result ? result : await(CALLER, stream);
}
