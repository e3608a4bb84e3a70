/* For host code that calls a collective. */
#include <anvil/coll.h>
#include <nccl.h>

#include <cstdio>

void snippet(anvil_comm *comm, int rank, int nranks, size_t count, cudaStream_t stream)
{
#include SNIPPET
}
