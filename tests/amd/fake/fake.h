/*
 * A stand-in for libamdhip64, ROCr, libdrm_amdgpu, /dev/kfd and KFD's sysfs. Link or preload it. Device memory is
 * shared memory, kernels are threads, and the CPU engine runs the SDMA queues.
 *
 * What a real driver refuses or faults on ends the process, so that no fallback can hide it. Errors come only from
 * limits and from fake_amd_fail(). A process reads these at its first call:
 *
 *   FAKE_AMD_MACHINE      mi210, mi300x, mi355x, mi210-pcie (two, no xGMI), cpx (two partitions), radeon, empty
 *   FAKE_AMD_KFD          KFD's minor version; 17 by default
 *   FAKE_AMD_ROCM         7.1 by default
 *   FAKE_AMD_FAIL         points that always fail, separated by spaces
 *   FAKE_AMD_PIN_ALL      if set, all host memory counts as given to hipHostRegister()
 *   HIP_VISIBLE_DEVICES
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
 */
void fake_amd_fail(const char *point, unsigned k);
unsigned fake_amd_failures(void);

struct fake_amd_census {
	unsigned queues;
	unsigned objects;    /* of any kind that this process has yet to free */
	unsigned engines[8]; /* by GPU, in PCI order: a bit for each engine that has a queue of this process */
	uint64_t packets;    /* that SDMA engines have run */
	uint64_t hip_copies;
	unsigned ipc_mappings, vmm_mappings, drm_mappings;
};
struct fake_amd_census fake_amd_census(void);

/* What sysfs recommends from one GPU to another, both in PCI order. */
uint32_t fake_amd_recommended_engines(unsigned from, unsigned to);

#define FAKE_DECLARE(result, name, parameters) result name parameters;
ANVIL_HIP_FUNCTIONS(FAKE_DECLARE)
ANVIL_HIP_BATCH_FUNCTIONS(FAKE_DECLARE)
ANVIL_HSA_FUNCTIONS(FAKE_DECLARE)

/* hipMemCreate, for the current device. */
void *fake_amd_mem_create(size_t size);

#pragma GCC visibility pop

#endif
