/* The one way in which host threads wait. */
#include "plugin/util/wait.h"
#include "tests/support/check.h"

#define TIMEOUT (40 * ANVIL_MS)

TEST(a_wait_lasts_its_timeout)
{
	uint64_t start = anvil_now();
	struct anvil_waiter waiter = anvil_waiter_begin(TIMEOUT);
	while (anvil_waiter_pause(&waiter))
		continue;
	CHECK(anvil_now() - start >= TIMEOUT);
}

/* To a waiter, a suspension is a long gap between two polls. */
TEST(a_suspension_does_not_end_a_wait)
{
	struct anvil_waiter waiter = anvil_waiter_begin(TIMEOUT);
	anvil_sleep(2 * TIMEOUT);
	CHECK(!anvil_waiter_timed_out(&waiter));
	CHECK(anvil_waiter_pause(&waiter));
}

TEST(progress_starts_the_timeout_afresh)
{
	struct anvil_waiter waiter = anvil_waiter_begin(TIMEOUT);
	for (uint64_t start = anvil_now(); anvil_now() - start < 3 * TIMEOUT;) {
		CHECK(anvil_waiter_pause(&waiter));
		if (waiter.waited > TIMEOUT / 2)
			anvil_waiter_progress(&waiter);
	}
}

TEST(a_wait_may_have_no_timeout)
{
	struct anvil_waiter waiter = anvil_waiter_begin(ANVIL_NO_TIMEOUT);
	waiter.waited = ANVIL_SECOND * 86400 * 365;
	CHECK(anvil_waiter_pause(&waiter));
	CHECK(anvil_waiter_max_pause(&waiter) < ANVIL_SECOND);
}

TEST(only_long_sleeps_grow_and_only_after_two_long_passes)
{
	uint64_t last = 0, pass = 40 * ANVIL_US;
	CHECK_EQ(anvil_sleep_after_pass(ANVIL_MS, pass, &last), ANVIL_MS);
	uint64_t longer = anvil_sleep_after_pass(ANVIL_MS, pass, &last);
	CHECK(longer >= 100 * pass);
	CHECK_EQ(anvil_sleep_after_pass(50 * ANVIL_US, 2 * pass, &last), 50 * ANVIL_US);
	CHECK_EQ(anvil_sleep_after_pass(ANVIL_MS, 2 * pass, &last), 2 * longer);
	CHECK_EQ(anvil_sleep_after_pass(ANVIL_MS, ANVIL_US, &last), ANVIL_MS);
	last = ANVIL_SECOND;
	CHECK_EQ(anvil_sleep_after_pass(ANVIL_MS, ANVIL_SECOND, &last), 20 * ANVIL_MS);
}

TEST_MAIN(cmocka_unit_test(a_wait_lasts_its_timeout), cmocka_unit_test(a_suspension_does_not_end_a_wait),
	  cmocka_unit_test(progress_starts_the_timeout_afresh), cmocka_unit_test(a_wait_may_have_no_timeout),
	  cmocka_unit_test(only_long_sleeps_grow_and_only_after_two_long_passes))
