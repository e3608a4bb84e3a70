/* Puts, values and gets: exactly their bytes, and there when their signal or flush says so. */
#include "fixture.cuh"

constexpr int n_sizes = 14;
static __constant__ size_t sizes[n_sizes] = {0,	  1,	3,    8,    15,	   64,	    65,
					     255, 1024, 2048, 4099, 65537, MiB / 2, MiB / 2 + 1};

/* Transfer `i` has a slot of its own. Even ones are aligned; in odd ones both ends are ragged, differently. */
constexpr size_t margin = 256;

static __device__ size_t dst_offset(int i)
{
	return i * MiB + margin + i % 2 * i;
}

static __device__ size_t src_offset(int i)
{
	return i * MiB + i % 2 * (i / 2 * 4 + 1);
}

static __device__ void check_slot(const scene &s, int i, int from)
{
	const uint8_t *at = s.dst_bytes + dst_offset(i);
	check_arrived(s, ncclCoopCta(), at, from, src_offset(i), sizes[i]);
	check_untouched(s, ncclCoopCta(), at - margin, margin);
	check_untouched(s, ncclCoopCta(), at + sizes[i], margin);
}

/* Block 0 sends, with its first `coop.size()` threads. Block 1 receives. */
template <typename Coop> static __device__ void put_sizes(const scene &s, Coop coop)
{
	ncclGin gin(s.comm, 1);
#pragma unroll 1
	for (int i = 0; i < n_sizes; i++) {
		if (blockIdx.x) {
			gin.waitSignal(ncclCoopCta(), 0, i + 1);
			check_slot(s, i, s.before);
		} else if ((int)threadIdx.x < coop.size()) {
			gin.put(ncclTeamWorld(s.comm), s.next, s.dst, dst_offset(i), s.src, src_offset(i), sizes[i],
				ncclGin_SignalInc{0}, ncclGin_None{}, coop);
		}
	}
}

template <typename Coop> static __global__ void put_kernel(scene s)
{
	put_sizes(s, Coop());
}

static __global__ void put_span_kernel(scene s)
{
	put_sizes(s, ncclCoopWarpSpan(0, 3, 0));
}

template <typename Coop> static void put_by(fixture &f)
{
	run(f, put_kernel<Coop>, 2, 256, f.view);
}

static void put_by_span(fixture &f)
{
	run(f, put_span_kernel, 2, 256, f.view);
}

/* NCCL's functions for C and for other languages. */
static __global__ void c_api_kernel(scene s)
{
	ncclGin_C gin(s.comm, NCCL_GIN_BACKEND_MASK_ALL, 0);
	ncclCoopAny all = ncclCoopCta();
	ncclTeam world = ncclTeamWorld(s.comm);
	const cuda::thread_scope given = cuda::thread_scope_thread, required = cuda::thread_scope_device;
	ncclGinPut(&gin, world, s.next, s.dst, dst_offset(11), s.src, src_offset(11), sizes[11], false, 0,
		   ncclGinSignalInc, 0, true, 0, all, false, nullptr, given, required);
	ncclGinPutValue(&gin, world, s.next, s.dst, 0, 0x1122334455667788, 8, false, 0, ncclGinSignalInc, 0, all, false,
			nullptr, given, required);
	ncclGinSignal(&gin, world, s.next, true, 0, ncclGinSignalAdd, 5, all, false, nullptr, given, required);
	ncclGinWaitSignal(&gin, all, 0, 5, 64, cuda::memory_order_acquire);
	check_slot(s, 11, s.before);
	CHECK(s, *(uint64_t *)s.dst_bytes == 0x1122334455667788);
	ncclGinFlush(&gin, all, cuda::memory_order_acquire);
	ncclGinWaitCounter(&gin, all, 0, 1, 56, cuda::memory_order_acquire);
}

static void c_api(fixture &f)
{
	run(f, c_api_kernel, 1, 128, f.view);
}

static __global__ void values_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	ncclTeam world = ncclTeamWorld(s.comm);
	gin.putValue(world, s.next, s.dst, 1, (uint8_t)0x11);
	gin.putValue(world, s.next, s.dst, 4, (uint16_t)0x3322);
	gin.putValue(world, s.next, ncclSymPtr<uint32_t>(s.dst, 8), 0x77665544u, ncclGin_None{}, ncclCoopWarp());
	gin.put(world, s.next, ncclSymPtr<uint32_t>(s.dst, 32), ncclSymPtr<uint32_t>(s.src, 8), 3, ncclGin_None{},
		ncclGin_None{}, ncclCoopWarp());
	gin.putValue(world, s.next, s.dst, 16, 0xF1E2D3C4B5A69788 + s.rank, ncclGin_SignalInc{0}, ncclCoopWarp());
	gin.waitSignal(ncclCoopWarp(), 0, 1);

	const uint64_t *words = (const uint64_t *)s.dst_bytes;
	CHECK_WITH(s, words[0] == 0xEEEE3322EEEE11EE, words[0]);
	CHECK_WITH(s, words[1] == 0xEEEEEEEE77665544, words[1]);
	CHECK_WITH(s, words[2] == 0xF1E2D3C4B5A69788 + s.before, words[2]);
	check_untouched(s, ncclCoopWarp(), s.dst_bytes + 24, 8);
	check_arrived(s, ncclCoopWarp(), s.dst_bytes + 32, s.before, 8, 12);
	check_untouched(s, ncclCoopWarp(), s.dst_bytes + 44, 8);
}

