#include "plugin/export/hosted.h"

#include "plugin/util/system.h"
#include "plugin/util/wait.h"

#define MAX_IDLE_SLEEP (16 * ANVIL_MS)

/* Of the host's thread. NCCL tests every request that is pending between two calls for progress. */
static _Thread_local bool posted_or_tested;
static _Thread_local uint64_t idle_since; /* 0: it is not idle */

static struct anvil_proxy_place place_in(struct anvil_window *window, uint64_t offset)
{
	return (struct anvil_proxy_place){window ? &window->state : NULL, offset};
}

static bool is_foreign(const struct anvil_context *context, const struct anvil_window_state *window)
{
	return window && ANVIL_CONTAINER_OF(window, struct anvil_window, state)->comm != context->comm;
}

/* What the proxy engine cannot know to be wrong, or null. */
static const char *find_fault(const struct anvil_context *context, int index, const struct anvil_proxy_op *op)
{
	if ((uint32_t)index >= context->group.shape.count)
		return "there is no such context. Create more, or pass a lower index";
	if (is_foreign(context, op->signal.window) ||
	    (op->bytes && (is_foreign(context, op->local.window) || is_foreign(context, op->remote.window))))
		return "a window is of another connection. Register it with this one";
	return NULL;
}

static ncclResult_t post(struct anvil_context *context, int index, const struct anvil_proxy_op *op, const char *fault,
			 void **request)
{
	if (!context || !request)
		return anvil_result(anvil_fail(-EINVAL, "cannot post an operation: the context or the output is null"));
	if (!context->comm)
		return anvil_result(
			anvil_fail(-EINVAL, "cannot post an operation: the context's connection is closed"));
	int rank = context->comm->state.rank;
	if (!context->comm->hosted)
		return anvil_result(anvil_fail(-EINVAL,
					       "rank %d: the host cannot post to a context that kernels drive. Set "
					       "NCCL_RMA_PLUGIN=anvil, or NCCL_GIN_TYPE=2.",
					       rank));
	if (fault || (fault = find_fault(context, index, op)))
		return anvil_result(anvil_sticky_fail(&context->error, -EINVAL,
						      "rank %d: refused an operation for rank %d on context %d: %s.",
						      rank, op->peer, index, fault));
	posted_or_tested = true;
	return anvil_result(anvil_proxy_post(context->client, op, (struct anvil_proxy_request **)request));
}

ncclResult_t anvil_slot_put(void *context, int index, uint64_t src_offset, void *src, size_t size, uint64_t dst_offset,
			    void *dst, uint32_t peer, void **request)
{
	struct anvil_proxy_op op = {.verb = ANVIL_VERB_PUT,
				    .peer = (int)peer,
				    .local = place_in(src, src_offset),
				    .remote = place_in(dst, dst_offset),
				    .bytes = size};
	return post(context, index, &op, NULL, request);
}

ncclResult_t anvil_hosted_put_signal(void *context, int index, uint64_t src_offset, void *src, size_t size,
				     uint64_t dst_offset, void *dst, uint32_t peer, uint64_t signal_offset,
				     void *signal, uint64_t operand, uint32_t signal_op, bool weak, void **request)
{
	struct anvil_proxy_op op = {.verb = ANVIL_VERB_PUT,
				    .peer = (int)peer,
				    .local = place_in(src, src_offset),
				    .remote = place_in(dst, dst_offset),
				    .bytes = size,
				    .signal = place_in(signal, signal_offset),
				    .operand = signal_op == NCCL_SIGNAL_INC ? 1 : operand,
				    .weak = weak};
	const char *fault = NULL;
	if (!signal)
		fault = "the signal has no window. Pass the handle of a registration";
	else if (signal_op != NCCL_SIGNAL_INC && signal_op != NCCL_SIGNAL_ADD)
		fault = "the signal's operation is not known. Pass 1 to increment or 2 to add";
	return post(context, index, &op, fault, request);
}

ncclResult_t anvil_slot_put_signal(void *context, int index, uint64_t src_offset, void *src, size_t size,
				   uint64_t dst_offset, void *dst, uint32_t peer, uint64_t signal_offset, void *signal,
				   uint64_t operand, uint32_t signal_op, void **request)
{
	return anvil_hosted_put_signal(context, index, src_offset, src, size, dst_offset, dst, peer, signal_offset,
				       signal, operand, signal_op, false, request);
}

ncclResult_t anvil_slot_get(void *context, int index, uint64_t remote_offset, void *remote, size_t size,
			    uint64_t local_offset, void *local, uint32_t peer, void **request)
{
	struct anvil_proxy_op op = {.verb = ANVIL_VERB_GET,
				    .peer = (int)peer,
				    .local = place_in(local, local_offset),
				    .remote = place_in(remote, remote_offset),
				    .bytes = size};
	return post(context, index, &op, NULL, request);
}

/* The handle is for a network card's read-back. Here, what is complete is visible already. */
ncclResult_t anvil_slot_flush(void *context, int index, void *mhandle, uint32_t peer, void **request)
{
	(void)mhandle;
	return post(context, index, &(struct anvil_proxy_op){.verb = ANVIL_VERB_NONE, .peer = (int)peer}, NULL,
		    request);
}

ncclResult_t anvil_slot_test(void *comm, void *request, int *done)
{
	(void)comm;
	if (!request || !done)
		return anvil_result(anvil_fail(-EINVAL, "test: the request or the output is null"));
	posted_or_tested = true;
	bool complete;
	int err = anvil_proxy_test(request, &complete);
	*done = complete;
	return anvil_result(err);
}

/*
 * NCCL's thread for one-sided calls never sleeps, used or not, so it is put to sleep here. Its thread for hosted GIN
 * is not: in 2.30 that calls under a lock, which ncclDevCommDestroy() would then never get.
 */
static uint64_t time_to_sleep(void)
{
	if (posted_or_tested) {
		posted_or_tested = false;
		idle_since = 0;
		return 0;
	}
	uint64_t now = anvil_now();
	if (!idle_since)
		idle_since = now;
	uint64_t sleep_time = anvil_backoff_time(now - idle_since, MAX_IDLE_SLEEP);
	if (!sleep_time || anvil_slot_serves_gin_natively())
		return sleep_time;
	idle_since = 0;
	return 0;
}

/* An error would end NCCL's progress thread, which other contexts need: `test` and `queryLastError` report it. */
ncclResult_t anvil_slot_progress(void *opaque)
{
	struct anvil_context *context = opaque;
	if (!context || !context->comm || !context->comm->hosted)
		return ncclSuccess;
	/* While this thread sleeps, the engine's own serves the peers. */
	uint64_t sleep_time = time_to_sleep();
	if (sleep_time)
		anvil_sleep(sleep_time);
	else
		anvil_proxy_progress(context->comm->proxy);
	return ncclSuccess;
}
