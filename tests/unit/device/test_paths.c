/* The IPC behaviours: peer addresses, direct stores, channels, and a signal's order across paths. */
#include "anvil/device.h"
#include "call.h"
#include "devicelib/kernel/transfer.h"
#include "plugin/util/system.h"

static const struct world_config usual = {.threshold = 128};

static uint64_t look_up(const struct anvil_dev_context *context, uint64_t address, uint64_t bytes, int peer)
{
	return (uint64_t)anvil_dev_peer_pointer(context, (const void *)address, bytes, peer);
}

TEST(the_ipc_table_resolves_only_what_it_holds)
{
	struct {
		struct anvil_dev_window window;
		struct anvil_dev_mapping peers[5];
	} entry = {.window.local = {0x50000000, 0x1000}};
	for (uint64_t peer = 0; peer < 5; peer++)
		entry.peers[peer] = (struct anvil_dev_mapping){peer < 4 ? 0x60000000 + peer * 0x1000 : 0, 0x1000};
	struct {
		struct anvil_dev_ipc_table table;
		const void *entries[2];
	} ipc = {{2}, {NULL, &entry}};
	struct anvil_dev_context context = {.magic = ANVIL_CONTEXT_MAGIC, .nranks = 5, .ipc = &ipc.table};

	CHECK_EQ(look_up(&context, 0x50000100, 1, 2), 0x60002100);
	CHECK_EQ(look_up(&context, 0x50000FFF, 1, 0), 0x60000FFF);
	CHECK_EQ(look_up(&context, 0x50001000, 0, 0), 0);
	CHECK_EQ(look_up(&context, 0x40000000, 1, 0), 0);
	CHECK_EQ(look_up(&context, 0x50000000, 1, -1), 0);
	CHECK_EQ(look_up(&context, 0x50000000, 1, ANVIL_MAX_RANKS), 0);
	CHECK_EQ(look_up(&context, 0x50000F00, 0x100, 1), 0x60001F00);
	CHECK_EQ(look_up(&context, 0x50000F00, 0x101, 1), 0);
	CHECK_EQ(look_up(&context, 0x50000F00, UINT64_MAX, 1), 0);
	CHECK_EQ(look_up(&context, 0x50000100, 1, 4), 0);
	entry.peers[3].size = 0x100;
	CHECK_EQ(look_up(&context, 0x50000100, 1, 3), 0);
	ipc.table.count = 0;
	CHECK_EQ(look_up(&context, 0x50000000, 1, 0), 0);
	context.ipc = NULL;
	CHECK_EQ(look_up(&context, 0x50000000, 1, 0), 0);
}

TEST(a_direct_copy_changes_exactly_its_bytes)
{
	static const size_t sizes[] = {0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24};
	struct pair pair = pair_create(usual, 0);
	struct world_rank *self = pair.self;
	for (size_t skew = 0; skew < 64; skew++) {
		size_t from = skew / 8, to = skew % 8;
		for (int i = 0; i < 24; i++)
			self->out[from + i] = 0xA0 + i;
		for (size_t i = 0; i < ANVIL_COUNT_OF(sizes); i++) {
			memset(pair.peer->in, 0, 64);
			CHECK_OK(anvil_dev_put(&self->context, ANVIL_THREAD, 1, self->in_window, to, self->out_window,
					       from, sizes[i], anvil_no_action()));
			CHECK_FILLED(pair.peer->in, 0, to);
			CHECK_BYTES(pair.peer->in + to, self->out + from, sizes[i]);
			CHECK_FILLED(pair.peer->in + to + sizes[i], 0, 32);
		}
	}
	pair_destroy(&pair);
}

static bool suits_bulk_copy(const struct pair *pair, uint64_t to, uint64_t bytes, uint32_t signal)
{
	const struct world_rank *self = pair->self;
	uint64_t dst, src;
	if (!anvil_dev_prepare_bulk_copy(&self->context, 1, self->in_window, to, self->out_window, 32, bytes,
					 anvil_signal_inc(signal), &dst, &src))
		return false;
	CHECK(dst == (uint64_t)pair->peer->in + to && src == (uint64_t)self->out + 32);
	return true;
}

