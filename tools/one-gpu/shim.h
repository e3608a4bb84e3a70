/*
 * Preloaded by `gin-anvil run --one-gpu`, the shim shows a program several GPUs that are all the first one. It stands
 * between the program and libcudart.so, so a program that links the runtime statically goes past it.
 *
 * Ranks that are threads then share one CUDA context, and a rank's kernel may wait for another rank's next launch. So
 * no call under one ordinal may wait for the work of another.
 */
#ifndef ANVIL_TOOLS_ONE_GPU_SHIM_H
#define ANVIL_TOOLS_ONE_GPU_SHIM_H

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

#define ERROR_MEMORY_ALLOCATION 2
#define ERROR_INITIALIZATION 3
#define ERROR_INVALID_DEVICE 101

/* In a function that the program calls. It tells which libraries that part of the program sees. */
#define CALLER __builtin_return_address(0)

/* Calls the library's own function. */
#define NEXT(caller, name, ...)                                                         \
	({                                                                              \
		__typeof__(name) *next_ = (__typeof__(name) *)find_next(#name, caller); \
		next_ ? next_(__VA_ARGS__) : ERROR_INITIALIZATION;                      \
	})

void *find_next(const char *name, void *caller);

/* The ordinal that this thread has chosen, and what the runtime is given for one. */
int current_ordinal(void);
int real_ordinal(int ordinal);
/* Whether the process has used more than one ordinal. */
bool has_several_ranks(void);
bool other_ranks_have_streams(void);

/*
 * A blocking stream would tie its rank to all others through the null stream, so it is made non-blocking. These keep
 * its order with the null stream, for the current ordinal alone.
 */
int await_blocking_streams(void *caller);
int order_null_stream_after_blocking(void *caller);
int order_blocking_after_null_stream(void *caller);
/* As cudaDeviceSynchronize(). */
int await_own_streams(void *caller);

static inline bool is_null_stream(const void *stream)
{
	return !stream || stream == (void *)1 /* cudaStreamLegacy */;
}

#pragma GCC visibility pop

int cudaStreamSynchronize(void *stream);
int cudaEventRecord(void *event, void *stream);
int cudaStreamWaitEvent(void *stream, void *event, unsigned flags);

#endif
