/*
 * What the host does while a kernel waits must not keep its put from arriving. Only rank 0 acts, and puts to itself:
 * the engine that has to wake is then the one in the disturbed process.
 */
#include <unistd.h>

#include "fixture.cuh"

constexpr uint64_t millisecond = 1000000;

/* All blocks wait for a put that the first one posts after `delay`. Two such blocks fill an SM. */
static __global__ void __launch_bounds__(1024, 2)
	late_put_kernel(scene s, uint64_t delay, uint64_t round, uint64_t *took)
{
	ncclGin gin(s.comm, 0);
	bool sends = blockIdx.x == 0 && threadIdx.x == 0;
	uint64_t posted = 0;
	if (sends) {
		spend(delay);
		posted = nanoseconds();
		gin.put(ncclTeamWorld(s.comm), s.rank, s.dst, round * MiB, s.src, 0, 256 << 10, ncclGin_SignalInc{0});
	}
	gin.waitSignal(ncclCoopCta(), 0, round);
	if (sends)
		*took = nanoseconds() - posted;
	if (blockIdx.x == 0)
		check_arrived(s, ncclCoopCta(), s.dst_bytes + round * MiB, s.rank, 0, 256 << 10);
}

/* Runs `disturb` while the kernel waits. Returns the milliseconds from put to signal. */
template <typename Disturb>
static double late_put(fixture &f, cudaStream_t stream, int blocks, uint64_t delay, uint64_t round, Disturb disturb)
{
	uint64_t *took;
	JOB_CUDA(cudaMallocHost(&took, sizeof(*took)));
	double start = job_now();
	late_put_kernel<<<blocks, 1024, 0, stream>>>(f.view, delay, round, took);
	disturb();
	JOB_CUDA(cudaGetLastError());
	JOB_CUDA(cudaStreamSynchronize(stream));
	CHECK(f.view, job_now() - start < 2);
	double milliseconds = (double)*took / millisecond;
	JOB_CUDA(cudaFreeHost(took));
	size_t used = strlen(f.remark);
	snprintf(f.remark + used, sizeof(f.remark) - used, " signal after %.2f ms", milliseconds);
	return milliseconds;
}

static __global__ void never_used_kernel(uint8_t *byte)
{
	*byte = 1;
}

static __global__ void empty_kernel()
{
}

static void lazy_load(fixture &f)
{
	if (f.view.rank == 0)
		late_put(f, f.self->stream, 1, 100 * millisecond, 1,
			 [&] { never_used_kernel<<<1, 1, 0, f.self->stream>>>(f.view.dst_bytes); });
}

static void long_queue(fixture &f)
{
	run(f, empty_kernel, 1, 1);
	if (f.view.rank == 0)
		late_put(f, f.self->stream, 1, 100 * millisecond, 1, [&] {
			for (int i = 0; i < 5000; i++)
				empty_kernel<<<1, 1, 0, f.self->stream>>>();
		});
}

static void default_stream(fixture &f)
{
	uint8_t last = guard;
	if (f.view.rank)
		return;
	late_put(f, cudaStreamLegacy, 1, 50 * millisecond, 1,
		 [&] { JOB_CUDA(cudaMemcpy(&last, f.view.dst_bytes + MiB + 4095, 1, cudaMemcpyDeviceToHost)); });
	CHECK(f.view, last != guard);
}

static void sleeping_engine(fixture &f)
{
	if (f.view.rank)
		return;
	int sms, per_sm;
	JOB_CUDA(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, f.self->device));
	JOB_CUDA(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, late_put_kernel, 1024, 0));
	uint64_t round = 0;
	for (int blocks : {1, sms * per_sm}) {
		void *memory;
		JOB_CUDA(cudaMalloc(&memory, 64 * MiB));
		usleep(20000);
		double milliseconds = late_put(f, f.self->stream, blocks, 50 * millisecond, ++round,
					       [&] { JOB_CUDA(cudaFree(memory)); });
		CHECK_WITH(f.view, milliseconds < 10, blocks);
	}
}

/* The gaps let the engine fall asleep, so that it is woken during the capture. */
static __global__ void bursts_kernel(scene s)
{
	ncclGin gin(s.comm, 0);
	constexpr size_t bytes = 256 << 10;
#pragma unroll 1
	for (int i = 0; i < 16; i++) {
		spend(5 * millisecond);
		gin.put(ncclTeamWorld(s.comm), s.rank, s.dst, i * bytes, s.src, i * bytes, bytes, ncclGin_SignalInc{0},
			ncclGin_None{}, ncclCoopCta());
		gin.waitSignal(ncclCoopCta(), 0, i + 1);
		check_arrived(s, ncclCoopCta(), s.dst_bytes + i * bytes, s.rank, i * bytes, bytes);
	}
}

static void capture(fixture &f)
{
	run(f, empty_kernel, 1, 1);
	if (f.view.rank)
		return;
	cudaStream_t captured;
	cudaGraph_t graph;
	size_t nodes;
	JOB_CUDA(cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking));
	bursts_kernel<<<1, 256, 0, f.self->stream>>>(f.view);
	JOB_CUDA(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
	for (int i = 0; i < 60; i++, usleep(1000))
		empty_kernel<<<1, 1, 0, captured>>>();
	JOB_CUDA(cudaStreamEndCapture(captured, &graph));
	JOB_CUDA(cudaStreamSynchronize(f.self->stream));
	JOB_CUDA(cudaGraphGetNodes(graph, nullptr, &nodes));
	CHECK_WITH(f.view, nodes == 60, nodes);
	JOB_CUDA(cudaGraphDestroy(graph));
	JOB_CUDA(cudaStreamDestroy(captured));
}
