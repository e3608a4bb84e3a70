/*
 * The driver maps streams onto a few hardware queues, and a process that has made many, as NCCL does, may find two
 * ranks' streams on one. A rank's work is then stuck behind another's that waits for it.
 */
#ifndef ANVIL_TOOLS_NCCL_JOB_OWN_QUEUE_H
#define ANVIL_TOOLS_NCCL_JOB_OWN_QUEUE_H

#include <cuda.h>

#include <vector>

#include "tools/nccl-job/job.h"

/* Holds a stream at `gate`. Returns whether it got that far. */
static bool job_hold_stream(cudaStream_t stream, volatile unsigned *gate, volatile unsigned *arrived)
{
	if (cuStreamWriteValue32(stream, (CUdeviceptr)arrived, 1, 0) ||
	    cuStreamWaitValue32(stream, (CUdeviceptr)gate, 1, CU_STREAM_WAIT_VALUE_EQ))
		job_fail("the driver has no stream memory operations");
	for (double start = job_now(); !*arrived && job_now() - start < 0.05;)
		;
	return *arrived;
}

/* Collective. Replaces the stream of each rank that cannot run while those of the lower ranks are held. */
static void job_own_queue(job_rank *self)
{
	constexpr size_t tries = 40;
	static thread_local unsigned *words;
	if (!words)
		JOB_CUDA(cudaMallocHost(&words, (1 + tries) * sizeof(*words)));
	volatile unsigned *gate = words;
	for (size_t i = 0; i <= tries; i++)
		gate[i] = 0;
	JOB_CUDA(cudaStreamSynchronize(self->stream));

	std::vector<cudaStream_t> stuck;
	for (int turn = 0; turn < self->nranks; turn++) {
		job_barrier(self);
		while (turn == self->rank && !job_hold_stream(self->stream, gate, gate + 1 + stuck.size())) {
			stuck.push_back(self->stream);
			if (stuck.size() == tries)
				job_fail("rank %d finds no hardware queue of its own. Use fewer ranks.", self->rank);
			JOB_CUDA(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking));
		}
	}
	job_barrier(self);
	*gate = 1;
	for (cudaStream_t stream : stuck) {
		JOB_CUDA(cudaStreamSynchronize(stream));
		JOB_CUDA(cudaStreamDestroy(stream));
	}
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	job_barrier(self);
}

#endif
