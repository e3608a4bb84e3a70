/* Each kernel is written once, over two ways to reach the partner: ncclGin, and stores with an atomic. */
#include <nccl_device.h>

constexpr size_t window_bytes = 64 << 20;
constexpr int warm_rounds = 100;

/* In host memory. */
struct measurement {
	uint64_t nanoseconds;
	int wrong;
};

/* A rank, and its partner, rank ^ 1. */
struct pair_view {
	ncclWindow_t src_window, dst_window;
	uint64_t *src, *dst, *cell;
	uint64_t *partner_dst, *partner_cell;
	int rank;
	uint64_t seed;
	measurement *outcome;
};

static __device__ uint64_t word_of(const pair_view &v, int rank, size_t index)
{
	return v.seed << 40 | (uint64_t)rank << 32 | index;
}

static __device__ uint64_t now()
{
	uint64_t nanoseconds;
	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds)::"memory");
	return nanoseconds;
}

struct by_gin {
	const pair_view &v;
	ncclGin gin;
	ncclTeam world;

	__device__ by_gin(const pair_view &view, const ncclDevComm &comm, int context)
	    : v(view), gin(comm, context), world(ncclTeamWorld(comm))
	{
	}

	template <typename Action = ncclGin_None>
	__device__ void put(size_t index, size_t bytes = 8, Action action = {})
	{
		gin.put(world, v.rank ^ 1, v.dst_window, 8 * index, v.src_window, 8 * index, bytes, action);
	}

	__device__ void put_and_signal(size_t index)
	{
		put(index, 8, ncclGin_SignalInc{0});
	}

	__device__ void put_window()
	{
		put(0, window_bytes);
	}

	__device__ void signal()
	{
		gin.signal(world, v.rank ^ 1, ncclGin_SignalInc{0});
	}

	__device__ void wait(uint64_t least)
	{
		gin.waitSignal(ncclCoopThread(), 0, least);
	}
};

/* Its contexts are cache lines of `cell`. */
struct by_hand {
	const pair_view &v;
	int context;

	__device__ by_hand(const pair_view &view, const ncclDevComm &, int index) : v(view), context(index)
	{
	}

	__device__ void put(size_t index)
	{
		v.partner_dst[index] = v.src[index];
	}

	__device__ void put_and_signal(size_t index)
	{
		put(index);
		signal();
	}

	/* By the whole grid. */
	__device__ void put_window()
	{
		constexpr int depth = 8;
		size_t threads = gridDim.x * blockDim.x, count = window_bytes / sizeof(uint4);
		for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += depth * threads) {
			uint4 data[depth] = {};
			for (int j = 0; j < depth; j++)
				if (i + j * threads < count)
					data[j] = __ldcg((const uint4 *)v.src + i + j * threads);
			for (int j = 0; j < depth; j++)
				if (i + j * threads < count)
					__stcg((uint4 *)v.partner_dst + i + j * threads, data[j]);
		}
	}

	__device__ void signal()
	{
		asm volatile("red.release.sys.global.add.u64 [%0], 1;" ::"l"(v.partner_cell + 16 * context) : "memory");
	}

	__device__ void wait(uint64_t least)
	{
		while (cuda::atomic_ref<uint64_t>(v.cell[16 * context]).load(cuda::memory_order_acquire) < least)
			;
	}
};

static __global__ void prepare(pair_view v, ncclDevComm comm, size_t words)
{
	size_t me = blockIdx.x * blockDim.x + threadIdx.x;
	for (size_t i = me; i < words; i += gridDim.x * blockDim.x) {
		v.src[i] = word_of(v, v.rank, i);
		v.dst[i] = 0;
	}
	if (me < 512)
		v.cell[me] = 0;
	if (me < comm.ginContextCount)
		ncclGin(comm, (int)me).resetSignal(0);
}

static __global__ void verify(pair_view v, size_t words)
{
	for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x)
		if (v.dst[i] != word_of(v, v.rank ^ 1, i))
			v.outcome->wrong = 1;
}

/* Each word is read as soon as its signal is there, and compared after the answer has left. */
template <typename Way> static __global__ void ping_pong(pair_view v, ncclDevComm comm, int context, int rounds)
{
	Way way(v, comm, context);
	int answers = v.rank % 2, total = warm_rounds + rounds;
	uint64_t start = 0, differences = 0;
#pragma unroll 1
	for (int i = 0; i < total + !answers; i++) {
		int heard = i + answers;
		way.wait(heard);
		uint64_t word = v.dst[max(heard - 1, 0)];
		if (i == warm_rounds)
			start = now();
		if (i < total)
			way.put_and_signal(i);
		differences |= heard ? word ^ word_of(v, v.rank ^ 1, heard - 1) : 0;
	}
	*v.outcome = {answers ? 0 : now() - start, differences != 0};
}

/* Block b floods context b. The clock starts when both ranks are running, and stops when the partner has it all. */
template <typename Way> static __global__ void __launch_bounds__(512) flood(pair_view v, ncclDevComm comm, int each)
{
	Way way(v, comm, blockIdx.x);
	uint64_t start = 0;
#pragma unroll 1
	for (int phase = 1; phase <= 3; phase++) {
		if (phase == 2) {
			start = now();
#pragma unroll 1
			for (int i = 0; i < each; i++)
				way.put((i * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x);
		}
		__syncthreads();
		if (threadIdx.x == 0) {
			way.signal();
			way.wait(phase);
		}
		__syncthreads();
	}
	/* The counter is in device memory, as a GPU has no atomics on the host's. */
	uint64_t *longest = v.cell + 511, *done = v.cell + 510;
	if (threadIdx.x == 0) {
		atomicMax((unsigned long long *)longest, now() - start);
		__threadfence();
		if (atomicAdd((unsigned long long *)done, 1) == gridDim.x - 1)
			v.outcome->nanoseconds = atomicMax((unsigned long long *)longest, 0);
	}
}

/* The even rank sends its whole window again and again; the clock stops at the odd one's answer. */
template <typename Way>
static __global__ void __launch_bounds__(1024) stream(pair_view v, ncclDevComm comm, int repeats)
{
	Way way(v, comm, 0);
	bool sends = v.rank % 2 == 0;
	uint64_t start = 0;
#pragma unroll 1
	for (int phase = 1; phase <= 3; phase++) {
		if (phase == 2) {
			start = now();
#pragma unroll 1
			for (int i = 0; sends && i < repeats; i++)
				way.put_window();
		}
		__syncthreads();
		if (threadIdx.x == 0) {
			way.signal();
			way.wait(phase * gridDim.x);
		}
		__syncthreads();
	}
	if (sends && blockIdx.x == 0 && threadIdx.x == 0)
		v.outcome->nanoseconds = now() - start;
}
