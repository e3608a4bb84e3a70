/* The DEV behaviours: the CPU archive's calls, with the CPU engine behind them. */
#include "anvil/device.h"
#include "call.h"
#include "devicelib/common/packet.h"
#include "tests/support/host.h"

#define THRESHOLD 128

static const struct world_config usual = {.threshold = THRESHOLD}, all_queued = {.threshold = 0};

struct group_call {
	struct world_rank *self;
	enum anvil_group group;
};

static void put_16_bytes(const void *argument)
{
	const struct group_call *call = argument;
	/* Threads that put on their own must not write the same bytes. */
	uint64_t offset = call->group == ANVIL_THREAD ? 16 * anvil_dev_group_rank(ANVIL_BLOCK) : 0;
	CHECK_OK(WORLD_PUT(call->self, call->group, 1, offset, 16, anvil_counted(anvil_signal_inc(0), 0)));
}

TEST(a_group_puts_once)
{
	for (enum anvil_group group = ANVIL_THREAD; group <= ANVIL_BLOCK; group++) {
		struct pair pair = pair_create(usual, 0);
		struct group_call call = {pair.self, group};
		CHECK_OK(anvil_cpu_launch((struct anvil_cpu_grid){.blocks = 1, .threads = 4}, put_16_bytes, &call));
		size_t puts = group == ANVIL_THREAD ? 4 : 1;
		CHECK_BYTES(pair.peer->in, pair.self->out, 16 * puts);
		CHECK_EQ(pair.peer->signals[0], puts);
		CHECK_EQ(pair.self->counters[0], puts);
		pair_destroy(&pair);
	}
}

static uint64_t packets_in(const struct anvil_ring *ring)
{
	return *ring->published / ANVIL_SDMA_SLOT_BYTES;
}

TEST(a_queued_put_marks_its_queue_dirty)
{
	struct pair pair = pair_create(all_queued, 0);
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 256, anvil_no_action()));
	CHECK_EQ(pair.self->context.dirty[0], 0x2);
	CHECK_EQ(packets_in(&pair.self->rings[0]), 0);
	CHECK_EQ(packets_in(&pair.self->rings[1]), 1);
	struct anvil_sdma_slot copy = anvil_packet_copy((uint64_t)pair.peer->in, (uint64_t)pair.self->out, 256);
	CHECK_BYTES(pair.self->rings[1].slots, &copy, sizeof(copy));
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(call_flush(pair.self));
	CHECK_BYTES(pair.peer->in, pair.self->out, 256);
	pair_destroy(&pair);

	/* Peer 21's queues are 63 to 65, so they lie in two words of the mask. */
	pair = pair_create((struct world_config){.nranks = 22, .channels = 3}, 0);
	struct anvil_dev_context *context = &pair.self->context;
	context->base_channel = 2;
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 21, 0, 256, anvil_no_action()));
	CHECK_EQ(context->dirty[0], 0);
	CHECK_EQ(context->dirty[1], 0x2);
	CHECK_EQ(anvil_dev_flush_for(context, ANVIL_THREAD, ANVIL_ALL_PEERS, 0), ANVIL_DEV_TIMED_OUT);
	CHECK_OK(anvil_cpu_engine_attach(pair.engine, &pair.self->rings[65]));
	CHECK_OK(call_flush(pair.self));
	CHECK_EQ(context->dirty[1], 0);
	CHECK_BYTES(pair.world->rank[21].in, pair.self->out, 256);
	anvil_cpu_engine_detach(pair.engine, &pair.self->rings[65]);
	pair_destroy(&pair);
}

static void put_past_the_end_through_the_plugin(struct test_rank *self)
{
	static uint8_t bytes[512];
	struct test_host host = test_host_open(self, "ncclGinPlugin_v13", NULL);
	struct test_host_context context;
	struct test_host_window window;
	CHECK_OK(test_host_register(&host, bytes, sizeof(bytes), &window));
	CHECK_OK(test_host_create_context(&host, (struct nccl_gin_config_v14){0}, &context));
	CHECK(!test_host_has_error(&host, &context));
	memset(bytes, 1, 256);
	CHECK_EQ(anvil_dev_put(anvil_dev_context_of(context.device->handle, 0), ANVIL_THREAD, 0, window.gin_handle, 257,
			       window.gin_handle, 0, 256, anvil_no_action()),
		 ANVIL_DEV_BAD_REMOTE_RANGE);
	CHECK(test_host_has_error(&host, &context));
	CHECK_FILLED(bytes + 256, 0, 256);
	test_host_close(&host);
}

