/* The hang report that comes by itself. */
#include <stdlib.h>
#include <unistd.h>

#include "devicelib/common/descriptor.h"
#include "include/anvil/device.h"
#include "plugin/diag/hang.h"
#include "plugin/engine/proxy/state.h"
#include "plugin/util/system.h"
#include "stalls.h"
#include "tests/support/stock.h"

#define HEADLINE "hang report: a kernel has made no progress"

static void add(const struct anvil_dev_context *dev, uint32_t signal, uint64_t operand)
{
	CHECK_OK(anvil_dev_signal(dev, ANVIL_THREAD, anvil_dev_rank(dev), anvil_signal_add(signal, operand)));
}

static void a_long_wait_is_reported_and_is_no_error_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 3, false);
	const struct anvil_dev_context *dev = anvil_context_device(fixture.context, 2);
	struct waiter waiters[] = {{FOR_SIGNAL, dev, 5, .goal = 3},
				   {FOR_COUNTER, dev, 1, .goal = 1},
				   {FOR_WORD, dev, 64, 9, .window = fixture.window.dev}};
	add(dev, 5, 2);
	add(fixture.dev, 4, 1);
	CHECK_OK(anvil_dev_signal(dev, ANVIL_THREAD, 0, anvil_signal_at(fixture.window.dev, 64, 7)));
	for (int i = 0; i < 3; i++)
		waiter_start(&waiters[i]);
	CHECK_EVENTUALLY(recorded_waits(fixture.context, 2) == 3);
	shorten_timeout(fixture.comm);
	CHECK_EVENTUALLY(test_warning_count("rank 0: context 0: signal 4 is 1"));
	CHECK_WARNED("rank 0: context 2 waits for signal 5 to reach 3; it is 2 (no change for 0.");
	CHECK_WARNED("context 2 waits for counter 1 to reach 1; it is 0");
	CHECK_WARNED("context 2 waits for the signal at offset 64 of window 1 to reach 9; it is 7");
	CHECK_EVENTUALLY(test_warning_count(HEADLINE " for 0.4 s"));
	CHECK_EQ(test_warning_count(HEADLINE " for 0.1 s"), 1);
	CHECK_EQ(test_warning_count(HEADLINE " for 0.2 s"), 1);

	CHECK_OK(anvil_dev_signal(dev, ANVIL_THREAD, 0, anvil_counted(anvil_signal_inc(5), 1)));
	CHECK_OK(anvil_dev_signal(dev, ANVIL_THREAD, 0, anvil_signal_at(fixture.window.dev, 64, 2)));
	for (int i = 0; i < 3; i++)
		CHECK_OK(waiter_join(&waiters[i]));
	CHECK_EQ(recorded_waits(fixture.context, 2), 0);
	CHECK_API(anvil_comm_error(fixture.comm));
	test_fixture_destroy(&fixture);
}
JOB_TEST(a_long_wait_is_reported_and_is_no_error, .settings = PATIENT)

/* Looks as the monitor does, with 40 of the timeout's 60 minutes before each. Returns how many ask for a report. */
static int reports_in(const struct test_fixture *fixture, int looks)
{
	int reports = 0;
	pthread_mutex_lock(&fixture->comm->lock);
	while (looks--)
		reports += anvil_hang_watch(&fixture->context->group, 2400 * ANVIL_SECOND) != 0;
	pthread_mutex_unlock(&fixture->comm->lock);
	return reports;
}

static void start_recorded(const struct test_fixture *fixture, struct waiter *waiter)
{
	waiter_start(waiter);
	CHECK_EVENTUALLY(recorded_waits(fixture->context, 0) == 1);
}

