/* Calls that may use the null stream, and so must keep their order with their own rank's blocking streams. */
#include "shim.h"

#define MEMORY_UNREGISTERED 0
/* The runtime copies this much from pageable memory without waiting. */
#define MAX_STAGED_BYTES 65536

struct dim3 {
	unsigned x, y, z;
};

/* Only the start of each. */
struct launch_config {
	struct dim3 grid, block;
	size_t shared_bytes;
	void *stream;
};

union pointer_attributes {
	int type;
	long room[32];
};

int cudaPointerGetAttributes(union pointer_attributes *attributes, const void *pointer);
int cudaStreamIsCapturing(void *stream, int *status);

/* Defines a call of the null stream for which the host may wait. It waits first, where that holds up no other thread.
 */
#define WAITING(name, parameters, ...)                                             \
	int name parameters;                                                       \
	int name parameters                                                        \
	{                                                                          \
		int result = await_blocking_streams(CALLER);                       \
		if (!result)                                                       \
			result = NEXT(CALLER, name, __VA_ARGS__);                  \
		return result ? result : order_blocking_after_null_stream(CALLER); \
	}

/* Defines a call that is queued in `stream` once `prepare` has returned 0. */
#define QUEUED_AFTER(prepare, stream, name, parameters, ...)               \
	int name parameters;                                               \
	int name parameters                                                \
	{                                                                  \
		int result = prepare;                                      \
		if (!result && is_null_stream(stream))                     \
			result = order_null_stream_after_blocking(CALLER); \
		if (!result)                                               \
			result = NEXT(CALLER, name, __VA_ARGS__);          \
		if (!result && is_null_stream(stream))                     \
			result = order_blocking_after_null_stream(CALLER); \
		return result;                                             \
	}
#define QUEUED(stream, name, parameters, ...) QUEUED_AFTER(0, stream, name, parameters, __VA_ARGS__)

static bool is_pageable(void *caller, const void *pointer)
{
	union pointer_attributes attributes;
	return !NEXT(caller, cudaPointerGetAttributes, &attributes, pointer) && attributes.type == MEMORY_UNREGISTERED;
}

/* A copy of pageable memory waits for its stream inside the driver, where it holds up other threads' launches. */
static int await_if_pageable(void *caller, const void *dst, const void *src, size_t size, void *stream)
{
	if (!has_several_ranks() ||
	    !(is_pageable(caller, dst) || (size > MAX_STAGED_BYTES && is_pageable(caller, src))))
		return 0;
	int capturing = 0, result = NEXT(caller, cudaStreamIsCapturing, stream, &capturing);
	if (result || capturing)
		return result;
	if (is_null_stream(stream))
		result = await_blocking_streams(caller);
	return result ? result : NEXT(caller, cudaStreamSynchronize, stream);
}

/* clang-format off */
WAITING(cudaMemcpy, (void *dst, const void *src, size_t size, int kind), dst, src, size, kind)
WAITING(cudaMemcpy2D, (void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t width, size_t height,
	int kind), dst, dst_pitch, src, src_pitch, width, height, kind)
WAITING(cudaMemcpyToSymbol, (const void *symbol, const void *src, size_t size, size_t offset, int kind),
	symbol, src, size, offset, kind)
WAITING(cudaMemcpyFromSymbol, (void *dst, const void *symbol, size_t size, size_t offset, int kind),
	dst, symbol, size, offset, kind)
WAITING(cudaMemcpyPeer, (void *dst, int to, const void *src, int from, size_t size),
	dst, real_ordinal(to), src, real_ordinal(from), size)
WAITING(cudaMemset, (void *dst, int value, size_t size), dst, value, size)
WAITING(cudaMemset2D, (void *dst, size_t pitch, int value, size_t width, size_t height),
	dst, pitch, value, width, height)

QUEUED_AFTER(await_if_pageable(CALLER, dst, src, size, stream), stream,
	cudaMemcpyAsync, (void *dst, const void *src, size_t size, int kind, void *stream), dst, src, size, kind, stream)
QUEUED(stream, cudaMemcpyPeerAsync, (void *dst, int to, const void *src, int from, size_t size, void *stream),
	dst, real_ordinal(to), src, real_ordinal(from), size, stream)
QUEUED(stream, cudaMemsetAsync, (void *dst, int value, size_t size, void *stream), dst, value, size, stream)
QUEUED(stream, cudaEventRecord, (void *event, void *stream), event, stream)
QUEUED(stream, cudaStreamWaitEvent, (void *stream, void *event, unsigned flags), stream, event, flags)
QUEUED(stream, cudaGraphLaunch, (void *graph, void *stream), graph, stream)
QUEUED(config ? config->stream : NULL, cudaLaunchKernelExC,
	(const struct launch_config *config, const void *kernel, void **arguments), config, kernel, arguments)

#define LAUNCH(name) \
	QUEUED(stream, name, (const void *kernel, struct dim3 grid, struct dim3 block, void **arguments, \
		size_t shared_bytes, void *stream), kernel, grid, block, arguments, shared_bytes, stream)
LAUNCH(cudaLaunchKernel)
LAUNCH(cudaLaunchCooperativeKernel)
LAUNCH(__cudaLaunchKernel) /* what <<<>>> calls from CUDA 13 on */
/* clang-format on */
