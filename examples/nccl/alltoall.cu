/*
 * An all-to-all whose kernel calls gin-anvil's device library, with NCCL's communicator and windows.
 * usage: alltoall [RANKS]
 */
#include <anvil/nccl.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tools/launch/nccl.h"

constexpr size_t count = 1000; /* numbers for each peer */
constexpr size_t bytes = count * sizeof(int);

/* Block b sends to rank b, and waits for rank b's signal. */
__global__ void alltoall(ncclDevComm comm, ncclWindow_t send, ncclWindow_t receive)
{
	const anvil_dev_context *context = anvil_nccl_context(comm, 0);
	if (!context) {
		printf("gin-anvil does not serve this communicator natively\n");
		__trap();
	}
	int peer = blockIdx.x;
	anvil_nccl_place src = anvil_nccl_window(comm, 0, send, peer * bytes);
	anvil_nccl_place dst = anvil_nccl_window(comm, 0, receive, comm.rank * bytes);

	anvil_dev_put(context, ANVIL_BLOCK, anvil_nccl_peer(comm, ncclTeamWorld(comm), peer), dst.window, dst.offset,
		      src.window, src.offset, bytes, anvil_signal_inc(comm.rank));
	anvil_dev_signal_wait(context, ANVIL_BLOCK, peer, 1);
	anvil_dev_flush(context, ANVIL_BLOCK);
}

static int number(int from, int to, size_t index)
{
	return (int)((from * JOB_MAX_RANKS + to) * count + index);
}

static void run_rank(job_rank *self)
{
	size_t total = self->nranks * bytes;
	job_window send = job_window_create(self, total), receive = job_window_create(self, total);
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
	needs.ginSignalCount = self->nranks;
	ncclDevComm comm;
	JOB_NCCL(ncclDevCommCreate(self->comm, &needs, &comm));

	std::vector<int> numbers(self->nranks * count);
	for (size_t i = 0; i < numbers.size(); i++)
		numbers[i] = number(self->rank, (int)(i / count), i % count);
	JOB_CUDA(cudaMemcpyAsync(send.memory, numbers.data(), total, cudaMemcpyHostToDevice, self->stream));
	job_barrier(self);

	alltoall<<<self->nranks, 128, 0, self->stream>>>(comm, send.window, receive.window);
	JOB_CUDA(cudaStreamSynchronize(self->stream));

	JOB_CUDA(cudaMemcpyAsync(numbers.data(), receive.memory, total, cudaMemcpyDeviceToHost, self->stream));
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	for (size_t i = 0; i < numbers.size(); i++)
		if (numbers[i] != number((int)(i / count), self->rank, i % count))
			job_fail("rank %d: number %zu is wrong", self->rank, i);
	printf("rank %d received %zu numbers\n", self->rank, numbers.size());

	job_barrier(self);
	JOB_NCCL(ncclDevCommDestroy(self->comm, &comm));
	job_window_destroy(self, send);
	job_window_destroy(self, receive);
}

int main(int argc, char **argv)
{
	job job = {};
	job.nranks = argc > 1 ? atoi(argv[1]) : 4;
	return job_run(&job, run_rank);
}
