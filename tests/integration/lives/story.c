#include "story.h"

#include "tests/support/random.h"

#define PICK(limit) ((int)test_random_below(random, (uint64_t)(limit)))
#define ONE_IN(count) (!PICK(count))

const char *act_name(enum act act)
{
	static const char *const names[ACTS] = {
		"collective", "exchange", "barrier",	  "late write", "pass",	 "write to left", "wait for left",
		"refuse all", "fork",	  "refuse alone", "close",	"abort", "return",	  "die"};
	return names[act];
}

/* Returns -1 if there is none. */
static int pick_rank(uint64_t *random, unsigned ranks)
{
	if (!ranks)
		return -1;
	for (int skip = PICK(__builtin_popcount(ranks)); skip; skip--)
		ranks &= ranks - 1;
	return __builtin_ctz(ranks);
}

static void shape_collective(uint64_t *random, int nranks, struct step *step)
{
	step->collective = (enum anvil_collective)PICK(ANVIL_GATHER + 1);
	step->nested = ONE_IN(4);
	step->deregisters_early = step->nested && ONE_IN(2);
	size_t even = 1 + (size_t)PICK(MAX_BLOCK);
	unsigned deaf = ONE_IN(2) ? (unsigned)PICK(1 << nranks) : 0;
	for (int from = 0; from < nranks; from++)
		for (int to = 0; to < nranks; to++) {
			size_t *bytes = &step->bytes[from][to];
			if (step->collective == ANVIL_ALL_TO_ALL_V)
				*bytes = deaf >> to & 1 || ONE_IN(4) ? 0 : (size_t)PICK(MAX_BLOCK);
			else if (step->collective == ANVIL_SCATTER || step->collective == ANVIL_GATHER)
				*bytes = (step->collective == ANVIL_SCATTER ? from : to) == step->rank ? even : 0;
			else
				*bytes = even;
		}
}

static enum act pick_act(uint64_t *random, bool all_present, bool leaving_time)
{
	static const enum act whole[] = {COLLECTIVE, COLLECTIVE, COLLECTIVE, COLLECTIVE, COLLECTIVE, EXCHANGE, BARRIER,
					 BARRIER,    LATE_WRITE, PASS,	     PASS,	 REFUSE_ALL, FORK};
	static const enum act broken[] = {PASS,		 PASS,	     PASS,	 WRITE_TO_LEFT, WRITE_TO_LEFT,
					  WAIT_FOR_LEFT, COLLECTIVE, COLLECTIVE, EXCHANGE,	BARRIER};
	static const enum act leaving[] = {CLOSE, CLOSE, CLOSE, RETURN, RETURN, ABORT, DIE, REFUSE_ALONE};
	if (leaving_time && ONE_IN(3))
		return leaving[PICK(sizeof(leaving) / sizeof(*leaving))];
	return all_present ? whole[PICK(sizeof(whole) / sizeof(*whole))]
			   : broken[PICK(sizeof(broken) / sizeof(*broken))];
}

static void choose_settings(uint64_t *random, bool has_network, struct story *story)
{
	static const char *const choices[][2] = {{NULL, NULL},
						 {NULL, NULL},
						 {"SDMA_THRESHOLD", "0"},
						 {"COLL_THRESHOLD", "16"},
						 {"COLL_RINGS", "1"},
						 {"COLL_COMPUTE_UNITS", "0"}};
	story->nranks = 3 + PICK(MAX_RANKS - 2);
	story->hosts = ONE_IN(8) && has_network ? 2 + PICK(2) : 1;
	/* Only a kernel reaches another host. */
	const char *const *choice = choices[PICK(sizeof(choices) / sizeof(*choices) - (story->hosts > 1))];
	story->setting = choice[0];
	story->value = choice[1];
	story->sets_timeout = ONE_IN(2);
}

void story_from_seed(uint64_t seed, bool has_network, struct story *story)
{
	uint64_t state = seed, *random = &state;
	*story = (struct story){.seed = seed};
	choose_settings(random, has_network, story);
	const unsigned all = (1U << story->nranks) - 1;
	unsigned present[COMMS] = {all, all};
	const int length = 4 + PICK(MAX_STEPS - 3), peace = PICK(length);
	for (int tries = 0; story->n_steps < length && tries < 4 * MAX_STEPS; tries++) {
		struct step step = {.comm = PICK(COMMS)};
		step.present = present[step.comm];
		step.act = pick_act(random, step.present == all, story->n_steps >= peace);
		bool names_absent = step.act == WRITE_TO_LEFT || step.act == WAIT_FOR_LEFT;
		step.rank = pick_rank(random, names_absent ? all & ~step.present : step.present);
		if (step.rank < 0 || !step.present || (step.act == REFUSE_ALONE && step.present != all))
			continue;
		step.late_rank = pick_rank(random, step.present);
		step.late_us = ONE_IN(8) ? 64U << PICK(10) : 0;
		step.suspends = ONE_IN(40);
		if (step.act == COLLECTIVE || step.act == REFUSE_ALONE)
			shape_collective(random, story->nranks, &step);
		for (int comm = 0; comm < COMMS; comm++)
			if (step.act >= RETURN || (step.act >= REFUSE_ALONE && comm == step.comm))
				present[comm] &= ~(1U << step.rank);
		story->steps[story->n_steps++] = step;
	}
	story->long_puts = story->hosts > 1 && !ONE_IN(4);
	story->staged = story->long_puts && ONE_IN(2);
}

void story_print(const struct story *story, FILE *file)
{
	fprintf(file, "seed %llu: %d ranks on %d hosts, %s=%s%s%s%s\n", (unsigned long long)story->seed, story->nranks,
		story->hosts, story->setting ? story->setting : "-", story->setting ? story->value : "-",
		story->sets_timeout ? ", with a timeout" : "", story->long_puts ? ", long puts" : "",
		story->staged ? ", staged" : "");
	for (const struct step *step = story->steps; step < story->steps + story->n_steps; step++) {
		fprintf(file, "%3td: communicator %d, present %#x: %s, rank %d", step - story->steps, step->comm,
			step->present, act_name(step->act), step->rank);
		if (step->act == COLLECTIVE)
			fprintf(file, ", kind %d%s%s", step->collective, step->nested ? ", nested" : "",
				step->deregisters_early ? ", deregistered early" : "");
		fprintf(file, "%s\n", step->suspends ? "; the job is suspended" : "");
	}
}
