/* Streams, and all that they run but kernels. A stream has a thread only while it has work. */
#include <stdalign.h>
#include <sys/mman.h>

#include "tests/cuda/fake/driver.h"

struct task {
	void (*run)(const void *argument);
	struct task *next;
	alignas(max_align_t) char argument[];
};

struct CUstream_st {
	CUcontext context;
	struct task *first, *last; /* a task leaves when it has run */
	struct CUstream_st *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t idle = PTHREAD_COND_INITIALIZER;

static void *run_stream(void *argument)
{
	CUstream stream = argument;
	fake_running_on = stream->context->gpu;
	pthread_mutex_lock(&lock);
	for (struct task *task; (task = stream->first); free(task)) {
		pthread_mutex_unlock(&lock);
		task->run(task->argument);
		pthread_mutex_lock(&lock);
		stream->first = task->next;
	}
	pthread_cond_broadcast(&idle);
	pthread_mutex_unlock(&lock);
	return NULL;
}

/* The default stream would wait for the application's work, and is never the platform's to choose. */
void fake_stream_enqueue(CUstream stream, void (*run)(const void *argument), const void *argument, size_t bytes)
{
	struct task *task = malloc(sizeof(*task) + bytes);
	REQUIRE(task && stream && stream->context == fake_context());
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

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
	fake_context();
	*least = 0;
	*greatest = -5;
	return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority)
{
	CUstream stream = malloc(sizeof(*stream));
	REQUIRE(stream && flags == CU_STREAM_NON_BLOCKING && priority >= -5 && priority <= 0);
	pthread_mutex_lock(&lock);
	*stream = (struct CUstream_st){.context = fake_context(), .next = fake_context()->streams};
	*out = stream->context->streams = stream;
	pthread_mutex_unlock(&lock);
	fake_counters.objects++;
	return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
	if (fake_has_faulted)
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	pthread_mutex_lock(&lock);
	const bool busy = stream->first;
	pthread_mutex_unlock(&lock);
	return busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	pthread_mutex_lock(&lock);
	while (stream->first)
		pthread_cond_wait(&idle, &lock);
	pthread_mutex_unlock(&lock);
	return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
	cuStreamSynchronize(stream);
	pthread_mutex_lock(&lock);
	ANVIL_UNLINK(stream->context->streams, stream);
	pthread_mutex_unlock(&lock);
	free(stream);
	fake_counters.objects--;
	return CUDA_SUCCESS;
}

void fake_streams_destroy(CUcontext context)
{
	for (CUstream stream = context->streams, next; stream; stream = next) {
		next = stream->next;
		cuStreamDestroy(stream);
	}
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	(void)stream;
	*status = CU_STREAM_CAPTURE_STATUS_NONE;
	return CUDA_SUCCESS;
}

struct copy {
	void *dst;
	const void *src;
	size_t size;
};

static void run_copy(const void *argument)
{
	const struct copy *copy = argument;
	anvil_host_copy(copy->dst, copy->src, copy->size);
}

/* What the driver does not know is pageable host memory, which it copies before it returns. */
CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	const struct copy copy = {(void *)dst, (void *)src, size};
	const int gpu = fake_context()->gpu;
	REQUIRE(stream && stream->context == fake_context());
	fake_wait_if_blocked(copy.src);
	if (fake_has_shut_down)
		return CUDA_ERROR_DEINITIALIZED;
	if (fake_has_faulted)
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	if (fake_is_reachable(gpu, copy.dst, size) + fake_is_reachable(gpu, copy.src, size) == 2 &&
	    cuStreamQuery(stream)) {
		fake_stream_enqueue(stream, run_copy, &copy, sizeof(copy));
	} else {
		cuStreamSynchronize(stream);
		run_copy(&copy);
	}
	return CUDA_SUCCESS;
}

/* Only from pinned memory to the device. The later row lands first. */
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream)
{
	REQUIRE(rows->srcMemoryType == CU_MEMORYTYPE_HOST && rows->dstMemoryType == CU_MEMORYTYPE_DEVICE);
	REQUIRE(!rows->srcXInBytes && !rows->srcY && !rows->dstXInBytes && !rows->dstY);
	REQUIRE(rows->WidthInBytes && rows->srcPitch >= rows->WidthInBytes && rows->dstPitch >= rows->WidthInBytes);
	for (size_t row = rows->Height; row--;) {
		const struct copy copy = {(char *)rows->dstDevice + row * rows->dstPitch,
					  (const char *)rows->srcHost + row * rows->srcPitch, rows->WidthInBytes};
		REQUIRE(fake_is_reachable(fake_context()->gpu, copy.dst, copy.size));
		REQUIRE(fake_is_reachable(fake_context()->gpu, copy.src, copy.size));
		fake_stream_enqueue(stream, run_copy, &copy, sizeof(copy));
	}
	return CUDA_SUCCESS;
}

/* Whole pages are zeroed by dropping them, so that a huge window takes no memory. */
static void run_clear(const void *argument)
{
	const struct copy *clear = argument;
	if (clear->size % 4096 || madvise(clear->dst, clear->size, MADV_REMOVE))
		memset(clear->dst, 0, clear->size);
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char byte, size_t size, CUstream stream)
{
	REQUIRE(!byte && fake_is_reachable(fake_context()->gpu, (void *)dst, size));
	fake_stream_enqueue(stream, run_clear, &(struct copy){(void *)dst, NULL, size}, sizeof(struct copy));
	return CUDA_SUCCESS;
}

static void run_operation(const void *argument)
{
	const CUstreamBatchMemOpParams *op = argument;
	uint32_t *word = (uint32_t *)op->waitValue.address;
	REQUIRE(fake_is_reachable(fake_running_on, word, sizeof(*word)));
	if (op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32)
		__atomic_store_n(word, op->writeValue.value, __ATOMIC_RELEASE);
	else if (op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_64)
		__atomic_store_n((uint64_t *)word, op->writeValue.value64, __ATOMIC_RELEASE);
	else
		while (__atomic_load_n(word, __ATOMIC_ACQUIRE) != op->waitValue.value)
			anvil_sleep(50 * ANVIL_US);
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *ops, unsigned flags)
{
	REQUIRE(count && count < 256 && !flags);
	for (const CUstreamBatchMemOpParams *op = ops; op < ops + count; op++) {
		REQUIRE(op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32 ||
					op->operation == CU_STREAM_MEM_OP_WRITE_VALUE_64
				? op->writeValue.flags == CU_STREAM_WRITE_VALUE_DEFAULT
				: op->operation == CU_STREAM_MEM_OP_WAIT_VALUE_32 &&
					  op->waitValue.flags == CU_STREAM_WAIT_VALUE_EQ);
		fake_stream_enqueue(stream, run_operation, op, sizeof(*op));
	}
	return CUDA_SUCCESS;
}
