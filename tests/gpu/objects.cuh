/* Communicators, contexts and windows of every kind, the device library beside ncclGin, and calls that are wrong. */
#include <cuda.h>
#include <unistd.h>

#include "fixture.cuh"

static __global__ void identify_kernel(scene s, bool hosted)
{
	CHECK(s, !anvil_nccl_context(s.comm, 1) == hosted);
	CHECK(s, !anvil_nccl_context(s.comm, s.comm.ginContextCount));
	if (!hosted)
		CHECK(s, anvil_dev_rank(anvil_nccl_context(s.comm, 1)) == s.rank);
}

/* H04 */
static void back_end(fixture &f)
{
	ncclCommProperties properties = NCCL_COMM_PROPERTIES_INITIALIZER;
	JOB_NCCL(ncclCommQueryProperties(f.self->comm, &properties));
	ncclGinType_t type = f.hosted ? NCCL_GIN_TYPE_PROXY : NCCL_GIN_TYPE_GDAKI;
	CHECK_WITH(f.view, properties.ginType == type, properties.ginType);
	CHECK_WITH(f.view, properties.railedGinType == type, properties.railedGinType);
	run(f, identify_kernel, 1, 1, f.view, f.hosted);
}

static __global__ void mapped_kernel(scene s, int per_host)
{
	anvil_nccl_place dst = anvil_nccl_window(s.comm, 0, s.dst, 0);
	for (int peer = 0; peer < s.nranks; peer++) {
		bool mapped = anvil_dev_remote_pointer(anvil_nccl_context(s.comm, 0), peer, dst.window, dst.offset, 1);
		CHECK_WITH(s, mapped == (peer / per_host == s.rank / per_host), peer);
	}
}

/* So the other cases have peers of both kinds in each context. */
static void mapped_peers(fixture &f)
{
	if (f.hosted || !f.per_host)
		f.skipped = "it needs native mode and --per-host";
	else
		run(f, mapped_kernel, 1, 1, f.view, f.per_host);
}

/* Block b exchanges a slot on context b, and finds exactly `round` signals there. */
static __global__ void exchange_kernel(scene s, size_t bytes, uint64_t round)
{
	ncclGin gin(s.comm, blockIdx.x);
	size_t offset = blockIdx.x * bytes;
	gin.put(ncclTeamWorld(s.comm), s.next, s.dst, offset, s.src, offset, bytes, ncclGin_SignalInc{0},
		ncclGin_None{}, ncclCoopCta());
	gin.waitSignal(ncclCoopCta(), 0, round);
	check_arrived(s, ncclCoopCta(), s.dst_bytes + offset, s.before, offset, bytes);
	gin.flush(ncclCoopCta());
	CHECK_WITH(s, gin.readSignal(0) == round, blockIdx.x);
}

static void exchange(fixture &f, scene &s, int contexts, uint64_t round)
{
	refill(f, s);
	run(f, exchange_kernel, contexts, 32, s, 32 << 10, round);
}

static void communicators(fixture &f)
{
	exchange(f, f.view, 2, 1);
	{
		second_scene other(f, usual_needs());
		exchange(f, other, 2, 1);
		exchange(f, f.view, 2, 2);
		exchange(f, other, 2, 2);
	}
	exchange(f, f.view, 2, 3);
}

static void many_contexts(fixture &f)
{
	ncclDevCommRequirements needs = usual_needs();
	needs.ginContextCount = 129;
	needs.ginQueueDepth = 1024;
	second_scene many(f, needs);
	exchange(f, many, 129, 1);
}

/* Two physical allocations at consecutive addresses, the second of them in device or in host memory. */
struct split_window {
	static constexpr size_t half = 2 * MiB;
	job_rank *self;
	CUdeviceptr base = 0;
	CUmemGenericAllocationHandle handles[2];
	ncclWindow_t window = nullptr;

