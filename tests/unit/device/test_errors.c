/* Refused calls, sticky errors, timeouts and aborts. */
#include "anvil/device.h"
#include "call.h"
#include "plugin/util/system.h"

#define SIZE 4096ULL
#define OUT_SERIAL 1
#define IN_SERIAL 2

static void check_untouched(const struct world *world)
{
	for (int i = 0; i < 2; i++) {
		const struct world_rank *rank = &world->rank[i];
		CHECK_FILLED(rank->in, 0, SIZE);
		CHECK_FILLED(rank->signals, 0, sizeof(rank->signals));
		CHECK_FILLED(rank->counters, 0, sizeof(rank->counters));
		CHECK_EQ(*world->rank[0].rings[i].published, 0);
	}
}

/* Checks a refusal and the numbers that the host would print, then clears it. */
static void check_refused(struct world *world, int status, struct anvil_dev_report expected)
{
	struct world_rank *self = &world->rank[0];
	CHECK_EQ(status, expected.error);
	CHECK_EQ(anvil_dev_error(&self->context), expected.error);
	CHECK_EQ(self->report.error, expected.error);
	CHECK_EQ(self->report.peer, expected.peer);
	CHECK_EQ(self->report.offset, expected.offset);
	CHECK_EQ(self->report.limit, expected.limit);
	if (expected.window) {
		CHECK_EQ(self->report.window, expected.window);
		CHECK_EQ(self->report.size, expected.size);
	}
	check_untouched(world);
	self->state.error = self->report.error = 0;
}

