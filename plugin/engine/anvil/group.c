#include "group.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/util/system.h"

/* Keeps one context's polling off its neighbour's cache line. */
#define ARRAY_ALIGNMENT 128

static bool is_gdaki(const struct anvil_context_group *group)
{
	return group->shape.format.view == ANVIL_VIEW_GDAKI;
}

/*
 * Deep rings while they fit in the least that a GPU allocates; shallow ones only where memory would run away. Beside
 * queue pairs, which get the depth that was asked for, only calls of the device API use them.
 */
static uint32_t choose_depth(const struct anvil_context_group *group)
{
	if (group->shape.depth && !is_gdaki(group))
		return group->shape.depth;
	size_t per_slot = (size_t)group->shape.count * (size_t)group->engine->comm->nranks * sizeof(struct anvil_gfd);
	size_t most = is_gdaki(group) ? 32U << 20 : 128U << 20;
	uint32_t depth = 1024;
	while ((depth > 256 && depth * per_slot >= 2U << 20) || (depth > 16 && depth * per_slot > most))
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
	return !is_gdaki(group) && group->shape.format.view_size > offsetof(struct anvil_proxy_view, signal_baselines);
}

static void lay_out(struct anvil_context_group *group)
{
	const struct anvil_comm_state *comm = group->engine->comm;
	const struct anvil_contexts_shape *shape = &group->shape;
	size_t queues = (size_t)comm->nranks * comm->settings.channels;
	size_t indices = (size_t)comm->nranks * sizeof(uint32_t);
	size_t slots = group->engine->needs_proxy ? (size_t)comm->nranks * group->depth * sizeof(struct anvil_gfd) : 0;
	size_t gets = is_gdaki(group) ? (size_t)comm->nranks * sizeof(uint64_t) : indices;

	group->signals = append(group, &group->size, (shape->signals + ANVIL_BARRIER_CELLS) * sizeof(uint64_t));
	group->counters = append(group, &group->size, shape->counters * sizeof(uint64_t));
	group->cell_bytes = group->size;
	group->baselines = append(group, &group->size, has_baselines(group) ? shape->signals * sizeof(uint64_t) : 0);
	group->states = append(group, &group->size, sizeof(struct anvil_dev_state));
	group->dirty = append(group, &group->size, anvil_round_up(queues, 64) / 8);
	group->tails = append(group, &group->size, queues * sizeof(uint64_t));
	group->issued_gets = append(group, &group->size, gets);
	group->visible_gets = append(group, &group->size, gets);
	group->produced_array = append(group, &group->size, indices);

	group->host_size = anvil_round_up(shape->count * sizeof(struct anvil_dev_report), ARRAY_ALIGNMENT);
	group->consumed_array = append(group, &group->host_size, indices);
	group->slot_array = append(group, &group->host_size, slots);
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
	group->reports = (struct anvil_dev_report *)group->host_memory;
	group->slots =
		group->slot_array.stride ? (struct anvil_gfd *)(group->host_memory + group->slot_array.offset) : NULL;
	group->produced = anvil_contexts_part(group, group->produced_array, 0);
	group->consumed = (uint32_t *)(group->host_memory + group->consumed_array.offset);
	group->index_stride = group->produced_array.stride / sizeof(uint32_t);
	int err = preset_indices(group, group->memory, group->produced_array);
	if (!err)
		err = preset_indices(group, group->host_memory, group->consumed_array);
	if (err || is_gdaki(group))
		return err;
	err = preset_indices(group, group->memory, group->issued_gets);
	return err ? err : preset_indices(group, group->memory, group->visible_gets);
}

int anvil_contexts_allocate(struct anvil_context_group *group, struct anvil_engine *engine,
			    const struct anvil_contexts_shape *shape, struct anvil_sticky_error *error)
{
	struct anvil_comm_state *comm = engine->comm;
	*group = (struct anvil_context_group){.engine = engine, .shape = *shape, .error = error};
	if (anvil_engine_wants_rings(engine) && !engine->rings.address)
		return anvil_fail(-EIO, "rank %d: the connection has no handles for its copy rings. Connect again.",
				  comm->rank);
	group->depth = choose_depth(group);
	lay_out(group);
	int err = anvil_comm_alloc(comm, group->size, ANVIL_MEMORY_SIGNALS, &group->memory);
	if (!err)
		err = anvil_comm_alloc(comm, group->host_size, ANVIL_MEMORY_HOST, &group->host_memory);
	if (!err)
		err = place_rings(group);
	if (err || !is_gdaki(group))
		return err;
	struct anvil_queue_pairs_shape pairs = {shape->count, shape->depth, shape->format.rank_stride,
						shape->counters > 0};
	return anvil_queue_pairs_allocate(&group->queue_pairs, engine, pairs);
}

