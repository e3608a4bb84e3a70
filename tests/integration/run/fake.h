/* Stand-ins for NCCL and for CUDA's runtime, on a machine with one GPU. */
#ifndef ANVIL_TESTS_RUN_FAKE_H
#define ANVIL_TESTS_RUN_FAKE_H

#include <stdbool.h>
#include <stddef.h>

#define INVALID_DEVICE 101

#define OUT_OF_MEMORY 2
#define WOULD_HANG 999

/* Work ends only when its stream is waited for. */
struct fake_stream {
	_Atomic bool busy, held, awaited; /* a wait lasts as long as `held` */
	bool blocking;
	struct fake_stream *follows; /* the stream of the last event that it was made to wait for */
	struct fake_stream *next;
};

extern struct fake_stream fake_legacy_stream;
/* Allocations that may still be made. */
extern int fake_free_blocks;

/* Reports $FAKE_RELEASE, and fails without it. */
int ncclGetVersion(int *version);
int ncclCommInitAll(void *comms, int count, const int *devices);

int cudaGetDeviceCount(int *count);
int cudaSetDevice(int device);
int cudaGetDeviceProperties(void *properties, int device);
int cudaDeviceGetAttribute(int *value, int attribute, int device);
int cudaDeviceCanAccessPeer(int *can, int device, int peer);
int cudaDeviceEnablePeerAccess(int peer, unsigned flags);
int cudaMemcpyPeer(void *dst, int to, const void *src, int from, size_t size);
int cudaStreamCreateWithFlags(struct fake_stream **stream, unsigned flags);
int cudaStreamDestroy(struct fake_stream *stream);
int cudaStreamSynchronize(struct fake_stream *stream);
int cudaStreamCreate(struct fake_stream **stream);
int cudaEventCreateWithFlags(struct fake_stream ***event, unsigned flags);
int cudaEventRecord(struct fake_stream **event, struct fake_stream *stream);
int cudaStreamWaitEvent(struct fake_stream *stream, struct fake_stream **event, unsigned flags);
int cudaEventDestroy(struct fake_stream **event);
int cudaStreamIsCapturing(struct fake_stream *stream, int *status);
/* All memory is pageable. */
int cudaPointerGetAttributes(int *type, const void *pointer);
int cudaGetLastError(void);
int cudaMalloc(void **pointer, size_t size);

struct dim3 {
	unsigned x, y, z;
};
/* The "kernel" is called at once, with the stream and the last dimension of each. */
int cudaLaunchKernel(void (*kernel)(struct fake_stream *, unsigned, unsigned), struct dim3 grid, struct dim3 block,
		     void **arguments, size_t shared_bytes, struct fake_stream *stream);

/* These return WOULD_HANG where CUDA would wait in the driver: for a blocking stream, the given one, or any. */
int cudaMemcpy(void *dst, const void *src, size_t size, int kind);
int cudaMemset(void *dst, int value, size_t size);
int cudaMemcpyAsync(void *dst, const void *src, size_t size, int kind, struct fake_stream *stream);
int cudaFree(void *pointer);
/* Always fails: it would wait for other ranks' kernels. */
int cudaDeviceSynchronize(void);

#endif
