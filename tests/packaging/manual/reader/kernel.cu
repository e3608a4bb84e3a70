/* The reader's own kernel, which knows nothing of gin-anvil. */
#include <nccl_device.h>

#ifndef ANVIL_NCCL_GIN
#error "the drop-in header has not taken effect"
#endif

__global__ void exchange(ncclDevComm comm, ncclWindow_t window, int peer, size_t bytes)
{
	ncclGin gin(comm, 0);
	gin.put(ncclTeamWorld(comm), peer, window, bytes, window, 0, bytes, ncclGin_SignalInc{0}, ncclGin_None{},
		ncclCoopCta());
	gin.flush(ncclCoopCta());
	gin.waitSignal(ncclCoopCta(), 0, 1);
}
