/* The pump, with its copies and atomics checked. */
#include <string.h>

#include "tests/cuda/fake/gpu.h"

#undef memmove
#define memmove fake_gpu_move
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define __atomic_fetch_add(address, value, order) \
	(fake_gpu_check_atomic(address), __atomic_fetch_add(address, value, order))

#include "plugin/platform/cuda/pump_kernel.c" /* NOLINT(bugprone-suspicious-include) */
