/*
 * An all-gather on copy engines, in a program that already has an NCCL communicator.
 * usage: from-nccl [RANKS]
 *
 * Ranks are threads, which share the GPUs in turn.
 *	nvcc -std=c++17 $(pkg-config --cflags gin-anvil) from_nccl.cu -lnccl -lnccl-gin-anvil -o from-nccl
 */
#include <anvil/coll.h>
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

static void check(bool ok, const char *call, const char *why)
{
	if (ok)
		return;
	fprintf(stderr, "%s: %s\n", call, why);
	_Exit(EXIT_FAILURE);
}

static void check(cudaError_t result, const char *call)
{
	check(result == cudaSuccess, call, cudaGetErrorString(result));
}

static void check(ncclResult_t result, const char *call)
{
	check(result == ncclSuccess, call, ncclGetErrorString(result));
}

static void check(int err, const char *call)
{
	check(!err, call, anvil_last_error());
}

#define CHECK(call) check(call, #call)

static pthread_barrier_t barrier;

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
	CHECK(ncclCommUserRank(nccl, &config.rank));
	CHECK(ncclCommCount(nccl, &c.nranks));
	config.nranks = c.nranks;
	anvil_comm *comm;
	CHECK(anvil_comm_create(&config, &comm));
	return comm;
}

static void run_rank(int rank, int nranks, ncclComm_t nccl, cudaStream_t stream)
{
	const size_t count = 1 << 20, total = nranks * count;
	anvil_comm *comm = anvil_comm_from_nccl(nccl, stream);
	float *all;
	anvil_window *window;
	CHECK(ncclMemAlloc((void **)&all, total * sizeof(float)));
	CHECK(anvil_window_register(comm, all, total * sizeof(float), 0, &window));

	std::vector<float> numbers(total, rank + 1.0f);
	CHECK(anvil_mem_copy(comm, all, numbers.data(), total * sizeof(float)));
	CHECK(anvil_all_gather(all + rank * count, all, count, ncclFloat, comm, stream));
	CHECK(cudaStreamSynchronize(stream));
	CHECK(anvil_comm_error(comm));

	CHECK(anvil_mem_copy(comm, numbers.data(), all, total * sizeof(float)));
	for (size_t i = 0; i < total; i++)
		check(numbers[i] == i / count + 1, "the result", "a number is wrong");
	printf("rank %d gathered %zu numbers\n", rank, total);

	/* Freeing memory waits for the whole GPU, so no rank's stream may still be waiting. */
	pthread_barrier_wait(&barrier);
	anvil_comm_destroy(comm);
	CHECK(ncclMemFree(all));
}

int main(int argc, char **argv)
{
	/* These let ranks share a GPU. */
	static const char *const defaults[][2] = {{"NCCL_MULTI_RANK_GPU_ENABLE", "1"},
						  {"NCCL_NVLS_ENABLE", "0"},
						  {"NCCL_MAX_CTAS", "4"},
						  {"CUDA_MODULE_LOADING", "EAGER"},
						  {"CUDA_DEVICE_MAX_CONNECTIONS", "32"}};
	for (const auto &setting : defaults)
		setenv(setting[0], setting[1], false);
	int nranks = argc > 1 ? atoi(argv[1]) : 2, devices;
	check(nranks > 0 && nranks <= 64, "RANKS", "it is from 1 to 64");
	CHECK(cudaGetDeviceCount(&devices));
	ncclUniqueId id;
	CHECK(ncclGetUniqueId(&id));
	pthread_barrier_init(&barrier, nullptr, nranks);

	std::vector<std::thread> threads;
	for (int rank = 0; rank < nranks; rank++)
		threads.emplace_back([=] {
			ncclComm_t comm;
			cudaStream_t stream;
			CHECK(cudaSetDevice(rank % devices));
			CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
			CHECK(ncclCommInitRank(&comm, nranks, id, rank));
			run_rank(rank, nranks, comm, stream);
			pthread_barrier_wait(&barrier);
			CHECK(ncclCommDestroy(comm));
			CHECK(cudaStreamDestroy(stream));
		});
	for (std::thread &thread : threads)
		thread.join();
}
