/* The hang report's lines on context groups: their queues, signals and counters. */
#include <inttypes.h>
#include <stdlib.h>

#include "plugin/diag/hang.h"

#define CELLS_AT_ONCE 1024
#define MAX_CELLS_IN_LINE 8
#define MAX_CELL_BYTES (64U << 20)

/* A set as it was found. */
struct snapshot {
	const struct anvil_context_group *group;
	uint32_t number;
	struct anvil_dev_state *states;
	uint32_t *indices;
};

static struct anvil_dump_header ring_of(const struct snapshot *found, uint32_t context, int peer)
{
	const struct anvil_context_group *group = found->group;
	uint32_t first = (uint32_t)group->engine->comm->settings.first_index;
	size_t at = context * group->index_stride + (size_t)peer;
	uint32_t consumed = found->indices[group->shape.count * group->index_stride + at];
	int32_t unfinished = (int32_t)(found->indices[at] - consumed);
	return (struct anvil_dump_header){.kind = ANVIL_DUMP_DESCRIPTORS,
					  .peer = peer,
					  .group = found->number,
					  .index = context,
					  .slots = group->depth,
					  .first_slot = first % group->depth,
					  .posted = (uint64_t)(consumed - first) + (uint64_t)ANVIL_MAX(unfinished, 0),
					  .completed = consumed - first};
}

static void write_ring(struct anvil_hang *hang, const struct snapshot *found, uint32_t context, int peer)
{
	const struct anvil_context_group *group = found->group;
	struct anvil_dump_header ring = ring_of(found, context, peer);
	const struct anvil_gfd *slots =
		group->slots + ((size_t)context * (size_t)hang->comm->nranks + (size_t)peer) * ring.slots;
	bool busy = ring.posted != ring.completed;
	if (busy)
		anvil_hang_dump(hang, &ring, slots);
	if (!(busy || (ring.posted && !hang->brief)) ||
	    !anvil_hang_admit(hang, busy ? ANVIL_HANG_DESCRIPTOR_RING : ANVIL_HANG_FINISHED))
		return;
	anvil_hang_line(hang, "descriptor ring to rank %d, context %u: %" PRIu64 " posted, %" PRIu64 " complete%s",
			peer, context, ring.posted, ring.completed,
			ring.posted - ring.completed > ring.slots ? "; it is full, and kernels wait for room" : "");
	/* The proxy engine empties the slots that it takes; its queue then has the oldest. */
	uint64_t first_word = 0;
	if (busy &&
	    anvil_hang_read(hang, &first_word, slots + (ring.first_slot + ring.completed) % ring.slots,
			    sizeof(first_word)) &&
	    first_word)
		anvil_hang_oldest(hang, &ring, slots);
}

static void write_queue_pair(struct anvil_hang *hang, const struct snapshot *found, size_t number,
			     struct anvil_qp_counts counts)
{
	const struct anvil_queue_pairs *pairs = &found->group->queue_pairs;
	const struct anvil_qp *qp = &pairs->on_host[number];
	bool companion = anvil_qp_is_companion(pairs, number), busy = counts.reserved != counts.completed;
	struct anvil_dump_header ring = {.kind = companion ? ANVIL_DUMP_COMPANION : ANVIL_DUMP_QUEUE_PAIR,
					 .peer = anvil_qp_peer(pairs, number),
					 .group = found->number,
					 .index = anvil_qp_context(pairs, number),
					 .slots = qp->depth,
					 .first_slot = (uint32_t)qp->reserved & qp->mask,
					 .posted = counts.ready,
					 .completed = counts.completed};
	if (busy)
		anvil_hang_dump(hang, &ring, qp->slots);
	if (!(busy || (counts.reserved && !hang->brief)) ||
	    !anvil_hang_admit(hang, busy ? ANVIL_HANG_QUEUE_PAIR : ANVIL_HANG_FINISHED))
		return;
	anvil_hang_line(hang, "%s to rank %d, context %u: %" PRIu64 " posted, %" PRIu64 " complete%s",
			companion ? "counters' queue pair" : "queue pair", ring.peer, ring.index, counts.reserved,
			counts.completed,
			counts.reserved - counts.completed > qp->depth ? "; it is full, and kernels wait for room"
								       : "");
	/* Where the proxy engine has taken it, its queue has the oldest. */
	if (counts.ready != counts.completed && anvil_qp_route_of(pairs, number) == ANVIL_QP_TO_DEVICE)
		anvil_hang_oldest(hang, &ring, qp->slots);
}

