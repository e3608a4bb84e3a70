#include "plugin/engine/anvil/engine.h"

#include <stdlib.h>

#include "plugin/util/fault.h"

static int publish_rings(struct anvil_engine *engine)
{
	struct anvil_team *team = engine->team;
	if (!anvil_engine_wants_rings(engine) || anvil_fault("queue_handles", team->rank))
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

/* No signal overtakes in a copy ring. But given a threshold, the CPU platform keeps its rings, and shuffles those. */
static bool shuffles_descriptors(const struct anvil_team *team)
{
	return team->settings.shuffle &&
	       (team->device->platform != &anvil_cpu_platform || team->settings.threshold == ANVIL_AUTO);
}

static uint32_t choose_threshold(const struct anvil_team *team)
{
	if (team->settings.threshold != ANVIL_AUTO)
		return (uint32_t)team->settings.threshold;
	return shuffles_descriptors(team) ? 0 : team->device->default_threshold;
}

int anvil_engine_open(struct anvil_engine *engine, struct anvil_team *team, bool hosted)
{
	anvil_team_start_debugging(team);
	*engine = (struct anvil_engine){.team = team,
					.threshold = choose_threshold(team),
					.pumped = !hosted && team->all_mapped && team->device->platform->drain,
					.inspected = team->settings.check || team->trace || shuffles_descriptors(team)};
	int err = anvil_queues_create(team, !hosted && !engine->inspected, &engine->queues);
	if (err || hosted)
		return err;
	if (!(err = anvil_tables_create(team, &engine->tables)))
		err = publish_rings(engine);
	if (!err && engine->pumped && team->trace)
		err = anvil_journal_open(&engine->journal, team, engine->tables);
	return anvil_bootstrap_agree(team->bootstrap, "tables", err);
}

void anvil_engine_close(struct anvil_engine *engine)
{
	anvil_queues_destroy(engine->queues);
	anvil_journal_close(&engine->journal);
	anvil_tables_destroy(engine->tables);
	if (engine->team)
		anvil_team_stop_debugging(engine->team);
}
