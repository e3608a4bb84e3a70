/*
 * Kernels that are written once, in C over <anvil/device.h>, and built into a struct anvil_image. In copy_kernels.c:
 *
 *	ANVIL_KERNEL(anvil_fill, 256, struct fill, fill) { ... fill->bytes ... }
 *	ANVIL_IMAGE(anvil_copy_image, copy_kernels, ANVIL_ENTRY(anvil_fill))
 *
 * The file goes to the host's compiler as any other, and through each of kernel_compilers in devicelib/meson.build.
 * Its base name must be unique in the project.
 */
#ifndef ANVIL_PLATFORM_KERNEL_H
#define ANVIL_PLATFORM_KERNEL_H

/* On the CPU, a file that defines ANVIL_KERNEL_LINKS_ARCHIVE calls the CPU archive, and compiles much faster. */
#if !defined(ANVIL_KERNEL_LINKS_ARCHIVE) || defined(__NVPTX__) || defined(__AMDGCN__)
#define ANVIL_DEVICE_INLINE
#endif
#include <anvil/device.h>

#define ANVIL_QUOTE(text) #text

#if defined(__CUDACC__)
#define ANVIL_GPU_KERNEL(name, threads) extern "C" __global__ __launch_bounds__(threads, 1)
#elif defined(__NVPTX__)
#define ANVIL_GPU_KERNEL(name, threads)                             \
	__asm__("// anvil-bounds " #name " " ANVIL_QUOTE(threads)); \
	__attribute__((nvptx_kernel))
#elif defined(__AMDGCN__)
#define ANVIL_GPU_KERNEL(name, threads) __attribute__((amdgpu_kernel, visibility("protected")))
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and types */
#ifdef ANVIL_GPU_KERNEL

/*
 * `threads` is the most that a block may have, as a plain number. The body sees `const type *argument`. clang reads it
 * again after every fence or atomic, with all that depends on it: give hot loops a local copy.
 */
#define ANVIL_KERNEL(name, threads, type, argument)           \
	ANVIL_INLINE void name##_body(const type *argument);  \
	ANVIL_GPU_KERNEL(name, threads) void name(type value) \
	{                                                     \
		name##_body(&value);                          \
	}                                                     \
	ANVIL_INLINE void name##_body(const type *argument)

#define ANVIL_IMAGE(image, file, ...)
#define ANVIL_PTX_IMAGE(image, file, ...)
#define ANVIL_AMDGCN_IMAGE(image, file, ...)

#else

#include "devicelib/kernel_targets.h"
#include "plugin/platform/platform.h"

#define ANVIL_KERNEL(name, threads, type, argument)    \
	static void name##_body(const type *argument); \
	static void name##_on_cpu(const void *value)   \
	{                                              \
		name##_body(value);                    \
	}                                              \
	static void name##_body(const type *argument)

#define ANVIL_ENTRY(name) {#name, name##_on_cpu, anvil_cpu_launch}

#define ANVIL_IMAGE(image, file, ...)                                                                \
	extern const char anvil_##file##_ptx[], anvil_##file##_ptx_cubin[], anvil_##file##_gfx90a[], \
		anvil_##file##_gfx942[], anvil_##file##_gfx950[];                                    \
	const struct anvil_image image = {                                                           \
		ANVIL_IF_PTX(anvil_##file##_ptx),	ANVIL_IF_PTX(anvil_##file##_ptx_cubin),      \
		ANVIL_IF_GFX90A(anvil_##file##_gfx90a), ANVIL_IF_GFX942(anvil_##file##_gfx942),      \
		ANVIL_IF_GFX950(anvil_##file##_gfx950), (const struct anvil_cpu_kernel[]){__VA_ARGS__, {0}}};

/* For a file that goes only through kernel_compilers['ptx']. */
#define ANVIL_PTX_IMAGE(image, file, ...)                                                  \
	extern const char anvil_##file##_ptx[], anvil_##file##_ptx_cubin[];                \
	const struct anvil_image image = {.ptx = ANVIL_IF_PTX(anvil_##file##_ptx),         \
					  .cubin = ANVIL_IF_PTX(anvil_##file##_ptx_cubin), \
					  .cpu = (const struct anvil_cpu_kernel[]){__VA_ARGS__, {0}}};

/* For a file that goes through all the others. */
#define ANVIL_AMDGCN_IMAGE(image, file, ...)                                                         \
	extern const char anvil_##file##_gfx90a[], anvil_##file##_gfx942[], anvil_##file##_gfx950[]; \
	const struct anvil_image image = {.gfx90a = ANVIL_IF_GFX90A(anvil_##file##_gfx90a),          \
					  .gfx942 = ANVIL_IF_GFX942(anvil_##file##_gfx942),          \
					  .gfx950 = ANVIL_IF_GFX950(anvil_##file##_gfx950),          \
					  .cpu = (const struct anvil_cpu_kernel[]){__VA_ARGS__, {0}}};

#ifdef ANVIL_WITHOUT_AMD_CODE
#undef ANVIL_IMAGE
#define ANVIL_IMAGE ANVIL_PTX_IMAGE
#endif

#endif
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
