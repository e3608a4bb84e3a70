/* Waits for a signal value that never comes. */
#ifndef BROKEN_LOST_SIGNAL_H
#define BROKEN_LOST_SIGNAL_H

#include "job.h"

ANVIL_INLINE void lost_signal(const struct job *job)
{
	const struct anvil_dev_context *context = job->context;
	if (anvil_dev_rank(context) == SENDER) {
		fill(job->out, 0, CHUNKS * CHUNK_BYTES, 1);
		for (uint64_t at = 0; at < CHUNKS * CHUNK_BYTES; at += CHUNK_BYTES)
			anvil_dev_put(context, ANVIL_BLOCK, RECEIVER, job->in, at, job->out, at, CHUNK_BYTES,
				      anvil_no_action());
		anvil_dev_signal(context, ANVIL_BLOCK, RECEIVER, anvil_signal_inc(0));
		anvil_dev_flush(context, ANVIL_BLOCK);
	} else {
		/* The bug: one signal follows all the chunks, not one each. */
		if (!anvil_dev_signal_wait(context, ANVIL_BLOCK, 0, job->fixed ? 1 : CHUNKS))
			expect(job, 0, CHUNKS * CHUNK_BYTES, 1);
	}
}

#endif
