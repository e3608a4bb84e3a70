/*
 * A stand-in for libamdhip64, ROCr, libdrm_amdgpu, /dev/kfd and KFD's sysfs. Link or preload it. Device memory is
 * shared memory, ../interpreter runs the kernels' machine code, and a thread runs the SDMA queues.
 *
 * What a real driver refuses or faults on ends the process, so that no fallback can hide it. Errors come only from
 * limits and from fake_amd_fail(). A process reads these at its first call:
 *
 *   FAKE_AMD_MACHINE      mi210, mi300x, mi355x, mi210-pcie (two, no xGMI), cpx (partitions), radeon, empty,
 *                         mi300x-guest (KFD names every xGMI engine for each peer), mi308x (so, and there are six)
 *   FAKE_AMD_KFD          KFD's minor version; 17 by default
 *   FAKE_AMD_ROCM         7.1 by default
 *   FAKE_AMD_FAIL         points that always fail, separated by spaces
 *   FAKE_AMD_PIN_ALL      if set, all host memory counts as given to hipHostRegister()
 *   FAKE_AMD_MENDED       if set, KFD gives out only doorbells that shaders reach
 *   FAKE_AMD_SEED         for the interpreter
 *   FAKE_AMD_LIMIT        the most instructions that a HIP launch may run; SDMA then runs its packets at once
 *   HIP_VISIBLE_DEVICES, GPU_MAX_HW_QUEUES
 */
#ifndef ANVIL_TESTS_AMD_FAKE_FAKE_H
#define ANVIL_TESTS_AMD_FAKE_FAKE_H

#include "plugin/platform/hip/rocm_abi.h"

#pragma GCC visibility push(default)

/*
 * Fails the k-th passage of a point from now on, or every one if k is 0. A null point mends all. Points:
 *
 *   a function that makes something, or an ioctl such as CREATE_QUEUE; * is any of these
 *   kfd-missing, kfd-denied, render-denied     device files
 *   small-bar                                  the CPU cannot map VRAM
 *   second-drm                                 libdrm does not lead to ROCr's descriptor
 *   old-drm, old-hip                           the library lacks a function
 *   dead-engine, deaf-to-gpu                   queues, or those in VRAM, take work and never run it
 *   lost-copy                                  the engine skips a copy
 *   stale-lines                                what SDMA writes does not reach a line in the shaders' L2
 *   full-gpu                                   a kernel on a queue of ROCr's finds no room for 1.2 s
 *   no-pcie-atomics                            an add by SDMA to host memory is lost
 *   wrong-mapping                              libdrm maps other memory than it is asked to
 */
void fake_amd_fail(const char *point, unsigned k);
unsigned fake_amd_failures(void);

struct fake_amd_census {
	unsigned queues;
	unsigned objects;    /* of any kind that this process has yet to free */
	unsigned engines[8]; /* by GPU, in PCI order: a bit for each engine that has a queue of this process */
	uint64_t packets;    /* that SDMA engines have run */
	uint64_t hip_copies;
	uint64_t instructions; /* that the waves of finished kernels have run */
	unsigned ipc_mappings, drm_mappings;
};
struct fake_amd_census fake_amd_census(void);

/* What sysfs recommends from one GPU to another, both in PCI order. */
uint32_t fake_amd_recommended_engines(unsigned from, unsigned to);

#define FAKE_DECLARE(result, name, parameters) result name parameters;
ANVIL_HIP_FUNCTIONS(FAKE_DECLARE)
ANVIL_HIP_BATCH_FUNCTIONS(FAKE_DECLARE)
ANVIL_HSA_FUNCTIONS(FAKE_DECLARE)
ANVIL_HSA_QUEUE_FUNCTIONS(FAKE_DECLARE)

/* What hipMemCreate, hipMemMap and hipMemSetAccess make, for the current device: allocations side by side. */
void *fake_amd_vmm_create(size_t segment_bytes, unsigned segments);
void fake_amd_vmm_destroy(void *address, size_t segment_bytes, unsigned segments);

/* HIP then gives no base for that allocation, as if it were from hipHostRegister, or straight from ROCr. */
void fake_amd_hide_base(const void *address);

/* Whether shaders may keep this memory in their L2. */
bool fake_amd_is_cached(const void *address);

#pragma GCC visibility pop

#endif
