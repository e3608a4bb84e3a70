/* The host's side of what kernels and the pump find: errors in words. */
#include "anvil/device.h"
#include "plugin/core/core.h"
#include "tests/support/fixture.h"

#define WINDOW_BYTES 4096

static struct test_fixture set_up(struct test_rank *self)
{
	return test_fixture_create(self, (struct test_fixture_config){.window_bytes = WINDOW_BYTES, .signals = 4});
}

/* The fixture's window is number 1, and its context's signals are number 2. */
static void use_a_window_long_gone(struct test_rank *self)
{
	struct test_fixture f = set_up(self);
	struct test_window gone = test_window_create(f.comm, WINDOW_BYTES, true);
	const struct anvil_dev_window *handle = gone.dev;
	test_window_destroy(f.comm, &gone);
	for (int i = 0; i < 200; i++) {
		struct test_window later = test_window_create(f.comm, WINDOW_BYTES, true);
		CHECK(later.dev != handle);
		test_window_destroy(f.comm, &later);
	}
	CHECK_EQ(anvil_dev_put(f.dev, ANVIL_THREAD, 0, handle, 40, f.window.dev, 0, 8, anvil_no_action()),
		 ANVIL_DEV_STALE_WINDOW);
	CHECK(anvil_context_error(f.context));
	CHECK_CONTAINS(anvil_last_error(), "rank 0, context 0, peer 0: a kernel asked for 8 bytes at offset 40 of "
					   "window 3, which was deregistered");
	test_fixture_destroy(&f);
}

TEST(a_window_is_named_long_after_its_deregistration)
{
	test_run_ranks((struct test_job){.settings = "CHECK=1"}, use_a_window_long_gone);
}

static void put_with_a_bad_signal(struct test_rank *self)
{
	struct test_fixture f = set_up(self);
	if (self->rank) {
		CHECK_EQ(anvil_dev_put(f.dev, ANVIL_THREAD, 0, f.window.dev, 24, f.window.dev, 0, 8,
				       anvil_signal_inc(9)),
			 ANVIL_DEV_BAD_SIGNAL);
		CHECK(anvil_context_error(f.context));
		CHECK_CONTAINS(anvil_last_error(), "rank 1, context 0, peer 0: a kernel asked for signal 9 with data "
						   "for offset 24 of window 1, but the context has 4 signals");
	}
	test_fixture_destroy(&f);
}

TEST(a_bad_index_comes_with_the_peer_the_window_and_the_offset)
{
	test_run_ranks((struct test_job){.nranks = 2}, put_with_a_bad_signal);
}

TEST_MAIN(cmocka_unit_test(a_window_is_named_long_after_its_deregistration),
	  cmocka_unit_test(a_bad_index_comes_with_the_peer_the_window_and_the_offset))
