/* The library's GPU form on the simulated GPU: copies, fences, and calls by waves and blocks. */
#include "pump_host.h"

#include "devicelib/common/copy.h"
#include "plugin/util/system.h"
#include "tests/support/random.h"

#define SEEDS (TEST_SANITIZED ? 1 : 8)
#define DEVICE_TIMEOUT SIM_TICKS(50 * 1000 * 1000)

static void check_copy(const struct world_rank *self, uint32_t to, uint32_t from, uint32_t bytes, uint32_t threads)
{
	uint64_t accessed = sim_bytes_accessed(), singly = sim_single_bytes_accessed();
	for (uint32_t member = 0; member < threads; member++)
		anvil_copy((uint64_t)self->in + to, (uint64_t)self->out + from, bytes, member, threads);
	/* A skewed source is read in pairs of vectors. */
	CHECK(sim_bytes_accessed() - accessed <= (to % 16 == from % 16 ? 2 : 3) * bytes);
	/* A peer may poll a word of the payload. */
	CHECK((to | from | bytes) % 4 || sim_single_bytes_accessed() == singly);
	CHECK_BYTES(self->in + to, self->out + from, bytes);
	memset(self->in + to, 0, bytes);
	CHECK_FILLED(self->in, 0, bytes + 64);
}

/* The simulator refuses a misaligned access, as a GPU does. */
TEST(the_gpus_copy_is_exact_at_every_size_and_alignment)
{
	static const uint32_t thread_counts[] = {1, 2, 3, 32};
	sim_reset(0, DEVICE_TIMEOUT);
	struct world *world = world_create((struct world_config){.nranks = 1, .window_bytes = 8192});
	for (size_t i = 0; i < ANVIL_COUNT_OF(thread_counts); i++) {
		uint32_t threads = thread_counts[i], round = 16 * ANVIL_COPY_DEPTH * threads;
		for (uint32_t skew = 0; skew < 256; skew += TEST_SANITIZED ? 7 : 1) {
			for (uint32_t bytes = 0; bytes <= 160; bytes++)
				check_copy(&world->rank[0], skew % 16, skew / 16, bytes, threads);
			for (uint32_t bytes = round - 17; bytes <= round + 17; bytes++)
				check_copy(&world->rank[0], skew % 16, skew / 16, bytes, threads);
			check_copy(&world->rank[0], skew % 16, skew / 16, 3 * round + skew, threads);
		}
	}
	world_destroy(world);
}

TEST(a_wider_release_comes_before_the_data)
{
	for (enum anvil_scope given = ANVIL_SCOPE_THREAD; given <= ANVIL_SCOPE_SYSTEM; given++) {
		for (enum anvil_scope required = ANVIL_SCOPE_THREAD; required <= ANVIL_SCOPE_SYSTEM; required++) {
			sim_reset(0, DEVICE_TIMEOUT);
			struct world *world = world_create((struct world_config){.threshold = 128});
			struct world_rank *self = &world->rank[0];
			CHECK_OK(WORLD_PUT(self, ANVIL_THREAD, 1, 0, 8,
					   anvil_released(anvil_no_action(), given, required)));
			CHECK_EQ(sim_released_before_data(), required > given ? required : ANVIL_SCOPE_THREAD);
			CHECK_BYTES(world->rank[1].in, self->out, 8);
			world_destroy(world);
		}
	}
}

struct job {
	struct world *world;
	enum anvil_group group;
	uint64_t seed;
};

static struct pump_host *pump_for_all(struct world *world)
{
	struct pump_host *pump = pump_create(world, 1, 3, 2);
	for (uint32_t rank = 0; rank < world->config.nranks; rank++)
		pump_add_rank(pump, &world->rank[rank]);
	pump_launch(pump, ANVIL_PUMP_FULL);
	return pump;
}

enum {
	RANKS = 3,
	PART = 640,
	ROUNDS = 10
};

static uint64_t part_size(const struct job *job, uint32_t round, uint32_t from, uint32_t to)
{
	uint64_t random = job->seed << 32 | round << 16 | from << 8 | to;
	return test_random_below(&random, PART + 1);
}

