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

static bool burst_takes(const struct world_rank *self, const struct bad_op *op)
{
	struct anvil_dev_window *window = self->in_window;
	struct anvil_request request = bad_op_request(op, window);
	struct stock_wqe posted = stock_data_wqe(&request, 1, 0);
	uint64_t words[ANVIL_WQE_USED_WORDS];
	memcpy(words, &posted.wqe, sizeof(words));
	const struct anvil_cursor cursor = {.local.key = stock_window(window)->local_key,
					    .remote.key = stock_window(window)->keys[1]};
	return anvil_resolve_word(&cursor, words, window->local, world_mappings(window)[1],
				  &(struct anvil_word_put){0});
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

TEST_MAIN(cmocka_unit_test(the_header_takes_no_bad_operation), cmocka_unit_test(a_burst_takes_no_bad_operation))
