/* The drop-in header and the pump's bursts check bounds for themselves, and must take none of the bad operations. */
#include "pump_host.h"

#include "anvil/nccl_gin/resolve.h"
#include "devicelib/pump/burst.h"
#include "tests/support/bad_ops.h"
#include "tests/support/stock_gdaki.h"

/* Each is at the limits that the bad ones pass. */
static const struct bad_op last_word = {.verb = ANVIL_VERB_PUT,
					.local = BAD_OP_LOCAL_BYTES - 8,
					.remote = BAD_OP_REMOTE_BYTES - 8,
					.bytes = 8,
					.signal = BAD_OP_SIGNALS - 1,
					.counter = BAD_OP_COUNTERS - 1};
static const struct bad_op last_signal = {.verb = ANVIL_VERB_NONE, .signal_at = BAD_OP_REMOTE_BYTES - 8};

static struct world *world_of_bad_ops(void)
{
	sim_reset(0, SIM_TICKS(1000));
	struct world *world = world_create((struct world_config){.window_bytes = 8192, .qp_depth = 4});
	struct world_rank *self = &world->rank[0];
	self->context.n_signals = BAD_OP_SIGNALS;
	self->context.n_counters = BAD_OP_COUNTERS;
	self->in_window->local.size = BAD_OP_LOCAL_BYTES;
	world_mappings(self->in_window)[1].size = BAD_OP_REMOTE_BYTES;
	return world;
}

static bool header_takes(const struct world_rank *self, const struct bad_op *op)
{
	struct anvil_request request = bad_op_request(op, self->in_window);
	return anvil_gin_resolve(&self->context, 1, &request, &(struct anvil_op){0});
}

TEST(the_header_takes_no_bad_operation)
{
	struct world *world = world_of_bad_ops();
	CHECK(header_takes(&world->rank[0], &last_word));
	CHECK(header_takes(&world->rank[0], &last_signal));
	/* Its caller checks the peer, and NCCL's templates the size of a value. */
	for (const struct bad_op *op = bad_ops; op < bad_ops + BAD_OP_COUNT; op++)
		if (!op->peer && op->status != ANVIL_DEV_BAD_VALUE_SIZE)
			CHECK(!header_takes(&world->rank[0], op));
	world_destroy(world);
}

static bool burst_takes_request(const struct world_rank *self, struct anvil_request request)
{
	struct anvil_dev_window *window = self->in_window;
	struct stock_wqe posted = stock_data_wqe(&request, 1, 0);
	const struct anvil_cursor cursor = {.local.key = stock_window(window)->local_key,
					    .remote.key = stock_window(window)->keys[1]};
	return anvil_resolve_word(&cursor, anvil_wqe_decode(posted.wqe.word, false), 0, window->local,
				  world_mappings(window)[1], &(struct anvil_word_put){0});
}

static bool burst_takes(const struct world_rank *self, const struct bad_op *op)
{
	return burst_takes_request(self, bad_op_request(op, self->in_window));
}

TEST(a_burst_takes_only_puts_of_aligned_words)
{
	struct world *world = world_create((struct world_config){0});
	const struct world_rank *self = &world->rank[0];
	struct anvil_request put = {ANVIL_VERB_PUT, self->in_window, self->in_window, .bytes = 0};
	for (put.bytes = 1; put.bytes <= 64; put.bytes++)
		for (put.local_offset = 0; put.local_offset < 16; put.local_offset++)
			for (put.remote_offset = 0; put.remote_offset < 16; put.remote_offset++)
				CHECK_EQ(burst_takes_request(self, put),
					 (put.bytes == 4 || put.bytes == 8 || put.bytes == 16) &&
						 put.local_offset % put.bytes == 0 &&
						 put.remote_offset % put.bytes == 0);
	CHECK(!burst_takes_request(self, (struct anvil_request){ANVIL_VERB_GET, put.local, put.remote, .bytes = 8}));
	CHECK(!burst_takes_request(self, (struct anvil_request){ANVIL_VERB_PUT_VALUE, NULL, put.remote, .bytes = 8,
								.value = stock_window(put.local)->local_key}));
	world_destroy(world);
}

TEST(a_burst_takes_no_bad_operation)
{
	struct world *world = world_of_bad_ops();
	CHECK(burst_takes(&world->rank[0], &last_word));
	/* A signal or a counter is a request of its own, which is no put. */
	for (const struct bad_op *op = bad_ops; op < bad_ops + BAD_OP_COUNT; op++)
		if (!op->peer && !op->signal && !op->signal_at && !op->counter)
			CHECK(!burst_takes(&world->rank[0], op));
	world_destroy(world);
}

TEST_MAIN(cmocka_unit_test(the_header_takes_no_bad_operation), cmocka_unit_test(a_burst_takes_no_bad_operation),
	  cmocka_unit_test(a_burst_takes_only_puts_of_aligned_words))
