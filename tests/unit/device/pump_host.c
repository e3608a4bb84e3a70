#define ANVIL_ENGINE
#define ANVIL_HOLD_NS PUMP_HOLD

#include "pump_host.h"

#include "devicelib/pump/pump.h"

#define WATCH_PERIOD SIM_TICKS(500)

struct pump_host *pump_create(struct world *world, uint32_t blocks, uint32_t waves, uint32_t lanes)
{
	struct pump_host *pump = world_alloc(world, sizeof(*pump));
	pump->control.sources = pump->sources;
	pump->grid = (struct anvil_cpu_grid){blocks, waves * lanes, lanes, true};
	pump->idle = pump->lifetime = ANVIL_FOREVER;
	return pump;
}

static void add_source(struct pump_host *pump, struct anvil_pump_source source)
{
	CHECK(pump->control.n_sources < PUMP_MAX_SOURCES);
	pump->sources[pump->control.n_sources++] = source;
}

void pump_add_rank(struct pump_host *pump, const struct world_rank *rank)
{
	const struct anvil_dev_context *context = &rank->context;
	for (uint32_t queue = 0; context->queues && queue < context->nranks * context->channels; queue++) {
		const struct anvil_ring *ring = &context->queues[queue];
		bool from_host = ring->flags & ANVIL_RING_HOST_PRODUCER;
		add_source(pump, (struct anvil_pump_source){.produced = ring->published,
							    .consumed = ring->rptr,
							    .slots = ring->slots,
							    .failed = &ring->control->failed,
							    .size = ring->size,
							    .kind = from_host ? ANVIL_SOURCE_HOST_PACKETS
									      : ANVIL_SOURCE_PACKETS});
	}
	const struct anvil_gfd_rings *rings = &context->descriptors;
	for (uint32_t peer = 0; rings->slots && peer < context->nranks; peer++)
		add_source(pump, (struct anvil_pump_source){.produced = &rings->produced[peer],
							    .consumed = &rings->consumed[peer],
							    .slots = &rings->slots[peer * rings->depth],
							    .failed = &context->state->error,
							    .context = context,
							    .peer = (int32_t)peer,
							    .size = rings->depth,
							    .kind = ANVIL_SOURCE_DESCRIPTORS});
}

static void pump_kernel(const void *argument)
{
	const struct pump_stream *stream = argument;
	sim_sleep(anvil_block_index() * stream->host->block_delay);
	anvil_pump(&stream->launch, stream->host->debugging);
}

void pump_launch(struct pump_host *pump, enum anvil_pump_mode mode)
{
	struct pump_stream *stream = &pump->streams[mode];
	if (stream->kernel && !sim_done(stream->kernel))
		return;
	if (stream->kernel)
		sim_join(stream->kernel);
	stream->host = pump;
	stream->launch = (struct anvil_pump_launch){.control = &pump->control,
						    .mailbox = &pump->mailbox,
						    .idle = pump->idle,
						    .lifetime = pump->lifetime,
						    .id = ++pump->launches,
						    .mode = mode,
						    .blocks = pump->grid.blocks};
	stream->kernel = sim_start(pump->grid, pump_kernel, stream);
}

bool pump_has_work(const struct pump_host *pump)
{
	for (uint32_t i = 0; i < pump->control.n_sources; i++)
		if (memcmp(pump->sources[i].produced, pump->sources[i].consumed, sizeof(uint32_t)) != 0)
			return true;
	return false;
}

void pump_watch(struct pump_host *pump, struct sim_kernel *kernel)
{
	for (; (kernel && !sim_done(kernel)) || pump_has_work(pump); sim_sleep(WATCH_PERIOD))
		for (int mode = 0; mode < ANVIL_PUMP_MODES && !pump->mailbox.running && pump_has_work(pump); mode++)
			pump_launch(pump, mode);
	if (kernel)
		sim_join(kernel);
}

void pump_join(struct pump_host *pump)
{
	for (int mode = 0; mode < ANVIL_PUMP_MODES; mode++) {
		struct pump_stream *stream = &pump->streams[mode];
		if (!stream->kernel)
			continue;
		sim_join(stream->kernel);
		stream->kernel = NULL;
		CHECK_EQ(pump->mailbox.started[mode], stream->launch.id);
	}
	CHECK_EQ(pump->mailbox.running, 0);
	CHECK_EQ(pump->control.epoch, 0);
	CHECK_EQ(pump->control.departed, 0);
	CHECK_FILLED(&pump->control.pending_jobs[1], 0,
		     sizeof(pump->control.pending_jobs) - sizeof(pump->control.pending_jobs[0]));
}

void pump_stop(struct pump_host *pump)
{
	pump->mailbox.hold = 1;
	pump_join(pump);
	pump->mailbox.hold = 0;
}
