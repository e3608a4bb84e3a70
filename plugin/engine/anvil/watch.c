#include "plugin/engine/anvil/watch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "plugin/engine/anvil/report.h"
#include "plugin/util/system.h"

struct anvil_ring_watch {
	uint32_t consumed;
	uint64_t moved_at;
};

static int copy(const struct anvil_set *set, void *dst, const void *src, size_t size)
{
	struct anvil_device *device = set->engine->team->device;
	return device->platform->copy(device, dst, src, size);
}

static void halt(struct anvil_set *set)
{
	const uint32_t aborted = ANVIL_DEV_ABORTED;
	for (uint32_t i = 0; i < set->shape.count; i++) {
		struct anvil_dev_state *state = anvil_set_part(set, set->states, i);
		uint32_t error = 0;
		if (copy(set, &error, &state->error, sizeof(error)))
			break;
		if (!error)
			copy(set, &state->error, &aborted, sizeof(aborted));
	}
	set->halted = true;
}

void anvil_set_poll(struct anvil_set *set)
{
	const struct anvil_team *team = set->engine->team;
	for (uint32_t i = 0; i < set->shape.count && !set->error->code && !team->error.code; i++)
		if (__atomic_load_n(&set->reports[i].error, __ATOMIC_ACQUIRE))
			anvil_report_fail(set->error, team->rank, i, &set->reports[i]);
	if (!set->halted && (set->error->code || team->error.code))
		halt(set);
}

static size_t index_count(const struct anvil_set *set)
{
	return set->shape.count * set->index_stride;
}

/* A copy of all the producers' indices followed by all the consumers', or null. */
static uint32_t *read_indices(const struct anvil_set *set)
{
	size_t count = index_count(set);
	uint32_t *indices = calloc(2 * count, sizeof(*indices));
	if (indices && !copy(set, indices, set->produced, count * sizeof(*indices)) &&
	    !copy(set, indices + count, set->consumed, count * sizeof(*indices)))
		return indices;
	free(indices);
	return NULL;
}

static void report_stall(struct anvil_set *set, const uint32_t *indices, size_t stalled)
{
	const struct anvil_team *team = set->engine->team;
	const uint32_t *consumed = indices + index_count(set);
	set->stalled = true;
	size_t first = stalled - stalled % set->index_stride;
	anvil_sticky_fail(set->error, -ETIMEDOUT,
			  "rank %d, context %zu: the descriptor ring to rank %zu made no progress for %g s. Run "
			  "`gin-anvil selftest` here, or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			  team->rank, stalled / set->index_stride, stalled - first,
			  (double)team->settings.timeout / ANVIL_SECOND);
	for (size_t i = first; i < first + (size_t)team->nranks; i++)
		anvil_warn("rank %d, context %zu, to rank %zu: posted %u, completed %u, depth %u", team->rank,
			   stalled / set->index_stride, i - first, indices[i], consumed[i], set->shape.depth);
	anvil_set_poll(set);
}

void anvil_set_watch(struct anvil_set *set, uint64_t now)
{
	if (!set->drain || set->halted)
		return;
	size_t count = index_count(set);
	if (!set->watches)
		set->watches = calloc(count, sizeof(*set->watches));
	uint32_t *indices = set->watches ? read_indices(set) : NULL;
	for (size_t i = 0; indices && i < count && !set->halted; i++) {
		struct anvil_ring_watch *watch = &set->watches[i];
		uint32_t consumed = indices[count + i];
		if (!watch->moved_at || consumed != watch->consumed || (int32_t)(indices[i] - consumed) <= 0)
			*watch = (struct anvil_ring_watch){consumed, now};
		else if (now - watch->moved_at > set->engine->team->settings.timeout)
			report_stall(set, indices, i);
	}
	free(indices);
}

void anvil_set_drain(struct anvil_set *set)
{
	uint32_t *indices = set->drain && !set->stalled ? read_indices(set) : NULL;
	size_t count = index_count(set);
	uint64_t moved_at = anvil_now();
	for (size_t i = 0; indices && i < count;) {
		uint32_t *consumed = &indices[count + i], before = *consumed;
		if ((int32_t)(indices[i] - before) <= 0) {
			i++;
			continue;
		}
		if (anvil_now() - moved_at > set->engine->team->settings.timeout) {
			report_stall(set, indices, i);
			break;
		}
		/* The caller's lock keeps the monitor from doing it. */
		anvil_set_poll(set);
		anvil_backoff(moved_at);
		if (copy(set, consumed, set->consumed + i, sizeof(*consumed)))
			break;
		if (*consumed != before)
			moved_at = anvil_now();
	}
	free(indices);
}

void anvil_set_log_counts(const struct anvil_set *set)
{
	const struct anvil_team *team = set->engine->team;
	uint32_t *produced = read_indices(set);
	for (uint32_t i = 0; produced && i < set->shape.count; i++) {
		struct anvil_dev_state state;
		if (copy(set, &state, anvil_set_part(set, set->states, i), sizeof(state)))
			break;
		/* Stock kernels count nothing, but their rings' indices do, modulo 2^32. */
		uint64_t descriptors = 0;
		for (int peer = 0; peer < team->nranks; peer++)
			descriptors +=
				produced[i * set->index_stride + (size_t)peer] - (uint32_t)team->settings.first_index;
		if (!i || descriptors || state.operations[ANVIL_PATH_DIRECT] || state.operations[ANVIL_PATH_QUEUED])
			anvil_info("rank %d, context %u: operations: %" PRIu64 " direct, %" PRIu64 " queued, %" PRIu64
				   " descriptors to the %s",
				   team->rank, i, state.operations[ANVIL_PATH_DIRECT],
				   state.operations[ANVIL_PATH_QUEUED], descriptors,
				   set->drain ? "pump" : "proxy engine");
	}
	free(produced);
}
