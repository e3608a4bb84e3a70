/* The HIP platform's own kernels. */
#ifndef ANVIL_PLATFORM_HIP_HIP_KERNELS_H
#define ANVIL_PLATFORM_HIP_HIP_KERNELS_H

#include "devicelib/common/op.h"

#define ANVIL_HIP_COPY_THREADS 256

/* anvil_hip_apply, on one thread, takes a struct anvil_op without a copy. */

/* For anvil_hip_move. */
struct anvil_hip_copy_args {
	uint64_t dst, src;
	uint32_t bytes, threads; /* of the whole grid */
};

/* For anvil_hip_post, on one thread. */
struct anvil_hip_post_args {
	const struct anvil_ring *ring;
	struct anvil_op op;
};

extern const struct anvil_image anvil_hip_image;

#endif
