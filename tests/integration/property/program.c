#include "program.h"

#include "tests/support/random.h"

#define LARGE_BYTES (70 << 10) /* above the CPU platform's default threshold */
#define SMALL_BYTES 40
#define MAX_GAP 24
/* Enough for every op to get its small place and its word, however much the large ones have taken. */
#define RESERVE ((MAX_RANKS + 1) * RANK_OPS * (SMALL_BYTES + 8 + 2 * (MAX_GAP + 16)))

struct generator {
	uint64_t random;
	struct round *round;
	size_t used[MAX_RANKS][WINDOWS];
};

static unsigned roll(struct generator *generator, unsigned sides)
{
	return (unsigned)test_random_below(&generator->random, sides);
}

static struct place take_place(struct generator *generator, int rank, int window, size_t bytes, size_t alignment)
{
	size_t *used = &generator->used[rank][window];
	size_t offset = (*used + roll(generator, MAX_GAP) + alignment - 1) / alignment * alignment;
	*used = offset + bytes;
	return (struct place){window, offset};
}

static size_t choose_size(struct generator *generator)
{
	switch (roll(generator, 16)) {
	case 0:
		return 0;
	case 1:
		return LARGE_BYTES >> roll(generator, 4);
	case 2:
	case 3:
	case 4: /* at or beside a power of two, as thresholds are */
		return (8U << roll(generator, 10)) + roll(generator, 3) - 1;
	case 5:
	case 6:
	case 7:
		return roll(generator, 1500);
	default:
		return 1 + roll(generator, SMALL_BYTES);
	}
}

static void choose_data(struct generator *generator, struct op *op)
{
	int local = !roll(generator, 3), remote = !roll(generator, 3);
	op->value = test_random(&generator->random);
	op->bytes = op->verb == PUT || op->verb == GET ? choose_size(generator) : 1 + roll(generator, 8);
	if (generator->used[op->rank][local] + 2 * op->bytes > WINDOW_BYTES - RESERVE ||
	    generator->used[op->peer][remote] + 2 * op->bytes > WINDOW_BYTES - RESERVE)
		op->bytes = 1 + op->bytes % 8;
	op->local = take_place(generator, op->rank, local, op->bytes, 1U << roll(generator, 5));
	op->remote = take_place(generator, op->peer, remote, op->bytes, 1U << roll(generator, 5));
}

static void choose_action(struct generator *generator, struct op *op, uint32_t index)
{
	op->signal_cell = op->verb == SIGNAL ? 1 + roll(generator, 3) : roll(generator, 2) * roll(generator, 4);
	op->signal = op->signal_cell == TALLY ? SIGNALS - 1 - roll(generator, TALLIES) : op->rank * RANK_OPS + index;
	/* Waits compare modulo 2^64, so sums stay below 2^63. */
	op->operand = roll(generator, 2) ? 1 : 1 + (test_random(&generator->random) >> 12);
	op->weak = !roll(generator, 4);
	op->required = roll(generator, ANVIL_SCOPE_SYSTEM + 1);
	if (op->signal_cell == OWN_WORD) {
		op->word = take_place(generator, op->peer, (int)roll(generator, WINDOWS), 8, 8);
		memset(&generator->round->before[op->peer][op->word.window][op->word.offset], 0, 8);
	}
	op->counter_cell = roll(generator, 2) * roll(generator, 3);
	op->counter = op->counter_cell == TALLY ? COUNTERS - 1 - roll(generator, TALLIES) : index;
}

static void add_op(struct generator *generator, struct op op, int favourite)
{
	static const enum verb verbs[] = {PUT,	     PUT,   PUT, PUT, PUT,    PUT,    PUT,	  PUT_VALUE,
					  PUT_VALUE, STORE, GET, GET, SIGNAL, SIGNAL, FLUSH_PEER, FLUSH};
	struct round *round = generator->round;
	op.verb = verbs[roll(generator, sizeof(verbs) / sizeof(verbs[0]))];
	op.context = roll(generator, 3) ? 0 : round->contexts - 1;
	/* Order shows only in long runs to one peer. */
	op.peer = roll(generator, 3) ? favourite : (int)roll(generator, round->nranks);
	if (op_writes_to_peer(&op) || op.verb == GET)
		choose_data(generator, &op);
	int index = round->count[op.rank]++;
	if (op_writes_to_peer(&op) || op.verb == SIGNAL)
		choose_action(generator, &op, index);
	round->ops[op.rank][index] = op;
}