static struct anvil_dev_context describe(const struct anvil_context_group *group,
					 const struct anvil_window_state *cells, uint32_t index)
{
	const struct anvil_engine *engine = group->engine;
	const struct anvil_comm_state *comm = engine->comm;
	const struct anvil_contexts_shape *shape = &group->shape;
	size_t first_queue = (size_t)index * (size_t)comm->nranks;
	return (struct anvil_dev_context){
		.magic = ANVIL_CONTEXT_MAGIC,
		.nranks = (uint32_t)comm->nranks,
		.threshold = engine->threshold,
		.flags = (comm->settings.fused_signal ? ANVIL_CONTEXT_FUSED_SIGNAL : 0) |
			 (comm->settings.count ? ANVIL_CONTEXT_COUNT_OPERATIONS : 0) |
			 (comm->settings.check ? ANVIL_CONTEXT_CHECK : 0) |
			 (engine->needs_proxy ? 0 : ANVIL_CONTEXT_ALL_MAPPED) | ANVIL_CONTEXT_PROXY_LARGE,
		.rank = (uint32_t)comm->rank,
		.channels = (uint32_t)comm->settings.channels,
		.base_channel = index % (uint32_t)comm->settings.channels,
		.channel_stride = 1,
		.n_signals = shape->signals,
		.n_counters = shape->counters,
		.gfx = comm->device->gfx,
		.gfd_version = (shape->format.gfd_version ? shape->format.gfd_version : 2) | ANVIL_GFD_FROM_LIBRARY,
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
				.depth = group->depth,
				.slots = group->slots ? group->slots + first_queue * group->depth : NULL,
				.produced = group->produced + index * group->index_stride,
				.consumed = group->consumed + index * group->index_stride},
		.siblings = shape->count,
		.threshold_per_thread = engine->threshold_per_thread,
		.threshold_without_pump = engine->threshold_without_pump,
		.queue_pairs = is_gdaki(group) ? group->queue_pairs.on_device + first_queue : NULL,
		.pump_is_here = comm->device->pump_is_here,
		.pump_hint = comm->device->pump_hint};
}

static void write_gdaki_view(const struct anvil_context_group *group, const struct anvil_dev_context *context,
			     uint32_t index, char *at)
{
	const struct anvil_queue_pairs *pairs = &group->queue_pairs;
	struct anvil_gdaki_view view = {.queue_pairs = context->queue_pairs,
					.companions = pairs->shape.companions ? context->queue_pairs + pairs->count / 2
									      : pairs->no_companions,
					.counters = {.cells = context->counters, .keys = pairs->counter_keys},
					.signals = {.cells = context->signals, .keys = pairs->signal_keys},
					.tag = ANVIL_GDAKI_TAG + group->shape.count,
					.last_issued_get = anvil_contexts_part(group, group->issued_gets, index),
					.last_visible_get = anvil_contexts_part(group, group->visible_gets, index)};
	memcpy(at, &view, group->shape.format.view_size);
}

static void write_proxy_view(const struct anvil_context_group *group, const struct anvil_dev_context *context,
			     uint32_t index, char *at)
{
	struct anvil_proxy_view view = {.rings = context->descriptors,
					.counters = context->counters,
					.signals = context->signals,
					.signal_baselines = context->signal_baselines,
					.last_issued_get = anvil_contexts_part(group, group->issued_gets, index),
					.last_visible_get = anvil_contexts_part(group, group->visible_gets, index)};
	memcpy(at, &view, group->shape.format.view_size);
}

int anvil_contexts_publish(struct anvil_context_group *group, const struct anvil_window_state *cells)
{
	const struct anvil_contexts_shape *shape = &group->shape;
	struct anvil_device *device = group->engine->comm->device;
	size_t views = shape->format.view_size ? shape->count * ANVIL_VIEW_ROOM : 0;
	size_t size = views + shape->count * sizeof(struct anvil_dev_context);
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
		(is_gdaki(group) ? write_gdaki_view : write_proxy_view)(group, &copies[i], i,
									image + i * shape->format.view_size);
	}
	err = device->platform->copy(device, group->table.address, image, size);
	if (!err && is_gdaki(group))
		err = anvil_queue_pairs_start(&group->queue_pairs, group->contexts, copies);
	free(image);
	return err;
}

void anvil_contexts_stop(struct anvil_context_group *group)
{
	anvil_queue_pairs_stop(&group->queue_pairs);
}

void anvil_contexts_free(struct anvil_context_group *group)
{
	if (!group->engine)
		return;
	struct anvil_device *device = group->engine->comm->device;
	anvil_heap_give(&group->table);
	anvil_queue_pairs_free(&group->queue_pairs);
	if (group->host_memory)
		device->platform->free(device, group->host_memory, group->host_size, ANVIL_MEMORY_HOST);
	if (group->memory)
		device->platform->free(device, group->memory, group->size, ANVIL_MEMORY_SIGNALS);
	free(group->watches);
}
