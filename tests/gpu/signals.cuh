/* Signals, their order behind earlier puts, barriers and timed waits. */
#include "fixture.cuh"

using world_barrier = ncclGinBarrierSession<ncclCoopCta>;

static __device__ void meet(const scene &s, const ncclGin &gin)
{
	world_barrier(ncclCoopCta(), gin, ncclTeamTagWorld(), 0)
		.sync(ncclCoopCta(), cuda::memory_order_acq_rel, ncclGinFenceLevel::Relaxed);
}

static __global__ void indexed_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	ncclTeam world = ncclTeamWorld(s.comm);
	ncclCoopCta all;
	constexpr uint64_t wide = 0x7654321089ABCDEF;
	gin.signal(world, s.next, ncclGin_SignalAdd{1, wide}, all);
	gin.signal(world, s.next, ncclGin_SignalAdd{2, 3}, all);
	gin.waitSignal(all, 1, wide);
	CHECK(s, gin.readSignal(1) == wide && gin.readSignal(1, 16) == 0xCDEF && gin.readSignal(0) == 0);
	CHECK(s, ncclGin(s.comm, 1).readSignal(1) == 0);

	uint64_t before, delta;
	gin.waitSignalFollowShadow(all, 2, (uint64_t)2, &before, &delta);
	CHECK(s, delta == 3 && *gin.getSignalShadowPtr(2) == 3);
	if (threadIdx.x == 0) {
		gin.resetSignal(1);
		CHECK(s, gin.readSignal(1) == 0);
		gin.increaseSignalShadow(1, 1);
	}
	meet(s, gin);

	spend(1000000);
	gin.signal(world, s.next, ncclGin_SignalInc{1}, all);
	gin.waitSignalMeetShadow(all, 1);
	CHECK(s, gin.readSignal(1) == 1);
	meet(s, gin);

	/* Only the low bits count, but the shadow gets them all. */
	uint16_t low_before, low_delta;
	spend(1000000);
	gin.signal(world, s.next, ncclGin_SignalAdd{1, 0x10305}, all);
	gin.waitSignalFollowShadow(all, 1, (uint16_t)4, &low_before, &low_delta, 8);
	CHECK(s, low_before == 1 && low_delta == 5 && *gin.getSignalShadowPtr(1) == 0x10306);
}

static void indexed_signals(fixture &f)
{
	run(f, indexed_kernel, 1, 32, f.view);
}

static __global__ void addressed_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	ncclTeam world = ncclTeamWorld(s.comm);
	ncclCoopCta all;
	constexpr size_t cell = 8 * MiB + 8;
	if (threadIdx.x == 0)
		gin.resetSignal(s.dst, cell);
	meet(s, gin);

	gin.put(world, s.next, s.dst, 0, s.src, 0, MiB, ncclGin_VASignalInc{s.dst, cell}, ncclGin_CounterInc{0}, all);
	gin.waitSignal(all, s.dst, cell, 1);
	check_arrived(s, all, s.dst_bytes, s.before, 0, MiB);
	gin.putValue(world, s.next, s.dst, MiB, 42u, ncclGin_VASignalAdd{s.dst, cell, 1ull << 40}, all);
	gin.waitSignal(all, s.dst, cell, 1 + (1ull << 40));
	CHECK(s, *(uint32_t *)(s.dst_bytes + MiB) == 42);
	gin.signal(world, s.next, ncclGin_VASignalInc{s.dst, cell}, all);
	gin.waitSignal(all, s.dst, cell, 2 + (1ull << 40));
	gin.waitCounter(all, 0, 1);

	CHECK(s, gin.readSignal(s.dst, cell) == 2 + (1ull << 40));
	check_untouched(s, all, s.dst_bytes + cell - 8, 8);
	check_untouched(s, all, s.dst_bytes + cell + 8, 8);
}

static void addressed_signals(fixture &f)
{
	run(f, addressed_kernel, 1, 256, f.view);
}

/* A long put, a short one and a bare signal, each from another warp. The receiver looks at the last bytes at once. */
static __global__ void order_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	constexpr size_t bytes = window_bytes - 8, tail = 64 << 10;
	if (blockIdx.x) {
		gin.waitSignal(ncclCoopCta(), 0, 1);
		check_arrived(s, ncclCoopCta(), s.dst_bytes + window_bytes - tail, s.before, window_bytes - tail, tail);
		return;
	}
