/* The pump's debugging modes: checking, shuffling and tracing. */
#include "pump_host.h"

#include "devicelib/pump/journal.h"
#include "tests/support/stock.h"
#include "traffic.h"

#define SEEDS (TEST_SANITIZED ? 1 : 4)
#define HOLD_TIMEOUT SIM_TICKS(400 * 1000 * 1000)
#define LANES 8
#define OUT_SERIAL 1
#define IN_SERIAL 2

struct modes {
	bool check;
	uint64_t shuffle;
	uint32_t trace; /* entries */
};

/* Rank 0, whose descriptors the pump serves, and its peer 1. */
struct scene {
	struct world *world;
	struct world_rank *self, *peer;
	struct anvil_debug_params *debug;
	struct pump_host *pump;
};

static struct scene set_up(uint64_t seed, struct modes modes, uint32_t depth, uint32_t window_bytes)
{
	sim_reset(seed, HOLD_TIMEOUT);
	struct world *world = world_create(
		(struct world_config){.depth = depth, .window_bytes = window_bytes, .first_index = NEAR_WRAP(3)});
	struct scene scene = {world, &world->rank[0], &world->rank[1], world_alloc(world, sizeof(*scene.debug)),
			      pump_create(world, 1, 3, LANES)};
	struct anvil_dev_context *context = &scene.self->context;
	*scene.debug = (struct anvil_debug_params){
		.contexts = context,
		.seed = modes.shuffle,
		.journal = modes.trace ? world_alloc(world, modes.trace * sizeof(struct anvil_journal_entry)) : NULL,
		.journaled = world_alloc(world, sizeof(uint64_t)),
		.journal_entries = modes.trace};
	context->debug = scene.debug;
	context->queues = NULL;
	context->flags |= ANVIL_CONTEXT_PROXY_LARGE | (modes.check ? ANVIL_CONTEXT_CHECK : 0);
	scene.pump->debugging = true;
	pump_add_rank(scene.pump, scene.self);
	pump_launch(scene.pump, ANVIL_PUMP_FULL);
	return scene;
}

static void settle(const struct scene *scene)
{
	while (pump_has_work(scene->pump))
		sim_sleep(SIM_TICKS(100));
}

static void tear_down(const struct scene *scene)
{
	settle(scene);
	pump_stop(scene->pump);
	world_destroy(scene->world);
}

static int put(const struct scene *scene, uint64_t offset, uint64_t bytes, struct anvil_action action)
{
	return WORLD_PUT(scene->self, ANVIL_THREAD, 1, offset, bytes, action);
}

static void post(const struct scene *scene, struct anvil_request request)
{
	stock_post(&scene->self->context.descriptors, 1, stock_descriptor(2, request));
}

static struct anvil_request put_request(const struct scene *scene, uint64_t offset, uint64_t bytes,
					struct anvil_action action)
{
	return (struct anvil_request){
		ANVIL_VERB_PUT, scene->self->out_window, scene->self->in_window, offset, offset, bytes, 0, action};
}

static void check_report(const struct scene *scene, int status, uint64_t window, uint64_t offset, uint64_t bytes)
{
	const struct anvil_dev_report *report = &scene->self->report;
	settle(scene);
	CHECK_EQ(report->error, status);
	CHECK_EQ(report->peer, 1);
	CHECK_EQ(report->window, window);
	CHECK_EQ(report->offset, offset);
	CHECK_EQ(report->size, bytes);
}

TEST(correct_traffic_passes_every_mode)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		const struct modes all[] = {{.check = true}, {.shuffle = seed}, {true, seed, 16}};
		for (size_t i = 0; i < 3; i++) {
			struct scene scene = set_up(seed, all[i], seed % 2 ? 16 : 2, seed % 2 ? 8 << 10 : 256 << 10);
			struct traffic traffic = {scene.world, seed, .threads = 4, .rounds = 3, .burst = 6};
			anvil_cpu_launch((struct anvil_cpu_grid){1, traffic.threads, 1, false}, traffic_kernel,
					 &traffic);
			CHECK(scene.self->state.operations[ANVIL_PATH_DESCRIPTOR] > 0);
			tear_down(&scene);
		}
	}
}

