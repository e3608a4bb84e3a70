/* NCCL's host one-sided calls over the RMA tables, on a GPU: eagerly and from a graph, by threads and by processes. */
#include <stdio.h>

#include <vector>

#include "tools/launch/nccl.h"

static const size_t sizes[] = {1, 8, 4099, 1 << 20, (24 << 20) + 5};
static const size_t HALF = 32 << 20;

/* Each rank puts to the next, and waits for the one before. */
static void enqueue_exchange(job_rank *self, job_window window, size_t bytes)
{
	int next = (self->rank + 1) % self->nranks, previous = (self->rank + self->nranks - 1) % self->nranks;
	ncclWaitSignalDesc_t wait = {1, previous, 0, 0};
	JOB_NCCL(ncclPutSignal(window.memory, bytes, ncclChar, next, window.window, HALF + 3, 0, 0, 0, self->comm,
			       self->stream));
	JOB_NCCL(ncclWaitSignal(1, &wait, self->comm, self->stream));
}

/* With `graph`, launches that instead. */
static void exchange(job_rank *self, job_window window, size_t bytes, int round, cudaGraphExec_t graph)
{
	char *target = (char *)window.memory + HALF;
	std::vector<char> seen(bytes + 4);
	JOB_CUDA(cudaMemsetAsync(window.memory, 1 + 8 * round + self->rank, bytes, self->stream));
	JOB_CUDA(cudaMemsetAsync(target, 0, seen.size(), self->stream));
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	job_barrier(self);
	if (graph)
		JOB_CUDA(cudaGraphLaunch(graph, self->stream));
	else
		enqueue_exchange(self, window, bytes);
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	JOB_CUDA(cudaMemcpyAsync(seen.data(), target, seen.size(), cudaMemcpyDeviceToHost, self->stream));
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	int sent = 1 + 8 * round + (self->rank + self->nranks - 1) % self->nranks;
	for (size_t i = 0; i < seen.size(); i++)
		if (seen[i] != (i >= 3 && i < bytes + 3 ? sent : 0))
			job_fail("rank %d, put of %zu bytes: byte %zu is %d", self->rank, bytes, i, seen[i]);
	job_barrier(self);
}

static void run_rank(job_rank *self)
{
	job_window window = job_window_create(self, 2 * HALF);
	int round = 0;
	job_step(self, "ncclPutSignal", 10);
	for (size_t bytes : sizes)
		exchange(self, window, bytes, round++, nullptr);

	job_step(self, "ncclPutSignal in a graph", 10);
	cudaGraph_t graph;
	cudaGraphExec_t runnable;
	JOB_CUDA(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeThreadLocal));
	enqueue_exchange(self, window, sizes[2]);
	JOB_CUDA(cudaStreamEndCapture(self->stream, &graph));
	JOB_CUDA(cudaGraphInstantiate(&runnable, graph));
	for (int replay = 0; replay < 3; replay++)
		exchange(self, window, sizes[2], round++, runnable);
	JOB_CUDA(cudaGraphExecDestroy(runnable));
	JOB_CUDA(cudaGraphDestroy(graph));
	job_window_destroy(self, window);
}

int main(void)
{
	int status = 0;
	for (bool processes : {false, true}) {
		job job = {2, processes, "NCCL_RMA_PLUGIN=anvil NCCL_GIN_TYPE=2", nullptr, nullptr};
		int result = job_run(&job, run_rank);
		if (result == JOB_SKIPPED)
			return result;
		printf("one-sided calls by %s: %s\n", processes ? "processes" : "threads", result ? "FAILED" : "ok");
		fflush(stdout);
		status |= result;
	}
	return status;
}
