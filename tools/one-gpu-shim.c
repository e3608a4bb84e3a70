/*
 * Preload this to run a program that wants a GPU for each of its threads, such as nccl-tests, on a single one.
 * Every ordinal becomes 0. A device-wide wait would deadlock against another rank's waiting kernel, so it becomes a
 * wait for the legacy stream.
 */
#include <dlfcn.h>
#include <stddef.h>

#define DEVICES 64
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int cudaGetDeviceCount(int *count);
int cudaSetDevice(int device);
int cudaGetDeviceProperties(void *properties, int device);
int cudaDeviceGetAttribute(int *value, int attribute, int device);
int cudaDeviceSynchronize(void);
int cudaStreamSynchronize(void *stream);
int ncclCommInitAll(void *comms, int count, const int *devices);

int cudaGetDeviceCount(int *count)
{
	int result = NEXT(cudaGetDeviceCount)(count);
	if (!result)
		*count = DEVICES;
	return result;
}

int cudaSetDevice(int device)
{
	(void)device;
	return NEXT(cudaSetDevice)(0);
}

int cudaGetDeviceProperties(void *properties, int device)
{
	(void)device;
	return NEXT(cudaGetDeviceProperties)(properties, 0);
}

int cudaDeviceGetAttribute(int *value, int attribute, int device)
{
	(void)device;
	return NEXT(cudaDeviceGetAttribute)(value, attribute, 0);
}

int cudaDeviceSynchronize(void)
{
	return NEXT(cudaStreamSynchronize)(NULL);
}

int ncclCommInitAll(void *comms, int count, const int *devices)
{
	static const int zeros[DEVICES];
	return NEXT(ncclCommInitAll)(comms, count, count <= DEVICES ? zeros : devices);
}
