/* The kernels whose code check-code reads. Each is one call of the device library. */
#include <anvil/device.h>
#include <hip/hip_runtime.h>

using context = const anvil_dev_context *;
using window = const anvil_dev_window *;

extern "C" __global__ void put(context c, int peer, window dst, uint64_t to, window src, uint64_t from, uint64_t bytes)
{
	anvil_dev_put(c, ANVIL_THREAD, peer, dst, to, src, from, bytes, anvil_no_action());
}

extern "C" __global__ void put_signal(context c, int peer, window dst, uint64_t to, window src, uint64_t from,
				      uint64_t bytes, uint32_t signal)
{
	anvil_dev_put(c, ANVIL_THREAD, peer, dst, to, src, from, bytes, anvil_signal_inc(signal));
}

extern "C" __global__ void put_signal_per_lane(context c, int peer, window dst, window src, uint64_t bytes,
					       uint32_t signal)
{
	uint64_t offset = __builtin_amdgcn_workitem_id_x() * bytes;
	anvil_dev_put(c, ANVIL_THREAD, peer, dst, offset, src, offset, bytes, anvil_signal_inc(signal));
}

extern "C" __global__ void put_signal_by_block(context c, int peer, window dst, uint64_t to, window src, uint64_t from,
					       uint64_t bytes, uint32_t signal)
{
	anvil_dev_put(c, ANVIL_BLOCK, peer, dst, to, src, from, bytes, anvil_signal_inc(signal));
}
