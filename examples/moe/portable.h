/* All that the example does differently under CUDA, under HIP and on the CPU platform. */
#ifndef MOE_PORTABLE_H
#define MOE_PORTABLE_H

#include <anvil/anvil.h>
#include <anvil/device.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Where a rank's kernels run, and in what shape. */
struct moe_queue {
	void *stream;
	uint32_t blocks, threads;
	bool shared; /* its GPU is, with other ranks */
};

static inline void moe_require(bool ok, const char *why)
{
	if (ok)
		return;
	fprintf(stderr, "moe: %s\n", why);
	_Exit(EXIT_FAILURE);
}

static inline void moe_check(int err)
{
	moe_require(!err, anvil_last_error());
}

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define MOE_PLATFORM "hip"
#define MOE_GPU(name) hip##name
#define MOE_GPU_UNITS hipDeviceAttributeMultiprocessorCount
#elif defined(__CUDACC__)
#define MOE_PLATFORM "cuda"
#define MOE_GPU(name) cuda##name
#define MOE_GPU_UNITS cudaDevAttrMultiProcessorCount
#else
#define MOE_PLATFORM "cpu"
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and types */
#ifdef MOE_GPU

#define MOE_THREADS 224 /* four packs each, of a row of 7168 */
/* Registers are rationed as for a whole number of waves on each of a unit's four parts, or fewer blocks may fit. */
#define MOE_THREADS_BOUND 256
#define MOE_BLOCKS_PER_UNIT 4

#define MOE_KERNEL(name, type, argument) \
	__global__ __launch_bounds__(MOE_THREADS_BOUND, MOE_BLOCKS_PER_UNIT) void name(type argument)
#define MOE_LAUNCH(name, queue, argument)                                                           \
	(name<<<(queue).blocks, (queue).threads, 0, (MOE_GPU(Stream_t))(queue).stream>>>(argument), \
	 moe_check_gpu(MOE_GPU(GetLastError)()))

static inline void moe_check_gpu(MOE_GPU(Error_t) err)
{
	moe_require(err == MOE_GPU(Success), MOE_GPU(GetErrorString)(err));
}

/* Ranks that share a GPU wait for each other, so each takes only its share of the blocks that fit at once. */
static inline struct moe_queue moe_take_device(int rank, int nranks)
{
	int devices, units;
	moe_check_gpu(MOE_GPU(GetDeviceCount)(&devices));
	moe_check_gpu(MOE_GPU(SetDevice)(rank % devices));
	moe_check_gpu(MOE_GPU(DeviceGetAttribute)(&units, MOE_GPU_UNITS, rank % devices));
	uint32_t sharers = (uint32_t)(nranks + devices - 1) / devices;
	struct moe_queue queue = {NULL, units * MOE_BLOCKS_PER_UNIT / sharers, MOE_THREADS, sharers > 1};
	return queue;
}

ANVIL_INLINE uint32_t moe_fetch_increment(uint32_t *word)
{
	return atomicAdd(word, 1);
}

#else

#define MOE_KERNEL(name, type, argument)               \
	static inline void name##_body(type argument); \
	static inline void name(const void *value)     \
	{                                              \
		name##_body(*(const type *)value);     \
	}                                              \
	static inline void name##_body(type argument)
#define MOE_LAUNCH(name, queue, argument) moe_launch(name, queue, &(argument))

static inline void moe_launch(void (*kernel)(const void *), struct moe_queue queue, const void *argument)
{
	struct anvil_cpu_grid grid = {.blocks = queue.blocks, .threads = queue.threads};
	int err = anvil_cpu_launch(grid, kernel, argument);
	moe_require(!err, strerror(-err));
}

static inline struct moe_queue moe_take_device(int rank, int nranks)
{
	(void)rank, (void)nranks;
	return (struct moe_queue){.blocks = 2, .threads = 2};
}

ANVIL_INLINE uint32_t moe_fetch_increment(uint32_t *word)
{
	return __atomic_fetch_add(word, 1, __ATOMIC_RELAXED);
}

#endif
/* NOLINTEND(bugprone-macro-parentheses) */

/* Loops whose turns are shared among a block's threads, or among the grid's blocks. */
#define MOE_THREADS_SHARE(i, count) \
	for (uint32_t i = anvil_dev_group_rank(ANVIL_BLOCK); (i) < (count); (i) += anvil_dev_group_size(ANVIL_BLOCK))
#define MOE_BLOCKS_SHARE(i, count) \
	for (uint32_t i = anvil_dev_block_index(); (i) < (count); (i) += anvil_dev_block_count())

#endif
