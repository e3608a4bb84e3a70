/* The device library as one translation unit, for bitcode and for the CPU archive. */
#if defined(__AMDGCN__) || defined(__NVPTX__)
#define ANVIL_DEV_API __attribute__((always_inline))
#endif

#include <anvil/device.h>

#include "kernel/library.h"
