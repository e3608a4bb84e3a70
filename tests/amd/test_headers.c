/* Our copies of AMD's constants, structs and prototypes against the vendor's headers, as far as those are new enough.
 */
#include <amdgpu.h>
#include <amdgpu_drm.h>
#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>
#include <linux/kfd_ioctl.h>

#include "plugin/platform/hip/kfd_abi.h"
#include "plugin/platform/hip/rocm_abi.h"
#include "tests/support/check.h"

#define SAME_SIZE(ours, theirs) CHECK_EQ(sizeof(struct ours), sizeof(theirs))
#define SAME_FIELD(ours, our_field, theirs, their_field)                            \
	(CHECK_EQ(offsetof(struct ours, our_field), offsetof(theirs, their_field)), \
	 CHECK_EQ(sizeof(((struct ours *)0)->our_field), sizeof(((theirs *)0)->their_field)))
#define KFD_FIELD(ours, theirs, field) \
	SAME_FIELD(anvil_kfd_##ours##_args, field, struct kfd_ioctl_##theirs##_args, field)

/* The compiler lets such a cast pass only if parameters and result agree in number, and in kind and width. */
#pragma GCC diagnostic error "-Wcast-function-type"
#if defined(__clang__) && __clang_major__ >= 16
#pragma clang diagnostic ignored "-Wcast-function-type-strict"
#endif
#define anvil_hip_ipc_handle hipIpcMemHandle_st
#define anvil_hsa_handle hsa_amd_vmem_alloc_handle_s
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define SAME_PROTOTYPE(result, name, parameters) ANVIL_STATIC_ASSERT(sizeof((result(*) parameters)name));
ANVIL_HIP_FUNCTIONS(SAME_PROTOTYPE)
ANVIL_DRM_FUNCTIONS(SAME_PROTOTYPE)
#if HIP_VERSION >= ANVIL_HIP_VERSION(7, 1)
ANVIL_HIP_BATCH_FUNCTIONS(SAME_PROTOTYPE)
#endif
#if HSA_AMD_INTERFACE_VERSION_MINOR >= 4
ANVIL_HSA_FUNCTIONS(SAME_PROTOTYPE)
#endif
#undef anvil_hip_ipc_handle
#undef anvil_hsa_handle

TEST(hip_agrees)
{
	CHECK_EQ(ANVIL_HIP_VERSION(HIP_VERSION_MAJOR, HIP_VERSION_MINOR) + HIP_VERSION_PATCH, HIP_VERSION);
	CHECK_EQ(ANVIL_HIP_OUT_OF_MEMORY, hipErrorOutOfMemory);
	CHECK_EQ(ANVIL_HIP_MALLOC_DEFAULT, hipDeviceMallocDefault);
	CHECK_EQ(ANVIL_HIP_HOST_PORTABLE, hipHostMallocPortable);
	CHECK_EQ(ANVIL_HIP_HOST_MAPPED, hipHostMallocMapped);
	CHECK_EQ(ANVIL_HIP_HOST_COHERENT, hipHostMallocCoherent);
	CHECK_EQ(ANVIL_HIP_COPY_DEFAULT, hipMemcpyDefault);
	CHECK_EQ(ANVIL_HIP_STREAM_NON_BLOCKING, hipStreamNonBlocking);
	CHECK_EQ(ANVIL_HIP_CAPTURE_RELAXED, hipStreamCaptureModeRelaxed);
#ifdef hipHostMallocUncached
	CHECK_EQ(ANVIL_HIP_HOST_UNCACHED, hipHostMallocUncached);
#endif
#if HIP_VERSION_MAJOR >= 6 /* these are new, or were renumbered */
	CHECK_EQ(ANVIL_HIP_MALLOC_UNCACHED, hipDeviceMallocUncached);
	CHECK_EQ(ANVIL_HIP_IPC_LAZY_PEER_ACCESS, hipIpcMemLazyEnablePeerAccess);
	CHECK_EQ(ANVIL_HIP_MEMORY_UNREGISTERED, hipMemoryTypeUnregistered);
	CHECK_EQ(ANVIL_HIP_MEMORY_HOST, hipMemoryTypeHost);
	CHECK_EQ(ANVIL_HIP_MEMORY_DEVICE, hipMemoryTypeDevice);
	SAME_FIELD(anvil_hip_pointer_attributes, type, hipPointerAttribute_t, type);
#endif
	SAME_SIZE(anvil_hip_pointer_attributes, hipPointerAttribute_t);
	SAME_FIELD(anvil_hip_pointer_attributes, device, hipPointerAttribute_t, device);
	SAME_FIELD(anvil_hip_pointer_attributes, device_pointer, hipPointerAttribute_t, devicePointer);
	SAME_SIZE(anvil_hip_ipc_handle, hipIpcMemHandle_t);
#if HSA_AMD_INTERFACE_VERSION_MINOR >= 4
	SAME_SIZE(anvil_hsa_handle, hsa_amd_vmem_alloc_handle_t);
#endif
}

TEST(rocr_agrees)
{
	CHECK_EQ(ANVIL_HSA_PROFILE_FULL, HSA_PROFILE_FULL);
	CHECK_EQ(ANVIL_HSA_DEFAULT_ROUNDING, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT);
	CHECK_EQ(ANVIL_HSA_QUEUE_MULTI, HSA_QUEUE_TYPE_MULTI);
	CHECK_EQ(ANVIL_HSA_PRIORITY_HIGH, HSA_AMD_QUEUE_PRIORITY_HIGH);
	CHECK_EQ(ANVIL_HSA_KERNEL_PRIVATE_BYTES, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE);
	CHECK_EQ(ANVIL_HSA_KERNEL_OBJECT, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT);
	CHECK_EQ(ANVIL_HSA_AGENT_LOCATION, HSA_AMD_AGENT_INFO_BDFID);
	CHECK_EQ(ANVIL_HSA_AGENT_DOMAIN, HSA_AMD_AGENT_INFO_DOMAIN);
	CHECK_EQ(ANVIL_HSA_DISPATCH_HEADER, HSA_PACKET_TYPE_KERNEL_DISPATCH << HSA_PACKET_HEADER_TYPE |
						    1 << HSA_PACKET_HEADER_BARRIER |
						    HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
						    HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE |
						    1 << (8 * offsetof(hsa_kernel_dispatch_packet_t, setup) +
							  HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS));
	SAME_SIZE(anvil_hsa_ipc_handle, hsa_amd_ipc_memory_t);
	SAME_FIELD(anvil_hsa_pointer_info, size, hsa_amd_pointer_info_t, size);
	SAME_FIELD(anvil_hsa_pointer_info, owner, hsa_amd_pointer_info_t, agentOwner);
	CHECK_EQ(offsetof(struct anvil_hsa_queue, packets), offsetof(hsa_queue_t, base_address));
	SAME_FIELD(anvil_hsa_queue, doorbell, hsa_queue_t, doorbell_signal);
	SAME_SIZE(anvil_hsa_packet, hsa_kernel_dispatch_packet_t);
	SAME_FIELD(anvil_hsa_packet, block[0], hsa_kernel_dispatch_packet_t, workgroup_size_x);
	SAME_FIELD(anvil_hsa_packet, grid[0], hsa_kernel_dispatch_packet_t, grid_size_x);
	SAME_FIELD(anvil_hsa_packet, private_bytes, hsa_kernel_dispatch_packet_t, private_segment_size);
	SAME_FIELD(anvil_hsa_packet, group_bytes, hsa_kernel_dispatch_packet_t, group_segment_size);
	SAME_FIELD(anvil_hsa_packet, kernel, hsa_kernel_dispatch_packet_t, kernel_object);
	SAME_FIELD(anvil_hsa_packet, arguments, hsa_kernel_dispatch_packet_t, kernarg_address);
	SAME_FIELD(anvil_hsa_packet, completion, hsa_kernel_dispatch_packet_t, completion_signal);
}

TEST(libdrm_agrees)
{
	CHECK_EQ(ANVIL_DRM_HANDLE_DMA_BUF, amdgpu_bo_handle_type_dma_buf_fd);
	CHECK_EQ(ANVIL_DRM_VA_MAP, AMDGPU_VA_OP_MAP);
	CHECK_EQ(ANVIL_DRM_VA_UNMAP, AMDGPU_VA_OP_UNMAP);
	CHECK_EQ(ANVIL_DRM_PAGE_READ_WRITE, AMDGPU_VM_PAGE_READABLE | AMDGPU_VM_PAGE_WRITEABLE);
	CHECK_EQ(ANVIL_DRM_FIRMWARE_SDMA, AMDGPU_INFO_FW_SDMA);
	SAME_SIZE(anvil_drm_import, struct amdgpu_bo_import_result);
	SAME_FIELD(anvil_drm_import, size, struct amdgpu_bo_import_result, alloc_size);
}

TEST(kfd_agrees)
{
	CHECK_EQ(ANVIL_KFD_GET_VERSION, AMDKFD_IOC_GET_VERSION);
	CHECK_EQ(ANVIL_KFD_DESTROY_QUEUE, AMDKFD_IOC_DESTROY_QUEUE);
	CHECK_EQ(ANVIL_KFD_ALLOC_MEMORY, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU);
	CHECK_EQ(ANVIL_KFD_FREE_MEMORY, AMDKFD_IOC_FREE_MEMORY_OF_GPU);
	CHECK_EQ(ANVIL_KFD_MAP_MEMORY, AMDKFD_IOC_MAP_MEMORY_TO_GPU);
	CHECK_EQ(ANVIL_KFD_UNMAP_MEMORY, AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU);
#if KFD_IOCTL_MINOR_VERSION >= ANVIL_KFD_WITH_ENGINE_CHOICE
	CHECK_EQ(ANVIL_KFD_CREATE_QUEUE, AMDKFD_IOC_CREATE_QUEUE);
	CHECK_EQ(ANVIL_KFD_QUEUE_SDMA_BY_ENGINE, KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID);
	KFD_FIELD(create_queue, create_queue, sdma_engine_id);
#else
	CHECK_EQ(ANVIL_KFD_CREATE_QUEUE & ~IOCSIZE_MASK, AMDKFD_IOC_CREATE_QUEUE & ~IOCSIZE_MASK);
	CHECK_EQ(offsetof(struct anvil_kfd_create_queue_args, sdma_engine_id),
		 sizeof(struct kfd_ioctl_create_queue_args));
#endif
	CHECK_EQ(ANVIL_KFD_QUEUE_SDMA, KFD_IOC_QUEUE_TYPE_SDMA);
	CHECK_EQ(ANVIL_KFD_QUEUE_SDMA_XGMI, KFD_IOC_QUEUE_TYPE_SDMA_XGMI);
	CHECK_EQ(ANVIL_KFD_VRAM, KFD_IOC_ALLOC_MEM_FLAGS_VRAM);
	CHECK_EQ(ANVIL_KFD_GTT, KFD_IOC_ALLOC_MEM_FLAGS_GTT);
	CHECK_EQ(ANVIL_KFD_DOORBELL, KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL);
	CHECK_EQ(ANVIL_KFD_UNCACHED, KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED);
	CHECK_EQ(ANVIL_KFD_COHERENT, KFD_IOC_ALLOC_MEM_FLAGS_COHERENT);
	CHECK_EQ(ANVIL_KFD_PUBLIC, KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC);
	CHECK_EQ(ANVIL_KFD_EXECUTABLE, KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE);
#if ANVIL_KFD_WRITABLE != KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE /* which overflows an int anywhere but here */
#error ANVIL_KFD_WRITABLE
#endif

	KFD_FIELD(version, get_version, minor_version);
	KFD_FIELD(create_queue, create_queue, ring_base_address);
	KFD_FIELD(create_queue, create_queue, write_pointer_address);
	KFD_FIELD(create_queue, create_queue, read_pointer_address);
	KFD_FIELD(create_queue, create_queue, doorbell_offset);
	KFD_FIELD(create_queue, create_queue, ring_size);
	KFD_FIELD(create_queue, create_queue, gpu_id);
	KFD_FIELD(create_queue, create_queue, queue_type);
	KFD_FIELD(create_queue, create_queue, queue_percentage);
	KFD_FIELD(create_queue, create_queue, queue_priority);
	KFD_FIELD(create_queue, create_queue, queue_id);
	KFD_FIELD(destroy_queue, destroy_queue, queue_id);
	KFD_FIELD(alloc, alloc_memory_of_gpu, va_addr);
	KFD_FIELD(alloc, alloc_memory_of_gpu, size);
	KFD_FIELD(alloc, alloc_memory_of_gpu, handle);
	KFD_FIELD(alloc, alloc_memory_of_gpu, mmap_offset);
	KFD_FIELD(alloc, alloc_memory_of_gpu, gpu_id);
	KFD_FIELD(alloc, alloc_memory_of_gpu, flags);
	KFD_FIELD(map, map_memory_to_gpu, device_ids_array_ptr);
	KFD_FIELD(map, map_memory_to_gpu, n_devices);
	KFD_FIELD(map, map_memory_to_gpu, n_success);
	KFD_FIELD(map, unmap_memory_from_gpu, n_success);
}

TEST_MAIN(cmocka_unit_test(hip_agrees), cmocka_unit_test(rocr_agrees), cmocka_unit_test(libdrm_agrees),
	  cmocka_unit_test(kfd_agrees))
