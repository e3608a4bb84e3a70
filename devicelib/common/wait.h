/* Waits that end by a timeout, by the context's error or by the host's abort. */
#ifndef ANVIL_DEVICELIB_COMMON_WAIT_H
#define ANVIL_DEVICELIB_COMMON_WAIT_H

#include "awaited.h"
#include "status.h"

/* On the CPU platform, checking mode holds a put until its kernel waits for something, to see if the source changes. */
ANVIL_INLINE void anvil_note_waiting(const struct anvil_dev_context *context)
{
#ifdef ANVIL_ARCH_CPU
	if (ANVIL_UNLIKELY(context->flags & ANVIL_CONTEXT_CHECK) && context->report)
		anvil_fetch_add32(&context->report->waits, 1);
#else
	(void)context;
#endif
}

/* Polls between checks of the error, and of the host's abort flag, which is across the bus. */
#define ANVIL_ERROR_POLL_SPINS 64u
#define ANVIL_ABORT_POLL_SPINS 4096u

struct anvil_wait {
	const struct anvil_dev_context *context; /* valid */
	uint64_t deadline;
	uint32_t spins;
	bool shown; /* in the hang report, as a wait for `cell` to reach `goal` */
	uint64_t cell, goal;
};

ANVIL_INLINE struct anvil_wait anvil_wait_begin(const struct anvil_dev_context *context, uint64_t timeout)
{
	context = ANVIL_OR_ZEROS(context);
	uint64_t deadline = timeout > INT64_MAX ? ANVIL_FOREVER : anvil_clock() + timeout;
	struct anvil_wait wait = {context, deadline, 0, false, 0, 0};
	return wait;
}

/* A wait that calls this must call anvil_wait_end(). It may change its goal, but not its cell. */
ANVIL_INLINE void anvil_wait_show(struct anvil_wait *wait, uint64_t cell, uint64_t goal)
{
	wait->shown = true;
	wait->cell = cell;
	wait->goal = goal;
}

ANVIL_INLINE void anvil_wait_end(const struct anvil_wait *wait)
{
	anvil_forget_wait(wait->context, wait->cell, wait->spins);
}

/* One pause of a wait. Returns why it must end, or 0. */
ANVIL_INLINE int anvil_wait_step(struct anvil_wait *wait)
{
	anvil_relax();
	if (!ANVIL_UNLIKELY(++wait->spins % ANVIL_ERROR_POLL_SPINS == 0))
		return 0;
	if (wait->shown)
		anvil_record_wait(wait->context, wait->cell, wait->goal, &wait->spins);
	int status = anvil_context_status(wait->context);
	if (status)
		return status;
	if (wait->deadline != ANVIL_FOREVER && anvil_clock() >= wait->deadline)
		return ANVIL_DEV_TIMED_OUT;
	if (wait->spins % ANVIL_ABORT_POLL_SPINS)
		return 0;
	const uint32_t *host_abort = (const uint32_t *)anvil_load64(&ANVIL_FIXED(wait->context->state)->host_abort);
	return host_abort && anvil_load32(host_abort) ? anvil_raise_index(wait->context, ANVIL_DEV_ABORTED, 0, 0) : 0;
}

#endif