/* The put before it arrives; it and the one behind it do not. */
static void overwrite(uint64_t seed, uint64_t offset, uint64_t bytes, uint64_t corrupted)
{
	struct scene scene = set_up(seed, (struct modes){.check = true}, 16, 32 << 10);
	CHECK_OK(put(&scene, 0, 8, anvil_signal_inc(0)));
	CHECK_OK(put(&scene, offset, bytes, anvil_counted(anvil_signal_inc(1), 0)));
	CHECK_OK(put(&scene, 8, 8, anvil_signal_inc(2)));
	scene.self->out[offset + corrupted] ^= 0x80;
	CHECK_EQ(anvil_dev_flush(&scene.self->context, ANVIL_THREAD), ANVIL_DEV_SOURCE_CHANGED);
	check_report(&scene, ANVIL_DEV_SOURCE_CHANGED, OUT_SERIAL, offset, bytes);
	CHECK_EQ(scene.peer->signals[0], 1);
	CHECK_EQ(scene.peer->signals[1] + scene.peer->signals[2] + scene.self->counters[0], 0);
	CHECK_BYTES(scene.peer->in, scene.self->out, 8);
	CHECK_FILLED(scene.peer->in + 8, 0, offset + bytes);
	tear_down(&scene);
}

TEST(an_overwritten_source_is_named)
{
	/* This wave covers 1 KiB whole, and of a longer source both ends. */
	static const uint64_t sizes[] = {1, 4, 8, 13, 128, 129, 1000, 20000};
	for (uint64_t i = 0; i < 8; i++) {
		overwrite(i, 64 + i, sizes[i], 0);
		overwrite(i, 64 + 7 - i, sizes[i], sizes[i] - 1);
		if (sizes[i] <= 1000)
			overwrite(i, 64, sizes[i], sizes[i] * 5 / 7);
	}
}

/* The sum of all members' shares, as a wave takes it. */
static uint32_t checksum(const uint8_t *source, uint64_t bytes, uint32_t threads)
{
	uint32_t sum = 0;
	for (uint32_t member = 0; member < threads; member++)
		sum += anvil_checksum_share((uint64_t)source, bytes, member, threads);
	return sum;
}

TEST(a_checksum_covers_exactly_its_bytes)
{
	static const struct {
		uint32_t bytes, threads;
	} cases[] = {{1, 1}, {3, 32}, {9, 1}, {17, 1}, {128, 1}, {129, 32}, {4096, 32}};
	static _Alignas(8) uint8_t memory[4096 + 32];
	sim_reset(1, HOLD_TIMEOUT);
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		for (uint32_t start = 8; start < 16; start += cases[i].bytes > 1000 ? 7 : 1) {
			uint32_t bytes = cases[i].bytes, before = checksum(memory + start, bytes, cases[i].threads);
			for (uint32_t at = 0; at < bytes + 32; at++) {
				memory[at] = 1 << at / 8 % 8;
				CHECK_EQ(checksum(memory + start, bytes, cases[i].threads) != before,
					 at - start < bytes);
				memory[at] = 0;
			}
		}
	}
}

TEST(bytes_beside_a_source_may_change)
{
	struct scene scene = set_up(1, (struct modes){.check = true}, 16, 32 << 10);
	for (uint64_t offset = 17, bytes = 1; bytes < 20000; offset++, bytes = 3 * bytes + 2) {
		CHECK_OK(put(&scene, offset, bytes, anvil_no_action()));
		scene.self->out[offset - 1]++;
		scene.self->out[offset + bytes]++;
		CHECK_OK(anvil_dev_flush(&scene.self->context, ANVIL_THREAD));
		CHECK_BYTES(scene.peer->in + offset, scene.self->out + offset, bytes);
	}
	tear_down(&scene);
}

TEST(a_source_is_free_once_it_has_arrived)
{
	struct scene scene = set_up(1, (struct modes){.check = true}, 16, 128 << 10);
	uint8_t *out = scene.self->out;
	CHECK_OK(put(&scene, 0, 8, anvil_no_action()));
	SIM_UNTIL(!memcmp(scene.peer->in, out, 8));
	out[0]++;
	CHECK_OK(put(&scene, 0, 64 << 10, anvil_signal_inc(0)));
	SIM_UNTIL(scene.peer->signals[0]);
	out[0]++;
	/* Nor does it matter what becomes of the memory that a get reads. */
	CHECK_OK(anvil_dev_get(&scene.self->context, ANVIL_THREAD, 1, scene.self->in_window, 0, scene.self->out_window,
			       0, 8));
	while (pump_has_work(scene.pump)) {
		++*(uint64_t *)scene.peer->out;
		sim_sleep(SIM_TICKS(100));
	}
	CHECK_OK(anvil_dev_flush(&scene.self->context, ANVIL_THREAD));
	tear_down(&scene);
}

TEST(a_long_source_is_watched_while_it_is_copied)
{
	const uint64_t bytes = 64 << 10;
	struct scene scene = set_up(1, (struct modes){.check = true}, 16, 2 * bytes);
	post(&scene, put_request(&scene, 0, bytes, anvil_signal_inc(0)));
	SIM_UNTIL(*(uint64_t *)scene.peer->in);
	scene.self->out[bytes - 1]++;
	check_report(&scene, ANVIL_DEV_SOURCE_CHANGED, OUT_SERIAL, 0, bytes);
	CHECK_EQ(scene.peer->signals[0], 0);
	tear_down(&scene);
}

