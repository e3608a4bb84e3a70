/* How device functions are declared, under each compiler. */
#ifndef ANVIL_DEVICELIB_ARCH_LINKAGE_H
#define ANVIL_DEVICELIB_ARCH_LINKAGE_H

#if defined(__NVCC__) && !defined(ANVIL_DEVICE_INLINE)
#define ANVIL_DEVICE_INLINE
#endif

#if defined(__CUDACC__) || defined(__CUDA__) || defined(__HIP__)
#define ANVIL_DEVICE __attribute__((device))
#else
#define ANVIL_DEVICE
#endif

/* A call costs a GPU dearly. On the CPU, inlining it all would only make the build ten times longer. */
#if defined(__CUDACC__) || defined(__CUDA__) || defined(__HIP__) || defined(__NVPTX__) || defined(__AMDGCN__)
#define ANVIL_INLINE static inline __attribute__((always_inline, unused)) ANVIL_DEVICE
#else
#define ANVIL_INLINE static inline __attribute__((unused))
#endif

#ifndef ANVIL_DEV_API
#ifdef ANVIL_DEVICE_INLINE
#define ANVIL_DEV_API ANVIL_INLINE
#elif defined(__cplusplus)
#define ANVIL_DEV_API extern "C" ANVIL_DEVICE
#else
#define ANVIL_DEV_API
#endif
#endif

#endif
