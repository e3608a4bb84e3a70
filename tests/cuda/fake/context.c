/* Contexts, and each thread's stack of them. */
#include "tests/cuda/fake/driver.h"

#define MAX_DEPTH 4

static struct CUctx_st primaries[FAKE_MAX_GPUS] = {{.gpu = 0}, {.gpu = 1}, {.gpu = 2}, {.gpu = 3},
						   {.gpu = 4}, {.gpu = 5}, {.gpu = 6}, {.gpu = 7}};
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local unsigned depth;
static _Thread_local CUstreamCaptureMode capture_mode;

bool fake_cuda_has_context(void)
{
	return depth;
}

CUcontext fake_context(void)
{
	REQUIRE(depth && stack[depth - 1]->users);
	return stack[depth - 1];
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	*context = &primaries[fake_gpu_of(device)];
	(*context)->users++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
	REQUIRE(primaries[fake_gpu_of(device)].users--);
	return CUDA_SUCCESS;
}

FAKE_EXPORT CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
	REQUIRE(!flags);
	if (fake_machine()->exclusive)
		return CUDA_ERROR_DEVICE_UNAVAILABLE;
	REQUIRE(*context = malloc(sizeof(**context)));
	**context = (struct CUctx_st){.gpu = fake_gpu_of(device), .users = 1};
	fake_counters.objects++;
	return cuCtxPushCurrent(*context);
}

CUresult cuCtxDestroy(CUcontext context)
{
	REQUIRE(context != &primaries[context->gpu]);
	fake_streams_destroy(context);
	free(context);
	fake_counters.objects--;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
	REQUIRE(context && context->users && depth < MAX_DEPTH);
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
	*context = fake_context();
	depth--;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	depth -= depth > 0;
	return cuCtxPushCurrent(context);
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	*device = fake_ordinal_of(fake_context()->gpu);
	return CUDA_SUCCESS;
}

/* Only the benchmark asks for these two, and it does without. */
CUresult cuCtxSynchronize(void)
{
	return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
	*available = *total = 0;
	return CUDA_ERROR_NOT_SUPPORTED;
}

/* The application's limits are its own. */
CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
	(void)value;
	REQUIRE(limit <= CU_LIMIT_MALLOC_HEAP_SIZE && fake_context() != &primaries[fake_context()->gpu]);
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	const CUstreamCaptureMode before = capture_mode;
	REQUIRE(*mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
	capture_mode = *mode;
	*mode = before;
	return CUDA_SUCCESS;
}
