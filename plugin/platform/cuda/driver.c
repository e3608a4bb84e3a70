#include "plugin/platform/cuda/driver.h"

#include <dlfcn.h>
#include <stdio.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define SYMBOL(name, suffix, ...) {#name suffix, offsetof(struct anvil_cuda_driver, name)},

struct anvil_cuda_driver anvil_cuda;

static char why_not_loaded[ANVIL_MESSAGE_BYTES / 2];

/* The library stays open: it keeps threads of its own. */
static void load(void)
{
	static const struct anvil_symbol symbols[] = {ANVIL_CUDA_CALLS(SYMBOL)};
	static const struct anvil_symbol batched_copy = {"cuMemcpyBatchAsync_v2",
							 offsetof(struct anvil_cuda_driver, cuMemcpyBatchAsync)};
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	const char *missing =
		library ? anvil_load_symbols(library, symbols, ANVIL_COUNT_OF(symbols), &anvil_cuda) : NULL;
	if (!library)
		snprintf(why_not_loaded, sizeof(why_not_loaded), "%s; install NVIDIA's driver", dlerror());
	else if (missing)
		snprintf(why_not_loaded, sizeof(why_not_loaded),
			 "libcuda.so.1 lacks %s; install a driver for CUDA 12 or later", missing);
	else
		anvil_load_symbols(library, &batched_copy, 1, &anvil_cuda);
}

int anvil_cuda_probe(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load);
	if (*why_not_loaded)
		return anvil_fail_quietly(-ENODEV, "%s", why_not_loaded);
	int count = 0;
	bool failed = CU(cuInit, 0) || CU(cuDeviceGetCount, &count);
	if (failed || !count)
		return anvil_fail_quietly(-ENODEV, "no GPU (%s); check nvidia-smi and CUDA_VISIBLE_DEVICES",
					  failed ? anvil_error_message() : "the driver counts none");
	return 0;
}

int anvil_cuda_check(const char *call, int result)
{
	if (result == CU_SUCCESS)
		return 0;
	if (result == CU_DEINITIALIZED)
		return anvil_fail_quietly(ANVIL_EXITING, "%s: the driver has shut down, as the process exits", call);
	const char *text = NULL;
	anvil_cuda.cuGetErrorString(result, &text);
	return anvil_fail_quietly(result == CU_OUT_OF_MEMORY ? -ENOMEM : -EIO, "%s: %s (%d)", call,
				  text ? text : "unknown error", result);
}

int anvil_cuda_attribute(int ordinal, int attribute)
{
	int value;
	return anvil_cuda.cuDeviceGetAttribute(&value, attribute, ordinal) ? 0 : value;
}

int anvil_cuda_enter(void *context)
{
	int mode = CU_CAPTURE_RELAXED;
	anvil_cuda.cuCtxPushCurrent(context);
	anvil_cuda.cuThreadExchangeStreamCaptureMode(&mode);
	return mode;
}

void anvil_cuda_leave(int capture_mode)
{
	void *context;
	anvil_cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
	anvil_cuda.cuCtxPopCurrent(&context);
}
