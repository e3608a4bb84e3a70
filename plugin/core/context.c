/* A context group: its limits, its signals' registration, and who serves its queues. */
#include <inttypes.h>
#include <stdlib.h>

#include "plugin/core/core.h"
#include "plugin/core/registry.h"
#include "plugin/engine/anvil/watch.h"

#define MAX_QUEUE_DEPTH (1 << 20)

static int check_count(int rank, const char *what, int count, int limit)
{
	if (count >= 0 && count <= limit)
		return 0;
	return anvil_fail(-EINVAL, "rank %d: cannot create %d %s: the limit is 0 to %d", rank, count, what, limit);
}

static int read_shape(int rank, const struct anvil_context_config *config, struct anvil_contexts_shape *shape)
{
	int err;
	if ((err = check_count(rank, "contexts", config->contexts, ANVIL_MAX_CONTEXTS)) ||
	    (err = check_count(rank, "signals in a context", config->signals, ANVIL_MAX_SIGNALS)) ||
	    (err = check_count(rank, "counters in a context", config->counters, ANVIL_MAX_COUNTERS)) ||
	    (err = check_count(rank, "slots of queue depth", config->queue_depth,
			       shape->format.view == ANVIL_VIEW_GDAKI ? (int)ANVIL_QP_MAX_DEPTH : MAX_QUEUE_DEPTH)))
		return err;
	shape->count = config->contexts ? (uint32_t)config->contexts : 1;
	shape->signals = (uint32_t)config->signals;
	shape->counters = (uint32_t)config->counters;
	for (shape->depth = config->queue_depth > 0; shape->depth < (uint32_t)config->queue_depth;)
		shape->depth *= 2;
	return 0;
}

/* A rank finds a peer's signals by its own layout. */
static int agree_on_shape(struct anvil_comm_state *state, int status, const struct anvil_contexts_shape *mine)
{
	struct anvil_contexts_shape *all = calloc((size_t)state->nranks, sizeof(*all));
	if (!all && !status)
		status = anvil_fail(-ENOMEM, "rank %d: no host memory to create contexts", state->rank);
	int err = anvil_bootstrap_allgather(state->bootstrap, "create context", status, mine, all, sizeof(*mine));
	for (int peer = 1; peer < state->nranks && !err && !status; peer++)
		if (all[peer].count != all->count || all[peer].signals != all->signals ||
		    all[peer].counters != all->counters)
			err = anvil_fail(
				-EINVAL,
				"rank 0 asks for %u contexts of %u signals and %u counters, but rank %d for %u of "
				"%u and %u. Give every rank the same counts.",
				all->count, all->signals, all->counters, peer, all[peer].count, all[peer].signals,
				all[peer].counters);
	free(all);
	return err;
}

static int create_clients(struct anvil_context *context)
{
	const struct anvil_context_group *group = &context->group;
	struct anvil_comm *comm = context->comm;
	if (comm->hosted)
		return anvil_proxy_client_create(comm->proxy, NULL, &context->error, &context->client);
	struct anvil_proxy_rings rings = {.decoder = &anvil_descriptor_decoder,
					  .contexts = group->shape.count,
					  .depth = group->depth,
					  .first_index = (uint32_t)comm->state.settings.first_index,
					  .slots = group->slots,
					  .consumed = group->consumed,
					  .index_stride = group->index_stride,
					  .cells = &context->cells->state,
					  .signal_stride = group->signals.stride,
					  .counter_offset = group->counters.offset,
					  .counter_stride = group->counters.stride,
					  .n_signals = group->shape.signals,
					  .n_counters = group->shape.counters,
					  .reports = group->reports,
					  .halted = &group->halted,
					  .always_strong = group->shape.format.weak_is_strong};
	int err = anvil_proxy_client_create(comm->proxy, &rings, &context->error, &context->client);
	if (err || !group->queue_pairs.by_proxy)
		return err;
	rings.decoder = &anvil_queue_pair_decoder;
	rings.depth = group->queue_pairs.shape.depth;
	rings.queue_pairs = &group->queue_pairs;
	rings.tables = comm->engine.tables;
	rings.companions = group->queue_pairs.shape.companions;
	return anvil_proxy_client_create(comm->proxy, &rings, &context->error, &context->queue_pair_client);
}

static int assemble(struct anvil_context *context, const struct anvil_contexts_shape *shape)
{
	struct anvil_comm *comm = context->comm;
	struct anvil_context_group *group = &context->group;
	int err = 0;
	if (!comm->hosted) {
		err = anvil_contexts_allocate(group, &comm->engine, shape, &context->error);
		if ((err = anvil_window_open(comm, err, group->memory, group->cell_bytes, &context->cells)))
			return err;
		err = anvil_contexts_publish(group, &context->cells->state);
	}
	if (!err && comm->proxy)
		err = create_clients(context);
	if (!err)
		err = anvil_registry_add(context, ANVIL_OBJECT_CONTEXT);
	return anvil_bootstrap_agree(comm->state.bootstrap, "start context", err);
}

