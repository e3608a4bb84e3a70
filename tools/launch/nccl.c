#include "tools/launch/nccl.h"

#include <cuda.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/one-gpu.h"

#define STEP_SECONDS 60
#define MAX_STREAM_TRIES 40

struct run {
	const struct job *job;
	void (*body)(struct job_rank *self);
	int devices;
};

void job_fail(const char *format, ...)
{
	char line[512];
	va_list args;
	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	printf("%s\n", line);
	rank_give_up();
}

void job_check_cuda(cudaError_t result, const char *call)
{
	if (result != cudaSuccess)
		job_fail("%s: %s", call, cudaGetErrorString(result));
}

void job_check_nccl(ncclResult_t result, const char *call)
{
	if (result != ncclSuccess)
		job_fail("%s: %s", call, ncclGetErrorString(result));
}

void job_step(struct job_rank *self, const char *name, double seconds)
{
	rank_allow(self->launched, seconds);
	rank_doing(self->launched, "%s", name);
}

void job_die(struct job_rank *self)
{
	rank_die(self->launched, SIGKILL);
}

void job_barrier(struct job_rank *self)
{
	rank_barrier(self->launched);
}

int job_allgather(void *self, const void *mine, void *all, size_t bytes)
{
	return rank_gather(((struct job_rank *)self)->launched, mine, all, bytes);
}

/* Holds a stream at `gate`. Returns whether it got that far. */
static bool hold_stream(cudaStream_t stream, volatile unsigned *gate, volatile unsigned *arrived)
{
	if (cuStreamWriteValue32(stream, (CUdeviceptr)arrived, 1, 0) ||
	    cuStreamWaitValue32(stream, (CUdeviceptr)gate, 1, CU_STREAM_WAIT_VALUE_EQ))
		job_fail("the driver has no stream memory operations");
	for (double start = job_now(); !*arrived && job_now() - start < 0.05;)
		continue;
	return *arrived;
}

void job_own_queue(struct job_rank *self)
{
	static _Thread_local void *words;
	if (!words)
		JOB_CUDA(cudaMallocHost(&words, (1 + MAX_STREAM_TRIES) * sizeof(unsigned)));
	volatile unsigned *gate = words;
	for (int i = 0; i <= MAX_STREAM_TRIES; i++)
		gate[i] = 0;
	JOB_CUDA(cudaStreamSynchronize(self->stream));

	cudaStream_t stuck[MAX_STREAM_TRIES];
	int n_stuck = 0;
	for (int turn = 0; turn < self->nranks; turn++) {
		job_barrier(self);
		while (turn == self->rank && !hold_stream(self->stream, gate, gate + 1 + n_stuck)) {
			stuck[n_stuck++] = self->stream;
			if (n_stuck == MAX_STREAM_TRIES)
				job_fail("rank %d finds no hardware queue of its own. Use fewer ranks.", self->rank);
			JOB_CUDA(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking));
		}
	}
	job_barrier(self);
	*gate = 1;
	for (int i = 0; i < n_stuck; i++) {
		JOB_CUDA(cudaStreamSynchronize(stuck[i]));
		JOB_CUDA(cudaStreamDestroy(stuck[i]));
	}
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	job_barrier(self);
}

struct job_window job_window_create(struct job_rank *self, size_t size)
{
	struct job_window made;
	JOB_NCCL(ncclMemAlloc(&made.memory, size));
	JOB_CUDA(cudaMemsetAsync(made.memory, 0, size, self->stream));
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	JOB_NCCL(ncclCommWindowRegister(self->comm, made.memory, size, &made.window, NCCL_WIN_COLL_SYMMETRIC));
	if (!made.window)
		job_fail("NCCL made no window: it has no GIN back end. Is libnccl-gin-anvil.so on LD_LIBRARY_PATH?");
	job_barrier(self);
	return made;
}

void job_window_destroy(struct job_rank *self, struct job_window window)
{
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	job_barrier(self);
	JOB_NCCL(ncclCommWindowDeregister(self->comm, window.window));
	JOB_NCCL(ncclMemFree(window.memory));
	job_barrier(self);
}

static bool run_rank(struct rank *rank)
{
	const struct run *run = rank->arg;
	struct job_rank self = {.rank = rank->index,
				.nranks = rank->count,
				.device = rank->index % run->devices,
				.arg = run->job->arg,
				.launched = rank};
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	if (run->job->config)
		config = *run->job->config;

	JOB_CUDA(cudaSetDevice(self.device));
	JOB_CUDA(cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking));
	ncclUniqueId id = {0}, ids[JOB_MAX_RANKS];
	if (self.rank == 0)
		JOB_NCCL(ncclGetUniqueId(&id));
	rank_gather(rank, &id, ids, sizeof(id));
	JOB_NCCL(ncclCommInitRankConfig(&self.comm, self.nranks, ids[0], self.rank, &config));

	job_step(&self, "the job", STEP_SECONDS);
	run->body(&self);

	job_step(&self, "teardown", STEP_SECONDS / 6.0);
	JOB_CUDA(cudaStreamSynchronize(self.stream));
	if (self.comm) {
		job_barrier(&self);
		JOB_NCCL(ncclCommDestroy(self.comm));
	}
	JOB_CUDA(cudaStreamDestroy(self.stream));
	return true;
}

static void enter_process(void *arg)
{
	struct run *run = arg;
	/* NCCL would find that these hosts share an NVLink fabric. */
	if (run->job->per_host)
		setenv("NCCL_MNNVL_ENABLE", "0", true);
	static const char *const defaults[][2] = {ANVIL_OWN_JOB_DEFAULTS};
	for (size_t i = 0; i < sizeof(defaults) / sizeof(*defaults); i++)
		setenv(defaults[i][0], defaults[i][1], false);
	if (cudaGetDeviceCount(&run->devices) != cudaSuccess || !run->devices)
		_exit(JOB_SKIPPED);
}

int job_run(const struct job *job, void (*body)(struct job_rank *self))
{
	if (job->nranks < 1 || job->nranks > JOB_MAX_RANKS)
		job_fail("a job has 1 to %d ranks, not %d", JOB_MAX_RANKS, job->nranks);
	struct run run = {.job = job, .body = body};
	struct launch launch = {.nranks = job->nranks,
				.per_process = job->processes ? 1 : job->nranks,
				.as_hosts = job->per_host,
				.seconds = STEP_SECONDS,
				.settings = job->settings,
				.body = run_rank,
				.enter = enter_process,
				.arg = &run};
	if (job->per_host)
		launch.per_process = job->per_host;
	enum exit_status status = launch_run(&launch);
	if (status == JOB_SKIPPED)
		printf("skipped: no NVIDIA GPU\n");
	return (int)status;
}