TEST(only_a_valid_and_aligned_put_goes_through_lent_memory)
{
	struct pair pair = pair_create(usual, 0);
	CHECK(!suits_bulk_copy(&pair, 16, 256, 0));
	pair.self->context.threshold_per_thread = 512 / anvil_wave_size();
	CHECK(suits_bulk_copy(&pair, 16, 256, 0) && suits_bulk_copy(&pair, 16, 512, 0));
	CHECK(!suits_bulk_copy(&pair, 16, 240, 0) && !suits_bulk_copy(&pair, 16, 528, 0));
	CHECK(!suits_bulk_copy(&pair, 8, 256, 0) && !suits_bulk_copy(&pair, 16, 264, 0));
	CHECK(!suits_bulk_copy(&pair, 1 << 30, 256, 0) && !suits_bulk_copy(&pair, 16, 256, 1 << 30));
	CHECK_OK(anvil_dev_error(&pair.self->context));
	pair_destroy(&pair);
}

TEST(a_direct_value_stores_its_low_bytes)
{
	static const uint8_t expected[] = {0xEF, 0xCD, 0xAB, 0x89, 0x67, 0x45, 0x23, 0x01};
	struct pair pair = pair_create(usual, 0);
	for (size_t to = 0; to < 8; to++) {
		for (uint32_t bytes = 1; bytes <= 8; bytes++) {
			memset(pair.peer->in, 0, 32);
			CHECK_OK(anvil_dev_put_value(&pair.self->context, ANVIL_THREAD, 1, pair.self->in_window, to,
						     0x0123456789ABCDEF, bytes, anvil_no_action()));
			CHECK_FILLED(pair.peer->in, 0, to);
			CHECK_BYTES(pair.peer->in + to, expected, bytes);
			CHECK_FILLED(pair.peer->in + to + bytes, 0, 16);
		}
	}
	pair_destroy(&pair);
}

enum {
	ADDERS = 4,
	ADDS = 20000
};

static void add_often(const void *argument)
{
	for (int i = 0; i < ADDS; i++)
		CHECK_OK(anvil_dev_signal(argument, ANVIL_THREAD, 1, anvil_signal_add(0, UINT32_MAX)));
}

TEST(adds_are_atomic_and_64_bits_wide)
{
	struct pair pair = pair_create(usual, 0);
	const struct anvil_dev_context *context = &pair.self->context;
	CHECK_OK(anvil_dev_signal(context, ANVIL_THREAD, 1, anvil_signal_add(0, 7)));
	CHECK_EQ(pair.peer->signals[0], 7);
	CHECK_OK(anvil_dev_signal(context, ANVIL_THREAD, 1, anvil_signal_add(0, 5)));
	CHECK_EQ(pair.peer->signals[0], 12);
	CHECK_OK(anvil_cpu_launch((struct anvil_cpu_grid){.blocks = ADDERS, .threads = 1}, add_often, context));
	CHECK_EQ(pair.peer->signals[0], 12 + (uint64_t)ADDERS * ADDS * UINT32_MAX);
	pair_destroy(&pair);
}

