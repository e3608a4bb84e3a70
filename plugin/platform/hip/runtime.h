/* ROCm's libraries, opened at run time. */
#ifndef ANVIL_PLATFORM_HIP_RUNTIME_H
#define ANVIL_PLATFORM_HIP_RUNTIME_H

#include "plugin/platform/hip/rocm_abi.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define ANVIL_ROCM_POINTER(result, name, parameters) result(*name) parameters;

/* Filled by the first anvil_hip_load() that succeeds. */
struct anvil_hip_runtime {
	ANVIL_HIP_FUNCTIONS(ANVIL_ROCM_POINTER)
	ANVIL_HIP_BATCH_FUNCTIONS(ANVIL_ROCM_POINTER)
	ANVIL_HSA_FUNCTIONS(ANVIL_ROCM_POINTER)
	ANVIL_HSA_QUEUE_FUNCTIONS(ANVIL_ROCM_POINTER)
	ANVIL_DRM_FUNCTIONS(ANVIL_ROCM_POINTER)
	int version;
	const char *drm_lacks;	  /* not null: a function that libdrm_amdgpu lacks, so none of them may be called */
	const char *batches_lack; /* likewise */
};

extern struct anvil_hip_runtime anvil_hip;

/* Fails quietly, with the cause and the remedy. */
int anvil_hip_load(void);

/* Turns HIP's result into 0 or an errno. A failure is noted quietly, and hidden from the application. */
int anvil_hip_check(int result, const char *call);
#define ANVIL_HIP(function, ...) anvil_hip_check(anvil_hip.function(__VA_ARGS__), #function)
int anvil_hsa_check(int status, const char *call);
#define ANVIL_HSA(function, ...) anvil_hsa_check(anvil_hip.function(__VA_ARGS__), #function)

/* Between these two, the thread's device is `ordinal` and its calls do not disturb a stream capture. */
struct anvil_hip_scope {
	int device, capture_mode;
};

struct anvil_hip_scope anvil_hip_enter(int ordinal);
void anvil_hip_leave(struct anvil_hip_scope scope);

#endif
