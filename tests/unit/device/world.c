#include "world.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devicelib/common/work_request.h"
#include "plugin/util/system.h"
#include "tests/support/random.h"

#define DEFAULT_WINDOW_BYTES 4096
#define ALIGNMENT 16

struct ring_words {
	struct anvil_ring_control control;
	uint64_t published, rptr, wptr, doorbell;
};

static void *remember(struct world *world, void *base, size_t mapped_size)
{
	CHECK(base && base != MAP_FAILED && world->n_allocations < WORLD_MAX_ALLOCATIONS);
	world->allocations[world->n_allocations++] = (struct world_allocation){base, mapped_size};
	return base;
}

void *world_alloc(struct world *world, size_t size)
{
	return remember(world, calloc(1, size), 0);
}

static void *alloc_guarded(struct world *world, size_t size)
{
	size_t page = (size_t)getpagesize(), inside = anvil_round_up(size, page), whole = inside + 2 * page;
	char *base = remember(world, mmap(NULL, whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), whole);
	CHECK_OK(mprotect(base + page, inside, PROT_READ | PROT_WRITE));
	return base + page + inside - anvil_round_up(size, ALIGNMENT);
}

static struct anvil_ring make_ring(struct world *world, struct ring_words *words)
{
	const struct world_config *config = &world->config;
	uint64_t start = config->first_index & ~(uint64_t)(ANVIL_SDMA_SLOT_BYTES - 1);
	*words = (struct ring_words){{.reserved = start, .rptr_cache = start}, start, start, start, start};
	return (struct anvil_ring){.slots = alloc_guarded(world, ANVIL_RING_MIN_BYTES),
				   .control = &words->control,
				   .published = &words->published,
				   .rptr = &words->rptr,
				   .wptr = config->doorbells ? &words->wptr : NULL,
				   .doorbell = config->doorbells ? &words->doorbell : NULL,
				   .size = ANVIL_RING_MIN_BYTES,
				   .max_copy = config->max_copy,
				   .flags = config->ring_flags};
}

static struct anvil_gfd_rings make_descriptor_rings(struct world *world)
{
	const struct world_config *config = &world->config;
	struct anvil_gfd_rings rings = {.depth = config->depth};
	if (!config->depth)
		return rings;
	rings.slots = alloc_guarded(world, config->nranks * config->depth * sizeof(*rings.slots));
	rings.produced = world_alloc(world, 2 * sizeof(uint32_t) * config->nranks);
	rings.consumed = rings.produced + config->nranks;
	for (uint32_t peer = 0; peer < config->nranks; peer++)
		rings.produced[peer] = rings.consumed[peer] = (uint32_t)config->first_index;
	return rings;
}

static const uint32_t *make_keys(struct world *world, uint32_t key)
{
	uint32_t *keys = world_alloc(world, world->config.nranks * sizeof(*keys));
	for (uint32_t peer = 0; peer < world->config.nranks; peer++)
		keys[peer] = key;
	return keys;
}

/* One for each peer. */
static struct anvil_qp *make_queue_pairs(struct world *world, const struct anvil_qp *mains)
{
	const struct world_config *config = &world->config;
	uint32_t cq_depth = config->cq_depth ? config->cq_depth : 4 * config->qp_depth;
	uint64_t first = (uint32_t)config->first_index ? (uint32_t)config->first_index : cq_depth;
	struct anvil_qp *qps = world_alloc(world, config->nranks * sizeof(*qps));
	for (uint32_t peer = 0; peer < config->nranks; peer++) {
		struct anvil_qp *qp = &qps[peer];
		*qp = (struct anvil_qp){first,
					first,
					.depth = (uint16_t)config->qp_depth,
					.mask = (uint16_t)(config->qp_depth - 1),
					.slots = alloc_guarded(world, config->qp_depth * sizeof(*qp->slots)),
					.doorbell = &qp->rung,
					.cqes = world_alloc(world, (size_t)cq_depth * ANVIL_CQE_BYTES),
					.cq_depth = cq_depth,
					.polled = first,
					.completed = first,
					.main = mains ? &mains[peer] : NULL,
					.rung = first};
		for (uint64_t index = first - qp->depth; index != first; index++)
			anvil_wqe_set_index(&qp->slots[index & qp->mask], index);
		for (uint64_t index = first - cq_depth; index != first; index++)
			*anvil_cqe_at(qp->cqes, cq_depth, index) = anvil_cqe_word(cq_depth, index);
	}
	return qps;
}

static struct anvil_gdaki_view make_view(struct world *world, struct world_rank *rank)
{
	struct anvil_gdaki_view view = {make_queue_pairs(world, NULL),
					.counters = {rank->counters, .keys = make_keys(world, ANVIL_KEY_COUNTERS)},
					.signals = {rank->signals, .keys = make_keys(world, ANVIL_KEY_SIGNALS)}};
	view.companions = make_queue_pairs(world, view.queue_pairs);
	return view;
}

