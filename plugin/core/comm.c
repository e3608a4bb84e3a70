/* A communicator's life, and its errors. */
#include <stdlib.h>

#include "plugin/bootstrap/news.h"
#include "plugin/core/core.h"
#include "plugin/diag/report.h"
#include "plugin/diag/trace.h"
#include "plugin/engine/anvil/watch.h"
#include "plugin/util/process.h"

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

static void cleanup(struct anvil_comm *comm)
{
	anvil_bootstrap_take_notices(comm->state.bootstrap, NULL, NULL);
	anvil_monitor_remove(&comm->watched);
	anvil_proxy_destroy(comm->proxy);
	anvil_comm_say_farewell(comm);
	anvil_engine_close(&comm->engine);
	anvil_trace_close(comm->state.trace);
	anvil_window_free_quarantine(&comm->state);
	anvil_peers_free(comm);
	if (comm->state.device)
		anvil_device_release(comm->state.device);
	anvil_bootstrap_close(comm->state.bootstrap);
	free(comm->collectives);
	free(comm);
}

static const char *engine_name(const struct anvil_comm *comm)
{
	const struct anvil_comm_state *state = &comm->state;
	if (comm->engine.debugged)
		return "queues, which the proxy engine serves in a debugging mode";
	return state->tier == ANVIL_TIER_KERNEL_RINGS ? state->device->platform->engine
	       : state->tier == ANVIL_TIER_HOST_RINGS ? "copy rings that the proxy engine drives"
						      : "copy kernels that the proxy engine launches";
}

static void visit(struct anvil_watched *watched)
{
	struct anvil_comm *comm = ANVIL_CONTAINER_OF(watched, struct anvil_comm, watched);
	const struct anvil_coll_hooks *hooks = comm->coll_hooks;
	if (hooks)
		hooks->watch(comm->collectives);
}

static bool groups_recalled(struct anvil_watched *watched, int peer, uint64_t serial)
{
	/* It comes before the mesh's lock, which the caller holds. */
	if (pthread_mutex_trylock(&watched->list_lock))
		return false;
	bool all = true;
	for (struct anvil_watched_group *it = TAILQ_FIRST(&watched->groups); it; it = TAILQ_NEXT(it, node))
		all &= anvil_contexts_recalled(it->group, peer, serial);
	pthread_mutex_unlock(&watched->list_lock);
	return all;
}

/* The peer deregisters a window. Returns whether nothing of this rank's can still touch that memory. */
static bool take_notice(void *argument, int peer, uint64_t serial)
{
	struct anvil_comm *comm = argument;
	/* The peer's registration has failed, but this rank's may yet succeed. */
	if (serial == comm->unlisted)
		return false;
	/* This rank drained its work before it gave the window up. */
	uint64_t streamed;
	if (!anvil_window_revoke(&comm->state, serial, peer, &streamed))
		return true;
	/* Each is asked, so that all note their goals at once. */
	bool done = anvil_queues_recalled(comm->engine.queues, peer, serial);
	done &= groups_recalled(&comm->watched, peer, serial);
	done &= !comm->proxy || anvil_proxy_recalled(comm->proxy, peer, serial);
	const struct anvil_coll_hooks *hooks = comm->coll_hooks;
	done &= !streamed || hooks->recalled(comm->collectives, peer, streamed);
	return done;
}

static int assemble(struct anvil_comm *comm, const struct anvil_comm_request *request)
{
	struct anvil_comm_state *state = &comm->state;
	int err = anvil_device_acquire(request->platform, ANVIL_CURRENT_DEVICE, &state->settings, &state->device);
	err = anvil_peers_meet(comm, err);
	if (err)
		return err;
	state->trace = anvil_trace_open(state->rank, state->nranks, &state->settings);
	if ((err = anvil_engine_open(&comm->engine, state, comm->hosted, request->view)) ||
	    (comm->engine.needs_proxy && (err = anvil_proxy_create(state, &comm->proxy))))
		return err;
	comm->watched = (struct anvil_watched){.state = state,
					       .engine = &comm->engine,
					       .proxy = comm->proxy,
					       .hosted = comm->hosted,
					       .visit = visit,
					       .lock = &comm->lock,
					       .list_lock = PTHREAD_MUTEX_INITIALIZER,
					       .groups = TAILQ_HEAD_INITIALIZER(comm->watched.groups),
					       .visit_lock = PTHREAD_MUTEX_INITIALIZER};
	anvil_bootstrap_take_notices(state->bootstrap, take_notice, comm);
	return anvil_bootstrap_agree(state->bootstrap, "connect", anvil_monitor_add(&comm->watched));
}

