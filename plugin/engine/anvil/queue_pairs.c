#include "queue_pairs.h"

#include <stdlib.h>

#include "devicelib/pump/calls.h"
#include "plugin/util/system.h"

#define DEFAULT_DEPTH 1024U
/* A put takes a request for each GiB, and all must fit at once. */
#define MIN_DEPTH 256U
#define MAX_CHOSEN_BYTES (64U << 20)
/* Entries of a completion queue that the device serves, for each request: see anvil_commit_work(). */
#define CQES_PER_REQUEST 16U
#define ALIGNMENT 128
/* Between queues, or the slots that the host watches would all fall into the same sets of its caches. */
#define SKEW_SLOTS 2U

/* What one route's queues have in common, and where they lie. */
struct area {
	size_t queues;
	uint32_t cq_depth;
	uint64_t first_index;
	size_t slots_offset, cqes_offset, cqes_bytes;
	char *memory; /* of the completions */
	size_t placed;
};

static enum anvil_qp_route choose_route(const struct anvil_engine *engine, int peer, uint32_t rank_stride)
{
	const struct anvil_comm_state *comm = engine->comm;
	const struct anvil_drain_ops *drain = comm->device->platform->drain;
	if (abs(peer - comm->rank) % (int)rank_stride)
		return ANVIL_QP_NOWHERE;
	bool same_process = peer == comm->rank || comm->peers[peer].locality == ANVIL_SAME_PROCESS;
	return comm->peers[peer].mapped && !engine->debugged && drain && drain->serves(comm->device, same_process)
		       ? ANVIL_QP_TO_DEVICE
		       : ANVIL_QP_TO_PROXY;
}

static uint32_t choose_depth(uint32_t asked, size_t queues)
{
	uint32_t depth = asked ? ANVIL_MAX(asked, MIN_DEPTH) : DEFAULT_DEPTH;
	while (!asked && depth > MIN_DEPTH && queues * depth * sizeof(struct anvil_wqe) > MAX_CHOSEN_BYTES)
		depth /= 2;
	return depth;
}

static size_t append(size_t *size, size_t bytes)
{
	size_t offset = *size;
	*size += anvil_round_up(bytes, ALIGNMENT);
	return offset;
}

/*
 * Indices start with the second lap, for which an entry of zeros is not complete. Nor may they start at 0: a flush of
 * NCCL 2.30.4 ends at the first peer whose index is 0.
 */
static void lay_out_area(struct anvil_queue_pairs *pairs, struct area *area, uint32_t cq_depth, size_t *size)
{
	uint32_t first_index = (uint32_t)pairs->comm->settings.first_index;
	area->cq_depth = cq_depth;
	area->first_index = first_index ? first_index : cq_depth;
	area->slots_offset =
		append(&pairs->host_size, area->queues * (pairs->shape.depth + SKEW_SLOTS) * sizeof(struct anvil_wqe));
	area->cqes_bytes = anvil_round_up(area->queues, ANVIL_CQS_INTERLEAVED) * cq_depth * sizeof(uint32_t);
	area->cqes_offset = append(size, area->cqes_bytes);
}

/* Makes the lap before the first index complete. */
static int preset_cqes(const struct anvil_queue_pairs *pairs, const struct area *area)
{
	if (area->first_index == area->cq_depth || !area->queues)
		return 0;
	uint32_t *words = malloc(area->cqes_bytes);
	if (!words)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to preset completion queues", pairs->comm->rank);
	for (size_t i = 0; i < area->cqes_bytes / sizeof(*words); i++) {
		uint64_t ahead = (i / ANVIL_CQS_INTERLEAVED - area->first_index) % area->cq_depth;
		words[i] = anvil_cqe_word(area->cq_depth, area->first_index + ahead - area->cq_depth);
	}
	struct anvil_device *device = pairs->comm->device;
	int err = device->platform->copy(device, area->memory + area->cqes_offset, words, area->cqes_bytes);
	free(words);
	return err;
}

