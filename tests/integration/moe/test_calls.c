/* Device calls for kernels like those of examples/moe: direct puts, remote pointers, timeouts, the grid's size. */
#include "anvil/device.h"
#include "tests/unit/device/call.h"

#define THRESHOLD 128
#define BYTES 4000

struct put {
	struct world_rank *self;
	enum anvil_group group;
};

static void put_directly(const void *argument)
{
	const struct put *put = argument;
	CHECK_OK(WORLD_PUT(put->self, put->group, 1, 3, BYTES, anvil_direct(anvil_counted(anvil_signal_inc(0), 1))));
}

/* No ring is served, so only the caller can have moved the bytes. */
TEST(a_direct_put_needs_no_engine)
{
	for (enum anvil_group group = ANVIL_THREAD; group <= ANVIL_BLOCK; group++) {
		struct pair pair = pair_create((struct world_config){.threshold = THRESHOLD}, 0);
		struct anvil_cpu_grid grid = {.blocks = 1, .threads = 1U << group};
		CHECK_OK(anvil_cpu_launch(grid, put_directly, &(struct put){pair.self, group}));
		CHECK_FILLED(pair.peer->in, 0, 3);
		CHECK_BYTES(pair.peer->in + 3, pair.self->out + 3, BYTES);
		CHECK_FILLED(pair.peer->in + 3 + BYTES, 0, 64);
		CHECK_EQ(pair.peer->signals[0], 1);
		CHECK_EQ(pair.self->counters[1], 1);
		pair_destroy(&pair);
	}
}

TEST(a_bound_put_may_be_direct)
{
	struct pair pair = pair_create((struct world_config){.threshold = THRESHOLD}, 0);
	struct anvil_dev_binding binding;
	anvil_dev_bind(&binding, &pair.self->context, 1, pair.self->in_window, pair.self->out_window);
	CHECK_OK(anvil_dev_bound_put(&binding, ANVIL_THREAD, 0, 0, BYTES, anvil_direct(anvil_no_action())));
	CHECK_BYTES(pair.peer->in, pair.self->out, BYTES);
	pair_destroy(&pair);
}

TEST(a_threshold_of_zero_queues_a_direct_put)
{
	struct pair pair = pair_create((struct world_config){.threshold = 0}, 0);
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, BYTES, anvil_direct(anvil_no_action())));
	CHECK_FILLED(pair.peer->in, 0, BYTES);
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(call_flush(pair.self));
	CHECK_BYTES(pair.peer->in, pair.self->out, BYTES);
	pair_destroy(&pair);
}

TEST(a_direct_puts_signal_follows_queued_puts)
{
	struct pair pair = pair_create((struct world_config){.threshold = THRESHOLD}, 0);
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 1000, anvil_no_action()));
	CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 1000, 1000, anvil_direct(anvil_signal_inc(0))));
	CHECK_BYTES(pair.peer->in + 1000, pair.self->out + 1000, 1000);
	CHECK_EQ(pair.peer->signals[0], 0);
	pair_serve(&pair, ALL_QUEUES);
	CHECK_OK(anvil_dev_signal_wait(&pair.peer->context, ANVIL_THREAD, 0, 1));
	CHECK_BYTES(pair.peer->in, pair.self->out, 2000);
	pair_destroy(&pair);
}

TEST(a_direct_put_is_checked)
{
	struct world *world = world_create((struct world_config){.threshold = THRESHOLD, .window_bytes = 4096});
	CHECK_EQ(anvil_dev_put(&world->rank->context, ANVIL_THREAD, 1, world->rank->in_window, 4097 - BYTES,
			       world->rank->out_window, 0, BYTES, anvil_direct(anvil_no_action())),
		 ANVIL_DEV_BAD_REMOTE_RANGE);
	CHECK_FILLED(world->rank[1].in, 0, 4096);
	world_destroy(world);
}

TEST(a_remote_pointer_is_to_mapped_bytes_or_null)
{
	struct world *world = world_create((struct world_config){.window_bytes = 4096});
	struct world_rank *self = &world->rank[0];
	const struct anvil_dev_context *context = &self->context;
	const struct anvil_dev_window *window = self->in_window;
	CHECK_EQ(anvil_dev_remote_pointer(context, 0, window, 8, 8), self->in + 8);
	CHECK_EQ(anvil_dev_remote_pointer(context, 1, window, 96, 4000), world->rank[1].in + 96);
	CHECK(!anvil_dev_remote_pointer(context, 1, window, 97, 4000));
	CHECK(!anvil_dev_remote_pointer(context, 1, window, UINT64_MAX, 2));
	CHECK(!anvil_dev_remote_pointer(context, 2, window, 0, 1));
	CHECK(!anvil_dev_remote_pointer(context, -1, window, 0, 1));
	CHECK(!anvil_dev_remote_pointer(context, 1, NULL, 0, 0));
	CHECK(!anvil_dev_remote_pointer(NULL, 1, window, 0, 1));
	world_unmap(self, 1);
	CHECK(!anvil_dev_remote_pointer(context, 1, window, 8, 8));
	CHECK_OK(anvil_dev_error(context));
	world_destroy(world);
}

TEST(a_wait_in_a_window_may_time_out)
{
	struct world *world = world_create((struct world_config){0});
	struct world_rank *self = &world->rank[0], *peer = &world->rank[1];
	CHECK_EQ(anvil_dev_signal_wait_at_for(&peer->context, ANVIL_THREAD, peer->in_window, 8, 2, 1000),
		 ANVIL_DEV_TIMED_OUT);
	CHECK_OK(anvil_dev_signal(&self->context, ANVIL_THREAD, 1, anvil_signal_at(self->in_window, 8, 2)));
	CHECK_OK(anvil_dev_signal_wait_at_for(&peer->context, ANVIL_THREAD, peer->in_window, 8, 2, 1000));
	world_destroy(world);
}

static void expect_blocks(const void *count)
{
	CHECK_EQ(anvil_dev_block_count(), *(const uint32_t *)count);
}

TEST(a_kernel_knows_its_grid)
{
	CHECK_EQ(anvil_dev_block_count(), 1);
	struct anvil_cpu_grid grid = {.blocks = 3, .threads = 2};
	CHECK_OK(anvil_cpu_launch(grid, expect_blocks, &grid.blocks));
}

TEST_MAIN(cmocka_unit_test(a_direct_put_needs_no_engine), cmocka_unit_test(a_bound_put_may_be_direct),
	  cmocka_unit_test(a_threshold_of_zero_queues_a_direct_put),
	  cmocka_unit_test(a_direct_puts_signal_follows_queued_puts), cmocka_unit_test(a_direct_put_is_checked),
	  cmocka_unit_test(a_remote_pointer_is_to_mapped_bytes_or_null),
	  cmocka_unit_test(a_wait_in_a_window_may_time_out), cmocka_unit_test(a_kernel_knows_its_grid))