/* Returns the time per descriptor. */
static uint64_t flood(const struct scene *scene, uint32_t count)
{
	uint64_t start = anvil_cpu_clock();
	for (uint32_t i = 0; i < count; i++)
		post(scene, put_request(scene, i % 512 * 8, 8, anvil_signal_inc(0)));
	settle(scene);
	return (anvil_cpu_clock() - start) / count;
}

/* The simulator's clock counts steps, so this is no timing. */
TEST(a_long_backlog_is_sampled_and_checks_then_resume)
{
	struct scene scene = set_up(1, (struct modes){.check = true}, 256, 0);
	uint64_t first = flood(&scene, 16 * LANES), later = flood(&scene, 400 * LANES);
	CHECK(first > PUMP_HOLD / LANES);
	CHECK(later < first * 3 / 4);
	CHECK_EQ(scene.peer->signals[0], 416 * LANES);
	CHECK_BYTES(scene.peer->in, scene.self->out, 4096);
	CHECK_OK(put(&scene, 16, 8, anvil_no_action()));
	scene.self->out[16]++;
	check_report(&scene, ANVIL_DEV_SOURCE_CHANGED, OUT_SERIAL, 16, 8);
	tear_down(&scene);
}

TEST(a_deregistered_window_in_a_descriptor_is_named)
{
	struct scene scene = set_up(1, (struct modes){.check = true}, 16, 0);
	post(&scene, put_request(&scene, 0, 8, anvil_signal_inc(0)));
	settle(&scene);
	world_retire(scene.world, scene.self->in_window);
	post(&scene, put_request(&scene, 40, 24, anvil_signal_inc(0)));
	check_report(&scene, ANVIL_DEV_STALE_WINDOW, IN_SERIAL | ANVIL_WINDOW_RETIRED, 40, 24);
	CHECK_EQ(scene.peer->signals[0], 1);
	tear_down(&scene);
}

/* Whether the signal of a second put comes before the first put. Its own data never may be late. */
static bool overtakes(uint64_t seed, struct anvil_action signal, bool weak_is_strong)
{
	struct scene scene = set_up(seed, (struct modes){.shuffle = seed}, 16, 0);
	scene.debug->weak_is_strong = weak_is_strong;
	uint64_t *cell = scene.peer->signals;
	post(&scene, put_request(&scene, 0, 64, anvil_no_action()));
	if (signal.flags & ANVIL_ACTION_AT_ADDRESS) {
		cell = (uint64_t *)(scene.peer->in + signal.signal);
		signal.window = scene.self->in_window;
		post(&scene, put_request(&scene, 64, 64, anvil_no_action()));
		post(&scene, anvil_bare_request(signal));
	} else {
		post(&scene, put_request(&scene, 64, 64, anvil_counted(signal, 0)));
	}
	SIM_UNTIL(*cell);
	bool overtook = memcmp(scene.peer->in, scene.self->out, 64) != 0;
	CHECK_BYTES(scene.peer->in + 64, scene.self->out + 64, 64);
	settle(&scene);
	CHECK_BYTES(scene.peer->in, scene.self->out, 128);
	CHECK_EQ(*cell, 1);
	CHECK_EQ(scene.self->counters[0], cell == scene.peer->signals);
	tear_down(&scene);
	return overtook;
}

TEST(only_weak_signals_overtake)
{
	for (uint64_t seed = 1; seed <= 2 * SEEDS; seed++) {
		CHECK(overtakes(seed, anvil_weak(anvil_signal_inc(0)), false));
		CHECK(!overtakes(seed, anvil_signal_inc(0), false));
		CHECK(!overtakes(seed, anvil_weak(anvil_signal_inc(0)), true));
		CHECK(!overtakes(seed, anvil_weak(anvil_signal_at(NULL, 1024, 1)), false));
	}
}

TEST(shuffled_puts_are_read_late_and_land_out_of_order)
{
	for (uint64_t seed = 1; seed <= 2 * SEEDS; seed++) {
		struct scene scene = set_up(seed, (struct modes){.shuffle = seed}, 16, 0);
		uint64_t *in = (uint64_t *)scene.peer->in, *out = (uint64_t *)scene.self->out;
		for (uint64_t i = 0; i < 4; i++)
			CHECK_OK(put(&scene, 8 * i, 8, anvil_no_action()));
		sim_sleep(PUMP_HOLD / 2);
		out[0] = out[3] = seed;
		SIM_UNTIL(in[0] || in[3]);
		CHECK_EQ(in[0], 0);
		CHECK_OK(anvil_dev_flush(&scene.self->context, ANVIL_THREAD));
		CHECK_BYTES(in, out, 32);
		tear_down(&scene);
	}
}

