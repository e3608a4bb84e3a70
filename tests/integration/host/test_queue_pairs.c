/* GDAKI's queue pairs, through the GIN table. Ranks in one process have the engine serve them; others the proxy engine.
 */
#include <errno.h>

#include "devicelib/common/work_request.h"
#include "plugin/util/system.h"
#include "tests/support/fixture.h"
#include "tests/support/stock.h"

#define WINDOW 8192

#define ON_BOTH_ROUTES(name, nranks, text)                                                          \
	TEST(name)                                                                                  \
	{                                                                                           \
		test_run_ranks((struct test_job){nranks, nranks, .settings = (text)}, name##_body); \
		test_run_ranks((struct test_job){nranks, 1, .settings = (text)}, name##_body);      \
	}

/* The first half of the window holds 0xA0 + the rank. */
static struct test_fixture set_up(struct test_rank *self, struct test_fixture_config config)
{
	config.window_bytes = WINDOW;
	config.signals = 2;
	config.gdaki = true;
	struct test_fixture fixture = test_fixture_create(self, config);
	memset(fixture.window.bytes, 0xA0 + self->rank, WINDOW / 2);
	test_barrier(self);
	return fixture;
}

static struct anvil_request put_of(const struct test_fixture *fixture, uint64_t bytes, struct anvil_action action)
{
	return stock_request(fixture->window.dev, ANVIL_VERB_PUT, 0, WINDOW / 2, bytes, action);
}

static void check_fails(const struct test_fixture *fixture, const char *words)
{
	CHECK_EVENTUALLY(anvil_context_error(fixture->context));
	CHECK_REFUSED(anvil_context_error(fixture->context), -EINVAL, words);
}

static void check_untouched(const struct test_fixture *fixture)
{
	test_barrier(fixture->self);
	CHECK_FILLED(fixture->window.bytes + WINDOW / 2, 0, WINDOW / 2);
	CHECK_FILLED(fixture->dev->signals, 0, 2 * sizeof(uint64_t));
}

static void a_bad_opcode_or_key_is_named_body(struct test_rank *self)
{
	static const char *const words[] = {"opcode 0x0a", "key 0x00001234", "key 0xa7430000"};
	for (int n = 0; n < 3; n++) {
		struct test_fixture fixture = set_up(self, (struct test_fixture_config){0});
		struct anvil_request put = put_of(&fixture, 8, anvil_signal_inc(0));
		struct stock_wqe bad = n == 0	? stock_bare_wqe(0x0A)
				       : n == 2 ? stock_add_wqe(ANVIL_KEY_COUNTERS, 0, 1)
						: stock_data_wqe(&put, 1, 0);
		if (n == 1)
			stock_field(&bad, 24, &(uint32_t){0x1234}, 4);
		if (!self->rank) {
			stock_post_requests(&fixture.gdaki->queue_pairs[1], &bad, 1, 0);
			/* More than the queue holds. */
			for (int i = 0; i < 600; i++)
				stock_gdaki_post(fixture.gdaki, 1, put, 0);
			stock_gdaki_flush(fixture.gdaki, 1);
			check_fails(&fixture, words[n]);
		}
		check_untouched(&fixture);
		test_fixture_destroy(&fixture);
	}
}
ON_BOTH_ROUTES(a_bad_opcode_or_key_is_named, 2, NULL)

static void only_the_peers_asked_for_have_queues_body(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self, (struct test_fixture_config){.contexts = 2, .rank_stride = 2});
	const struct anvil_gdaki_view *view = &fixture.gdaki[1];
	int partner = (self->rank + 2) % 4;
	for (int peer = 0; peer < 4; peer++) {
		CHECK_EQ(view->queue_pairs[peer].depth > 1, peer % 2 == self->rank % 2);
		stock_gdaki_flush(view, peer);
	}
	stock_gdaki_post(view, partner, put_of(&fixture, 64, anvil_signal_inc(1)), 0);
	CHECK_OK(anvil_dev_signal_wait(anvil_context_device(fixture.context, 1), ANVIL_THREAD, 1, 1));
	stock_gdaki_flush(view, partner);
	test_barrier(self);
	for (int i = 0; i < 3 && !self->rank; i++) {
		stock_gdaki_post(view, 3, put_of(&fixture, 128, anvil_signal_inc(1)), 0);
		stock_gdaki_flush(view, 3);
		check_fails(&fixture,
			    "context 1, peer 3: a kernel asked for rank 3, but only ranks a multiple of 2 apart");
	}
	test_barrier(self);
	CHECK_FILLED(fixture.window.bytes + WINDOW / 2, 0xA0 + partner, 64);
	CHECK_FILLED(fixture.window.bytes + WINDOW / 2 + 64, 0, 64);
	test_fixture_destroy(&fixture);
}
ON_BOTH_ROUTES(only_the_peers_asked_for_have_queues, 4, NULL)

static void a_counter_that_is_not_there_is_named_body(struct test_rank *self)
{
	for (int counters = 0; counters <= 2; counters += 2) {
		struct test_fixture fixture = set_up(self, (struct test_fixture_config){.counters = counters});
		if (!self->rank) {
			stock_gdaki_post(fixture.gdaki, 1, put_of(&fixture, 0, anvil_counted(anvil_no_action(), 2)), 0);
			check_fails(&fixture, counters ? "counter 2, but the context has 2 counters"
						       : "a counter, but the context has 0 counters");
		}
		test_fixture_destroy(&fixture);
	}
}
ON_BOTH_ROUTES(a_counter_that_is_not_there_is_named, 2, NULL)

static void a_queue_has_its_depth_and_teardown_drains_it_body(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self, (struct test_fixture_config){.queue_depth = 1000});
	CHECK_EQ(fixture.gdaki->queue_pairs->depth, 1024);
	for (int i = 0; i < 500; i++)
		stock_gdaki_post(fixture.gdaki, !self->rank, put_of(&fixture, 8, anvil_signal_inc(0)),
				 STOCK_SKIP_CREDIT);
	stock_gdaki_flush(fixture.gdaki, !self->rank);
	CHECK_OK(anvil_dev_signal_wait(fixture.dev, ANVIL_THREAD, 0, 500));
	test_barrier(self);
	if (!self->rank) {
		stock_gdaki_post(fixture.gdaki, 1, put_of(&fixture, WINDOW / 2, anvil_no_action()), 0);
		anvil_context_destroy(fixture.context);
		fixture.context = NULL;
	}
	test_barrier(self);
	CHECK_FILLED(fixture.window.bytes + WINDOW / 2, 0xA0 + !self->rank, self->rank ? WINDOW / 2 : 8);
	test_fixture_destroy(&fixture);
}
ON_BOTH_ROUTES(a_queue_has_its_depth_and_teardown_drains_it, 2, NULL)

