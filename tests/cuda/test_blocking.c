/* Two GPUs, and a driver that keeps a call for one of them waiting, refuses it, faults, or shuts down. */
#include <errno.h>
#include <stdlib.h>

#include "devicelib/common/work_request.h"
#include "tests/cuda/fake/fake.h"
#include "tests/support/fixture.h"
#include "tests/support/stock.h"

#define HALF 4096
#define TIME_SLICE_WARNING "puts wait milliseconds for a time slice"

static struct test_fixture set_up(struct test_rank *self)
{
	struct test_fixture fixture = test_fixture_create(self, (struct test_fixture_config){2 * HALF, .gdaki = true});
	memset(fixture.window.bytes, 0xA0 + self->rank, HALF);
	test_barrier(self);
	return fixture;
}

static void put_and_flush(const struct test_fixture *fixture)
{
	stock_gdaki_post(fixture->gdaki, !fixture->rank,
			 stock_request(fixture->window.dev, ANVIL_VERB_PUT, 0, HALF, HALF, anvil_no_action()), 0);
	stock_gdaki_flush(fixture->gdaki, !fixture->rank);
}

/* Each of these needs a launch, as the last pump has had time to leave. */
static void put_now_and_then(const struct test_fixture *fixture)
{
	for (int i = 0; i < 5; i++) {
		test_sleep_us(10000);
		put_and_flush(fixture);
	}
}

/* The first rank's own puts go by the second context. No SM is lacking, so none is asked for. */
static void block_a_launch(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self);
	if (!self->rank) {
		test_log_clear();
		fake_cuda_block_launches();
		put_now_and_then(&fixture);
		CHECK_EQ(test_warning_count(TIME_SLICE_WARNING), 0);
		CHECK_EQ(fake_cuda_census().blocked_calls, 1);
	}
	test_barrier(self);
	put_and_flush(&fixture);
	test_barrier(self);
	fake_cuda_unblock();
	CHECK_FILLED(fixture.window.bytes + HALF, 0xA0 + !self->rank, HALF);
	test_fixture_destroy(&fixture);
}

static void hold_every_sm(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self);
	if (!self->rank) {
		fake_cuda_hold_every_sm();
		put_now_and_then(&fixture);
		memset(fixture.window.bytes, 0xB0, HALF);
		put_now_and_then(&fixture);
		CHECK_EQ(test_warning_count(TIME_SLICE_WARNING), 1);
		CHECK_WARNED("Leave one SM free, or rebuild the kernel with -include anvil/nccl_gin.h.");
	}
	test_barrier(self);
	if (self->rank)
		CHECK_FILLED(fixture.window.bytes + HALF, 0xB0, HALF);
	test_barrier(self);
	fake_cuda_unblock();
	CHECK_API(anvil_comm_error(fixture.comm));
	test_fixture_destroy(&fixture);
}

/* More than the pump has modes. */
static void refuse_launches(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self);
	for (int turn = 0; turn < 2; turn++) {
		if (self->rank == turn) {
			test_sleep_us(20000);
			fake_cuda_refuse_launches(7);
			put_and_flush(&fixture);
			CHECK_WARNED("cannot launch the pump");
		}
		test_barrier(self);
	}
	CHECK_FILLED(fixture.window.bytes + HALF, 0xA0 + !self->rank, HALF);
	CHECK_API(anvil_comm_error(fixture.comm));
	test_fixture_destroy(&fixture);
}

/* The value is what a free slot holds, so the proxy engine has to ask the GPU whether it has come. */
static void block_a_read(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self);
	struct anvil_request put =
		stock_request(fixture.window.dev, ANVIL_VERB_PUT_VALUE, 0, HALF, 4, anvil_no_action());
	put.value = ANVIL_WQE_POISON(4) >> 32;
	if (!self->rank) {
		fake_cuda_block_reads(&fixture.gdaki->queue_pairs[1].ready);
		stock_gdaki_post(fixture.gdaki, 1, put, 0);
		CHECK_EVENTUALLY(fake_cuda_census().blocked_calls);
	}
	test_barrier(self);
	if (self->rank) {
		put_and_flush(&fixture);
		fake_cuda_unblock();
	} else {
		stock_gdaki_flush(fixture.gdaki, 1);
		put.remote_offset += 4;
		stock_gdaki_post(fixture.gdaki, 1, put, 0);
		stock_gdaki_flush(fixture.gdaki, 1);
	}
	test_barrier(self);
	if (self->rank)
		CHECK_EQ(*(uint64_t *)(fixture.window.bytes + HALF), put.value << 32 | put.value);
	else
		CHECK_FILLED(fixture.window.bytes + HALF, 0xA1, HALF);
	test_fixture_destroy(&fixture);
}

