/* HIP's streams and copies. A stream has a thread only while it has work. */
#include <stdalign.h>

#include "plugin/platform/cpu/cpu.h"
#include "tests/amd/fake/driver.h"

struct task {
	void (*run)(unsigned gpu, const void *argument);
	struct task *next;
	alignas(max_align_t) char argument[];
};

struct stream {
	unsigned gpu;
	struct task *first, *last; /* a task leaves when it has run */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t idle = PTHREAD_COND_INITIALIZER;
static struct stream null_streams[FAKE_MAX_GPUS] = {{.gpu = 0}, {.gpu = 1}, {.gpu = 2}, {.gpu = 3},
						    {.gpu = 4}, {.gpu = 5}, {.gpu = 6}, {.gpu = 7}};

static struct stream *stream_of(void *handle)
{
	return handle ? handle : &null_streams[fake_current_gpu()];
}

static void *run_stream(void *argument)
{
	struct stream *stream = argument;
	pthread_mutex_lock(&lock);
	for (struct task *task; (task = stream->first); free(task)) {
		pthread_mutex_unlock(&lock);
		task->run(stream->gpu, task->argument);
		pthread_mutex_lock(&lock);
		stream->first = task->next;
	}
	pthread_cond_broadcast(&idle);
	pthread_mutex_unlock(&lock);
	return NULL;
}

void fake_stream_enqueue(void *handle, void (*run)(unsigned gpu, const void *argument), const void *argument,
			 size_t bytes)
{
	struct stream *stream = stream_of(handle);
	struct task *task = malloc(sizeof(*task) + bytes);
	REQUIRE(task && stream->gpu == fake_current_gpu());
	*task = (struct task){run, NULL};
	memcpy(task->argument, argument, bytes);
	pthread_mutex_lock(&lock);
	if (stream->first) {
		stream->last->next = task;
	} else {
		pthread_t thread;
		stream->first = task;
		REQUIRE(!pthread_create(&thread, NULL, run_stream, stream) && !pthread_detach(thread));
	}
	stream->last = task;
	pthread_mutex_unlock(&lock);
}

int hipDeviceGetStreamPriorityRange(int *least, int *greatest)
{
	*least = 1;
	*greatest = -1;
	return 0;
}

int hipStreamCreateWithPriority(void **handle, unsigned flags, int priority)
{
	REQUIRE(flags == ANVIL_HIP_STREAM_NON_BLOCKING && priority >= -1 && priority <= 1);
	FAKE_MAY_FAIL();
	struct stream *stream = malloc(sizeof(*stream));
	REQUIRE(stream);
	*stream = (struct stream){.gpu = fake_current_gpu()};
	*handle = stream;
	fake_counters.objects++;
	return 0;
}

int hipStreamQuery(void *handle)
{
	pthread_mutex_lock(&lock);
	bool busy = stream_of(handle)->first;
	pthread_mutex_unlock(&lock);
	return busy ? fake_hip_error(ANVIL_HIP_NOT_READY) : 0;
}

int hipStreamSynchronize(void *handle)
{
	pthread_mutex_lock(&lock);
	while (stream_of(handle)->first)
		pthread_cond_wait(&idle, &lock);
	pthread_mutex_unlock(&lock);
	return 0;
}

int hipStreamDestroy(void *handle)
{
	REQUIRE(handle);
	hipStreamSynchronize(handle);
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
	REQUIRE(range.kind != FAKE_DRM && size <= (size_t)(range.address + range.size - (const char *)address));
	fake_gpu_access(fake_current_gpu(), (uint64_t)address, size);
	return false;
}

struct copy {
	void *dst;
	const void *src;
	size_t size;
	int byte;
};

static void run_copy(unsigned gpu, const void *argument)
{
	(void)gpu;
	const struct copy *copy = argument;
	anvil_cpu_copy(NULL, copy->dst, copy->src, copy->size);
}

int hipMemcpyAsync(void *dst, const void *src, size_t size, int kind, void *stream)
{
	REQUIRE(kind == ANVIL_HIP_COPY_DEFAULT);
	FAKE_MAY_FAIL();
	fake_counters.hip_copies++;
	struct copy copy = {dst, src, size, 0};
	if (is_pageable(dst, size) + is_pageable(src, size)) {
		hipStreamSynchronize(stream);
		run_copy(0, &copy);
	} else {
		fake_stream_enqueue(stream, run_copy, &copy, sizeof(copy));
	}
	return 0;
}

/* Whole pages are zeroed by dropping them, so that a huge window takes no memory. */
static void run_fill(unsigned gpu, const void *argument)
{
	(void)gpu;
	const struct copy *fill = argument;
	size_t pages = fill->size / FAKE_PAGE * FAKE_PAGE;
	size_t dropped = !fill->byte && !madvise(fill->dst, pages, MADV_REMOVE) ? pages : 0;
	memset((char *)fill->dst + dropped, fill->byte, fill->size - dropped);
}

int hipMemsetAsync(void *dst, int byte, size_t size, void *stream)
{
	REQUIRE(!is_pageable(dst, size));
	FAKE_MAY_FAIL();
	fake_stream_enqueue(stream, run_fill, &(struct copy){dst, NULL, size, byte}, sizeof(struct copy));
	return 0;
}
