/* The pump at work: copy rings, queue pairs and shared copies. */
#include "pump_host.h"

#include "devicelib/kernel/ring.h"
#include "devicelib/pump/calls.h"
#include "tests/support/stock_gdaki.h"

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
		struct pump_host *pump = start_pump(traffic.world, shape);
		anvil_cpu_launch((struct anvil_cpu_grid){1, traffic.threads, 1, false}, traffic_kernel, &traffic);
		CHECK(config.qp_depth
			      ? self->view.queue_pairs[1].rung > (uint32_t)config.first_index + 4 * config.qp_depth
			      : self->state.operations[ANVIL_PATH_QUEUED] > 0);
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

TEST(queue_pairs_carry_small_transfers)
{
	struct world_config config = {.window_bytes = 8 << 10};
	for (config.qp_depth = 2; config.qp_depth <= 8; config.qp_depth *= 4)
		run_traffic(config, small, stock_traffic((struct traffic){.threads = 8, .rounds = 4, .burst = 12}));
	/* Past the end of a request's 16 bits, and of 32. */
	config = (struct world_config){
		.window_bytes = 8 << 10, .qp_depth = 32, .cq_depth = 512, .first_index = NEAR_WRAP(20)};
	run_traffic(config, like_a_gpu, stock_traffic((struct traffic){.threads = 32, .rounds = 3, .burst = 12}));
}

TEST(queue_pairs_carry_large_transfers)
{
	struct world_config config = {.window_bytes = 256 << 10, .qp_depth = 4};
	run_traffic(config, small, stock_traffic((struct traffic){.threads = 4, .rounds = 6, .burst = 6}));
}

TEST(a_wave_serves_more_rings_than_it_has_lanes)
{
	struct world_config config = {.nranks = 11, .window_bytes = 4 << 10};
	struct traffic traffic = {.threads = 6, .rounds = 6, .burst = 4};
	run_traffic(config, (struct shape){1, 3, 2}, traffic);
	config = (struct world_config){.nranks = 3, .window_bytes = 4 << 10, .qp_depth = 2};
	run_traffic(config, (struct shape){1, 2, 4}, stock_traffic(traffic));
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
	return (struct anvil_request){ANVIL_VERB_PUT,
				      self->out_window,
				      self->in_window,
				      offset,
				      offset,
				      16,
				      .action = anvil_counted(anvil_signal_inc(0), 0)};
}

/* Posts the n-th bad request, and returns the error that it must give; or 0 if there are not so many. */
static int post_corrupt(struct world_rank *self, int n)
{
	struct anvil_request put = valid_put(self, 16);
	struct stock_wqe good = stock_data_wqe(&put, 1, 0);
	const struct {
		int status;
		struct stock_wqe wqe;
		size_t offset; /* of 32 bits to overwrite, if it is not 0 */
		uint32_t value;
	} cases[] = {
		{ANVIL_DEV_BAD_OPCODE, .wqe = stock_bare_wqe(0x0A)},
		{ANVIL_DEV_BAD_OPCODE, .wqe = stock_bare_wqe(ANVIL_WQE_WAIT)},
		{ANVIL_DEV_BAD_OPCODE, .wqe = stock_add_wqe(ANVIL_KEY_SIGNALS, 4, 1)},
		{ANVIL_DEV_BAD_KEY, good, 24, 0},
		{ANVIL_DEV_BAD_KEY, good, 24, htobe32(ANVIL_KEY_SIGNALS)},
		{ANVIL_DEV_BAD_KEY, good, 36, 0x12345678},
		{ANVIL_DEV_BAD_KEY, .wqe = stock_add_wqe(ANVIL_KEY_COUNTERS, 0, 1)},
		{ANVIL_DEV_BAD_REMOTE_RANGE, good, 24, htobe32(ANVIL_KEY_WINDOW + 0xFFFF)},
		{ANVIL_DEV_BAD_REMOTE_RANGE, good, 20, 4096 - 15},
		{ANVIL_DEV_BAD_LOCAL_RANGE, good, 40, UINT32_MAX},
		{ANVIL_DEV_BAD_VALUE_SIZE, good, 32, ANVIL_WQE_INLINE + 9},
		{ANVIL_DEV_BAD_SIGNAL, .wqe = stock_add_wqe(ANVIL_KEY_SIGNALS, 8 * WORLD_SIGNALS, 1)},
		{ANVIL_DEV_BAD_SIGNAL_ADDRESS, .wqe = stock_add_wqe(ANVIL_KEY_WINDOW + 1, 20, 1)},
		{0, .wqe = good},
	};
	struct stock_wqe wqe = cases[n].wqe;
	if (cases[n].offset)
		stock_be32(&wqe, cases[n].offset, cases[n].value);
	stock_post_requests(&self->view.queue_pairs[1], &wqe, 1, 0);
	return cases[n].status;
}