static void run(const char *machine, void (*body)(struct test_rank *self))
{
	setenv("FAKE_CUDA_MACHINE", machine, true);
	test_run_ranks((struct test_job){2, 2, .settings = "PLATFORM=cuda"}, body);
}

TEST(a_blocked_launch_holds_up_no_pump)
{
	run("h100", block_a_launch);
}

/* As processes, so that each GPU has a log of its own. */
TEST(a_full_gpu_delivers_and_warns_once)
{
	setenv("FAKE_CUDA_MACHINE", "h100", true);
	test_run_ranks((struct test_job){2, 1, .settings = "PLATFORM=cuda"}, hold_every_sm);
}

TEST(a_launch_that_was_refused_is_made_again)
{
	run("h100", refuse_launches);
}

TEST(a_blocked_read_holds_up_no_other_proxy_engine)
{
	run("l40s", block_a_read);
}

/* An exit handler shuts it down, and static destructors may take long after that. */
static void shut_down_at_exit(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self);
	if (self->rank) {
		fake_cuda_shut_down();
		CHECK_EVENTUALLY(anvil_comm_error(fixture.comm));
		anvil_comm_destroy(fixture.comm);
		CHECK_EQ(test_warning_count(""), 0);
	} else {
		CHECK_REFUSED(anvil_comm_exchange(fixture.comm, NULL, NULL, 0), -ECONNRESET, "closed its communicator");
		put_and_flush(&fixture);
		CHECK_API(anvil_comm_error(fixture.comm));
	}
	test_barrier(self);
}

TEST(a_driver_that_shuts_down_at_exit_fails_no_peer)
{
	setenv("FAKE_CUDA_MACHINE", "h100", true);
	test_run_ranks((struct test_job){2, 1, .may_leak = true, .settings = "PLATFORM=cuda"}, shut_down_at_exit);
}

/* Rank 0's GPU faults with a put to rank 1 queued. Both tear down, rank 1 first. */
static void fault_with_a_put_queued(struct test_rank *self)
{
	struct test_fixture fixture = test_fixture_create(self, (struct test_fixture_config){.window_bytes = 2 * HALF});
	if (!self->rank) {
		fake_cuda_fault_under_pump();
		CHECK_OK(anvil_dev_put(fixture.dev, ANVIL_THREAD, 1, fixture.window.dev, HALF, fixture.window.dev, 0,
				       HALF, anvil_no_action()));
		CHECK_EVENTUALLY(fake_cuda_has_faulted());
	}
	for (int turn = 1; turn >= 0; turn--) {
		test_barrier(self);
		if (turn != self->rank)
			continue;
		anvil_comm_abort(fixture.comm);
		anvil_window_deregister(fixture.window.host);
		anvil_comm_destroy(fixture.comm);
	}
}

/* By a copy ring of the kernel's, and by one of the proxy engine's. */
TEST(no_abort_waits_for_a_gpu_that_has_faulted)
{
	const char *const machines[] = {"h100", "l40s"};
	for (int i = 0; i < 2; i++) {
		setenv("FAKE_CUDA_MACHINE", machines[i], true);
		test_run_ranks(
			(struct test_job){2, 1, .seconds = 15, .settings = "PLATFORM=cuda TIMEOUT=1h SDMA_THRESHOLD=0"},
			fault_with_a_put_queued);
	}
}

TEST_MAIN(cmocka_unit_test(no_abort_waits_for_a_gpu_that_has_faulted),
	  cmocka_unit_test(a_driver_that_shuts_down_at_exit_fails_no_peer),
	  cmocka_unit_test(a_launch_that_was_refused_is_made_again),
	  cmocka_unit_test(a_full_gpu_delivers_and_warns_once), cmocka_unit_test(a_blocked_launch_holds_up_no_pump),
	  cmocka_unit_test(a_blocked_read_holds_up_no_other_proxy_engine))
