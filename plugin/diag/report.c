#include "plugin/diag/report.h"

#include <stdlib.h>
#include <unistd.h>

#include "plugin/diag/hang.h"
#include "plugin/diag/trace.h"

#define MAX_ENTRIES_IN_LOG 8
#define PROXY_LOCK_TIMEOUT ANVIL_SECOND

static struct anvil_hang after_error(struct anvil_comm_state *comm)
{
	return (struct anvil_hang){
		.comm = comm, .max_entries = MAX_ENTRIES_IN_LOG, .brief = true, .cause = &comm->error};
}

static void group_failed(const struct anvil_context_group *group)
{
	struct anvil_hang hang = after_error(group->engine->comm);
	hang.groups = &group;
	hang.n_groups = 1;
	if (group->error->code)
		hang.cause = group->error;
	anvil_hang_contexts(&hang);
	anvil_hang_copy_rings(&hang, group->engine->queues);
	anvil_hang_finish(&hang);
}

static void ring_failed(struct anvil_comm_state *comm, const struct anvil_held_queue *ring)
{
	struct anvil_hang hang = after_error(comm);
	anvil_hang_copy_ring(&hang, ring);
	anvil_hang_finish(&hang);
}

static void proxy_failed(struct anvil_comm_state *comm, const struct anvil_proxy_snapshot *snapshot)
{
	struct anvil_hang hang = after_error(comm);
	anvil_hang_proxy(&hang, snapshot);
	anvil_hang_finish(&hang);
}

const struct anvil_observer anvil_report_observer = {group_failed, ring_failed, proxy_failed};

/* The caller holds the list's lock, and frees the array. */
static const struct anvil_context_group **list_groups(struct anvil_watched *comm, size_t *count)
{
	size_t room = 1;
	for (struct anvil_watched_group *it = TAILQ_FIRST(&comm->groups); it; it = TAILQ_NEXT(it, node))
		room++;
	const struct anvil_context_group **groups = calloc(room, sizeof(const struct anvil_context_group *));
	for (struct anvil_watched_group *it = TAILQ_FIRST(&comm->groups); it && groups; it = TAILQ_NEXT(it, node))
		groups[(*count)++] = it->group;
	return groups;
}

static void write_proxy(struct anvil_hang *hang, struct anvil_proxy *proxy)
{
	struct anvil_proxy_snapshot snapshot;
	if (anvil_proxy_snapshot(proxy, PROXY_LOCK_TIMEOUT, &snapshot)) {
		anvil_hang_line(hang, "the proxy engine is not shown: %s", anvil_error_message());
		return;
	}
	anvil_hang_proxy(hang, &snapshot);
	anvil_proxy_snapshot_free(&snapshot);
}

static void write_report(struct anvil_watched *comm, struct anvil_hang *hang)
{
	pthread_mutex_lock(&comm->list_lock);
	const struct anvil_context_group **groups = list_groups(comm, &hang->n_groups);
	hang->groups = groups;
	if (!groups)
		anvil_hang_line(hang, "no host memory to look at the contexts");
	anvil_hang_contexts(hang);
	anvil_hang_copy_rings(hang, comm->engine->queues);
	if (comm->proxy)
		write_proxy(hang, comm->proxy);
	if (hang->text)
		anvil_hang_windows(hang);
	anvil_hang_finish(hang);
	pthread_mutex_unlock(&comm->list_lock);
	free(groups);
}

void anvil_report_long_wait(struct anvil_watched *comm, uint64_t still_for)
{
	struct anvil_hang hang = {.comm = comm->state, .max_entries = MAX_ENTRIES_IN_LOG};
	anvil_hang_line(
		&hang,
		"hang report: a kernel has made no progress for %g s. That is no error, and it goes on waiting. If it "
		"should not, look at the ranks that it waits for with `gin-anvil status PID`; this one is %d.",
		(double)still_for / ANVIL_SECOND, getpid());
	write_report(comm, &hang);
	anvil_trace_save_all("hang report");
}

void anvil_report_status(struct anvil_watched *comm, FILE *text, FILE *dumps, uint32_t max_entries)
{
	struct anvil_comm_state *state = comm->state;
	struct anvil_hang hang = {
		.comm = state, .max_entries = max_entries, .text = text, .dumps = dumps, .communicator = comm->number};
	fprintf(text, "communicator %u: rank %d of %d, in %s mode on %s\n", comm->number, state->rank, state->nranks,
		comm->hosted ? "hosted" : "native", state->device->description);
	if (state->error.code)
		anvil_hang_line(&hang, "the communicator has failed: %s", state->error.message);
	write_report(comm, &hang);
	if (!hang.entries[ANVIL_HANG_WAIT])
		anvil_hang_line(&hang, "no wait is recorded; those of unchanged NCCL kernels never are");
}
