/* Checking mode in the proxy engine. Where a test needs a put to be held, it gives the engine an hour's timeout. */
#include <stdio.h>

#include "include/anvil/device.h"
#include "plugin/engine/proxy/flow.h"
#include "tests/support/fixture.h"
#include "tests/support/random.h"
#include "tests/support/stock.h"
#include "tests/unit/proxy/client.h"

#define HOUR (3600 * ANVIL_SECOND)
#define SOURCE 40
#define LONG_BYTES ((size_t)3 << 19)
#define TARGET (SOURCE + LONG_BYTES)
#define WINDOW_BYTES (TARGET + LONG_BYTES)

static void set_max_hold(struct anvil_proxy *proxy, struct anvil_hold_budget *budget, uint64_t max_hold)
{
	anvil_proxy_lock(proxy);
	*budget = anvil_hold_budget_of(max_hold);
	anvil_proxy_unlock(proxy);
}

static bool is_held(struct anvil_proxy *proxy, const struct anvil_proxy_request *request)
{
	anvil_proxy_lock(proxy);
	bool held = request->debug.phase == ANVIL_PHASE_HELD;
	anvil_proxy_unlock(proxy);
	return held;
}

static struct anvil_proxy_op put_and_signal(const struct test_window *window, int peer, size_t bytes)
{
	return (struct anvil_proxy_op){.verb = ANVIL_VERB_PUT,
				       .peer = peer,
				       .local = client_place(window, SOURCE),
				       .remote = client_place(window, TARGET),
				       .bytes = bytes,
				       .signal = client_place(window, 0),
				       .operand = 1};
}

/* Flips one bit, counted from the source's start, while a put of a client of its own is held. Returns its result. */
static int put_and_flip(struct test_fixture *fixture, const struct test_window *window, size_t bytes, ptrdiff_t flipped)
{
	struct anvil_proxy *proxy = fixture->comm->proxy;
	struct test_client *own = client_create(fixture->comm);
	set_max_hold(proxy, &proxy->debug.short_holds, HOUR);
	struct anvil_proxy_request *request = client_post(own, put_and_signal(window, 1, bytes));
	CHECK_EVENTUALLY(is_held(proxy, request));
	window->bytes[SOURCE + flipped] ^= 0x80;
	set_max_hold(proxy, &proxy->debug.short_holds, 0);
	int err = client_finish(request);
	client_destroy(own);
	return err;
}

static void change_sources(struct test_rank *self)
{
	static const size_t sizes[] = {1, 77, ANVIL_SAMPLE_BYTES, ANVIL_SAMPLE_BYTES + 1, LONG_BYTES - 1};
	struct test_fixture fixture = client_fixture(self);
	for (enum memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
		struct test_window window = client_window(fixture.comm, WINDOW_BYTES, kind);
		test_barrier(self);
		for (size_t i = 0; i < ANVIL_COUNT_OF(sizes) && !self->rank; i++) {
			ptrdiff_t size = (ptrdiff_t)sizes[i];
			char words[128];
			snprintf(words, sizeof(words), "%td bytes at offset %d of window %d", size, SOURCE, kind + 1);
			CHECK_EQ(put_and_flip(&fixture, &window, sizes[i], i % 2 ? 0 : size - 1), -EINVAL);
			CHECK_CONTAINS(anvil_last_error(), "rank 0, context 0, peer 1");
			CHECK_CONTAINS(anvil_last_error(), words);
			CHECK_OK(put_and_flip(&fixture, &window, sizes[i], i % 2 ? -1 : size));
		}
		test_barrier(self);
		CHECK_EQ(client_cell(&window, 0), self->rank ? ANVIL_COUNT_OF(sizes) : 0);
		test_window_destroy(fixture.comm, &window);
	}
	client_fixture_close(&fixture);
}

TEST(a_changed_source_is_named_and_its_neighbours_may_change)
{
	test_run_ranks((struct test_job){2, .settings = "CHECK=1"}, change_sources);
}