#pragma unroll 1
	for (int i = 0; i < 2; i++) {
		if (threadIdx.x == 32 * i)
			gin.put(ncclTeamWorld(s.comm), s.next, s.dst, i * bytes, s.src, i * bytes, i ? 8 : bytes);
		__syncthreads();
	}
	if (threadIdx.x == 64)
		gin.signal(ncclTeamWorld(s.comm), s.next, ncclGin_SignalInc{0});
}

static void order(fixture &f)
{
	run(f, order_kernel, 2, 256, f.view);
}

#if SINCE(30, 5)
/* A weak signal covers its own put; a strong one also the put before it. */
static __global__ void strength_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	ncclTeam world = ncclTeamWorld(s.comm);
	ncclCoopCta all;
	gin.put(world, s.next, s.dst, 0, s.src, 0, MiB, ncclGin_WeakSignalInc{0}, ncclGin_WeakCounterInc{0}, all);
	gin.put(world, s.next, s.dst, MiB, s.src, MiB, MiB, ncclGin_None{}, ncclGin_None{}, all);
	gin.put(world, s.next, s.dst, 2 * MiB, s.src, 2 * MiB, 8, ncclGin_WeakSignalAdd{1, 2}, ncclGin_None{}, all);
	gin.signal(world, s.next, ncclGin_StrongSignalAdd{2, 7}, all);
	gin.waitSignal(all, 1, 2);
	check_arrived(s, all, s.dst_bytes + 2 * MiB, s.before, 2 * MiB, 8);
	gin.waitSignal(all, 0, 1);
	check_arrived(s, all, s.dst_bytes + MiB - 4096, s.before, MiB - 4096, 4096);
	gin.waitSignal(all, 2, 7);
	check_arrived(s, all, s.dst_bytes, s.before, 0, 2 * MiB);
	gin.waitCounter(all, 0, 1);
}
#endif

static void strength(fixture &f)
{
#if SINCE(30, 5)
	run(f, strength_kernel, 1, 256, f.view);
#else
	f.skipped = "this release has only strong signals";
#endif
}

/* H09: so many puts and then a signalled one, around the depth of the ring. */
template <typename Coop> static __global__ void backlog_kernel(scene s, int puts, uint64_t round)
{
	ncclGin gin(s.comm, 0);
	ncclTeam world = ncclTeamWorld(s.comm);
	constexpr size_t bytes = 4096;
	Coop coop;
	if ((int)threadIdx.x < coop.size()) {
#pragma unroll 1
		for (int i = 0; i < puts; i++)
			gin.put(world, s.next, s.dst, i * bytes, s.src, i * bytes, bytes, ncclGin_None{},
				ncclGin_None{}, coop);
		gin.put(world, s.next, s.dst, puts * bytes, s.src, puts * bytes, 8, ncclGin_SignalInc{0},
			ncclGin_None{}, coop);
	}
	gin.waitSignal(ncclCoopCta(), 0, round);
	check_arrived(s, ncclCoopCta(), s.dst_bytes, s.before, 0, puts * bytes + 8);
	gin.flush(ncclCoopCta());
}

static void backlog(fixture &f)
{
	uint64_t round = 0;
	for (auto kernel :
	     {backlog_kernel<ncclCoopThread>, backlog_kernel<ncclCoopWarp>, backlog_kernel<ncclCoopCta>}) {
		for (int puts : {0, 1, queue_depth - 1, queue_depth, 4 * queue_depth}) {
			refill(f, f.view);
			run(f, kernel, 1, 256, f.view, puts, ++round);
		}
	}
}

enum barrier_kind {
	WORLD,
	RAIL,
	HYBRID,
	ALL_CONTEXTS,
};

