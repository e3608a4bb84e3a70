/*
 * A long run of stock ncclGin calls between two ranks, with every byte checked. Each warp trades rounds of puts with
 * its twin on the other rank, and tells the host what it waits for, so that one that stands still is named.
 */
#include <nccl_device.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tools/launch/nccl.h"

/* Two blocks share a context, or a block has its own, or the first lane of each warp has. */
constexpr uint32_t gpu_blocks = 16, cta_blocks = 8, lone_blocks = 2, blocks = gpu_blocks + cta_blocks + lone_blocks;
constexpr uint32_t block_warps = 4, warps = blocks * block_warps, threads = 32 * warps;
constexpr uint32_t lone_contexts = lone_blocks * block_warps, contexts = gpu_blocks / 2 + cta_blocks + lone_contexts;
constexpr uint32_t lone_pace = 8; /* a lone lane's rounds for one of a full warp's */

/* A window has each thread's small slots, interleaved; its area for odd puts; and its area for gets. */
constexpr uint32_t slots = 128, area = 2048, margin = 16;
constexpr size_t odd_start = 16 * slots * threads, get_start = odd_start + area * threads;
constexpr size_t window_bytes = 16 << 20;
static_assert(get_start + 128 * threads <= window_bytes);
constexpr double stall_seconds = 5;

enum step : uint32_t {
	START,
	SLOT,
	COUNTER,
	FLUSH,
	WEAK,
	STRONG,
	ANSWER,
	DONE
};
static const char *const step_names[] = {"start",	"free slot",	 "counter", "flush",
					 "weak signal", "strong signal", "answer"};

/* In host memory. */
struct report {
	uint32_t progress[warps]; /* the round, and in the low byte the step */
	struct {
		uint32_t progress, at, got, wanted;
	} wrong[threads]; /* the first that the thread has found */
};

struct scene {
	ncclDevComm comm;
	ncclWindow_t src, dst;
	uint8_t *src_bytes, *dst_bytes;
	uint32_t rounds;
	volatile report *seen;
};

static __device__ uint32_t mix(uint32_t a, uint32_t b)
{
	uint32_t x = (a ^ b * 0x9E3779B9u) * 0x85EBCA6Bu;
	x = (x ^ x >> 15) * 0xC2B2AE35u;
	return x ^ x >> 16;
}

/* Never 0, which is what a target holds between rounds. */
static __device__ uint32_t content(uint32_t seed, uint32_t index)
{
	return mix(seed, index) | 1;
}

/* All warps stop posting together, or the pump would never leave. Some pauses outlast the longest backlog. */
static __device__ void sit_out_pause()
{
	for (uint64_t now;;) {
		asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
		uint32_t random = mix((uint32_t)(now >> 18), 1);
		if (now % (1 << 18) >= 20000 + random % 40000 + (random >> 30 ? 0 : 100000))
			return;
	}
}

static __device__ __noinline__ void note_wrong(volatile report *seen, uint32_t progress, uint32_t at, uint32_t got,
					       uint32_t wanted)
{
	auto &wrong = seen->wrong[blockIdx.x * blockDim.x + threadIdx.x];
	if (wrong.progress)
		return;
	wrong.at = at, wrong.got = got, wrong.wanted = wanted;
	__threadfence_system();
	wrong.progress = progress;
}

static __global__ void fill_for_gets(scene s)
{
	s.src_bytes[get_start + blockIdx.x * blockDim.x + threadIdx.x] =
		content(s.comm.rank, blockIdx.x * blockDim.x + threadIdx.x);
}

