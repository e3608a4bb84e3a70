#include "plugin/engine/anvil/watch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "plugin/engine/anvil/report.h"
#include "plugin/engine/hang/contexts.h"
#include "plugin/engine/hang/waits.h"
#include "plugin/util/system.h"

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

static size_t index_count(const struct anvil_set *set)
{
	return set->shape.count * set->index_stride;
}

static size_t wait_count(const struct anvil_set *set)
{
	return (size_t)set->shape.count * ANVIL_WAIT_RECORDS;
}

/* Null without memory. */
static struct anvil_ring_watch *watches_of(struct anvil_set *set)
{
	if (!set->watches) {
		struct anvil_ring_watch *made =
			calloc(1, sizeof(*made) + (wait_count(set) + index_count(set)) * sizeof(*made->waits));
		if (made)
			made->rings = made->waits + wait_count(set);
		/* The monitor answers `gin-anvil status` without the lock. */
		__atomic_store_n(&set->watches, made, __ATOMIC_RELEASE);
	}
	return set->watches;
}

void anvil_set_report_failure(struct anvil_set *set)
{
	struct anvil_team *team = set->engine->team;
	int code = set->error->code ? set->error->code : team->error.code;
	if ((code != -ETIMEDOUT && code != -ECONNRESET && code != -EIO) || set->halted || !watches_of(set) ||
	    set->watches->failure_reported)
		return;
	set->watches->failure_reported = true;
	struct anvil_hang hang = anvil_hang_after_error(team);
	hang.sets = &(const struct anvil_set *){set};
	hang.n_sets = 1;
	if (set->error->code)
		hang.cause = set->error;
	anvil_hang_contexts(&hang);
	anvil_queues_report(set->engine->queues, &hang);
	anvil_hang_finish(&hang);
}

void anvil_set_poll(struct anvil_set *set)
{
	const struct anvil_team *team = set->engine->team;
	for (uint32_t i = 0; i < set->shape.count && !set->error->code && !team->error.code; i++)
		if (__atomic_load_n(&set->reports[i].error, __ATOMIC_ACQUIRE))
			anvil_report_fail(set->error, team->rank, i, &set->reports[i]);
	if (set->halted || !(set->error->code || team->error.code))
		return;
	anvil_set_report_failure(set);
	halt(set);
}

static uint32_t *read_indices(const struct anvil_set *set)
{
	return anvil_hang_read_indices(&(struct anvil_hang){.team = set->engine->team}, set);
}

static void fail_by_stall(struct anvil_set *set, size_t index)
{
	const struct anvil_team *team = set->engine->team;
	set->stalled = true;
	anvil_sticky_fail(set->error, -ETIMEDOUT,
			  "rank %d, context %zu: the descriptor ring to rank %zu made no progress for %g s. Run "
			  "`gin-anvil selftest` here, or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			  team->rank, index / set->index_stride, index % set->index_stride,
			  (double)team->settings.timeout / ANVIL_SECOND);
	anvil_set_poll(set);
}

static void watch_rings(struct anvil_set *set, struct anvil_progress *watches, uint64_t tick)
{
	size_t count = index_count(set);
	uint32_t *indices = read_indices(set);
	for (size_t i = 0; indices && i < count && !set->halted; i++) {
		uint32_t consumed = indices[count + i];
		anvil_progress_look(&watches[i], tick, (int32_t)(indices[i] - consumed) > 0, consumed);
		if (set->drain && watches[i].still_for >= set->engine->team->settings.timeout)
			fail_by_stall(set, i);
	}
	free(indices);
}

static bool any_unreported(const struct anvil_progress *watches, size_t count, uint64_t still_for)
{
	for (size_t i = 0; i < count; i++)
		if (!watches[i].reported && watches[i].still_for >= still_for)
			return true;
	return false;
}

bool anvil_set_watch(struct anvil_set *set, uint64_t tick)
{
	struct anvil_ring_watch *watches = set->halted ? NULL : watches_of(set);
	if (!watches)
		return false;
	uint64_t timeout = set->engine->team->settings.timeout;
	anvil_hang_watch_waits(set, watches->waits, tick);
	watch_rings(set, watches->rings, tick);
	/* The proxy engine knows better why its rings stall, and has had the time to make that an error. */
	if (set->halted || !(any_unreported(watches->waits, wait_count(set), timeout) ||
			     any_unreported(watches->rings, index_count(set), 2 * timeout)))
		return false;
	/* Those that began a little later belong to the same stall. */
	for (size_t i = 0; i < wait_count(set) + index_count(set); i++)
		watches->waits[i].reported |= watches->waits[i].still_for >= timeout / 2;
	return true;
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
			fail_by_stall(set, i);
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
