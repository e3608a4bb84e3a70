/* Writes scripts, runs them, and says what went wrong in them: see step.h. */
#include <inttypes.h>
#include <stdio.h>

#include "session.h"

/* Three waves of two lanes: few enough for a small machine, and still three kinds of group. */
#define CPU_THREADS 6
#define WIDE_BLOCKS 64
#define PATTERNS_PER_GENERATION (MAX_RANKS + 1)

uint64_t source_pattern(const struct session *session, int rank)
{
	return session->generation * PATTERNS_PER_GENERATION + (uint64_t)rank;
}

uint64_t background_pattern(const struct session *session)
{
	return source_pattern(session, MAX_RANKS);
}

void step_describe(const struct step *step, char *out, size_t size)
{
	static const char *const names[STEP_OP_COUNT] = {
		[STEP_FILL] = "fill",
		[STEP_CHECK] = "check",
		[STEP_PUT] = "put",
		[STEP_BOUND_PUT] = "bound_put",
		[STEP_PUT_VALUE] = "put_value",
		[STEP_GET] = "get",
		[STEP_SIGNAL] = "signal",
		[STEP_FLUSH] = "flush",
		[STEP_FLUSH_PEER] = "flush_for",
		[STEP_BARRIER] = "barrier",
		[STEP_SIGNAL_WAIT] = "signal_wait",
		[STEP_SIGNAL_WAIT_BRIEFLY] = "signal_wait_for",
		[STEP_SIGNAL_WAIT_AT] = "signal_wait_at",
		[STEP_COUNTER_WAIT] = "counter_wait",
		[STEP_SIGNAL_RESET] = "signal_reset",
		[STEP_SIGNAL_RESET_AT] = "signal_reset_at",
		[STEP_COUNTER_RESET] = "counter_reset",
		[STEP_ERROR] = "error",
		[STEP_WATCH_ABORT] = "watch_abort",
		[STEP_PEER_STORE] = "peer_pointer",
		[STEP_SIGNAL_READ] = "signal_read",
		[STEP_SIGNAL_READ_AT] = "signal_read_at",
		[STEP_COUNTER_READ] = "counter_read",
		[STEP_SIGNAL_POINTER] = "signal_pointer",
		[STEP_COUNTER_POINTER] = "counter_pointer",
		[STEP_RANK] = "rank",
		[STEP_NRANKS] = "nranks",
		[STEP_CONTEXT_OF] = "context_of",
	};
	const char *name = names[step->op];
	if (step->op <= STEP_CHECK)
		snprintf(out, size, "%s of %u x %" PRIu64 " bytes at offset %" PRIu64, name, step->count, step->bytes,
			 step->dst);
	else if (step->op <= STEP_SIGNAL)
		snprintf(out, size, "%s of %u x %" PRIu64 " bytes, peer %d", name, step->count, step->bytes,
			 step->peer);
	else if (step->op >= STEP_SIGNAL_WAIT && step->op <= STEP_COUNTER_WAIT)
		snprintf(out, size, "%s until cell %u reaches %" PRIu64, name, step->index, step->value);
	else
		snprintf(out, size, "%s", name);
}

void script_add(struct session *session, struct step step)
{
	if (session->n_steps == MAX_STEPS)
		rank_fail(session->rank, "a script has at most %d steps", MAX_STEPS);
	step.context = step.context ? step.context : session->context;
	step.group = (uint8_t)session->group;
	step.count = step.count ? step.count : 1;
	step.callers = step.callers ? step.callers : 1;
	if (session->n_steps && step.op != STEP_FILL) {
		const struct step *last = &session->steps[session->n_steps - 1];
		step.follows = last->op == step.op && last->group == step.group && last->callers == step.callers &&
			       last->last_caller == step.last_caller;
	}
	session->steps[session->n_steps++] = step;
}

static void report(struct session *session)
{
	const struct mailbox *mailbox = session->mailbox;
	const struct step *step = &session->steps[mailbox->failed - 1];
	char text[160];
	step_describe(step, text, sizeof(text));
	if (step->op == STEP_CHECK)
		rank_report(session->rank,
			    "wrong data: 0x%" PRIx64 " at offset %" PRIu64 " should be 0x%" PRIx64 " (%s, item %u)",
			    mailbox->found, mailbox->offset, mailbox->expected, text, mailbox->item);
	else if (step->op >= STEP_SIGNAL_READ || step->status)
		rank_report(session->rank, "step %u, %s, gave %" PRIu64 " and should give %" PRIu64, mailbox->failed,
			    text, mailbox->found, mailbox->expected);
	else
		session_fail(session, text, mailbox->found);
	uint32_t wrong;
	session_copy(session, &wrong, &session->scratch->failing, sizeof(wrong));
	session->wrong += wrong;
	session->failures++;
	session->mailbox->failed = 0;
	session_copy(session, &session->scratch->failing, &session->mailbox->failed, sizeof(uint32_t));
}

static void run(struct session *session, uint32_t blocks)
{
	struct script_launch argument = {.steps = session->scratch->steps,
					 .count = session->n_steps,
					 .blocks = blocks,
					 .window = session->window.device,
					 .base = session->window.base,
					 .failing = &session->scratch->failing,
					 .mailbox = session->mailbox};
	struct anvil_launch launch = {session->script_module.kernels[0], blocks,
				      session->plan->on_gpu ? SCRIPT_THREADS : CPU_THREADS, &argument,
				      sizeof(argument)};
	if (session->n_steps)
		session_copy(session, session->scratch->steps, session->steps, session->n_steps * sizeof(struct step));
	session_launch(session, &launch);
	__atomic_store_n(&session->mailbox->progress, 0, __ATOMIC_RELEASE);
	if (session->mailbox->failed)
		report(session);
	session->n_steps = 0;
}

void script_run(struct session *session)
{
	run(session, 1);
}

void script_run_wide(struct session *session)
{
	run(session, !session->plan->on_gpu ? 1 : session->plan->options.brief ? 2 : WIDE_BLOCKS);
}

void script_refill(struct session *session, uint64_t source_bytes, uint64_t target_bytes)
{
	session->generation++;
	STEP(session, FILL, .dst = SOURCE, .bytes = source_bytes,
	     .value = source_pattern(session, session->rank->index));
	STEP(session, FILL, .dst = session->target, .bytes = target_bytes, .value = background_pattern(session));
	script_run_wide(session);
	rank_barrier(session->rank);
}
