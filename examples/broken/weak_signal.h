/* Takes a weak signal to cover an earlier put. */
#ifndef BROKEN_WEAK_SIGNAL_H
#define BROKEN_WEAK_SIGNAL_H

#include "job.h"

#define MESSAGES 50
#define BODY_BYTES 64

ANVIL_INLINE void weak_signal(const struct job *job)
{
	const struct anvil_dev_context *context = job->context;
	/* The bug: a weak signal follows the trailer that it goes with, but not the body. */
	struct anvil_action announce = job->fixed ? anvil_signal_inc(0) : anvil_weak(anvil_signal_inc(0));
	for (uint64_t message = 1; message <= MESSAGES; message++) {
		if (anvil_dev_rank(context) == SENDER) {
			fill(job->out, 0, BODY_BYTES, message);
			anvil_dev_put(context, ANVIL_BLOCK, RECEIVER, job->in, 0, job->out, 0, BODY_BYTES,
				      anvil_no_action());
			anvil_dev_put_value(context, ANVIL_BLOCK, RECEIVER, job->in, BODY_BYTES, message, 8, announce);
			anvil_dev_flush(context, ANVIL_BLOCK);
		} else if (!anvil_dev_signal_wait(context, ANVIL_BLOCK, 0, message)) {
			expect(job, 0, BODY_BYTES + 8, message);
		}
		anvil_dev_barrier(context, ANVIL_BLOCK, 0);
	}
}

#endif