static void a_stall_is_reported_ever_more_rarely_and_progress_never_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 1, false);
	/* These all look alike: the same signal, the same goal and the same value. */
	struct waiter waiter = {FOR_SIGNAL, fixture.dev, 0, .goal = 1};
	for (int i = 0; i < 4; i++) {
		start_recorded(&fixture, &waiter);
		CHECK_EQ(reports_in(&fixture, 1), 0);
		add(fixture.dev, 0, 1);
		CHECK_OK(waiter_join(&waiter));
		CHECK_OK(anvil_dev_signal_reset(fixture.dev, 0));
	}
	waiter.goal = 100;
	start_recorded(&fixture, &waiter);
	for (int i = 0; i < 4; i++) {
		add(fixture.dev, 0, 1);
		CHECK_EQ(reports_in(&fixture, 1), 0);
	}
	/* After 1, 2, 4 and 7 looks; then after 13. */
	CHECK_EQ(reports_in(&fixture, 10), 4);
	CHECK_EQ(reports_in(&fixture, 10), 1);
	add(fixture.dev, 0, 1);
	CHECK_EQ(reports_in(&fixture, 10), 4);
	add(fixture.dev, 0, 95);
	CHECK_OK(waiter_join(&waiter));

	CHECK_EQ(anvil_dev_signal_wait_for(fixture.dev, ANVIL_THREAD, 1, 1, ANVIL_MS), ANVIL_DEV_TIMED_OUT);
	CHECK_EQ(recorded_waits(fixture.context, 0), 0);
	CHECK_EQ(reports_in(&fixture, 10), 0);
	test_fixture_destroy(&fixture);
}
JOB_TEST(a_stall_is_reported_ever_more_rarely_and_progress_never, .settings = PATIENT)

/* As a lane does that then stands still, with the others of its wave. */
static void leave_record(const struct anvil_dev_context *dev, uint64_t cell, uint64_t goal)
{
	uint32_t spins = 0;
	anvil_record_wait(dev, cell, goal, &spins);
}

static void lanes_that_are_done_make_room_for_one_that_waits_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 1, false);
	for (uint32_t i = 0; i < ANVIL_WAIT_RECORDS; i++)
		leave_record(fixture.dev, (uint64_t)&fixture.dev->signals[i], 1);
	struct waiter waiter = {FOR_SIGNAL, fixture.dev, 15, .goal = 1};
	waiter_start(&waiter);
	CHECK_EQ(count_of(status_showing("context 0 may wait for more"), " waits for "), ANVIL_WAIT_RECORDS);
	for (uint32_t i = 0; i < ANVIL_WAIT_RECORDS; i++)
		add(fixture.dev, i, 1);
	reports_in(&fixture, 1);
	CHECK_EQ(count_of(status_showing("waits for signal 15 to reach 1; it is 0"), " waits for "), 1);
	add(fixture.dev, 15, 1);
	CHECK_OK(waiter_join(&waiter));
	test_fixture_destroy(&fixture);
}
JOB_TEST(lanes_that_are_done_make_room_for_one_that_waits, .settings = PATIENT)

static void a_crowd_of_waiters_leaves_no_record_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 1, false);
	struct waiter crowd[24];
	for (uint32_t i = 0; i < ANVIL_COUNT_OF(crowd); i++) {
		crowd[i] = (struct waiter){FOR_SIGNAL, fixture.dev, i % 12, .goal = 1 + i / 12};
		waiter_start(&crowd[i]);
	}
	CHECK_EVENTUALLY(recorded_waits(fixture.context, 0) == ANVIL_WAIT_RECORDS);
	for (uint32_t i = 0; i < ANVIL_COUNT_OF(crowd); i++) {
		/* It shared a record with one that has gone, or had none. */
		if (i + 1 == ANVIL_COUNT_OF(crowd))
			CHECK_EQ(count_of(status_showing("waits for signal 11 to reach 2; it is 1"), " waits for "), 1);
		add(fixture.dev, i % 12, 1);
		CHECK_OK(waiter_join(&crowd[i]));
	}
	CHECK_EQ(recorded_waits(fixture.context, 0), 0);
	test_fixture_destroy(&fixture);
}
JOB_TEST(a_crowd_of_waiters_leaves_no_record, .settings = PATIENT)

static void a_thousand_contexts_make_a_short_report_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, ANVIL_MAX_CONTEXTS, false);
	for (int i = 0; i < ANVIL_MAX_CONTEXTS; i++) {
		const struct anvil_dev_context *dev = anvil_context_device(fixture.context, i);
		for (uint32_t signal = 0; signal < 16; signal++)
			add(dev, signal, 1);
		/* No memory is at the first of these addresses. */
		if (i >= 900)
			leave_record(dev, i == 900 ? 8 : (uint64_t)dev->signals, 2);
	}
	shorten_timeout(fixture.comm);
	CHECK_EVENTUALLY(test_warning_count("not shown: 1016 of 1024 contexts with signals or counters"));
	CHECK_WARNED("not shown: 116 of 124 waits");
	CHECK_WARNED("context 900 waits for the word at 0x8 to reach 2; it is in no window");
	CHECK_WARNED("context 901: signal 0 is 1, signal 1 is 1");
	CHECK_WARNED("signal 7 is 1, 8 more signals are not zero");
	CHECK_EQ(test_warning_count(""), 1 + 8 + 8 + 2);
	test_fixture_destroy(&fixture);
}
JOB_TEST(a_thousand_contexts_make_a_short_report, .settings = PATIENT)