/* A block per rank. Each round its threads write the source, and all-to-all puts lie between two barriers. */
static void all_to_all(const void *argument)
{
	const struct job *job = argument;
	uint32_t rank = anvil_dev_block_index(), member = anvil_dev_group_rank(job->group);
	struct world_rank *self = &job->world->rank[rank];
	for (uint32_t round = 0; round < ROUNDS; round++) {
		for (uint32_t at = member; at < PART; at += anvil_dev_group_size(job->group))
			self->out[at] = (uint8_t)(1 + round * RANKS + rank);
		for (uint32_t peer = 0; peer < RANKS; peer++)
			CHECK_OK(anvil_dev_put(&self->context, job->group, (int)peer, self->in_window, rank * PART,
					       self->out_window, 0, part_size(job, round, rank, peer),
					       anvil_no_action()));
		CHECK_OK(anvil_dev_barrier(&self->context, job->group, round / 4));
		for (uint32_t peer = 0; peer < RANKS; peer++)
			CHECK_FILLED(self->in + peer * PART, 1 + round * RANKS + peer,
				     part_size(job, round, peer, rank));
		CHECK_OK(anvil_dev_barrier(&self->context, job->group, round / 4));
	}
}

TEST(a_barrier_brings_every_ranks_puts)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		for (enum anvil_group group = ANVIL_THREAD; group <= ANVIL_BLOCK; group++) {
			sim_reset(seed, DEVICE_TIMEOUT);
			struct job job = {world_create((struct world_config){.nranks = RANKS, .threshold = PART / 2}),
					  group, seed};
			struct pump_host *pump = pump_for_all(job.world);
			uint32_t threads = 1U << group;
			anvil_cpu_launch((struct anvil_cpu_grid){RANKS, threads, ANVIL_MIN(threads, 2), false},
					 all_to_all, &job);
			pump_stop(pump);
			world_destroy(job.world);
		}
	}
}

static void put_from_every_lane(const void *argument)
{
	struct world_rank *self = (struct world_rank *)argument;
	uint32_t id = anvil_thread_index();
	CHECK_OK(WORLD_PUT(self, ANVIL_THREAD, 1, 16 * id, 16, anvil_no_action()));
}

static void signal_as_a_block(const void *argument)
{
	CHECK_OK(anvil_dev_signal(argument, ANVIL_BLOCK, 1, anvil_signal_inc(0)));
}

/* The host takes the mapping away while the kernel runs, and only some threads have read it before. */
static void put_while_the_peer_deregisters(const void *argument)
{
	struct world_rank *self = (struct world_rank *)argument;
	struct {
		struct anvil_dev_window window;
		struct anvil_dev_mapping peers[2];
	} as_seen = {*self->in_window, {world_mappings(self->in_window)[0], world_mappings(self->in_window)[1]}};
	if (anvil_thread_index() >= anvil_wave_size())
		as_seen.peers[1].base = 0;
	CHECK_OK(anvil_dev_put(&self->context, ANVIL_BLOCK, 1, &as_seen.window, 0, self->out_window, 0, 4096,
			       anvil_signal_inc(0)));
	CHECK_EQ(PEEK(*(uint64_t *)self->context.peer_signals[1].base), 1);
}

TEST(a_block_keeps_in_step_when_a_mapping_goes_during_a_put)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		sim_reset(seed, DEVICE_TIMEOUT);
		struct world *world = world_create((struct world_config){.threshold = WORLD_ALL_DIRECT});
		anvil_cpu_launch((struct anvil_cpu_grid){1, 4, 2, false}, put_while_the_peer_deregisters,
				 &world->rank[0]);
		world_destroy(world);
	}
}

TEST(a_strong_signal_covers_a_blocks_puts_on_four_channels)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		sim_reset(seed, DEVICE_TIMEOUT);
		struct world *world = world_create((struct world_config){.channels = 4});
		struct world_rank *self = &world->rank[0];
		anvil_cpu_launch((struct anvil_cpu_grid){1, 256, 32, true}, put_from_every_lane, self);
		CHECK_EQ(self->context.dirty[0], 0xF0);
		struct sim_kernel *kernel = sim_start((struct anvil_cpu_grid){1, 4, 2, false}, signal_as_a_block, self);
		struct pump_host *pump = pump_for_all(world);
		SIM_UNTIL(world->rank[1].signals[0]);
		CHECK_BYTES(world->rank[1].in, self->out, 4096);
		sim_join(kernel);
		pump_stop(pump);
		world_destroy(world);
	}
}

/* Puts and flushes race on one queue's dirty bit; a flush that ends early finds its bytes missing. */
static void put_and_flush(const void *argument)
{
	struct world *world = (struct world *)argument;
	struct world_rank *self = &world->rank[0];
	for (uint64_t at = 8 * anvil_thread_index(); at < 2048; at += 8 * anvil_block_size()) {
		CHECK_OK(WORLD_PUT(self, ANVIL_THREAD, 1, at, 8, anvil_no_action()));
		CHECK_OK(anvil_dev_flush(&self->context, ANVIL_THREAD));
		CHECK_BYTES(world->rank[1].in + at, self->out + at, 8);
	}
}

