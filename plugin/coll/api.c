/* The public calls, and the choice of a path for each. */
#include "plugin/bootstrap/news.h"
#include "plugin/coll/coll.h"

enum path {
	PATH_STREAMS,
	PATH_DIRECT_KERNEL,
	PATH_ROUTED_KERNEL,
};

#define COMPUTE_UNITS ANVIL_SETTING_PREFIX "COLL_COMPUTE_UNITS"

static int reject_unmapped(const struct anvil_coll *coll, const struct anvil_coll_plan *plan)
{
	const struct anvil_comm_state *state = coll->state;
	int peer = 0;
	while (peer < state->nranks && (!plan->remote || anvil_window_base(plan->remote, peer)) &&
	       anvil_window_base(&coll->window->state, peer))
		peer++;
	/* If this rank maps everyone, it is its own memory, or a third rank's, that someone cannot. */
	return anvil_fail(-ENOTSUP,
			  "rank %d: %s: %s %d%s, and only a kernel reaches such a peer. Set " COMPUTE_UNITS
			  "=1 on every rank, or use one host and memory from anvil_mem_alloc().",
			  state->rank, plan->name, peer < state->nranks ? "the buffer of rank" : "not all of the",
			  peer < state->nranks ? peer : state->nranks,
			  peer < state->nranks ? " is not mapped" : " ranks have mapped each other's buffers");
}

/* It depends only on what all ranks have in common. */
static int choose_path(const struct anvil_coll *coll, const struct anvil_coll_plan *plan, bool captured,
		       enum path *path)
{
	bool mapped = plan->mapped && coll->window->all_mapped;
	/* A rank does not know beforehand which windows the others will ask for. */
	bool direct = mapped && !(plan->asks && coll->comm->windows_unmapped);
	bool small = plan->call->collective != ANVIL_ALL_TO_ALL_V && plan->block_bytes <= coll->threshold;
	bool streams_can = mapped && (!captured || coll->streams->capturable);

	if (coll->use_kernels && (!direct || (coll->use_rings && !small)))
		*path = PATH_ROUTED_KERNEL;
	else if (coll->use_kernels && (small || plan->asks || !streams_can))
		*path = PATH_DIRECT_KERNEL;
	else if (streams_can)
		*path = PATH_STREAMS;
	else if (!mapped)
		return reject_unmapped(coll, plan);
	else
		return anvil_fail(-ENOTSUP,
				  "rank %d: %s needs a kernel to be captured on this platform. Call it outside the "
				  "graph, or set " COMPUTE_UNITS "=1 on every rank.",
				  coll->state->rank, plan->name);
	return 0;
}

/* A rank that has queued this call hears of it, and fails. */
static void skip(struct anvil_coll *coll, uint64_t number)
{
	uint64_t skips = coll->skips + 1;
	coll->skipped[skips % ANVIL_COLL_SKIPS_KEPT] = number;
	coll->skips = skips;
	coll->calls = number;
	anvil_news_refuse(anvil_bootstrap_news(coll->state->bootstrap), number, skips);
}

static int queue(struct anvil_coll *coll, const struct anvil_coll_plan *plan, enum path path, void *stream,
		 bool captured)
{
	int err = path == PATH_ROUTED_KERNEL ? anvil_coll_prepare_routes(coll) : 0;
	/* Collectives share the control block, so one on another stream waits for the one before. */
	if (!err && !captured && coll->last.word && (coll->last_stream != stream || stream == ANVIL_STREAM_PER_THREAD))
		err = coll->streams->operate(coll->state->device, stream, &coll->last, 1);
	if (err)
		return err;
	return path == PATH_STREAMS ? anvil_coll_stream(coll, plan, stream, captured)
				    : anvil_coll_launch(coll, plan, stream, captured, path == PATH_ROUTED_KERNEL);
}

static int run(struct anvil_comm *comm, const struct anvil_coll_call *call, void *stream)
{
	int err = anvil_comm_check(comm, "a collective");
	if (!err)
		err = anvil_sticky_check(&comm->state.error);
	if (!err)
		err = anvil_coll_init(comm);
	if (err)
		return err;

	struct anvil_coll *coll = comm->collectives;
	uint64_t number = coll->calls + 1;
	struct anvil_coll_plan plan;
	bool captured = false;
	enum path path = PATH_STREAMS;
	err = anvil_coll_plan(comm, call, number, &plan);
	if (!err && !plan.empty)
		err = coll->streams->is_capturing(comm->state.device, stream, &captured);
	if (!err && !plan.empty)
		err = choose_path(coll, &plan, captured, &path);
	if (!err && !plan.empty) {
		coll->calls = number;
		err = queue(coll, &plan, path, stream, captured);
		/* No refusal: the peers would blame this rank, and not the one that left. */
		if (err && anvil_bootstrap_broken(comm->state.bootstrap))
			return err;
	}
	/* The peers hear of an error that stays in another way. */
	if ((err && !comm->state.error.code) || plan.empty)
		skip(coll, number);
	if (err || plan.empty)
		return err;
	if (!captured)
		atomic_store_explicit(&coll->unsynchronized_stream, (uintptr_t)stream + 1, memory_order_relaxed);
	if (plan.asks)
		coll->asking_call = number;
	return 0;
}