static void values(fixture &f)
{
	run(f, values_kernel, 1, 32, f.view);
}

/* Takes turns between a block and a thread, and between flush and flushAsync. */
static __global__ void get_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	ncclTeam world = ncclTeamWorld(s.comm);
#pragma unroll 1
	for (int i = 0; i < n_sizes; i++) {
		/* A stale copy in this SM's cache must not survive the flush. */
		check_untouched(s, ncclCoopCta(), s.dst_bytes + dst_offset(i), min(sizes[i], margin));
		__syncthreads();
		if (i % 3)
			gin.get(world, s.next, s.src, src_offset(i), s.dst, dst_offset(i), sizes[i], ncclCoopCta());
		else if (threadIdx.x == 0)
			gin.get(world, s.next, s.src, src_offset(i), s.dst, dst_offset(i), sizes[i]);
		if (i % 4 < 2) {
			gin.flush(ncclCoopCta());
		} else {
			ncclGinRequest_t request;
			gin.flushAsync(world, s.next, &request, ncclCoopCta());
			gin.wait(request, ncclCoopCta());
		}
		check_slot(s, i, s.next);
	}
}

static void get_sizes(fixture &f)
{
	run(f, get_kernel, 1, 256, f.view);
}

/* As DeepEP fetches: every get is aggregated, and a request of zeros is not waited for. */
static __global__ void aggregated_gets_kernel(scene s)
{
	constexpr size_t row = 64 << 10;
	ncclGin gin(s.comm, 0, NCCL_GIN_RESOURCE_SHARING_CTA);
	ncclTeam world = ncclTeamWorld(s.comm);
#pragma unroll 1
	for (size_t offset = 0; offset < 64 * row; offset += row) {
		gin.get(world, s.next, s.src, offset, s.dst, offset, row, ncclCoopThread(), ncclGin_None{},
			ncclGinOptFlagsAggregateRequests);
		ncclGinRequest_t request = {};
		gin.flushAsync(world, s.next, &request);
		uint64_t words[2];
		memcpy(words, &request, sizeof(words));
		if (words[0] | words[1])
			gin.wait(request);
		check_arrived(s, ncclCoopThread(), s.dst_bytes + offset + row - 16, s.next, offset + row - 16, 16);
	}
}

static void aggregated_gets(fixture &f)
{
	run(f, aggregated_gets_kernel, 1, 1, f.view);
}

/* Every thread puts a word to every rank, its own included, several times what the rings hold. */
static __global__ void crowd_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	size_t threads = gridDim.x * blockDim.x, me = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 1
	for (int peer = 0; peer < s.nranks; peer++)
		gin.put(ncclTeamWorld(s.comm), peer, s.dst, (s.rank * threads + me) * 8, s.src,
			(peer * threads + me) * 8, 8, ncclGin_SignalInc{0});
	gin.waitSignal(ncclCoopCta(), 0, s.nranks * threads);
	for (int from = 0; from < s.nranks; from++)
		check_arrived(s, ncclCoopCta(), s.dst_bytes + from * threads * 8, from, s.rank * threads * 8,
			      threads * 8);
	gin.flush(ncclCoopCta());
	CHECK(s, gin.readSignal(0) == s.nranks * threads);
}

static void crowd(fixture &f)
{
	run(f, crowd_kernel, 4, 256, f.view);
}

/* The source is overwritten as soon as a counter, a flush or a wait allows it; the peer must still get the old bytes.
 */
static __global__ void reuse_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	ncclTeam world = ncclTeamWorld(s.comm);
	ncclCoopCta all;
	constexpr size_t bytes = 2 * MiB;
#pragma unroll 1
	for (int way = 0; way < 3; way++) {
		size_t offset = way * bytes;
		gin.put(world, s.next, s.dst, offset, s.src, offset, bytes, ncclGin_SignalInc{0}, ncclGin_CounterInc{1},
			all);
		if (way == 0) {
			gin.waitCounter(all, 1, 1);
		} else if (way == 1) {
			gin.flush(all);
		} else {
			ncclGinRequest_t request;
			gin.flushAsync(world, s.next, &request, all);
			gin.wait(request, all);
		}
		for (size_t i = bytes / 8 - 1 - threadIdx.x; i < bytes / 8; i -= blockDim.x)
			((uint64_t *)(s.src_bytes + offset))[i] = UINT64_MAX;
	}
	gin.waitSignal(all, 0, 3);
	check_arrived(s, all, s.dst_bytes, s.before, 0, 3 * bytes);

	gin.waitCounter(all, 1, 3);
	if (threadIdx.x == 0) {
		CHECK(s, gin.readCounter(1) == 3 && gin.readCounter(0) == 0);
		gin.resetCounter(1);
		CHECK(s, gin.readCounter(1) == 0);
	}
}

static void reuse(fixture &f)
{
	run(f, reuse_kernel, 1, 256, f.view);
}