static void a_stalled_ring_is_shown_with_its_oldest_packet_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 3, false);
	struct waiter waiter = {.kind = IN_FLUSH, .dev = anvil_context_device(fixture.context, 1)};
	CHECK_OK(anvil_dev_put(waiter.dev, ANVIL_THREAD, 0, fixture.window.dev, 512, fixture.window.dev, 8, 100,
			       anvil_signal_inc(3)));
	waiter_start(&waiter);
	CHECK_EVENTUALLY(recorded_waits(fixture.context, 1));
	shorten_timeout(fixture.comm);
	CHECK(waiter_join(&waiter));
	CHECK_EQ(anvil_comm_error(fixture.comm), -ETIMEDOUT);
	CHECK_EQ(test_warning_count("context 1 waits in a flush for its work to rank 0"), 1);
	CHECK_EQ(test_warning_count(
			 "copy ring to rank 0, channel 0: 2 packets posted, 0 done; unfinished work of context 1"),
		 1);
	CHECK_WARNED("oldest: copy 100 bytes from offset 8 of window 1 to offset 512 of window 1");
	CHECK_EQ(test_warning_count(HEADLINE), 0);
	CHECK_CONTAINS(status_showing("process"), "the communicator has failed: rank 0: the copy ring to rank 0");
	anvil_comm_destroy(fixture.comm);
}
JOB_TEST(a_stalled_ring_is_shown_with_its_oldest_packet, .settings = STALLED_ENGINE)

static void a_silent_peer_is_shown_with_the_oldest_operation_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 2, true);
	struct waiter waiter = {FOR_COUNTER, anvil_context_device(fixture.context, 1), 1, .goal = 1};
	if (self->rank)
		anvil_proxy_lock(fixture.comm->proxy);
	test_barrier(self);
	if (!self->rank) {
		CHECK_OK(anvil_dev_put(waiter.dev, ANVIL_THREAD, 1, fixture.window.dev, 512, fixture.window.dev, 8, 100,
				       anvil_counted(anvil_signal_add(3, 5), 1)));
		waiter_start(&waiter);
		status_showing("context 1 waits for counter 1");
		status_showing("stream to rank 1");
		shorten_timeout(fixture.comm);
		CHECK_EQ(waiter_join(&waiter), ANVIL_DEV_ABORTED);
		CHECK_WARNED("context 1 waits for counter 1 to reach 1; it is 0");
		CHECK_WARNED("descriptor ring to rank 1, context 1: 1 posted, 0 complete");
		CHECK_WARNED("oldest: put 100 bytes from offset 8 of window 1 to offset 512 of window 1, then add 5 to "
			     "signal 3, then add 1 to counter 1");
	}
	test_barrier(self);
	if (self->rank)
		anvil_proxy_unlock(fixture.comm->proxy);
	test_barrier(self);
	anvil_context_destroy(fixture.context);
	test_window_destroy(fixture.comm, &fixture.window);
	anvil_comm_destroy(fixture.comm);
}
JOB_TEST(a_silent_peer_is_shown_with_the_oldest_operation, 2, 1, .settings = PATIENT)

static void a_ticket_without_its_descriptor_is_reported_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 1, false);
	__atomic_fetch_add(fixture.dev->descriptors.produced, 1, __ATOMIC_RELAXED);
	shorten_timeout(fixture.comm);
	CHECK_EVENTUALLY(test_warning_count("descriptor ring to rank 0, context 0: 1 posted, 0 complete"));
	CHECK_EQ(test_warning_count(HEADLINE " for 0.2 s"), 1);
	CHECK_API(anvil_comm_error(fixture.comm));
	test_fixture_destroy(&fixture);
}
JOB_TEST(a_ticket_without_its_descriptor_is_reported, .settings = PATIENT)

