/* Tests of each call of the device library. */
#include "plugin/util/system.h"
#include "selftest.h"

#define GUARD_BYTES 16
#define MAX_VALUE_BYTES 8
#define MAX_BOUND_BYTES 257

/* Adds the puts in which each rank's slice `from + peer` goes to slice `from + rank` of every peer. */
static void put_to_all(struct session *session, uint64_t from, uint64_t bytes, struct anvil_action action)
{
	const struct rank *rank = session->rank;
	for (int i = 1; i <= rank->count; i++) {
		int peer = (rank->index + i) % rank->count;
		STEP(session, PUT, .peer = peer, .dst = session->target + from + (uint64_t)rank->index * bytes,
		     .src = SOURCE + from + (uint64_t)peer * bytes, .bytes = bytes, .action = action);
	}
}

static void check_from_all(struct session *session, uint64_t from, uint64_t bytes)
{
	const struct rank *rank = session->rank;
	for (int peer = 0; peer < rank->count; peer++)
		STEP(session, CHECK, .dst = session->target + from + (uint64_t)peer * bytes,
		     .src = SOURCE + from + (uint64_t)rank->index * bytes, .bytes = bytes,
		     .value = source_pattern(session, peer));
}

/* On the contexts as the host made them, so with the threshold that applications get. */
void test_alltoall(struct session *session)
{
	static const uint64_t sizes[HOST_CONTEXTS] = {8, 1000, 32 * KIB, 256 * KIB};
	uint64_t nranks = (uint64_t)session->rank->count;
	session->group = ANVIL_BLOCK;
	for (int i = 0; i < HOST_CONTEXTS; i++) {
		session->context = session->contexts[i];
		trial_begin(session, nranks * sizes[i], nranks * sizes[i]);
		put_to_all(session, 0, sizes[i], anvil_signal_inc(0));
		STEP(session, SIGNAL_WAIT, .value = nranks);
		check_from_all(session, 0, sizes[i]);
		trial_end(session);
	}
}

static const uint64_t sweep_sizes[] = {0,  1,  2,  3,  4,  5,	6,   7,	  8,   9,    12,   15,	 16,   17,    24,
				       31, 32, 63, 64, 65, 127, 128, 129, 257, 1024, 1025, 4096, 4099, 16383, 65537};

/* Items of one size, a byte further out of alignment each; 256 of them meet every pair of alignments. */
static struct step sweep_items(const struct session *session, uint64_t dst, uint64_t bytes)
{
	uint32_t count = session->plan->on_gpu && bytes < 4 * KIB ? 256 : 18;
	if (session->plan->options.brief)
		count = bytes == 8 ? 70 : bytes < 4 * KIB ? 5 : 1;
	return (struct step){.dst = dst,
			     .src = SOURCE,
			     .bytes = bytes,
			     .stride = anvil_round_up(bytes + GUARD_BYTES, 16) + 1,
			     .skewed = true,
			     .count = count,
			     .callers = ALL_CALLERS};
}

static void begin_sweep(struct session *session, uint64_t largest)
{
	uint64_t bytes = GUARD_BYTES;
	for (size_t i = 0; i < ANVIL_COUNT_OF(sweep_sizes) && sweep_sizes[i] <= largest; i++) {
		struct step items = sweep_items(session, 0, sweep_sizes[i]);
		bytes += anvil_round_up(items.count * items.stride, 16);
	}
	trial_begin(session, bytes, bytes);
}

/* Adds a step like `model` for each size; a value cannot have 0 bytes. Returns the number of items. */
static uint64_t sweep(struct session *session, struct step model, uint64_t largest)
{
	uint64_t dst = session->target + GUARD_BYTES, items = 0;
	for (size_t i = largest == MAX_VALUE_BYTES; i < ANVIL_COUNT_OF(sweep_sizes) && sweep_sizes[i] <= largest; i++) {
		struct step step = sweep_items(session, dst, sweep_sizes[i]);
		step.op = model.op;
		step.peer = model.peer;
		step.action = model.action;
		step.value = model.value;
		step.background = model.background;
		script_add(session, step);
		dst = anvil_round_up(dst + step.count * step.stride, 16);
		items += step.count;
	}
	return items;
}

