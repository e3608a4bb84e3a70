/*
 * Rebuild an unedited ncclGin program with `nvcc -include anvil/nccl_gin.h`, and its kernels call gin-anvil's device
 * library wherever gin-anvil serves the context natively. Elsewhere they run NCCL's own code. See docs/nccl.md.
 */
#ifndef ANVIL_NCCL_GIN_H
#define ANVIL_NCCL_GIN_H

/* -include also reaches the C and C++ files that nvcc passes on. */
#ifdef __CUDACC__

#ifdef _NCCL_DEVICE_GIN_SESSION_H_
#error "anvil/nccl_gin.h must come before nccl_device.h: give it to nvcc with -include"
#endif

#include <nccl.h>

#if !(NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 4) && NCCL_VERSION_CODE < NCCL_VERSION(2, 31, 0)) && \
	!(NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0) && NCCL_VERSION_CODE < NCCL_VERSION(2, 33, 0))
#warning \
	"anvil/nccl_gin.h has no effect: it knows NCCL 2.30.4 to 2.30.x, and 2.32.x. Is the right nccl.h first on the include path?"
#elif defined(NCCL_GIN_GDAKI_ENABLE) && !NCCL_GIN_GDAKI_ENABLE
#warning "anvil/nccl_gin.h has no effect with NCCL_GIN_GDAKI_ENABLE=0"
#else
#define ANVIL_NCCL_GIN 1
#include "nccl_gin/session.h"
#endif

#endif
#endif
