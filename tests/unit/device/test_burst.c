/* The pump's bursts: backlogs of word puts, and whatever may lie among them. */
#include "pump_host.h"

#include "tests/support/stock_gdaki.h"

#define TIMEOUT SIM_TICKS(100 * 1000 * 1000)
#define WINDOW 4096
#define DEPTH 64
#define LANES 4
/* Every place in a burst, and then some. */
#define PLACES (TEST_SANITIZED ? 3 : 18)

static struct anvil_request word_put(const struct world_rank *self, uint64_t index)
{
	uint64_t width = 4U << index % 3, offset = 16 * index + (16 - width) * (index % 2);
	return (struct anvil_request){ANVIL_VERB_PUT, self->out_window,		  self->in_window, offset ^ 16, offset,
				      width,	      .action = anvil_no_action()};
}

enum oddity {
	UNALIGNED,
	LONGER,
	SIGNALLED,
	OTHER_SOURCE,
	OTHER_TARGET,
	FIRST_REFUSED,
	PAST_THE_SOURCE = FIRST_REFUSED,
	PAST_THE_TARGET,
	UNKNOWN_OPCODE,
	ODDITIES,
};

static struct anvil_request odd_put(const struct world_rank *self, uint64_t index, enum oddity oddity)
{
	struct anvil_request put = word_put(self, index);
	put.local_offset += oddity == UNALIGNED;
	put.bytes = oddity == LONGER ? 32 : put.bytes;
	put.action = oddity == SIGNALLED ? anvil_signal_inc(0) : put.action;
	/* The upper halves of the windows are used by nothing else. */
	put.remote_offset += oddity == LONGER || oddity == OTHER_TARGET ? WINDOW / 2 : 0;
	put.local_offset += oddity == OTHER_SOURCE ? WINDOW / 2 : 0;
	put.local = oddity == OTHER_SOURCE ? self->in_window : put.local;
	put.remote = oddity == OTHER_TARGET ? self->out_window : put.remote;
	put.local_offset = oddity == PAST_THE_SOURCE ? WINDOW : put.local_offset;
	put.remote_offset = oddity == PAST_THE_TARGET ? WINDOW : put.remote_offset;
	return put;
}

static void run_backlog(enum oddity oddity, uint64_t place)
{
	static const int refusals[ODDITIES] = {[PAST_THE_SOURCE] = ANVIL_DEV_BAD_LOCAL_RANGE,
					       [PAST_THE_TARGET] = ANVIL_DEV_BAD_REMOTE_RANGE,
					       [UNKNOWN_OPCODE] = ANVIL_DEV_BAD_OPCODE};
	sim_reset(place, TIMEOUT);
	struct world *world = world_create((struct world_config){
		.window_bytes = WINDOW, .qp_depth = 2 * DEPTH, .first_index = NEAR_WRAP(3 * place)});
	struct world_rank *self = &world->rank[0], *target = &world->rank[1];
	uint8_t *in = world_alloc(world, WINDOW), *out = memcpy(world_alloc(world, WINDOW), target->out, WINDOW);
	memset(self->in, 0x5A, WINDOW);
	for (uint64_t i = 0; i < DEPTH; i++) {
		struct anvil_request put = i == place ? odd_put(self, i, oddity) : word_put(self, i);
		struct stock_wqe unknown = stock_bare_wqe(0x0A);
		if (i == place && oddity == UNKNOWN_OPCODE)
			stock_post_requests(&self->view.queue_pairs[1], &unknown, 1, 0);
		else
			stock_gdaki_post(&self->view, 1, put, 0);
		if (i < place || oddity < FIRST_REFUSED)
			memcpy((put.remote == self->in_window ? in : out) + put.remote_offset,
			       (put.local == self->in_window ? self->in : self->out) + put.local_offset, put.bytes);
	}
	struct pump_host *pump = pump_create(world, 1, 2, LANES);
	pump_add_rank(pump, self);
	pump_watch(pump, NULL);
	pump_stop(pump);

	CHECK_EQ(self->state.error, refusals[oddity]);
	CHECK_EQ(target->signals[0], oddity == SIGNALLED);
	CHECK_BYTES(target->in, in, WINDOW);
	CHECK_BYTES(target->out, out, WINDOW);
	stock_gdaki_flush(&self->view, 1);
	world_destroy(world);
}