#define REFUSED(call, error_, ...) \
	check_refused(world, call, (struct anvil_dev_report){.error = ANVIL_DEV_##error_, __VA_ARGS__})

TEST(bad_transfers_are_named_and_change_nothing)
{
	for (uint32_t threshold = 0; threshold <= 128; threshold += 128) {
		struct world *world = world_create((struct world_config){.threshold = threshold});
		struct world_rank *self = &world->rank[0];
		const struct anvil_dev_context *context = &self->context;
		const struct anvil_dev_window *in = self->in_window, *out = self->out_window;
		const struct anvil_action both = anvil_counted(anvil_signal_inc(0), 0);
		const enum anvil_group me = ANVIL_THREAD;

		REFUSED(WORLD_PUT(self, me, 2, 0, 8, both), BAD_PEER, .peer = 2, .limit = 2);
		REFUSED(WORLD_PUT(self, me, -1, 0, 8, both), BAD_PEER, .peer = -1, .limit = 2);
		REFUSED(anvil_dev_put(context, me, 1, in, SIZE - 7, out, 0, 8, both), BAD_REMOTE_RANGE, 1, IN_SERIAL,
			SIZE - 7, 8, SIZE);
		REFUSED(anvil_dev_put(context, me, 1, in, 0 - 4ULL, out, 0, 8, both), BAD_REMOTE_RANGE, 1, IN_SERIAL,
			0 - 4ULL, 8, SIZE);
		REFUSED(anvil_dev_put(context, me, 1, NULL, 0, out, 0, 8, both), BAD_REMOTE_RANGE, .peer = 1);
		REFUSED(anvil_dev_put(context, me, 1, in, 0, out, SIZE - 7, 8, both), BAD_LOCAL_RANGE, 1, OUT_SERIAL,
			SIZE - 7, 8, SIZE);
		REFUSED(WORLD_PUT(self, me, 1, 8, UINT64_MAX, both), BAD_LOCAL_RANGE, 1, OUT_SERIAL, 8, UINT64_MAX,
			SIZE);
		REFUSED(anvil_dev_get(context, me, 1, in, SIZE, out, 0, 1), BAD_LOCAL_RANGE, 1, IN_SERIAL, SIZE, 1,
			SIZE);
		REFUSED(anvil_dev_get(context, me, 1, in, 0, out, SIZE, 1), BAD_REMOTE_RANGE, 1, OUT_SERIAL, SIZE, 1,
			SIZE);
		for (uint32_t bytes = 0; bytes <= 9; bytes += 9)
			REFUSED(anvil_dev_put_value(context, me, 1, in, 0, 1, bytes, both), BAD_VALUE_SIZE, 1,
				IN_SERIAL, 0, bytes, SIZE);
		REFUSED(WORLD_PUT(self, me, 1, 24, 8, anvil_signal_inc(WORLD_SIGNALS)), BAD_SIGNAL, 1, IN_SERIAL,
			WORLD_SIGNALS, 24, WORLD_SIGNALS);
		REFUSED(WORLD_PUT(self, me, 1, 24, 8, anvil_counted(both, WORLD_COUNTERS)), BAD_COUNTER, 1, IN_SERIAL,
			WORLD_COUNTERS, 24, WORLD_COUNTERS);
		for (uint64_t offset = SIZE - 12; offset <= SIZE; offset += 12)
			REFUSED(WORLD_PUT(self, me, 1, 0, 8, anvil_signal_at(in, offset, 1)), BAD_SIGNAL_ADDRESS, 1,
				IN_SERIAL, offset, 8, SIZE);

		CHECK_OK(WORLD_PUT(self, me, 1, SIZE, 0, anvil_no_action()));
		check_untouched(world);
		world_destroy(world);
	}
}

TEST(a_deregistered_window_is_named)
{
	struct world *world = world_create((struct world_config){.threshold = 64});
	const struct anvil_dev_context *context = &world->rank[0].context;
	const struct anvil_dev_window *in = world->rank[0].in_window, *gone = world->rank[0].out_window;
	const uint64_t serial = OUT_SERIAL | ANVIL_WINDOW_RETIRED;
	const struct anvil_action none = anvil_no_action();
	world_retire(world, world->rank[0].out_window);
	for (uint64_t bytes = 8; bytes <= 128; bytes *= 16) {
		REFUSED(anvil_dev_put(context, ANVIL_THREAD, 1, in, 0, gone, 16, bytes, none), STALE_WINDOW, 1, serial,
			16, bytes);
		REFUSED(anvil_dev_put(context, ANVIL_THREAD, 1, gone, 32, in, 0, bytes, none), STALE_WINDOW, 1, serial,
			32, bytes);
		REFUSED(anvil_dev_get(context, ANVIL_THREAD, 1, in, 0, gone, 48, bytes), STALE_WINDOW, 1, serial, 48,
			bytes);
	}
	REFUSED(anvil_dev_signal(context, ANVIL_THREAD, 1, anvil_signal_at(gone, 64, 1)), STALE_WINDOW, 1, serial, 64,
		8);
	REFUSED(anvil_dev_signal_wait_at(context, ANVIL_THREAD, gone, 80, 1), STALE_WINDOW, -1, serial, 80, 8);
	world_destroy(world);
}

TEST(bad_waits_are_named)
{
	struct world *world = world_create((struct world_config){0});
	const struct anvil_dev_context *context = &world->rank[0].context;
	const struct anvil_dev_window *in = world->rank[0].in_window;
	REFUSED(anvil_dev_signal_wait(context, ANVIL_THREAD, 99, 1), BAD_SIGNAL, .peer = -1, .offset = 99,
		.limit = WORLD_SIGNALS);
	REFUSED(anvil_dev_counter_wait(context, ANVIL_THREAD, 99, 1), BAD_COUNTER, .peer = -1, .offset = 99,
		.limit = WORLD_COUNTERS);
	REFUSED(anvil_dev_signal_wait_at(context, ANVIL_THREAD, in, 4, 1), BAD_SIGNAL_ADDRESS, -1, IN_SERIAL, 4, 8,
		SIZE);
	REFUSED(anvil_dev_signal_reset_at(context, in, SIZE), BAD_SIGNAL_ADDRESS, -1, IN_SERIAL, SIZE, 8, SIZE);
	REFUSED(anvil_dev_barrier(context, ANVIL_THREAD, ANVIL_BARRIERS), BAD_BARRIER, .peer = -1,
		.offset = ANVIL_BARRIERS, .limit = ANVIL_BARRIERS);
	REFUSED(anvil_dev_flush_for(context, ANVIL_THREAD, 2, 0), BAD_PEER, .peer = 2, .limit = 2);
	world_destroy(world);
}

TEST(the_first_error_stays_and_stops_signals)
{
	struct world *world = world_create((struct world_config){.threshold = 128});
	struct world_rank *self = &world->rank[0];
	CHECK_EQ(WORLD_PUT(self, ANVIL_THREAD, 7, 0, 8, anvil_no_action()), ANVIL_DEV_BAD_PEER);
	CHECK_EQ(anvil_dev_counter_reset(&self->context, 99), ANVIL_DEV_BAD_COUNTER);
	CHECK_EQ(call_signal(self), ANVIL_DEV_BAD_PEER);
	CHECK_EQ(anvil_dev_signal(&self->context, ANVIL_THREAD, 1, anvil_weak(anvil_signal_inc(0))),
		 ANVIL_DEV_BAD_PEER);
	CHECK_EQ(WORLD_PUT(self, ANVIL_THREAD, 1, 0, 256, anvil_signal_inc(0)), ANVIL_DEV_BAD_PEER);
	CHECK_EQ(anvil_dev_barrier(&self->context, ANVIL_THREAD, 0), ANVIL_DEV_BAD_PEER);
	REFUSED(call_flush(self), BAD_PEER, .peer = 7, .limit = 2);
	world_destroy(world);
}

TEST(a_timeout_is_not_sticky)
{
	struct pair pair = pair_create((struct world_config){0}, 0);
	const struct anvil_dev_context *sender = &pair.self->context, *receiver = &pair.peer->context;
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 256, anvil_signal_inc(0)));
	uint64_t start = anvil_now();
	CHECK_EQ(anvil_dev_signal_wait_for(receiver, ANVIL_THREAD, 0, 1, 5 * ANVIL_MS), ANVIL_DEV_TIMED_OUT);
	CHECK_EQ(anvil_dev_flush_for(sender, ANVIL_THREAD, 1, 5 * ANVIL_MS), ANVIL_DEV_TIMED_OUT);
	CHECK(anvil_now() - start >= 10 * ANVIL_MS);
	CHECK_OK(anvil_dev_flush_for(sender, ANVIL_THREAD, 0, 0));
	CHECK_EQ(anvil_dev_error(sender) | anvil_dev_error(receiver), 0);
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(anvil_dev_signal_wait_for(receiver, ANVIL_THREAD, 0, 1, UINT64_MAX - 1));
	CHECK_OK(anvil_dev_flush_for(sender, ANVIL_THREAD, 1, TEST_TIMEOUT_SECONDS * ANVIL_SECOND));
	pair_destroy(&pair);
}

