#include "group.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/util/system.h"

/* Keeps one context's polling off its neighbour's cache line. */
#define ARRAY_ALIGNMENT 128

/* Deep rings while they fit in the least that a GPU allocates; shallow ones only where memory would run away. */
static uint32_t choose_depth(const struct anvil_context_group *group)
{
	size_t per_slot = (size_t)group->shape.count * (size_t)group->engine->comm->nranks * sizeof(struct anvil_gfd);
	uint32_t depth = 1024;
	while ((depth > 256 && depth * per_slot >= 2U << 20) || (depth > 16 && depth * per_slot > 128U << 20))
		depth /= 2;
	return depth;
}

static struct anvil_contexts_array append(const struct anvil_context_group *group, size_t *size, size_t bytes_each)
{
	struct anvil_contexts_array array = {*size, anvil_round_up(bytes_each, ARRAY_ALIGNMENT)};
	*size += group->shape.count * array.stride;
	return array;
}

static bool has_baselines(const struct anvil_context_group *group)
{
	return group->shape.view_size > offsetof(struct anvil_proxy_view, signal_baselines);
}

static void lay_out(struct anvil_context_group *group)
{
	const struct anvil_comm_state *comm = group->engine->comm;
	const struct anvil_contexts_shape *shape = &group->shape;
	size_t queues = (size_t)comm->nranks * comm->settings.channels;
	size_t indices = (size_t)comm->nranks * sizeof(uint32_t);
	size_t slots = (size_t)comm->nranks * shape->depth * sizeof(struct anvil_gfd);

	group->signals = append(group, &group->size, (shape->signals + ANVIL_BARRIER_CELLS) * sizeof(uint64_t));
	group->counters = append(group, &group->size, shape->counters * sizeof(uint64_t));
	group->cell_bytes = group->size;
	group->baselines = append(group, &group->size, has_baselines(group) ? shape->signals * sizeof(uint64_t) : 0);
	group->states = append(group, &group->size, sizeof(struct anvil_dev_state));
	group->dirty = append(group, &group->size, anvil_round_up(queues, 64) / 8);
	group->tails = append(group, &group->size, queues * sizeof(uint64_t));
	group->issued_gets = append(group, &group->size, indices);
	group->visible_gets = append(group, &group->size, indices);

	group->host_size = anvil_round_up(shape->count * sizeof(struct anvil_dev_report), ARRAY_ALIGNMENT);
	if (group->engine->pumped) {
		group->slot_array = append(group, &group->size, slots);
	} else {
		group->produced_array = append(group, &group->size, indices);
		group->consumed_array = append(group, &group->host_size, indices);
		group->slot_array = append(group, &group->host_size, slots);
	}
}

static int preset_indices(const struct anvil_context_group *group, char *memory, struct anvil_contexts_array array)
{
	const struct anvil_comm_state *comm = group->engine->comm;
	size_t size = group->shape.count * array.stride;
	if (!(uint32_t)comm->settings.first_index || !size)
		return 0;
	uint32_t *indices = malloc(size);
	if (!indices)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to preset ring indices", comm->rank);
	for (size_t i = 0; i < size / sizeof(*indices); i++)
		indices[i] = (uint32_t)comm->settings.first_index;
	int err = comm->device->platform->copy(comm->device, memory + array.offset, indices, size);
	free(indices);
	return err;
}

static int place_rings(struct anvil_context_group *group)
{
	struct anvil_comm_state *comm = group->engine->comm;
	if (!group->engine->pumped) {
		group->slots = (struct anvil_gfd *)(group->host_memory + group->slot_array.offset);
		group->produced = anvil_contexts_part(group, group->produced_array, 0);
		group->consumed = (uint32_t *)(group->host_memory + group->consumed_array.offset);
		group->index_stride = group->produced_array.stride / sizeof(uint32_t);
		return 0;
	}
	int err = comm->device->platform->drain->create(comm->device, group->shape.count, (unsigned)comm->nranks,
							(uint32_t)comm->settings.first_index, &group->drain);
	if (err)
		return err;
	group->slots = anvil_contexts_part(group, group->slot_array, 0);
	group->produced = group->drain->produced;
	group->consumed = group->drain->consumed;
	group->index_stride = group->drain->stride;
	return 0;
}

int anvil_contexts_allocate(struct anvil_context_group *group, struct anvil_engine *engine,
			    const struct anvil_contexts_shape *shape, struct anvil_sticky_error *error)
{
	struct anvil_comm_state *comm = engine->comm;
	*group = (struct anvil_context_group){.engine = engine, .shape = *shape, .error = error};
	if (anvil_engine_wants_rings(engine) && !engine->rings.address)
		return anvil_fail(-EIO, "rank %d: the connection has no handles for its copy rings. Connect again.",
				  comm->rank);
	if (!shape->depth)
		group->shape.depth = choose_depth(group);
	lay_out(group);
	int err;
	if ((err = anvil_comm_alloc(comm, group->size, ANVIL_MEMORY_SIGNALS, &group->memory)) ||
	    (err = anvil_comm_alloc(comm, group->host_size, ANVIL_MEMORY_HOST, &group->host_memory)) ||
	    (err = preset_indices(group, group->memory, group->issued_gets)) ||
	    (err = preset_indices(group, group->memory, group->visible_gets)) ||
	    (err = preset_indices(group, group->memory, group->produced_array)) ||
	    (err = preset_indices(group, group->host_memory, group->consumed_array)))
		return err;
	group->reports = (struct anvil_dev_report *)group->host_memory;
	return place_rings(group);
}

/* It follows the contexts. */
static size_t debug_bytes(const struct anvil_context_group *group)
{
	return group->engine->debugged && group->engine->pumped ? sizeof(struct anvil_debug_params) : 0;
}

