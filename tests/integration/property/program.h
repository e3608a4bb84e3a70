/* A random multi-rank program, which every rank derives from one seed, and the model of what it leaves behind. */
#ifndef ANVIL_TESTS_PROPERTY_PROGRAM_H
#define ANVIL_TESTS_PROPERTY_PROGRAM_H

#include "include/anvil/device.h"

enum {
	MAX_RANKS = 4,
	MAX_CONTEXTS = 2,
	WINDOWS = 2, /* one that peers can map, and one from malloc() */
	WINDOW_BYTES = 256 << 10,

	/* Each block goes through its stages, with a block barrier between them. In a stage each group runs its ops. */
	BLOCKS = 2,
	THREADS = 4,
	WAVE = 2,
	STAGES = 3,
	GROUP_OPS = 6,
	RANK_OPS = BLOCKS * STAGES * THREADS * GROUP_OPS,

	/* Cells that all groups add to. They follow those that one op each has to itself. */
	TALLIES = 2,
	SIGNALS = MAX_RANKS * RANK_OPS + TALLIES,
	COUNTERS = RANK_OPS + TALLIES,

	SCRIBBLE = 0xEE, /* what a source is overwritten with as soon as that is allowed */
};

enum verb {
	PUT,
	PUT_VALUE,
	STORE, /* through anvil_dev_peer_pointer(), and then a signal alone */
	GET,
	SIGNAL,
	FLUSH_PEER,
	FLUSH,
};

/* A cell of its own, so that the receiver knows whose signal it sees, or a tally. */
enum cell {
	NO_CELL,
	OWN_CELL,
	TALLY,
	OWN_WORD, /* signals only: in a window */
};

struct place {
	int window;
	size_t offset;
};

/* No two ops of a round touch the same byte. */
struct op {
	enum verb verb;
	int rank, block, stage, group; /* who makes it */
	int context, peer;
	struct place local, remote;
	size_t bytes;
	uint64_t value;

	enum cell signal_cell, counter_cell;
	uint32_t signal, counter;
	struct place word;
	uint64_t operand; /* 1 is an increment */
	bool weak;
	enum anvil_scope required;
};

struct round {
	uint64_t seed;
	int nranks, contexts;
	struct stage {
		enum anvil_group group;
		int first; /* of its ops, GROUP_OPS to each group */
	} stages[MAX_RANKS][BLOCKS][STAGES];
	int count[MAX_RANKS];
	struct op ops[MAX_RANKS][RANK_OPS];
	uint8_t before[MAX_RANKS][WINDOWS][WINDOW_BYTES];
};

/* What a rank must hold once the round is over. */
struct outcome {
	uint8_t windows[WINDOWS][WINDOW_BYTES];
	uint64_t signals[MAX_CONTEXTS][SIGNALS];
	uint64_t counters[MAX_CONTEXTS][COUNTERS];
};

void round_generate(uint64_t seed, int nranks, int contexts, struct round *round);
void round_predict(const struct round *round, int rank, struct outcome *outcome);

static inline bool op_writes_to_peer(const struct op *op)
{
	return op->verb == PUT || op->verb == PUT_VALUE || op->verb == STORE;
}

/* The bytes that the op moves. */
const void *op_data(const struct round *round, const struct op *op);

/* Whether `put`, an op of the same rank, must have arrived when the signal of `op` is seen. */
bool op_covers(const struct op *op, const struct op *put);

#endif