int anvil_comm_connect(const struct anvil_comm_request *request, struct anvil_comm **out)
{
	struct anvil_bootstrap *bootstrap;
	int err = anvil_bootstrap_connect(request->listener, request->handles, request->nranks, request->rank,
					  &bootstrap);
	if (err)
		return err;
	err = request->status;
	struct anvil_comm *comm = err ? NULL : malloc(sizeof(*comm));
	if (!comm) {
		if (!err)
			err = anvil_fail(-ENOMEM, "rank %d: no host memory for a communicator", request->rank);
		anvil_bootstrap_agree(bootstrap, "devices", err);
		anvil_bootstrap_close(bootstrap);
		return err;
	}
	*comm = (struct anvil_comm){.state = {.rank = request->rank,
					      .nranks = request->nranks,
					      .settings = *request->settings,
					      .bootstrap = bootstrap,
					      .observer = &anvil_report_observer,
					      .windows_lock = PTHREAD_RWLOCK_INITIALIZER},
				    .process = anvil_process_token(),
				    .hosted = request->hosted,
				    .lock = PTHREAD_MUTEX_INITIALIZER};
	if ((err = assemble(comm, request))) {
		cleanup(comm);
		return err;
	}
	anvil_info("rank %d of %d: %s mode on %s; %s; %s", request->rank, request->nranks,
		   comm->hosted ? "hosted" : "native", comm->state.device->description, engine_name(comm),
		   comm->state.all_mapped ? "all peers are mapped" : "not all peers are mapped");
	anvil_comm_enlist(comm);
	*out = comm;
	return 0;
}

void anvil_comm_drain(struct anvil_comm *comm)
{
	pthread_mutex_lock(&comm->lock);
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context; context = LIST_NEXT(context, node))
		if (context->cells)
			anvil_contexts_drain(&context->group);
	pthread_mutex_unlock(&comm->lock);
	if (comm->proxy)
		anvil_proxy_drain(comm->proxy);
	anvil_queues_drain(comm->engine.queues);
}

void anvil_comm_destroy(struct anvil_comm *comm)
{
	if (!comm || anvil_comm_inherited(comm))
		return;
	const struct anvil_coll_hooks *hooks = comm->coll_hooks;
	if (hooks && !hooks->destroy(comm->collectives))
		return;
	anvil_comm_delist(comm);
	anvil_comm_settle(comm);
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts), *next; context; context = next) {
		next = LIST_NEXT(context, node);
		anvil_context_destroy(context);
	}
	for (struct anvil_window *window = LIST_FIRST(&comm->windows), *next; window; window = next) {
		next = LIST_NEXT(window, node);
		if (!anvil_mem_ends_with_comm(window))
			anvil_window_recall(window);
		anvil_window_close(window);
	}
	anvil_mem_free_all(comm);
	cleanup(comm);
}

void anvil_comm_poll(struct anvil_comm *comm)
{
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context; context = LIST_NEXT(context, node))
		if (context->cells)
			anvil_contexts_poll(&context->group);
}

void anvil_comm_abort(struct anvil_comm *comm)
{
	if (!comm || anvil_comm_inherited(comm))
		return;
	/* First, or the monitor would spread the error as a failure. */
	if (!comm->state.error.code || comm->state.failed_by_peer)
		anvil_news_leave(anvil_bootstrap_news(comm->state.bootstrap), ANVIL_ABORTED, 0);
	anvil_sticky_fail(&comm->state.error, -ECANCELED, "rank %d: the communicator was aborted", comm->state.rank);
	pthread_mutex_lock(&comm->lock);
	anvil_comm_poll(comm);
	pthread_mutex_unlock(&comm->lock);
}

int anvil_comm_error(struct anvil_comm *comm)
{
	int err = anvil_comm_check(comm, "anvil_comm_error");
	if (err)
		return err;
	pthread_mutex_lock(&comm->lock);
	anvil_comm_poll(comm);
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context && !err;
	     context = LIST_NEXT(context, node))
		err = anvil_sticky_check(&context->error);
	pthread_mutex_unlock(&comm->lock);
	const struct anvil_coll_hooks *hooks = comm->coll_hooks;
	if (!err && !comm->state.error.code && hooks)
		err = hooks->check(comm->collectives);
	return err ? err : anvil_sticky_check(&comm->state.error);
}

int anvil_comm_exchange(struct anvil_comm *comm, const void *mine, void *all, size_t bytes)
{
	int err = anvil_comm_check(comm, "anvil_comm_exchange");
	if (err)
		return err;
	int status = bytes && !(mine && all) ? anvil_fail(-EINVAL, "anvil_comm_exchange: a buffer is null")
					     : anvil_sticky_check(&comm->state.error);
	return anvil_bootstrap_allgather(comm->state.bootstrap, "anvil_comm_exchange", status, mine, all, bytes);
}

int anvil_comm_query(const struct anvil_comm *comm, struct anvil_comm_info *info)
{
	if (!comm)
		return anvil_fail(-EINVAL, "anvil_comm_query: the communicator is null");
	const struct anvil_comm_state *state = &comm->state;
	struct anvil_comm_info ours = {.rank = state->rank,
				       .nranks = state->nranks,
				       .platform = state->device->platform->name,
				       .device = state->device->description,
				       .engine = engine_name(comm),
				       .device_ordinal = state->device->ordinal,
				       .threshold = comm->engine.threshold,
				       .channels = (uint32_t)state->settings.channels,
				       .nccl_obstacle = anvil_peers_nccl_obstacle(comm)};
	return anvil_write_sized("anvil_comm_info", info, &ours, sizeof(ours),
				 ANVIL_SIZE_THROUGH(anvil_comm_info, channels));
}
