/* The pump's comings and goings. */
#include "pump_host.h"

#include "tests/support/stock_gdaki.h"

#define SEEDS (TEST_SANITIZED ? 2 : 16)
#define TIMEOUT SIM_TICKS(50 * 1000 * 1000)

struct scene {
	struct world *world;
	struct world_rank *self, *target;
	struct pump_host *pump;
};

static struct scene set_up(uint64_t seed, struct world_config config)
{
	sim_reset(seed, TIMEOUT);
	struct world *world = world_create(config);
	struct scene scene = {world, &world->rank[0], &world->rank[1], pump_create(world, 2, 2, 2)};
	pump_add_rank(scene.pump, scene.self);
	return scene;
}

static void tear_down(struct scene scene)
{
	pump_stop(scene.pump);
	world_destroy(scene.world);
}

TEST(an_idle_pump_leaves_and_the_next_resumes)
{
	struct scene scene = set_up(1, (struct world_config){.first_index = NEAR_WRAP(128)});
	scene.pump->idle = SIM_TICKS(20000);
	for (uint64_t put = 1; put <= 4; put++) {
		CHECK_OK(WORLD_PUT(scene.self, ANVIL_THREAD, 1, 0, 64 * put, anvil_signal_inc(0)));
		pump_launch(scene.pump, ANVIL_PUMP_FULL);
		pump_join(scene.pump);
		CHECK_EQ(scene.target->signals[0], put);
		CHECK_BYTES(scene.target->in, scene.self->out, 64 * put);
	}
	tear_down(scene);
}

TEST(a_busy_pump_stays_for_its_lifetime)
{
	struct scene scene = set_up(1, (struct world_config){0});
	scene.pump->idle = SIM_TICKS(20000);
	scene.pump->lifetime = 10 * scene.pump->idle;
	pump_launch(scene.pump, ANVIL_PUMP_FULL);
	SIM_UNTIL(scene.pump->mailbox.running);
	for (; scene.pump->mailbox.running; sim_sleep(scene.pump->idle / 10))
		CHECK_OK(WORLD_PUT(scene.self, ANVIL_THREAD, 1, 0, 64, anvil_no_action()));
	CHECK(anvil_cpu_clock() >= scene.pump->lifetime);
	tear_down(scene);
}

/* Each wave always finds another's copy to help with. */
TEST(a_hold_ends_a_pump_that_has_long_copies_waiting)
{
	enum {
		PUTS = 200,
		BYTES = 16 << 10
	};
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		struct scene scene = set_up(seed, (struct world_config){.nranks = 8, .window_bytes = BYTES});
		scene.pump->grid = (struct anvil_cpu_grid){1, 18, 2, true};
		for (int i = 0; i < PUTS * 8; i++)
			CHECK_OK(WORLD_PUT(scene.self, ANVIL_THREAD, i % 8, 0, BYTES, anvil_no_action()));
		pump_launch(scene.pump, ANVIL_PUMP_FULL);
		SIM_UNTIL(*scene.self->rings[1].rptr);
		scene.pump->mailbox.hold = 1;
		SIM_UNTIL(scene.pump->control.pending_jobs[0]);
		uint64_t before = sim_bytes_accessed();
		pump_join(scene.pump);
		/* At most 8 more puts to each peer, of far more that wait. */
		CHECK(sim_bytes_accessed() - before <= 8 * 8 * 2 * BYTES);
		CHECK(*scene.self->rings[1].rptr < (PUTS - 8) * ANVIL_SDMA_SLOT_BYTES);
		tear_down(scene);
	}
}

/* The host takes the sources away at any moment of a launch; a pump that read them would crash. */
TEST(a_held_pump_touches_no_source)
{
	for (uint64_t seed = 1; seed <= 10 * SEEDS; seed++) {
		struct scene scene = set_up(seed, (struct world_config){0});
		struct pump_host *pump = scene.pump;
		CHECK_OK(WORLD_PUT(scene.self, ANVIL_THREAD, 1, 0, 64, anvil_signal_inc(0)));
		pump_launch(pump, ANVIL_PUMP_FULL);
		pump_launch(pump, ANVIL_PUMP_RESCUE);
		sim_sleep(SIM_TICKS(seed * seed / 16));
		pump->mailbox.hold = 1;
		SIM_UNTIL(!pump->mailbox.running);
		pump->control.sources = NULL;
		pump_join(pump);

		pump->control.sources = pump->sources;
		pump->mailbox.hold = 0;
		pump_watch(pump, NULL);
		CHECK_EQ(scene.target->signals[0], 1);
		tear_down(scene);
	}
}

/* Two pumps on one ring would repeat its signals. */
static void race_for_the_epoch(struct world_config config, uint64_t block_delay)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		struct scene scene = set_up(seed, config);
		scene.pump->idle = SIM_TICKS(1000);
		scene.pump->lifetime = SIM_TICKS(4000);
		scene.pump->block_delay = block_delay;
		struct traffic traffic = {scene.world, seed, .threads = 4, .rounds = 40, .burst = 4};
		if (config.qp_depth)
			traffic = stock_traffic(traffic);
		pump_watch(scene.pump, sim_start((struct anvil_cpu_grid){1, 4, 1, false}, traffic_kernel, &traffic));
		CHECK(scene.pump->launches > 2 * ANVIL_PUMP_MODES);
		tear_down(scene);
	}
}

TEST(launches_that_race_take_turns)
{
	race_for_the_epoch((struct world_config){.window_bytes = 32 << 10}, 0);
	race_for_the_epoch((struct world_config){.window_bytes = 32 << 10, .qp_depth = 4}, 0);
}

