#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "fake.h"

#define FAILURE 999

struct fake_stream fake_legacy_stream;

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
	(void)flags;
	return (*stream = calloc(1, sizeof(**stream))) ? 0 : FAILURE;
}

/* The memory stays, so that a test can see whether the stream is used afterwards. */
int cudaStreamDestroy(struct fake_stream *stream)
{
	(void)stream;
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
	return FAILURE;
}