TEST(a_flush_that_is_repeated_waits_for_its_first_mark)
{
	struct pair pair = pair_create((struct world_config){.ring_flags = ANVIL_RING_HARDWARE}, 0);
	const struct anvil_dev_context *sender = &pair.self->context;
	const struct anvil_ring_control *control = pair.self->rings[1].control;
	/* A put after a flush needs a mark of its own. */
	for (uint64_t puts = 1; puts <= 2; puts++) {
		CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 256 * puts, 256, anvil_no_action()));
		for (int i = 0; i < 3; i++)
			CHECK_EQ(anvil_dev_flush_for(sender, ANVIL_THREAD, 1, 0), ANVIL_DEV_TIMED_OUT);
		CHECK_EQ(control->marks_posted, puts);
	}
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(anvil_dev_flush_for(sender, ANVIL_THREAD, 1, TEST_TIMEOUT_SECONDS * ANVIL_SECOND));
	CHECK_BYTES(pair.peer->in + 256, pair.self->out + 256, 512);
	CHECK_EQ(control->marks_posted, 2);
	CHECK_EQ(*sender->dirty, 0);
	pair_destroy(&pair);
}

TEST(a_flush_of_a_full_ring_keeps_its_timeout)
{
	struct pair pair = pair_create((struct world_config){.ring_flags = ANVIL_RING_HARDWARE}, 0);
	for (uint32_t i = 1; i < pair.self->rings[1].size / ANVIL_SDMA_SLOT_BYTES; i++)
		CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 256, anvil_no_action()));
	CHECK_EQ(anvil_dev_flush_for(&pair.self->context, ANVIL_THREAD, 1, ANVIL_MS), ANVIL_DEV_TIMED_OUT);
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(anvil_dev_flush(&pair.self->context, ANVIL_THREAD));
	pair_destroy(&pair);
}