static struct anvil_dev_context describe(const struct anvil_context_group *group,
					 const struct anvil_window_state *cells, uint32_t index)
{
	const struct anvil_engine *engine = group->engine;
	const struct anvil_comm_state *comm = engine->comm;
	const struct anvil_contexts_shape *shape = &group->shape;
	return (struct anvil_dev_context){
		.magic = ANVIL_CONTEXT_MAGIC,
		.nranks = (uint32_t)comm->nranks,
		.threshold = engine->threshold,
		.flags = (comm->settings.fused_signal ? ANVIL_CONTEXT_FUSED_SIGNAL : 0) |
			 (comm->settings.count ? ANVIL_CONTEXT_COUNT_OPERATIONS : 0) |
			 (comm->settings.check ? ANVIL_CONTEXT_CHECK : 0) |
			 (comm->device->threshold_per_thread && comm->settings.threshold == ANVIL_AUTO
				  ? ANVIL_CONTEXT_THRESHOLD_PER_THREAD
				  : 0) |
			 ANVIL_CONTEXT_PROXY_LARGE,
		.rank = (uint32_t)comm->rank,
		.channels = (uint32_t)comm->settings.channels,
		.base_channel = index % (uint32_t)comm->settings.channels,
		.channel_stride = 1,
		.n_signals = shape->signals,
		.n_counters = shape->counters,
		.gfx = comm->device->gfx,
		.gfd_version = shape->gfd_version | ANVIL_GFD_FROM_LIBRARY,
		.state = anvil_contexts_part(group, group->states, index),
		.report = &group->reports[index],
		.signals = anvil_contexts_part(group, group->signals, index),
		.signal_baselines = has_baselines(group) ? anvil_contexts_part(group, group->baselines, index) : NULL,
		.counters = anvil_contexts_part(group, group->counters, index),
		.peer_signals = (const struct anvil_dev_mapping *)(cells->handle + 1),
		.signal_offset = index * group->signals.stride,
		.queues = (const struct anvil_ring *)engine->rings.address,
		.dirty = anvil_contexts_part(group, group->dirty, index),
		.queue_tails = anvil_contexts_part(group, group->tails, index),
		.ipc = anvil_tables_ipc(engine->tables),
		.descriptors = {.tag = ANVIL_VIEW_TAG + shape->count,
				.depth = shape->depth,
				.slots = group->slots + (size_t)index * (size_t)comm->nranks * shape->depth,
				.produced = group->produced + index * group->index_stride,
				.consumed = group->consumed + index * group->index_stride},
		.siblings = shape->count,
		.records_size = ANVIL_TABLES_FIRST_BYTES,
		.records = (uint64_t)anvil_tables_ipc(engine->tables),
		.debug = debug_bytes(group) ? (const void *)(group->contexts + shape->count) : NULL};
}

static struct anvil_debug_params describe_debug(const struct anvil_context_group *group)
{
	const struct anvil_engine *engine = group->engine;
	return (struct anvil_debug_params){.contexts = group->contexts,
					   .seed = engine->comm->settings.shuffle,
					   .journal = engine->journal.entries,
					   .journaled = (uint64_t *)engine->journal.count.address,
					   .journal_entries = (uint32_t)engine->comm->settings.trace_limit,
					   .weak_is_strong = anvil_contexts_weak_is_strong(group)};
}

static void write_view(const struct anvil_context_group *group, const struct anvil_dev_context *context, uint32_t index,
		       char *at)
{
	struct anvil_proxy_view view = {.rings = context->descriptors,
					.counters = context->counters,
					.signals = context->signals,
					.signal_baselines = context->signal_baselines,
					.last_issued_get = anvil_contexts_part(group, group->issued_gets, index),
					.last_visible_get = anvil_contexts_part(group, group->visible_gets, index)};
	memcpy(at, &view, group->shape.view_size);
}

int anvil_contexts_publish(struct anvil_context_group *group, const struct anvil_window_state *cells)
{
	const struct anvil_contexts_shape *shape = &group->shape;
	struct anvil_device *device = group->engine->comm->device;
	size_t views = shape->view_size ? shape->count * ANVIL_VIEW_ROOM : 0;
	size_t size = views + shape->count * sizeof(struct anvil_dev_context) + debug_bytes(group);
	int err = anvil_tables_take(group->engine->tables, size, &group->table);
	if (err)
		return err;
	group->contexts = (const struct anvil_dev_context *)(group->table.address + views);
	char *image = calloc(1, size);
	if (!image)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to build contexts", group->engine->comm->rank);
	struct anvil_dev_context *copies = (struct anvil_dev_context *)(image + views);
	for (uint32_t i = 0; i < shape->count; i++) {
		copies[i] = describe(group, cells, i);
		write_view(group, &copies[i], i, image + i * shape->view_size);
	}
	if (debug_bytes(group))
		*(struct anvil_debug_params *)(copies + shape->count) = describe_debug(group);
	err = device->platform->copy(device, group->table.address, image, size);
	if (!err && group->drain)
		err = device->platform->drain->start(device, group->drain, group->contexts, copies);
	free(image);
	return err;
}

void anvil_contexts_stop(struct anvil_context_group *group)
{
	if (group->drain)
		group->engine->comm->device->platform->drain->destroy(group->engine->comm->device, group->drain);
}

void anvil_contexts_free(struct anvil_context_group *group)
{
	if (!group->engine)
		return;
	struct anvil_device *device = group->engine->comm->device;
	anvil_heap_give(&group->table);
	if (group->host_memory)
		device->platform->free(device, group->host_memory, group->host_size, ANVIL_MEMORY_HOST);
	if (group->memory)
		device->platform->free(device, group->memory, group->size, ANVIL_MEMORY_SIGNALS);
	free(group->watches);
}
