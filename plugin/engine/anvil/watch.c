#include "plugin/engine/anvil/watch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "plugin/engine/refusal.h"
#include "plugin/util/wait.h"

static int copy(const struct anvil_context_group *group, void *dst, const void *src, size_t size)
{
	struct anvil_device *device = group->engine->comm->device;
	return device->platform->copy(device, dst, src, size);
}

static void halt(struct anvil_context_group *group)
{
	const uint32_t aborted = ANVIL_DEV_ABORTED;
	for (uint32_t i = 0; i < group->shape.count; i++) {
		struct anvil_dev_state *state = anvil_contexts_part(group, group->states, i);
		uint32_t error = 0;
		if (copy(group, &error, &state->error, sizeof(error)))
			break;
		if (!error)
			copy(group, &state->error, &aborted, sizeof(aborted));
	}
	group->halted = true;
}

static size_t index_count(const struct anvil_context_group *group)
{
	return group->shape.count * group->index_stride;
}

struct anvil_ring_watch *anvil_contexts_watches(struct anvil_context_group *group)
{
	if (group->watches)
		return group->watches;
	size_t n_waits = (size_t)group->shape.count * ANVIL_WAIT_RECORDS,
	       n_rings = index_count(group) + group->queue_pairs.count;
	struct anvil_ring_watch *made = calloc(1, sizeof(*made) + (n_waits + n_rings) * sizeof(*made->waits));
	if (!made)
		return NULL;
	made->n_waits = n_waits;
	made->n_rings = n_rings;
	made->rings = made->waits + n_waits;
	/* Pairs with the acquire in anvil_hang_waits(). */
	__atomic_store_n(&group->watches, made, __ATOMIC_RELEASE);
	return made;
}

void anvil_contexts_report_failure(struct anvil_context_group *group)
{
	struct anvil_comm_state *comm = group->engine->comm;
	int code = group->error->code ? group->error->code : comm->error.code;
	if ((code != -ETIMEDOUT && code != -ECONNRESET && code != -EIO) || group->halted ||
	    !anvil_contexts_watches(group) || group->watches->failure_reported)
		return;
	group->watches->failure_reported = true;
	comm->observer->group_failed(group);
}

void anvil_contexts_poll(struct anvil_context_group *group)
{
	const struct anvil_comm_state *comm = group->engine->comm;
	for (uint32_t i = 0; i < group->shape.count && !group->error->code && !comm->error.code; i++)
		/* Pairs with the release in anvil_raise(), which stores the details first. */
		if (__atomic_load_n(&group->reports[i].error, __ATOMIC_ACQUIRE))
			anvil_report_fail(group->error, comm->rank, i, &group->reports[i]);
	uint32_t context;
	struct anvil_dev_report stray;
	if (!group->error->code && anvil_queue_pairs_find_stray(&group->queue_pairs, &context, &stray))
		anvil_report_fail(group->error, comm->rank, context, &stray);
	if (group->halted || !(group->error->code || comm->error.code))
		return;
	anvil_contexts_report_failure(group);
	halt(group);
}

uint32_t *anvil_contexts_read_indices(const struct anvil_context_group *group)
{
	size_t count = index_count(group), per_copy = ANVIL_CONTROL_COPY_BYTES / sizeof(uint32_t);
	uint32_t *indices = calloc(2 * count, sizeof(*indices));
	int err = indices ? 0 : anvil_fail_quietly(-ENOMEM, "no host memory");
	for (size_t i = 0; i < count && !err; i += per_copy) {
		size_t bytes = ANVIL_MIN(count - i, per_copy) * sizeof(*indices);
		err = copy(group, indices + i, group->produced + i, bytes);
		if (!err)
			err = copy(group, indices + count + i, group->consumed + i, bytes);
	}
	if (!err)
		return indices;
	free(indices);
	return NULL;
}

static void fail_by_stall(struct anvil_context_group *group, size_t number)
{
	const struct anvil_comm_state *comm = group->engine->comm;
	group->stalled = true;
	anvil_sticky_fail(group->error, -ETIMEDOUT,
			  "rank %d, context %u: the queue pair to rank %d made no progress for %g s. Run "
			  "`gin-anvil selftest` here, or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			  comm->rank, anvil_qp_context(&group->queue_pairs, number),
			  anvil_qp_peer(&group->queue_pairs, number), (double)comm->settings.timeout / ANVIL_SECOND);
	anvil_contexts_poll(group);
}

static bool awaits_device(const struct anvil_queue_pairs *pairs, const struct anvil_qp_counts *counts, size_t number)
{
	return anvil_qp_route_of(pairs, number) == ANVIL_QP_TO_DEVICE &&
	       counts[number].ready != counts[number].completed;
}

static void call_device(const struct anvil_context_group *group)
{
	struct anvil_device *device = group->engine->comm->device;
	device->platform->drain->call(device);
}

/* Kernels believe a completion only within a lap of the last that they saw. The device tells them as it goes. */
static void catch_up(const struct anvil_context_group *group, size_t number, uint64_t completed)
{
	uint64_t polled = group->queue_pairs.on_host[number].reserved + completed;
	copy(group, &group->queue_pairs.on_device[number].polled, &polled, sizeof(polled));
}