	static void must(CUresult result)
	{
		if (result != CUDA_SUCCESS)
			job_fail("a split window: CUDA driver error %d", (int)result);
	}

	split_window(job_rank *owner, bool with_host) : self(owner)
	{
		must(cuMemAddressReserve(&base, 2 * half, 0, 0, 0));
		for (int i = 0; i < 2; i++) {
			CUmemAllocationProp properties = {};
			properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
			properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
			properties.location = i && with_host ? CUmemLocation{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}
							     : CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE, self->device};
			must(cuMemCreate(&handles[i], half, &properties, 0));
			must(cuMemMap(base + i * half, half, 0, handles[i], 0));
		}
		CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, self->device},
					  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
		must(cuMemSetAccess(base, 2 * half, &access, 1));
		JOB_NCCL(ncclCommWindowRegister(self->comm, (void *)base, 2 * half, &window, NCCL_WIN_COLL_SYMMETRIC));
	}

	~split_window()
	{
		JOB_NCCL(ncclCommWindowDeregister(self->comm, window));
		for (int i = 0; i < 2; i++) {
			must(cuMemUnmap(base + i * half, half));
			must(cuMemRelease(handles[i]));
		}
		must(cuMemAddressFree(base, 2 * half));
		job_barrier(self);
	}
};

/* A put and a get that cross the seam at different points of source and target, and a short put beyond it. */
template <typename Segments> static __global__ void seam_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	ncclTeam world = ncclTeamWorld(s.comm);
	ncclCoopCta all;
	constexpr size_t bytes = 256 << 10, src = split_window::half - 1000, dst = split_window::half - 70001;
#pragma unroll 1
	for (int i = 0; i < 2; i++)
		gin.put(world, s.next, s.dst, dst + i * bytes, s.src, src + i * bytes, i ? 24 : bytes,
			ncclGin_SignalInc{0}, ncclGin_None{}, all, ncclGin_None{}, cuda::thread_scope_thread,
			cuda::thread_scope_device, ncclGinOptFlagsDefault, Segments{});
	gin.get(world, s.next, s.src, src, s.dst, 0, bytes, all, ncclGin_None{}, ncclGinOptFlagsDefault, Segments{});
	gin.waitSignal(all, 0, 2);
	check_arrived(s, all, s.dst_bytes + dst, s.before, src, bytes + 24);
	check_untouched(s, all, s.dst_bytes + dst + bytes + 24, 64);
	gin.flush(all);
	check_arrived(s, all, s.dst_bytes, s.next, src, bytes);
}

/* The piece beyond the seam is short enough to be stored, and alone has the counter, which frees the whole source. */
template <typename Segments> static __global__ void short_tail_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	ncclCoopCta all;
	constexpr size_t bytes = (1 << 20) + 64, at = split_window::half + 64 - bytes;
	gin.put(ncclTeamWorld(s.comm), s.next, s.dst, at, s.src, at, bytes, ncclGin_None{}, ncclGin_CounterInc{0}, all,
		ncclGin_None{}, cuda::thread_scope_thread, cuda::thread_scope_device, ncclGinOptFlagsDefault,
		Segments{});
	gin.waitCounter(all, 0, 1);
	for (size_t i = threadIdx.x; i < 4096; i += blockDim.x)
		s.src_bytes[split_window::half - 1 - i] = 0;
	gin.signal(ncclTeamWorld(s.comm), s.next, ncclGin_SignalInc{1}, all);
	gin.waitSignal(all, 1, 1);
	check_arrived(s, all, s.dst_bytes + at, s.before, at, bytes);
}

