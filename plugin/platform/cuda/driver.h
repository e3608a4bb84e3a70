/* The part of the CUDA driver's API that we use, so that no toolkit is needed to build. Names are NVIDIA's. */
#ifndef ANVIL_PLATFORM_CUDA_DRIVER_H
#define ANVIL_PLATFORM_CUDA_DRIVER_H

#include "abi/layout.h"

enum {
	CU_SUCCESS = 0,
	CU_OUT_OF_MEMORY = 2,
	CU_DEINITIALIZED = 4,
	CU_NOT_READY = 600,

	CU_ATTRIBUTE_COMPUTE_MODE = 20,
	CU_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
	CU_ATTRIBUTE_HOST_NATIVE_ATOMICS = 86,
	CU_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT = 102,
	CU_ATTRIBUTE_RDMA_WITH_VMM = 110,
	CU_ATTRIBUTE_RDMA_WRITES_ORDERING = 118,
	CU_RDMA_WRITES_ORDERED_FOR_OWNER = 100,
	CU_COMPUTE_EXCLUSIVE_PROCESS = 3,
	CU_P2P_NATIVE_ATOMICS = 3,

	CU_LIMIT_STACK = 0,
	CU_LIMIT_PRINTF = 1,
	CU_LIMIT_HEAP = 2,
	CU_STREAM_FLAG_NON_BLOCKING = 1,
	CU_CAPTURE_RELAXED = 2,
	CU_STREAM_LEGACY_HANDLE = 1,
	CU_COPY_IN_STREAM_ORDER = 1,
	CU_COPY_BESIDE_COMPUTE = 1,

	CU_HOST_PORTABLE_AND_MAPPED = 1 | 2,
	CU_POINTER_MEMORY_TYPE = 2,
	CU_POINTER_BUFFER_ID = 7,
	CU_MEMORY_HOST = 1,
	CU_MEMORY_DEVICE = 2,
	CU_WRITE_64 = 5,
	CU_ALLOCATION_PINNED = 1,
	CU_HANDLE_DESCRIPTOR = 1,
	CU_HANDLE_FABRIC = 8,
	CU_FABRIC_HANDLE_BYTES = 64,
	CU_LOCATION_DEVICE = 1,
	CU_ACCESS_READ_WRITE = 3,
};

struct cu_location {
	int type, id;
};

/* CUmemAllocationProp */
struct cu_allocation {
	int type, handle_types;
	struct cu_location location;
	void *win32_metadata;
	unsigned char compression, rdma_capable, reserved[6];
};
ANVIL_ASSERT_SIZE(cu_allocation, 32);

/* CUmemAccessDesc */
struct cu_access {
	struct cu_location location;
	int flags;
};

/* CUmemcpyAttributes */
struct cu_copy_attributes {
	int order;
	struct cu_location source_hint, destination_hint;
	unsigned flags;
};

/* CUDA_MEMCPY2D */
struct cu_copy_2d {
	struct cu_copy_side {
		size_t x, y;
		int memory_type;
		void *host;
		uint64_t device;
		void *array;
		size_t pitch;
	} src, dst;
	size_t width, height;
};
ANVIL_ASSERT_SIZE(cu_copy_2d, 128);