TEST(every_byte_of_a_large_source_is_sampled_in_time)
{
	enum {
		BYTES = 1 << 18,
		RUNS = 16,
	};
	static uint8_t seen[BYTES];
	for (uint64_t salt = 0; salt < 400; salt++) {
		struct anvil_sample sample = anvil_sample_choose(BYTES, RUNS, salt);
		for (uint32_t run = 0; run < sample.runs; run++) {
			CHECK(anvil_sample_offset(&sample, run) + sample.run_bytes <= BYTES);
			memset(seen + anvil_sample_offset(&sample, run), 1, sample.run_bytes);
		}
	}
	CHECK_FILLED(seen, 1, BYTES);
}

static unsigned looks_in_a_flood(bool by_cpu, uint64_t now, uint64_t *booked_to)
{
	struct anvil_window_state registered = {.reach = {.cpu = by_cpu, .engine = true}};
	unsigned looks = 0;
	for (unsigned put = 0; put < 1000; put++)
		looks += anvil_checksum_is_due((struct anvil_proxy_place){.window = &registered}, now, booked_to);
	return looks;
}

TEST(only_looks_through_the_ring_are_rationed)
{
	uint64_t booked_to = 0;
	CHECK_EQ(looks_in_a_flood(false, HOUR, &booked_to), ANVIL_RING_CHECKSUM_BURST);
	CHECK_EQ(looks_in_a_flood(true, HOUR, &booked_to), 1000);
	CHECK_EQ(looks_in_a_flood(false, HOUR + 3 * ANVIL_RING_CHECKSUM_SPACING, &booked_to), 3);
	CHECK_EQ(looks_in_a_flood(false, 2 * HOUR, &booked_to), ANVIL_RING_CHECKSUM_BURST);
}

/* Neither rank tests its put before it writes the source again: the peer's answer is its leave. */
static void reuse_after_answers(struct test_rank *self)
{
	struct test_fixture fixture = client_fixture(self);
	for (enum memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
		struct test_window window = client_window(fixture.comm, WINDOW_BYTES, kind);
		struct anvil_proxy_request *last = NULL;
		test_barrier(self);
		for (uint64_t turn = 1; turn <= 6; turn++) {
			size_t bytes = turn % 3 ? 100 : LONG_BYTES;
			CHECK_EVENTUALLY(client_cell(&window, 0) == turn - !self->rank);
			memset(window.bytes + SOURCE, (int)turn, bytes);
			if (last)
				CHECK_API(client_finish(last));
			last = client_post(fixture.client, put_and_signal(&window, !self->rank, bytes));
		}
		CHECK_API(client_finish(last));
		test_barrier(self);
		CHECK_FILLED(window.bytes + TARGET, 6, LONG_BYTES);
		test_window_destroy(fixture.comm, &window);
	}
	client_fixture_close(&fixture);
}

TEST(a_source_may_be_reused_once_the_peer_has_answered)
{
	test_run_ranks((struct test_job){2, .settings = "CHECK=1"}, reuse_after_answers);
}