TEST(a_bad_request_fails_its_context_alone)
{
	for (int n = 0, status = 1; status; n++) {
		sim_reset(n, TIMEOUT);
		struct world *world = world_create((struct world_config){.qp_depth = 16});
		struct world_rank *self = &world->rank[0], *other = &world->rank[1];
		struct pump_host *pump = pump_create(world, 1, 2, 4);
		stock_gdaki_post(&self->view, 1, valid_put(self, 0), 0);
		status = post_corrupt(self, n);
		for (uint64_t offset = 32; offset < 112; offset += 16)
			stock_gdaki_post(&self->view, 1, valid_put(self, offset), 0);
		stock_gdaki_post(&other->view, 0, valid_put(other, 0), 0);
		pump_add_rank(pump, self);
		pump_add_rank(pump, other);
		pump_watch(pump, NULL);
		stock_gdaki_flush(&self->view, 1);

		size_t arrived = status ? 1 : 7;
		CHECK_EQ(self->state.error, status);
		CHECK_EQ(self->report.error, status);
		CHECK_EQ(other->signals[0], status ? 1 : 6);
		CHECK(status ? self->counters[0] <= 1 : self->counters[0] == 6);
		CHECK_FILLED(&other->signals[1], 0, sizeof(other->signals) - 8);
		CHECK_BYTES(other->in, self->out, 16 * arrived);
		CHECK_FILLED(other->in + 16 * arrived, 0, 4096 - 16 * arrived);
		CHECK_EQ(other->state.error, 0);
		CHECK_BYTES(self->in, other->out, 16);
		finish(world, pump);
	}
}

static void flood(const void *argument)
{
	const struct world_rank *self = argument;
	for (int i = 0; i < 20; i++)
		stock_gdaki_post(&self->view, 1, valid_put(self, 0), 0);
	stock_gdaki_flush(&self->view, 1);
}

TEST(an_error_strands_no_unchanged_kernel)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		sim_reset(seed, TIMEOUT);
		struct world *world = world_create((struct world_config){.qp_depth = 4, .first_index = NEAR_WRAP(30)});
		struct world_rank *self = &world->rank[0], *target = &world->rank[1];
		struct pump_host *pump = start_pump(world, small);
		struct sim_kernel *kernel = sim_start((struct anvil_cpu_grid){1, 8, 1, false}, flood, self);
		SIM_UNTIL(target->signals[0] >= 10);
		self->state.error = ANVIL_DEV_ABORTED;
		uint64_t signalled = target->signals[0];
		pump_watch(pump, kernel);
		CHECK(target->signals[0] <= signalled + small.lanes);
		finish(world, pump);
	}
}

/* The slot still holds an earlier put when `ready` says that it has this one. */
TEST(a_request_is_read_only_after_its_doorbell)
{
	enum {
		PUTS = 64
	};
	sim_reset(1, TIMEOUT);
	struct world *world = world_create((struct world_config){.qp_depth = 4});
	struct world_rank *self = &world->rank[0], *target = &world->rank[1];
	struct pump_host *pump = start_pump(world, small);
	for (uint64_t i = 0; i < PUTS; i++) {
		stock_gdaki_post(&self->view, 1, valid_put(self, 16 * i), STOCK_UNRELEASED);
		SIM_UNTIL(self->counters[0] == i + 1);
		CHECK_EQ(target->signals[0], i + 1);
	}
	CHECK_EQ(self->state.error, 0);
	CHECK_BYTES(target->in, self->out, 16 * PUTS);
	finish(world, pump);
}