/* Lists the cells that differ from their baselines, which may be null. */
static void add_cells(struct anvil_hang *hang, struct anvil_text *line, const char *kind, const uint64_t *cells,
		      const uint64_t *baselines, uint32_t count)
{
	uint64_t values[CELLS_AT_ONCE], zeros[CELLS_AT_ONCE] = {0};
	uint32_t found = 0;
	for (uint32_t start = 0; start < count; start += CELLS_AT_ONCE) {
		size_t bytes = ANVIL_MIN(count - start, CELLS_AT_ONCE) * sizeof(*values);
		hang->cell_bytes_read += bytes;
		if (!anvil_hang_read(hang, values, cells + start, bytes) ||
		    (baselines && !anvil_hang_read(hang, zeros, baselines + start, bytes)))
			break;
		for (uint32_t i = 0; i < bytes / sizeof(*values); i++)
			if (values[i] != zeros[i] && found++ < MAX_CELLS_IN_LINE)
				anvil_text_add(line, "%s%s %u is %" PRIu64, line->length ? ", " : "", kind, start + i,
					       values[i] - zeros[i]);
	}
	if (found > MAX_CELLS_IN_LINE)
		anvil_text_add(line, ", %u more %ss are not zero", found - MAX_CELLS_IN_LINE, kind);
}

static void write_cells(struct anvil_hang *hang, const struct anvil_context_group *group, uint32_t context)
{
	if (hang->cell_bytes_read >= MAX_CELL_BYTES)
		return;
	struct anvil_text line = {0};
	add_cells(hang, &line, "signal", anvil_contexts_part(group, group->signals, context),
		  group->baselines.stride ? anvil_contexts_part(group, group->baselines, context) : NULL,
		  group->shape.signals);
	add_cells(hang, &line, "counter", anvil_contexts_part(group, group->counters, context), NULL,
		  group->shape.counters);
	if (line.length && anvil_hang_admit(hang, ANVIL_HANG_CELLS))
		anvil_hang_line(hang, "context %u: %s", context, line.chars);
	if (hang->cell_bytes_read >= MAX_CELL_BYTES)
		anvil_hang_line(hang, "not read: any further signals and counters, as the limit is %u MiB",
				MAX_CELL_BYTES >> 20);
}

/* Kernels count only under NCCL_GIN_ANVIL_COUNT. */
static void write_counts(struct anvil_hang *hang, const struct anvil_dev_state *state, uint32_t context)
{
	const uint64_t *counts = state->operations;
	if ((counts[ANVIL_PATH_DIRECT] || counts[ANVIL_PATH_QUEUED]) && anvil_hang_admit(hang, ANVIL_HANG_COUNTS))
		anvil_hang_line(hang,
				"context %u has made %" PRIu64 " operations by stores and %" PRIu64 " by copy rings",
				context, counts[ANVIL_PATH_DIRECT], counts[ANVIL_PATH_QUEUED]);
}

static void write_heading(struct anvil_hang *hang, const struct snapshot *found)
{
	const struct anvil_context_group *group = found->group;
	const struct anvil_contexts_shape *shape = &group->shape;
	if (!anvil_hang_admit(hang, ANVIL_HANG_GROUP))
		return;
	anvil_hang_line(hang, "set %u: %u context%s with %u signal%s and %u counter%s", found->number, shape->count,
			anvil_plural(shape->count), shape->signals, anvil_plural(shape->signals), shape->counters,
			anvil_plural(shape->counters));
	if (group->error->code)
		anvil_hang_line(hang, "set %u has failed: %s", found->number, group->error->message);
}

static void write_group(struct anvil_hang *hang, const struct snapshot *found)
{
	const struct anvil_context_group *group = found->group;
	if (hang->text || hang->n_groups > 1)
		write_heading(hang, found);
	for (uint32_t i = 0; i < group->shape.count; i++)
		anvil_hang_waits(hang, group, i, &found->states[i]);
	/* The contexts that wait come first, so that theirs are not the lines left out. */
	for (uint32_t i = 0; i < group->shape.count; i++)
		if (anvil_hang_has_waits(&found->states[i]))
			write_cells(hang, group, i);
	for (uint32_t i = 0; i < group->shape.count && !hang->brief; i++) {
		if (!anvil_hang_has_waits(&found->states[i]))
			write_cells(hang, group, i);
		write_counts(hang, &found->states[i], i);
	}
	for (uint32_t i = 0; i < group->shape.count && group->slots; i++)
		for (int peer = 0; peer < hang->comm->nranks; peer++)
			write_ring(hang, found, i, peer);
	struct anvil_qp_counts *counts = anvil_queue_pairs_read(&group->queue_pairs);
	for (size_t i = 0; counts && i < group->queue_pairs.count; i++)
		write_queue_pair(hang, found, i, counts[i]);
	free(counts);
}

void anvil_hang_contexts(struct anvil_hang *hang)
{
	for (size_t i = 0; i < hang->n_groups; i++) {
		const struct anvil_context_group *group = hang->groups[i];
		struct snapshot found = {group, (uint32_t)i + 1, anvil_hang_read_states(hang, group), NULL};
		if (found.states)
			found.indices = anvil_contexts_read_indices(group);
		if (found.indices)
			write_group(hang, &found);
		else if (!hang->blind)
			anvil_hang_line(hang, "set %u: not shown: %s", found.number, anvil_error_message());
		free(found.states);
		free(found.indices);
	}
}
