/* The HIP platform's own kernels. */
#ifndef ANVIL_PLATFORM_HIP_HIP_KERNELS_H
#define ANVIL_PLATFORM_HIP_HIP_KERNELS_H

#include "devicelib/common/op.h"

#define ANVIL_HIP_MOVE_THREADS 256

/* anvil_hip_apply, on one thread, takes a struct anvil_op without a copy. */

/* For anvil_hip_move. */
struct anvil_hip_move_args {
	uint64_t dst, src;
	uint32_t bytes;
};

/* For anvil_hip_post, on one thread. */
struct anvil_hip_post_args {
	const struct anvil_ring *ring;
	struct anvil_op op;
};

/* In host memory. The kernel reads a line, and reads it again once the CPU has had SDMA overwrite it. */
struct anvil_hip_reread {
	uint64_t has_read, overwritten;
	uint64_t first, second;
};

/* For anvil_hip_reread, on one thread. */
struct anvil_hip_reread_args {
	uint64_t line;
	struct anvil_hip_reread *steps;
};

extern const struct anvil_image anvil_hip_image;

#endif
