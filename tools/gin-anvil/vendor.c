#include "vendor.h"

#include <dlfcn.h>
#include <string.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

/* A function of the runtime that the platform has loaded, or null. */
static void *find(const struct anvil_platform *platform, const char *cuda_name, const char *hip_name)
{
	static const struct {
		const char *platform, *file;
	} runtimes[] = {{"cuda", "libcuda.so.1"},
			{"hip", "libamdhip64.so.7"},
			{"hip", "libamdhip64.so.6"},
			{"hip", "libamdhip64.so"}};
	const char *name = strcmp(platform->name, "cuda") ? hip_name : cuda_name;
	for (size_t i = 0; name && i < ANVIL_COUNT_OF(runtimes); i++) {
		void *library = strcmp(runtimes[i].platform, platform->name)
					? NULL
					: dlopen(runtimes[i].file, RTLD_NOW | RTLD_NOLOAD);
		if (library)
			return dlsym(library, name);
	}
	return NULL;
}

int vendor_count_devices(const struct anvil_platform *platform)
{
	int (*get_count)(int *) = find(platform, "cuDeviceGetCount", "hipGetDeviceCount");
	int count = 0;
	return get_count && !get_count(&count) && count > 0 ? count : 1;
}

int vendor_use_device(const struct anvil_platform *platform, int ordinal)
{
	int (*set_device)(int) = find(platform, NULL, "hipSetDevice");
	int (*get_device)(int *, int) = find(platform, "cuDeviceGet", NULL);
	int (*retain_context)(void **, int) = find(platform, "cuDevicePrimaryCtxRetain", NULL);
	int (*set_context)(void *) = find(platform, "cuCtxSetCurrent", NULL);
	int result = 0, device;
	void *context;
	if (set_device)
		result = set_device(ordinal);
	else if (get_device && !(result = get_device(&device, ordinal)) && !(result = retain_context(&context, device)))
		result = set_context(context);
	return result ? anvil_fail_quietly(-ENODEV,
					   "GPU %d cannot be used: %s error %d. See whether another program holds it.",
					   ordinal, platform->name, result)
		      : 0;
}

uint64_t vendor_free_memory(const struct anvil_platform *platform)
{
	int (*get_info)(size_t *, size_t *) = find(platform, "cuMemGetInfo_v2", "hipMemGetInfo");
	size_t available, total;
	return get_info && !get_info(&available, &total) ? available : 0;
}

bool vendor_wait_for_device(const struct anvil_platform *platform)
{
	int (*synchronize)(void) = find(platform, "cuCtxSynchronize", "hipDeviceSynchronize");
	return synchronize && !synchronize();
}
