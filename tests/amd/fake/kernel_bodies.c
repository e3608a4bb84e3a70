/* The CPU's build of every kernel that the project embeds. */
#include "plugin/platform/kernel.h"

#include "tests/amd/fake/driver.h"

#undef ANVIL_IMAGE
#undef ANVIL_AMDGCN_IMAGE
#define ANVIL_IMAGE(image, file, ...) static const struct anvil_cpu_kernel file[] = {__VA_ARGS__, {NULL, NULL}};
#define ANVIL_AMDGCN_IMAGE ANVIL_IMAGE

/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "plugin/coll/coll_direct.c"
#include "plugin/coll/coll_routed.c"
#include "plugin/platform/hip/hip_kernels.c"
/* NOLINTEND(bugprone-suspicious-include) */

const struct anvil_cpu_kernel *fake_kernel_body(const char *name)
{
	static const struct anvil_cpu_kernel *const files[] = {coll_direct, coll_routed, hip_kernels};
	for (size_t i = 0; i < ANVIL_COUNT_OF(files); i++)
		for (const struct anvil_cpu_kernel *kernel = files[i]; kernel->name; kernel++)
			if (!strcmp(kernel->name, name))
				return kernel;
	return NULL;
}