TEST(a_put_lands_at_the_peers_mapping_or_is_refused)
{
	enum {
		QUEUED,
		NO_QUEUE,
		UNMAPPED,
		PAST_THE_END,
		CASES
	};
	static const int outcome[CASES] = {
		[UNMAPPED] = ANVIL_DEV_UNMAPPED, [PAST_THE_END] = ANVIL_DEV_BAD_REMOTE_RANGE};
	for (int i = 0; i < CASES; i++) {
		struct pair pair = pair_create(all_queued, 0);
		struct world_rank *self = pair.self;
		for (int at = 0; at < 64; at++)
			self->out[at] = 0xC0 + at;
		CHECK(anvil_dev_peer_pointer(&self->context, self->in, 256, 1) == pair.peer->in);
		if (i == NO_QUEUE)
			self->rings[1].slots = NULL;
		else
			pair_serve(&pair, ALL_QUEUES);
		if (i == UNMAPPED)
			world_unmap(self, 1);
		if (i == PAST_THE_END)
			world_mappings(self->in_window)[1].size = 255;

		CHECK_EQ(WORLD_PUT(self, ANVIL_THREAD, 1, 0, 256, anvil_no_action()), outcome[i]);
		CHECK_EQ(call_flush(self), outcome[i]);
		CHECK_EQ(self->report.error, outcome[i]);
		size_t arrived = outcome[i] ? 0 : 256;
		CHECK_BYTES(pair.peer->in, self->out, arrived);
		CHECK_FILLED(pair.peer->in + arrived, 0, 512);
		CHECK_EQ(self->state.operations[ANVIL_PATH_QUEUED], i == QUEUED);
		pair_destroy(&pair);
	}
	test_run_ranks((struct test_job){0}, put_past_the_end_through_the_plugin);
}

static int put_add_and_count(struct world_rank *self)
{
	return WORLD_PUT(self, ANVIL_THREAD, 1, 0, 32, anvil_counted(anvil_signal_add(0, 7), 0));
}

TEST(a_direct_put_signals_and_counts)
{
	struct pair pair = pair_create(usual, 0);
	struct call *call = call_start(put_add_and_count, pair.self);
	CHECK_OK(anvil_dev_signal_wait(&pair.peer->context, ANVIL_THREAD, 0, 7));
	CHECK_BYTES(pair.peer->in, pair.self->out, 32);
	CHECK_OK(call_finish(call));
	CHECK_EQ(pair.self->counters[0], 1);
	CHECK_EQ(pair.peer->signals[0], 7);
	CHECK_EQ(pair.peer->signals[1], 0);

	/* Only a weak signal passes a queued put. */
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 1024, 1024, anvil_no_action()));
	CHECK_OK(put_add_and_count(pair.self));
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 32, 32, anvil_weak(anvil_signal_inc(1))));
	CHECK_EQ(pair.peer->signals[0], 7);
	CHECK_EQ(pair.peer->signals[1], 1);
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(anvil_dev_signal_wait(&pair.peer->context, ANVIL_THREAD, 0, 14));
	CHECK_BYTES(pair.peer->in + 1024, pair.self->out + 1024, 1024);
	pair_destroy(&pair);
}

TEST(a_queued_put_increments_by_one_fused_or_not)
{
	for (uint64_t i = 0; i < 4; i++) {
		struct pair pair = pair_create(all_queued, i);
		pair.self->context.gfx = ANVIL_GFX950;
		pair.self->context.flags = i & 1 ? ANVIL_CONTEXT_FUSED_SIGNAL : 0;
		struct anvil_action increment = anvil_signal_inc(0);
		increment.operand = i & 2 ? 99 : 0;
		pair_serve(&pair, ALL_QUEUES);
		CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 512, increment));
		CHECK_OK(call_wait_for_signal(pair.peer));
		CHECK_BYTES(pair.peer->in, pair.self->out, 512);
		CHECK_OK(call_flush(pair.self));
		CHECK_EQ(pair.peer->signals[0], 1);
		CHECK_EQ(pair.peer->signals[1], 0);
		pair_destroy(&pair);
	}
}