static void a_request_that_the_device_leaves_fails_its_set_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 1, false);
	struct anvil_context *context;
	CHECK_API(anvil_context_open(
		fixture.comm, 0, &(struct anvil_context_config){.signals = 4, .counters = 2},
		(struct anvil_view_format){ANVIL_VIEW_GDAKI, ANVIL_GDAKI_VIEW_SIZE_2, .rank_stride = 1}, &context));
	struct anvil_context_group *group = &context->group;
	anvil_queue_pairs_stop(&group->queue_pairs);
	struct anvil_action action = anvil_counted(anvil_signal_add(3, 7), 1);
	stock_gdaki_post((const void *)group->table.address, 0,
			 stock_request(fixture.window.dev, ANVIL_VERB_PUT, 8, 512, 100, action), 0);
	CHECK_CONTAINS(status_showing("queue pair to rank 0, context 0: 2 posted, 0 complete"),
		       "counters' queue pair to rank 0, context 0: 2 posted, 0 complete");

	char folder[] = "/tmp/anvil-dumps-XXXXXX";
	CHECK(mkdtemp(folder));
	tool(0, "status --dump %s %d", folder, getpid());
	const char *decoded = tool(0, "decode %s/*; rm -r %s", folder, folder);
	CHECK_CONTAINS(decoded, "0  waiting  put 100 bytes from offset 8 of window 1 to offset 512 of window 1\n");
	CHECK_CONTAINS(decoded, "1  waiting  add 7 to signal 3\n");
	CHECK_CONTAINS(decoded, "1  waiting  add 1 to counter 1\n");

	pthread_mutex_lock(&fixture.comm->lock);
	for (int i = 0; i < 3; i++) {
		CHECK_EQ(test_warning_count(""), 0);
		CHECK(!anvil_hang_watch(group, 2400 * ANVIL_SECOND));
	}
	pthread_mutex_unlock(&fixture.comm->lock);
	CHECK_EQ(anvil_context_error(context), -ETIMEDOUT);
	CHECK(test_last_warning_has("context 0: the queue pair to rank 0 made no progress for 3600 s"));
	CHECK_WARNED("oldest: put 100 bytes from offset 8 of window 1 to offset 512 of window 1");
	anvil_comm_destroy(fixture.comm);
}
JOB_TEST(a_request_that_the_device_leaves_fails_its_set, .settings = PATIENT)

static void *fill_the_ring(void *argument)
{
	const struct test_fixture *fixture = argument;
	while (!anvil_dev_put(fixture->dev, ANVIL_THREAD, 0, fixture->window.dev, 512, fixture->window.dev, 8, 100,
			      anvil_no_action()))
		continue;
	return NULL;
}

/* The ring's own timeout is an hour. */
static void an_abort_ends_a_wait_for_room_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 1, false);
	const struct anvil_ring *ring = fixture.dev->queues;
	pthread_t thread;
	CHECK_OK(pthread_create(&thread, NULL, fill_the_ring, &fixture));
	CHECK_EVENTUALLY(anvil_load64(&ring->control->reserved) >= ring->size);
	anvil_comm_abort(fixture.comm);
	CHECK_EVENTUALLY(anvil_load32(&ring->control->failed));
	CHECK_OK(pthread_join(thread, NULL));
	anvil_comm_destroy(fixture.comm);
}
JOB_TEST(an_abort_ends_a_wait_for_room, .settings = STALLED_ENGINE)

TEST_MAIN(cmocka_unit_test(an_abort_ends_a_wait_for_room), cmocka_unit_test(a_long_wait_is_reported_and_is_no_error),
	  cmocka_unit_test(a_stall_is_reported_ever_more_rarely_and_progress_never),
	  cmocka_unit_test(lanes_that_are_done_make_room_for_one_that_waits),
	  cmocka_unit_test(a_crowd_of_waiters_leaves_no_record),
	  cmocka_unit_test(a_thousand_contexts_make_a_short_report),
	  cmocka_unit_test(a_stalled_ring_is_shown_with_its_oldest_packet),
	  cmocka_unit_test(a_silent_peer_is_shown_with_the_oldest_operation),
	  cmocka_unit_test(a_ticket_without_its_descriptor_is_reported),
	  cmocka_unit_test(a_request_that_the_device_leaves_fails_its_set))
