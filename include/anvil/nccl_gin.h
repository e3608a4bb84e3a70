/*
 * Rebuild an unedited ncclGin program with `-include anvil/nccl_gin.h`, under nvcc or hipcc, and its kernels call
 * gin-anvil's device library wherever gin-anvil serves the context natively. Elsewhere they run NCCL's own code. See
 * docs/nccl.md.
 */
#ifndef ANVIL_NCCL_GIN_H
#define ANVIL_NCCL_GIN_H

/* -include also reaches the C and C++ files that nvcc passes on. */
#if defined(__CUDACC__) || defined(__HIPCC__)

#ifdef _NCCL_DEVICE_GIN_SESSION_H_
#error "anvil/nccl_gin.h must come before nccl_device.h: give it to the compiler with -include"
#endif

#include <nccl.h>

#if !(NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 4) && NCCL_VERSION_CODE < NCCL_VERSION(2, 31, 0)) && \
	!(NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0) && NCCL_VERSION_CODE < NCCL_VERSION(2, 33, 0))
#warning \
	"anvil/nccl_gin.h has no effect: it knows NCCL 2.30.4 to 2.30.x, and 2.32.x. Is the right nccl.h first on the include path?"
#elif defined(__HIPCC__) && defined(NCCL_GIN_PROXY_ENABLE) && !NCCL_GIN_PROXY_ENABLE
#warning "anvil/nccl_gin.h has no effect with NCCL_GIN_PROXY_ENABLE=0"
#elif !defined(__HIPCC__) && defined(NCCL_GIN_GDAKI_ENABLE) && !NCCL_GIN_GDAKI_ENABLE
#warning "anvil/nccl_gin.h has no effect with NCCL_GIN_GDAKI_ENABLE=0"
#else
#define ANVIL_NCCL_GIN 1
#ifndef ANVIL_DEVICE_INLINE
#define ANVIL_DEVICE_INLINE
#endif
#include "nccl_gin/session.h"
#endif

#endif
#endif
