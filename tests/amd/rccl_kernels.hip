/* Kernels of RCCL's device API. They are built as they are, and again with -include anvil/nccl_gin.h. */
#include <hip/hip_runtime.h>
#include <nccl_device.h>

#include <anvil/nccl.h>

#include "tests/amd/rccl_kernels.h"

/* In place of ROCm's device libraries. */
extern "C" __device__ size_t __ockl_get_local_id(unsigned dimension)
{
	return dimension ? 0 : __builtin_amdgcn_workitem_id_x();
}

extern "C" __device__ __attribute__((always_inline)) size_t __ockl_get_local_size(unsigned dimension)
{
	return dimension ? 1 : anvil_block_size();
}

extern "C" __device__ __attribute__((always_inline)) bool __ockl_wfany_i32(int vote)
{
	return anvil_ballot(UINT64_MAX, vote);
}

/* What RCCL's host library would make. */
extern "C" __global__ void describe(rccl_args job)
{
	static_assert(sizeof(ncclDevComm) <= RCCL_OBJECT_BYTES && sizeof(ncclWindow_vidmem) <= RCCL_OBJECT_BYTES, "");
	ncclDevComm &comm = *(ncclDevComm *)job.comm;
	comm.rank = job.rank;
	comm.nRanks = job.nranks;
	comm.lsaSize = comm.ginConnectionCount = comm.ginContextCount = 1;
	comm.ginNetDeviceTypes[0] = NCCL_NET_DEVICE_GIN_GDAKI;
	comm.ginHandles[0] = (void *)job.gin_handle;
	((ncclWindow_t)job.window)->ginWins[0] = (void *)job.gin_window;
	((ncclWindow_t)job.window)->numSegments = 1;
}

static __device__ uint32_t word_of(int rank, uint32_t place)
{
	return (uint32_t)(rank + 1) << 24 | place;
}

/* Each group puts a slice to the next rank, and gets that rank's own. Then a value follows, and all is checked. */
template <typename Coop> static __device__ __forceinline__ void exchange(rccl_args job, Coop coop)
{
	const ncclDevComm &comm = *(const ncclDevComm *)job.comm;
	ncclWindow_t window = (ncclWindow_t)job.window;
	ncclGin gin(comm, 0);
	ncclTeam world = ncclTeamWorld(comm);
	int next = (job.rank + 1) % job.nranks, previous = (job.rank + job.nranks - 1) % job.nranks;
	uint32_t groups = blockDim.x / coop.size(), first = threadIdx.x / coop.size() * job.slice_words;
	uint32_t part = groups * job.slice_words, bytes = 4 * job.slice_words;

	for (uint32_t i = coop.thread_rank(); i < job.slice_words; i += coop.size())
		job.words[first + i] = word_of(job.rank, first + i);
	gin.put(world, next, window, 4 * (part + first), window, 4 * first, bytes, ncclGin_SignalInc{0},
		ncclGin_CounterInc{0}, coop);
	gin.waitSignal(ncclCoopCta(), 0, groups);
	gin.waitCounter(ncclCoopCta(), 0, groups);
	gin.get(world, previous, window, 4 * first, window, 4 * (2 * part + first), bytes, coop);
	if (!threadIdx.x)
		gin.putValue(world, next, window, 12 * part, word_of(job.rank, 0), ncclGin_SignalAdd{1, 5});
	__syncthreads();
	gin.flush(ncclCoopCta());
	gin.waitSignal(ncclCoopCta(), 1, 5);

	for (uint32_t i = threadIdx.x; i <= 2 * part; i += blockDim.x)
		if (job.words[part + i] != word_of(previous, i % part))
			*job.wrong = 1;
}

extern "C" __global__ void exchange_by_threads(rccl_args job)
{
	exchange(job, ncclCoopThread());
}

extern "C" __global__ void exchange_by_block(rccl_args job)
{
	exchange(job, ncclCoopCta());
}

extern "C" __global__ void exchange_by_tiles(rccl_args job)
{
	exchange(job, ncclCoopTile<16>());
}

/* These put the first slice to rank 0's second. */
extern "C" __global__ void put(rccl_args job)
{
	const ncclDevComm &comm = *(const ncclDevComm *)job.comm;
	ncclWindow_t window = (ncclWindow_t)job.window;
	ncclGin(comm, 0).put(ncclTeamWorld(comm), 0, window, 4 * job.slice_words, window, 0, 4 * job.slice_words,
			     ncclGin_SignalInc{0});
}

extern "C" __global__ void put_by_library(rccl_args job)
{
	const ncclDevComm &comm = *(const ncclDevComm *)job.comm;
	anvil_nccl_place place = anvil_nccl_window(comm, 0, (ncclWindow_t)job.window, 0);
	anvil_dev_put(anvil_nccl_context(comm, 0), ANVIL_THREAD, anvil_nccl_peer(comm, ncclTeamWorld(comm), 0),
		      place.window, place.offset + 4 * job.slice_words, place.window, place.offset, 4 * job.slice_words,
		      anvil_signal_inc(0));
}
