/* What this GPU can do to another's memory. CUDA answers for the GPUs that this process sees, and NVML for the rest. */
#include <dlfcn.h>
#include <string.h>

#include "plugin/platform/cuda/device.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

enum {
	NVML_P2P_READ = 0,
	NVML_P2P_WRITE = 1,
	NVML_P2P_ATOMICS = 3,
	NVML_P2P_OK = 0,
};

struct peer_access {
	bool access, atomics;
};

/* A result of 0 is success. */
static struct nvml {
	int (*nvmlInit_v2)(void);
	int (*nvmlShutdown)(void);
	int (*nvmlDeviceGetHandleByPciBusId_v2)(const char *address, void **gpu);
	int (*nvmlDeviceGetP2PStatus)(void *from, void *to, int capability, int *status);
} nvml;
static bool has_nvml;

#define SYMBOL(name) {#name, offsetof(struct nvml, name)}

static void load_nvml(void)
{
	static const struct anvil_symbol symbols[] = {SYMBOL(nvmlInit_v2), SYMBOL(nvmlShutdown),
						      SYMBOL(nvmlDeviceGetHandleByPciBusId_v2),
						      SYMBOL(nvmlDeviceGetP2PStatus)};
	void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
	has_nvml = library && !anvil_load_symbols(library, symbols, ANVIL_COUNT_OF(symbols), &nvml);
}

static bool nvml_allows(void *from, void *to, int capability)
{
	int status;
	return !nvml.nvmlDeviceGetP2PStatus(from, to, capability, &status) && status == NVML_P2P_OK;
}

/* Returns whether NVML knows both. */
static bool ask_nvml(const char *ours, const char *theirs, struct peer_access *out)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load_nvml);
	if (!has_nvml || nvml.nvmlInit_v2())
		return false;
	void *from, *to;
	bool known = !nvml.nvmlDeviceGetHandleByPciBusId_v2(ours, &from) &&
		     !nvml.nvmlDeviceGetHandleByPciBusId_v2(theirs, &to);
	if (known)
		*out = (struct peer_access){nvml_allows(from, to, NVML_P2P_READ) &&
						    nvml_allows(from, to, NVML_P2P_WRITE),
					    nvml_allows(from, to, NVML_P2P_ATOMICS)};
	nvml.nvmlShutdown();
	return known;
}

static bool is_same_board(const struct anvil_device *device, const struct anvil_device_id *peer)
{
	return !strcmp(device->id.text, peer->text);
}

/* Notes quietly why there is no access. */
static struct peer_access access_to(const struct anvil_device *device, const struct anvil_device_id *peer)
{
	struct peer_access found = {false, false};
	int ordinal, access = 0, atomics = 0;
	if (is_same_board(device, peer)) {
		found.access = found.atomics = !memcmp(device->id.uuid, peer->uuid, sizeof(peer->uuid));
		if (!found.access)
			anvil_note_error("it is on another MIG instance of GPU %s", peer->text);
		return found;
	}
	if (!anvil_cuda.cuDeviceGetByPCIBusId(&ordinal, peer->text)) {
		anvil_cuda.cuDeviceCanAccessPeer(&access, device->ordinal, ordinal);
		anvil_cuda.cuDeviceGetP2PAttribute(&atomics, CU_P2P_NATIVE_ATOMICS, device->ordinal, ordinal);
		found = (struct peer_access){access, atomics};
	} else if (!ask_nvml(device->id.text, peer->text, &found)) {
		anvil_note_error("neither CUDA nor NVML shows GPU %s to this process", peer->text);
		return found;
	}
	if (!found.access)
		anvil_note_error("there is no peer access to GPU %s", peer->text);
	return found;
}

bool anvil_cuda_can_map(struct anvil_device *device, const struct anvil_device_id *peer)
{
	return access_to(device, peer).access;
}

bool anvil_cuda_can_add(struct anvil_device *device, const struct anvil_device_id *peer)
{
	return access_to(device, peer).atomics;
}

bool anvil_cuda_is_hidden(struct anvil_device *device, const struct anvil_device_id *peer)
{
	int ordinal;
	return !is_same_board(device, peer) && anvil_cuda.cuDeviceGetByPCIBusId(&ordinal, peer->text);
}
