#include "plugin/engine/anvil/set.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/util/system.h"

/* Keeps one context's polling off its neighbour's cache line. */
#define ARRAY_ALIGNMENT 128

/* Deep rings while they fit in the least that a GPU allocates; shallow ones only where memory would run away. */
static uint32_t choose_depth(const struct anvil_set *set)
{
	size_t per_slot = (size_t)set->shape.count * (size_t)set->engine->team->nranks * sizeof(struct anvil_gfd);
	uint32_t depth = 1024;
	while ((depth > 256 && depth * per_slot >= 2U << 20) || (depth > 16 && depth * per_slot > 128U << 20))
		depth /= 2;
	return depth;
}

static struct anvil_set_array append(const struct anvil_set *set, size_t *size, size_t bytes_each)
{
	struct anvil_set_array array = {*size, anvil_round_up(bytes_each, ARRAY_ALIGNMENT)};
	*size += set->shape.count * array.stride;
	return array;
}

static bool has_baselines(const struct anvil_set *set)
{
	return set->shape.view_size > offsetof(struct anvil_proxy_view, signal_baselines);
}

static void lay_out(struct anvil_set *set)
{
	const struct anvil_team *team = set->engine->team;
	const struct anvil_set_shape *shape = &set->shape;
	size_t queues = (size_t)team->nranks * team->settings.channels;
	size_t indices = (size_t)team->nranks * sizeof(uint32_t);
	size_t slots = (size_t)team->nranks * shape->depth * sizeof(struct anvil_gfd);

	set->signals = append(set, &set->size, (shape->signals + ANVIL_BARRIER_CELLS) * sizeof(uint64_t));
	set->counters = append(set, &set->size, shape->counters * sizeof(uint64_t));
	set->cell_bytes = set->size;
	set->baselines = append(set, &set->size, has_baselines(set) ? shape->signals * sizeof(uint64_t) : 0);
	set->states = append(set, &set->size, sizeof(struct anvil_dev_state));
	set->dirty = append(set, &set->size, anvil_round_up(queues, 64) / 8);
	set->tails = append(set, &set->size, queues * sizeof(uint64_t));
	set->issued_gets = append(set, &set->size, indices);
	set->visible_gets = append(set, &set->size, indices);

	set->host_size = anvil_round_up(shape->count * sizeof(struct anvil_dev_report), ARRAY_ALIGNMENT);
	if (set->engine->pumped) {
		set->slot_array = append(set, &set->size, slots);
	} else {
		set->produced_array = append(set, &set->size, indices);
		set->consumed_array = append(set, &set->host_size, indices);
		set->slot_array = append(set, &set->host_size, slots);
	}
}

static int preset_indices(const struct anvil_set *set, char *memory, struct anvil_set_array array)
{
	const struct anvil_team *team = set->engine->team;
	size_t size = set->shape.count * array.stride;
	if (!(uint32_t)team->settings.first_index || !size)
		return 0;
	uint32_t *indices = malloc(size);
	if (!indices)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to preset ring indices", team->rank);
	for (size_t i = 0; i < size / sizeof(*indices); i++)
		indices[i] = (uint32_t)team->settings.first_index;
	int err = team->device->platform->copy(team->device, memory + array.offset, indices, size);
	free(indices);
	return err;
}

static int place_rings(struct anvil_set *set)
{
	struct anvil_team *team = set->engine->team;
	if (!set->engine->pumped) {
		set->slots = (struct anvil_gfd *)(set->host_memory + set->slot_array.offset);
		set->produced = anvil_set_part(set, set->produced_array, 0);
		set->consumed = (uint32_t *)(set->host_memory + set->consumed_array.offset);
		set->index_stride = set->produced_array.stride / sizeof(uint32_t);
		return 0;
	}
	int err = team->device->platform->drain->create(team->device, set->shape.count, (unsigned)team->nranks,
							(uint32_t)team->settings.first_index, &set->drain);
	if (err)
		return err;
	set->slots = anvil_set_part(set, set->slot_array, 0);
	set->produced = set->drain->produced;
	set->consumed = set->drain->consumed;
	set->index_stride = set->drain->stride;
	return 0;
}

int anvil_set_allocate(struct anvil_set *set, struct anvil_engine *engine, const struct anvil_set_shape *shape,
		       struct anvil_sticky_error *error)
{
	struct anvil_team *team = engine->team;
	*set = (struct anvil_set){.engine = engine, .shape = *shape, .error = error};
	if (anvil_engine_wants_rings(engine) && !engine->rings.address)
		return anvil_fail(-EIO, "rank %d: the connection has no handles for its copy rings. Connect again.",
				  team->rank);
	if (!shape->depth)
		set->shape.depth = choose_depth(set);
	lay_out(set);
	int err;
	if ((err = anvil_team_alloc(team, set->size, ANVIL_MEMORY_SIGNALS, &set->memory)) ||
	    (err = anvil_team_alloc(team, set->host_size, ANVIL_MEMORY_HOST, &set->host_memory)) ||
	    (err = preset_indices(set, set->memory, set->issued_gets)) ||
	    (err = preset_indices(set, set->memory, set->visible_gets)) ||
	    (err = preset_indices(set, set->memory, set->produced_array)) ||
	    (err = preset_indices(set, set->host_memory, set->consumed_array)))
		return err;
	set->reports = (struct anvil_dev_report *)set->host_memory;
	return place_rings(set);
}

