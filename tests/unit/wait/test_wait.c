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

TEST_MAIN(cmocka_unit_test(a_wait_lasts_its_timeout), cmocka_unit_test(a_suspension_does_not_end_a_wait),
	  cmocka_unit_test(progress_starts_the_timeout_afresh), cmocka_unit_test(a_wait_may_have_no_timeout))
