#include "plugin/core/hang.h"

#include <stdlib.h>
#include <unistd.h>

#include "plugin/core/core.h"
#include "plugin/engine/hang/contexts.h"
#include "plugin/engine/proxy/report.h"
#include "plugin/util/system.h"

/* The oldest first. The caller holds the list's lock, and frees the array. */
static const struct anvil_set **list_sets(struct anvil_comm *comm, size_t *count)
{
	size_t left = 0;
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context; context = LIST_NEXT(context, link))
		left += context->cells != NULL;
	const struct anvil_set **sets = calloc(left + 1, sizeof(const struct anvil_set *));
	*count = sets ? left : 0;
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context && sets;
	     context = LIST_NEXT(context, link))
		if (context->cells)
			sets[--left] = &context->set;
	return sets;
}

static void write_report(struct anvil_comm *comm, struct anvil_hang *hang)
{
	pthread_mutex_lock(&comm->list_lock);
	const struct anvil_set **sets = list_sets(comm, &hang->n_sets);
	hang->sets = sets;
	if (!sets)
		anvil_hang_line(hang, "no host memory to look at the contexts");
	anvil_hang_contexts(hang);
	anvil_queues_report(comm->engine.queues, hang);
	if (comm->proxy)
		anvil_proxy_report(comm->proxy, hang);
	if (hang->text)
		anvil_hang_windows(hang);
	anvil_hang_finish(hang);
	pthread_mutex_unlock(&comm->list_lock);
	free(sets);
}

void anvil_comm_log_hang(struct anvil_comm *comm)
{
	struct anvil_hang hang = {.team = &comm->team, .most = ANVIL_HANG_MOST_IN_LOG};
	anvil_hang_line(
		&hang,
		"hang report: a kernel has made no progress for %g s. That is no error, and it goes on waiting. If it "
		"should not, look at the ranks that it waits for with `gin-anvil status PID`; this one is %d.",
		(double)comm->team.settings.timeout / ANVIL_SECOND, getpid());
	write_report(comm, &hang);
	anvil_trace_save_all("hang report");
}

void anvil_comm_write_status(struct anvil_comm *comm, FILE *text, FILE *dumps, uint32_t most)
{
	struct anvil_team *team = &comm->team;
	struct anvil_hang hang = {
		.team = team, .most = most, .text = text, .dumps = dumps, .communicator = comm->number};
	fprintf(text, "communicator %u: rank %d of %d, in %s mode on %s\n", comm->number, team->rank, team->nranks,
		comm->hosted ? "hosted" : "native", team->device->description);
	if (team->error.code)
		anvil_hang_line(&hang, "the communicator has failed: %s", team->error.message);
	write_report(comm, &hang);
	if (!hang.entries[ANVIL_HANG_WAIT])
		anvil_hang_line(&hang, "no wait is recorded; those of unchanged NCCL kernels never are");
}
