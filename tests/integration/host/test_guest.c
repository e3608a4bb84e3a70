/* What NCCL does besides GIN is no worse for the plugin's being there. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/host.h"

#define OWN_KERNELS "NCCL_SYM_GIN_KERNELS_ENABLE"

static struct test_host init_gin(void)
{
	struct test_host gin = test_host_load(GIN_V14);
	CHECK_OK(gin.table.init(&gin.instance, 0, test_logger_of_release(TEST_NCCL, 23007)));
	return gin;
}

static void check_own_kernels(struct test_rank *self)
{
	CHECK_OK(setenv("BEFORE", "1", true));
	struct test_host gin = init_gin();
	CHECK_OK(setenv("AFTER", "1", true));
	const char *value = getenv(OWN_KERNELS);
	CHECK(value && !strcmp(value, self->arg));
	CHECK(getenv("BEFORE") && getenv("AFTER"));
	test_host_close(&gin);
}

TEST(nccls_own_collectives_stay_off_gin_unless_asked)
{
	test_run_ranks((struct test_job){.arg = "0"}, check_own_kernels);
	test_run_ranks((struct test_job){.settings = OWN_KERNELS "=1", .arg = "1"}, check_own_kernels);
}

/* Calls for progress as NCCL's idle thread does. Returns how many calls that took. */
static long idle_for(const struct test_host *rma, void *context, double seconds)
{
	long calls = 0;
	for (double since = test_seconds(); test_seconds() - since < seconds; calls++)
		CHECK_OK(rma->table.ginProgress(context));
	return calls;
}

static void idle_then_put(struct test_rank *self)
{
	struct test_host rma = test_rma_open(self, "ncclRmaPlugin_v14"), gin = init_gin();
	uint64_t words[3] = {0, 1 + self->rank, 0};
	struct test_host_window window = host_window(&rma, words, sizeof(words));
	struct test_host_context context = {0};
	CHECK_OK(test_host_create_context(&rma, host_config(0, 0), &context));

	/* By now a call that sleeps takes over a millisecond. Load can only lower the count. */
	idle_for(&rma, context.context, 0.1);
	if (getenv("NCCL_GIN_TYPE")) {
		CHECK_EVENTUALLY(idle_for(&rma, context.context, 0.1) > 1000);
	} else {
		CHECK(idle_for(&rma, context.context, 0.1) < 100);
	}
	test_barrier(self);

	host_check_hosted_put(self, &rma, context.context, window.mhandle, words);
	test_host_close(&gin);
	test_host_close(&rma);
}

TEST(the_thread_for_one_sided_calls_sleeps_while_idle_and_still_serves)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1}, idle_then_put);
}

TEST(the_thread_for_hosted_gin_never_sleeps)
{
	test_run_ranks((struct test_job){2, 1, .settings = "NCCL_GIN_TYPE=2"}, idle_then_put);
}

TEST_MAIN(cmocka_unit_test(nccls_own_collectives_stay_off_gin_unless_asked),
	  cmocka_unit_test(the_thread_for_one_sided_calls_sleeps_while_idle_and_still_serves),
	  cmocka_unit_test(the_thread_for_hosted_gin_never_sleeps))
