#include "run.h"

#include <inttypes.h>
#include <sched.h>
#include <string.h>

/* Threads that make calls together, and their ops. */
struct worker_group {
	const struct player *player;
	enum anvil_group group;
	bool leads;
	const struct op *ops;
	bool settled[GROUP_OPS];
};

static uint8_t *bytes_at(const struct player *player, struct place place)
{
	return player->windows[place.window].bytes + place.offset;
}

static void check_arrived(const struct player *player, const struct op *op, struct place place, const char *when)
{
	if (memcmp(bytes_at(player, place), op_data(&player->round, op), op->bytes) != 0)
		FAIL("round %" PRIu64
		     ": op %td of rank %d (verb %d, %zu bytes, peer %d, window %d + %zu) is not there %s",
		     player->round.seed, op - player->round.ops[op->rank], op->rank, op->verb, op->bytes, op->peer,
		     place.window, place.offset, when);
}

static struct anvil_action action_of(const struct player *player, const struct op *op)
{
	struct anvil_action action = anvil_no_action();
	if (op->signal_cell == OWN_WORD)
		action = anvil_signal_at(player->windows[op->word.window].dev, op->word.offset, op->operand);
	else if (op->signal_cell)
		action = op->operand == 1 ? anvil_signal_inc(op->signal) : anvil_signal_add(op->signal, op->operand);
	if (op->signal_cell && op->weak)
		action = anvil_weak(action);
	if (op->counter_cell)
		action = anvil_counted(action, op->counter);
	return anvil_released(action, ANVIL_SCOPE_THREAD, op->required);
}

/* Does at once what a flush or a counter allows: overwrites the source, or reads what was got. */
static void settle(struct worker_group *worker_group, const struct op *op)
{
	if (!worker_group->leads || worker_group->settled[op - worker_group->ops])
		return;
	worker_group->settled[op - worker_group->ops] = true;
	if (op->verb == PUT)
		memset(bytes_at(worker_group->player, op->local), SCRIBBLE, op->bytes);
	if (op->verb == GET)
		check_arrived(worker_group->player, op, op->local, "after a flush");
}

static void flush_as_stock(const struct player *player, enum anvil_group group, int context, int only)
{
	anvil_dev_group_sync(group);
	for (int peer = (int)anvil_dev_group_rank(group); peer < player->round.nranks;
	     peer += (int)anvil_dev_group_size(group))
		if (only == ANVIL_ALL_PEERS || peer == only)
			stock_gdaki_flush(stock_gdaki_view(&player->stock, context), peer);
	anvil_dev_group_sync(group);
}

static void flush(struct worker_group *worker_group, const struct op *end, int context, int peer)
{
	const struct anvil_dev_context *dev = worker_group->player->contexts[context];
	if (worker_group->player->stock.handle)
		flush_as_stock(worker_group->player, worker_group->group, context, peer);
	else if (peer == ANVIL_ALL_PEERS)
		CHECK_OK(anvil_dev_flush(dev, worker_group->group));
	else
		CHECK_OK(anvil_dev_flush_for(dev, worker_group->group, peer, TEST_TIMEOUT_SECONDS * 1000000000ULL));
	for (const struct op *op = worker_group->ops; op < end; op++)
		if (op->context == context && (peer == ANVIL_ALL_PEERS || op->peer == peer))
			settle(worker_group, op);
}

static bool store_to_peer(const struct worker_group *worker_group, const struct op *op)
{
	const struct player *player = worker_group->player;
	void *there = anvil_dev_peer_pointer(player->contexts[op->context], bytes_at(player, op->remote), op->bytes,
					     op->peer);
	if (there && worker_group->leads)
		memcpy(there, &op->value, op->bytes);
	return there;
}

static void post_as_stock(const struct worker_group *worker_group, const struct op *op)
{
	static const enum anvil_verb verbs[] = {[PUT] = ANVIL_VERB_PUT,
						[PUT_VALUE] = ANVIL_VERB_PUT_VALUE,
						[STORE] = ANVIL_VERB_PUT_VALUE,
						[GET] = ANVIL_VERB_GET,
						[SIGNAL] = ANVIL_VERB_NONE};
	const struct player *player = worker_group->player;
	struct anvil_request request = {verbs[op->verb],
					player->windows[op->local.window].dev,
					player->windows[op->remote.window].dev,
					op->local.offset,
					op->remote.offset,
					op->bytes,
					op->value,
					op->verb == GET ? anvil_no_action() : action_of(player, op)};
	anvil_dev_group_sync(worker_group->group);
	if (worker_group->leads)
		stock_gdaki_post(stock_gdaki_view(&player->stock, op->context), op->peer, request, 0);
	anvil_dev_group_sync(worker_group->group);
}