static struct anvil_qp place(struct anvil_queue_pairs *pairs, struct area *area, size_t number)
{
	size_t nth = area->placed++, mains = (size_t)pairs->shape.contexts * (size_t)pairs->comm->nranks;
	size_t cqe_word = (nth - nth % ANVIL_CQS_INTERLEAVED) * area->cq_depth + nth % ANVIL_CQS_INTERLEAVED;
	uint64_t first = area->first_index;
	struct anvil_qp qp = {.reserved = first,
			      .ready = first,
			      .depth = (uint16_t)pairs->shape.depth,
			      .mask = (uint16_t)(pairs->shape.depth - 1),
			      .slots = (struct anvil_wqe *)(pairs->host_memory + area->slots_offset) +
				       nth * (pairs->shape.depth + SKEW_SLOTS),
			      .cqes = (uint32_t *)(area->memory + area->cqes_offset) + cqe_word - ANVIL_CQE_WORD,
			      .cq_depth = area->cq_depth,
			      .polled = first,
			      .completed = first,
			      .main = number < mains ? NULL : &pairs->on_device[number - mains],
			      .rung = first,
			      .doorbell_kind = ANVIL_QP_RINGS_BY_MAXIMUM};
	if (anvil_qp_route_of(pairs, number) == ANVIL_QP_TO_PROXY) {
		pairs->proxy_doorbells[nth] = (struct anvil_proxy_doorbell){first, first, number};
		qp.doorbell = &pairs->proxy_doorbells[nth].rung;
		for (size_t i = 0; i < pairs->shape.depth; i++)
			anvil_wqe_poison(&qp.slots[i]);
	} else {
		pairs->answers[number] = anvil_qp_answer(first, first - pairs->shape.depth);
		qp.doorbell = &pairs->on_device[number].rung;
		for (uint64_t index = first - pairs->shape.depth; index != first; index++)
			anvil_wqe_set_index(&qp.slots[index & qp.mask], index);
	}
	return qp;
}

/* All that is posted to it lands in one slot, and is complete at once. */
static struct anvil_qp stand_in(const struct anvil_queue_pairs *pairs, struct anvil_wqe *slot, size_t number)
{
	return (struct anvil_qp){.reserved = 1,
				 .ready = 1,
				 .depth = 1,
				 .slots = slot,
				 .doorbell = &pairs->stray_doorbells[number],
				 .cqes = (uint32_t *)slot,
				 .cq_depth = 1,
				 .polled = INT64_MAX,
				 .doorbell_kind = ANVIL_QP_RINGS_BY_MAXIMUM};
}

/* The start of the device memory: the queue pairs, the stand-ins for companions, the keys, and a slot for strays. */
static int write_head(struct anvil_queue_pairs *pairs, struct area areas[], size_t size)
{
	size_t nranks = (size_t)pairs->comm->nranks;
	pairs->on_host = calloc(1, size);
	if (!pairs->on_host)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to build queue pairs", pairs->comm->rank);
	pairs->on_device = (struct anvil_qp *)pairs->memory;
	pairs->no_companions = pairs->on_device + pairs->count;
	pairs->signal_keys = (const uint32_t *)(pairs->no_companions + nranks);
	pairs->counter_keys = pairs->signal_keys + nranks;
	struct anvil_wqe *stray_slot = (struct anvil_wqe *)(pairs->memory + size) - 1;

	for (size_t i = 0; i < pairs->count; i++) {
		enum anvil_qp_route route = anvil_qp_route_of(pairs, i);
		pairs->on_host[i] =
			route == ANVIL_QP_NOWHERE ? stand_in(pairs, stray_slot, i) : place(pairs, &areas[route], i);
	}
	uint32_t *keys = (uint32_t *)(pairs->on_host + pairs->count + nranks);
	for (size_t peer = 0; peer < nranks; peer++) {
		pairs->on_host[pairs->count + peer] = stand_in(pairs, stray_slot, pairs->count + peer);
		keys[peer] = ANVIL_KEY_SIGNALS;
		keys[nranks + peer] = ANVIL_KEY_COUNTERS;
	}
	struct anvil_device *device = pairs->comm->device;
	return device->platform->copy(device, pairs->memory, pairs->on_host, size);
}