static int run_even(enum anvil_collective collective, const void *send, void *recv, size_t count, int datatype,
		    int root, struct anvil_comm *comm, void *stream)
{
	const struct anvil_coll_call call = {.collective = collective,
					     .send = send,
					     .recv = recv,
					     .count = count,
					     .datatype = datatype,
					     .root = root};
	return run(comm, &call, stream);
}

int anvil_all_gather(const void *send, void *recv, size_t count, int datatype, struct anvil_comm *comm, void *stream)
{
	return run_even(ANVIL_ALL_GATHER, send, recv, count, datatype, 0, comm, stream);
}

int anvil_all_to_all(const void *send, void *recv, size_t count, int datatype, struct anvil_comm *comm, void *stream)
{
	return run_even(ANVIL_ALL_TO_ALL, send, recv, count, datatype, 0, comm, stream);
}

int anvil_scatter(const void *send, void *recv, size_t count, int datatype, int root, struct anvil_comm *comm,
		  void *stream)
{
	return run_even(ANVIL_SCATTER, send, recv, count, datatype, root, comm, stream);
}

int anvil_gather(const void *send, void *recv, size_t count, int datatype, int root, struct anvil_comm *comm,
		 void *stream)
{
	return run_even(ANVIL_GATHER, send, recv, count, datatype, root, comm, stream);
}

int anvil_all_to_all_v(const void *send, const size_t *send_counts, const size_t *send_offsets, void *recv,
		       const size_t *recv_counts, const size_t *recv_offsets, const size_t *peer_offsets, int datatype,
		       struct anvil_comm *comm, void *stream)
{
	(void)peer_offsets;
	const struct anvil_coll_call call = {.collective = ANVIL_ALL_TO_ALL_V,
					     .send = send,
					     .recv = recv,
					     .send_counts = send_counts,
					     .send_offsets = send_offsets,
					     .recv_counts = recv_counts,
					     .recv_offsets = recv_offsets,
					     .datatype = datatype};
	return run(comm, &call, stream);
}

int anvil_coll_supported(const char *platform, enum anvil_collective collective)
{
	if ((unsigned)collective > ANVIL_GATHER)
		return anvil_fail_quietly(0, "gin-anvil has no reduction and no broadcast. Use NCCL's or RCCL's.");
	struct anvil_settings settings;
	const struct anvil_platform *chosen;
	anvil_settings_read(&settings);
	return !anvil_choose_platform(platform, &settings, &chosen);
}

int anvil_stream_create(struct anvil_comm *comm, void **out)
{
	int err = anvil_comm_check(comm, "anvil_stream_create");
	if (err)
		return err;
	if (!out)
		return anvil_fail(-EINVAL, "anvil_stream_create: the output is null");
	return comm->state.device->platform->kernels->stream_create(comm->state.device, out);
}

/* Whether no rank has cut a collective short. */
static bool all_completed(struct anvil_coll *coll)
{
	return !anvil_coll_released(coll) && !anvil_coll_check_peers(coll);
}

int anvil_stream_synchronize(struct anvil_comm *comm, void *stream)
{
	int err = anvil_comm_check(comm, "anvil_stream_synchronize");
	if (!err)
		err = comm->state.device->platform->kernels->stream_wait(comm->state.device, stream);
	if (err)
		return err;
	struct anvil_coll *coll = comm->coll_hooks ? comm->collectives : NULL;
	uintptr_t expected = (uintptr_t)stream + 1;
	bool had_collective = coll && atomic_compare_exchange_strong(&coll->unsynchronized_stream, &expected, 0);
	err = anvil_comm_error(comm);
	/* What has completed stays a success, whatever has become of a peer since. */
	bool by_peer = err && err == comm->state.error.code && comm->state.failed_by_peer;
	return had_collective && by_peer && all_completed(coll) ? 0 : err;
}

void anvil_stream_destroy(struct anvil_comm *comm, void *stream)
{
	if (comm && stream && !anvil_comm_inherited(comm))
		comm->state.device->platform->kernels->stream_destroy(comm->state.device, stream);
}
