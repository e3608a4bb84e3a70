/* For the body of a kernel under NCCL. */
#include <anvil/nccl.h>

__global__ void snippet(ncclDevComm devComm, ncclWindow_t sendWindow, ncclWindow_t recvWindow, int rank, size_t offset,
			size_t bytes)
{
#include SNIPPET
}
