/*
 * Under real NCCL, rank 1 aborts its communicator or is killed while both ranks' kernels are busy. Rank 0 goes on
 * writing to it, must hear of a death, and must be able to stop its kernel and abort in its turn.
 *
 * NCCL 2.30 gives an application's device communicator no abort flag, so each rank sets one, as an application must.
 */
#include <anvil/nccl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "tools/launch/nccl.h"

constexpr size_t part_bytes = 1 << 20;
constexpr uint64_t rounds_before_the_end = 20;

/* A block each, with a context and a part of the window. */
enum role {
	STOCK_ROUND_TRIPS,
	LIBRARY_ROUND_TRIPS,
	STOCK_FLOOD,
	ROLES
};

/* In host memory. */
struct control {
	uint32_t stop;
	int library_status;
	uint64_t rounds[ROLES];
};

struct ending {
	const char *name;
	bool processes, killed;
};

static __global__ void traffic(ncclDevComm comm, ncclWindow_t window, volatile control *state)
{
	int role = (int)blockIdx.x, peer = 1 - comm.rank, status = 0;
	size_t target = (1 + role) * part_bytes;
	ncclGin gin(comm, role);
	const anvil_dev_context *context = role == LIBRARY_ROUND_TRIPS ? anvil_nccl_context(comm, role) : nullptr;
	for (uint64_t round = 1; !state->stop && !status; round++) {
		if (role == LIBRARY_ROUND_TRIPS) {
			anvil_nccl_place at = anvil_nccl_window(comm, role, window, 0);
			anvil_dev_put(context, ANVIL_THREAD, peer, at.window, at.offset + target, at.window, at.offset,
				      part_bytes, anvil_signal_inc(0));
			state->library_status = status = anvil_dev_signal_wait(context, ANVIL_THREAD, 0, round);
		} else {
			gin.put(ncclTeamWorld(comm), peer, window, target, window, 0, part_bytes / 16,
				ncclGin_SignalInc{0});
			if (role == STOCK_ROUND_TRIPS)
				gin.waitSignal(ncclCoopThread(), 0, round);
		}
		state->rounds[role] = round;
	}
	gin.flush(ncclCoopThread());
}

static void await_rounds(const volatile control *state, role which, uint64_t more)
{
	for (uint64_t goal = state->rounds[which] + more; state->rounds[which] < goal;)
		usleep(100);
}

static void await_news_of_the_death(job_rank *self, const volatile control *state)
{
	job_step(self, "the device library's wait for the dead rank", 5);
	while (!state->library_status)
		usleep(100);
	if (state->library_status != ANVIL_DEV_ABORTED)
		job_fail("the wait ended with status %d", state->library_status);
	if (!strstr(ncclGetLastError(nullptr), "rank 1 ended"))
		job_fail("the last warning does not name the dead rank: %s", ncclGetLastError(nullptr));
	ncclResult_t error;
	JOB_NCCL(ncclCommGetAsyncError(self->comm, &error));
	if (error == ncclSuccess)
		job_fail("ncclCommGetAsyncError reports nothing");
}

static void end_mid_traffic(job_rank *self)
{
	const ending &how = *(const ending *)self->arg;
	job_window memory = job_window_create(self, (1 + ROLES) * part_bytes);
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
	needs.ginContextCount = ROLES;
	needs.ginSignalCount = 1;
	needs.ginQueueDepth = 256;
	ncclDevComm comm;
	JOB_NCCL(ncclDevCommCreate(self->comm, &needs, &comm));
	control *shared;
	JOB_CUDA(cudaMallocHost(&shared, sizeof(*shared)));
	*shared = {};
	if (!self->rank)
		printf("NCCL has given the kernels %s abort flag\n", comm.abortFlag ? "an" : "no");
	comm.abortFlag = &shared->stop;
	volatile control *state = shared;
	job_barrier(self);

	job_step(self, "traffic", 10);
	traffic<<<ROLES, 1, 0, self->stream>>>(comm, memory.window, state);
	JOB_CUDA(cudaGetLastError());
	await_rounds(state, STOCK_ROUND_TRIPS, rounds_before_the_end);
	await_rounds(state, LIBRARY_ROUND_TRIPS, rounds_before_the_end);
	job_barrier(self);

	if (self->rank == 1 && how.killed)
		job_die(self);
	if (self->rank == 0) {
		if (how.killed)
			await_news_of_the_death(self, state);
		else if (how.processes) /* a thread's abort waits for this rank's kernel too */
			job_barrier(self);
		job_step(self, "puts to the rank that is gone", 5);
		await_rounds(state, STOCK_FLOOD, 4 * (uint64_t)needs.ginQueueDepth);
	}
	job_step(self, "stopping the kernel", 5);
	state->stop = 1;
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	job_step(self, "ncclCommAbort", 10);
	JOB_NCCL(ncclCommAbort(self->comm));
	self->comm = nullptr;
	JOB_NCCL(ncclMemFree(memory.memory));
	if (self->rank == 1 && how.processes) {
		job_step(self, "waiting for rank 0", 20);
		job_barrier(self);
	}
	JOB_CUDA(cudaFreeHost(shared));
	JOB_CUDA(cudaDeviceSynchronize());
}

int main(int argc, char **argv)
{
	static ending endings[] = {
		{"abort-thread", false, false}, {"abort-process", true, false}, {"kill", true, true}};
	for (ending &how : endings) {
		if (argc != 2 || strcmp(argv[1], how.name))
			continue;
		job job = {2, how.processes, nullptr, nullptr, &how};
		int result = job_run(&job, end_mid_traffic);
		if (!result)
			printf("ok   %s\n", how.name);
		return result;
	}
	fputs("usage: endings abort-thread | abort-process | kill\n", stderr);
	return 2;
}