TEST(a_burst_stops_at_what_is_not_a_word_put)
{
	for (enum oddity oddity = 0; oddity < ODDITIES; oddity++)
		for (uint64_t place = 2 * LANES; place < 2 * LANES + PLACES; place++)
			run_backlog(oddity, place);
}

static void flood(const void *argument)
{
	const struct world_rank *self = argument;
	for (uint64_t i = anvil_thread_index(); i < WINDOW / 16; i += anvil_block_size())
		stock_gdaki_post(&self->view, 1, word_put(self, i), 0);
}

TEST(bursts_keep_up_with_many_producers)
{
	for (uint32_t depth = 4; depth <= 256; depth *= 2) {
		sim_reset(depth, TIMEOUT);
		struct world *world = world_create((struct world_config){
			.window_bytes = WINDOW, .qp_depth = depth, .cq_depth = 1024, .first_index = NEAR_WRAP(101)});
		struct world_rank *self = &world->rank[0];
		uint8_t *expected = world_alloc(world, WINDOW);
		for (uint64_t i = 0; i < WINDOW / 16; i++) {
			struct anvil_request put = word_put(self, i);
			memcpy(expected + put.remote_offset, self->out + put.local_offset, put.bytes);
		}
		struct pump_host *pump = pump_create(world, 1, 2, depth < 64 ? LANES : 32);
		pump_add_rank(pump, self);
		pump_watch(pump, sim_start((struct anvil_cpu_grid){1, 32, 1, false}, flood, self));
		pump_stop(pump);
		CHECK_EQ(self->state.error, 0);
		CHECK_BYTES(world->rank[1].in, expected, WINDOW);
		world_destroy(world);
	}
}

/* A kernel that shares a queue pair by block, or not at all, may keep an old `polled` in its cache. */
static bool entry_is_complete(const struct anvil_qp *stale, uint64_t index)
{
	struct anvil_qp copy = *stale;
	return stock_is_complete(&copy, index);
}

static void complete_backlog(uint32_t count, uint32_t cq_depth)
{
	sim_reset(count, TIMEOUT);
	struct world *world = world_create((struct world_config){
		.window_bytes = WINDOW, .qp_depth = 2 * DEPTH, .cq_depth = cq_depth, .first_index = NEAR_WRAP(20)});
	struct world_rank *self = &world->rank[0];
	const struct anvil_qp *qp = &self->view.queue_pairs[1], stale = *qp;
	uint64_t end = stale.polled + count;
	for (uint64_t i = 0; i < count; i++)
		stock_gdaki_post(&self->view, 1, word_put(self, i), 0);
	struct pump_host *pump = pump_create(world, 1, 2, LANES);
	pump_add_rank(pump, self);
	pump_launch(pump, ANVIL_PUMP_FULL);
	for (uint64_t index = stale.polled; index != end; index++) {
		SIM_UNTIL(anvil_load64(&qp->polled) > index);
		CHECK(entry_is_complete(&stale, index));
	}
	pump_stop(pump);
	for (uint64_t index = end; index != stale.polled + cq_depth; index++)
		CHECK(!entry_is_complete(&stale, index));
	world_destroy(world);
}

/* The shallow completion queue has its entries written in order. */
TEST(each_request_gets_its_entry_before_the_polled_index_passes)
{
	for (uint32_t count = 1; count <= 2 * DEPTH; count += 1 + count / 4) {
		complete_backlog(count, 2 * DEPTH);
		complete_backlog(count, 8 * DEPTH);
	}
}

TEST_MAIN(cmocka_unit_test(a_burst_stops_at_what_is_not_a_word_put),
	  cmocka_unit_test(bursts_keep_up_with_many_producers),
	  cmocka_unit_test(each_request_gets_its_entry_before_the_polled_index_passes))
