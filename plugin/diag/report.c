#include "plugin/diag/report.h"

#include <stdlib.h>
#include <unistd.h>

#include "plugin/core/core.h"
#include "plugin/diag/hang_contexts.h"
#include "plugin/diag/hang_queues.h"
#include "plugin/util/system.h"

/* The oldest first. The caller holds the list's lock, and frees the array. */
static const struct anvil_context_group **list_groups(struct anvil_comm *comm, size_t *count)
{
	size_t left = 0;
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context; context = LIST_NEXT(context, node))
		left += context->cells != NULL;
	const struct anvil_context_group **groups = calloc(left + 1, sizeof(const struct anvil_context_group *));
	*count = groups ? left : 0;
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context && groups;
	     context = LIST_NEXT(context, node))
		if (context->cells)
			groups[--left] = &context->group;
	return groups;
}

static void write_report(struct anvil_comm *comm, struct anvil_hang *hang)
{
	pthread_mutex_lock(&comm->list_lock);
	const struct anvil_context_group **groups = list_groups(comm, &hang->n_groups);
	hang->groups = groups;
	if (!groups)
		anvil_hang_line(hang, "no host memory to look at the contexts");
	anvil_hang_contexts(hang);
	anvil_queues_report(comm->engine.queues, hang);
	if (comm->proxy)
		anvil_proxy_report(comm->proxy, hang);
	if (hang->text)
		anvil_hang_windows(hang);
	anvil_hang_finish(hang);
	pthread_mutex_unlock(&comm->list_lock);
	free(groups);
}

void anvil_comm_log_hang(struct anvil_comm *comm)
{
	struct anvil_hang hang = {.comm = &comm->state, .most = ANVIL_HANG_MAX_IN_LOG};
	anvil_hang_line(
		&hang,
		"hang report: a kernel has made no progress for %g s. That is no error, and it goes on waiting. If it "
		"should not, look at the ranks that it waits for with `gin-anvil status PID`; this one is %d.",
		(double)comm->state.settings.timeout / ANVIL_SECOND, getpid());
	write_report(comm, &hang);
	anvil_trace_save_all("hang report");
}

void anvil_comm_write_status(struct anvil_comm *comm, FILE *text, FILE *dumps, uint32_t most)
{
	struct anvil_comm_state *state = &comm->state;
	struct anvil_hang hang = {
		.comm = state, .most = most, .text = text, .dumps = dumps, .communicator = comm->number};
	fprintf(text, "communicator %u: rank %d of %d, in %s mode on %s\n", comm->number, state->rank, state->nranks,
		comm->hosted ? "hosted" : "native", state->device->description);
	if (state->error.code)
		anvil_hang_line(&hang, "the communicator has failed: %s", state->error.message);
	write_report(comm, &hang);
	if (!hang.entries[ANVIL_HANG_WAIT])
		anvil_hang_line(&hang, "no wait is recorded; those of unchanged NCCL kernels never are");
}
