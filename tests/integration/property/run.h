/* Runs one rank's part of a round through the device library, and checks it against the model as it goes. */
#ifndef ANVIL_TESTS_PROPERTY_RUN_H
#define ANVIL_TESTS_PROPERTY_RUN_H

#include "program.h"
#include "tests/support/fixture.h"
#include "tests/support/stock.h"

struct player {
	struct test_rank *self;
	struct test_window windows[WINDOWS];
	const struct anvil_dev_context *contexts[MAX_CONTEXTS];
	/* Only every `block_step`-th block acts, which puts the ones that do on different channels. */
	uint32_t block_step;
	struct stock_kernel stock; /* with a handle, ops are posted to queue pairs */
	struct round round;
	struct outcome outcome;
};

/* Collective. Leaves every signal and counter reset. */
void play_round(struct player *player);

#endif
