/*
 * gin-anvil's device API, which devicelib/api.h lists. Link gin-anvil-amdgcn.bc, gin-anvil-nvptx.bc or
 * libgin-anvil-cpu.a. Under nvcc, or with ANVIL_DEVICE_INLINE defined, this header brings the definitions instead.
 */
#ifndef ANVIL_DEVICE_H
#define ANVIL_DEVICE_H

#if defined(__NVCC__) && !defined(ANVIL_DEVICE_INLINE)
#define ANVIL_DEVICE_INLINE
#endif

#include "devicelib/api.h"
#include "devicelib/arch/cpu_launch.h"

#ifdef ANVIL_DEVICE_INLINE
#include "devicelib/library.h"
#endif

#endif
