/* The pump at work: copy rings, descriptor rings and shared copies. */
#include "pump_host.h"

#include "devicelib/kernel/ring.h"
#include "tests/support/stock.h"
#include "traffic.h"

#define SEEDS (TEST_SANITIZED ? 1 : 8)
#define TIMEOUT SIM_TICKS(100 * 1000 * 1000)

struct shape {
	uint32_t blocks, waves, lanes;
};

static const struct shape small = {2, 2, 4}, like_a_gpu = {1, 3, 32};

static struct pump_host *start_pump(struct world *world, struct shape shape)
{
	struct pump_host *pump = pump_create(world, shape.blocks, shape.waves, shape.lanes);
	pump_add_rank(pump, &world->rank[0]);
	pump_launch(pump, ANVIL_PUMP_FULL);
	return pump;
}

static void finish(struct world *world, struct pump_host *pump)
{
	SIM_UNTIL(!pump_has_work(pump));
	pump_stop(pump);
	world_destroy(world);
}

static void run_traffic(struct world_config config, struct shape shape, struct traffic traffic)
{
	for (traffic.seed = 1; traffic.seed <= SEEDS; traffic.seed++) {
		sim_reset(traffic.seed, TIMEOUT);
		traffic.world = world_create(config);
		struct world_rank *self = &traffic.world->rank[0];
		if (config.depth) {
			self->context.queues = NULL;
			self->context.flags |= ANVIL_CONTEXT_PROXY_LARGE;
			self->context.gfd_version = 1 + traffic.seed % 2;
		}
		struct pump_host *pump = start_pump(traffic.world, shape);
		anvil_cpu_launch((struct anvil_cpu_grid){1, traffic.threads, 1, false}, traffic_kernel, &traffic);
		CHECK(self->state.operations[config.depth ? ANVIL_PATH_DESCRIPTOR : ANVIL_PATH_QUEUED] > 0);
		finish(traffic.world, pump);
	}
}

TEST(copy_rings_carry_small_transfers)
{
	struct world_config config = {.threshold = 4, .window_bytes = 8 << 10, .first_index = NEAR_WRAP(1024)};
	run_traffic(config, small, (struct traffic){.threads = 8, .rounds = 12, .burst = 40});
	run_traffic(config, like_a_gpu, (struct traffic){.threads = 32, .rounds = 3, .burst = 20});
}

TEST(copy_rings_carry_large_transfers)
{
	struct world_config config = {.threshold = 64, .window_bytes = 256 << 10, .max_copy = 20000};
	run_traffic(config, small, (struct traffic){.threads = 4, .rounds = 6, .burst = 6});
	run_traffic(config, like_a_gpu, (struct traffic){.threads = 8, .rounds = 3, .burst = 6});
}

TEST(descriptor_rings_carry_small_transfers)
{
	struct world_config config = {.window_bytes = 8 << 10, .first_index = NEAR_WRAP(20)};
	for (config.depth = 1; config.depth <= 16; config.depth *= 4)
		run_traffic(config, small, (struct traffic){.threads = 8, .rounds = 4, .burst = 12});
	config.depth = 64;
	run_traffic(config, like_a_gpu, (struct traffic){.threads = 32, .rounds = 2, .burst = 12});
}

TEST(descriptor_rings_carry_large_transfers)
{
	struct world_config config = {.window_bytes = 256 << 10, .depth = 8};
	run_traffic(config, small, (struct traffic){.threads = 4, .rounds = 6, .burst = 6});
}

TEST(a_wave_serves_more_rings_than_it_has_lanes)
{
	struct world_config config = {.nranks = 11, .window_bytes = 4 << 10};
	struct traffic traffic = {.threads = 6, .rounds = 6, .burst = 4};
	run_traffic(config, (struct shape){1, 3, 2}, traffic);
	config.depth = 4;
	run_traffic(config, (struct shape){1, 2, 4}, traffic);
}