TEST(callers_spread_over_channels_and_a_signal_covers_all)
{
	struct pair pair = pair_create((struct world_config){.channels = 4}, 0);
	struct anvil_dev_context *context = &pair.self->context;
	struct anvil_peer_view view = anvil_peer_view_of(context, 1);
	uint64_t *dirty = context->dirty;
	CHECK_EQ(anvil_pick_channel(context, 128), 2);
	anvil_mark_dirty(context, anvil_queue_index(&view, 2));
	CHECK_EQ(*dirty, 0x40);

	struct anvil_action increment = anvil_signal_inc(0), counted = anvil_counted(increment, 0);
	static const uint32_t others[] = {0, 90010, 90402};
	for (size_t i = 0; i < ANVIL_COUNT_OF(others); i++) {
		context->gfx = others[i];
		CHECK(!anvil_may_fuse(context, &increment));
	}
	context->gfx = ANVIL_GFX950;
	CHECK(anvil_may_fuse(context, &increment) && !anvil_may_fuse(context, &counted));

	context->channel_stride = 0;
	CHECK_EQ(anvil_pick_channel(context, 999), 0);
	anvil_mark_dirty(context, anvil_queue_index(&view, 0));
	CHECK_EQ(*dirty, 0x50);
	context->dirty = NULL;
	anvil_mark_dirty(context, anvil_queue_index(&view, 1));
	CHECK_EQ(*dirty, 0x50);
	context->dirty = dirty;

	/* Fused is still a plain copy and a plain add. */
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 256, anvil_signal_inc(1)));
	CHECK_EQ(pair.self->rings[4].slots[0].dword[0], ANVIL_SDMA_COPY);
	CHECK_EQ(pair.self->rings[4].slots[1].dword[0], ANVIL_SDMA_ATOMIC_ADD64);

	for (context->base_channel = 1; context->base_channel < 4; context->base_channel++)
		CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 256 * context->base_channel, 256, anvil_no_action()));
	context->base_channel = 0;
	struct call *signal = call_start(call_signal, pair.self);
	for (uint64_t served = 0x10; served < 0xF0; served |= served << 1) {
		pair_serve(&pair, served);
		CHECK(call_waits(signal));
		CHECK_EQ(PEEK(pair.peer->signals[0]), 0);
	}
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(call_wait_for_signal(pair.peer));
	CHECK_BYTES(pair.peer->in, pair.self->out, 1024);
	CHECK_OK(call_finish(signal));
	pair_destroy(&pair);
}

TEST(missing_signals_are_reported)
{
	struct pair pair = pair_create(usual, 0);
	struct anvil_dev_context *context = &pair.self->context, *bare = &pair.peer->context, zeroed = {0};
	CHECK(!anvil_context_valid(NULL) && !anvil_context_valid(&zeroed) && anvil_context_valid(context));
	CHECK(anvil_dev_signal_pointer(context, 1) == pair.self->signals + 1);

	bare->signals = NULL;
	bare->n_signals = 0;
	CHECK(anvil_dev_signal_pointer(NULL, 0) && anvil_dev_signal_pointer(bare, 0));
	CHECK_EQ(pair.peer->report.error, ANVIL_DEV_BAD_SIGNAL);
	CHECK_EQ(call_wait_for_signal(pair.peer), ANVIL_DEV_BAD_SIGNAL);

	context->peer_signals = NULL;
	CHECK_EQ(anvil_peer_view_of(context, 0).signals, 0);
	CHECK_EQ(anvil_dev_signal(context, ANVIL_THREAD, 0, anvil_signal_inc(0)), ANVIL_DEV_UNMAPPED);
	CHECK_EQ(pair.self->report.error, ANVIL_DEV_UNMAPPED);
	pair_destroy(&pair);
}

TEST(a_signal_follows_its_data_on_every_path)
{
	for (uint64_t i = 0; i < 8; i++) {
		uint64_t bytes = i & 1 ? 1024 : 32;
		struct anvil_action action = i & 2 ? anvil_counted(anvil_signal_inc(0), 0) : anvil_signal_inc(0);
		struct pair pair = pair_create(usual, 1 + i);
		pair.self->context.dirty = NULL;
		if (i & 4)
			pair.self->context.queues = NULL;
		CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 1024, anvil_no_action()));
		CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 1024, bytes, action));
		CHECK_EQ(pair.peer->signals[0], (i & 4) != 0);
		pair_serve(&pair, ALL_QUEUES);
		CHECK_OK(call_wait_for_signal(pair.peer));
		CHECK_BYTES(pair.peer->in, pair.self->out, 1024 + bytes);
		pair_destroy(&pair);
	}
}