static struct anvil_dev_window *make_window(struct world *world, uint32_t rank, bool out)
{
	uint32_t nranks = world->config.nranks;
	struct anvil_gdaki_window *handle = world_alloc(world, sizeof(*handle) + sizeof(struct anvil_dev_window) +
								       nranks * sizeof(struct anvil_dev_mapping));
	struct anvil_dev_window *window = (struct anvil_dev_window *)(handle + 1);
	handle->local_key = ANVIL_KEY_WINDOW + !out;
	handle->keys = make_keys(world, handle->local_key);
	for (uint32_t peer = 0; peer < nranks; peer++)
		world_mappings(window)[peer] = (struct anvil_dev_mapping){
			(uint64_t)(out ? world->rank[peer].out : world->rank[peer].in), world->config.window_bytes};
	window->local = world_mappings(window)[rank];
	window->serial = out ? 1 : 2;
	return window;
}

static void connect_rank(struct world *world, uint32_t index)
{
	const struct world_config *config = &world->config;
	struct world_rank *rank = &world->rank[index];
	uint32_t queues = config->nranks * config->channels;
	struct ring_words *words = world_alloc(world, queues * sizeof(*words));
	rank->rings = world_alloc(world, queues * sizeof(*rank->rings));
	for (uint32_t queue = 0; queue < queues; queue++)
		rank->rings[queue] = make_ring(world, &words[queue]);

	struct anvil_dev_mapping *signals = world_alloc(world, config->nranks * sizeof(*signals));
	for (uint32_t peer = 0; peer < config->nranks; peer++)
		signals[peer] = (struct anvil_dev_mapping){(uint64_t)world->rank[peer].signals, sizeof(rank->signals)};

	rank->out_window = make_window(world, index, true);
	rank->in_window = make_window(world, index, false);
	uint64_t entries[] = {2, (uint64_t)rank->out_window, (uint64_t)rank->in_window};
	if (config->qp_depth)
		rank->view = make_view(world, rank);

	rank->context = (struct anvil_dev_context){
		.magic = ANVIL_CONTEXT_MAGIC,
		.nranks = config->nranks,
		.threshold = config->threshold,
		.flags = ANVIL_CONTEXT_FUSED_SIGNAL | ANVIL_CONTEXT_COUNT_OPERATIONS,
		.rank = index,
		.channels = config->channels,
		.channel_stride = 1,
		.n_signals = WORLD_SIGNALS,
		.n_counters = WORLD_COUNTERS,
		.gfd_version = 2,
		.state = &rank->state,
		.report = &rank->report,
		.signals = rank->signals,
		.counters = rank->counters,
		.peer_signals = signals,
		.queues = rank->rings,
		.dirty = world_alloc(world, (queues + 63) / 64 * sizeof(uint64_t)),
		.queue_tails = world_alloc(world, queues * sizeof(uint64_t)),
		.ipc = memcpy(alloc_guarded(world, (1 + ANVIL_MAX_WINDOWS) * sizeof(*entries)), entries,
			      sizeof(entries)),
		.descriptors = make_descriptor_rings(world),
		.siblings = 1,
		.queue_pairs = rank->view.queue_pairs,
	};
}

struct world *world_create(struct world_config config)
{
	struct world *world = calloc(1, sizeof(*world));
	CHECK(world);
	config.nranks = config.nranks ? config.nranks : 2;
	config.channels = config.channels ? config.channels : 1;
	config.window_bytes = config.window_bytes ? config.window_bytes : DEFAULT_WINDOW_BYTES;
	config.max_copy = config.max_copy ? config.max_copy : ANVIL_SDMA_SAFE_COPY_BYTES;
	world->config = config;
	world->rank = world_alloc(world, config.nranks * sizeof(*world->rank));
	for (uint32_t i = 0; i < config.nranks; i++) {
		world->rank[i].out = alloc_guarded(world, config.window_bytes);
		world->rank[i].in = alloc_guarded(world, config.window_bytes);
		test_fill(world->rank[i].out, config.window_bytes, i);
	}
	for (uint32_t i = 0; i < config.nranks; i++)
		connect_rank(world, i);
	return world;
}

void world_destroy(struct world *world)
{
	for (unsigned i = 0; i < world->n_allocations; i++) {
		if (world->allocations[i].size)
			munmap(world->allocations[i].base, world->allocations[i].size);
		else
			free(world->allocations[i].base);
	}
	free(world);
}

void world_unmap(struct world_rank *rank, int peer)
{
	world_mappings(rank->out_window)[peer].base = 0;
	world_mappings(rank->in_window)[peer].base = 0;
	((struct anvil_dev_mapping *)rank->context.peer_signals)[peer].base = 0;
}

void world_retire(const struct world *world, struct anvil_dev_window *window)
{
	window->local = (struct anvil_dev_mapping){0, 0};
	window->serial |= ANVIL_WINDOW_RETIRED;
	memset(world_mappings(window), 0, world->config.nranks * sizeof(window->local));
}
