/* The ioctls of /dev/kfd that SDMA queues need, as of version 1.17. Distributions ship older headers. */
#ifndef ANVIL_PLATFORM_HIP_KFD_ABI_H
#define ANVIL_PLATFORM_HIP_KFD_ABI_H

#include <sys/ioctl.h>

#include "abi/layout.h"

#define ANVIL_KFD_PATH "/dev/kfd"
#define ANVIL_KFD_NODES_PATH "/sys/devices/virtual/kfd/kfd/topology/nodes"

/* The minor versions that first had these. */
#define ANVIL_KFD_WITH_DRM_MAPPINGS 15
#define ANVIL_KFD_WITH_ENGINE_CHOICE 17

#define ANVIL_KFD_LINK_XGMI 11
#define ANVIL_KFD_DOORBELL_BYTES 8192u
#define ANVIL_KFD_PRIORITY_NORMAL 7
#define ANVIL_KFD_PRIORITY_MAX 15

enum anvil_kfd_queue_type {
	ANVIL_KFD_QUEUE_SDMA = 1,
	ANVIL_KFD_QUEUE_SDMA_XGMI = 3,
	ANVIL_KFD_QUEUE_SDMA_BY_ENGINE = 4,
};

#define ANVIL_KFD_VRAM (1u << 0)
#define ANVIL_KFD_GTT (1u << 1)
#define ANVIL_KFD_DOORBELL (1u << 3)
#define ANVIL_KFD_UNCACHED (1u << 25)
#define ANVIL_KFD_COHERENT (1u << 26)
#define ANVIL_KFD_PUBLIC (1u << 29)
#define ANVIL_KFD_EXECUTABLE (1u << 30)
#define ANVIL_KFD_WRITABLE (1u << 31)

struct anvil_kfd_version_args {
	uint32_t major_version, minor_version;
};

/* A kernel before 1.17 ignores the last two fields. */
struct anvil_kfd_create_queue_args {
	uint64_t ring_base_address, write_pointer_address, read_pointer_address, doorbell_offset;
	uint32_t ring_size, gpu_id, queue_type, queue_percentage, queue_priority, queue_id;
	uint64_t compute_only[4];
	uint32_t sdma_engine_id, pad;
};
ANVIL_ASSERT_SIZE(anvil_kfd_create_queue_args, 96);

struct anvil_kfd_destroy_queue_args {
	uint32_t queue_id, pad;
};

struct anvil_kfd_alloc_args {
	uint64_t va_addr, size, handle, mmap_offset;
	uint32_t gpu_id, flags;
};

struct anvil_kfd_free_args {
	uint64_t handle;
};

/* For unmapping too. */
struct anvil_kfd_map_args {
	uint64_t handle, device_ids_array_ptr;
	uint32_t n_devices, n_success;
};

#define ANVIL_KFD_GET_VERSION _IOR('K', 0x01, struct anvil_kfd_version_args)
#define ANVIL_KFD_CREATE_QUEUE _IOWR('K', 0x02, struct anvil_kfd_create_queue_args)
#define ANVIL_KFD_DESTROY_QUEUE _IOWR('K', 0x03, struct anvil_kfd_destroy_queue_args)
#define ANVIL_KFD_ALLOC_MEMORY _IOWR('K', 0x16, struct anvil_kfd_alloc_args)
#define ANVIL_KFD_FREE_MEMORY _IOW('K', 0x17, struct anvil_kfd_free_args)
#define ANVIL_KFD_MAP_MEMORY _IOWR('K', 0x18, struct anvil_kfd_map_args)
#define ANVIL_KFD_UNMAP_MEMORY _IOWR('K', 0x19, struct anvil_kfd_map_args)

#endif