static void check_sweep(struct session *session, int source_rank, uint64_t largest)
{
	uint64_t background = background_pattern(session);
	sweep(session,
	      (struct step){.op = STEP_CHECK, .value = source_pattern(session, source_rank), .background = background},
	      largest);
	STEP(session, CHECK, .dst = session->target, .src = session->target, .bytes = GUARD_BYTES, .value = background);
}

static void sweep_puts(struct session *session, enum step_op op, uint64_t largest)
{
	begin_sweep(session, largest);
	struct step put = {.op = op, .peer = next_rank(session), .action = anvil_weak(anvil_signal_inc(0))};
	uint64_t items = sweep(session, put, largest);
	STEP(session, SIGNAL_WAIT, .value = items);
	check_sweep(session, previous_rank(session), largest);
	trial_end(session);
	STEP(session, SIGNAL_READ, .value = items);
	script_run(session);
}

void test_put(struct session *session)
{
	sweep_puts(session, STEP_PUT, UINT64_MAX);
}

void test_bound_put(struct session *session)
{
	sweep_puts(session, STEP_BOUND_PUT, MAX_BOUND_BYTES);
}

void test_put_value(struct session *session)
{
	sweep_puts(session, STEP_PUT_VALUE, MAX_VALUE_BYTES);
}

void test_get(struct session *session)
{
	begin_sweep(session, UINT64_MAX);
	sweep(session, (struct step){.op = STEP_GET, .peer = next_rank(session)}, UINT64_MAX);
	STEP(session, FLUSH, .status = ANVIL_DEV_OK);
	check_sweep(session, next_rank(session), UINT64_MAX);
	trial_end(session);
}

void test_signals(struct session *session)
{
	enum {
		INCREMENTED,
		ADDED,
		WRAPPED,
		UNTOUCHED,
		WORD = 64,
		TIMES = 300,
		BYTES = 512
	};
	const uint64_t operand = 0x100000003, quarter = 1ULL << 62;
	int next = next_rank(session);
	struct step put = {.op = STEP_PUT, .peer = next, .dst = session->target, .src = SOURCE, .bytes = BYTES};

	STEP(session, SIGNAL_RESET_AT, .dst = WORD);
	trial_begin(session, BYTES, BYTES);
	put.action = anvil_signal_at(session->window.device, session->window.base + WORD, operand);
	script_add(session, put);
	STEP(session, SIGNAL, .peer = next, .action = put.action);
	STEP(session, SIGNAL, .peer = next, .action = anvil_signal_inc(INCREMENTED), .count = TIMES,
	     .callers = ALL_CALLERS);
	STEP(session, SIGNAL, .peer = next, .action = anvil_weak(anvil_signal_add(ADDED, operand)), .count = TIMES,
	     .callers = ALL_CALLERS);
	STEP(session, SIGNAL, .peer = next, .action = anvil_signal_add(WRAPPED, quarter + 1));

	STEP(session, SIGNAL_WAIT_AT, .dst = WORD, .value = 2 * operand);
	STEP(session, CHECK, .dst = session->target, .src = SOURCE, .bytes = BYTES,
	     .value = source_pattern(session, previous_rank(session)));
	STEP(session, SIGNAL_WAIT, .index = INCREMENTED, .value = TIMES);
	STEP(session, SIGNAL_WAIT, .index = ADDED, .value = TIMES * operand);
	STEP(session, SIGNAL_WAIT, .index = WRAPPED, .value = quarter + 1);
	trial_end(session);

	STEP(session, SIGNAL_READ, .index = INCREMENTED, .value = TIMES);
	STEP(session, SIGNAL_READ, .index = ADDED, .value = TIMES * operand);
	STEP(session, SIGNAL_READ, .index = UNTOUCHED, .value = 0);
	STEP(session, SIGNAL_READ_AT, .dst = WORD, .value = 2 * operand);
	STEP(session, SIGNAL_WAIT_BRIEFLY, .index = INCREMENTED, .value = TIMES);
	STEP(session, SIGNAL_WAIT_BRIEFLY, .index = INCREMENTED, .value = TIMES + 1, .status = ANVIL_DEV_TIMED_OUT);
	/* A goal just below 2^64 lies behind a value that has wrapped. */
	STEP(session, SIGNAL_WAIT_BRIEFLY, .index = WRAPPED, .value = UINT64_MAX);
	STEP(session, SIGNAL_RESET, .index = ADDED);
	STEP(session, SIGNAL_READ, .index = ADDED, .value = 0);
	STEP(session, ERROR, .status = ANVIL_DEV_OK);
	trial_end(session);
}