int anvil_queue_pairs_allocate(struct anvil_queue_pairs *pairs, const struct anvil_engine *engine,
			       struct anvil_queue_pairs_shape shape)
{
	struct anvil_comm_state *comm = engine->comm;
	size_t nranks = (size_t)comm->nranks, per_peer = (size_t)shape.contexts * (shape.companions ? 2 : 1);
	*pairs = (struct anvil_queue_pairs){.comm = comm,
					    .shape = shape,
					    .count = per_peer * nranks,
					    .routes = calloc(nranks, sizeof(*pairs->routes))};
	if (!pairs->routes)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to build queue pairs", comm->rank);
	struct area areas[ANVIL_QP_NOWHERE + 1] = {{0}}, *near = &areas[ANVIL_QP_TO_DEVICE],
					     *far = &areas[ANVIL_QP_TO_PROXY];
	for (int peer = 0; peer < comm->nranks; peer++) {
		pairs->routes[peer] = choose_route(engine, peer, shape.rank_stride);
		areas[pairs->routes[peer]].queues += per_peer;
	}
	pairs->by_proxy = far->queues;
	uint32_t depth = pairs->shape.depth = choose_depth(shape.depth, near->queues + far->queues);

	append(&pairs->size, (pairs->count + nranks) * sizeof(struct anvil_qp) + 2 * nranks * sizeof(uint32_t) +
				     sizeof(struct anvil_wqe));
	size_t head_bytes = pairs->size;
	append(&pairs->host_size, far->queues * sizeof(*pairs->proxy_doorbells));
	size_t answers_offset = append(&pairs->host_size, pairs->count * sizeof(*pairs->answers));
	size_t strays_offset = append(&pairs->host_size, (pairs->count + nranks) * sizeof(*pairs->stray_doorbells));
	lay_out_area(pairs, near, ANVIL_MAX(ANVIL_MIN(depth, DEFAULT_DEPTH) * CQES_PER_REQUEST, 4 * depth),
		     &pairs->size);
	lay_out_area(pairs, far, depth, &pairs->host_size);
	int err = anvil_comm_alloc(comm, pairs->size, ANVIL_MEMORY_SIGNALS, &pairs->memory);
	if (!err)
		err = anvil_comm_alloc(comm, pairs->host_size, ANVIL_MEMORY_HOST, &pairs->host_memory);
	if (err)
		return err;
	near->memory = pairs->memory;
	far->memory = pairs->host_memory;
	pairs->proxy_doorbells = (struct anvil_proxy_doorbell *)pairs->host_memory;
	pairs->answers = (uint64_t *)(pairs->host_memory + answers_offset);
	pairs->stray_doorbells = (uint64_t *)(pairs->host_memory + strays_offset);
	err = preset_cqes(pairs, near);
	if (!err)
		err = preset_cqes(pairs, far);
	return err ? err : write_head(pairs, areas, head_bytes);
}

int anvil_queue_pairs_start(struct anvil_queue_pairs *pairs, const struct anvil_dev_context *contexts,
			    const struct anvil_dev_context *copies)
{
	struct anvil_comm_state *comm = pairs->comm;
	pairs->sources = calloc(pairs->count, sizeof(*pairs->sources));
	pairs->recalls = calloc(pairs->count, sizeof(*pairs->recalls));
	if (!pairs->sources || !pairs->recalls)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to list queue pairs", comm->rank);
	size_t count = 0;
	for (size_t i = 0; i < pairs->count; i++) {
		uint32_t context = anvil_qp_context(pairs, i);
		if (anvil_qp_route_of(pairs, i) == ANVIL_QP_TO_DEVICE)
			pairs->sources[count++] = (struct anvil_pump_source){.produced = &pairs->on_device[i].rung,
									     .consumed = &pairs->on_device[i].completed,
									     .slots = pairs->on_host[i].slots,
									     .failed = &copies[context].state->error,
									     .context = &contexts[context],
									     .peer = anvil_qp_peer(pairs, i),
									     .size = pairs->shape.depth,
									     .kind = anvil_qp_is_companion(pairs, i)
											     ? ANVIL_SOURCE_COMPANION
											     : ANVIL_SOURCE_QUEUE_PAIR,
									     .answered = &pairs->answers[i]};
	}
	return count ? comm->device->platform->drain->start(comm->device, pairs->sources, count, &pairs->drain) : 0;
}

