#include "plugin/engine/anvil/engine.h"

#include <stdlib.h>

#include "plugin/util/fault.h"

static int publish_rings(struct anvil_engine *engine)
{
	struct anvil_comm_state *comm = engine->comm;
	if (!anvil_engine_wants_rings(engine) || anvil_fault("queue_handles", comm->rank))
		return 0;
	size_t size = (size_t)comm->nranks * comm->settings.channels * sizeof(struct anvil_ring);
	struct anvil_ring *rings = calloc(1, size);
	if (!rings)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to describe copy rings", comm->rank);
	anvil_queues_describe(engine->queues, rings);
	int err = anvil_tables_take(engine->tables, size, &engine->rings);
	if (!err)
		err = comm->device->platform->copy(comm->device, engine->rings.address, rings, size);
	free(rings);
	return err;
}

/* No signal overtakes in a copy ring. But given a threshold, the CPU platform keeps its rings, and shuffles those. */
static bool shuffles_descriptors(const struct anvil_comm_state *comm)
{
	return comm->settings.shuffle &&
	       (comm->device->platform != &anvil_cpu_platform || comm->settings.threshold == ANVIL_AUTO);
}

static uint32_t choose_threshold(const struct anvil_comm_state *comm)
{
	if (comm->settings.threshold != ANVIL_AUTO)
		return (uint32_t)comm->settings.threshold;
	return shuffles_descriptors(comm) ? 0 : comm->device->default_threshold;
}

int anvil_engine_open(struct anvil_engine *engine, struct anvil_comm_state *comm, bool hosted)
{
	*engine = (struct anvil_engine){.comm = comm,
					.threshold = choose_threshold(comm),
					.pumped = !hosted && comm->all_mapped && comm->device->platform->drain,
					.debugged = comm->settings.check || comm->trace || shuffles_descriptors(comm)};
	int err = anvil_queues_create(comm, !hosted && !engine->debugged, &engine->queues);
	if (err || hosted)
		return err;
	if (!(err = anvil_tables_create(comm, &engine->tables)))
		err = publish_rings(engine);
	if (!err && engine->pumped && comm->trace)
		err = anvil_journal_open(&engine->journal, comm, engine->tables);
	return anvil_bootstrap_agree(comm->bootstrap, "tables", err);
}

void anvil_engine_close(struct anvil_engine *engine)
{
	anvil_queues_destroy(engine->queues);
	anvil_journal_close(&engine->journal);
	anvil_tables_destroy(engine->tables);
}
