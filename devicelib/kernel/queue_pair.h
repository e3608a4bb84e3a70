/* Waits for what has been posted to a GDAKI queue pair, by NCCL's own code. RCCL has none. */
#ifndef ANVIL_DEVICELIB_KERNEL_QUEUE_PAIR_H
#define ANVIL_DEVICELIB_KERNEL_QUEUE_PAIR_H

#include "../common/wait.h"
#include "../common/work_request.h"

/* Whether all requests before `end` are complete. */
ANVIL_INLINE bool anvil_qp_is_complete(struct anvil_qp *qp, uint64_t end)
{
	/* These pair with anvil_commit_work(), or with the proxy engine's report. */
	uint64_t polled = anvil_acquire64(&qp->polled);
	if (polled >= end)
		return true;
	uint32_t cq_depth = ANVIL_FIXED(qp->cq_depth);
	if (end - polled > cq_depth || anvil_acquire32(anvil_cqe_at(ANVIL_FIXED(qp->cqes), cq_depth, end - 1)) !=
					       anvil_cqe_word(cq_depth, end - 1))
		return false;
	/* Pairs with the first acquire above, in a thread that then relies on what this one has seen. */
	anvil_release(ANVIL_SCOPE_DEVICE);
	anvil_cas64(&qp->polled, polled, end);
	return true;
}

ANVIL_INLINE int anvil_qp_drain(const struct anvil_dev_context *context, int peer, struct anvil_wait *wait)
{
	int status = 0;
#ifdef ANVIL_ARCH_AMDGCN
	(void)context, (void)peer, (void)wait;
#else
	struct anvil_qp *qp = ANVIL_FIXED(context->queue_pairs);
	if (!qp)
		return 0;
	qp += peer;
	ANVIL_CHECKED(qp);
	for (uint64_t end = anvil_load64(&qp->reserved); !status && !anvil_qp_is_complete(qp, end);)
		status = anvil_wait_step(wait);
#endif
	return status;
}

#endif