/* Late enough for the edge of an epoch's opening, for a closed one, and for an epoch of its own. */
TEST(the_pump_starts_without_its_late_blocks)
{
	for (uint64_t delay = SIM_TICKS(2000); delay <= SIM_TICKS(8000); delay *= 2)
		race_for_the_epoch((struct world_config){.window_bytes = 32 << 10}, delay);
}

TEST(the_pump_takes_more_blocks_only_under_load)
{
	enum {
		BYTES = 1 << 20
	};
	struct scene scene = set_up(1, (struct world_config){.window_bytes = BYTES});
	struct pump_host *pump = scene.pump;
	const struct anvil_pump_launch *last = &pump->streams[ANVIL_PUMP_FULL].launch;
	pump->grid = (struct anvil_cpu_grid){3, 16, 4, true};
	pump->elastic = true;
	pump->idle = SIM_TICKS(20000);
	static const uint64_t sizes[] = {64, BYTES, 64, 64};
	static const uint32_t blocks[] = {1, 3, 3, 1};
	for (uint64_t i = 0; i < 4; i++) {
		CHECK_OK(WORLD_PUT(scene.self, ANVIL_THREAD, 1, 0, sizes[i], anvil_signal_inc(0)));
		for (; pump_has_work(pump); pump_join(pump))
			pump_launch(pump, ANVIL_PUMP_FULL);
		CHECK_EQ(scene.target->signals[0], i + 1);
		CHECK_BYTES(scene.target->in, scene.self->out, sizes[i]);
		CHECK_EQ(last->blocks, blocks[i]);
	}
	tear_down(scene);
}

enum {
	LANES = 4,
	BACKLOG = 32 * LANES,
	SHORT_BACKLOG = 24 * LANES, /* a wide pump ends it before it narrows again */
	PUT_BYTES = 12,		    /* small enough to try a burst, which takes none of them */
};

/* A pump of one serving wave a block, and a backlog in the queue pairs to the first `peers`. */
static struct scene set_up_backlogs(int peers, uint64_t puts)
{
	struct scene scene = set_up(1, (struct world_config){.qp_depth = 2 * BACKLOG});
	scene.pump->grid = (struct anvil_cpu_grid){3, 2 * LANES, LANES, true};
	scene.pump->idle = SIM_TICKS(20000);
	struct anvil_request put = {ANVIL_VERB_PUT, scene.self->out_window, scene.self->in_window, .bytes = PUT_BYTES,
				    .action = anvil_no_action()};
	for (int peer = 0; peer < peers; peer++)
		for (put.remote_offset = 0; put.remote_offset < puts * PUT_BYTES; put.remote_offset += PUT_BYTES) {
			put.local_offset = put.remote_offset;
			stock_gdaki_post(&scene.self->view, peer, put, 0);
		}
	return scene;
}

/* Changing sources after every batch would take most of the time. */
TEST(backlogs_on_one_wave_take_turns_of_several_batches)
{
	struct scene scene = set_up_backlogs(2, BACKLOG);
	const struct anvil_qp *pairs = scene.self->view.queue_pairs;
	uint64_t seen[2] = {pairs[0].completed, pairs[1].completed};
	scene.pump->grid.blocks = 1;
	pump_launch(scene.pump, ANVIL_PUMP_FULL);
	for (int turn = 0; seen[1] != pairs[1].ready; turn = !turn) {
		SIM_UNTIL(pairs[0].completed != seen[0] || pairs[1].completed != seen[1]);
		CHECK_EQ(pairs[turn].completed - seen[turn], 8 * LANES);
		CHECK_EQ(pairs[!turn].completed, seen[!turn]);
		seen[turn] = pairs[turn].completed;
	}
	CHECK_BYTES(scene.self->in, scene.self->out, BACKLOG * PUT_BYTES);
	CHECK_BYTES(scene.target->in, scene.self->out, BACKLOG * PUT_BYTES);
	tear_down(scene);
}

TEST(backlogs_on_one_wave_widen_the_pump)
{
	for (int peers = 1; peers <= 2; peers++) {
		struct scene scene = set_up_backlogs(peers, SHORT_BACKLOG);
		scene.pump->elastic = true;
		for (; pump_has_work(scene.pump); pump_join(scene.pump))
			pump_launch(scene.pump, ANVIL_PUMP_FULL);
		CHECK_EQ(scene.pump->streams[ANVIL_PUMP_FULL].launch.blocks, peers == 1 ? 1 : 3);
		CHECK_BYTES(scene.world->rank[peers - 1].in, scene.self->out, SHORT_BACKLOG * PUT_BYTES);
		tear_down(scene);
	}
}

TEST_MAIN(cmocka_unit_test(backlogs_on_one_wave_take_turns_of_several_batches),
	  cmocka_unit_test(backlogs_on_one_wave_widen_the_pump),
	  cmocka_unit_test(the_pump_takes_more_blocks_only_under_load),
	  cmocka_unit_test(an_idle_pump_leaves_and_the_next_resumes),
	  cmocka_unit_test(a_busy_pump_stays_for_its_lifetime),
	  cmocka_unit_test(a_hold_ends_a_pump_that_has_long_copies_waiting),
	  cmocka_unit_test(a_held_pump_touches_no_source), cmocka_unit_test(launches_that_race_take_turns),
	  cmocka_unit_test(the_pump_starts_without_its_late_blocks))
