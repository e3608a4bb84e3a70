#define ANVIL_ENGINE
#define ANVIL_JOIN_NS SIM_TICKS(2000)
#define ANVIL_TICK_LIMIT_NS SIM_TICKS(2000)

#include "pump_host.h"

#include "devicelib/pump/pump.h"
#include "tests/support/stock_gdaki.h"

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

static void add_queue_pair(struct pump_host *pump, const struct world_rank *rank, struct anvil_qp *qp, uint32_t peer)
{
	uint64_t *answer = &pump->answers[pump->control.n_sources];
	add_source(pump, (struct anvil_pump_source){.produced = &qp->rung,
						    .consumed = &qp->completed,
						    .slots = qp->slots,
						    .failed = &rank->context.state->error,
						    .context = &rank->context,
						    .peer = (int32_t)peer,
						    .size = qp->depth,
						    .kind = qp->main ? ANVIL_SOURCE_COMPANION : ANVIL_SOURCE_QUEUE_PAIR,
						    .answered = answer});
	*answer = anvil_qp_answer(qp->completed, qp->completed - qp->depth);
}

void pump_add_rank(struct pump_host *pump, const struct world_rank *rank)
{
	const struct anvil_dev_context *context = &rank->context;
	for (uint32_t queue = 0; context->queues && queue < context->nranks * context->channels; queue++) {
		const struct anvil_ring *ring = &context->queues[queue];
		add_source(pump, (struct anvil_pump_source){.produced = ring->published,
							    .consumed = ring->rptr,
							    .slots = ring->slots,
							    .failed = &ring->control->failed,
							    .size = ring->size,
							    .kind = ANVIL_SOURCE_PACKETS});
	}
	for (uint32_t peer = 0; rank->view.queue_pairs && peer < context->nranks; peer++) {
		add_queue_pair(pump, rank, &rank->view.queue_pairs[peer], peer);
		add_queue_pair(pump, rank, &rank->view.companions[peer], peer);
	}
}

static void pump_kernel(const void *argument)
{
	const struct pump_stream *stream = argument;
	sim_sleep(anvil_block_index() * stream->host->block_delay);
	anvil_pump(&stream->launch);
}

void pump_launch(struct pump_host *pump, enum anvil_pump_mode mode)
{
	struct pump_stream *stream = &pump->streams[mode];
	if (stream->kernel && !sim_done(stream->kernel))
		return;
	if (stream->kernel)
		sim_join(stream->kernel);
	stream->host = pump;
	bool narrow = pump->elastic && !pump->mailbox.loaded;
	struct anvil_cpu_grid grid = pump->grid;
	grid.blocks = narrow ? 1 : grid.blocks;
	stream->launch = (struct anvil_pump_launch){.control = &pump->control,
						    .mailbox = &pump->mailbox,
						    .idle = pump->idle,
						    .lifetime = pump->lifetime,
						    .id = ++pump->launches,
						    .mode = mode,
						    .blocks = grid.blocks,
						    .first_ticket = stream->launch.first_ticket + stream->launch.blocks,
						    .narrow = narrow,
						    .may_narrow = pump->elastic && !narrow};
	stream->kernel = sim_start(grid, pump_kernel, stream);
}

bool pump_has_work(const struct pump_host *pump)
{
	for (uint32_t i = 0; i < pump->control.n_sources; i++)
		if (memcmp(pump->sources[i].produced, pump->sources[i].consumed, sizeof(uint32_t)) != 0)
			return true;
	return false;
}

/* As on a GPU, nothing but its slots tell of a queue pair's work. */
static bool is_called(const struct pump_host *pump)
{
	for (const struct anvil_pump_source *it = pump->sources; it < pump->sources + pump->control.n_sources; it++)
		if (anvil_source_calls(it))
			return true;
	return false;
}

void pump_watch(struct pump_host *pump, struct sim_kernel *kernel)
{
	for (; (kernel && !sim_done(kernel)) || pump_has_work(pump) || (pump->idle != ANVIL_FOREVER && is_called(pump));
	     sim_sleep(WATCH_PERIOD))
		for (int mode = 0; mode < ANVIL_PUMP_MODES && !pump->mailbox.running && is_called(pump); mode++)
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
	CHECK_EQ(pump->control.taken, 0);
	CHECK_EQ(pump->control.departed, 0);
	CHECK_EQ((uint32_t)pump->control.busy, 0);
	CHECK_FILLED(&pump->control.pending_jobs[1], 0,
		     sizeof(pump->control.pending_jobs) - sizeof(pump->control.pending_jobs[0]));
}

void pump_stop(struct pump_host *pump)
{
	pump->mailbox.hold = 1;
	pump_join(pump);
	pump->mailbox.hold = 0;
}

static void post_as_stock(const struct world_rank *self, int peer, struct anvil_request request)
{
	stock_gdaki_post(&self->view, peer, request, 0);
}

static void flush_as_stock(const struct world_rank *self, int peer)
{
	stock_gdaki_flush(&self->view, peer);
}

struct traffic stock_traffic(struct traffic traffic)
{
	traffic.post = post_as_stock;
	traffic.flush = flush_as_stock;
	return traffic;
}
