#include "plugin/engine/anvil/engine.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/util/fault.h"

/* What takes a thread about as long as a launch of the pump does: in a group, and alone. */
#define THRESHOLD_PER_THREAD (4U << 10)
#define THRESHOLD_WITHOUT_PUMP (32U << 10)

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

static void count_ranks_on_device(const struct anvil_comm_state *comm)
{
	unsigned ranks = 0, before = comm->device->ranks;
	for (int peer = 0; peer < comm->nranks; peer++)
		ranks += comm->peers[peer].locality == ANVIL_SAME_PROCESS &&
			 !memcmp(&comm->peers[peer].device, &comm->device->id, sizeof(comm->device->id));
	while (before < ranks && !atomic_compare_exchange_weak(&comm->device->ranks, &before, ranks))
		continue;
}

int anvil_engine_open(struct anvil_engine *engine, struct anvil_comm_state *comm, bool hosted, enum anvil_view view)
{
	bool debugged = comm->settings.check || comm->trace || shuffles_descriptors(comm);
	bool pumped = !hosted && !debugged && view != ANVIL_VIEW_PROXY && anvil_has_pump(comm->device);
	*engine = (struct anvil_engine){.comm = comm,
					.threshold = choose_threshold(comm),
					.debugged = debugged,
					.needs_proxy = !pumped || !comm->all_mapped,
					.needs_mappings = pumped && (comm->all_mapped || view == ANVIL_VIEW_GDAKI),
					.maps_by_address = view == ANVIL_VIEW_GDAKI &&
							   comm->device->platform == &anvil_cpu_platform};
	count_ranks_on_device(comm);
	/* A threshold that the user sets is the only one, and the debugging modes see only what is queued. */
	if (pumped && comm->settings.threshold == ANVIL_AUTO) {
		engine->threshold_per_thread = THRESHOLD_PER_THREAD;
		engine->threshold_without_pump = THRESHOLD_WITHOUT_PUMP;
	} else if (comm->device->threshold_per_thread && comm->settings.threshold == ANVIL_AUTO) {
		engine->threshold_per_thread = engine->threshold;
	}
	int err = anvil_queues_create(comm, !hosted && !engine->debugged, &engine->queues);
	if (err || hosted)
		return err;
	if (!(err = anvil_tables_create(comm, &engine->tables)))
		err = publish_rings(engine);
	return anvil_bootstrap_agree(comm->bootstrap, "tables", err);
}

void anvil_engine_close(struct anvil_engine *engine)
{
	anvil_queues_destroy(engine->queues);
	anvil_tables_destroy(engine->tables);
}
