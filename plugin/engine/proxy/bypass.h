/*
 * Runs a batch of a producer's packets on copy engines in place of its ring, so that peers on the network take no SM.
 * An add becomes a read and a store, which is atomic only because nothing else adds to that signal: the producer has
 * one batch under way, here or in its ring, and is the signal's sole writer. A kernel may reset a signal, so each batch
 * reads it afresh.
 */
#ifndef ANVIL_ENGINE_PROXY_BYPASS_H
#define ANVIL_ENGINE_PROXY_BYPASS_H

#include "devicelib/common/op.h"
#include "plugin/engine/comm_state.h"

#define ANVIL_BYPASS_MAX_ADDS 16

struct anvil_bypass {
	struct anvil_comm_state *comm;
	void *stream; /* null if there is no bypass */
	struct anvil_dev_mapping staging;
	uint64_t *values; /* pinned, one for each add */

	bool busy;
	unsigned n_adds; /* whose signals are being read */
	struct anvil_bypass_add {
		uint64_t signal, operand;
	} adds[ANVIL_BYPASS_MAX_ADDS];
};

/* Opens one if the platform has any. A rank that is alone on its host then no longer counts as mapped to itself. */
int anvil_bypass_open(struct anvil_bypass *bypass);
/* Waits, for at most the timeout, until the copy engines have ended what they were given. */
void anvil_bypass_settle(struct anvil_bypass *bypass);
void anvil_bypass_close(struct anvil_bypass *bypass);
/* For each context group's window, before any kernel has it. */
int anvil_bypass_claim_signals(const struct anvil_bypass *bypass, struct anvil_window_state *cells);

/* Whether copy engines can run these packets, and faster than a ring. The caller answers for the adds. */
bool anvil_bypass_suits(const struct anvil_bypass *bypass, const struct anvil_sdma_slot *packets, uint32_t count);
/* These two fail the communicator. The second returns -EAGAIN until the batch is done. */
int anvil_bypass_start(struct anvil_bypass *bypass, const struct anvil_sdma_slot *packets, uint32_t count);
int anvil_bypass_poll(struct anvil_bypass *bypass);

#endif
