/*
 * Preloaded by `gin-anvil run --one-gpu`, this shows a program several GPUs that are all the first one. It stands
 * between the program and libcudart.so, so a program that links the runtime statically goes past it.
 */
#include "one-gpu-shim.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

#define ERROR_MEMORY_ALLOCATION 2
#define ERROR_INITIALIZATION 3
#define ERROR_INVALID_DEVICE 101
#define NO_DEVICE (-1)

/* Calls the library's own function. */
#define NEXT(name, ...)                                                                                 \
	({                                                                                              \
		__typeof__(name) *next_ = (__typeof__(name) *)find(#name, __builtin_return_address(0)); \
		next_ ? next_(__VA_ARGS__) : ERROR_INITIALIZATION;                                      \
	})

/* Defines a function that differs from the runtime's only in its ordinals. */
#define FORWARD(name, parameters, ...)          \
	int name parameters;                    \
	int name parameters                     \
	{                                       \
		return NEXT(name, __VA_ARGS__); \
	}

int cudaGetDeviceCount(int *count);
int cudaSetDevice(int device);
int cudaDeviceCanAccessPeer(int *can, int device, int peer);
int cudaDeviceEnablePeerAccess(int peer, unsigned flags);
int cudaDeviceDisablePeerAccess(int peer);
int cudaStreamCreate(void **stream);
int cudaStreamCreateWithFlags(void **stream, unsigned flags);
int cudaStreamCreateWithPriority(void **stream, unsigned flags, int priority);
int cudaStreamDestroy(void *stream);
int cudaStreamSynchronize(void *stream);
int cudaDeviceSynchronize(void);
int ncclCommInitAll(void *comms, int count, const int *devices);

struct stream {
	struct stream *next;
	void *handle;
	int device;
	int waiters;
};

static _Thread_local int current_device;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wait_ended = PTHREAD_COND_INITIALIZER;
static struct stream *streams;

/* RTLD_NEXT does not see what came in with RTLD_LOCAL, as Python's modules do; the caller's own handle does. */
static void *find(const char *name, void *caller)
{
	void *function = dlsym(RTLD_NEXT, name), *library;
	Dl_info found, self;
	if (function || !dladdr(caller, &found) || !(library = dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD)))
		return function;
	function = dlsym(library, name);
	dlclose(library);
	bool ours = dladdr(function, &found) && dladdr(&lock, &self) && found.dli_fbase == self.dli_fbase;
	return ours ? NULL : function;
}

static int shown_gpus(void)
{
	const char *text = getenv(ANVIL_SHIM_GPUS_VARIABLE);
	int gpus = text ? anvil_shim_parse_gpus(text) : 0;
	return gpus ? gpus : anvil_shim_parse_gpus(ANVIL_SHIM_DEFAULT_GPUS);
}

/* The runtime itself refuses an ordinal that is not shown. */
static int real(int device)
{
	return device >= 0 && device < shown_gpus() ? 0 : NO_DEVICE;
}

int cudaGetDeviceCount(int *count)
{
	int result = NEXT(cudaGetDeviceCount, count);
	if (!result)
		*count = shown_gpus();
	return result;
}

int cudaSetDevice(int device)
{
	int result = NEXT(cudaSetDevice, real(device));
	if (!result)
		current_device = device;
	return result;
}

/* clang-format off */
FORWARD(cudaInitDevice, (int device, unsigned device_flags, unsigned flags), real(device), device_flags, flags)
FORWARD(cudaGetDeviceProperties, (void *properties, int device), properties, real(device))
FORWARD(cudaGetDeviceProperties_v2, (void *properties, int device), properties, real(device))
FORWARD(cudaDeviceGetAttribute, (int *value, int attribute, int device), value, attribute, real(device))
FORWARD(cudaDeviceGetPCIBusId, (char *id, int length, int device), id, length, real(device))
FORWARD(cudaDeviceGetDefaultMemPool, (void **pool, int device), pool, real(device))
FORWARD(cudaMemcpyPeer, (void *dst, int to, const void *src, int from, size_t size),
	dst, real(to), src, real(from), size)
FORWARD(cudaMemcpyPeerAsync, (void *dst, int to, const void *src, int from, size_t size, void *stream),
	dst, real(to), src, real(from), size, stream)
/* clang-format on */

int cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
	int result = NEXT(cudaDeviceCanAccessPeer, can, real(device), real(peer));
	if (!result)
		*can = device != peer;
	return result;
}

int cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
	(void)flags;
	return real(peer) == NO_DEVICE ? ERROR_INVALID_DEVICE : 0;
}

int cudaDeviceDisablePeerAccess(int peer)
{
	return real(peer) == NO_DEVICE ? ERROR_INVALID_DEVICE : 0;
}

int ncclCommInitAll(void *comms, int count, const int *devices)
{
	int first_gpu[ANVIL_SHIM_MAX_GPUS];
	for (int i = 0; i < count && i < ANVIL_SHIM_MAX_GPUS; i++)
		first_gpu[i] = real(devices ? devices[i] : i);
	return NEXT(ncclCommInitAll, comms, count, count <= ANVIL_SHIM_MAX_GPUS ? first_gpu : devices);
}

static int remember(int result, void *const *handle)
{
	struct stream *stream = result ? NULL : malloc(sizeof(*stream));
	if (!stream)
		return result ? result : ERROR_MEMORY_ALLOCATION;
	pthread_mutex_lock(&lock);
	*stream = (struct stream){.next = streams, .handle = *handle, .device = current_device};
	streams = stream;
	pthread_mutex_unlock(&lock);
	return 0;
}

int cudaStreamCreate(void **stream)
{
	return remember(NEXT(cudaStreamCreate, stream), stream);
}

int cudaStreamCreateWithFlags(void **stream, unsigned flags)
{
	return remember(NEXT(cudaStreamCreateWithFlags, stream, flags), stream);
}

int cudaStreamCreateWithPriority(void **stream, unsigned flags, int priority)
{
	return remember(NEXT(cudaStreamCreateWithPriority, stream, flags, priority), stream);
}

static struct stream **link_to(const void *handle)
{
	struct stream **link = &streams;
	while (*link && (*link)->handle != handle)
		link = &(*link)->next;
	return link;
}

int cudaStreamDestroy(void *stream)
{
	pthread_mutex_lock(&lock);
	struct stream **link, *known;
	while ((known = *(link = link_to(stream))) && known->waiters)
		pthread_cond_wait(&wait_ended, &lock);
	if (known)
		*link = known->next;
	pthread_mutex_unlock(&lock);
	free(known);
	return NEXT(cudaStreamDestroy, stream);
}

/* A wait for the whole GPU would include another rank's kernel, which may be waiting for this rank's next one. */
int cudaDeviceSynchronize(void)
{
	int result = NEXT(cudaStreamSynchronize, NULL);
	pthread_mutex_lock(&lock);
	for (struct stream *stream = streams; stream && !result; stream = stream->next) {
		if (stream->device != current_device)
			continue;
		stream->waiters++;
		pthread_mutex_unlock(&lock);
		result = NEXT(cudaStreamSynchronize, stream->handle);
		pthread_mutex_lock(&lock);
		stream->waiters--;
		pthread_cond_broadcast(&wait_ended);
	}
	pthread_mutex_unlock(&lock);
	return result;
}
