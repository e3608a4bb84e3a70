/*
 * Each kernel is written once, over two ways to reach the partner: ncclGin, and stores with an atomic. Waits are the
 * ordinary ones, as those are what is timed; the launcher's deadline ends a kernel that is stuck in one.
 */
#include <nccl_device.h>

constexpr int contexts = 16;
constexpr int max_samples = 2100;
constexpr int holding_threads = 384;
constexpr int burst_threads = 512, copy_threads = 1024;

/* A later lap over the same slots reads this much further on, so that only the last leaves the right bytes. */
constexpr size_t lap_shift = 256;

/* Words of a rank's `cells`, a cache line apart. The first are the signals of hand-written code, by context. */
constexpr int cell_stride = 16;
constexpr int met_cell = contexts * cell_stride, done_cell = met_cell + cell_stride, n_cells = done_cell + 1;

/* In host memory. */
struct outcome {
	uint64_t nanoseconds, ticks; /* of all trips, which gives the length of a tick */
	uint64_t ended;
	uint64_t times[max_samples];
	int wrong;
};

/* A rank, and its partner, rank ^ 1. */
struct pair_view {
	ncclWindow_t src_window, dst_window;
	char *src, *dst, *partner_dst;
	uint64_t *cells, *partner_cells;
	uint32_t *stamps; /* in device memory, as a fence would wait for a store to the host's */
	int rank;
	uint64_t seed;
	outcome *result;
};

/* What a rank's source holds at an even byte offset. */
static __device__ uint64_t word_at(const pair_view &v, int rank, size_t offset)
{
	auto word = [&](size_t index) { return (v.seed << 40 | (uint64_t)rank << 32 | index) * 0x9E3779B97F4A7C15ULL; };
	unsigned bits = offset % 8 * 8;
	return bits ? word(offset / 8) >> bits | word(offset / 8 + 1) << (64 - bits) : word(offset / 8);
}

static __device__ uint64_t now()
{
	uint64_t nanoseconds;
	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds)::"memory");
	return nanoseconds;
}

static __device__ void spin_for(uint64_t nanoseconds)
{
	for (uint64_t start = now(); now() - start < nanoseconds;)
		continue;
}

static __device__ void raise_cell(uint64_t *cell)
{
	asm volatile("red.release.sys.global.add.u64 [%0], 1;" ::"l"(cell) : "memory");
}

static __device__ bool has_reached(uint64_t *cell, uint64_t least)
{
	return cuda::atomic_ref<uint64_t>(*cell).load(cuda::memory_order_acquire) >= least;
}

/* By one thread of each block. Returns when all blocks of both ranks are running, and wakes nothing of the plugin's. */
static __device__ void meet(const pair_view &v, unsigned blocks_of_pair)
{
	raise_cell(v.cells + met_cell);
	raise_cell(v.partner_cells + met_cell);
	while (!has_reached(v.cells + met_cell, blocks_of_pair))
		continue;
}

/* How many threads make a put together. */
constexpr int a_thread = 1, a_warp = 32, the_grid = 0;

template <int Width> struct by_gin {
	static constexpr int width = Width;
	using coop = std::conditional_t<Width == a_warp, ncclCoopWarp, ncclCoopThread>;
	ncclGin gin;
	ncclTeam world;
	/* Copies, as nvcc reads the members of a kernel's argument again after every fence. */
	int partner;
	ncclWindow_t src, dst;

	__device__ by_gin(const pair_view &view, const ncclDevComm &comm, int context)
	    : gin(comm, context), world(ncclTeamWorld(comm)), partner(view.rank ^ 1), src(view.src_window),
	      dst(view.dst_window)
	{
	}

	template <typename Action = ncclGin_None>
	__device__ __forceinline__ void put(size_t to, size_t from, size_t bytes, Action action = {})
	{
		gin.put(world, partner, dst, to, src, from, bytes, action, ncclGin_None{}, coop());
	}

	__device__ __forceinline__ void put_and_signal(size_t to, size_t from, size_t bytes)
	{
		put(to, from, bytes, ncclGin_SignalInc{0});
	}

	/* These two are by one thread. */
	__device__ __forceinline__ void signal()
	{
		gin.signal(world, partner, ncclGin_SignalInc{0});
	}

	__device__ __forceinline__ void wait(uint64_t least)
	{
		gin.waitSignal(ncclCoopThread(), 0, least);
	}
};

