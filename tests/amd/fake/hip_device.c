/* HIP's devices and the state of each thread. */
#include "tests/amd/fake/driver.h"

static _Thread_local int current, last_error, capture_mode;

int fake_hip_error(int result)
{
	return last_error = result;
}

int hipGetLastError(void)
{
	int result = last_error;
	last_error = 0;
	return result;
}

const char *hipGetErrorName(int result)
{
	switch (result) {
	case ANVIL_HIP_OUT_OF_MEMORY:
		return "hipErrorOutOfMemory";
	case FAKE_HIP_NO_DEVICE:
		return "hipErrorNoDevice";
	case FAKE_HIP_NOT_FOUND:
		return "hipErrorNotFound";
	case FAKE_HIP_NOT_SUPPORTED:
		return "hipErrorNotSupported";
	default:
		return "hipErrorInvalidValue";
	}
}

static int get_version(int *version)
{
	*version = fake_machine()->rocm;
	return 0;
}

/* dlsym() calls this, and so may find nothing. */
__attribute__((used)) static int (*resolve_get_version(void))(int *)
{
	return fake_is_broken("old-hip") ? NULL : get_version;
}
int hipRuntimeGetVersion(int *version) __attribute__((ifunc("resolve_get_version")));

int hipGetDeviceCount(int *count)
{
	*count = fake_is_broken("kfd-missing") || fake_is_broken("kfd-denied") ? 0 : fake_machine()->visible;
	return *count ? 0 : fake_hip_error(FAKE_HIP_NO_DEVICE);
}

int fake_current_ordinal(void)
{
	return current;
}

unsigned fake_current_gpu(void)
{
	return (unsigned)fake_machine()->gpu_of[current];
}

int hipGetDevice(int *ordinal)
{
	*ordinal = current;
	return 0;
}

int hipSetDevice(int ordinal)
{
	if (ordinal < 0 || ordinal >= fake_machine()->visible)
		return fake_hip_error(FAKE_HIP_INVALID_VALUE);
	current = ordinal;
	return 0;
}

/* Only the benchmark asks for these two, and it does without. */
int hipDeviceSynchronize(void)
{
	fake_streams_drain(fake_current_gpu());
	return 0;
}

int hipMemGetInfo(size_t *available, size_t *total)
{
	*available = *total = 0;
	return fake_hip_error(FAKE_HIP_NOT_SUPPORTED);
}

/* Older releases leave a partition's number out. */
int hipDeviceGetPCIBusId(char *text, int size, int ordinal)
{
	const struct fake_machine *machine = fake_machine();
	if (ordinal < 0 || ordinal >= machine->visible)
		return fake_hip_error(FAKE_HIP_INVALID_VALUE);
	unsigned gpu = (unsigned)machine->gpu_of[ordinal];
	unsigned location = fake_pci_location(gpu),
		 function = machine->rocm >= ANVIL_HIP_VERSION(6, 2) ? location & 7 : 0;
	REQUIRE(snprintf(text, (size_t)size, "0000:%02x:00.%x", location >> 8, function) < size);
	return 0;
}

int hipThreadExchangeStreamCaptureMode(int *mode)
{
	REQUIRE(*mode >= 0 && *mode <= ANVIL_HIP_CAPTURE_RELAXED);
	int previous = capture_mode;
	capture_mode = *mode;
	*mode = previous;
	return 0;
}