TEST(a_queued_value_travels_in_its_packet)
{
	static const uint8_t expected[24] = {[8] = 0x11, 0x00, 0xFF, 0xEE, 0xDD, 0xCC, 0xBB, 0xAA};
	struct pair pair = pair_create(all_queued, 0);
	CHECK_OK(anvil_dev_put_value(&pair.self->context, ANVIL_THREAD, 1, pair.self->in_window, 8, 0xAABBCCDDEEFF0011,
				     8, anvil_no_action()));
	CHECK_EQ(packets_in(&pair.self->rings[1]), 1);
	CHECK_EQ(pair.self->rings[1].slots[0].dword[0], ANVIL_SDMA_WRITE);
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(call_flush(pair.self));
	CHECK_BYTES(pair.peer->in, expected, sizeof(expected));
	pair_destroy(&pair);
}

TEST(a_flush_waits_for_a_dirty_queue)
{
	for (uint32_t flags = 0; flags <= ANVIL_RING_HARDWARE; flags++) {
		struct pair pair = pair_create((struct world_config){.ring_flags = flags}, flags);
		CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 0, 0, 256, anvil_no_action()));
		CHECK_EQ(pair.self->context.dirty[0], 0x1);
		struct call *flush = call_start(call_flush, pair.self);
		CHECK(call_waits(flush));
		pair_serve(&pair, ALL_QUEUES);
		CHECK_OK(call_finish(flush));
		CHECK_EQ(pair.self->context.dirty[0], 0);
		CHECK_BYTES(pair.self->in, pair.self->out, 256);
		pair_destroy(&pair);
	}
}

TEST(resets_zero_one_cell)
{
	struct pair pair = pair_create(usual, 0);
	const struct anvil_dev_context *context = &pair.self->context;
	uint64_t *counter = anvil_dev_counter_pointer(context, 0), *signal = anvil_dev_signal_pointer(context, 0);
	CHECK(counter && signal);
	counter[0] = counter[1] = 99;
	signal[0] = signal[1] = 11;
	CHECK_EQ(anvil_dev_counter_read(context, 0), 99);
	CHECK_EQ(anvil_dev_signal_read(context, 0), 11);
	CHECK_OK(anvil_dev_counter_reset(context, 0));
	CHECK_OK(anvil_dev_signal_reset(context, 0));
	CHECK_EQ(*counter | anvil_dev_counter_read(context, 0), 0);
	CHECK_EQ(*signal | anvil_dev_signal_read(context, 0), 0);
	CHECK_EQ(anvil_dev_counter_read(context, 1), 99);
	CHECK_EQ(anvil_dev_signal_read(context, 1), 11);
	pair_destroy(&pair);
}

static void call_without_a_context(const void *argument)
{
	const struct world_rank *self = argument;
	static const struct anvil_dev_context zeroed; /* read-only, so a write would fault */
	const struct anvil_dev_context *contexts[] = {&zeroed, NULL};
	for (int i = 0; i < 2; i++) {
		const struct anvil_dev_context *bad = contexts[i];
		CHECK(!anvil_dev_counter_pointer(bad, 0));
		CHECK_EQ(anvil_dev_counter_reset(bad, 0), ANVIL_DEV_BAD_CONTEXT);
		CHECK_EQ(anvil_dev_signal_reset(bad, 0), ANVIL_DEV_BAD_CONTEXT);
		for (enum anvil_group group = ANVIL_THREAD; group <= ANVIL_BLOCK; group++) {
			CHECK_EQ(anvil_dev_counter_wait(bad, group, 0, 1), ANVIL_DEV_BAD_CONTEXT);
			CHECK_EQ(anvil_dev_signal_wait(bad, group, 0, 1), ANVIL_DEV_BAD_CONTEXT);
			CHECK_EQ(anvil_dev_signal_wait_at(bad, group, self->in_window, 0, 1), ANVIL_DEV_BAD_CONTEXT);
			CHECK_EQ(anvil_dev_barrier(bad, group, 0), ANVIL_DEV_BAD_CONTEXT);
			CHECK_EQ(anvil_dev_put(bad, group, 0, self->in_window, 0, self->out_window, 0, 8,
					       anvil_signal_inc(0)),
				 ANVIL_DEV_BAD_CONTEXT);
		}
	}
}

