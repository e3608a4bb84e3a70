#include "tests/support/ranks.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/leaks.h"
#include "tools/launch/launch.h"

struct run {
	struct test_job job;
	void (*body)(struct test_rank *self);
	struct test_resources before;
};

void *test_shared(size_t size)
{
	return launch_shared(size);
}

void AnnotateBenignRaceSized(const char *file, int line, const void *address, size_t size, const char *description)
	__attribute__((weak));

static bool job_spans_processes;

void test_ordered_by_peers(void *bytes, size_t size)
{
	if (AnnotateBenignRaceSized && job_spans_processes)
		AnnotateBenignRaceSized(__FILE__, __LINE__, bytes, size, "ordered by another process");
}

bool test_is_stopped(pid_t process)
{
	char text[256];
	snprintf(text, sizeof(text), "/proc/%d/stat", process);
	FILE *file = fopen(text, "re");
	CHECK(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strstr(text, ") T ");
}

void test_barrier(struct test_rank *self)
{
	rank_barrier(self->launched);
}

int test_allgather(void *self, const void *mine, void *all, size_t bytes)
{
	return rank_gather(((struct test_rank *)self)->launched, mine, all, bytes);
}

void test_die_by(struct test_rank *self, int signal_number)
{
	rank_die(self->launched, signal_number);
}

void test_die(struct test_rank *self)
{
	test_die_by(self, SIGKILL);
}

/* Present when a test runs over the fake AMD driver. */
__attribute__((weak)) int hipGetDeviceCount(int *count);
__attribute__((weak)) int hipSetDevice(int ordinal);
/* Likewise over the fake CUDA driver. */
__attribute__((weak)) void fake_cuda_use_gpu(int gpu);

static bool run_rank(struct rank *rank)
{
	const struct run *run = rank->arg;
	int gpus;
	if (hipGetDeviceCount && !hipGetDeviceCount(&gpus))
		CHECK_OK(hipSetDevice(rank->index % gpus));
	if (fake_cuda_use_gpu)
		fake_cuda_use_gpu(rank->index);
	/* Threads that the body has started may use it until the process ends. */
	static struct test_rank selves[LAUNCH_MAX_RANKS];
	selves[rank->index] = (struct test_rank){rank->index, rank->count, run->job.arg, rank};
	rank_doing(rank, "in the test");
	run->body(&selves[rank->index]);
	return true;
}

static void enter_process(void *arg)
{
	struct run *run = arg;
	/* cmocka's handlers would jump back into the parent's list of tests. */
	static const int caught[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
	for (size_t i = 0; i < sizeof(caught) / sizeof(caught[0]); i++)
		signal(caught[i], SIG_DFL);
	job_spans_processes = run->job.per_process < run->job.nranks;
	test_default_environment();
	run->before = test_resources();
}

static void leave_process(void *arg)
{
	const struct run *run = arg;
	if (run->job.may_leak)
		_exit(EXIT_SUCCESS);
	CHECK_NO_LEAKS(run->before);
	exit(EXIT_SUCCESS); /* sanitizers give their verdict here */
}

void test_run_ranks(struct test_job job, void (*body)(struct test_rank *self))
{
	job.nranks = job.nranks ? job.nranks : 1;
	job.per_process = job.per_process ? job.per_process : job.nranks;
	struct run run = {.job = job, .body = body};
	struct launch launch = {.nranks = job.nranks,
				.per_process = job.per_process,
				.seconds = job.seconds ? job.seconds : 2 * TEST_TIMEOUT_SECONDS,
				.settings = job.settings,
				.prefix = "NCCL_GIN_ANVIL_",
				.body = run_rank,
				.enter = enter_process,
				.leave = leave_process,
				.arg = &run};
	if (launch_run(&launch))
		FAIL("the job failed (%d ranks, %d a process; %s)", job.nranks, job.per_process,
		     job.settings ? job.settings : "no settings");
}