static struct anvil_trace_event journaled(const struct scene *scene, uint64_t number)
{
	struct anvil_journal_entry entry;
	CHECK(anvil_journal_read(&scene->debug->journal[number % scene->debug->journal_entries], &entry));
	CHECK_EQ(entry.number, number);
	CHECK(entry.event.taken && entry.event.taken < entry.event.completed);
	entry.event.taken = entry.event.completed = 0;
	return entry.event;
}

#define CHECK_EVENT(scene, number, ...)                                                                   \
	do {                                                                                              \
		struct anvil_trace_event got = journaled(scene, number), want = {.peer = 1, __VA_ARGS__}; \
		CHECK_BYTES(&got, &want, sizeof(got));                                                    \
	} while (0)

TEST(the_journal_describes_each_operation)
{
	struct scene scene = set_up(1, (struct modes){.trace = 16}, 16, 0);
	const struct anvil_dev_window *in = scene.self->in_window, *out = scene.self->out_window;
	post(&scene,
	     (struct anvil_request){ANVIL_VERB_PUT, out, in, 8, 16, 24, 0, anvil_counted(anvil_signal_add(3, 7), 5)});
	post(&scene, (struct anvil_request){ANVIL_VERB_GET, in, out, 32, 40, 48, 0, anvil_no_action()});
	post(&scene, anvil_bare_request(anvil_signal_at(in, 1024, 9)));
	post(&scene, (struct anvil_request){ANVIL_VERB_PUT, out, in, 0, 4090, 8, 0, anvil_no_action()});
	settle(&scene);
	CHECK_EVENT(&scene, 0, .verb = ANVIL_VERB_PUT, .bytes = 24, .local_window = OUT_SERIAL, .local_offset = 8,
		    .remote_window = IN_SERIAL, .remote_offset = 16, .signal = 3, .operand = 7, .counter = 5,
		    .flags = ANVIL_ACTION_ADD | ANVIL_ACTION_COUNT);
	CHECK_EVENT(&scene, 1, .verb = ANVIL_VERB_GET, .bytes = 48, .local_window = IN_SERIAL, .local_offset = 32,
		    .remote_window = OUT_SERIAL, .remote_offset = 40, .flags = ANVIL_ACTION_WEAK);
	CHECK_EVENT(&scene, 2, .signal_window = IN_SERIAL, .signal = 1024, .operand = 9,
		    .flags = ANVIL_ACTION_ADD | ANVIL_ACTION_AT_ADDRESS);
	CHECK_EVENT(&scene, 3, .verb = ANVIL_VERB_PUT, .bytes = 8, .remote_offset = 4090, .flags = ANVIL_ACTION_WEAK,
		    .discarded = true);

	struct anvil_journal_entry entry;
	CHECK(!anvil_journal_read(&scene.debug->journal[4], &entry));
	scene.debug->journal[0].event.bytes++;
	CHECK(!anvil_journal_read(&scene.debug->journal[0], &entry));
	tear_down(&scene);
}

TEST(the_journal_keeps_the_latest)
{
	struct scene scene = set_up(1, (struct modes){.check = true, .trace = LANES - 3}, 64, 0);
	flood(&scene, 100);
	CHECK_EQ(*scene.debug->journaled, 100);
	for (uint64_t number = 100 - (LANES - 3); number < 100; number++)
		CHECK_EQ(journaled(&scene, number).remote_offset, 8 * number);
	tear_down(&scene);
}

TEST_MAIN(cmocka_unit_test(correct_traffic_passes_every_mode), cmocka_unit_test(an_overwritten_source_is_named),
	  cmocka_unit_test(a_checksum_covers_exactly_its_bytes), cmocka_unit_test(bytes_beside_a_source_may_change),
	  cmocka_unit_test(a_source_is_free_once_it_has_arrived),
	  cmocka_unit_test(a_long_source_is_watched_while_it_is_copied),
	  cmocka_unit_test(a_long_backlog_is_sampled_and_checks_then_resume),
	  cmocka_unit_test(a_deregistered_window_in_a_descriptor_is_named),
	  cmocka_unit_test(only_weak_signals_overtake),
	  cmocka_unit_test(shuffled_puts_are_read_late_and_land_out_of_order),
	  cmocka_unit_test(the_journal_describes_each_operation), cmocka_unit_test(the_journal_keeps_the_latest))