TEST(a_zeroed_context_fails_visibly)
{
	struct pair pair = pair_create(usual, 0);
	CHECK_OK(anvil_cpu_launch((struct anvil_cpu_grid){.blocks = 1, .threads = 2}, call_without_a_context,
				  pair.self));
	CHECK_FILLED(pair.self->in, 0, 8);
	pair_destroy(&pair);
}

TEST(a_counter_frees_the_source)
{
	struct pair pair = pair_create(all_queued, 1);
	uint8_t sent[512];
	memcpy(sent, pair.self->out, sizeof(sent));
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, sizeof(sent), anvil_counted(anvil_no_action(), 0)));
	CHECK_EQ(pair.self->counters[0], 0);
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(anvil_dev_counter_wait(&pair.self->context, ANVIL_THREAD, 0, 1));
	memset(pair.self->out, 0, sizeof(sent));
	CHECK_OK(call_flush(pair.self));
	CHECK_EQ(pair.self->counters[0], 1);
	CHECK_BYTES(pair.peer->in, sent, sizeof(sent));
	pair_destroy(&pair);
}

/* Through the given queue, of four. */
static void put_through(struct world_rank *self, int queue)
{
	struct anvil_dev_context context = self->context;
	context.base_channel = queue % 2;
	CHECK_OK(anvil_dev_put(&context, ANVIL_THREAD, queue / 2, self->in_window, 256 * queue, self->out_window, 0,
			       256, anvil_no_action()));
}

TEST(a_flush_waits_for_every_queue_and_loses_no_bit)
{
	for (int last = 0; last < 4; last++) {
		struct pair pair = pair_create((struct world_config){.channels = 2}, 0);
		uint64_t *dirty = pair.self->context.dirty;
		for (int queue = 0; queue < 4; queue++)
			put_through(pair.self, queue);
		CHECK_EQ(*dirty, 0xF);
		pair_serve(&pair, 0xF & ~(1 << last));
		struct call *first = call_start(call_flush, pair.self);
		CHECK(call_waits(first));
		struct call *second = call_start(call_flush, pair.self);
		CHECK(call_waits(second) && call_waits(first));
		pair_serve(&pair, ALL_QUEUES);
		CHECK_OK(call_finish(first));
		CHECK_OK(call_finish(second));
		CHECK_EQ(*dirty, 0);
		for (int queue = 0; queue < 4; queue++)
			CHECK_BYTES(pair.world->rank[queue / 2].in + 256 * queue, pair.self->out, 256);

		pair_serve(&pair, 0x1);
		put_through(pair.self, 0);
		put_through(pair.self, 3);
		first = call_start(call_flush, pair.self);
		CHECK_EVENTUALLY(PEEK(*dirty) == 0x8);
		pair_serve(&pair, 0);
		put_through(pair.self, 0);
		pair_serve(&pair, 0x8);
		CHECK_OK(call_finish(first));
		CHECK_EQ(*dirty, 0x1);
		pair_destroy(&pair);
	}
}

TEST_MAIN(cmocka_unit_test(a_group_puts_once), cmocka_unit_test(a_queued_put_marks_its_queue_dirty),
	  cmocka_unit_test(a_put_lands_at_the_peers_mapping_or_is_refused),
	  cmocka_unit_test(a_direct_put_signals_and_counts),
	  cmocka_unit_test(a_queued_put_increments_by_one_fused_or_not),
	  cmocka_unit_test(a_queued_value_travels_in_its_packet), cmocka_unit_test(a_flush_waits_for_a_dirty_queue),
	  cmocka_unit_test(resets_zero_one_cell), cmocka_unit_test(a_zeroed_context_fails_visibly),
	  cmocka_unit_test(a_counter_frees_the_source),
	  cmocka_unit_test(a_flush_waits_for_every_queue_and_loses_no_bit))
