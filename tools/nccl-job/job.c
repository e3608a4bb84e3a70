#include "tools/nccl-job/job.h"

#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tools/one-gpu.h"

#define STEP_SECONDS 60
#define GATHER_BYTES 4096

struct job_board {
	pthread_barrier_t barrier;
	ncclUniqueId id;
	struct {
		_Atomic double deadline;
		_Atomic bool killed;
		char step[64];
		char gathered[GATHER_BYTES];
	} ranks[JOB_MAX_RANKS];
};

struct rank_thread {
	struct job_rank self;
	const struct job *job;
	void (*body)(struct job_rank *self);
	pthread_t thread;
};

void job_fail(const char *format, ...)
{
	char line[512];
	va_list args;
	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	printf("%s\n", line);
	fflush(stdout);
	_exit(1);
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

double job_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void *job_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		job_fail("no memory for %zu shared bytes", size);
	return memory;
}

void job_step(struct job_rank *self, const char *name, double seconds)
{
	self->board->ranks[self->rank].deadline = job_now() + seconds;
	snprintf(self->board->ranks[self->rank].step, sizeof(self->board->ranks[0].step), "%s", name);
}

void job_die(struct job_rank *self)
{
	self->board->ranks[self->rank].killed = true;
	raise(SIGKILL);
	abort();
}

void job_barrier(struct job_rank *self)
{
	pthread_barrier_wait(&self->board->barrier);
}

int job_allgather(void *self, const void *mine, void *all, size_t bytes)
{
	struct job_rank *me = self;
	for (size_t done = 0; done < bytes; done += GATHER_BYTES) {
		size_t part = bytes - done < GATHER_BYTES ? bytes - done : GATHER_BYTES;
		memcpy(me->board->ranks[me->rank].gathered, (const char *)mine + done, part);
		job_barrier(me);
		for (int rank = 0; rank < me->nranks; rank++)
			memcpy((char *)all + rank * bytes + done, me->board->ranks[rank].gathered, part);
		job_barrier(me);
	}
	return 0;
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

static void apply(const char *settings)
{
	char *copy = strdup(settings ? settings : ""), *rest = copy;
	for (char *value; (value = strsep(&rest, " "));) {
		const char *name = strsep(&value, "=");
		if (value)
			setenv(name, value, true);
	}
	free(copy);
}

static void *run_rank(void *arg)
{
	struct rank_thread *thread = arg;
	struct job_rank *self = &thread->self;
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	if (thread->job->config)
		config = *thread->job->config;

	JOB_CUDA(cudaSetDevice(self->device));
	JOB_CUDA(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking));
	if (self->rank == 0)
		JOB_NCCL(ncclGetUniqueId(&self->board->id));
	job_barrier(self);
	JOB_NCCL(ncclCommInitRankConfig(&self->comm, self->nranks, self->board->id, self->rank, &config));

	job_step(self, "the job", STEP_SECONDS);
	thread->body(self);

	job_step(self, "teardown", STEP_SECONDS / 6.0);
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	if (self->comm) {
		job_barrier(self);
		JOB_NCCL(ncclCommDestroy(self->comm));
	}
	JOB_CUDA(cudaStreamDestroy(self->stream));
	return NULL;
}

static _Noreturn void run_process(struct rank_thread *threads, int count)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	static const char *const defaults[][2] = {ANVIL_OWN_JOB_DEFAULTS};
	for (size_t i = 0; i < sizeof(defaults) / sizeof(*defaults); i++)
		setenv(defaults[i][0], defaults[i][1], false);
	apply(threads->job->settings);
	int devices = 0;
	if (cudaGetDeviceCount(&devices) != cudaSuccess || !devices)
		_exit(JOB_SKIPPED);
	for (int i = 0; i < count; i++) {
		threads[i].self.device = threads[i].self.rank % devices;
		if (pthread_create(&threads[i].thread, NULL, run_rank, &threads[i]))
			job_fail("cannot start a thread for rank %d", threads[i].self.rank);
	}
	for (int i = 0; i < count; i++)
		pthread_join(threads[i].thread, NULL);
	exit(0);
}

/* Forgets each child that has ended. Returns the job's result as soon as it is known. */
static int watch(struct job_board *board, int nranks, pid_t *children, int count)
{
	for (int left = count; left; usleep(2000)) {
		for (int i = 0; i < count; i++) {
			int status;
			if (!children[i] || waitpid(children[i], &status, WNOHANG) <= 0)
				continue;
			children[i] = 0;
			left--;
			if (WIFEXITED(status) && WEXITSTATUS(status) == JOB_SKIPPED) {
				printf("skipped: no NVIDIA GPU\n");
				return JOB_SKIPPED;
			}
			if (status && !board->ranks[i].killed) {
				printf("FAIL %s: %s\n", board->ranks[i].step,
				       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "a rank gave up");
				return 1;
			}
		}
		for (int rank = 0; rank < nranks && left; rank++) {
			if (job_now() > board->ranks[rank].deadline && !board->ranks[rank].killed) {
				printf("FAIL %s: rank %d hangs\n", board->ranks[rank].step, rank);
				return 1;
			}
		}
	}
	return 0;
}

int job_run(const struct job *job, void (*body)(struct job_rank *self))
{
	if (job->nranks < 1 || job->nranks > JOB_MAX_RANKS)
		job_fail("a job has 1 to %d ranks, not %d", JOB_MAX_RANKS, job->nranks);
	struct job_board *board = job_shared(sizeof(*board));
	pthread_barrierattr_t shared;
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&board->barrier, &shared, (unsigned)job->nranks);

	struct rank_thread threads[JOB_MAX_RANKS];
	for (int rank = 0; rank < job->nranks; rank++) {
		struct job_rank self = {.rank = rank, .nranks = job->nranks, .arg = job->arg, .board = board};
		threads[rank] = (struct rank_thread){.self = self, .job = job, .body = body};
		job_step(&self, "start-up", STEP_SECONDS);
	}

	fflush(NULL);
	pid_t children[JOB_MAX_RANKS];
	int count = job->processes ? job->nranks : 1;
	for (int i = 0; i < count; i++) {
		children[i] = fork();
		if (children[i] < 0)
			job_fail("cannot start a process for rank %d", i);
		if (!children[i])
			run_process(&threads[i], job->nranks / count);
	}
	int result = watch(board, job->nranks, children, count);
	fflush(stdout);
	for (int i = 0; i < count; i++)
		if (children[i])
			kill(children[i], SIGKILL);
	for (int i = 0; i < count; i++)
		if (children[i])
			waitpid(children[i], NULL, 0);
	munmap(board, sizeof(*board));
	return result;
}