static void cleanup(struct anvil_context *context)
{
	anvil_registry_remove(context);
	anvil_proxy_client_destroy(context->queue_pair_client);
	anvil_proxy_client_destroy(context->client);
	anvil_contexts_stop(&context->group);
	if (context->cells)
		anvil_window_close(context->cells);
	anvil_contexts_free(&context->group);
	struct anvil_zombies *zombies = context->comm->zombies;
	context->comm = NULL;
	if (zombies)
		LIST_INSERT_HEAD(&zombies->contexts, context, node);
	else
		free(context);
}

int anvil_context_open(struct anvil_comm *comm, int status, const struct anvil_context_config *config,
		       struct anvil_view_format format, struct anvil_context **out)
{
	struct anvil_comm_state *state = &comm->state;
	struct anvil_contexts_shape shape = {.format = format};
	if (!status && !(status = read_shape(state->rank, config, &shape)))
		status = anvil_sticky_check(&state->error);
	struct anvil_context *context = status ? NULL : malloc(sizeof(*context));
	if (!context && !status)
		status = anvil_fail(-ENOMEM, "rank %d: no host memory for a context", state->rank);
	int err = agree_on_shape(state, status, &shape);
	if (err || status) {
		free(context);
		return status ? status : err;
	}
	*context = (struct anvil_context){.comm = comm, .group.shape = shape};
	if ((err = assemble(context, &shape))) {
		cleanup(context);
		return err;
	}
	pthread_mutex_lock(&comm->lock);
	comm->farewell.dropped_work = false;
	LIST_INSERT_HEAD(&comm->contexts, context, node);
	context->watched = (struct anvil_watched_group){.group = &context->group, .client = context->client};
	if (context->cells)
		anvil_monitor_add_group(&comm->watched, &context->watched);
	pthread_mutex_unlock(&comm->lock);
	*out = context;
	return 0;
}

int anvil_context_create(struct anvil_comm *comm, const struct anvil_context_config *given, struct anvil_context **out)
{
	int err = anvil_comm_check(comm, "anvil_context_create");
	if (err)
		return err;
	struct anvil_context_config config = {0};
	int status = out ? anvil_read_sized("anvil_context_config", given, &config, sizeof(config),
					    ANVIL_SIZE_THROUGH(anvil_context_config, queue_depth))
			 : anvil_fail(-EINVAL, "anvil_context_create: the output is null");
	return anvil_context_open(comm, status, &config, (struct anvil_view_format){0}, out);
}

static void log_counts(struct anvil_context *context)
{
	if (context->cells)
		anvil_contexts_log_counts(&context->group);
	if (context->cells && !context->comm->state.settings.count)
		anvil_info("rank %d: direct and queued operations are counted only with " ANVIL_SETTING_PREFIX
			   "COUNT=1",
			   context->comm->state.rank);
	if (!context->client)
		return;
	struct anvil_proxy_counts counts = {0};
	anvil_proxy_client_add_counts(context->client, &counts);
	if (context->queue_pair_client)
		anvil_proxy_client_add_counts(context->queue_pair_client, &counts);
	anvil_info("rank %d, proxy engine: operations: %" PRIu64 " by copy ring, %" PRIu64 " by shared memory, %" PRIu64
		   " by network",
		   context->comm->state.rank, counts.by_copy_ring, counts.by_shared_memory, counts.by_network);
}

void anvil_context_destroy(struct anvil_context *context)
{
	if (!context || anvil_comm_inherited(context->comm))
		return;
	struct anvil_comm *comm = context->comm;
	anvil_comm_drain(comm);
	pthread_mutex_lock(&comm->lock);
	anvil_comm_poll(comm);
	comm->farewell.dropped_work |= context->error.code != 0;
	LIST_REMOVE(context, node);
	if (context->cells)
		anvil_monitor_remove_group(&comm->watched, &context->watched);
	pthread_mutex_unlock(&comm->lock);
	if (anvil_log_verbose())
		log_counts(context);
	cleanup(context);
}

const struct anvil_dev_context *anvil_context_device(const struct anvil_context *context, int index)
{
	bool exists = context && context->cells && (uint32_t)index < context->group.shape.count;
	return exists ? context->group.contexts + index : NULL;
}

int anvil_context_error(struct anvil_context *context)
{
	if (!context)
		return anvil_fail(-EINVAL, "anvil_context_error: the context is null");
	struct anvil_comm *comm = context->comm;
	int err = anvil_comm_check(comm, "anvil_context_error");
	if (err)
		return err;
	if (context->cells) {
		pthread_mutex_lock(&comm->lock);
		anvil_contexts_poll(&context->group);
		pthread_mutex_unlock(&comm->lock);
	}
	err = anvil_sticky_check(&context->error);
	return err ? err : anvil_sticky_check(&comm->state.error);
}