static __global__ void __launch_bounds__(32 * block_warps) soak(scene s)
{
	const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x, warp = thread / 32, lane = thread % 32;
	const bool wide = blockIdx.x < gpu_blocks, lone = blockIdx.x >= gpu_blocks + cta_blocks;
	if (lone && lane)
		return;
	const uint32_t lanes = lone ? 1 : 32, mask = lone ? 1 : ~0u, rounds = s.rounds * (lone ? lone_pace : 1);
	ncclGin gin(s.comm,
		    wide   ? blockIdx.x / 2
		    : lone ? contexts - (warps - warp)
			   : blockIdx.x - gpu_blocks / 2,
		    wide   ? NCCL_GIN_RESOURCE_SHARING_GPU
		    : lone ? NCCL_GIN_RESOURCE_SHARING_THREAD
			   : NCCL_GIN_RESOURCE_SHARING_CTA);
	const ncclTeam world = ncclTeamWorld(s.comm);
	const ncclCoopThread alone;
	const uint32_t peer = 1 - world.rank, counter = warp % (2 * block_warps);
	const uint32_t weak = 3 * counter, strong = weak + 1, answer = weak + 2;
	const size_t odd_area = odd_start + area * thread, get_area = get_start + 128 * thread;

	uint32_t round, progress;
	auto enter = [&](step next) {
		progress = round << 8 | next;
		if (!lane)
			s.seen->progress[warp] = progress;
	};
	auto expect = [&](size_t at, uint32_t got, uint32_t wanted) {
		if (got != wanted)
			note_wrong(s.seen, progress, at, got, wanted);
	};
	auto await_signal = [&](step next, uint32_t signal, uint32_t wanted) {
		enter(next);
		gin.waitSignal(alone, signal, wanted);
		expect(~0u, gin.readSignal(signal), wanted);
	};
	/* From the end, where a signal that came early would show. */
	auto take_bytes = [&](size_t start, uint32_t skip, uint32_t bytes, uint32_t seed, uint32_t first) {
#pragma unroll 1
		for (uint32_t i = skip + bytes + margin; i--;) {
			uint8_t wanted = i - skip < bytes ? content(seed, first + i - skip) : 0;
			expect(start + i, s.dst_bytes[start + i], wanted);
			s.dst_bytes[start + i] = 0;
		}
	};

	for (round = 1; round <= rounds; round++) {
		/* Twins agree on the shapes. A warp's lanes take one kind of call at a time. */
		const uint32_t kinds = mix(round, warp), shape = mix(round, thread + threads);
		const uint32_t mine = mix(shape, world.rank), theirs = mix(shape, peer);
		const uint32_t from = shape % 16, to = shape / 16 % 16;
		const uint32_t odd_bytes = (shape >> 8) % (kinds % 8 ? 100 : area - 2 * margin);
		const uint32_t get_bytes = 1 + (shape >> 20) % 80, get_from = shape % (threads - 80);

		enter(SLOT);
#pragma unroll 1
		for (uint32_t slot = 0; slot < slots; slot++) {
			sit_out_pause();
			__syncwarp(mask);
			size_t at = 16 * (slot * threads + thread);
			uint32_t kind = mix(kinds, slot), words = kind % 4 + 1;
			uint4 data = {content(mine, 4 * slot), content(mine, 4 * slot + 1), content(mine, 4 * slot + 2),
				      content(mine, 4 * slot + 3)};
			uint32_t flags = kind & 16 ? 0 : ncclGinOptFlagsAggregateRequests;
			*(uint4 *)(s.src_bytes + at) = data;
			if (words == 1 && kind & 4)
				gin.putValue(world, peer, s.dst, at, data.x);
			else if (words == 2 && kind & 4)
				gin.putValue(world, peer, s.dst, at, (uint64_t)data.y << 32 | data.x);
			else
				gin.put(world, peer, s.dst, at, s.src, at, 4 * words, ncclGin_None{}, ncclGin_None{},
					alone, ncclGin_None{}, cuda::thread_scope_thread, cuda::thread_scope_device,
					flags);
		}
		sit_out_pause();
		gin.get(world, peer, s.src, get_start + get_from, s.dst, get_area + to, get_bytes);
#pragma unroll 1
		for (uint32_t i = 0; i < odd_bytes; i++)
			s.src_bytes[odd_area + from + i] = content(~mine, i);
		sit_out_pause();
		gin.put(world, peer, s.dst, odd_area + to, s.src, odd_area + from, odd_bytes,
			ncclGin_WeakSignalInc{weak}, ncclGin_WeakCounterInc{counter});
		__syncwarp(mask);
		if (!lane)
			gin.signal(world, peer, ncclGin_StrongSignalInc{strong});

		/* Each of the four is the first in its turn, when what it promises has had the least time to happen. */
#pragma unroll 1
		for (uint32_t turn = round + world.rank; turn < round + world.rank + 4; turn++) {
			if (turn % 4 == 0) {
				enter(COUNTER);
				gin.waitCounter(alone, counter, lanes * round);
				for (uint32_t i = odd_bytes; i--;)
					s.src_bytes[odd_area + from + i] = 0xEE;
				expect(~0u, gin.readCounter(counter), lanes * round);
			} else if (turn % 4 == 1) {
				enter(FLUSH);
				gin.flush(alone);
				for (uint32_t slot = slots; slot--;)
					((uint4 *)s.src_bytes)[slot * threads + thread] = {0xEE, 0xEE, 0xEE, 0xEE};
				take_bytes(get_area, to, get_bytes, peer, get_from);
			} else if (turn % 4 == 2) {
				await_signal(WEAK, weak, lanes * round);
				take_bytes(odd_area, to, odd_bytes, ~theirs, 0);
			} else {
				await_signal(STRONG, strong, round);
#pragma unroll 1
				for (uint32_t slot = slots; slot--;) {
					size_t at = 16 * (slot * threads + thread);
					uint4 got = *(uint4 *)(s.dst_bytes + at);
					uint32_t words = mix(kinds, slot) % 4 + 1;
					expect(at, got.x, content(theirs, 4 * slot));
					expect(at + 4, got.y, words > 1 ? content(theirs, 4 * slot + 1) : 0);
					expect(at + 8, got.z, words > 2 ? content(theirs, 4 * slot + 2) : 0);
					expect(at + 12, got.w, words > 3 ? content(theirs, 4 * slot + 3) : 0);
					*(uint4 *)(s.dst_bytes + at) = {};
				}
			}
		}

		__threadfence_system();
		__syncwarp(mask);
		sit_out_pause();
		if (!lane)
			gin.signal(world, peer, ncclGin_StrongSignalInc{answer});
		await_signal(ANSWER, answer, round);
	}
	enter(DONE);
}

