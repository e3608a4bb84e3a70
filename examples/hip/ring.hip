/*
 * Every GPU puts a megabyte into its right-hand neighbour from inside a kernel, and checks what arrives from the left.
 * Ranks are threads here, one per GPU; with MPI they would be processes, and MPI_Allgather the callback.
 * docs/amd.md has the line that builds it.
 */
#include <anvil/anvil.h>
#include <anvil/device.h>
#include <hip/hip_runtime.h>

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

constexpr size_t words = 1 << 18, bytes = words * sizeof(uint32_t);

/* The window holds what is sent, then what is received. */
__global__ void pass_right(const anvil_dev_context *context, const anvil_dev_window *window)
{
	uint32_t rank = anvil_dev_rank(context), right = (rank + 1) % anvil_dev_nranks(context);
	auto *sent = static_cast<uint32_t *>(anvil_dev_local_pointer(window, 0));
	for (uint32_t i = anvil_dev_group_rank(ANVIL_BLOCK); i < words; i += anvil_dev_group_size(ANVIL_BLOCK))
		sent[i] = rank * words + i;

	/* One thread writes the SDMA packets and rings the doorbell. Errors are sticky, so the host looks for them. */
	anvil_dev_put(context, ANVIL_BLOCK, right, window, bytes, window, 0, bytes, anvil_signal_inc(0));
	anvil_dev_signal_wait(context, ANVIL_BLOCK, 0, 1);
	anvil_dev_flush(context, ANVIL_BLOCK);
}

static void require(bool ok, const char *why)
{
	if (ok)
		return;
	fprintf(stderr, "ring: %s\n", why);
	_Exit(1);
}

static void check(int err)
{
	require(!err, anvil_last_error());
}

static void check(hipError_t err)
{
	require(err == hipSuccess, hipGetErrorString(err));
}

static int nranks;
static pthread_barrier_t barrier;
static std::vector<const void *> offers;

static int allgather(void *rank, const void *mine, void *all, size_t size)
{
	offers[*static_cast<int *>(rank)] = mine;
	pthread_barrier_wait(&barrier);
	for (int peer = 0; peer < nranks; peer++)
		memcpy(static_cast<char *>(all) + peer * size, offers[peer], size);
	pthread_barrier_wait(&barrier);
	return 0;
}

static void run_rank(int rank)
{
	check(hipSetDevice(rank));
	anvil_comm_config comm_config = {sizeof(comm_config), rank, nranks, allgather, &rank, "hip"};
	anvil_context_config context_config = {};
	context_config.size = sizeof(context_config);
	context_config.signals = 1;
	anvil_comm *comm;
	anvil_window *window;
	anvil_context *context;
	void *memory;
	check(anvil_comm_create(&comm_config, &comm));
	check(anvil_mem_alloc(comm, 2 * bytes, &memory));
	check(anvil_window_register(comm, memory, 2 * bytes, 0, &window));
	check(anvil_context_create(comm, &context_config, &context));

	pass_right<<<1, 256>>>(anvil_context_device(context, 0), anvil_window_device(window));
	check(hipGetLastError());
	check(hipDeviceSynchronize());
	check(anvil_comm_error(comm));

	std::vector<uint32_t> received(words);
	check(anvil_mem_copy(comm, received.data(), static_cast<char *>(memory) + bytes, bytes));
	int left = (rank + nranks - 1) % nranks;
	for (size_t i = 0; i < words; i++)
		require(received[i] == left * words + i, "wrong data arrived");
	printf("GPU %d received %zu bytes from GPU %d\n", rank, bytes, left);
	anvil_comm_destroy(comm);
}

int main()
{
	check(hipGetDeviceCount(&nranks));
	offers.resize(nranks);
	pthread_barrier_init(&barrier, nullptr, nranks);
	std::vector<std::thread> ranks;
	for (int rank = 0; rank < nranks; rank++)
		ranks.emplace_back(run_rank, rank);
	for (auto &rank : ranks)
		rank.join();
}