static void add_stage(struct generator *generator, struct op maker)
{
	static const int groups[] = {[ANVIL_THREAD] = THREADS, [ANVIL_WAVE] = THREADS / WAVE, [ANVIL_BLOCK] = 1};
	struct round *round = generator->round;
	struct stage stage = {roll(generator, 3), round->count[maker.rank]};
	round->stages[maker.rank][maker.block][maker.stage] = stage;
	int favourite = (maker.rank + 1 + maker.block) % round->nranks;
	for (maker.group = 0; maker.group < groups[stage.group]; maker.group++)
		for (int i = 0; i < GROUP_OPS; i++)
			add_op(generator, maker, favourite);
}

void round_generate(uint64_t seed, int nranks, int contexts, struct round *round)
{
	struct generator generator = {.random = seed, .round = round};
	round->seed = seed;
	round->nranks = nranks;
	round->contexts = contexts;
	memset(round->count, 0, sizeof(round->count));
	test_fill(round->before, nranks * sizeof(round->before[0]), test_random(&generator.random));
	for (int stage = 0; stage < STAGES; stage++)
		for (int rank = 0; rank < nranks; rank++)
			for (int block = 0; block < BLOCKS; block++)
				add_stage(&generator, (struct op){.rank = rank, .block = block, .stage = stage});
}

const void *op_data(const struct round *round, const struct op *op)
{
	if (op->verb == PUT)
		return &round->before[op->rank][op->local.window][op->local.offset];
	if (op->verb == GET)
		return &round->before[op->peer][op->remote.window][op->remote.offset];
	return &op->value;
}

bool op_covers(const struct op *op, const struct op *put)
{
	if (!op_writes_to_peer(put))
		return false;
	if (put == op)
		return true;
	bool earlier = put->block == op->block &&
		       (put->stage < op->stage || (put->stage == op->stage && put->group == op->group && put < op));
	return !op->weak && earlier && put->context == op->context && put->peer == op->peer;
}

static void apply_at_sender(const struct round *round, const struct op *op, struct outcome *outcome)
{
	uint8_t *local = &outcome->windows[op->local.window][op->local.offset];
	if (op->verb == PUT)
		memset(local, SCRIBBLE, op->bytes);
	if (op->verb == GET)
		memcpy(local, op_data(round, op), op->bytes);
	if (op->counter_cell)
		outcome->counters[op->context][op->counter]++;
}

static void apply_at_peer(const struct round *round, const struct op *op, struct outcome *outcome)
{
	if (op_writes_to_peer(op))
		memcpy(&outcome->windows[op->remote.window][op->remote.offset], op_data(round, op), op->bytes);
	if (op->signal_cell == OWN_WORD)
		memcpy(&outcome->windows[op->word.window][op->word.offset], &op->operand, 8);
	else if (op->signal_cell)
		outcome->signals[op->context][op->signal] += op->operand;
}

void round_predict(const struct round *round, int rank, struct outcome *outcome)
{
	memcpy(outcome->windows, round->before[rank], sizeof(outcome->windows));
	memset(outcome->signals, 0, sizeof(outcome->signals));
	memset(outcome->counters, 0, sizeof(outcome->counters));
	for (int sender = 0; sender < round->nranks; sender++) {
		for (const struct op *op = round->ops[sender]; op < round->ops[sender] + round->count[sender]; op++) {
			if (op->rank == rank)
				apply_at_sender(round, op, outcome);
			if (op->peer == rank)
				apply_at_peer(round, op, outcome);
		}
	}
}
