#include "tests/support/ranks.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/leaks.h"

#define MAX_RANKS 256
#define CHUNK_BYTES 4096

struct test_meeting {
	int per_process;
	_Atomic uint64_t barriers_entered[MAX_RANKS];
	_Atomic bool dead[MAX_RANKS];
	char piece[MAX_RANKS][CHUNK_BYTES];
};

struct rank_thread {
	struct test_rank self;
	void (*body)(struct test_rank *self);
	pthread_t thread;
};

void *test_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

void AnnotateBenignRaceSized(const char *file, int line, const void *address, size_t size, const char *description)
	__attribute__((weak));

static bool job_spans_processes;

void test_ordered_by_peers(void *bytes, size_t size)
{
	if (AnnotateBenignRaceSized && job_spans_processes)
		AnnotateBenignRaceSized(__FILE__, __LINE__, bytes, size, "ordered by another process");
}

void test_barrier(struct test_rank *self)
{
	_Atomic uint64_t *entered = self->meeting->barriers_entered;
	uint64_t round = ++entered[self->rank];
	for (int peer = 0; peer < self->nranks; peer++)
		while (entered[peer] < round && !self->meeting->dead[peer])
			test_sleep_us(50);
}

int test_allgather(void *self, const void *mine, void *all, size_t bytes)
{
	struct test_rank *rank = self;
	for (size_t at = 0; at < bytes; at += CHUNK_BYTES) {
		size_t size = bytes - at < CHUNK_BYTES ? bytes - at : CHUNK_BYTES;
		memcpy(rank->meeting->piece[rank->rank], (const char *)mine + at, size);
		test_barrier(rank);
		for (int peer = 0; peer < rank->nranks; peer++)
			memcpy((char *)all + peer * bytes + at, rank->meeting->piece[peer], size);
		test_barrier(rank);
	}
	return 0;
}

void test_die_by(struct test_rank *self, int signal_number)
{
	int per_process = self->meeting->per_process;
	for (int peer = 0; peer < self->nranks; peer++)
		if (peer / per_process == self->rank / per_process)
			self->meeting->dead[peer] = true;
	raise(signal_number);
	abort();
}

void test_die(struct test_rank *self)
{
	test_die_by(self, SIGKILL);
}

static void apply_settings(const char *settings)
{
	char name[96], value[128];
	for (int used; sscanf(settings, " %95[^=]=%127s%n", name, value, &used) == 2; settings += used) {
		if (!strncmp(name, "NCCL_", strlen("NCCL_")))
			CHECK_OK(setenv(name, value, true));
		else
			test_set(name, "%s", value);
	}
	CHECK_EQ(strspn(settings, " "), strlen(settings));
}

/* Present when a test runs over the fake AMD driver. */
__attribute__((weak)) int hipGetDeviceCount(int *count);
__attribute__((weak)) int hipSetDevice(int ordinal);

static void *run_rank(void *arg)
{
	struct rank_thread *rank = arg;
	int gpus;
	if (hipGetDeviceCount && !hipGetDeviceCount(&gpus))
		CHECK_OK(hipSetDevice(rank->self.rank % gpus));
	rank->body(&rank->self);
	return NULL;
}

static _Noreturn void run_process(const struct test_job *job, struct test_meeting *meeting, int first,
				  void (*body)(struct test_rank *self))
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* cmocka's handlers would jump back into the parent's list of tests. */
	static const int caught[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
	for (size_t i = 0; i < sizeof(caught) / sizeof(caught[0]); i++)
		signal(caught[i], SIG_DFL);
	job_spans_processes = job->per_process < job->nranks;
	test_default_environment();
	apply_settings(job->settings ? job->settings : "");

	struct test_resources before = test_resources();
	struct rank_thread ranks[MAX_RANKS];
	int count = 0;
	for (; count < job->per_process && first + count < job->nranks; count++) {
		ranks[count] =
			(struct rank_thread){.self = {first + count, job->nranks, job->arg, meeting}, .body = body};
		CHECK_OK(pthread_create(&ranks[count].thread, NULL, run_rank, &ranks[count]));
	}
	for (int i = 0; i < count; i++)
		CHECK_OK(pthread_join(ranks[i].thread, NULL));
	if (job->may_leak)
		_exit(EXIT_SUCCESS);
	CHECK_NO_LEAKS(before);
	exit(EXIT_SUCCESS); /* sanitizers give their verdict here */
}

/* Reaps the processes, setting their ids to 0, until all have ended or something is wrong. */
static void await_processes(const struct test_job *job, struct test_meeting *meeting, pid_t *pids, int count,
			    char *problem, size_t size)
{
	double deadline = test_seconds() + job->seconds;
	for (int i = 0, running = count; running && !*problem; i = (i + 1) % count) {
		int status, first = i * job->per_process;
		if (pids[i] && waitpid(pids[i], &status, WNOHANG) == pids[i]) {
			pids[i] = 0;
			running--;
			if (status && !meeting->dead[first])
				snprintf(problem, size, "the process of rank %d ended with %s %d", first,
					 WIFSIGNALED(status) ? "signal" : "status",
					 WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
		} else if (pids[i] && test_seconds() > deadline) {
			snprintf(problem, size, "the process of rank %d still runs after %u s", first, job->seconds);
		} else if (!i) {
			test_sleep_us(1000);
		}
	}
}

void test_run_ranks(struct test_job job, void (*body)(struct test_rank *self))
{
	job.nranks = job.nranks ? job.nranks : 1;
	job.per_process = job.per_process ? job.per_process : job.nranks;
	job.seconds = job.seconds ? job.seconds : 2 * TEST_TIMEOUT_SECONDS;
	CHECK(job.nranks > 0 && job.nranks <= MAX_RANKS);
	struct test_meeting *meeting = test_shared(sizeof(*meeting));
	meeting->per_process = job.per_process;

	fflush(NULL);
	pid_t pids[MAX_RANKS];
	int count = 0;
	char problem[128] = "";
	for (int first = 0; first < job.nranks && !*problem; first += job.per_process) {
		pid_t pid = fork();
		if (!pid)
			run_process(&job, meeting, first, body);
		if (pid < 0)
			snprintf(problem, sizeof(problem), "cannot fork");
		else
			pids[count++] = pid;
	}
	await_processes(&job, meeting, pids, count, problem, sizeof(problem));
	for (int i = 0; i < count; i++) {
		if (pids[i]) {
			kill(pids[i], SIGKILL);
			waitpid(pids[i], NULL, 0);
		}
	}
	munmap(meeting, sizeof(*meeting));
	if (*problem)
		FAIL("%s (%d ranks, %d a process; %s)", problem, job.nranks, job.per_process,
		     job.settings ? job.settings : "no settings");
}
