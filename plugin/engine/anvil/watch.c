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
	size_t n_waits = (size_t)group->shape.count * ANVIL_WAIT_RECORDS, n_rings = index_count(group);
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

static void fail_by_stall(struct anvil_context_group *group, size_t index)
{
	const struct anvil_comm_state *comm = group->engine->comm;
	group->stalled = true;
	anvil_sticky_fail(group->error, -ETIMEDOUT,
			  "rank %d, context %zu: the descriptor ring to rank %zu made no progress for %g s. Run "
			  "`gin-anvil selftest` here, or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			  comm->rank, index / group->index_stride, index % group->index_stride,
			  (double)comm->settings.timeout / ANVIL_SECOND);
	anvil_contexts_poll(group);
}

void anvil_contexts_watch_rings(struct anvil_context_group *group, uint64_t tick)
{
	struct anvil_progress *watches = group->watches->rings;
	size_t count = index_count(group);
	uint32_t *indices = anvil_contexts_read_indices(group);
	for (size_t i = 0; indices && i < count && !group->halted; i++) {
		uint32_t consumed = indices[count + i];
		anvil_progress_poll(&watches[i], tick, (int32_t)(indices[i] - consumed) > 0, consumed);
		if (group->drain && watches[i].still_for >= group->engine->comm->settings.timeout)
			fail_by_stall(group, i);
	}
	free(indices);
}

void anvil_contexts_drain(struct anvil_context_group *group)
{
	uint32_t *indices = group->drain && !group->stalled ? anvil_contexts_read_indices(group) : NULL;
	size_t count = index_count(group);
	struct anvil_waiter waiter = anvil_waiter_begin(group->engine->comm->settings.timeout);
	for (size_t i = 0; indices && i < count;) {
		uint32_t *consumed = &indices[count + i], before = *consumed;
		if ((int32_t)(indices[i] - before) <= 0) {
			i++;
			continue;
		}
		if (!anvil_waiter_pause(&waiter)) {
			fail_by_stall(group, i);
			break;
		}
		/* The caller's lock keeps the monitor from doing it. */
		anvil_contexts_poll(group);
		if (copy(group, consumed, group->consumed + i, sizeof(*consumed)))
			break;
		if (*consumed != before)
			anvil_waiter_progress(&waiter);
	}
	free(indices);
}

void anvil_contexts_log_counts(const struct anvil_context_group *group)
{
	const struct anvil_comm_state *comm = group->engine->comm;
	uint32_t *produced = anvil_contexts_read_indices(group);
	for (uint32_t i = 0; produced && i < group->shape.count; i++) {
		struct anvil_dev_state state;
		if (copy(group, &state, anvil_contexts_part(group, group->states, i), sizeof(state)))
			break;
		/* Stock kernels count nothing, but their rings' indices do, modulo 2^32. */
		uint64_t descriptors = 0;
		for (int peer = 0; peer < comm->nranks; peer++)
			descriptors +=
				produced[i * group->index_stride + (size_t)peer] - (uint32_t)comm->settings.first_index;
		if (!i || descriptors || state.operations[ANVIL_PATH_DIRECT] || state.operations[ANVIL_PATH_QUEUED])
			anvil_info("rank %d, context %u: operations: %" PRIu64 " direct, %" PRIu64 " queued, %" PRIu64
				   " descriptors to the %s",
				   comm->rank, i, state.operations[ANVIL_PATH_DIRECT],
				   state.operations[ANVIL_PATH_QUEUED], descriptors,
				   group->drain ? "pump" : "proxy engine");
	}
	free(produced);
}
