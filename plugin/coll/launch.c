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
	static const char *const names[2][2] = {{"anvil_coll_direct", "anvil_coll_direct_v"},
						{"anvil_coll_routed", "anvil_coll_routed_v"}};
	struct anvil_device *device = coll->state->device;
	struct anvil_coll_module *module = &coll->modules[routed];
	bool on_cpu = device->platform == &anvil_cpu_platform;
	module->max_blocks = on_cpu ? 1 : ANVIL_MAX(1, BLOCKS_PER_GPU / ranks_on_device(coll->state));
	module->max_blocks = ANVIL_MIN(module->max_blocks, ANVIL_COLL_MAX_BLOCKS);
	module->threads = on_cpu ? 1 : routed ? ANVIL_COLL_ROUTED_THREADS : ANVIL_COLL_DIRECT_THREADS;

	const struct anvil_image *image = routed ? &anvil_coll_routed_image : &anvil_coll_direct_image;
	int err = module->handle ? 0 : coll->kernels->module_load(device, image, &module->handle);
	for (int uneven = 0; uneven < 2 && !err; uneven++)
		err = coll->kernels->kernel_find(device, module->handle, names[routed][uneven],
						 &module->kernel[uneven]);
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
					 .local = plan->local->handle,
					 .remote = plan->remote->handle,
					 .context = routed ? anvil_context_device(coll->context, 0) : NULL,
					 .timeout = coll->timeout,
					 .rank = (uint32_t)state->rank,
					 .nranks = nranks,
					 .blocks = ANVIL_MIN(nranks << shift, max_blocks),
					 .slice_shift = shift,
					 .digest = plan->digest,
					 .pull = plan->pull,
					 .in_place = plan->in_place};
}

/* `round` is the start of the kernel's argument. */
static int launch_round(struct anvil_coll *coll, struct anvil_coll_round *round, size_t bytes, void *stream,
			bool captured)
{
	const struct anvil_coll_module *module = &coll->modules[round->context != NULL];
	bool uneven = bytes == sizeof(struct anvil_coll_uneven_round);
	round->ticket = captured ? 0 : coll->ticket % UINT32_MAX + 1;
	const struct anvil_launch launch = {module->kernel[uneven], round->blocks, module->threads, round, bytes};
	int err = coll->kernels->launch(coll->state->device, stream, &launch);
	if (!err && !captured) {
		coll->ticket = round->ticket;
		coll->last = (struct anvil_stream_op){ANVIL_STREAM_WAIT, round->ticket, &coll->control->departed};
		coll->last_stream = stream;
	}
	return err;
}

static void fill_pairs(const struct anvil_coll_plan *plan, struct anvil_coll_uneven_round *uneven)
{
	const struct anvil_coll_call *call = plan->call;
	uint32_t nranks = uneven->round.nranks;
	uneven->pairs = ANVIL_MIN(nranks - uneven->first_pair, ANVIL_COLL_GROUP);
	for (uint32_t i = 0; i < uneven->pairs; i++) {
		uint32_t peer = (uneven->first_pair + i + nranks - uneven->round.rank) % nranks;
		uneven->pair[i] =
			(struct anvil_coll_pair){plan->pattern.first.local + call->send_offsets[peer] * plan->element,
						 call->send_counts[peer] * plan->element,
						 plan->pattern.first.remote + call->recv_offsets[peer] * plan->element,
						 call->recv_counts[peer] * plan->element};
	}
}

int anvil_coll_launch(struct anvil_coll *coll, const struct anvil_coll_plan *plan, void *stream, bool captured,
		      bool routed)
{
	if (plan->call->collective != ANVIL_ALL_TO_ALL_V) {
		struct anvil_coll_even_round even = {describe(coll, plan, routed), plan->pattern};
		return launch_round(coll, &even.round, sizeof(even), stream, captured);
	}
	struct anvil_coll_uneven_round uneven = {.round = describe(coll, plan, routed)};
	for (; uneven.first_pair < uneven.round.nranks; uneven.first_pair += ANVIL_COLL_GROUP) {
		fill_pairs(plan, &uneven);
		int err = launch_round(coll, &uneven.round, sizeof(uneven), stream, captured);
		if (err && uneven.first_pair)
			return anvil_sticky_fail(&coll->state->error, err, "rank %d: %s was queued only in part: %s",
						 coll->state->rank, plan->name, anvil_error_message());
		if (err)
			return err;
	}
	return 0;
}
