/* For check-budget: an all-to-all as programs write it, with no launch bounds. It is launched with 512 threads. */
#include <anvil/nccl_gin.h>
#include <nccl_device.h>

extern "C" __global__ void rebuilt_alltoall(ncclDevComm comm, ncclWindow_t src, ncclWindow_t dst, size_t bytes)
{
	ncclGin gin(comm, 0);
	ncclCoopCta block;
	uint64_t before = gin.readSignal(0);
	ncclGinBarrierSession<ncclCoopCta> barrier(block, gin, ncclTeamTagWorld(), 0);
	barrier.sync(block, cuda::memory_order_acquire, ncclGinFenceLevel::Relaxed);
	for (int peer = threadIdx.x; peer < comm.nRanks; peer += blockDim.x)
		gin.put(ncclTeamWorld(comm), peer, dst, comm.rank * bytes, src, peer * bytes, bytes,
			ncclGin_SignalInc{0});
	gin.waitSignal(block, 0, before + comm.nRanks);
	gin.flush(block);
}
