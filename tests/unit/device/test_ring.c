/* The producers' side of a copy ring, against a strict model of SDMA hardware. */
#include "simulator.h"

#include "devicelib/kernel/ring.h"
#include "devicelib/pump/executor.h"
#include "tests/support/random.h"
#include "traffic.h"

#define SEEDS (TEST_SANITIZED ? 1 : 8)
#define TIMEOUT SIM_TICKS(1000 * 1000 * 1000)
#define POISON 0xA5
#define LANE_BYTES 32

struct hardware {
	const struct anvil_ring *ring;
	uint64_t doorbell;
};

/* Runs what the doorbell announces. Slots are poisoned as they are freed, so one that is not whole is refused. */
static void run_hardware(struct hardware *hardware)
{
	const struct anvil_ring *ring = hardware->ring;
	CHECK(anvil_reached64(*ring->doorbell, hardware->doorbell));
	CHECK(anvil_reached64(*ring->wptr, *ring->doorbell));
	if (*ring->doorbell == hardware->doorbell)
		return;
	hardware->doorbell = *ring->doorbell;
	CHECK(*ring->wptr - *ring->rptr < ring->size);
	static struct anvil_op fetched[ANVIL_RING_MIN_BYTES / ANVIL_SDMA_SLOT_BYTES];
	struct anvil_op *end = fetched;
	for (; *ring->rptr != *ring->wptr; *ring->rptr += ANVIL_SDMA_SLOT_BYTES, end++) {
		struct anvil_sdma_slot *slot = (void *)anvil_slot_at(ring->slots, ring->size, *ring->rptr);
		CHECK(anvil_packet_decode(slot, end) && (end->bytes || end->signal) && !end->after_signals);
		memset(slot, POISON, sizeof(*slot));
	}
	/* As on hardware, rptr has passed packets that have yet to run. */
	sim_sleep(SIM_TICKS(50));
	for (const struct anvil_op *op = fetched; op < end; op++)
		anvil_execute(op);
}

static struct world *make_world(uint32_t nranks, uint32_t window_bytes)
{
	struct world *world = world_create((struct world_config){.nranks = nranks,
								 .window_bytes = window_bytes,
								 .ring_flags = ANVIL_RING_HARDWARE,
								 .first_index = 0 - 3ULL * ANVIL_RING_MIN_BYTES / 2,
								 .doorbells = true});
	for (uint32_t peer = 0; peer < nranks; peer++)
		memset(world->rank[0].rings[peer].slots, POISON, ANVIL_RING_MIN_BYTES);
	return world;
}

/* Until the kernel has ended; by then the doorbell must have announced all that was reserved. */
static void serve(struct world *world, struct sim_kernel *kernel)
{
	struct hardware hardware[2];
	uint32_t rings = world->config.nranks;
	for (uint32_t i = 0; i < rings; i++)
		hardware[i] = (struct hardware){&world->rank[0].rings[i], *world->rank[0].rings[i].rptr};
	for (bool done = false; !done; sim_sleep(SIM_TICKS(50))) {
		done = sim_done(kernel);
		for (uint32_t i = 0; i < rings; i++)
			run_hardware(&hardware[i]);
	}
	sim_join(kernel);
	for (uint32_t i = 0; i < rings; i++)
		CHECK_EQ(*hardware[i].ring->rptr, hardware[i].ring->control->reserved);
}

struct flood {
	struct world *world;
	uint64_t seed;
	uint32_t rounds;
	/* What the packets add up to, by peer and thread. */
	struct lane_total {
		uint64_t signal, counter;
		uint8_t bytes[LANE_BYTES];
	} totals[2][128];
};