/* A thread moves 8 bytes; a warp or the grid, any aligned multiple of 16. */
template <int Width> struct by_hand {
	static constexpr int width = Width;
	const pair_view v;
	int context;

	__device__ by_hand(const pair_view &view, const ncclDevComm &, int index) : v(view), context(index)
	{
	}

	__device__ __forceinline__ void put(size_t to, size_t from, size_t bytes)
	{
		if (Width == a_thread) {
			*(uint64_t *)(v.partner_dst + to) = *(const uint64_t *)(v.src + from);
			return;
		}
		constexpr unsigned depth = 8;
		unsigned threads = Width == a_warp ? a_warp : gridDim.x * blockDim.x, count = bytes / sizeof(uint4);
		unsigned first = Width == a_warp ? threadIdx.x % a_warp : blockIdx.x * blockDim.x + threadIdx.x;
		for (unsigned i = first; i < count; i += depth * threads) {
			uint4 data[depth] = {};
#pragma unroll
			for (unsigned j = 0; j < depth; j++)
				if (i + j * threads < count)
					data[j] = __ldcg((const uint4 *)(v.src + from) + i + j * threads);
#pragma unroll
			for (unsigned j = 0; j < depth; j++)
				if (i + j * threads < count)
					__stcg((uint4 *)(v.partner_dst + to) + i + j * threads, data[j]);
		}
	}

	__device__ __forceinline__ void put_and_signal(size_t to, size_t from, size_t bytes)
	{
		put(to, from, bytes);
		if (Width == a_warp)
			__syncwarp();
		if (threadIdx.x == 0)
			signal();
	}

	__device__ void signal()
	{
		raise_cell(v.partner_cells + cell_stride * context);
	}

	__device__ void wait(uint64_t least)
	{
		while (!has_reached(v.cells + cell_stride * context, least))
			continue;
	}
};

/* Fills that much of the source, and clears as much of the destination, the cells and the signals. */
static __global__ void prepare(pair_view v, ncclDevComm comm, size_t bytes)
{
	size_t me = blockIdx.x * blockDim.x + threadIdx.x;
	for (size_t at = 8 * me; at < bytes; at += 8 * gridDim.x * blockDim.x) {
		*(uint64_t *)(v.src + at) = word_at(v, v.rank, at);
		*(uint64_t *)(v.dst + at) = 0;
	}
	if (me < n_cells)
		v.cells[me] = 0;
	if (me < comm.ginContextCount)
		ncclGin(comm, (int)me).resetSignal(0);
}

/* That the destination starts with `bytes` of the partner's source from `shift` on, and that no more have come. */
static __global__ void verify(pair_view v, size_t bytes, size_t shift)
{
	for (size_t at = 8 * (blockIdx.x * blockDim.x + threadIdx.x); at <= bytes; at += 8 * gridDim.x * blockDim.x)
		if (*(const uint64_t *)(v.dst + at) != (at < bytes ? word_at(v, v.rank ^ 1, at + shift) : 0))
			v.result->wrong = 1;
}

struct trips {
	size_t bytes = 8;
	int count = 100, warm = 4; /* `count` trips follow `warm` ones that are not timed */
	uint64_t gap = 0;	   /* nanoseconds without work before each timed trip */
	size_t shift = 0;	   /* of the source */
	int lap_bits = 12;	   /* a lap has 2^this slots. All trips are one lap or less, or whole laps */
	int context = 0;
	bool holds_every_sm = false;
	unsigned blocks_of_pair = 2;

	__host__ __device__ size_t to(int trip) const
	{
		return (trip & ((1 << lap_bits) - 1)) * bytes;
	}

	__host__ __device__ size_t from(int trip) const
	{
		return to(trip) + shift + (trip >> lap_bits) * lap_shift;
	}
};