/* In each round another rank is late. A barrier's signal is strong, so the put before it has arrived after it. */
template <barrier_kind kind> static __global__ void barrier_kernel(scene s)
{
	ncclGin gin(s.comm, kind == ALL_CONTEXTS);
	ncclCoopCta all;
	ncclTeam team = kind == RAIL || kind == HYBRID ? ncclTeamRail(s.comm) : ncclTeamWorld(s.comm);
	int before = ncclTeamRankToWorld(s.comm, team, (team.rank + team.nRanks - 1) % team.nRanks);
	constexpr size_t bytes = 64 << 10;
#pragma unroll 1
	for (int round = 0; round < 4; round++) {
		size_t offset = (4 * kind + round) * bytes;
		spend(round % s.nranks == s.rank ? 200000 : 0);
		gin.put(team, (team.rank + 1) % team.nRanks, s.dst, offset, s.src, offset, bytes, ncclGin_None{},
			ncclGin_None{}, all);
		if constexpr (kind == WORLD)
			meet(s, gin);
		if constexpr (kind == RAIL)
			CHECK(s, world_barrier(all, gin, ncclTeamTagRail(), 0)
						 .sync(all, cuda::memory_order_acq_rel, ncclGinFenceLevel::Relaxed,
						       1ull << 40) == ncclSuccess);
		if constexpr (kind == HYBRID)
			ncclBarrierSession<ncclCoopCta>(all, ncclTeamTagWorld(), gin, 0)
				.sync(all, cuda::memory_order_acq_rel, ncclGinFenceLevel::Relaxed);
#if SINCE(30, 5)
		if constexpr (kind == ALL_CONTEXTS)
			ncclGinBarrier(all, ncclGinAllContexts(s.comm), ncclTeamTagWorld(), 0);
#endif
		check_arrived(s, all, s.dst_bytes + offset, before, offset, bytes);
	}
}

static void barriers(fixture &f)
{
	run(f, barrier_kernel<WORLD>, 1, 128, f.view);
	run(f, barrier_kernel<RAIL>, 1, 128, f.view);
	run(f, barrier_kernel<HYBRID>, 1, 128, f.view);
#if SINCE(30, 5)
	run(f, barrier_kernel<ALL_CONTEXTS>, 1, 128, f.view);
#endif
}

static void rail_connection(fixture &f)
{
	second_scene rail(f, rail_needs());
	run(f, barrier_kernel<RAIL>, 1, 128, rail);
	run(f, barrier_kernel<HYBRID>, 1, 128, rail);
}

#if SINCE(32, 0)
static __global__ void timed_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	ncclTeam world = ncclTeamWorld(s.comm);
	ncclCoopThread alone;
	const cuda::memory_order acquire = cuda::memory_order_acquire;
	constexpr uint64_t brief = 100000, ample = 1ull << 40;
	CHECK(s, gin.waitSignal(alone, 1, 1, 64, acquire, brief) == ncclTimeout);
	CHECK(s, gin.waitCounter(alone, 1, 1, 56, acquire, brief) == ncclTimeout);
	CHECK(s, gin.waitSignal(alone, s.dst, 15 * MiB, 0xEEEEEEEEEEEEEEEF, 64, acquire, brief) == ncclTimeout);

	/* No engine moves this much in one cycle. */
	gin.put(world, s.next, s.dst, 0, s.src, 0, 14 * MiB, ncclGin_SignalInc{0}, ncclGin_CounterInc{0});
	CHECK(s, gin.flush(alone, acquire, ncclGin_None{}, 1) == ncclTimeout);
	ncclGinRequest_t request;
	gin.flushAsync(world, s.next, &request);
	CHECK(s, gin.wait(request, alone, ncclGin_None{}, acquire, ample) == ncclSuccess);
	CHECK(s, gin.flush(alone, acquire, ncclGin_None{}, ample) == ncclSuccess);
	CHECK(s, gin.waitCounter(alone, 0, 1, 56, acquire, ample) == ncclSuccess);
	CHECK(s, gin.waitSignal(alone, 0, 1, 64, acquire, ample) == ncclSuccess);
	check_arrived(s, alone, s.dst_bytes + 14 * MiB - 256, s.before, 14 * MiB - 256, 256);
}
#endif

static void timed_waits(fixture &f)
{
#if SINCE(32, 0)
	run(f, timed_kernel, 1, 1, f.view);
#else
	f.skipped = "this release times only barriers";
#endif
}
