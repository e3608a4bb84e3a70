/* A communicator's life, and its errors. */
#include <stdlib.h>

#include "plugin/core/core.h"
#include "plugin/core/monitor.h"
#include "plugin/engine/anvil/watch.h"

const char *anvil_version(void)
{
	return ANVIL_VERSION;
}

const char *anvil_last_error(void)
{
	return anvil_error_message();
}

int anvil_check_ranks(int rank, int nranks)
{
	if (nranks < 1 || nranks > ANVIL_MAX_RANKS)
		return anvil_fail(-EINVAL, "a communicator cannot have %d ranks: the limit is 1 to %d", nranks,
				  ANVIL_MAX_RANKS);
	if (rank < 0 || rank >= nranks)
		return anvil_fail(-EINVAL, "there is no rank %d among %d ranks", rank, nranks);
	return 0;
}

static void dismantle(struct anvil_comm *comm)
{
	anvil_monitor_remove(comm);
	anvil_proxy_destroy(comm->proxy);
	anvil_engine_close(&comm->engine);
	anvil_peers_free(comm);
	if (comm->team.device)
		anvil_device_release(comm->team.device);
	anvil_bootstrap_close(comm->team.bootstrap);
	free(comm);
}

static const char *engine_name(const struct anvil_comm *comm)
{
	const struct anvil_team *team = &comm->team;
	if (comm->engine.inspected)
		return comm->engine.pumped ? "descriptors, which the pump inspects"
					   : "descriptors, which the proxy engine inspects";
	return team->tier == ANVIL_TIER_KERNEL_RINGS ? team->device->platform->engine
	       : team->tier == ANVIL_TIER_HOST_RINGS ? "copy rings that the proxy engine drives"
						     : "the driver's copy calls";
}

static int assemble(struct anvil_comm *comm, const struct anvil_platform *platform)
{
	struct anvil_team *team = &comm->team;
	int err = anvil_device_acquire(platform, ANVIL_CURRENT_DEVICE, &team->settings, &team->device);
	if ((err = anvil_peers_meet(comm, err)) || (err = anvil_engine_open(&comm->engine, team, comm->hosted)) ||
	    (!comm->engine.pumped && (err = anvil_proxy_create(team, &comm->proxy))))
		return err;
	return anvil_bootstrap_agree(team->bootstrap, "connect", anvil_monitor_add(comm));
}

int anvil_comm_connect(const struct anvil_comm_request *request, struct anvil_comm **out)
{
	struct anvil_bootstrap *bootstrap;
	int err = anvil_bootstrap_connect(request->listener, request->handles, request->nranks, request->rank,
					  &bootstrap);
	if (err)
		return err;
	err = request->status ? request->status : anvil_monitor_check_process(request->rank);
	struct anvil_comm *comm = err ? NULL : malloc(sizeof(*comm));
	if (!comm) {
		if (!err)
			err = anvil_fail(-ENOMEM, "rank %d: no host memory for a communicator", request->rank);
		anvil_bootstrap_agree(bootstrap, "devices", err);
		anvil_bootstrap_close(bootstrap);
		return err;
	}
	*comm = (struct anvil_comm){.team = {.rank = request->rank,
					     .nranks = request->nranks,
					     .settings = *request->settings,
					     .bootstrap = bootstrap,
					     .regions_lock = PTHREAD_RWLOCK_INITIALIZER},
				    .hosted = request->hosted,
				    .lock = PTHREAD_MUTEX_INITIALIZER,
				    .list_lock = PTHREAD_MUTEX_INITIALIZER};
	if ((err = assemble(comm, request->platform))) {
		dismantle(comm);
		return err;
	}
	anvil_info("rank %d of %d: %s mode on %s; %s; %s", request->rank, request->nranks,
		   comm->hosted ? "hosted" : "native", comm->team.device->description, engine_name(comm),
		   comm->team.all_mapped ? "all peers are mapped" : "not all peers are mapped");
	*out = comm;
	return 0;
}

void anvil_comm_drain(struct anvil_comm *comm)
{
	pthread_mutex_lock(&comm->lock);
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context; context = LIST_NEXT(context, link))
		if (context->cells)
			anvil_set_drain(&context->set);
	pthread_mutex_unlock(&comm->lock);
	if (comm->proxy)
		anvil_proxy_drain(comm->proxy);
	anvil_queues_drain(comm->engine.queues);
}

void anvil_comm_destroy(struct anvil_comm *comm)
{
	if (!comm)
		return;
	if (comm->destroy_collectives && !comm->destroy_collectives(comm))
		return;
	anvil_comm_drain(comm);
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts), *next; context; context = next) {
		next = LIST_NEXT(context, link);
		anvil_context_destroy(context);
	}
	for (struct anvil_window *window = LIST_FIRST(&comm->windows), *next; window; window = next) {
		next = LIST_NEXT(window, link);
		anvil_window_close(window);
	}
	anvil_mem_free_all(comm);
	dismantle(comm);
}

void anvil_comm_poll(struct anvil_comm *comm)
{
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context; context = LIST_NEXT(context, link))
		if (context->cells)
			anvil_set_poll(&context->set);
}

void anvil_comm_abort(struct anvil_comm *comm)
{
	if (!comm)
		return;
	anvil_sticky_fail(&comm->team.error, -ECANCELED, "rank %d: the communicator was aborted", comm->team.rank);
	pthread_mutex_lock(&comm->lock);
	anvil_comm_poll(comm);
	pthread_mutex_unlock(&comm->lock);
}

int anvil_comm_error(struct anvil_comm *comm)
{
	if (!comm)
		return anvil_fail(-EINVAL, "anvil_comm_error: the communicator is null");
	int err = 0;
	pthread_mutex_lock(&comm->lock);
	anvil_comm_poll(comm);
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context && !err;
	     context = LIST_NEXT(context, link))
		err = anvil_sticky_check(&context->error);
	if (!err && !comm->team.error.code && comm->check_collectives)
		err = comm->check_collectives(comm->collectives);
	pthread_mutex_unlock(&comm->lock);
	return err ? err : anvil_sticky_check(&comm->team.error);
}

int anvil_comm_exchange(struct anvil_comm *comm, const void *mine, void *all, size_t bytes)
{
	if (!comm)
		return anvil_fail(-EINVAL, "anvil_comm_exchange: the communicator is null");
	int status = bytes && !(mine && all) ? anvil_fail(-EINVAL, "anvil_comm_exchange: a buffer is null")
					     : anvil_sticky_check(&comm->team.error);
	return anvil_bootstrap_allgather(comm->team.bootstrap, "anvil_comm_exchange", status, mine, all, bytes);
}

int anvil_comm_query(const struct anvil_comm *comm, struct anvil_comm_info *info)
{
	if (!comm)
		return anvil_fail(-EINVAL, "anvil_comm_query: the communicator is null");
	const struct anvil_team *team = &comm->team;
	struct anvil_comm_info ours = {.rank = team->rank,
				       .nranks = team->nranks,
				       .platform = team->device->platform->name,
				       .device = team->device->description,
				       .engine = engine_name(comm),
				       .device_ordinal = team->device->ordinal,
				       .threshold = comm->engine.threshold,
				       .channels = (uint32_t)team->settings.channels};
	return anvil_write_sized("anvil_comm_info", info, &ours, sizeof(ours),
				 ANVIL_SIZE_THROUGH(anvil_comm_info, channels));
}