/* A put's last word is read as soon as its signal is there, and compared after the answer has left. */
template <typename Way, bool Small> static __device__ void make_trips(const pair_view &v, Way &way, const trips &t)
{
	/* The timer's steps may be a microsecond long. An SM's own clock is finer, but a time slice can change SMs. */
	bool by_cycles = !t.gap && !t.holds_every_sm;
	auto ticks = [&] { return by_cycles ? (uint64_t)clock64() : now(); };
	size_t bytes = Small ? 8 : t.bytes;
	int answers = v.rank % 2, total = t.warm + t.count;
	uint64_t differences = 0, start = now(), first_tick = ticks(), sent = 0;
	auto step = [&](int i, bool sends) {
		int heard = i + answers, last = max(heard - 1, 0);
		way.wait(heard);
		uint64_t word = *(const uint64_t *)(v.dst + t.to(last) + bytes - 8), tick = ticks();
		uint32_t took = (uint32_t)min(tick - sent, (uint64_t)UINT32_MAX);
		sent = tick;
		if (sends && t.gap && !answers && i >= t.warm) {
			spin_for(t.gap);
			sent = now();
		}
		if (sends)
			way.put_and_signal(t.to(i), t.from(i), bytes);
		if (threadIdx.x == 0 && i > t.warm)
			v.stamps[i - 1 - t.warm] = took;
		differences |= heard ? word ^ word_at(v, v.rank ^ 1, t.from(last) + bytes - 8) : 0;
	};
#pragma unroll 1
	for (int i = 0; i < total; i++)
		step(i, true);
	if (!answers)
		step(total, false);
	uint64_t last_tick = ticks(), end = now();
	if (differences)
		v.result->wrong = 1;
	if (threadIdx.x == 0) {
		v.result->ticks = last_tick - first_tick;
		v.result->nanoseconds = end - start;
		v.result->ended = end;
	}
}

/* The first threads of block 0 make the trips. All others only keep their SMs until those are over. */
template <typename Way, bool Small>
static __global__ void __launch_bounds__(holding_threads, 1) ping_pong(pair_view v, ncclDevComm comm, trips t)
{
	if (threadIdx.x == 0)
		meet(v, t.blocks_of_pair);
	__syncthreads();
	if (blockIdx.x == 0 && threadIdx.x < Way::width) {
		Way way(v, comm, t.context);
		make_trips<Way, Small>(v, way, t);
		if (threadIdx.x == 0 && v.rank % 2 == 0)
			raise_cell(v.cells + done_cell), raise_cell(v.partner_cells + done_cell);
	}
	while (t.holds_every_sm && threadIdx.x == 0 && !has_reached(v.cells + done_cell, 1))
		__nanosleep(1000);
	__syncthreads();
}

static __global__ void fetch_stamps(pair_view v, int count)
{
	for (int i = threadIdx.x; i < count; i += blockDim.x)
		v.result->times[i] = v.stamps[i];
}

struct burst {
	size_t bytes = 8;
	int blocks = 1, threads = burst_threads;
	int spacing = 1;      /* threads from one caller to the next: 32 where a warp puts, or its first lane */
	int each = 1;	      /* puts a caller */
	int contexts = 1;     /* divides `blocks`, which take them in turn */
	bool one_way = false; /* the even rank sends the same bytes again and again */
	int samples = 100;
};

/* After a round to warm up, each block notes the time from a common start until the partner's puts have all arrived. */
template <typename Way, bool Small>
static __global__ void __launch_bounds__(Way::width == the_grid ? copy_threads : burst_threads, 1)
	flood(pair_view v, ncclDevComm comm, burst b)
{
	Way way(v, comm, blockIdx.x % b.contexts);
	size_t bytes = Small ? 8 : b.bytes, stride = b.one_way ? 0 : bytes;
	unsigned callers = gridDim.x * blockDim.x / b.spacing;
	unsigned caller = (blockIdx.x * blockDim.x + threadIdx.x) / b.spacing;
	bool calls = (Way::width != a_thread || threadIdx.x % b.spacing == 0) && !(b.one_way && v.rank % 2);
	uint64_t start = 0;
#pragma unroll 1
	for (int timed = 0; timed < 2; timed++) {
		if (timed && threadIdx.x == 0) {
			meet(v, 2 * gridDim.x);
			start = now();
		}
		__syncthreads();
		size_t shift = timed ? 0 : lap_shift, step = callers * stride, to = caller * stride;
#pragma unroll 1
		for (int left = !calls ? 0 : timed ? b.each : 1; left; left--, to += step)
			way.put(to, to + shift, bytes);
		__syncthreads();
		if (threadIdx.x == 0) {
			way.signal();
			way.wait((timed + 1) * (gridDim.x / b.contexts));
		}
	}
	if (threadIdx.x == 0)
		v.result->times[blockIdx.x] = now() - start;
}

/* Stands for a GEMM. Its shared memory lets no other block share an SM with one of its own. */
static __global__ void occupy(pair_view v, uint64_t nanoseconds)
{
	spin_for(nanoseconds);
	if (threadIdx.x == 0)
		v.result->times[blockIdx.x] = now();
}