/* Name, the suffix of the symbol that has this signature, parameters. Contexts, streams and modules are pointers. */
#define ANVIL_CUDA_CALLS(X)                                                                                         \
	X(cuInit, "", unsigned)                                                                                     \
	X(cuDriverGetVersion, "", int *)                                                                            \
	X(cuGetErrorString, "", int, const char **)                                                                 \
	X(cuDeviceGetCount, "", int *)                                                                              \
	X(cuDeviceGetName, "", char *, int, int)                                                                    \
	X(cuDeviceGetUuid, "_v2", void *, int)                                                                      \
	X(cuDeviceGetAttribute, "", int *, int, int)                                                                \
	X(cuDeviceGetPCIBusId, "", char *, int, int)                                                                \
	X(cuDeviceGetByPCIBusId, "", int *, const char *)                                                           \
	X(cuDeviceCanAccessPeer, "", int *, int, int)                                                               \
	X(cuDeviceGetP2PAttribute, "", int *, int, int, int)                                                        \
	X(cuDevicePrimaryCtxRetain, "", void **, int)                                                               \
	X(cuDevicePrimaryCtxRelease, "_v2", int)                                                                    \
	X(cuCtxCreate, "_v2", void **, unsigned, int)                                                               \
	X(cuCtxDestroy, "_v2", void *)                                                                              \
	X(cuCtxPushCurrent, "_v2", void *)                                                                          \
	X(cuCtxPopCurrent, "_v2", void **)                                                                          \
	X(cuCtxSetCurrent, "", void *)                                                                              \
	X(cuCtxSynchronize, "", void)                                                                               \
	X(cuMemGetInfo, "_v2", size_t *, size_t *)                                                                  \
	X(cuCtxGetDevice, "", int *)                                                                                \
	X(cuCtxSetLimit, "", int, size_t)                                                                           \
	X(cuCtxGetStreamPriorityRange, "", int *, int *)                                                            \
	X(cuThreadExchangeStreamCaptureMode, "", int *)                                                             \
	X(cuStreamCreateWithPriority, "", void **, unsigned, int)                                                   \
	X(cuStreamDestroy, "_v2", void *)                                                                           \
	X(cuStreamSynchronize, "", void *)                                                                          \
	X(cuStreamQuery, "", void *)                                                                                \
	X(cuStreamIsCapturing, "", void *, int *)                                                                   \
	X(cuStreamBatchMemOp, "_v2", void *, unsigned, void *, unsigned)                                            \
	X(cuModuleLoadData, "", void **, const void *)                                                              \
	X(cuModuleUnload, "", void *)                                                                               \
	X(cuModuleGetFunction, "", void **, void *, const char *)                                                   \
	X(cuLaunchKernel, "", void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, \
	  void **, void **)                                                                                         \
	X(cuMemcpyAsync, "", uint64_t, uint64_t, size_t, void *)                                                    \
	X(cuMemcpy2DAsync, "_v2", const struct cu_copy_2d *, void *)                                                \
	X(cuMemsetD8Async, "", uint64_t, unsigned char, size_t, void *)                                             \
	X(cuMemHostAlloc, "", void **, size_t, unsigned)                                                            \
	X(cuMemFreeHost, "", void *)                                                                                \
	X(cuPointerGetAttribute, "", void *, int, uint64_t)                                                         \
	X(cuMemGetAddressRange, "_v2", uint64_t *, size_t *, uint64_t)                                              \
	X(cuMemGetAllocationGranularity, "", size_t *, const struct cu_allocation *, int)                           \
	X(cuMemGetAllocationPropertiesFromHandle, "", struct cu_allocation *, uint64_t)                             \
	X(cuMemCreate, "", uint64_t *, size_t, const struct cu_allocation *, uint64_t)                              \
	X(cuMemRetainAllocationHandle, "", uint64_t *, void *)                                                      \
	X(cuMemRelease, "", uint64_t)                                                                               \
	X(cuMemExportToShareableHandle, "", void *, uint64_t, int, uint64_t)                                        \
	X(cuMemImportFromShareableHandle, "", uint64_t *, void *, int)                                              \
	X(cuMemAddressReserve, "", uint64_t *, size_t, size_t, uint64_t, uint64_t)                                  \
	X(cuMemAddressFree, "", uint64_t, size_t)                                                                   \
	X(cuMemMap, "", uint64_t, size_t, size_t, uint64_t, uint64_t)                                               \
	X(cuMemUnmap, "", uint64_t, size_t)                                                                         \
	X(cuMemSetAccess, "", uint64_t, size_t, const struct cu_access *, size_t)                                   \
	X(cuMemGetAccess, "", uint64_t *, const struct cu_location *, uint64_t)

struct anvil_cuda_driver {
#define ANVIL_CUDA_MEMBER(name, suffix, ...) int (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
	ANVIL_CUDA_CALLS(ANVIL_CUDA_MEMBER)
#undef ANVIL_CUDA_MEMBER
	/* Null before CUDA 13. */
	int (*cuMemcpyBatchAsync)(void **, void **, size_t *, size_t, struct cu_copy_attributes *, size_t *, size_t,
				  void *);
};

/* Filled once anvil_cuda_probe() has succeeded. */
extern struct anvil_cuda_driver anvil_cuda;

int anvil_cuda_probe(void);

/* Turns a result into 0 or a negative errno, and quietly notes the call that failed. */
int anvil_cuda_check(const char *call, int result);
#define CU(call, ...) anvil_cuda_check(#call, anvil_cuda.call(__VA_ARGS__))

/* 0 if the driver is too old to know it. */
int anvil_cuda_attribute(int ordinal, int attribute);

/* Makes a context current, and lets this thread call the driver while another captures a graph. */
int anvil_cuda_enter(void *context);
/* Takes what anvil_cuda_enter() returned. */
void anvil_cuda_leave(int capture_mode);

#endif