TEST(racing_flushes_lose_no_put)
{
	for (uint64_t seed = 1; seed <= 4 * SEEDS; seed++) {
		sim_reset(seed, DEVICE_TIMEOUT);
		struct world *world = world_create((struct world_config){.first_index = NEAR_WRAP(512)});
		struct pump_host *pump = pump_for_all(world);
		anvil_cpu_launch((struct anvil_cpu_grid){1, 2 + seed % 3, 1, false}, put_and_flush, world);
		pump_stop(pump);
		world_destroy(world);
	}
}

enum wait {
	SIGNAL,
	SIGNAL_AT,
	TIMED_SIGNAL,
	COUNTER,
	FLUSH,
	BARRIER,
	WAITS
};

struct waiter {
	struct world_rank *self;
	enum anvil_group group;
	enum wait wait;
	uint64_t timeout;
	int outcome;
};

static int wait_in_vain(const struct waiter *waiter)
{
	const struct anvil_dev_context *context = &waiter->self->context;
	switch (waiter->wait) {
	case SIGNAL:
		return anvil_dev_signal_wait(context, waiter->group, 0, 1);
	case SIGNAL_AT:
		return anvil_dev_signal_wait_at(context, waiter->group, waiter->self->in_window, 0, 1);
	case TIMED_SIGNAL:
		return anvil_dev_signal_wait_for(context, waiter->group, 0, 1, waiter->timeout);
	case COUNTER:
		return anvil_dev_counter_wait(context, waiter->group, 0, 1);
	case FLUSH:
		return anvil_dev_flush_for(context, waiter->group, ANVIL_ALL_PEERS, waiter->timeout);
	default:
		return anvil_dev_barrier(context, waiter->group, 0);
	}
}

static void waiter_kernel(const void *argument)
{
	const struct waiter *waiter = argument;
	CHECK_EQ(wait_in_vain(waiter), waiter->outcome);
}

enum ending {
	HOST_ERROR,
	ABORT_FLAG,
	TIMEOUT
};

static void end_a_wait(enum wait wait, enum ending ending)
{
	const uint64_t a_while = SIM_TICKS(20000);
	for (enum anvil_group group = ANVIL_THREAD; group <= ANVIL_BLOCK; group++) {
		sim_reset(1, DEVICE_TIMEOUT);
		struct world *world = world_create((struct world_config){0});
		struct waiter waiter = {&world->rank[0], group, wait, ending == TIMEOUT ? 2 * a_while : ANVIL_FOREVER,
					ending == TIMEOUT ? ANVIL_DEV_TIMED_OUT : ANVIL_DEV_ABORTED};
		uint32_t flag = 0;
		anvil_dev_watch_abort(&waiter.self->context, &flag);
		CHECK_OK(WORLD_PUT(waiter.self, ANVIL_THREAD, 1, 0, 8, anvil_no_action()));
		uint32_t threads = 1U << group;
		struct sim_kernel *kernel = sim_start((struct anvil_cpu_grid){1, threads, ANVIL_MIN(threads, 2), false},
						      waiter_kernel, &waiter);
		sim_sleep(a_while);
		CHECK(!sim_done(kernel));
		if (ending == HOST_ERROR)
			waiter.self->state.error = ANVIL_DEV_ABORTED;
		flag = ending == ABORT_FLAG;
		sim_join(kernel);
		CHECK_EQ(waiter.self->report.error, ending == ABORT_FLAG ? ANVIL_DEV_ABORTED : 0);
		world_destroy(world);
	}
}

TEST(an_abort_ends_every_wait_for_the_whole_group)
{
	for (enum wait wait = 0; wait < WAITS; wait++) {
		end_a_wait(wait, HOST_ERROR);
		end_a_wait(wait, ABORT_FLAG);
	}
}

TEST(a_timeout_reaches_the_whole_group)
{
	end_a_wait(TIMED_SIGNAL, TIMEOUT);
	end_a_wait(FLUSH, TIMEOUT);
}

TEST_MAIN(cmocka_unit_test(a_block_keeps_in_step_when_a_mapping_goes_during_a_put),
	  cmocka_unit_test(the_gpus_copy_is_exact_at_every_size_and_alignment),
	  cmocka_unit_test(a_wider_release_comes_before_the_data), cmocka_unit_test(a_barrier_brings_every_ranks_puts),
	  cmocka_unit_test(a_strong_signal_covers_a_blocks_puts_on_four_channels),
	  cmocka_unit_test(racing_flushes_lose_no_put), cmocka_unit_test(an_abort_ends_every_wait_for_the_whole_group),
	  cmocka_unit_test(a_timeout_reaches_the_whole_group))
