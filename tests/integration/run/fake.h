/* Stand-ins for NCCL and for CUDA's runtime, on a machine with one GPU. */
#ifndef ANVIL_TESTS_RUN_FAKE_H
#define ANVIL_TESTS_RUN_FAKE_H

#include <stdbool.h>
#include <stddef.h>

#define INVALID_DEVICE 101

/* Work ends only when its stream is waited for. */
struct fake_stream {
	_Atomic bool busy, held, awaited; /* a wait lasts as long as `held` */
};

extern struct fake_stream fake_legacy_stream;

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
/* Always fails: it would wait for other ranks' kernels. */
int cudaDeviceSynchronize(void);

#endif
