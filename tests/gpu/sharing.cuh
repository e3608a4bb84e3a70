/* Contexts that a block or a thread has to itself, whose posts release nothing before the doorbell; and the flags. */
#include "fixture.cuh"

/*
 * The first warp rewrites a source, puts it at once, and waits for the next rank's answer, round after round. The
 * other warps flood the memory system with stores, which lets the first one's overtake each other.
 */
static __global__ void __launch_bounds__(512) sharing_kernel(scene s, ncclGinResourceSharingMode mode, uint32_t rounds)
{
	constexpr size_t slot = 4096, flood_start = MiB;
	__shared__ volatile bool done;
	done = false;
	__syncthreads();
	if (threadIdx.x >= 32) {
		uint4 *flood = (uint4 *)(s.src_bytes + flood_start);
		for (uint32_t random = threadIdx.x / 32 + 64 * blockIdx.x; !done;
		     random = random * 1664525 + 1013904223)
			flood[(random >> 8) % ((window_bytes - flood_start) / 512) * 32 + threadIdx.x % 32] = {random};
		return;
	}
	ncclGin gin(s.comm, blockIdx.x, mode);
	ncclTeam world = ncclTeamWorld(s.comm);
	ncclCoopWarp warp;
	size_t offset = blockIdx.x * slot;
	uint32_t *sent = (uint32_t *)(s.src_bytes + offset);
	const volatile uint32_t *received = (uint32_t *)(s.dst_bytes + offset);
	for (uint32_t round = 1; round <= rounds; round++) {
		for (size_t i = threadIdx.x; i < slot / 4; i += 32)
			sent[i] = round;
		uint32_t flags = round % 4 ? ncclGinOptFlagsDefault : ncclGinOptFlagsMaySkipCreditCheck;
		gin.put(world, s.next, s.dst, offset, s.src, offset, slot / 2, ncclGin_None{}, ncclGin_None{}, warp,
			ncclGin_None{}, cuda::thread_scope_thread, cuda::thread_scope_device,
			flags | ncclGinOptFlagsAggregateRequests);
		gin.put(world, s.next, s.dst, offset + slot / 2, s.src, offset + slot / 2, slot / 2,
			ncclGin_SignalInc{0}, ncclGin_CounterInc{0}, warp, ncclGin_None{}, cuda::thread_scope_thread,
			cuda::thread_scope_device, flags);
		gin.waitSignal(warp, 0, round);
		for (size_t i = threadIdx.x; i < slot / 4; i += 32)
			CHECK_WITH(s, received[i] == round, round);
		gin.signal(world, s.before, ncclGin_SignalInc{1}, warp);
		gin.waitCounter(warp, 0, round);
		gin.waitSignal(warp, 1, round);
		if (round % 16 == 0 && !threadIdx.x)
			gin.flush(ncclCoopThread());
	}
	done = true;
}

template <ncclGinResourceSharingMode mode> static void sharing(fixture &f)
{
	constexpr int blocks = 8;
	ncclDevCommRequirements needs = usual_needs();
	needs.ginContextCount = blocks;
	second_scene own(f, needs);
	/* Several laps of the completion queue, where each round takes no time slice. */
	bool slow = f.processes || f.hosted || getenv("NCCL_GIN_ANVIL_FORCE_NET") || getenv("NCCL_GIN_ANVIL_SHUFFLE") ||
		    getenv("NCCL_GIN_ANVIL_CHECK") || getenv("NCCL_GIN_ANVIL_PEER_ATOMICS");
	run(f, sharing_kernel, blocks, 512, own, mode, slow ? 40u : 5000u);
}