/* Every lane submits a random mix of a copy or a write, a signal and a counter. */
static void flood_kernel(const void *argument)
{
	struct flood *flood = (struct flood *)argument;
	struct world_rank *self = &flood->world->rank[0];
	uint32_t id = anvil_thread_index();
	uint64_t random = flood->seed << 32 | id, end;
	for (uint32_t round = 0; round < flood->rounds; round++) {
		uint64_t dice = test_random(&random), value = test_random(&random);
		uint32_t peer = (dice >> 32) % flood->world->config.nranks;
		struct lane_total *total = &flood->totals[peer][id];
		struct lane_total *target = (struct lane_total *)flood->world->rank[peer].in + id;
		struct anvil_op op = {.dst = (uint64_t)target->bytes, .operand = value};
		if (dice & 3) {
			op.is_value = (dice & 3) == 1;
			op.bytes = op.is_value ? 4ULL << (dice >> 8 & 1) : 1 + (dice >> 8) % LANE_BYTES;
			op.src = op.is_value ? value : (uint64_t)self->out + (dice >> 16 & 0xFF);
			memcpy(total->bytes, op.is_value ? (void *)&value : (void *)op.src, op.bytes);
		}
		if (dice & 0xC || !op.bytes) {
			op.signal = (uint64_t)&target->signal;
			total->signal += value;
		}
		if (dice & 0x30) {
			op.counter = (uint64_t)&target->counter;
			total->counter++;
		}
		CHECK(anvil_ring_submit(&self->rings[peer], &op, round & 1, &end));
	}
}

/* Returns how often the first ring wrapped. */
static uint64_t run_flood(uint64_t seed, uint32_t rings, struct anvil_cpu_grid grid, uint32_t rounds)
{
	sim_reset(seed, TIMEOUT);
	struct flood flood = {.seed = seed, .rounds = rounds};
	flood.world = make_world(rings, sizeof(flood.totals[0]));
	serve(flood.world, sim_start(grid, flood_kernel, &flood));
	for (uint32_t peer = 0; peer < rings; peer++)
		CHECK_BYTES(flood.world->rank[peer].in, flood.totals[peer], sizeof(flood.totals[peer]));
	uint64_t wraps = (*flood.world->rank[0].rings[0].rptr - flood.world->config.first_index) / ANVIL_RING_MIN_BYTES;
	world_destroy(flood.world);
	return wraps;
}

TEST(the_smallest_ring_takes_10000_wraps_from_64_lanes)
{
	uint32_t wraps = TEST_SANITIZED ? 50 : 10000;
	CHECK(run_flood(1, 1, (struct anvil_cpu_grid){1, 64, 16, true}, 9 * wraps / 5) >= wraps);
}

TEST(whole_wavefronts_fit_the_smallest_ring)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++)
		run_flood(seed, 1, (struct anvil_cpu_grid){1, 128, 64, true}, 16);
}

TEST(lanes_of_one_wave_feed_different_rings)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++)
		run_flood(seed, 2, (struct anvil_cpu_grid){1, 128, 32, true}, 16);
}

TEST(threads_on_their_own_share_doorbells)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++)
		run_flood(seed, 2, (struct anvil_cpu_grid){1, 16, 1, false}, 100);
}

/* A flush on hardware cannot go by rptr. */
TEST(marks_tell_when_hardware_is_done)
{
	for (uint64_t seed = 1; seed <= 2 * SEEDS; seed++) {
		sim_reset(seed, TIMEOUT / 100);
		struct traffic traffic = {make_world(2, 16 << 10), seed, .threads = 4, .rounds = 30, .burst = 3};
		traffic.world->rank[0].context.threshold = 16;
		serve(traffic.world, sim_start((struct anvil_cpu_grid){1, 4, 1, false}, traffic_kernel, &traffic));
		CHECK(traffic.world->rank[0].rings[1].control->marks_done > 0);
		world_destroy(traffic.world);
	}
}

TEST_MAIN(cmocka_unit_test(the_smallest_ring_takes_10000_wraps_from_64_lanes),
	  cmocka_unit_test(whole_wavefronts_fit_the_smallest_ring),
	  cmocka_unit_test(lanes_of_one_wave_feed_different_rings),
	  cmocka_unit_test(threads_on_their_own_share_doorbells), cmocka_unit_test(marks_tell_when_hardware_is_done))
