/* A collective as one of the kernels of exchange.h. */
#include <string.h>

#include "plugin/coll/coll.h"
#include "plugin/util/system.h"

/* What a block copies with all of its loads in flight at once, or nearly. */
#define SLICE_BYTES (16U << 10)
/* Ranks that share a GPU wait for each other, so all of their blocks must fit on it together. */
#define BLOCKS_PER_GPU 64U

extern const struct anvil_image anvil_coll_direct_image, anvil_coll_routed_image;

static unsigned ranks_on_device(const struct anvil_comm_state *state)
{
	unsigned count = 1;
	for (int peer = 0; peer < state->nranks; peer++)
		count += peer != state->rank && anvil_bootstrap_same_machine(state->bootstrap, peer) &&
			 !strcmp(state->peers[peer].device.text, state->device->id.text);
	return count;
}

int anvil_coll_load_kernels(struct anvil_coll *coll, bool routed)
{
	struct anvil_device *device = coll->state->device;
	struct anvil_coll_module *module = &coll->modules[routed];
	bool on_cpu = device->platform == &anvil_cpu_platform;
	module->max_blocks = on_cpu ? 1 : ANVIL_MAX(1, BLOCKS_PER_GPU / ranks_on_device(coll->state));
	module->max_blocks = ANVIL_MIN(module->max_blocks, ANVIL_COLL_MAX_BLOCKS);
	module->threads = routed ? ANVIL_COLL_ROUTED_THREADS : ANVIL_COLL_DIRECT_THREADS;
	if (on_cpu)
		module->threads = 1;

	const struct anvil_image *image = routed ? &anvil_coll_routed_image : &anvil_coll_direct_image;
	int err = module->handle ? 0 : coll->kernels->module_load(device, image, &module->handle);
	if (!err)
		err = coll->kernels->kernel_find(device, module->handle,
						 routed ? "anvil_coll_routed" : "anvil_coll_direct", &module->even);
	if (!err)
		err = coll->kernels->kernel_find(device, module->handle,
						 routed ? "anvil_coll_routed_v" : "anvil_coll_direct_v",
						 &module->uneven);
	return err;
}

static struct anvil_coll_round describe(const struct anvil_coll *coll, const struct anvil_coll_plan *plan, bool routed)
{
	const struct anvil_comm_state *state = coll->state;
	uint32_t shift = 0, nranks = (uint32_t)state->nranks, max_blocks = coll->modules[routed].max_blocks;
	while (!routed && plan->block_bytes >> shift > SLICE_BYTES && nranks << (shift + 1) <= max_blocks)
		shift++;
	return (struct anvil_coll_round){.control = coll->control,
					 .report = coll->report,
					 .sync = coll->window->state.handle,
					 .local = plan->local ? plan->local->handle : NULL,
					 .remote = plan->remote ? plan->remote->handle : NULL,
					 .context = routed ? anvil_context_device(coll->context, 0) : NULL,
					 .rank = (uint32_t)state->rank,
					 .nranks = nranks,
					 .blocks = ANVIL_MIN(nranks << shift, max_blocks),
					 .slice_shift = shift,
					 .digest = plan->digest,
					 .placement = plan->placement,
					 .pull = plan->pull,
					 .in_place = plan->in_place};
}

/* The round is the start of the kernel's argument. */
static int launch_round(struct anvil_coll *coll, const struct anvil_launch *launch, struct anvil_coll_round *round,
			void *stream, bool captured)
{
	round->ticket = captured ? 0 : coll->ticket % UINT32_MAX + 1;
	int err = coll->kernels->launch(coll->state->device, stream, launch);
	if (!err && !captured) {
		coll->ticket = round->ticket;
		coll->last = (struct anvil_stream_op){ANVIL_STREAM_WAIT, round->ticket, &coll->control->departed};
		coll->last_stream = stream;
	}
	return err;
}

static void fill_pairs(const struct anvil_coll_plan *plan, struct anvil_coll_uneven_round *uneven)
{
	uint32_t nranks = uneven->round.nranks;
	uneven->pairs = ANVIL_MIN(nranks - uneven->first_pair, ANVIL_COLL_GROUP);
	for (uint32_t i = 0; i < uneven->pairs; i++)
		uneven->pair[i] = anvil_coll_plan_pair(
			plan, (int)((uneven->first_pair + i + nranks - uneven->round.rank) % nranks));
}

int anvil_coll_launch(struct anvil_coll *coll, const struct anvil_coll_plan *plan, void *stream, bool captured,
		      bool routed)
{
	const struct anvil_coll_module *module = &coll->modules[routed];
	const struct anvil_coll_round round = describe(coll, plan, routed);
	if (!plan->asks) {
		struct anvil_coll_even_round even = {round, plan->pattern};
		const struct anvil_launch launch = {module->even, round.blocks, module->threads, &even, sizeof(even)};
		return launch_round(coll, &launch, &even.round, stream, captured);
	}
	struct anvil_coll_uneven_round uneven = {.round = round,
						 .windows = anvil_tables_ipc(coll->comm->engine.tables),
						 .recv_window = plan->remote ? plan->remote->serial : 0,
						 .spare = plan->spare};
	const struct anvil_launch launch = {module->uneven, round.blocks, module->threads, &uneven, sizeof(uneven)};
	for (; uneven.first_pair < round.nranks; uneven.first_pair += ANVIL_COLL_GROUP) {
		fill_pairs(plan, &uneven);
		int err = launch_round(coll, &launch, &uneven.round, stream, captured);
		if (err && uneven.first_pair)
			return anvil_sticky_fail(&coll->state->error, err, "rank %d: %s was queued only in part: %s",
						 coll->state->rank, plan->name, anvil_error_message());
		if (err)
			return err;
	}
	return 0;
}
