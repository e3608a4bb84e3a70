#include "plugin/platform/hip/runtime.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <unistd.h>

#include "plugin/platform/hip/kfd_abi.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define SYMBOL(result, name, parameters) {#name, offsetof(struct anvil_hip_runtime, name)},

static const struct anvil_symbol hip_symbols[] = {ANVIL_HIP_FUNCTIONS(SYMBOL)};
static const struct anvil_symbol batch_symbols[] = {ANVIL_HIP_BATCH_FUNCTIONS(SYMBOL)};
static const struct anvil_symbol hsa_symbols[] = {ANVIL_HSA_FUNCTIONS(SYMBOL) ANVIL_HSA_QUEUE_FUNCTIONS(SYMBOL)};
static const struct anvil_symbol drm_symbols[] = {ANVIL_DRM_FUNCTIONS(SYMBOL)};

struct anvil_hip_runtime anvil_hip;

/* The application's own HIP comes first: a second one would not know its memory. HIP does not survive unloading. */
static void *open_library(void)
{
	static const char *const names[] = {"libamdhip64.so.8", "libamdhip64.so.7", "libamdhip64.so.6"};
	const int mode = RTLD_LAZY | RTLD_NODELETE;
	void *library = NULL;
	for (size_t i = 0; i < ANVIL_COUNT_OF(names) && !library; i++)
		library = dlopen(names[i], mode | RTLD_NOLOAD);
	if (!library)
		library = dlopen("libamdhip64.so", mode | RTLD_NOLOAD);
	for (size_t i = 0; i < ANVIL_COUNT_OF(names) && !library; i++)
		library = dlopen(names[i], mode);
	glob_t installed;
	if (!library && !glob("/opt/rocm{,/core*}/lib/libamdhip64.so", GLOB_BRACE, NULL, &installed)) {
		library = dlopen(installed.gl_pathv[0], mode);
		globfree(&installed);
	}
	return library;
}

static int explain_no_device(int result)
{
	const char *observed = result ? anvil_hip.hipGetErrorName(result) : "0 devices";
	int fd = open(ANVIL_KFD_PATH, O_RDWR | O_CLOEXEC);
	if (fd >= 0) {
		close(fd);
		return anvil_fail_quietly(
			-ENODEV,
			"HIP finds no AMD GPU (%s). Check HIP_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES and "
			"access to /dev/dri/renderD*.",
			observed);
	}
	int cause = errno;
	return anvil_fail_quietly(
		-ENODEV, "HIP finds no AMD GPU (%s), and " ANVIL_KFD_PATH " does not open: %s. %s", observed,
		strerror(cause),
		cause == EACCES ? "Add the user to the groups render and video, and log in again."
				: "Load the amdgpu driver; give a container --device /dev/kfd --device /dev/dri.");
}

/* ROCr and libdrm_amdgpu are looked up among HIP's dependencies, as only those copies know its address space. */
static int load(void *library)
{
	const char *missing = anvil_load_symbols(library, hip_symbols, ANVIL_COUNT_OF(hip_symbols), &anvil_hip);
	if (missing)
		return anvil_fail_quietly(-ENOTSUP, "libamdhip64 lacks %s. Install ROCm 6.0 or later.", missing);
	int count = 0, result = anvil_hip.hipGetDeviceCount(&count);
	if (result || !count)
		return explain_no_device(result);
	anvil_hip.hipRuntimeGetVersion(&anvil_hip.version);
	if (anvil_hip.version < ANVIL_HIP_VERSION(6, 0))
		return anvil_fail_quietly(-ENOTSUP, "HIP's version is %d. Install ROCm 6.0 or later.",
					  anvil_hip.version);
	missing = anvil_load_symbols(library, hsa_symbols, ANVIL_COUNT_OF(hsa_symbols), &anvil_hip);
	if (missing)
		return anvil_fail_quietly(-ENOTSUP, "libhsa-runtime64 lacks %s. Install ROCm 6.0 or later.", missing);
	anvil_hip.batches_lack = anvil_load_symbols(library, batch_symbols, ANVIL_COUNT_OF(batch_symbols), &anvil_hip);
	anvil_hip.drm_lacks = anvil_load_symbols(library, drm_symbols, ANVIL_COUNT_OF(drm_symbols), &anvil_hip);
	return 0;
}

int anvil_hip_load(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static bool loaded;
	int err = 0;
	pthread_mutex_lock(&lock);
	if (!loaded) {
		void *library = open_library();
		err = library ? load(library)
			      : anvil_fail_quietly(-ENOENT,
						   "libamdhip64 does not load. For an AMD GPU, install ROCm 6.0 "
						   "or later and put its lib folder in LD_LIBRARY_PATH.");
		if (library)
			dlclose(library);
		loaded = !err;
	}
	pthread_mutex_unlock(&lock);
	return err;
}

int anvil_hip_check(int result, const char *call)
{
	if (!result)
		return 0;
	/* Or the application's next look at HIP's last error would find ours. */
	anvil_hip.hipGetLastError();
	return anvil_fail_quietly(result == ANVIL_HIP_OUT_OF_MEMORY ? -ENOMEM : -EIO, "%s returned %s", call,
				  anvil_hip.hipGetErrorName(result));
}

int anvil_hsa_check(int status, const char *call)
{
	return status ? anvil_fail_quietly(-EIO, "%s returned status %#x", call, status) : 0;
}

struct anvil_hip_scope anvil_hip_enter(int ordinal)
{
	struct anvil_hip_scope scope = {ordinal, ANVIL_HIP_CAPTURE_RELAXED};
	anvil_hip.hipGetDevice(&scope.device);
	anvil_hip.hipSetDevice(ordinal);
	anvil_hip.hipThreadExchangeStreamCaptureMode(&scope.capture_mode);
	return scope;
}

void anvil_hip_leave(struct anvil_hip_scope scope)
{
	anvil_hip.hipThreadExchangeStreamCaptureMode(&scope.capture_mode);
	anvil_hip.hipSetDevice(scope.device);
}
