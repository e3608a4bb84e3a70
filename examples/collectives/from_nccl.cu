/*
 * An all-gather on copy engines, in a program that already has an NCCL communicator.
 * usage: from-nccl [RANKS]
 */
#include <anvil/coll.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tools/launch/nccl.h"

#define ANVIL(call) ((call) ? job_fail("%s: %s", #call, anvil_last_error()) : (void)0)

struct carrier {
	ncclComm_t comm;
	cudaStream_t stream;
	int nranks;
};

/* gin-anvil finds its peers through one all-gather of host memory. */
static int gather_with_nccl(void *arg, const void *mine, void *all, size_t bytes)
{
	const carrier *c = (const carrier *)arg;
	char *staged;
	return cudaMallocAsync(&staged, (c->nranks + 1) * bytes, c->stream) ||
	       cudaMemcpyAsync(staged, mine, bytes, cudaMemcpyDefault, c->stream) ||
	       ncclAllGather(staged, staged + bytes, bytes, ncclChar, c->comm, c->stream) ||
	       cudaStreamSynchronize(c->stream) ||
	       cudaMemcpyAsync(all, staged + bytes, c->nranks * bytes, cudaMemcpyDefault, c->stream) ||
	       cudaFreeAsync(staged, c->stream) || cudaStreamSynchronize(c->stream);
}

static anvil_comm *anvil_comm_from_nccl(ncclComm_t nccl, cudaStream_t stream)
{
	carrier c = {nccl, stream, 0};
	anvil_comm_config config = {sizeof(config), 0, 0, gather_with_nccl, &c, nullptr};
	JOB_NCCL(ncclCommUserRank(nccl, &config.rank));
	JOB_NCCL(ncclCommCount(nccl, &c.nranks));
	config.nranks = c.nranks;
	anvil_comm *comm;
	ANVIL(anvil_comm_create(&config, &comm));
	return comm;
}

static void run_rank(job_rank *self)
{
	const size_t count = 1 << 20, total = self->nranks * count;
	anvil_comm *comm = anvil_comm_from_nccl(self->comm, self->stream);
	float *all;
	anvil_window *window;
	JOB_NCCL(ncclMemAlloc((void **)&all, total * sizeof(float)));
	ANVIL(anvil_window_register(comm, all, total * sizeof(float), 0, &window));

	std::vector<float> numbers(total, self->rank + 1.0f);
	ANVIL(anvil_mem_copy(comm, all, numbers.data(), total * sizeof(float)));
	ANVIL(anvil_all_gather(all + self->rank * count, all, count, ncclFloat, comm, self->stream));
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	ANVIL(anvil_comm_error(comm));

	ANVIL(anvil_mem_copy(comm, numbers.data(), all, total * sizeof(float)));
	for (size_t i = 0; i < total; i++)
		if (numbers[i] != i / count + 1)
			job_fail("rank %d: number %zu is wrong", self->rank, i);
	printf("rank %d gathered %zu numbers\n", self->rank, total);

	anvil_comm_destroy(comm);
	JOB_NCCL(ncclMemFree(all));
}

int main(int argc, char **argv)
{
	job job = {};
	job.nranks = argc > 1 ? atoi(argv[1]) : 2;
	return job_run(&job, run_rank);
}
