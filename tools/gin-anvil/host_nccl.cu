/* gin-anvil-nccl: ranks whose contexts and windows come from NCCL, which loads the plugin as it does for any program.
 */
#include <anvil/nccl.h>

#include <cstdio>
#include <cstdlib>

#include "command.h"
#include "host.h"
#include "tools/one-gpu.h"

/* What only a kernel can look up. */
struct lookup {
	const anvil_dev_context *contexts[HOST_CONTEXTS];
	anvil_nccl_place place;
};

struct host {
	struct rank *rank;
	ncclComm_t comm;
	ncclDevComm device_comm;
	cudaStream_t stream;
	lookup *found; /* in host memory */
	char error[512];
};

static void must(struct host *host, ncclResult_t result, const char *call)
{
	if (result != ncclSuccess)
		rank_fail(host->rank, "%s: %s. %s", call, ncclGetErrorString(result), ncclGetLastError(nullptr));
}

static void must(struct host *host, cudaError_t result, const char *call)
{
	if (result != cudaSuccess)
		rank_fail(host->rank, "%s: %s", call, cudaGetErrorString(result));
}

#define MUST(call) must(host, call, #call)

static __global__ void look_up(ncclDevComm comm, ncclWindow_t window, lookup *found)
{
	for (int i = 0; i < HOST_CONTEXTS; i++)
		found->contexts[i] = anvil_nccl_context(comm, i);
	if (window)
		found->place = anvil_nccl_window(comm, 0, window, 0);
}

static lookup find(struct host *host, ncclWindow_t window)
{
	look_up<<<1, 1, 0, host->stream>>>(host->device_comm, window, host->found);
	MUST(cudaGetLastError());
	MUST(cudaStreamSynchronize(host->stream));
	return *host->found;
}

struct host *host_open(struct rank *rank, char *description, size_t size)
{
	struct host *host = new struct host();
	host->rank = rank;
	if (!plan_of(rank)->on_gpu)
		rank_fail(rank, "NCCL needs a GPU; for the CPU platform, run gin-anvil");
	int version;
	MUST(ncclGetVersion(&version));
	snprintf(description, size, "NCCL %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
	MUST(cudaSetDevice(rank->index % plan_of(rank)->devices));
	MUST(cudaStreamCreateWithFlags(&host->stream, cudaStreamNonBlocking));
	MUST(cudaMallocHost(&host->found, sizeof(*host->found)));

	ncclUniqueId mine = {}, ids[MAX_RANKS];
	if (!rank->index)
		MUST(ncclGetUniqueId(&mine));
	rank_gather(rank, &mine, ids, sizeof(mine));
	MUST(ncclCommInitRank(&host->comm, rank->count, ids[0], rank->index));
	return host;
}

void host_connect(struct host *host, const struct anvil_dev_context *contexts[HOST_CONTEXTS])
{
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
	needs.ginContextCount = HOST_CONTEXTS;
	needs.ginSignalCount = HOST_SIGNALS;
	needs.ginCounterCount = HOST_COUNTERS;
	must(host, ncclDevCommCreate(host->comm, &needs, &host->device_comm),
	     "ncclDevCommCreate, which needs libnccl-gin-anvil.so on LD_LIBRARY_PATH");
	lookup found = find(host, nullptr);
	for (int i = 0; i < HOST_CONTEXTS; i++)
		if (!(contexts[i] = found.contexts[i]))
			rank_fail(host->rank,
				  "NCCL's context %d is not the anvil engine's. Unset NCCL_GIN_TYPE, and "
				  "run with NCCL_DEBUG=INFO to see which back end NCCL took.",
				  i);
}

void host_close(struct host *host)
{
	/* After an error, which the selftest causes on purpose, NCCL only lets a communicator be aborted. */
	bool failed = rank_max(host->rank, host_error(host) != nullptr);
	MUST(ncclDevCommDestroy(host->comm, &host->device_comm));
	MUST(failed ? ncclCommAbort(host->comm) : ncclCommDestroy(host->comm));
	MUST(cudaFreeHost(host->found));
	MUST(cudaStreamDestroy(host->stream));
	delete host;
}

struct window host_window_create(struct host *host, size_t size)
{
	void *address;
	ncclWindow_t window;
	MUST(ncclMemAlloc(&address, size));
	MUST(ncclCommWindowRegister(host->comm, address, size, &window, NCCL_WIN_COLL_SYMMETRIC));
	if (!window)
		rank_fail(host->rank, "NCCL made no window; run with NCCL_DEBUG=INFO to see why");
	anvil_nccl_place place = find(host, window).place;
	return {place.window, place.offset, address, window};
}

void host_window_destroy(struct host *host, const struct window *window)
{
	MUST(ncclCommWindowDeregister(host->comm, (ncclWindow_t)window->handle));
	MUST(ncclMemFree(window->address));
}

const char *host_error(struct host *host)
{
	ncclResult_t state = ncclSuccess, result = ncclCommGetAsyncError(host->comm, &state);
	result = result == ncclSuccess ? state : result;
	snprintf(host->error, sizeof(host->error), "NCCL reports: %s", ncclGetErrorString(result));
	return result == ncclSuccess ? nullptr : host->error;
}

void host_abort(struct host *host)
{
	ncclCommAbort(host->comm);
}

int main(int argc, char **argv)
{
	static const char *const defaults[][2] = {ANVIL_OWN_JOB_DEFAULTS};
	for (const auto &setting : defaults)
		setenv(setting[0], setting[1], false);
	divert_log_to_stderr();
	static const struct command *const commands[] = {&selftest_command, &bench_command, nullptr};
	return command_main(commands, argc, argv);
}
