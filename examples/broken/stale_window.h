/* Uses a window after its deregistration. The host registers `in` anew between this kernel's two launches. */
#ifndef BROKEN_STALE_WINDOW_H
#define BROKEN_STALE_WINDOW_H

#include "job.h"

ANVIL_INLINE void stale_window(const struct job *job)
{
	const struct anvil_dev_context *context = job->context;
	uint64_t at = job->step * CHUNK_BYTES;
	if (anvil_dev_rank(context) == SENDER) {
		/* The bug: the first launch's handle is kept for good. */
		if ((job->step == 1 || job->fixed) && !anvil_dev_group_rank(ANVIL_BLOCK))
			job->notes->window = job->in;
		fill(job->out, 0, CHUNK_BYTES, job->step);
		anvil_dev_group_sync(ANVIL_BLOCK);
		anvil_dev_put(context, ANVIL_BLOCK, RECEIVER, job->notes->window, at, job->out, 0, CHUNK_BYTES,
			      anvil_signal_inc(0));
		anvil_dev_flush(context, ANVIL_BLOCK);
	} else if (!anvil_dev_signal_wait(context, ANVIL_BLOCK, 0, job->step)) {
		expect(job, at, CHUNK_BYTES, job->step);
	}
}

#endif