template <typename Segments> static void split_windows(fixture &f)
{
	bool with_host = std::is_same_v<Segments, ncclGin_SegmentMixed>;
	int host_supported = 0;
	cuDeviceGetAttribute(&host_supported, CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
			     f.self->device);
	if (with_host && !host_supported) {
		f.skipped = "the driver cannot map host memory this way";
		return;
	}
	split_window src(f.self, with_host), dst(f.self, with_host);
	scene s = f.view;
	s.src = src.window;
	s.dst = dst.window;
	s.src_bytes = (uint8_t *)src.base;
	s.dst_bytes = (uint8_t *)dst.base;
	job_barrier(f.self);
	refill(f, s, 2 * split_window::half);
	run(f, seam_kernel<Segments>, 1, 256, s);
	refill(f, s, 2 * split_window::half);
	run(f, short_tail_kernel<Segments>, 1, 256, s);
}

static __global__ void arrived_kernel(scene s, size_t bytes)
{
	check_arrived(s, ncclCoopCta(), s.dst_bytes + 8, s.before, 0, bytes);
	check_untouched(s, ncclCoopCta(), s.dst_bytes + 8 + bytes, 64);
}

static void host_calls(fixture &f)
{
	if (!f.hosted) {
		f.skipped = "these calls need hosted mode";
		return;
	}
	ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
	JOB_NCCL(ncclCommQueryProperties(f.self->comm, &properties));
	if (NCCL_VERSION_CODE < NCCL_VERSION(2, 30, 5) && !properties.hostRmaSupport) {
		f.skipped = "this release turns its host calls off on this machine";
		return;
	}
	scene &s = f.view;
	for (size_t bytes : {(size_t)8, MiB + 1}) {
		refill(f, s);
		ncclWaitSignalDesc_t both = {2, s.before, 0, 0};
		JOB_NCCL(ncclPutSignal(s.src_bytes, bytes, ncclUint8, s.next, s.dst, 8, 0, 0, 0, f.self->comm,
				       f.self->stream));
		JOB_NCCL(ncclSignal(s.next, 0, 0, 0, f.self->comm, f.self->stream));
		JOB_NCCL(ncclWaitSignal(1, &both, f.self->comm, f.self->stream));
		run(f, arrived_kernel, 1, 256, s, bytes);
	}
}

/* Each kind of call sends a put that the other kind's signal follows. Without the header, that takes a flush. */
static __global__ void mixed_kernel(scene s)
{
	const anvil_dev_context *context = anvil_nccl_context(s.comm, 0);
	ncclGin gin(s.comm, 0);
	ncclTeam world = ncclTeamWorld(s.comm);
	constexpr size_t bytes = window_bytes / 2, tail = 4096;
	if (blockIdx.x) {
		gin.waitSignal(ncclCoopCta(), 0, 1);
		check_arrived(s, ncclCoopCta(), s.dst_bytes + bytes - tail, s.before, bytes - tail, tail);
		CHECK(s, !anvil_dev_signal_wait(context, ANVIL_BLOCK, 0, 2));
		check_arrived(s, ncclCoopCta(), s.dst_bytes + 2 * bytes - tail, s.before, 2 * bytes - tail, tail);
		return;
	}
	anvil_nccl_place src = anvil_nccl_window(s.comm, 0, s.src, 0), dst = anvil_nccl_window(s.comm, 0, s.dst, 0);
	int peer = anvil_nccl_peer(s.comm, world, s.next);
	CHECK(s, !anvil_dev_put(context, ANVIL_BLOCK, peer, dst.window, dst.offset, src.window, src.offset, bytes,
				anvil_no_action()));
#ifndef ANVIL_NCCL_GIN
	anvil_dev_flush(context, ANVIL_BLOCK);
#endif
	gin.signal(world, s.next, ncclGin_SignalInc{0}, ncclCoopCta());
	gin.put(world, s.next, s.dst, bytes, s.src, bytes, bytes, ncclGin_None{}, ncclGin_None{}, ncclCoopCta());
#ifndef ANVIL_NCCL_GIN
	gin.flush(ncclCoopCta());
#endif
	CHECK(s, !anvil_dev_signal(context, ANVIL_BLOCK, peer, anvil_signal_inc(0)));
}

