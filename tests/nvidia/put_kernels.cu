/* Users' kernels for check-budget. Each is one call of the device library. */
#include <anvil/device.h>

using context = const anvil_dev_context *;
using window = const anvil_dev_window *;

extern "C" __global__ void put_signal(context c, int peer, window dst, uint64_t to, window src, uint64_t from,
				      uint64_t bytes, uint32_t signal)
{
	anvil_dev_put(c, ANVIL_THREAD, peer, dst, to, src, from, bytes, anvil_signal_inc(signal));
}

extern "C" __global__ void put_signal_by_block(context c, int peer, window dst, uint64_t to, window src, uint64_t from,
					       uint64_t bytes, uint32_t signal)
{
	anvil_dev_put(c, ANVIL_BLOCK, peer, dst, to, src, from, bytes, anvil_signal_inc(signal));
}

extern "C" __global__ void signal_wait(context c, uint32_t signal, uint64_t least)
{
	anvil_dev_signal_wait(c, ANVIL_THREAD, signal, least);
}
