/*
 * Whole lives of 3 to 8 ranks, from seeds: story.c makes them up, and life.c has the model. ANVIL_TEST_SEEDS sets how
 * many, ANVIL_TEST_FIRST_SEED where they start, and ANVIL_TEST_LOG=1 shows what the library logs.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"
#include "life.h"
#include "tests/support/ranks.h"

#define SUSPENDED_SECONDS 100

struct job {
	struct story story;
	struct stage *stage;
	pid_t pids[MAX_RANKS]; /* 0 once it has ended */
	int running, suspensions;
	bool wrong;
};

static uint64_t number_in(const char *variable, uint64_t fallback)
{
	const char *text = getenv(variable);
	return text ? strtoull(text, NULL, 0) : fallback;
}

static _Noreturn void start_rank(const struct job *job, int rank)
{
	/* cmocka's handlers would jump back into the parent's list of tests. */
	static const int caught[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
	for (size_t i = 0; i < sizeof(caught) / sizeof(caught[0]); i++)
		signal(caught[i], SIG_DFL);
	if (!number_in("ANVIL_TEST_LOG", TEST_SANITIZED))
		dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
	test_default_environment();
	if (job->story.setting)
		test_set(job->story.setting, "%s", job->story.value);
	if (job->story.sets_timeout)
		test_set("TIMEOUT", "%d", SUSPENDED_SECONDS - 10);
#if HAS_NETWORK
	if (job->story.staged)
		test_set("LIBFABRIC", "%s", UNRULY_PROVIDER);
#endif
	const char host[] = {(char)('a' + rank % job->story.hosts), '\0'};
	setenv("NCCL_HOSTID", host, 1);
	live(&job->story, job->stage, rank);
}

static void signal_all(const struct job *job, int signal_number)
{
	for (int rank = 0; rank < job->story.nranks; rank++)
		if (job->pids[rank])
			kill(job->pids[rank], signal_number);
}

/* As a scheduler does: for longer than any timeout, by the ranks' clock. */
static void suspend(struct job *job)
{
	job->suspensions++;
	signal_all(job, SIGSTOP);
	test_sleep_us(2000);
	if (CLOCK_BENDS)
		clock_jump(SUSPENDED_SECONDS);
	signal_all(job, SIGCONT);
}

static const char *doing(const struct job *job, int rank)
{
	int number = job->stage->step_of[rank];
	return number < job->story.n_steps ? act_name(job->story.steps[number].act) : "teardown";
}

static void reap(struct job *job, int rank)
{
	int status;
	if (!job->pids[rank] || waitpid(job->pids[rank], &status, WNOHANG) <= 0)
		return;
	job->pids[rank] = 0;
	job->running--;
	int number = job->stage->step_of[rank];
	bool was_to_die = number < job->story.n_steps && job->story.steps[number].act == DIE &&
			  job->story.steps[number].rank == rank;
	if (job->wrong || status == (was_to_die ? SIGKILL : 0))
		return;
	job->wrong = true;
	if (*job->stage->complaints[rank])
		printf("wrong: %s\n", job->stage->complaints[rank]);
	else
		printf("wrong: %s, step %d, rank %d: it ended with status %#x\n", doing(job, rank), number, rank,
		       status);
}

static void watch(struct job *job)
{
	const double deadline = clock_true_seconds() + (double)number_in("ANVIL_TEST_DEADLINE", TEST_TIMEOUT_SECONDS);
	while (job->running) {
		if (job->stage->suspensions > job->suspensions)
			suspend(job);
		bool hangs = !job->wrong && clock_true_seconds() > deadline;
		for (int rank = 0; rank < job->story.nranks; rank++) {
			if (hangs && job->pids[rank])
				printf("wrong: %s, step %d, rank %d: it hangs\n", doing(job, rank),
				       job->stage->step_of[rank], rank);
			reap(job, rank);
		}
		job->wrong |= hangs;
		if (job->wrong)
			signal_all(job, SIGKILL);
		test_sleep_us(1000);
	}
}

static void run_job(struct job *job)
{
	pthread_barrierattr_t shared;
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&job->stage->meeting, &shared, (unsigned)job->story.nranks);
	fflush(stdout);
	for (; job->running < job->story.nranks; job->running++) {
		pid_t pid = job->pids[job->running] = fork();
		CHECK(pid >= 0);
		if (!pid)
			start_rank(job, job->running);
	}
	watch(job);
}

TEST(random_lives_match_the_model)
{
	const uint64_t first = number_in("ANVIL_TEST_FIRST_SEED", 0);
	const uint64_t lives = number_in("ANVIL_TEST_SEEDS", TEST_SANITIZED ? 6 : 24);
	unsigned wrong = 0, errors = 0;
	double slowest = 0;
	unsigned long long slowest_seed = 0;
	clock_share();
	for (uint64_t seed = first; seed < first + lives; seed++) {
		static struct job job;
		job = (struct job){.stage = test_shared(sizeof(*job.stage))};
		story_from_seed(seed, HAS_NETWORK, &job.story);
		run_job(&job);
		if (job.wrong)
			story_print(&job.story, stdout);
		wrong += job.wrong;
		for (int rank = 0; rank < job.story.nranks; rank++) {
			errors += job.stage->errors_seen[rank];
			if (job.stage->slowest_news[rank] > slowest) {
				slowest = job.stage->slowest_news[rank];
				slowest_seed = seed;
			}
		}
		munmap(job.stage, sizeof(*job.stage));
	}
	printf("%llu lives, %u wrong; %u calls learnt of a departure, the slowest after %.2f s (seed %llu)\n",
	       (unsigned long long)lives, wrong, errors, slowest, slowest_seed);
	CHECK_EQ(wrong, 0);
}

TEST_MAIN(cmocka_unit_test(random_lives_match_the_model))
