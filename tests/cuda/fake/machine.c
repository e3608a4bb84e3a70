/* Machines and their devices. */
#include <stdarg.h>
#include <strings.h>

#include "tests/cuda/fake/driver.h"

struct fake_counters fake_counters;

static const struct fake_machine machines[] = {
	{"h100", "H100", 8, 9, 8, .peer_access = true, .rdma = true},
	{"l40s", "L40S", 4, 8, 1, .peer_access = true, .rdma = true},
	{"bridged", "H100 NVL", 4, 9, 2, .peer_access = true, .rdma = true},
	{"geforce", "GeForce RTX 4090", 2, 8, 1, .peer_access = false},
	{"gb200", "GB200", 4, 10, 4, .peer_access = true, .rdma = true, .fabric = true},
	{"exclusive", "H100", 8, 9, 8, .peer_access = true, .rdma = true, .exclusive = true},
	{"mig", "H100 MIG 3g.40gb", 2, 9, 1, .rdma = true, .mig = true},
};

static struct fake_machine machine;
static atomic_int own_gpu = -1;
static atomic_bool initialised;

void fake_die(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	fputs("fake CUDA driver: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	abort();
}

static void read_machine(void)
{
	static const char *const visibilities[] = {"all", "own", "isolated", "contained"};
	const char *name = getenv("FAKE_CUDA_MACHINE"), *visible = getenv("FAKE_CUDA_VISIBLE");
	for (size_t i = 0; i < ANVIL_COUNT_OF(machines); i++)
		if (name && !strcmp(name, machines[i].name))
			machine = machines[i];
	REQUIRE(machine.name);
	while (visible && strcmp(visible, visibilities[machine.visible]) != 0)
		REQUIRE(++machine.visible < ANVIL_COUNT_OF(visibilities));
	if (machine.mig)
		machine.visible = FAKE_OWN;
}

const struct fake_machine *fake_machine(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, read_machine);
	return &machine;
}

static int visible_count(void)
{
	return fake_machine()->visible == FAKE_ALL ? machine.gpus : 1;
}

int fake_gpu_of(CUdevice ordinal)
{
	REQUIRE(initialised && ordinal >= 0 && ordinal < visible_count());
	return machine.visible == FAKE_ALL ? machine.gpus - 1 - ordinal : ANVIL_MAX(own_gpu, 0);
}

int fake_ordinal_of(int gpu)
{
	for (int ordinal = 0; ordinal < visible_count(); ordinal++)
		if (fake_gpu_of(ordinal) == gpu)
			return ordinal;
	return -1;
}

bool fake_has_access(int from, int to)
{
	return from == to || machine.peer_access;
}

bool fake_has_atomics(int from, int to)
{
	return from / machine.clique == to / machine.clique;
}

void fake_cuda_use_gpu(int gpu)
{
	int none = -1;
	gpu %= fake_machine()->gpus;
	atomic_compare_exchange_strong(&own_gpu, &none, gpu);
	CUcontext context;
	REQUIRE(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, ANVIL_MAX(fake_ordinal_of(gpu), 0)));
	REQUIRE(!cuCtxSetCurrent(context));
}

struct fake_cuda_census fake_cuda_census(void)
{
	return (struct fake_cuda_census){fake_counters.objects, fake_counters.imported_mappings,
					 fake_counters.peer_bytes, fake_counters.pinned_bytes,
					 fake_counters.blocked_calls};
}

CUresult cuInit(unsigned flags)
{
	REQUIRE(!flags && fake_machine());
	initialised = true;
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
	*version = 12080;
	return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
	*text = error == CUDA_ERROR_NOT_SUPPORTED ? "operation not supported" : "refused by the fake driver";
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
	REQUIRE(initialised);
	*count = visible_count();
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	fake_gpu_of(ordinal);
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	fake_gpu_of(device);
	snprintf(name, (size_t)size, "Fake %s", machine.model);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
	memset(uuid, 0xA0 + fake_gpu_of(device), sizeof(*uuid));
	return CUDA_SUCCESS;
}

static int attribute_of(CUdevice_attribute attribute)
{
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
		return machine.major;
	case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
		return 132;
	case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
		return true;
	case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
		return machine.exclusive ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
		return machine.rdma;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
		return machine.rdma ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
				    : CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE;
	case CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED:
		return machine.fabric;
	default:
		fake_die("attribute %d is not known to " __FILE__, attribute);
	}
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	fake_gpu_of(device);
	*value = attribute_of(attribute);
	return CUDA_SUCCESS;
}

static void write_bus_id(int gpu, char *text, size_t size)
{
	snprintf(text, size, "0000:%02X:00.0", 0x1A + 0x10 * (machine.mig ? 0 : gpu));
}

static bool has_bus_id(int gpu, const char *text)
{
	char own[32];
	write_bus_id(gpu, own, sizeof(own));
	return !strcasecmp(own, text);
}

CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device)
{
	write_bus_id(fake_gpu_of(device), text, (size_t)size);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *text)
{
	for (*device = 0; *device < visible_count(); ++*device)
		if (has_bus_id(fake_gpu_of(*device), text))
			return CUDA_SUCCESS;
	return CUDA_ERROR_INVALID_DEVICE;
}

/* A device is not its own peer. */
CUresult cuDeviceCanAccessPeer(int *access, CUdevice from, CUdevice to)
{
	*access = from != to && fake_has_access(fake_gpu_of(from), fake_gpu_of(to));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice from, CUdevice to)
{
	REQUIRE(attribute == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED && from != to);
	*value = fake_has_atomics(fake_gpu_of(from), fake_gpu_of(to));
	return CUDA_SUCCESS;
}

int fake_management_find(const char *bus_id)
{
	for (int gpu = 0; gpu < fake_machine()->gpus; gpu++)
		if (has_bus_id(gpu, bus_id) && (machine.visible != FAKE_CONTAINED || gpu == own_gpu))
			return gpu;
	return -1;
}
