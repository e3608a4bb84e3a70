/*
 * The part of HIP, ROCr and libdrm_amdgpu that is used here, so that the build needs no ROCm. Handles are `void *`
 * and enums `int`. tests/amd/ compares all of it with the vendor's headers.
 */
#ifndef ANVIL_PLATFORM_HIP_ROCM_ABI_H
#define ANVIL_PLATFORM_HIP_ROCM_ABI_H

#include "abi/layout.h"

#define ANVIL_HIP_VERSION(major, minor) ((major) * 10000000 + (minor) * 100000)

enum {
	ANVIL_HIP_OUT_OF_MEMORY = 2,

	ANVIL_HIP_MALLOC_DEFAULT = 0,
	ANVIL_HIP_MALLOC_UNCACHED = 3,
	ANVIL_HIP_HOST_PORTABLE = 1,
	ANVIL_HIP_HOST_MAPPED = 2,
	ANVIL_HIP_HOST_UNCACHED = 0x10000000, /* from ROCm 7.0 */
	ANVIL_HIP_HOST_COHERENT = 0x40000000,
	ANVIL_HIP_MEMORY_UNREGISTERED = 0,
	ANVIL_HIP_MEMORY_HOST = 1,
	ANVIL_HIP_MEMORY_DEVICE = 2,

	ANVIL_HIP_COPY_DEFAULT = 4,
	ANVIL_HIP_STREAM_NON_BLOCKING = 1,
	ANVIL_HIP_CAPTURE_RELAXED = 2,

	ANVIL_HIP_IPC_LAZY_PEER_ACCESS = 1,

	ANVIL_HSA_PROFILE_FULL = 1,
	ANVIL_HSA_DEFAULT_ROUNDING = 0,
	ANVIL_HSA_QUEUE_MULTI = 0,
	ANVIL_HSA_PRIORITY_HIGH = 2,
	ANVIL_HSA_KERNEL_PRIVATE_BYTES = 14,
	ANVIL_HSA_KERNEL_OBJECT = 22,
	ANVIL_HSA_AGENT_LOCATION = 0xA006,
	ANVIL_HSA_AGENT_DOMAIN = 0xA00F,
	/* A kernel of one dimension, behind a barrier, with an acquire and a release at system scope. */
	ANVIL_HSA_DISPATCH_HEADER = 2 | 1 << 8 | 2 << 9 | 2 << 11 | 1 << 16,

	ANVIL_DRM_HANDLE_DMA_BUF = 2,
	ANVIL_DRM_VA_MAP = 1,
	ANVIL_DRM_VA_UNMAP = 2,
	ANVIL_DRM_PAGE_READ_WRITE = 6,
	ANVIL_DRM_FIRMWARE_SDMA = 0x0B,
};

struct anvil_hip_pointer_attributes {
	int type;
	int device;
	void *device_pointer;
	void *host_pointer;
	int is_managed;
	unsigned flags;
};

struct anvil_hip_ipc_handle {
	char bytes[64];
};

struct anvil_hsa_ipc_handle {
	uint32_t words[8];
};

/* Of an agent, a signal, an executable and so on. */
struct anvil_hsa_handle {
	uint64_t handle;
};

struct anvil_hsa_pointer_info {
	uint32_t size, type;
	uint64_t unused[4];
	struct anvil_hsa_handle owner;
};

struct anvil_hsa_packet {
	uint32_t header;
	uint16_t block[3], unused;
	uint32_t grid[3], private_bytes, group_bytes;
	uint64_t kernel;
	void *arguments;
	uint64_t reserved;
	struct anvil_hsa_handle completion;
};

/* The start of it. */
struct anvil_hsa_queue {
	uint32_t type, features;
	struct anvil_hsa_packet *packets;
	struct anvil_hsa_handle doorbell;
};

struct anvil_drm_import {
	void *buffer;
	uint64_t size;
};

/* F(result, name, parameters). Every ROCm from 6.0 on has these. */
#define ANVIL_HIP_FUNCTIONS(F)                                                                 \
	F(int, hipRuntimeGetVersion, (int *))                                                  \
	F(const char *, hipGetErrorName, (int))                                                \
	F(int, hipGetLastError, (void))                                                        \
	F(int, hipGetDeviceCount, (int *))                                                     \
	F(int, hipGetDevice, (int *))                                                          \
	F(int, hipSetDevice, (int))                                                            \
	F(int, hipDeviceSynchronize, (void))                                                   \
	F(int, hipMemGetInfo, (size_t *, size_t *))                                            \
	F(int, hipDeviceGetPCIBusId, (char *, int, int))                                       \
	F(int, hipThreadExchangeStreamCaptureMode, (int *))                                    \
	F(int, hipExtMallocWithFlags, (void **, size_t, unsigned))                             \
	F(int, hipFree, (void *))                                                              \
	F(int, hipHostMalloc, (void **, size_t, unsigned))                                     \
	F(int, hipHostFree, (void *))                                                          \
	F(int, hipPointerGetAttributes, (struct anvil_hip_pointer_attributes *, const void *)) \
	F(int, hipMemGetAddressRange, (void **, size_t *, void *))                             \
	F(int, hipMemcpyAsync, (void *, const void *, size_t, int, void *))                    \
	F(int, hipIpcGetMemHandle, (struct anvil_hip_ipc_handle *, void *))                    \
	F(int, hipIpcOpenMemHandle, (void **, struct anvil_hip_ipc_handle, unsigned))          \
	F(int, hipIpcCloseMemHandle, (void *))                                                 \
	F(int, hipStreamCreateWithPriority, (void **, unsigned, int))                          \
	F(int, hipStreamDestroy, (void *))                                                     \
	F(int, hipStreamSynchronize, (void *))                                                 \
	F(int, hipStreamIsCapturing, (void *, int *))                                          \
	F(int, hipStreamWriteValue32, (void *, void *, uint32_t, unsigned))                    \
	F(int, hipStreamWaitValue32, (void *, void *, uint32_t, unsigned, uint32_t))           \
	F(int, hipModuleLoadData, (void **, const void *))                                     \
	F(int, hipModuleUnload, (void *))                                                      \
	F(int, hipModuleGetFunction, (void **, void *, const char *))                          \
	F(int, hipModuleLaunchKernel,                                                          \
	  (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **))