/* As with a kernel that shares by block: its stores to the source may be under way for as long as the doorbell is. */
static void a_late_doorbell_is_waited_for_body(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self, (struct test_fixture_config){0});
	struct anvil_qp *qp = &fixture.gdaki->queue_pairs[!self->rank];
	struct anvil_request put = put_of(&fixture, 64, anvil_no_action());
	struct stock_wqe request = stock_data_wqe(&put, !self->rank, 0);
	uint64_t index = anvil_fetch_add64(&qp->reserved, 1);
	stock_write_requests(qp, index, &request, 1);
	anvil_store64(&qp->ready, index + 1);
	test_sleep_us(100000);
	memset(fixture.window.bytes, 0x5A, 64);
	stock_raise(qp->doorbell, index + 1);
	stock_gdaki_flush(fixture.gdaki, !self->rank);
	test_barrier(self);
	CHECK_FILLED(fixture.window.bytes + WINDOW / 2, 0x5A, 64);
	test_fixture_destroy(&fixture);
}
ON_BOTH_ROUTES(a_late_doorbell_is_waited_for, 2, NULL)

static void an_overrun_is_named_and_strands_no_flush_body(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self, (struct test_fixture_config){.queue_depth = 256});
	struct stock_wqe adds[300];
	for (size_t i = 0; i < ANVIL_COUNT_OF(adds); i++)
		adds[i] = stock_add_wqe(ANVIL_KEY_SIGNALS, 0, 1);
	if (!self->rank) {
		stock_post_requests(&fixture.gdaki->queue_pairs[1], adds, ANVIL_COUNT_OF(adds), STOCK_SKIP_CREDIT);
		stock_gdaki_flush(fixture.gdaki, 1);
		check_fails(&fixture, "300 work requests at once in a queue of 256");
	}
	check_untouched(&fixture);
	test_fixture_destroy(&fixture);
}
ON_BOTH_ROUTES(an_overrun_is_named_and_strands_no_flush, 2, NULL)