static int post(const struct worker_group *worker_group, const struct op *op)
{
	const struct player *player = worker_group->player;
	const struct anvil_dev_context *dev = player->contexts[op->context];
	const struct anvil_dev_window *local = player->windows[op->local.window].dev;
	const struct anvil_dev_window *remote = player->windows[op->remote.window].dev;
	struct anvil_action action = action_of(player, op);
	if (op->verb == PUT)
		return anvil_dev_put(dev, worker_group->group, op->peer, remote, op->remote.offset, local,
				     op->local.offset, op->bytes, action);
	if (op->verb == GET)
		return anvil_dev_get(dev, worker_group->group, op->peer, local, op->local.offset, remote,
				     op->remote.offset, op->bytes);
	if (op->verb == SIGNAL || (op->verb == STORE && store_to_peer(worker_group, op)))
		return anvil_dev_signal(dev, worker_group->group, op->peer, action);
	return anvil_dev_put_value(dev, worker_group->group, op->peer, remote, op->remote.offset, op->value,
				   (uint32_t)op->bytes, action);
}

static void run_stage(const struct player *player, const struct stage *stage)
{
	uint32_t group = anvil_dev_group_rank(ANVIL_BLOCK) / anvil_dev_group_size(stage->group);
	struct worker_group worker_group = {
		.player = player,
		.group = stage->group,
		.leads = !anvil_dev_group_rank(stage->group),
		.ops = &player->round.ops[player->self->rank][stage->first + group * GROUP_OPS]};
	for (const struct op *op = worker_group.ops; op < worker_group.ops + GROUP_OPS; op++) {
		if (op->verb == FLUSH || op->verb == FLUSH_PEER)
			flush(&worker_group, op, op->context, op->verb == FLUSH ? ANVIL_ALL_PEERS : op->peer);
		else if (player->stock.handle)
			post_as_stock(&worker_group, op);
		else
			CHECK_OK(post(&worker_group, op));
		if (op->counter_cell == OWN_CELL) {
			CHECK_OK(anvil_dev_counter_wait(player->contexts[op->context], worker_group.group, op->counter,
							1));
			settle(&worker_group, op);
		}
	}
	/* Ops that are left stay in flight, to race with the next stage's. finish() settles them. */
	anvil_dev_group_sync(ANVIL_BLOCK);
}

static uint64_t read_word(const struct player *player, const struct anvil_dev_context *dev, struct place word)
{
	const struct anvil_dev_window *window = player->windows[word.window].dev;
	/* A GPU platform keeps plain host memory from its kernels. */
	if (!anvil_dev_local_pointer(window, 0))
		return __atomic_load_n((const uint64_t *)bytes_at(player, word), __ATOMIC_ACQUIRE);
	return anvil_dev_signal_read_at(dev, window, word.offset);
}

static bool signal_seen(const struct player *player, const struct op *op)
{
	const struct anvil_dev_context *dev = player->contexts[op->context];
	uint64_t value =
		op->signal_cell == OWN_WORD ? read_word(player, dev, op->word) : anvil_dev_signal_read(dev, op->signal);
	CHECK_OK(anvil_dev_error(dev));
	if (value)
		CHECK_EQ(value, op->operand);
	return value;
}

/* Polls every signal that one op has to itself, and at once looks for the puts that it stands for. */
static void observe(const struct player *player)
{
	const struct round *round = &player->round;
	const struct op *awaited[MAX_RANKS * RANK_OPS];
	int count = 0;
	for (int sender = 0; sender < round->nranks; sender++)
		for (const struct op *op = round->ops[sender]; op < round->ops[sender] + round->count[sender]; op++)
			if (op->peer == player->self->rank && op->signal_cell && op->signal_cell != TALLY)
				awaited[count++] = op;
	for (double since = test_seconds(); count; sched_yield()) {
		for (int i = count - 1; i >= 0; i--) {
			const struct op *op = awaited[i];
			if (!signal_seen(player, op))
				continue;
			awaited[i] = awaited[--count];
			for (const struct op *put = op; put >= round->ops[op->rank]; put--)
				if (op_covers(op, put))
					check_arrived(player, put, put->remote, "when a signal that covers it is");
		}
		if (count && test_seconds() - since > TEST_TIMEOUT_SECONDS)
			FAIL("round %" PRIu64 ": %d signals never came", round->seed, count);
	}
}