/* Prints what is wrong, and which warps have not moved since `moved_at`. Returns whether all is well. */
static bool check_report(int rank, volatile report *seen, uint32_t *last, double *moved_at)
{
	int faults = 0;
	for (uint32_t thread = 0; thread < threads && faults < 8; thread++) {
		auto &wrong = seen->wrong[thread];
		if (uint32_t progress = __atomic_load_n(&wrong.progress, __ATOMIC_ACQUIRE))
			faults +=
				!!printf("rank %d, warp %u, lane %u, round %u: after its %s, offset %d (-1: the count) "
					 "has %#x, not %#x\n",
					 rank, thread / 32, thread % 32, progress >> 8, step_names[progress & 255],
					 (int)wrong.at, wrong.got, wrong.wanted);
	}
	for (uint32_t warp = 0; warp < warps; warp++) {
		uint32_t progress = seen->progress[warp];
		if (progress != last[warp] || (progress & 255) == DONE || !moved_at[warp])
			last[warp] = progress, moved_at[warp] = job_now();
		else if (job_now() - moved_at[warp] > stall_seconds)
			faults += !!printf("rank %d, warp %u, round %u: no %s in %.0f s\n", rank, warp, progress >> 8,
					   step_names[progress & 255], stall_seconds);
	}
	fflush(stdout);
	return !faults;
}

static void run_soak(job_rank *self)
{
	constexpr double round_operations =
		2.0 * (32 * (warps - lone_contexts) + lone_pace * lone_contexts) * (slots + 2);
	job_window src = job_window_create(self, window_bytes), dst = job_window_create(self, window_bytes);
	scene s = {{}, src.window, dst.window, (uint8_t *)src.memory, (uint8_t *)dst.memory};
	s.rounds = (uint32_t)(*(double *)self->arg / round_operations) + 1;
	JOB_CUDA(cudaMallocHost((void **)&s.seen, sizeof(report)));
	memset((void *)s.seen, 0, sizeof(report));

	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
	needs.ginContextCount = contexts;
	needs.ginCounterCount = 2 * block_warps;
	needs.ginSignalCount = 3 * needs.ginCounterCount;
	needs.ginQueueDepth = 1024;
	JOB_NCCL(ncclDevCommCreate(self->comm, &needs, &s.comm));
	job_own_queue(self);
	fill_for_gets<<<blocks, 32 * block_warps, 0, self->stream>>>(s);
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	job_barrier(self);

	double start = job_now(), moved_at[warps] = {};
	uint32_t last[warps] = {};
	soak<<<blocks, 32 * block_warps, 0, self->stream>>>(s);
	JOB_CUDA(cudaGetLastError());
	for (cudaError_t state = cudaErrorNotReady; state == cudaErrorNotReady; usleep(20000)) {
		job_step(self, "the soak", 30);
		state = cudaStreamQuery(self->stream);
		if (!check_report(self->rank, s.seen, last, moved_at)) {
			/* The other rank has its own part to tell. */
			sleep(1);
			job_fail("the soak went wrong. Warps from %u on share by block, and from %u on with nobody",
				 gpu_blocks * block_warps, warps - lone_contexts);
		}
		JOB_CUDA(state == cudaErrorNotReady ? cudaSuccess : state);
	}
	job_barrier(self);
	if (!self->rank)
		printf("%.0f operations in %.1f s: no wrong byte, signal or counter\n", s.rounds * round_operations,
		       job_now() - start);
	fflush(stdout);
	JOB_NCCL(ncclDevCommDestroy(self->comm, &s.comm));
	job_window_destroy(self, src);
	job_window_destroy(self, dst);
	JOB_CUDA(cudaFreeHost((void *)s.seen));
}

int main(int argc, char **argv)
{
	double operations = argc == 1 ? 1e7 : argc == 3 && !strcmp(argv[1], "--operations") ? atof(argv[2]) : 0;
	if (!(operations >= 1 && operations <= 1e12))
		return fputs("usage: soak [--operations COUNT], from 1 to 1e12\n", stderr), 2;
	job job = {2, false, "", nullptr, &operations};
	return job_run(&job, run_soak);
}