/* Some of the values are what a free slot holds in their place. */
static void words_that_reach_the_cpu_late_are_waited_for_body(struct test_rank *self)
{
	enum {
		PUTS = 300
	};
	struct test_fixture fixture = set_up(self, (struct test_fixture_config){.queue_depth = 256});
	uint64_t poison = ANVIL_WQE_POISON(4) >> 32 | ANVIL_WQE_POISON(5) << 32;
	uint64_t *received = (uint64_t *)(fixture.window.bytes + WINDOW / 2);
	for (uint64_t i = 0; i < PUTS; i++) {
		struct anvil_request put =
			put_of(&fixture, 1U << i % 4, anvil_signal_add(0, i % 7 ? i : ANVIL_WQE_POISON(4)));
		put.verb = ANVIL_VERB_PUT_VALUE;
		put.remote_offset += 8 * i;
		put.value = i % 3 ? ~i : poison;
		stock_gdaki_post(fixture.gdaki, !self->rank, put, STOCK_DOORBELL_FIRST);
	}
	stock_gdaki_flush(fixture.gdaki, !self->rank);
	test_barrier(self);
	uint64_t sum = 0;
	for (uint64_t i = 0; i < PUTS; i++) {
		CHECK_EQ(received[i], (i % 3 ? ~i : poison) & UINT64_MAX >> (64 - (8U << i % 4)));
		sum += i % 7 ? i : ANVIL_WQE_POISON(4);
	}
	CHECK_EQ(anvil_dev_signal_read(fixture.dev, 0), sum);
	test_fixture_destroy(&fixture);
}
JOB_TEST(words_that_reach_the_cpu_late_are_waited_for, 2, 1, .settings = "PLATFORM=cpu")

/* What the drop-in header does when it posts. The device library must then keep its own signal behind that. */
static void the_library_follows_the_headers_requests_body(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self, (struct test_fixture_config){0});
	anvil_or64((uint64_t *)fixture.dev->state, (uint64_t)ANVIL_PROXIED_QUEUE_PAIRS << 32);
	stock_gdaki_post(fixture.gdaki, !self->rank, put_of(&fixture, WINDOW / 2, anvil_no_action()), 0);
	CHECK_OK(anvil_dev_signal(fixture.dev, ANVIL_THREAD, !self->rank, anvil_signal_inc(0)));
	CHECK_OK(anvil_dev_signal_wait(fixture.dev, ANVIL_THREAD, 0, 1));
	CHECK_FILLED(fixture.window.bytes + WINDOW / 2, 0xA0 + !self->rank, WINDOW / 2);
	test_fixture_destroy(&fixture);
}
JOB_TEST(the_library_follows_the_headers_requests, 2, 2, .settings = "CPU_DELAY=20ms")

static void checking_names_a_deregistered_window_body(struct test_rank *self)
{
	struct test_fixture fixture = set_up(self, (struct test_fixture_config){0});
	struct test_window gone = test_window_create(fixture.comm, 64, false);
	test_barrier(self);
	test_window_destroy(fixture.comm, &gone);
	stock_gdaki_post(fixture.gdaki, !self->rank,
			 stock_request(gone.dev, ANVIL_VERB_PUT, 0, 8, 8, anvil_signal_inc(0)), 0);
	stock_gdaki_flush(fixture.gdaki, !self->rank);
	check_fails(&fixture, "of window 3, which was deregistered");
	check_untouched(&fixture);
	test_fixture_destroy(&fixture);
}
JOB_TEST(checking_names_a_deregistered_window, 2, 2, .settings = "CHECK=1")

/* More than the queue holds, with every kind of write. Rank 1 has taken its window back, but keeps the memory. */
static void write_late(struct test_rank *self, bool closes)
{
	struct test_fixture fixture = set_up(self, (struct test_fixture_config){.counters = 1, .queue_depth = 256});
	/* The mapping that the pump's lanes keep must not outlast the window. */
	stock_gdaki_post(fixture.gdaki, !self->rank, put_of(&fixture, 8, anvil_no_action()), 0);
	stock_gdaki_flush(fixture.gdaki, !self->rank);
	test_barrier(self);
	memset(fixture.window.bytes + WINDOW / 2, 0, 8);
	if (self->rank && closes) {
		anvil_context_destroy(fixture.context);
		test_window_destroy(fixture.comm, &fixture.window);
		test_host_close(&fixture.host);
	} else if (self->rank) {
		anvil_window_deregister(fixture.window.host);
	}
	test_barrier(self);
	for (uint64_t i = 0; i < 600 && !self->rank; i++) {
		struct anvil_request put = put_of(&fixture, i % 2 ? 8 : 1000, anvil_counted(anvil_signal_inc(0), 0));
		if (i % 4 == 1) {
			put.verb = ANVIL_VERB_PUT_VALUE;
			put.value = i;
		} else if (i % 4 == 3) {
			put.action = anvil_signal_at(fixture.window.dev, WINDOW - 8, 1);
		}
		stock_gdaki_post(fixture.gdaki, 1, put, 0);
	}
	if (!self->rank)
		stock_gdaki_flush(fixture.gdaki, 1);
	test_barrier(self);
	if (self->rank && closes) {
		test_barrier(self);
		return;
	}
	if (self->rank) {
		CHECK_FILLED(fixture.window.bytes + WINDOW / 2, 0, WINDOW / 2);
		CHECK_API(anvil_mem_free(fixture.comm, fixture.window.bytes));
		fixture.window.host = NULL;
	}
	test_fixture_destroy(&fixture);
}

