#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "fake.h"

struct fake_stream fake_legacy_stream;
int fake_free_blocks;
static struct fake_stream *_Atomic streams;

static int check(int device)
{
	return device ? INVALID_DEVICE : 0;
}

int cudaGetDeviceCount(int *count)
{
	*count = 1;
	return 0;
}

int cudaSetDevice(int device)
{
	return check(device);
}

int cudaGetDeviceProperties(void *properties, int device)
{
	(void)properties;
	return check(device);
}

int cudaDeviceGetAttribute(int *value, int attribute, int device)
{
	*value = attribute;
	return check(device);
}

int cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
	*can = 0;
	return check(device | peer);
}

int cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
	(void)peer, (void)flags;
	return INVALID_DEVICE;
}

int cudaMemcpyPeer(void *dst, int to, const void *src, int from, size_t size)
{
	memcpy(dst, src, size);
	return check(to | from);
}

int cudaStreamCreateWithFlags(struct fake_stream **stream, unsigned flags)
{
	if (!(*stream = calloc(1, sizeof(**stream))))
		return OUT_OF_MEMORY;
	(*stream)->blocking = !flags;
	(*stream)->next = streams;
	streams = *stream;
	return 0;
}

int cudaStreamCreate(struct fake_stream **stream)
{
	(void)stream;
	return WOULD_HANG; /* the shim always gives flags */
}

/* The memory stays, so that a test can see whether the stream is used afterwards. */
int cudaStreamDestroy(struct fake_stream *stream)
{
	stream->busy = false;
	return 0;
}

int cudaStreamSynchronize(struct fake_stream *stream)
{
	stream = stream ? stream : &fake_legacy_stream;
	stream->awaited = true;
	while (stream->held)
		sched_yield();
	stream->busy = false;
	return 0;
}

int cudaDeviceSynchronize(void)
{
	return WOULD_HANG;
}

int cudaEventCreateWithFlags(struct fake_stream ***event, unsigned flags)
{
	(void)flags;
	return (*event = calloc(1, sizeof(void *))) ? 0 : OUT_OF_MEMORY;
}

int cudaEventRecord(struct fake_stream **event, struct fake_stream *stream)
{
	*event = stream ? stream : &fake_legacy_stream;
	return 0;
}

int cudaStreamWaitEvent(struct fake_stream *stream, struct fake_stream **event, unsigned flags)
{
	(void)flags;
	(stream ? stream : &fake_legacy_stream)->follows = *event;
	return 0;
}

int cudaEventDestroy(struct fake_stream **event)
{
	free(event);
	return 0;
}

int cudaStreamIsCapturing(struct fake_stream *stream, int *status)
{
	(void)stream;
	return *status = 0;
}

int cudaPointerGetAttributes(int *type, const void *pointer)
{
	(void)pointer;
	return *type = 0;
}

int cudaGetLastError(void)
{
	return 0;
}

int cudaLaunchKernel(void (*kernel)(struct fake_stream *, unsigned, unsigned), struct dim3 grid, struct dim3 block,
		     void **arguments, size_t shared_bytes, struct fake_stream *stream)
{
	(void)arguments, (void)shared_bytes;
	kernel(stream, grid.z, block.z);
	return 0;
}

static int wait_in_null_stream(void)
{
	for (const struct fake_stream *stream = streams; stream; stream = stream->next)
		if (stream->blocking && stream->busy)
			return WOULD_HANG;
	return 0;
}

int cudaMemcpy(void *dst, const void *src, size_t size, int kind)
{
	(void)kind;
	memcpy(dst, src, size);
	return wait_in_null_stream();
}

int cudaMemset(void *dst, int value, size_t size)
{
	memset(dst, value, size);
	return wait_in_null_stream();
}

int cudaMemcpyAsync(void *dst, const void *src, size_t size, int kind, struct fake_stream *stream)
{
	(void)kind;
	memcpy(dst, src, size);
	return stream->busy ? WOULD_HANG : 0;
}

int cudaMalloc(void **pointer, size_t size)
{
	if (!fake_free_blocks || !(*pointer = malloc(size)))
		return OUT_OF_MEMORY;
	fake_free_blocks--;
	return 0;
}

int cudaFree(void *pointer)
{
	free(pointer);
	fake_free_blocks++;
	for (const struct fake_stream *stream = streams; stream; stream = stream->next)
		if (stream->busy)
			return WOULD_HANG;
	return 0;
}
