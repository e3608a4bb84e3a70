/* The ordinals that the program sees, and the calls that take one. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>

#include "count.h"
#include "shim.h"

#define NO_DEVICE (-1)

/* Defines a function that differs from the runtime's only in its ordinals. */
#define FORWARD(name, parameters, ...)                  \
	int name parameters;                            \
	int name parameters                             \
	{                                               \
		return NEXT(CALLER, name, __VA_ARGS__); \
	}

int cudaGetDeviceCount(int *count);
int cudaSetDevice(int device);
int cudaDeviceCanAccessPeer(int *can, int device, int peer);
int cudaDeviceEnablePeerAccess(int peer, unsigned flags);
int cudaDeviceDisablePeerAccess(int peer);
int ncclCommInitAll(void *comms, int count, const int *devices);

static _Thread_local int current_device;
static _Thread_local uint64_t ordinals_chosen;
static _Atomic uint64_t ordinals_used;

int current_ordinal(void)
{
	return current_device;
}

bool has_several_ranks(void)
{
	return __builtin_popcountll(ordinals_used) > 1;
}

/* RTLD_NEXT does not see what came in with RTLD_LOCAL, as Python's modules do; the caller's own handle does. */
void *find_next(const char *name, void *caller)
{
	void *function = dlsym(RTLD_NEXT, name), *library;
	Dl_info found, self;
	if (function || !dladdr(caller, &found) || !(library = dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD)))
		return function;
	function = dlsym(library, name);
	dlclose(library);
	bool ours = dladdr(function, &found) && dladdr(&ordinals_used, &self) && found.dli_fbase == self.dli_fbase;
	return ours ? NULL : function;
}

static int shown_gpus(void)
{
	const char *text = getenv(ANVIL_SHIM_GPUS_VARIABLE);
	int gpus = text ? anvil_shim_parse_gpus(text) : 0;
	return gpus ? gpus : anvil_shim_parse_gpus(ANVIL_SHIM_DEFAULT_GPUS);
}

/* The runtime itself refuses an ordinal that is not shown. */
int real_ordinal(int device)
{
	return device >= 0 && device < shown_gpus() ? 0 : NO_DEVICE;
}

static uint64_t bit_of(int device)
{
	return device >= 0 && device < shown_gpus() ? 1ULL << device : 0;
}

int cudaGetDeviceCount(int *count)
{
	int result = NEXT(CALLER, cudaGetDeviceCount, count);
	if (!result)
		*count = shown_gpus();
	return result;
}

/* The runtime and NCCL tell every rank that its device is 0. A thread that is one rank and sets that stays that rank.
 */
static bool only_restores(int device)
{
	return device == 0 && __builtin_popcountll(ordinals_chosen) == 1;
}

int cudaSetDevice(int device)
{
	int result = NEXT(CALLER, cudaSetDevice, real_ordinal(device));
	if (result || only_restores(device))
		return result;
	current_device = device;
	ordinals_chosen |= bit_of(device);
	ordinals_used |= bit_of(device);
	return 0;
}

/* clang-format off */
FORWARD(cudaInitDevice, (int device, unsigned device_flags, unsigned flags), real_ordinal(device), device_flags, flags)
FORWARD(cudaGetDeviceProperties, (void *properties, int device), properties, real_ordinal(device))
FORWARD(cudaGetDeviceProperties_v2, (void *properties, int device), properties, real_ordinal(device))
FORWARD(cudaDeviceGetAttribute, (int *value, int attribute, int device), value, attribute, real_ordinal(device))
FORWARD(cudaDeviceGetPCIBusId, (char *id, int length, int device), id, length, real_ordinal(device))
FORWARD(cudaDeviceGetDefaultMemPool, (void **pool, int device), pool, real_ordinal(device))
/* clang-format on */

int cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
	int result = NEXT(CALLER, cudaDeviceCanAccessPeer, can, real_ordinal(device), real_ordinal(peer));
	if (!result)
		*can = device != peer;
	return result;
}

int cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
	(void)flags;
	return real_ordinal(peer) == NO_DEVICE ? ERROR_INVALID_DEVICE : 0;
}

int cudaDeviceDisablePeerAccess(int peer)
{
	return real_ordinal(peer) == NO_DEVICE ? ERROR_INVALID_DEVICE : 0;
}

int ncclCommInitAll(void *comms, int count, const int *devices)
{
	int first_gpu[ANVIL_SHIM_MAX_GPUS];
	for (int i = 0; i < count && i < ANVIL_SHIM_MAX_GPUS; i++) {
		int device = devices ? devices[i] : i;
		first_gpu[i] = real_ordinal(device);
		ordinals_used |= bit_of(device);
	}
	return NEXT(CALLER, ncclCommInitAll, comms, count, count <= ANVIL_SHIM_MAX_GPUS ? first_gpu : devices);
}
