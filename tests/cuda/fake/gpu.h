/* What kernels call in place of page tables. Each ends the process where a GPU would fault, or lose an update. */
#ifndef ANVIL_TESTS_CUDA_FAKE_GPU_H
#define ANVIL_TESTS_CUDA_FAKE_GPU_H

#include <stddef.h>

/* The GPU that the calling thread is part of. */
extern _Thread_local int fake_running_on;

void *fake_gpu_move(void *dst, const void *src, size_t size);
void fake_gpu_check_atomic(const void *address);

#endif