void anvil_queue_pairs_stop(struct anvil_queue_pairs *pairs)
{
	if (pairs->drain)
		pairs->comm->device->platform->drain->stop(pairs->comm->device, pairs->drain);
	pairs->drain = NULL;
}

void anvil_queue_pairs_free(struct anvil_queue_pairs *pairs)
{
	if (!pairs->comm)
		return;
	struct anvil_device *device = pairs->comm->device;
	if (pairs->host_memory)
		device->platform->free(device, pairs->host_memory, pairs->host_size, ANVIL_MEMORY_HOST);
	if (pairs->memory)
		device->platform->free(device, pairs->memory, pairs->size, ANVIL_MEMORY_SIGNALS);
	free(pairs->recalls);
	free(pairs->sources);
	free(pairs->on_host);
	free(pairs->routes);
}

struct anvil_qp_counts *anvil_queue_pairs_read(const struct anvil_queue_pairs *pairs)
{
	struct anvil_qp some[ANVIL_CONTROL_COPY_BYTES / sizeof(struct anvil_qp)];
	struct anvil_qp_counts *counts = calloc(pairs->count + 1, sizeof(*counts));
	if (!counts) {
		anvil_note_error("no host memory");
		return NULL;
	}
	for (size_t i = 0; i < pairs->count; i++) {
		struct anvil_device *device = pairs->comm->device;
		size_t bytes = ANVIL_MIN(pairs->count - i, ANVIL_COUNT_OF(some)) * sizeof(*some);
		if (i % ANVIL_COUNT_OF(some) == 0 &&
		    device->platform->copy(device, some, pairs->on_device + i, bytes)) {
			free(counts);
			return NULL;
		}
		const struct anvil_qp *qp = &some[i % ANVIL_COUNT_OF(some)];
		enum anvil_qp_route route = anvil_qp_route_of(pairs, i);
		if (route == ANVIL_QP_NOWHERE)
			continue;
		uint64_t first = pairs->on_host[i].reserved;
		uint64_t completed =
			route == ANVIL_QP_TO_PROXY ? anvil_load64(&pairs->on_host[i].completed) : qp->completed;
		/* The words were not read at one moment. */
		uint64_t ready = ANVIL_MAX(qp->ready, completed);
		counts[i] = (struct anvil_qp_counts){ANVIL_MAX(qp->reserved, ready) - first, ready - first,
						     completed - first, qp->ready > qp->polled + qp->cq_depth};
	}
	return counts;
}

bool anvil_queue_pairs_find_stray(const struct anvil_queue_pairs *pairs, uint32_t *context,
				  struct anvil_dev_report *report)
{
	for (size_t i = 0; pairs->count && i < pairs->count + (size_t)pairs->comm->nranks; i++) {
		if (!anvil_load64(&pairs->stray_doorbells[i]))
			continue;
		bool counter = i >= pairs->count;
		*context = counter ? 0 : anvil_qp_context(pairs, i);
		*report = (struct anvil_dev_report){.error = counter ? ANVIL_DEV_BAD_COUNTER : ANVIL_DEV_NOT_CONNECTED,
						    .peer = anvil_qp_peer(pairs, i),
						    .limit = counter ? 0 : pairs->shape.rank_stride};
		return true;
	}
	return false;
}
