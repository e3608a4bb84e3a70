/*
 * HIP's streams and copies. As there, the streams of each priority share a few hardware queues, in which a task waits
 * for those of other streams too. A queue has a thread only while it has work.
 */
#include <stdalign.h>

#include "plugin/platform/stream.h"
#include "tests/amd/fake/driver.h"

#define PRIORITIES 3
#define MAX_HARDWARE_QUEUES 32

struct stream {
	unsigned gpu, tasks;
	struct fake_hardware_queue *queue;
};

struct task {
	fake_task *run;
	unsigned gpu;
	struct stream *stream; /* or null */
	struct task *next;
	alignas(max_align_t) char argument[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static struct gpu {
	struct fake_hardware_queue queues[PRIORITIES][MAX_HARDWARE_QUEUES];
	struct stream null_stream, per_thread; /* all threads share the second */
	unsigned tasks;
} gpus[FAKE_MAX_GPUS];

static struct stream deal_out(int priority)
{
	struct fake_hardware_queue *queues = gpus[fake_current_gpu()].queues[priority + 1], *least = queues;
	for (unsigned i = 0; i < ANVIL_MIN(fake_machine()->hardware_queues, MAX_HARDWARE_QUEUES); i++)
		least = queues[i].streams < least->streams ? &queues[i] : least;
	least->streams++;
	return (struct stream){.gpu = fake_current_gpu(), .queue = least};
}

/* Under the lock. */
static struct stream *stream_of(void *handle)
{
	struct gpu *gpu = &gpus[fake_current_gpu()];
	struct stream *stream = !handle				    ? &gpu->null_stream
				: handle == ANVIL_STREAM_PER_THREAD ? &gpu->per_thread
								    : handle;
	if (!stream->queue)
		*stream = deal_out(0);
	return stream;
}

static void *run_queue(void *argument)
{
	struct fake_hardware_queue *queue = argument;
	pthread_mutex_lock(&lock);
	for (struct task *task; (task = queue->first); free(task)) {
		pthread_mutex_unlock(&lock);
		task->run(task->gpu, task->argument);
		pthread_mutex_lock(&lock);
		queue->first = task->next;
		if (task->stream) {
			task->stream->tasks--;
			gpus[task->gpu].tasks--;
		}
		pthread_cond_broadcast(&progress);
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

/* Under the lock. */
static void add(struct fake_hardware_queue *queue, struct stream *stream, unsigned gpu, fake_task *run,
		const void *argument, size_t bytes)
{
	struct task *task = malloc(sizeof(*task) + bytes);
	REQUIRE(task);
	*task = (struct task){.run = run, .gpu = gpu, .stream = stream};
	memcpy(task->argument, argument, bytes);
	if (queue->first) {
		queue->last->next = task;
	} else {
		pthread_t thread;
		queue->first = task;
		REQUIRE(!pthread_create(&thread, NULL, run_queue, queue) && !pthread_detach(thread));
	}
	queue->last = task;
}

void fake_hardware_queue_add(struct fake_hardware_queue *queue, unsigned gpu, fake_task *run, const void *argument,
			     size_t bytes)
{
	pthread_mutex_lock(&lock);
	add(queue, NULL, gpu, run, argument, bytes);
	pthread_mutex_unlock(&lock);
}

void fake_hardware_queue_drain(const struct fake_hardware_queue *queue)
{
	pthread_mutex_lock(&lock);
	while (queue->first)
		pthread_cond_wait(&progress, &lock);
	pthread_mutex_unlock(&lock);
}

void fake_stream_enqueue(void *handle, fake_task *run, const void *argument, size_t bytes)
{
	pthread_mutex_lock(&lock);
	struct stream *stream = stream_of(handle);
	REQUIRE(stream->gpu == fake_current_gpu());
	stream->tasks++;
	gpus[stream->gpu].tasks++;
	add(stream->queue, stream, stream->gpu, run, argument, bytes);
	pthread_mutex_unlock(&lock);
}

void fake_streams_drain(unsigned gpu)
{
	pthread_mutex_lock(&lock);
	while (gpus[gpu].tasks)
		pthread_cond_wait(&progress, &lock);
	pthread_mutex_unlock(&lock);
}

int hipStreamCreateWithPriority(void **handle, unsigned flags, int priority)
{
	REQUIRE(flags == ANVIL_HIP_STREAM_NON_BLOCKING && priority >= -1 && priority <= 1);
	FAKE_MAY_FAIL();
	struct stream *stream = malloc(sizeof(*stream));
	REQUIRE(stream);
	pthread_mutex_lock(&lock);
	*stream = deal_out(priority);
	pthread_mutex_unlock(&lock);
	*handle = stream;
	fake_counters.objects++;
	return 0;
}

int hipStreamSynchronize(void *handle)
{
	pthread_mutex_lock(&lock);
	while (stream_of(handle)->tasks)
		pthread_cond_wait(&progress, &lock);
	pthread_mutex_unlock(&lock);
	return 0;
}

int hipStreamDestroy(void *handle)
{
	REQUIRE(handle && handle != ANVIL_STREAM_PER_THREAD);
	hipStreamSynchronize(handle);
	pthread_mutex_lock(&lock);
	stream_of(handle)->queue->streams--;
	pthread_mutex_unlock(&lock);
	free(handle);
	fake_counters.objects--;
	return 0;
}

/* HIP takes what it does not know for pageable host memory, and refuses a range that leaves its allocation. */
static bool is_pageable(const void *address, size_t size)
{
	struct fake_range range;
	if (!fake_range_find(address, &range) || range.kind == FAKE_KFD || range.size == FAKE_ENDLESS)
		return true;
	REQUIRE(range.kind < FAKE_DRM && size <= (size_t)(range.address + range.size - (const char *)address));
	return false;
}

struct copy {
	void *dst;
	const void *src;
	size_t size;
};

static void run_copy(unsigned gpu, const void *argument)
{
	(void)gpu;
	const struct copy *copy = argument;
	anvil_host_copy(copy->dst, copy->src, copy->size);
}

int hipMemcpyAsync(void *dst, const void *src, size_t size, int kind, void *stream)
{
	REQUIRE(kind == ANVIL_HIP_COPY_DEFAULT);
	FAKE_MAY_FAIL();
	fake_counters.hip_copies++;
	struct copy copy = {dst, src, size};
	bool waits = is_pageable(dst, size) + is_pageable(src, size);
	fake_stream_enqueue(stream, run_copy, &copy, sizeof(copy));
	return waits ? hipStreamSynchronize(stream) : 0;
}
