/*
 * An all-to-all whose kernel calls gin-anvil's device library, with NCCL's communicator and windows.
 * usage: alltoall [RANKS]
 *
 * Ranks are threads, which share the GPUs in turn. NCCL must find libnccl-gin-anvil.so on LD_LIBRARY_PATH.
 *	nvcc -std=c++17 -arch=native $(pkg-config --cflags gin-anvil) alltoall.cu -lnccl -o alltoall
 */
#include <anvil/nccl.h>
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

#define CHECK(call) check(call, #call)

static pthread_barrier_t barrier;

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
	return (int)((from * 64 + to) * count + index);
}

struct window {
	void *memory;
	ncclWindow_t window;
};

static window create_window(ncclComm_t nccl, size_t size)
{
	window made;
	CHECK(ncclMemAlloc(&made.memory, size));
	CHECK(ncclCommWindowRegister(nccl, made.memory, size, &made.window, NCCL_WIN_COLL_SYMMETRIC));
	check(made.window, "NCCL made no window", "is libnccl-gin-anvil.so on LD_LIBRARY_PATH?");
	return made;
}

static void run_rank(int rank, int nranks, ncclComm_t nccl, cudaStream_t stream)
{
	size_t total = nranks * bytes;
	window send = create_window(nccl, total), receive = create_window(nccl, total);
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
	needs.ginSignalCount = nranks;
	ncclDevComm comm;
	CHECK(ncclDevCommCreate(nccl, &needs, &comm));

	std::vector<int> numbers(nranks * count);
	for (size_t i = 0; i < numbers.size(); i++)
		numbers[i] = number(rank, (int)(i / count), i % count);
	CHECK(cudaMemcpyAsync(send.memory, numbers.data(), total, cudaMemcpyHostToDevice, stream));
	pthread_barrier_wait(&barrier);

	alltoall<<<nranks, 128, 0, stream>>>(comm, send.window, receive.window);
	CHECK(cudaStreamSynchronize(stream));

	CHECK(cudaMemcpyAsync(numbers.data(), receive.memory, total, cudaMemcpyDeviceToHost, stream));
	CHECK(cudaStreamSynchronize(stream));
	for (size_t i = 0; i < numbers.size(); i++)
		check(numbers[i] == number((int)(i / count), rank, i % count), "the result", "a number is wrong");
	printf("rank %d received %zu numbers\n", rank, numbers.size());

	/* Freeing memory waits for the whole GPU, so no rank's kernel may still be waiting. */
	pthread_barrier_wait(&barrier);
	CHECK(ncclDevCommDestroy(nccl, &comm));
	for (window used : {send, receive}) {
		CHECK(ncclCommWindowDeregister(nccl, used.window));
		CHECK(ncclMemFree(used.memory));
	}
}

int main(int argc, char **argv)
{
	/* The first two make ranks reach each other by gin-anvil. The rest let them share a GPU. */
	static const char *const defaults[][2] = {{"NCCL_GIN_PLUGIN", "anvil"},
						  {"NCCL_LSA_TEAM_SIZE", "1"},
						  {"NCCL_MULTI_RANK_GPU_ENABLE", "1"},
						  {"NCCL_NVLS_ENABLE", "0"},
						  {"NCCL_MAX_CTAS", "4"},
						  {"CUDA_MODULE_LOADING", "EAGER"},
						  {"CUDA_DEVICE_MAX_CONNECTIONS", "32"}};
	for (const auto &setting : defaults)
		setenv(setting[0], setting[1], false);
	int nranks = argc > 1 ? atoi(argv[1]) : 4, devices;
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