void test_counters(struct session *session)
{
	enum {
		COUNTER = 1,
		PUTS = 64,
		BYTES = 4096
	};
	int next = next_rank(session);
	trial_begin(session, PUTS * BYTES, PUTS * BYTES);
	STEP(session, PUT, .peer = next, .dst = session->target, .src = SOURCE, .bytes = BYTES, .stride = BYTES,
	     .count = PUTS, .callers = ALL_CALLERS, .action = anvil_counted(anvil_no_action(), COUNTER));
	STEP(session, COUNTER_WAIT, .index = COUNTER, .value = PUTS);
	STEP(session, FILL, .dst = SOURCE, .bytes = PUTS * BYTES, .value = background_pattern(session));
	STEP(session, SIGNAL, .peer = next, .action = anvil_counted(anvil_signal_inc(0), COUNTER));
	STEP(session, COUNTER_WAIT, .index = COUNTER, .value = PUTS + 1);
	STEP(session, SIGNAL_WAIT, .value = 1);
	STEP(session, CHECK, .dst = session->target, .src = SOURCE, .bytes = PUTS * BYTES,
	     .value = source_pattern(session, previous_rank(session)));
	STEP(session, COUNTER_READ, .index = COUNTER, .value = PUTS + 1);
	STEP(session, COUNTER_READ, .index = COUNTER - 1, .value = 0);
	STEP(session, COUNTER_RESET, .index = COUNTER);
	STEP(session, COUNTER_READ, .index = COUNTER, .value = 0);
	trial_end(session);
}

void test_barrier(struct session *session)
{
	enum {
		ROUNDS = 3,
		BYTES = 8192
	};
	uint64_t round_bytes = (uint64_t)session->rank->count * BYTES;
	trial_begin(session, ROUNDS * round_bytes, ROUNDS * round_bytes);
	for (uint64_t round = 0; round < ROUNDS; round++) {
		put_to_all(session, round * round_bytes, BYTES, anvil_no_action());
		STEP(session, BARRIER, .index = ANVIL_BARRIERS - 1);
		check_from_all(session, round * round_bytes, BYTES);
	}
	trial_end(session);
}

void test_queries(struct session *session)
{
	enum {
		BYTES = 100,
		OPERAND = 5
	};
	int next = next_rank(session);
	bool mapped[MAX_RANKS], maps_next = session_maps(session, next);
	rank_gather(session->rank, &maps_next, mapped, sizeof(maps_next));
	trial_begin(session, BYTES, BYTES);
	STEP(session, RANK, .value = (uint64_t)session->rank->index);
	STEP(session, NRANKS, .value = (uint64_t)session->rank->count);
	for (uint32_t i = 0; i < HOST_CONTEXTS; i++)
		STEP(session, CONTEXT_OF, .context = session->contexts[0], .index = i,
		     .value = (uint64_t)session->contexts[i]);
	STEP(session, CONTEXT_OF, .context = session->contexts[0], .index = ANVIL_MAX_CONTEXTS, .value = 0);

	STEP(session, PEER_STORE, .peer = next, .dst = session->target, .src = SOURCE, .bytes = BYTES,
	     .status = maps_next ? ANVIL_DEV_OK : ANVIL_DEV_UNMAPPED);
	struct anvil_action action = anvil_counted(anvil_signal_add(RAW_SIGNAL, OPERAND), 0);
	STEP(session, SIGNAL, .peer = next, .action = anvil_released(action, ANVIL_SCOPE_THREAD, ANVIL_SCOPE_SYSTEM));
	STEP(session, SIGNAL_WAIT, .index = RAW_SIGNAL, .value = OPERAND);
	if (mapped[previous_rank(session)])
		STEP(session, CHECK, .dst = session->target, .src = SOURCE, .bytes = BYTES,
		     .value = source_pattern(session, previous_rank(session)));
	STEP(session, SIGNAL_POINTER, .index = RAW_SIGNAL, .value = OPERAND);
	STEP(session, COUNTER_WAIT, .value = 1);
	STEP(session, COUNTER_POINTER, .value = 1);
	trial_end(session);
}
