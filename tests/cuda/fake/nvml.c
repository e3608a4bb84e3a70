/* NVML, which knows the GPUs that CUDA hides. */
#include "tests/cuda/fake/driver.h"

#define NVML_NOT_FOUND 6
#define NVML_P2P_ATOMICS 3
#define NVML_P2P_NOT_SUPPORTED 5

int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, const int **handle);
int nvmlDeviceGetP2PStatus(const int *from, const int *to, int capability, int *status);

static atomic_int users;

int nvmlInit_v2(void)
{
	users++;
	return 0;
}

int nvmlShutdown(void)
{
	REQUIRE(users--);
	return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, const int **handle)
{
	static const int gpus[FAKE_MAX_GPUS] = {0, 1, 2, 3, 4, 5, 6, 7};
	REQUIRE(users);
	const int gpu = fake_management_find(bus_id);
	if (gpu < 0)
		return NVML_NOT_FOUND;
	*handle = &gpus[gpu];
	return 0;
}

int nvmlDeviceGetP2PStatus(const int *from, const int *to, int capability, int *status)
{
	REQUIRE(users && capability >= 0 && capability <= NVML_P2P_ATOMICS);
	const bool works = capability == NVML_P2P_ATOMICS ? fake_has_atomics(*from, *to) : fake_has_access(*from, *to);
	*status = works ? 0 : NVML_P2P_NOT_SUPPORTED;
	return 0;
}