/* The proxy engine's way: the ring's own calls, and no context. */
TEST(a_host_thread_feeds_a_ring)
{
	enum {
		PUTS = 600,
		BYTES = 24
	};
	sim_reset(1, TIMEOUT);
	struct world *world = world_create((struct world_config){
		.window_bytes = PUTS * BYTES, .ring_flags = ANVIL_RING_HOST_PRODUCER, .first_index = NEAR_WRAP(4096)});
	struct world_rank *self = &world->rank[0], *target = &world->rank[1];
	struct pump_host *pump = start_pump(world, small);
	uint64_t end = 0;
	for (uint64_t i = 0; i < PUTS; i++) {
		struct anvil_op op = {.dst = (uint64_t)target->in + i * BYTES,
				      .src = (uint64_t)self->out + i * BYTES,
				      .bytes = BYTES,
				      .signal = (uint64_t)target->signals,
				      .operand = 1};
		CHECK(anvil_ring_post(&self->rings[1], op, false, &end));
		CHECK_BYTES(target->in, self->out, target->signals[0] * BYTES);
	}
	SIM_UNTIL(anvil_fence_point_reached(anvil_ring_fence_point(&self->rings[1], end)));
	CHECK_EQ(target->signals[0], PUTS);
	CHECK_BYTES(target->in, self->out, PUTS * BYTES);
	finish(world, pump);
}

/* Two jobs at once, of several rounds of chunks each, and with owners in both words of pending_jobs. */
TEST(all_waves_share_a_long_copy)
{
	static const struct {
		struct shape shape;
		uint32_t channels, bytes;
	} cases[] = {{{2, 2, 4}, 1, (2 << 20) + 48}, {{6, 11, 4}, 33, 1 << 20}};
	for (size_t i = 0; i < 2; i++) {
		struct shape shape = cases[i].shape;
		uint32_t bytes = cases[i].bytes;
		sim_reset(1, TIMEOUT);
		struct world *world =
			world_create((struct world_config){.channels = cases[i].channels, .window_bytes = bytes});
		struct world_rank *self = &world->rank[0];
		self->context.base_channel = cases[i].channels > 1 ? 31 : 0;
		struct pump_host *pump = pump_create(world, shape.blocks, shape.waves, shape.lanes);
		pump_add_rank(pump, self);
		for (int peer = 0; peer < 2; peer++) {
			struct anvil_op op = {(uint64_t)world->rank[peer].in, (uint64_t)self->out, bytes,
					      (uint64_t)world->rank[peer].signals, .operand = 1};
			uint64_t end;
			CHECK(anvil_ring_post(&self->rings[peer * cases[i].channels + self->context.base_channel], op,
					      false, &end));
		}
		pump_launch(pump, ANVIL_PUMP_FULL);
		for (int peer = 0; peer < 2; peer++) {
			SIM_UNTIL(world->rank[peer].signals[0]);
			CHECK_BYTES(world->rank[peer].in, self->out, bytes);
		}
		CHECK(sim_movers() > 2 * shape.lanes);
		finish(world, pump);
	}
}

/* As a barrier needs: all of these are in one batch, whose adds would otherwise run at once. */
TEST(a_bare_strong_signal_follows_earlier_signals)
{
	for (uint64_t seed = 1; seed <= 8 * SEEDS; seed++) {
		sim_reset(seed, TIMEOUT);
		struct world *world = world_create((struct world_config){0});
		struct world_rank *self = &world->rank[0], *target = &world->rank[1];
		CHECK_OK(WORLD_PUT(self, ANVIL_THREAD, 1, 0, 16, anvil_signal_inc(0)));
		for (uint32_t signal = 1; signal < 6; signal++)
			CHECK_OK(anvil_dev_signal(&self->context, ANVIL_THREAD, 1, anvil_signal_inc(signal)));
		struct pump_host *pump = start_pump(world, (struct shape){1, 2, 8});
		for (; !target->signals[5]; sim_switch())
			for (uint32_t signal = 1; signal < 6; signal++)
				CHECK(target->signals[signal] <= target->signals[signal - 1]);
		finish(world, pump);
	}
}