TEST(without_queues_every_put_is_direct)
{
	struct pair pair = pair_create(usual, 0);
	pair.self->context.queues = NULL;
	for (int i = 0; i < 32; i++)
		pair.self->out[i] = i;
	world_mappings(pair.self->in_window)[1].size = 32;
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 32, anvil_no_action()));
	CHECK_BYTES(pair.peer->in, pair.self->out, 32);
	world_mappings(pair.self->in_window)[1].size = 4096;
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 4096, anvil_no_action()));
	CHECK_BYTES(pair.peer->in, pair.self->out, 4096);
	pair_destroy(&pair);
}

static void flush_alone(const void *argument)
{
	CHECK_OK(anvil_dev_flush(argument, ANVIL_THREAD));
}

TEST(a_flush_without_queues_clears_the_mask)
{
	CHECK_EQ(anvil_dev_flush(&(struct anvil_dev_context){0}, ANVIL_THREAD), ANVIL_DEV_BAD_CONTEXT);
	struct pair pair = pair_create(usual, 0);
	struct anvil_dev_context *context = &pair.self->context;
	context->queues = NULL;
	context->dirty[0] = 0x1;
	CHECK_OK(anvil_cpu_launch((struct anvil_cpu_grid){.blocks = 1, .threads = 32}, flush_alone, context));
	CHECK_EQ(context->dirty[0], 0);
	pair_destroy(&pair);
}

TEST(a_signal_waits_for_descriptors_that_went_before)
{
	struct pair pair = pair_create((struct world_config){.threshold = 128, .depth = 4}, 0);
	const struct anvil_gfd_rings *rings = &pair.self->context.descriptors;
	world_mappings(pair.self->in_window)[1].base = 0;
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 8, anvil_no_action()));
	CHECK_EQ(rings->produced[1], 1);
	struct call *signal = call_start(call_signal, pair.self), *flush = call_start(call_flush, pair.self);
	CHECK(call_waits(signal) && call_waits(flush));
	CHECK_EQ(PEEK(pair.peer->signals[0]), 0);
	POKE(rings->consumed[1], 1);
	CHECK_OK(call_finish(signal));
	CHECK_OK(call_finish(flush));
	CHECK_EQ(pair.peer->signals[0], 1);
	pair_destroy(&pair);
}

TEST(a_signals_descriptor_waits_for_queued_puts)
{
	struct pair pair = pair_create((struct world_config){.depth = 4}, 0);
	const struct anvil_gfd_rings *rings = &pair.self->context.descriptors;
	pair.self->context.peer_signals = NULL;
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 256, anvil_no_action()));
	struct call *signal = call_start(call_signal, pair.self);
	CHECK(call_waits(signal));
	CHECK_EQ(PEEK(rings->produced[1]), 0);
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(call_finish(signal));
	CHECK_EQ(rings->produced[1], 1);
	pair_destroy(&pair);
}

TEST_MAIN(cmocka_unit_test(the_ipc_table_resolves_only_what_it_holds),
	  cmocka_unit_test(a_direct_copy_changes_exactly_its_bytes),
	  cmocka_unit_test(only_a_valid_and_aligned_put_goes_through_lent_memory),
	  cmocka_unit_test(a_direct_value_stores_its_low_bytes), cmocka_unit_test(adds_are_atomic_and_64_bits_wide),
	  cmocka_unit_test(callers_spread_over_channels_and_a_signal_covers_all),
	  cmocka_unit_test(missing_signals_are_reported), cmocka_unit_test(a_signal_follows_its_data_on_every_path),
	  cmocka_unit_test(without_queues_every_put_is_direct),
	  cmocka_unit_test(a_flush_without_queues_clears_the_mask),
	  cmocka_unit_test(a_signal_waits_for_descriptors_that_went_before),
	  cmocka_unit_test(a_signals_descriptor_waits_for_queued_puts))