/* Only recent releases have this. */
#define ANVIL_HIP_BATCH_FUNCTIONS(F) \
	F(int, hipMemcpyBatchAsync, (void **, void **, size_t *, size_t, void *, size_t *, size_t, size_t *, void *))

/*
 * Memory is exported by ROCr. Up to ROCm 7.1 at least, hipMemRetainAllocationHandle crashes on hipMalloc memory and
 * takes no reference, where later releases take one.
 */
#define ANVIL_HSA_FUNCTIONS(F)                                                                   \
	F(int, hsa_amd_vmem_retain_alloc_handle, (struct anvil_hsa_handle *, void *))            \
	F(int, hsa_amd_vmem_export_shareable_handle, (int *, struct anvil_hsa_handle, uint64_t)) \
	F(int, hsa_amd_vmem_handle_release, (struct anvil_hsa_handle))                           \
	F(int, hsa_amd_portable_export_dmabuf, (const void *, size_t, int *, uint64_t *))

#define ANVIL_HSA_QUEUE_FUNCTIONS(F)                                                                              \
	F(int, hsa_amd_pointer_info, (const void *, struct anvil_hsa_pointer_info *, void *, uint32_t *, void *)) \
	F(int, hsa_amd_ipc_memory_create, (void *, size_t, struct anvil_hsa_ipc_handle *))                        \
	F(int, hsa_amd_ipc_memory_attach,                                                                         \
	  (const struct anvil_hsa_ipc_handle *, size_t, uint32_t, const struct anvil_hsa_handle *, void **))      \
	F(int, hsa_amd_ipc_memory_detach, (void *))                                                               \
	F(int, hsa_agent_get_info, (struct anvil_hsa_handle, int, void *))                                        \
	F(int, hsa_code_object_reader_create_from_memory, (const void *, size_t, struct anvil_hsa_handle *))      \
	F(int, hsa_code_object_reader_destroy, (struct anvil_hsa_handle))                                         \
	F(int, hsa_executable_create_alt, (int, int, const char *, struct anvil_hsa_handle *))                    \
	F(int, hsa_executable_load_agent_code_object,                                                             \
	  (struct anvil_hsa_handle, struct anvil_hsa_handle, struct anvil_hsa_handle, const char *, void *))      \
	F(int, hsa_executable_freeze, (struct anvil_hsa_handle, const char *))                                    \
	F(int, hsa_executable_destroy, (struct anvil_hsa_handle))                                                 \
	F(int, hsa_executable_get_symbol_by_name,                                                                 \
	  (struct anvil_hsa_handle, const char *, const struct anvil_hsa_handle *, struct anvil_hsa_handle *))    \
	F(int, hsa_executable_symbol_get_info, (struct anvil_hsa_handle, int, void *))                            \
	F(int, hsa_signal_create, (int64_t, uint32_t, const void *, struct anvil_hsa_handle *))                   \
	F(int, hsa_signal_destroy, (struct anvil_hsa_handle))                                                     \
	F(int64_t, hsa_signal_load_scacquire, (struct anvil_hsa_handle))                                          \
	F(void, hsa_signal_store_screlease, (struct anvil_hsa_handle, int64_t))                                   \
	F(int, hsa_queue_create,                                                                                  \
	  (struct anvil_hsa_handle, uint32_t, uint32_t, void *, void *, uint32_t, uint32_t,                       \
	   struct anvil_hsa_queue **))                                                                            \
	F(int, hsa_queue_destroy, (struct anvil_hsa_queue *))                                                     \
	F(int, hsa_amd_queue_set_priority, (struct anvil_hsa_queue *, int))                                       \
	F(void, hsa_queue_store_write_index_relaxed, (const struct anvil_hsa_queue *, uint64_t))

#define ANVIL_DRM_FUNCTIONS(F)                                                                                \
	F(int, amdgpu_device_initialize, (int, uint32_t *, uint32_t *, void **))                              \
	F(int, amdgpu_device_deinitialize, (void *))                                                          \
	F(int, amdgpu_device_get_fd, (void *))                                                                \
	F(const char *, amdgpu_get_marketing_name, (void *))                                                  \
	F(int, amdgpu_query_firmware_version, (void *, unsigned, unsigned, unsigned, uint32_t *, uint32_t *)) \
	F(int, amdgpu_bo_import, (void *, int, uint32_t, struct anvil_drm_import *))                          \
	F(int, amdgpu_bo_free, (void *))                                                                      \
	F(int, amdgpu_bo_va_op, (void *, uint64_t, uint64_t, uint64_t, uint64_t, uint32_t))

#endif