/* The request has come and `ready` says so, but its source is stuck on the way, and the doorbell's fence with it. */
TEST(a_source_is_read_only_after_the_doorbell_however_late)
{
	sim_reset(1, TIMEOUT);
	struct world *world = world_create((struct world_config){.qp_depth = 8});
	struct world_rank *self = &world->rank[0], *target = &world->rank[1];
	struct anvil_qp *qp = &self->view.queue_pairs[1];
	struct pump_host *pump = start_pump(world, small);
	struct anvil_request put = valid_put(self, 0);
	struct stock_wqe request = stock_data_wqe(&put, 1, 0);
	stock_write_requests(qp, qp->reserved, &request, 1);
	qp->ready = ++qp->reserved;
	sim_sleep(SIM_TICKS(1000 * 1000));
	memset(self->out, 0x5A, 16);
	stock_raise(qp->doorbell, qp->ready);
	stock_gdaki_flush(&self->view, 1);
	CHECK_FILLED(target->in, 0x5A, 16);
	finish(world, pump);
}

/* Two laps' requests have raced for a slot, and the earlier has landed last. No doorbell shows that. */
TEST(a_slot_of_another_lap_is_named_and_calls_no_more)
{
	enum {
		DEPTH = 4
	};
	sim_reset(1, TIMEOUT);
	struct world *world = world_create((struct world_config){.qp_depth = DEPTH});
	struct world_rank *self = &world->rank[0];
	struct anvil_qp *qp = &self->view.queue_pairs[1];
	struct stock_wqe add = stock_add_wqe(ANVIL_KEY_SIGNALS, 0, 1);
	struct pump_host *pump = pump_create(world, 1, 2, 4);
	pump->idle = SIM_TICKS(20000);
	pump_add_rank(pump, self);
	uint64_t first = stock_post_requests(qp, &add, 1, 0);
	for (int i = 1; i < DEPTH; i++)
		stock_post_requests(qp, &add, 1, 0);
	stock_write_requests(qp, first - DEPTH, &add, 1);
	pump_launch(pump, ANVIL_PUMP_FULL);
	pump_join(pump);
	CHECK_EQ(self->report.error, ANVIL_DEV_QUEUE_OVERRUN);
	CHECK_EQ(world->rank[1].signals[0], 0);
	const struct anvil_pump_source *source = &pump->sources[pump->control.n_sources - 2];
	CHECK(!anvil_source_calls(source));
	stock_post_requests(qp, &add, 1, 0);
	CHECK(anvil_source_calls(source));
	world_destroy(world);
}

TEST(an_overrun_queue_pair_is_named)
{
	sim_reset(1, TIMEOUT);
	struct world *world = world_create((struct world_config){.qp_depth = 4});
	struct world_rank *self = &world->rank[0];
	struct anvil_request put = valid_put(self, 0);
	put.action = anvil_no_action();
	for (int i = 0; i < 5; i++)
		stock_gdaki_post(&self->view, 1, put, STOCK_SKIP_CREDIT);
	struct pump_host *pump = start_pump(world, small);
	/* Though the slot that the host watches is a lap ahead. */
	CHECK(anvil_source_calls(&pump->sources[pump->control.n_sources - 2]));
	stock_gdaki_flush(&self->view, 1);
	CHECK_EQ(self->report.error, ANVIL_DEV_QUEUE_OVERRUN);
	CHECK_FILLED(world->rank[1].in, 0, 16);
	finish(world, pump);
}

TEST_MAIN(cmocka_unit_test(copy_rings_carry_small_transfers), cmocka_unit_test(copy_rings_carry_large_transfers),
	  cmocka_unit_test(queue_pairs_carry_small_transfers), cmocka_unit_test(queue_pairs_carry_large_transfers),
	  cmocka_unit_test(a_wave_serves_more_rings_than_it_has_lanes), cmocka_unit_test(a_host_thread_feeds_a_ring),
	  cmocka_unit_test(all_waves_share_a_long_copy), cmocka_unit_test(a_bare_strong_signal_follows_earlier_signals),
	  cmocka_unit_test(a_bad_packet_fails_its_ring_alone), cmocka_unit_test(a_bad_request_fails_its_context_alone),
	  cmocka_unit_test(an_error_strands_no_unchanged_kernel),
	  cmocka_unit_test(a_request_is_read_only_after_its_doorbell),
	  cmocka_unit_test(a_source_is_read_only_after_the_doorbell_however_late),
	  cmocka_unit_test(a_slot_of_another_lap_is_named_and_calls_no_more),
	  cmocka_unit_test(an_overrun_queue_pair_is_named))