static void play(const void *argument)
{
	const struct player *player = argument;
	uint32_t index = anvil_dev_block_index();
	if (index > (BLOCKS - 1) * player->block_step) {
		if (!anvil_dev_group_rank(ANVIL_BLOCK))
			observe(player);
	} else if (index % player->block_step == 0) {
		for (int stage = 0; stage < STAGES; stage++)
			run_stage(player, &player->round.stages[player->self->rank][index / player->block_step][stage]);
	}
}

static void await_cells(const struct player *player, int context, enum anvil_group group)
{
	const struct anvil_dev_context *dev = player->contexts[context];
	for (uint32_t i = 1; i <= TALLIES; i++) {
		CHECK_OK(anvil_dev_signal_wait(dev, group, SIGNALS - i, player->outcome.signals[context][SIGNALS - i]));
		CHECK_OK(anvil_dev_counter_wait(dev, group, COUNTERS - i,
						player->outcome.counters[context][COUNTERS - i]));
	}
}

/* One group flushes and meets the other ranks, after which every byte must be as the model says. */
static void finish(const void *argument)
{
	const struct player *player = argument;
	const struct round *round = &player->round;
	enum anvil_group group = round->seed % 3;
	if (anvil_dev_group_rank(ANVIL_BLOCK) >= anvil_dev_group_size(group))
		return;
	const struct op *ops = round->ops[player->self->rank];
	for (int context = 0; context < round->contexts; context++) {
		const struct anvil_dev_context *dev = player->contexts[context];
		/* Only a flush orders a stock kernel's puts before the library's barrier, by meaning that they have
		 * arrived. */
		if (player->stock.handle)
			flush_as_stock(player, group, context, ANVIL_ALL_PEERS);
		/* The barrier comes first in half of the rounds, so that the flush does not do its work. */
		if (round->seed & 8)
			CHECK_OK(anvil_dev_barrier(dev, group, round->seed % ANVIL_BARRIERS));
		CHECK_OK(anvil_dev_flush(dev, group));
		for (const struct op *op = ops; op < ops + round->count[player->self->rank]; op++)
			if (op->verb == PUT && op->context == context && !anvil_dev_group_rank(group))
				memset(bytes_at(player, op->local), SCRIBBLE, op->bytes);
		if (!(round->seed & 8))
			CHECK_OK(anvil_dev_barrier(dev, group, round->seed % ANVIL_BARRIERS));
	}
	for (int window = 0; window < WINDOWS && !anvil_dev_group_rank(group); window++)
		CHECK_BYTES(player->windows[window].bytes, player->outcome.windows[window], WINDOW_BYTES);
	for (int context = 0; context < round->contexts; context++)
		await_cells(player, context, group);
}

static void check_and_reset_cells(const struct player *player, int context)
{
	const struct anvil_dev_context *dev = player->contexts[context];
	for (uint32_t signal = 0; signal < SIGNALS; signal++) {
		CHECK_EQ(anvil_dev_signal_read(dev, signal), player->outcome.signals[context][signal]);
		CHECK_OK(anvil_dev_signal_reset(dev, signal));
	}
	for (uint32_t counter = 0; counter < COUNTERS; counter++) {
		CHECK_EQ(anvil_dev_counter_read(dev, counter), player->outcome.counters[context][counter]);
		CHECK_OK(anvil_dev_counter_reset(dev, counter));
	}
}

void play_round(struct player *player)
{
	int rank = player->self->rank;
	round_predict(&player->round, rank, &player->outcome);
	for (int window = 0; window < WINDOWS; window++)
		memcpy(player->windows[window].bytes, player->round.before[rank][window], WINDOW_BYTES);
	test_barrier(player->self);

	struct anvil_cpu_grid grid = {(BLOCKS - 1) * player->block_step + 2, THREADS, WAVE, false};
	CHECK_OK(anvil_cpu_launch(grid, play, player));
	grid.blocks = 1;
	CHECK_OK(anvil_cpu_launch(grid, finish, player));
	for (int context = 0; context < player->round.contexts; context++)
		check_and_reset_cells(player, context);
	/* A peer's get may still be reading this rank's windows until that peer has flushed. */
	test_barrier(player->self);
}
