/* Overwrites a source before its flush. */
#ifndef BROKEN_EARLY_REUSE_H
#define BROKEN_EARLY_REUSE_H

#include "job.h"

ANVIL_INLINE void early_reuse(const struct job *job)
{
	const struct anvil_dev_context *context = job->context;
	if (anvil_dev_rank(context) == SENDER) {
		for (uint64_t chunk = 0; chunk < CHUNKS; chunk++) {
			/* The bug: without this, the last put may still be reading `out`. */
			if (job->fixed)
				anvil_dev_flush(context, ANVIL_BLOCK);
			fill(job->out, 0, CHUNK_BYTES, chunk + 1);
			anvil_dev_put(context, ANVIL_BLOCK, RECEIVER, job->in, chunk * CHUNK_BYTES, job->out, 0,
				      CHUNK_BYTES, anvil_signal_inc(0));
		}
		anvil_dev_flush(context, ANVIL_BLOCK);
	} else if (!anvil_dev_signal_wait(context, ANVIL_BLOCK, 0, CHUNKS)) {
		for (uint64_t chunk = 0; chunk < CHUNKS; chunk++)
			expect(job, chunk * CHUNK_BYTES, CHUNK_BYTES, chunk + 1);
	}
}

#endif