static void hold_until_a_wait(struct test_rank *self)
{
	struct test_fixture fixture =
		test_fixture_create(self, (struct test_fixture_config){128, .signals = 1, .queue_depth = 2});
	const struct anvil_dev_context *context = fixture.dev;
	const struct anvil_dev_window *window = fixture.window.dev;
	set_max_hold(fixture.comm->proxy, &fixture.comm->proxy->debug.long_holds, HOUR);
	/* A wait for a signal, a flush and a full ring each end a hold. */
	CHECK_OK(anvil_dev_put(context, ANVIL_THREAD, 0, window, 64, window, 8, 16, anvil_signal_inc(0)));
	CHECK_OK(anvil_dev_signal_wait(context, ANVIL_THREAD, 0, 1));
	for (int i = 0; i < 5; i++)
		CHECK_OK(anvil_dev_put(context, ANVIL_THREAD, 0, window, 64, window, 8, 16, anvil_no_action()));
	CHECK_OK(anvil_dev_flush(context, ANVIL_THREAD));

	CHECK_OK(anvil_dev_put(context, ANVIL_THREAD, 0, window, 64, window, 8, 16, anvil_signal_inc(0)));
	test_sleep_us(20000);
	fixture.window.bytes[20] = 1;
	CHECK(anvil_dev_flush(context, ANVIL_THREAD));
	CHECK_EQ(anvil_context_error(fixture.context), -EINVAL);
	CHECK_CONTAINS(anvil_last_error(), "16 bytes at offset 8 of window 1");
	CHECK_EQ(anvil_dev_signal_read(context, 0), 1);
	CHECK_FILLED(fixture.window.bytes + 64, 0, 16);
	test_fixture_destroy(&fixture);
}

TEST(a_kernels_put_is_held_until_it_waits)
{
	test_run_ranks((struct test_job){.settings = "CHECK=1 SDMA_THRESHOLD=0 FIRST_INDEX=0xFFFFFFFD"},
		       hold_until_a_wait);
}

static void use_a_stale_window(struct test_rank *self)
{
	struct test_fixture fixture = client_fixture(self);
	struct test_window window = client_window(fixture.comm, WINDOW_BYTES, SHARED_DEVICE);
	struct test_window stale = client_window(fixture.comm, 4096, PLAIN_HOST);
	struct anvil_context *context;
	CHECK_API(anvil_context_create(
		fixture.comm, &(struct anvil_context_config){.size = sizeof(struct anvil_context_config)}, &context));
	struct anvil_proxy_op op = put_and_signal(&window, !self->rank, 8);
	op.remote = client_place(&stale, 24);
	struct anvil_request request = {ANVIL_VERB_PUT, stale.dev, window.dev, 32, 0, 8, 0, anvil_no_action()};
	if (self->rank)
		test_window_destroy(fixture.comm, &stale);
	test_barrier(self);

	if (self->rank) {
		struct anvil_proxy_request *refused;
		CHECK_EQ(anvil_proxy_post(fixture.client->proxy, &op, &refused), -EINVAL);
		CHECK_WARNED("rank 1, peer 0: the host asked for 8 bytes at offset 24 of window 2, "
			     "which was deregistered");
		stock_post(&anvil_context_device(context, 0)->descriptors, 0, stock_descriptor(2, request));
		CHECK_EVENTUALLY(anvil_context_error(context));
		CHECK_WARNED("rank 1, context 0, peer 0: a kernel asked for 8 bytes at offset 32 of window 2, "
			     "which was deregistered");
	} else {
		CHECK_API(client_finish(client_post(fixture.client, op)));
		CHECK_WARNED("rank 1: dropped a put from rank 0 to offset 24 of window 2, which was deregistered here");
		test_window_destroy(fixture.comm, &stale);
	}
	test_barrier(self);
	test_window_destroy(fixture.comm, &window);
	client_fixture_close(&fixture);
}

TEST(a_deregistered_window_is_named_to_the_host_to_stock_kernels_and_at_the_target)
{
	test_run_ranks((struct test_job){2, .settings = "CHECK=1"}, use_a_stale_window);
}

TEST_MAIN(cmocka_unit_test(a_changed_source_is_named_and_its_neighbours_may_change),
	  cmocka_unit_test(every_byte_of_a_large_source_is_sampled_in_time),
	  cmocka_unit_test(only_looks_through_the_ring_are_rationed),
	  cmocka_unit_test(a_source_may_be_reused_once_the_peer_has_answered),
	  cmocka_unit_test(a_kernels_put_is_held_until_it_waits),
	  cmocka_unit_test(a_deregistered_window_is_named_to_the_host_to_stock_kernels_and_at_the_target))
