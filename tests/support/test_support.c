/* The other tests are worth nothing if these fixtures let a failure pass. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/log.h"
#include "tests/support/ranks.h"

static bool job_fails(struct test_job job, void (*body)(struct test_rank *self))
{
	pid_t pid = fork();
	if (!pid) {
		test_run_ranks(job, body);
		_exit(EXIT_SUCCESS);
	}
	int status;
	CHECK_EQ(waitpid(pid, &status, 0), pid);
	return status != 0;
}

static void gather_ranks(struct test_rank *self)
{
	enum {
		WORDS = 1500
	};
	int mine[WORDS], all[self->nranks * WORDS];
	for (int i = 0; i < WORDS; i++)
		mine[i] = self->rank * WORDS + i;
	test_allgather(self, mine, all, sizeof(mine));
	for (int i = 0; i < self->nranks * WORDS; i++)
		CHECK_EQ(all[i], i);
}

TEST(ranks_gather_as_threads_processes_and_both)
{
	for (int per_process = 0; per_process <= 2; per_process++)
		CHECK(!job_fails((struct test_job){.nranks = 5, .per_process = per_process}, gather_ranks));
}

static void fail_on_rank_one(struct test_rank *self)
{
	CHECK(self->rank != 1);
	test_barrier(self);
}

static void hang(struct test_rank *self)
{
	(void)self;
	pause();
}

TEST(a_failed_check_or_a_hang_fails_the_job)
{
	CHECK(job_fails((struct test_job){.nranks = 3, .per_process = 1}, fail_on_rank_one));
	CHECK(job_fails((struct test_job){.seconds = 1}, hang));
}

static void leak_descriptor(struct test_rank *self)
{
	(void)self;
	CHECK(dup(STDERR_FILENO) >= 0);
}

static void leak_mapping(struct test_rank *self)
{
	(void)self;
	test_shared(1);
}

TEST(a_leak_fails_the_job)
{
	CHECK(job_fails((struct test_job){0}, leak_descriptor));
	CHECK(job_fails((struct test_job){0}, leak_mapping));
	CHECK(!job_fails((struct test_job){.may_leak = true}, leak_mapping));
}

static void lose_rank_one(struct test_rank *self)
{
	if (self->rank == 1)
		test_die(self);
	test_barrier(self);
}

TEST(a_rank_may_die_on_purpose)
{
	CHECK(!job_fails((struct test_job){.nranks = 3, .per_process = 1}, lose_rank_one));
}

TEST(a_posed_logger_keeps_messages)
{
	test_logger_of_release(TEST_NCCL, 23007)(3, 0, "", 0, "rank %d", 7);
	CHECK_EQ(test_log_count("rank 7"), 1);
	CHECK_EQ(test_warning_count("rank 7"), 0);
}

TEST_MAIN(cmocka_unit_test(ranks_gather_as_threads_processes_and_both),
	  cmocka_unit_test(a_failed_check_or_a_hang_fails_the_job), cmocka_unit_test(a_leak_fails_the_job),
	  cmocka_unit_test(a_rank_may_die_on_purpose), cmocka_unit_test(a_posed_logger_keeps_messages))
