/*
 * A stand-in for libcuda and NVML, written against NVIDIA's own header. Link or preload it. Device memory is shared
 * memory, and kernels are threads: the pump is the product's own, with waves of one lane.
 *
 * What a real driver faults on, or what only a mistake would ask of it, ends the process, so that no fallback can hide
 * it. FAKE_CUDA_MACHINE, which a process reads at its first call, is one of:
 *
 *   h100        8 GPUs on NVLink
 *   l40s        4 on PCIe: peer access, but no atomics
 *   bridged     4 on PCIe, in pairs that NVLink joins
 *   geforce     2 without peer access or GPUDirect RDMA
 *   gb200       4 on NVLink, with fabric handles, and C2C to the host
 *   exclusive   as h100, in exclusive-process mode
 *   mig         2 instances of one GPU
 *
 * FAKE_CUDA_VISIBLE=own shows a process only the first GPU that it uses, as does mig. With `isolated` it cannot import
 * from the others either, and with `contained` NVML does not list them.
 */
#ifndef ANVIL_TESTS_CUDA_FAKE_FAKE_H
#define ANVIL_TESTS_CUDA_FAKE_FAKE_H

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(default)

/* As cudaSetDevice(), modulo the number of GPUs. */
void fake_cuda_use_gpu(int gpu);
bool fake_cuda_has_context(void);

enum fake_cuda_handles {
	FAKE_CUDA_DESCRIPTOR = 1,
	FAKE_CUDA_FABRIC = 8,
};

/* As an application's cuMemCreate() and cuMemMap(), of `count` allocations side by side; at `address` if not null. */
void *fake_cuda_alloc(void *address, size_t size, size_t count, enum fake_cuda_handles handles);
void fake_cuda_free(void *address, size_t size);

/* These keep launches in the current context, or copies from that address, waiting. One holds at a time. */
void fake_cuda_block_launches(void);
void fake_cuda_block_reads(const void *address);
/* As a kernel that holds every SM: launches in the current context are accepted, but do not start. */
void fake_cuda_hold_every_sm(void);
/* Ends any of those. */
void fake_cuda_unblock(void);

/* The next so many, in any context, run out of memory. */
void fake_cuda_refuse_launches(unsigned count);

/* As the driver's exit handler does: copies and launches fail from now on. */
void fake_cuda_shut_down(void);

/* The GPU faults once the next pump has begun, which so never leaves. Copies, launches and queries then fail. */
void fake_cuda_fault_under_pump(void);
bool fake_cuda_has_faulted(void);

struct fake_cuda_census {
	unsigned objects;	    /* of any kind that this process has yet to free, but for primary contexts */
	unsigned imported_mappings; /* now */
	size_t peer_bytes;	    /* that the pump has copied to or from other GPUs */
	size_t pinned_bytes;	    /* now */
	unsigned blocked_calls;	    /* now */
};
struct fake_cuda_census fake_cuda_census(void);

#pragma GCC visibility pop

#endif
