#include "plugin/engine/anvil/engine.h"

#include <stdlib.h>

#include "plugin/util/fault.h"

static int publish_rings(struct anvil_engine *engine)
{
	struct anvil_team *team = engine->team;
	if (team->tier != ANVIL_TIER_KERNEL_RINGS || anvil_fault("queue_handles", team->rank))
		return 0;
	size_t size = (size_t)team->nranks * team->settings.channels * sizeof(struct anvil_ring);
	struct anvil_ring *rings = calloc(1, size);
	if (!rings)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to describe copy rings", team->rank);
	anvil_queues_describe(engine->queues, rings);
	int err = anvil_tables_take(engine->tables, size, &engine->rings);
	if (!err)
		err = team->device->platform->copy(team->device, engine->rings.address, rings, size);
	free(rings);
	return err;
}

int anvil_engine_open(struct anvil_engine *engine, struct anvil_team *team, bool hosted)
{
	uint64_t threshold = team->settings.threshold;
	*engine = (struct anvil_engine){.team = team,
					.threshold = threshold == ANVIL_AUTO ? team->device->default_threshold
									     : (uint32_t)threshold,
					.pumped = !hosted && team->all_mapped && team->device->platform->drain};
	int err = anvil_queues_create(team, !hosted, &engine->queues);
	if (err || hosted)
		return err;
	if (!(err = anvil_tables_create(team, &engine->tables)))
		err = publish_rings(engine);
	return anvil_bootstrap_agree(team->bootstrap, "tables", err);
}

void anvil_engine_close(struct anvil_engine *engine)
{
	anvil_queues_destroy(engine->queues);
	anvil_tables_destroy(engine->tables);
}