TEST(a_bad_packet_fails_its_ring_alone)
{
	sim_reset(1, TIMEOUT);
	struct world *world = world_create((struct world_config){0});
	struct world_rank *self = &world->rank[0], *target = &world->rank[1];
	for (int i = 0; i < 10; i++)
		CHECK_OK(WORLD_PUT(self, ANVIL_THREAD, 1, 0, 64, anvil_signal_inc(0)));
	self->rings[1].slots[0].dword[0] = 0xFF;
	CHECK_OK(WORLD_PUT(self, ANVIL_THREAD, 0, 0, 64, anvil_signal_inc(0)));
	struct pump_host *pump = start_pump(world, small);

	CHECK_EQ(anvil_dev_flush(&self->context, ANVIL_THREAD), ANVIL_DEV_ENGINE_FAILED);
	CHECK_EQ(self->report.peer, 1);
	SIM_UNTIL(!pump_has_work(pump));
	CHECK_EQ(target->signals[0], 0);
	CHECK_FILLED(target->in, 0, 64);
	CHECK_EQ(self->signals[0], 1);
	CHECK_BYTES(self->in, self->out, 64);
	finish(world, pump);
}

static struct anvil_request valid_put(const struct world_rank *self, uint64_t offset)
{
	return (struct anvil_request){
		ANVIL_VERB_PUT, self->out_window, self->in_window, offset, offset, 16, .action = anvil_signal_inc(0)};
}

/* Returns the error that the n-th way to corrupt a put must give, or 0 if there are not so many. */
static int corrupt(struct world_rank *self, int n, struct anvil_gfd *gfd)
{
	static struct {
		struct anvil_dev_window window;
		struct anvil_dev_mapping mappings[2];
	} impostor;
	struct anvil_request request = valid_put(self, 16);
	int status = ANVIL_DEV_BAD_DESCRIPTOR;
	switch (n) {
	case 0:
		*gfd = anvil_gfd_build(3, ANVIL_GFD_PUT, &request);
		return status;
	case 1:
		*gfd = anvil_gfd_build(2, ANVIL_GFD_PUT | ANVIL_GFD_GET, &request);
		return status;
	case 2:
		request.remote_offset = 4096 - 15;
		status = ANVIL_DEV_BAD_REMOTE_RANGE;
		break;
	case 3:
		request.local = NULL;
		status = ANVIL_DEV_BAD_LOCAL_RANGE;
		break;
	case 4:
		request.action.signal = WORLD_SIGNALS;
		status = ANVIL_DEV_BAD_SIGNAL;
		break;
	case 5:
		request.action = anvil_counted(request.action, WORLD_COUNTERS);
		status = ANVIL_DEV_BAD_COUNTER;
		break;
	case 6:
		request.verb = ANVIL_VERB_PUT_VALUE;
		status = ANVIL_DEV_BAD_VALUE_SIZE;
		break;
	case 7:
		request = anvil_bare_request(anvil_signal_at(self->in_window, 20, 1));
		status = ANVIL_DEV_BAD_SIGNAL_ADDRESS;
		break;
	case 8: /* no memory at all */
	case 9: /* memory among the records that is not one */
		self->context.records = (uint64_t)&impostor;
		self->context.records_size = sizeof(impostor.window);
		impostor.mappings[1] = world_mappings(self->in_window)[1];
		request.remote = n == 8 ? (const struct anvil_dev_window *)4096 : &impostor.window;
		status = ANVIL_DEV_BAD_WINDOW;
		break;
	default:
		return 0;
	}
	*gfd = stock_descriptor(2, request);
	return status;
}

