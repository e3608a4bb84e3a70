/* What every case starts from: a fresh device communicator, a source full of a pattern, and a target full of guard. */
#ifndef ANVIL_TESTS_GPU_FIXTURE_CUH
#define ANVIL_TESTS_GPU_FIXTURE_CUH

#include <anvil/nccl.h>

#include <cstdio>
#include <cstring>

#include "tools/launch/nccl.h"

#define SINCE(minor, patch) (NCCL_VERSION_CODE >= NCCL_VERSION(2, minor, patch))

constexpr size_t MiB = 1 << 20;
constexpr size_t window_bytes = 16 * MiB;
constexpr uint8_t guard = 0xEE;
constexpr int queue_depth = 256;

/* The first check that failed on a rank. In host memory that kernels write. */
struct verdict {
	int failed;
	char where[96];
	uint64_t detail;
};

/* What a kernel is given. Ranks send to the next one, and hear from the one before. */
struct scene {
	ncclDevComm comm;
	ncclWindow_t src, dst;
	uint8_t *src_bytes, *dst_bytes;
	int rank, nranks, next, before;
	uint32_t seed;
	verdict *outcome;
};

struct fixture {
	job_rank *self;
	bool hosted, processes;
	int per_host; /* 0 if all ranks are on one */
	scene view;
	const char *skipped; /* why, if the case set it */
	char remark[64];     /* for the case's line */
};

static __host__ __device__ __noinline__ void record_failure(verdict *outcome, const char *where, uint64_t detail)
{
	if (*(volatile int *)&outcome->failed)
		return;
	*(volatile int *)&outcome->failed = 1;
	size_t i = 0;
	for (; where[i] && i < sizeof(outcome->where) - 1; i++)
		outcome->where[i] = where[i];
	outcome->where[i] = 0;
	outcome->detail = detail;
}

/* For kernels and the host alike. A failed check lets the case go on, so that the other ranks are not left waiting. */
#define CHECK_WITH(s, condition, detail) ((condition) ? (void)0 : record_failure((s).outcome, #condition, (detail)))
#define CHECK(s, condition) CHECK_WITH(s, condition, __LINE__)

/* Never the guard, and without a short period. */
static __device__ uint8_t pattern(const scene &s, int rank, size_t offset)
{
	return (uint8_t)((((uint32_t)offset + s.seed * 7919u + (uint32_t)rank * 104729u) * 2654435761u) >> 25);
}

/*
 * Checks that `bytes` at `at` are those that rank `from` has at `offset`. It starts at the end, where a signal that
 * came early would show. A failure's detail is the index of the byte.
 */
template <typename Coop>
static __device__ void check_arrived(const scene &s, Coop coop, const uint8_t *at, int from, size_t offset,
				     size_t bytes)
{
#pragma unroll 1
	for (size_t i = bytes - 1 - coop.thread_rank(); i < bytes; i -= coop.size())
		CHECK_WITH(s, at[i] == pattern(s, from, offset + i), i);
}

template <typename Coop>
static __device__ void check_untouched(const scene &s, Coop coop, const uint8_t *at, size_t bytes)
{
#pragma unroll 1
	for (size_t i = coop.thread_rank(); i < bytes; i += coop.size())
		CHECK_WITH(s, at[i] == guard, i);
}

static __device__ uint64_t nanoseconds()
{
	return anvil_clock();
}

static __device__ void spend(uint64_t duration)
{
	for (uint64_t start = nanoseconds(); nanoseconds() - start < duration;)
		;
}

static __global__ void fill(scene s, size_t bytes)
{
	for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes; i += gridDim.x * blockDim.x) {
		s.src_bytes[i] = pattern(s, s.rank, i);
		s.dst_bytes[i] = guard;
	}
}

static ncclDevCommRequirements usual_needs()
{
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
	needs.ginContextCount = 2;
	needs.ginSignalCount = 8;
	needs.ginCounterCount = 2;
	needs.ginQueueDepth = queue_depth;
	needs.barrierCount = needs.railGinBarrierCount = needs.worldGinBarrierCount = 1;
	return needs;
}

static ncclDevCommRequirements rail_needs()
{
	ncclDevCommRequirements needs = usual_needs();
	needs.ginConnectionType = NCCL_GIN_CONNECTION_RAIL;
	needs.worldGinBarrierCount = 0;
	return needs;
}

/* Waits for this rank's kernels, and then for every rank. */
static void settle(fixture &f)
{
	JOB_CUDA(cudaGetLastError());
	JOB_CUDA(cudaStreamSynchronize(f.self->stream));
	job_barrier(f.self);
}

/* New contents for the first `bytes` of a scene's windows. */
static void refill(fixture &f, scene &s, size_t bytes = window_bytes)
{
	s.seed++;
	fill<<<256, 256, 0, f.self->stream>>>(s, bytes);
	settle(f);
}

/* Runs a kernel on every rank. */
template <typename... Args>
static void run(fixture &f, void (*kernel)(Args...), int blocks, int threads, std::common_type_t<Args>... args)
{
	kernel<<<blocks, threads, 0, f.self->stream>>>(args...);
	settle(f);
}

/* The fixture's scene with a device communicator of its own. */
struct second_scene : scene {
	fixture &f;

	second_scene(fixture &owner, ncclDevCommRequirements needs) : scene(owner.view), f(owner)
	{
		JOB_NCCL(ncclDevCommCreate(f.self->comm, &needs, &comm));
		job_barrier(f.self);
	}

	~second_scene()
	{
		JOB_NCCL(ncclDevCommDestroy(f.self->comm, &comm));
		job_barrier(f.self);
	}
};

#endif