void anvil_contexts_watch_queue_pairs(struct anvil_context_group *group, uint64_t tick)
{
	const struct anvil_queue_pairs *pairs = &group->queue_pairs;
	struct anvil_progress *watches = group->watches->rings + index_count(group);
	struct anvil_qp_counts *counts = group->stalled ? NULL : anvil_queue_pairs_read(pairs);
	for (size_t i = 0; counts && i < pairs->count && !group->stalled; i++) {
		bool overrun = counts[i].overrun && anvil_qp_route_of(pairs, i) == ANVIL_QP_TO_PROXY;
		anvil_progress_poll(&watches[i], tick, counts[i].reserved != counts[i].completed || overrun,
				    counts[i].completed);
		/* A queue that moves may only seem so, as its words are not read at one moment. */
		if (overrun && watches[i].still_for)
			catch_up(group, i, counts[i].completed);
		if (!awaits_device(pairs, counts, i))
			continue;
		/* Nothing promises that the host ever sees a request, as kernels release it to their GPU alone. */
		call_device(group);
		if (watches[i].still_for >= group->engine->comm->settings.timeout)
			fail_by_stall(group, i);
	}
	free(counts);
}

void anvil_contexts_watch_rings(struct anvil_context_group *group, uint64_t tick)
{
	struct anvil_progress *watches = group->watches->rings;
	size_t count = index_count(group);
	uint32_t *indices = group->slots ? anvil_contexts_read_indices(group) : NULL;
	for (size_t i = 0; indices && i < count; i++)
		anvil_progress_poll(&watches[i], tick, (int32_t)(indices[i] - indices[count + i]) > 0,
				    indices[count + i]);
	free(indices);
}

void anvil_contexts_drain(struct anvil_context_group *group)
{
	const struct anvil_queue_pairs *pairs = &group->queue_pairs;
	struct anvil_qp_counts *counts = pairs->drain && !group->stalled ? anvil_queue_pairs_read(pairs) : NULL;
	struct anvil_waiter waiter = anvil_waiter_begin(group->engine->comm->settings.timeout);
	for (size_t i = 0; counts && i < pairs->count;) {
		if (!awaits_device(pairs, counts, i)) {
			i++;
			continue;
		}
		call_device(group);
		if (!anvil_waiter_pause(&waiter)) {
			fail_by_stall(group, i);
			break;
		}
		/* The caller's lock keeps the monitor from doing it. */
		anvil_contexts_poll(group);
		uint64_t completed;
		if (copy(group, &completed, &pairs->on_device[i].completed, sizeof(completed)))
			break;
		completed = ANVIL_MIN(completed - pairs->on_host[i].reserved, counts[i].ready);
		if (completed != counts[i].completed)
			anvil_waiter_progress(&waiter);
		counts[i].completed = completed;
	}
	free(counts);
}

/* The device looks a window up when it takes a request, but may be amid one, even in a group that is halted. */
bool anvil_contexts_recalled(const struct anvil_context_group *group, int peer, uint64_t serial)
{
	const struct anvil_queue_pairs *pairs = &group->queue_pairs;
	if (!pairs->drain || pairs->routes[peer] != ANVIL_QP_TO_DEVICE)
		return true;
	struct anvil_qp_counts *counts = anvil_queue_pairs_read(pairs);
	bool all = true;
	for (size_t i = (size_t)peer; counts && i < pairs->count; i += (size_t)pairs->comm->nranks) {
		if (pairs->recalls[i].serial != serial)
			pairs->recalls[i] = (struct anvil_recall){serial, counts[i].ready};
		all &= counts[i].completed >= pairs->recalls[i].goal;
	}
	free(counts);
	if (all)
		return true;
	if (!group->stalled) {
		call_device(group);
		return false;
	}
	anvil_window_warn_of_stall(pairs->comm, peer);
	return true;
}

/* Stock kernels count nothing, but their queues' indices do. */
static void log_context(const struct anvil_context_group *group, uint32_t context, const uint32_t *produced,
			const struct anvil_qp_counts *counts)
{
	const struct anvil_comm_state *comm = group->engine->comm;
	struct anvil_dev_state state;
	if (copy(group, &state, anvil_contexts_part(group, group->states, context), sizeof(state)))
		return;
	uint64_t descriptors = 0, requests[ANVIL_QP_NOWHERE + 1] = {0};
	for (int peer = 0; peer < comm->nranks; peer++) {
		size_t number = (size_t)context * (size_t)comm->nranks + (size_t)peer;
		descriptors +=
			produced[context * group->index_stride + (size_t)peer] - (uint32_t)comm->settings.first_index;
		if (group->queue_pairs.count)
			requests[anvil_qp_route_of(&group->queue_pairs, number)] += counts[number].reserved;
	}
	uint64_t direct = state.operations[ANVIL_PATH_DIRECT], queued = state.operations[ANVIL_PATH_QUEUED];
	if (!context || descriptors || direct || queued)
		anvil_info("rank %d, context %u: operations: %" PRIu64 " direct, %" PRIu64 " queued, %" PRIu64
			   " descriptors to the proxy engine",
			   comm->rank, context, direct, queued, descriptors);
	if (requests[ANVIL_QP_TO_DEVICE] || requests[ANVIL_QP_TO_PROXY])
		anvil_info("rank %d, context %u: work requests: %" PRIu64 " to the %s, %" PRIu64 " to the proxy engine",
			   comm->rank, context, requests[ANVIL_QP_TO_DEVICE],
			   anvil_has_pump(comm->device) ? "pump" : "engine", requests[ANVIL_QP_TO_PROXY]);
}

void anvil_contexts_log_counts(const struct anvil_context_group *group)
{
	uint32_t *produced = anvil_contexts_read_indices(group);
	struct anvil_qp_counts *counts = anvil_queue_pairs_read(&group->queue_pairs);
	for (uint32_t i = 0; produced && counts && i < group->shape.count; i++)
		log_context(group, i, produced, counts);
	free(counts);
	free(produced);
}