TEST(a_bad_descriptor_fails_its_context_alone)
{
	for (int n = 0, status = 1; status; n++) {
		sim_reset(n, TIMEOUT);
		struct world *world = world_create((struct world_config){.depth = 8});
		struct world_rank *self = &world->rank[0], *other = &world->rank[1];
		struct pump_host *pump = pump_create(world, 1, 2, 4);
		struct anvil_gfd bad = stock_descriptor(2, valid_put(self, 16));
		status = corrupt(self, n, &bad);
		stock_post(&self->context.descriptors, 1, stock_descriptor(2, valid_put(self, 0)));
		stock_post(&self->context.descriptors, 1, bad);
		for (uint64_t offset = 32; offset < 112; offset += 16)
			stock_post(&self->context.descriptors, 1, stock_descriptor(2, valid_put(self, offset)));
		stock_post(&other->context.descriptors, 0, stock_descriptor(2, valid_put(other, 0)));
		pump_add_rank(pump, self);
		pump_add_rank(pump, other);
		pump_watch(pump, NULL);

		size_t arrived = status ? 1 : 7;
		CHECK_EQ(self->state.error, status);
		CHECK_EQ(self->report.error, status);
		CHECK_EQ(other->signals[0], arrived);
		CHECK_FILLED(&other->signals[1], 0, sizeof(other->signals) - 8);
		CHECK_BYTES(other->in, self->out, 16 * arrived);
		CHECK_FILLED(other->in + 16 * arrived, 0, 4096 - 16 * arrived);
		CHECK_EQ(other->state.error, 0);
		CHECK_BYTES(self->in, other->out, 16);
		finish(world, pump);
	}
}

static void flood_like_nccl(const void *argument)
{
	const struct world_rank *self = argument;
	for (int i = 0; i < 20; i++)
		stock_post(&self->context.descriptors, 1, stock_descriptor(2, valid_put(self, 0)));
}

static void flood_through_the_library(const void *argument)
{
	const struct world_rank *self = argument;
	while (!WORLD_PUT(self, ANVIL_THREAD, 1, 0, 16, anvil_signal_inc(0))) {
	}
}

static void fail_in_a_flood(void (*flood)(const void *argument))
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		sim_reset(seed, TIMEOUT / 10);
		struct world *world = world_create((struct world_config){.depth = 4, .first_index = NEAR_WRAP(30)});
		struct world_rank *self = &world->rank[0], *target = &world->rank[1];
		self->context.queues = NULL;
		self->context.flags |= ANVIL_CONTEXT_PROXY_LARGE;
		struct pump_host *pump = start_pump(world, small);
		struct sim_kernel *kernel = sim_start((struct anvil_cpu_grid){1, 16, 1, false}, flood, self);
		SIM_UNTIL(target->signals[0] >= 10);
		self->state.error = ANVIL_DEV_ABORTED;
		uint64_t signalled = target->signals[0];
		pump_watch(pump, kernel);
		CHECK(target->signals[0] <= signalled + small.lanes);
		finish(world, pump);
	}
}

/* The consumer's index must not pass a ticket whose holder has yet to see that it has room. */
TEST(an_error_strands_no_unchanged_kernel)
{
	fail_in_a_flood(flood_like_nccl);
}

TEST(an_error_empties_a_ring_whose_producers_gave_up)
{
	fail_in_a_flood(flood_through_the_library);
}

TEST_MAIN(cmocka_unit_test(copy_rings_carry_small_transfers), cmocka_unit_test(copy_rings_carry_large_transfers),
	  cmocka_unit_test(descriptor_rings_carry_small_transfers),
	  cmocka_unit_test(descriptor_rings_carry_large_transfers),
	  cmocka_unit_test(a_wave_serves_more_rings_than_it_has_lanes), cmocka_unit_test(a_host_thread_feeds_a_ring),
	  cmocka_unit_test(all_waves_share_a_long_copy), cmocka_unit_test(a_bare_strong_signal_follows_earlier_signals),
	  cmocka_unit_test(a_bad_packet_fails_its_ring_alone),
	  cmocka_unit_test(a_bad_descriptor_fails_its_context_alone),
	  cmocka_unit_test(an_error_strands_no_unchanged_kernel),
	  cmocka_unit_test(an_error_empties_a_ring_whose_producers_gave_up))