/* It follows the contexts. */
static size_t inspection_bytes(const struct anvil_set *set)
{
	return set->engine->inspected && set->engine->pumped ? sizeof(struct anvil_inspection) : 0;
}

static struct anvil_dev_context describe(const struct anvil_set *set, const struct anvil_region *cells, uint32_t index)
{
	const struct anvil_engine *engine = set->engine;
	const struct anvil_team *team = engine->team;
	const struct anvil_set_shape *shape = &set->shape;
	return (struct anvil_dev_context){
		.magic = ANVIL_CONTEXT_MAGIC,
		.nranks = (uint32_t)team->nranks,
		.threshold = engine->threshold,
		.flags = (team->settings.fused_signal ? ANVIL_CONTEXT_FUSED_SIGNAL : 0) |
			 (anvil_log_verbose() ? ANVIL_CONTEXT_COUNT_OPERATIONS : 0) |
			 (team->settings.check ? ANVIL_CONTEXT_CHECK : 0) |
			 (engine->rings.address ? 0 : ANVIL_CONTEXT_PROXY_LARGE),
		.rank = (uint32_t)team->rank,
		.channels = (uint32_t)team->settings.channels,
		.base_channel = index % (uint32_t)team->settings.channels,
		.channel_stride = 1,
		.n_signals = shape->signals,
		.n_counters = shape->counters,
		.gfx = team->device->gfx,
		.gfd_version = shape->gfd_version,
		.state = anvil_set_part(set, set->states, index),
		.report = &set->reports[index],
		.signals = anvil_set_part(set, set->signals, index),
		.signal_baselines = has_baselines(set) ? anvil_set_part(set, set->baselines, index) : NULL,
		.counters = anvil_set_part(set, set->counters, index),
		.peer_signals = (const struct anvil_dev_mapping *)(cells->handle + 1),
		.signal_offset = index * set->signals.stride,
		.queues = (const struct anvil_ring *)engine->rings.address,
		.dirty = anvil_set_part(set, set->dirty, index),
		.queue_tails = anvil_set_part(set, set->tails, index),
		.ipc = anvil_tables_ipc(engine->tables),
		.descriptors = {.tag = ANVIL_VIEW_TAG + shape->count,
				.depth = shape->depth,
				.slots = set->slots + (size_t)index * (size_t)team->nranks * shape->depth,
				.produced = set->produced + index * set->index_stride,
				.consumed = set->consumed + index * set->index_stride},
		.siblings = shape->count,
		.records_size = ANVIL_TABLES_FIRST_BYTES,
		.records = (uint64_t)anvil_tables_ipc(engine->tables),
		.inspection = inspection_bytes(set) ? (const void *)(set->contexts + shape->count) : NULL};
}

static struct anvil_inspection describe_inspection(const struct anvil_set *set)
{
	const struct anvil_engine *engine = set->engine;
	return (struct anvil_inspection){.contexts = set->contexts,
					 .seed = engine->team->settings.shuffle,
					 .journal = engine->journal.entries,
					 .journaled = (uint64_t *)engine->journal.count.address,
					 .journal_entries = (uint32_t)engine->team->settings.trace_limit,
					 .weak_is_strong = anvil_set_weak_is_strong(set)};
}

static void write_view(const struct anvil_set *set, const struct anvil_dev_context *context, uint32_t index, char *at)
{
	struct anvil_proxy_view view = {.rings = context->descriptors,
					.counters = context->counters,
					.signals = context->signals,
					.signal_baselines = context->signal_baselines,
					.last_issued_get = anvil_set_part(set, set->issued_gets, index),
					.last_visible_get = anvil_set_part(set, set->visible_gets, index)};
	memcpy(at, &view, set->shape.view_size);
}

int anvil_set_publish(struct anvil_set *set, const struct anvil_region *cells)
{
	const struct anvil_set_shape *shape = &set->shape;
	struct anvil_device *device = set->engine->team->device;
	size_t views = shape->view_size ? shape->count * ANVIL_VIEW_ROOM : 0;
	size_t size = views + shape->count * sizeof(struct anvil_dev_context) + inspection_bytes(set);
	int err = anvil_tables_take(set->engine->tables, size, &set->table);
	if (err)
		return err;
	set->contexts = (const struct anvil_dev_context *)(set->table.address + views);
	char *image = calloc(1, size);
	if (!image)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to build contexts", set->engine->team->rank);
	struct anvil_dev_context *copies = (struct anvil_dev_context *)(image + views);
	for (uint32_t i = 0; i < shape->count; i++) {
		copies[i] = describe(set, cells, i);
		write_view(set, &copies[i], i, image + i * shape->view_size);
	}
	if (inspection_bytes(set))
		*(struct anvil_inspection *)(copies + shape->count) = describe_inspection(set);
	err = device->platform->copy(device, set->table.address, image, size);
	if (!err && set->drain)
		err = device->platform->drain->start(device, set->drain, set->contexts, copies);
	free(image);
	return err;
}

void anvil_set_stop(struct anvil_set *set)
{
	if (set->drain)
		set->engine->team->device->platform->drain->destroy(set->engine->team->device, set->drain);
}

void anvil_set_free(struct anvil_set *set)
{
	if (!set->engine)
		return;
	struct anvil_device *device = set->engine->team->device;
	anvil_heap_give(&set->table);
	if (set->host_memory)
		device->platform->free(device, set->host_memory, set->host_size, ANVIL_MEMORY_HOST);
	if (set->memory)
		device->platform->free(device, set->memory, set->size, ANVIL_MEMORY_SIGNALS);
	free(set->watches);
}