static void device_library(fixture &f)
{
	if (f.hosted)
		f.skipped = "hosted mode has no device library";
	else
		run(f, mixed_kernel, 2, 128, f.view);
}

/* Threads put alone what they have just written: by ncclGin in block 0, and with lent memory in block 1. */
static __global__ void __launch_bounds__(512) lone_threads_kernel(scene s)
{
	constexpr size_t slot = 64 << 10, lent_bytes = 1024, warps = 32;
	__shared__ uint4 lent[warps / 2][lent_bytes / sizeof(uint4)];
	size_t warp = threadIdx.x / 32, place = (blockIdx.x % 2 * warps / 2 + warp) * slot + 16;
	size_t bytes = warp % 4 == 3 ? 3000 + warp : 240 + warp * warp * 144;
	ncclGin gin(s.comm, 0);
	if (blockIdx.x >= 2) {
		gin.waitSignal(ncclCoopCta(), blockIdx.x % 2, warps / 2);
		check_arrived(s, ncclCoopWarp(), s.dst_bytes + place, s.before, place + 1, bytes);
		check_untouched(s, ncclCoopWarp(), s.dst_bytes + place + bytes, 16);
		return;
	}
	for (size_t i = threadIdx.x % 32; i < bytes; i += 32)
		s.src_bytes[place + i] = pattern(s, s.rank, place + 1 + i);
	__syncwarp();
	if (threadIdx.x % 32)
		return;
	ncclTeam world = ncclTeamWorld(s.comm);
	if (!blockIdx.x)
		return gin.put(world, s.next, s.dst, place, s.src, place, bytes, ncclGin_SignalInc{0});
	anvil_nccl_place src = anvil_nccl_window(s.comm, 0, s.src, place),
			 dst = anvil_nccl_window(s.comm, 0, s.dst, place);
	CHECK(s, !anvil_dev_put_lent(anvil_nccl_context(s.comm, 0), anvil_nccl_peer(s.comm, world, s.next), dst.window,
				     dst.offset, src.window, src.offset, bytes, anvil_signal_inc(1), lent[warp],
				     lent_bytes));
}

static void lone_threads(fixture &f)
{
	if (f.hosted)
		f.skipped = "hosted mode has no device library";
	else
		run(f, lone_threads_kernel, 4, 512, f.view);
}

static __global__ void overrun_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	gin.put(ncclTeamWorld(s.comm), s.next, s.dst, window_bytes - 8, s.src, 0, 16, ncclGin_SignalInc{0});
#ifdef ANVIL_NCCL_GIN
	gin.waitSignal(ncclCoopThread(), 0, 1);
	uint32_t before, delta;
	gin.waitSignalFollowShadow(ncclCoopThread(), 0, 1u, &before, &delta);
	CHECK(s, before == 0 && delta == 0 && *gin.getSignalShadowPtr(0) == 0);
#endif
	gin.flush(ncclCoopThread());
}

static __global__ void unharmed_kernel(scene s)
{
	check_untouched(s, ncclCoopThread(), s.dst_bytes + window_bytes - 8, 8);
	CHECK(s, ncclGin(s.comm, 0).readSignal(0) == 0);
}

/* A put beyond its window is reported, writes nothing, and stops no other device communicator. */
static void overrun(fixture &f)
{
	if (f.hosted) {
		f.skipped = "in hosted mode NCCL ends its one progress thread at any error";
		return;
	}
	second_scene doomed(f, usual_needs());
	run(f, overrun_kernel, 1, 1, doomed);
	ncclResult_t error = ncclSuccess;
	for (double start = job_now(); error == ncclSuccess && job_now() - start < 2; usleep(1000))
		JOB_NCCL(ncclCommGetAsyncError(f.self->comm, &error));
	CHECK(f.view, error != ncclSuccess);
	run(f, unharmed_kernel, 1, 1, doomed);
	exchange(f, f.view, 2, 1);
}
