/* The test of calls that must be refused. */
#include <stdio.h>

#include "plugin/util/wait.h"
#include "selftest.h"

/* Errors are sticky, so each bad call gets a context of its own. */
static void make_bad_calls(struct session *session, struct step put, uint64_t window_end)
{
	struct step bad[] = {put, put, put, put, put, put, put, put, {.op = STEP_BARRIER, .index = ANVIL_BARRIERS}};
	static const uint8_t statuses[ANVIL_COUNT_OF(bad)] = {
		ANVIL_DEV_BAD_PEER,	  ANVIL_DEV_BAD_REMOTE_RANGE,	ANVIL_DEV_BAD_LOCAL_RANGE,
		ANVIL_DEV_BAD_SIGNAL,	  ANVIL_DEV_BAD_SIGNAL_ADDRESS, ANVIL_DEV_BAD_COUNTER,
		ANVIL_DEV_BAD_VALUE_SIZE, ANVIL_DEV_BAD_REMOTE_RANGE,	ANVIL_DEV_BAD_BARRIER};
	bad[0].peer = session->rank->count;
	bad[1].dst = window_end - put.bytes + 1;
	bad[2].src = window_end - put.bytes + 1;
	bad[3].action = anvil_signal_inc(session->first_context.n_signals);
	bad[4].action = anvil_signal_at(session->window.device, session->window.base + 4, 1);
	bad[5].action = anvil_counted(put.action, session->first_context.n_counters);
	bad[6].op = STEP_PUT_VALUE;
	bad[7].op = STEP_BOUND_PUT;
	bad[7].dst = window_end - 8;
	bad[7].bytes = 16;
	for (unsigned i = 0; i < ANVIL_COUNT_OF(bad); i++) {
		bad[i].context = session_throwaway(session, i);
		bad[i].status = statuses[i];
		script_add(session, bad[i]);
		STEP(session, ERROR, .context = bad[i].context, .status = statuses[i]);
		STEP(session, SIGNAL_WAIT, .context = bad[i].context, .value = 1, .status = statuses[i]);
	}
	const struct anvil_dev_context *aborted = session_throwaway(session, ANVIL_COUNT_OF(bad));
	STEP(session, WATCH_ABORT, .context = aborted);
	STEP(session, SIGNAL_WAIT, .context = aborted, .value = 1, .status = ANVIL_DEV_ABORTED);
}

/* Rank 0 makes one bad call on a real context, which the host must then report. */
static void see_error_reported(struct session *session, struct step put)
{
	printf("The next warning, of a put past the end of a window, is expected.\n");
	put.context = session->contexts[HOST_CONTEXTS - 1];
	put.status = ANVIL_DEV_BAD_REMOTE_RANGE;
	script_add(session, put);
	script_run(session);
	const uint64_t timeout = (uint64_t)(session->plan->options.deadline * ANVIL_SECOND) / 2;
	for (uint64_t start = anvil_now(); !host_error(session->host); anvil_backoff(start)) {
		if (anvil_now() - start > timeout) {
			rank_report(session->rank, "the host has not reported a put past the end of a window");
			session->failures++;
			return;
		}
	}
}

void test_bad_input(struct session *session)
{
	enum {
		BYTES = 64
	};
	struct anvil_dev_window window;
	session_copy(session, &window, session->window.device, sizeof(window));
	uint64_t end = window.local.size - session->window.base;
	struct step put = {.op = STEP_PUT,
			   .peer = next_rank(session),
			   .dst = session->target,
			   .src = SOURCE,
			   .bytes = BYTES,
			   .action = anvil_signal_inc(0)};
	for (int group = ANVIL_THREAD; group <= ANVIL_BLOCK; group++) {
		session->group = group;
		trial_begin(session, BYTES, BYTES);
		uint64_t background = background_pattern(session);
		STEP(session, FILL, .dst = end - BYTES, .bytes = BYTES, .value = background);
		trial_end(session);
		make_bad_calls(session, put, end);
		trial_end(session);
		STEP(session, CHECK, .dst = put.dst, .src = put.dst, .bytes = BYTES, .value = background);
		STEP(session, CHECK, .dst = end - BYTES, .src = end - BYTES, .bytes = BYTES, .value = background);
		STEP(session, SIGNAL_READ, .value = 0);
		trial_end(session);
	}
	put.dst = end;
	if (!session->rank->index)
		see_error_reported(session, put);
}