static void writes_to_a_deregistered_window_are_dropped_body(struct test_rank *self)
{
	write_late(self, false);
}
ON_BOTH_ROUTES(writes_to_a_deregistered_window_are_dropped, 2, NULL)

static void writes_to_a_closed_rank_strand_no_flush_body(struct test_rank *self)
{
	write_late(self, true);
}
ON_BOTH_ROUTES(writes_to_a_closed_rank_strand_no_flush, 2, NULL)

/* It races with the copy on purpose. */
__attribute__((no_sanitize("thread"))) static uint8_t peek(const volatile uint8_t *byte)
{
	return *byte;
}

/*
 * The pump has looked the window up, and is amid a long copy, when rank 1 takes its memory back. Only the run over the
 * fake CUDA driver shows that: ranks share the CPU engine, so rank 1's own drain waits for it.
 */
static void reuse_amid_a_request(struct test_rank *self, bool context_fails)
{
	const size_t size = (size_t)64 << 20;
	struct test_fixture fixture =
		test_fixture_create(self, (struct test_fixture_config){.window_bytes = size, .gdaki = true});
	uint8_t *bytes = fixture.window.bytes;
	if (self->rank) {
		CHECK_EVENTUALLY(peek(&bytes[size / 16]));
	} else {
		memset(bytes, 0xA0, size);
		stock_gdaki_post(fixture.gdaki, 1,
				 stock_request(fixture.window.dev, ANVIL_VERB_PUT, 0, 0, size, anvil_no_action()), 0);
	}
	test_barrier(self);
	if (!self->rank && context_fails) {
		CHECK(anvil_dev_put(fixture.dev, ANVIL_THREAD, 1, fixture.window.dev, size, fixture.window.dev, 0, 8,
				    anvil_no_action()));
		CHECK(anvil_context_error(fixture.context));
	}
	test_barrier(self);
	if (self->rank) {
		anvil_window_deregister(fixture.window.host);
		fixture.window.host = NULL;
		bytes[0] = bytes[size - 1] = 0x77;
	} else {
		stock_gdaki_flush(fixture.gdaki, 1);
	}
	test_barrier(self);
	CHECK(!self->rank || (bytes[0] == 0x77 && bytes[size - 1] == 0x77));
	test_fixture_destroy(&fixture);
}

static void a_deregistration_waits_for_a_request_that_has_begun_body(struct test_rank *self)
{
	reuse_amid_a_request(self, false);
	reuse_amid_a_request(self, true);
}
ON_BOTH_ROUTES(a_deregistration_waits_for_a_request_that_has_begun, 2, NULL)

static void too_deep_a_queue_is_refused_body(struct test_rank *self)
{
	struct test_host host = test_host_open(self, GIN_V14, test_logger_of_release(TEST_NCCL, 23203));
	host_check_context_refused(&host, (struct nccl_gin_config_v14){{.queueDepth = 32769}, 2, 1},
				   ncclInvalidArgument);
	CHECK_WARNED("the limit is 0 to 32768");
	test_host_close(&host);
}
JOB_TEST(too_deep_a_queue_is_refused, .nranks = 1)

TEST_MAIN(cmocka_unit_test(a_bad_opcode_or_key_is_named), cmocka_unit_test(only_the_peers_asked_for_have_queues),
	  cmocka_unit_test(a_counter_that_is_not_there_is_named),
	  cmocka_unit_test(a_queue_has_its_depth_and_teardown_drains_it),
	  cmocka_unit_test(a_late_doorbell_is_waited_for), cmocka_unit_test(an_overrun_is_named_and_strands_no_flush),
	  cmocka_unit_test(words_that_reach_the_cpu_late_are_waited_for),
	  cmocka_unit_test(the_library_follows_the_headers_requests),
	  cmocka_unit_test(writes_to_a_deregistered_window_are_dropped),
	  cmocka_unit_test(writes_to_a_closed_rank_strand_no_flush),
	  cmocka_unit_test(a_deregistration_waits_for_a_request_that_has_begun),
	  cmocka_unit_test(checking_names_a_deregistered_window), cmocka_unit_test(too_deep_a_queue_is_refused))