TEST(waits_compare_across_the_wrap)
{
	struct world *world = world_create((struct world_config){.nranks = 1});
	struct world_rank *self = &world->rank[0];
	self->signals[0] = UINT64_MAX;
	CHECK_EQ(anvil_dev_signal_wait_for(&self->context, ANVIL_THREAD, 0, 1, 0), ANVIL_DEV_TIMED_OUT);
	CHECK_OK(anvil_dev_signal(&self->context, ANVIL_THREAD, 0, anvil_signal_add(0, 2)));
	CHECK_OK(anvil_dev_signal_wait_for(&self->context, ANVIL_THREAD, 0, 1, 0));
	CHECK_OK(anvil_dev_signal_wait_for(&self->context, ANVIL_THREAD, 0, UINT64_MAX, 0));
	world_destroy(world);
}

static int fill_a_ring(struct world_rank *self)
{
	int status = 0;
	while (!status)
		status = WORLD_PUT(self, ANVIL_THREAD, 1, 0, 8, anvil_no_action());
	return status;
}

/* Rings are shared between contexts, so this wait is the ring's to end. */
TEST(a_ring_that_fails_releases_its_producers)
{
	struct world *world = world_create((struct world_config){0});
	struct world_rank *self = &world->rank[0];
	const struct anvil_ring *ring = &self->rings[1];
	struct call *first = call_start(fill_a_ring, self), *second = call_start(fill_a_ring, self);
	CHECK_EVENTUALLY(PEEK(ring->control->reserved) == ring->size + ANVIL_SDMA_SLOT_BYTES);
	CHECK(call_waits(first) && call_waits(second));
	CHECK(PEEK(*ring->published) < ring->size);
	POKE(ring->control->failed, 1);
	CHECK_EQ(call_finish(first), ANVIL_DEV_ENGINE_FAILED);
	CHECK_EQ(call_finish(second), ANVIL_DEV_ENGINE_FAILED);
	CHECK_EQ(self->report.peer, 1);
	world_destroy(world);
}

TEST(only_our_handles_give_a_context)
{
	struct {
		union {
			struct anvil_proxy_view first;
			char room[3 * ANVIL_VIEW_ROOM];
		} views;
		struct anvil_dev_context contexts[3];
	} handle = {.views.first.rings.tag = ANVIL_VIEW_TAG + 3,
		    .contexts = {{.magic = ANVIL_CONTEXT_MAGIC, .siblings = 3}}};
	CHECK(anvil_dev_context_of(&handle, 2) == &handle.contexts[2]);
	CHECK(anvil_dev_context_of(handle.contexts, 2) == &handle.contexts[2]);
	CHECK(!anvil_dev_context_of(&handle, 3) && !anvil_dev_context_of(handle.contexts, 3));
	handle.views.first.rings.tag = ANVIL_MAX_RANKS;
	CHECK(!anvil_dev_context_of(&handle, 0) && !anvil_dev_context_of(NULL, 0));
}

TEST_MAIN(cmocka_unit_test(bad_transfers_are_named_and_change_nothing),
	  cmocka_unit_test(a_deregistered_window_is_named), cmocka_unit_test(bad_waits_are_named),
	  cmocka_unit_test(the_first_error_stays_and_stops_signals), cmocka_unit_test(a_timeout_is_not_sticky),
	  cmocka_unit_test(a_flush_that_is_repeated_waits_for_its_first_mark),
	  cmocka_unit_test(a_flush_of_a_full_ring_keeps_its_timeout), cmocka_unit_test(waits_compare_across_the_wrap),
	  cmocka_unit_test(a_ring_that_fails_releases_its_producers), cmocka_unit_test(only_our_handles_give_a_context))
