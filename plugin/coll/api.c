/* The public calls, and the choice of a path for each. */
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
	while (peer < state->nranks && plan->remote->peers[peer].base && coll->window->state.peers[peer].base)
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
	bool uneven = plan->call->collective == ANVIL_ALL_TO_ALL_V;
	bool mapped = plan->mapped && coll->window->all_mapped;
	bool placed = !uneven || plan->call->peer_offsets;
	bool streams_can = mapped && placed && (!captured || coll->streams->capturable);
	bool small = !uneven && plan->block_bytes <= coll->threshold;

	if (coll->use_kernels && (!mapped || (coll->use_rings && !small)))
		*path = PATH_ROUTED_KERNEL;
	else if (coll->use_kernels && (small || !streams_can))
		*path = PATH_DIRECT_KERNEL;
	else if (streams_can)
		*path = PATH_STREAMS;
	else if (!mapped)
		return reject_unmapped(coll, plan);
	else
		return anvil_fail(-ENOTSUP, "rank %d: %s needs a kernel %s, or set " COMPUTE_UNITS "=1 on every rank.",
				  coll->state->rank, plan->name,
				  placed ? "to be captured on this platform. Call it outside the graph"
					 : "to ask where the peers want their blocks. Pass peer_offsets");
	return 0;
}

static int run(struct anvil_comm *comm, const struct anvil_coll_call *call, void *stream)
{
	if (!comm)
		return anvil_fail(-EINVAL, "a collective's communicator is null");
	struct anvil_coll_plan plan;
	int err = anvil_sticky_check(&comm->state.error);
	if (err || (err = anvil_coll_plan(comm, call, &plan)) || !plan.remote || (err = anvil_coll_init(comm)))
		return err;

	struct anvil_coll *coll = comm->collectives;
	struct anvil_device *device = comm->state.device;
	bool captured;
	enum path path = PATH_STREAMS;
	if ((err = coll->streams->is_capturing(device, stream, &captured)) ||
	    (err = choose_path(coll, &plan, captured, &path)) ||
	    (path == PATH_ROUTED_KERNEL && (err = anvil_coll_prepare_routes(coll))))
		return err;
	/* Collectives share the control block, so one on another stream waits for the one before. */
	if (!captured && coll->last.word && (coll->last_stream != stream || stream == ANVIL_STREAM_PER_THREAD) &&
	    (err = coll->streams->operate(device, stream, &coll->last, 1)))
		return err;
	return path == PATH_STREAMS ? anvil_coll_stream(coll, &plan, stream, captured)
				    : anvil_coll_launch(coll, &plan, stream, captured, path == PATH_ROUTED_KERNEL);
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
	const struct anvil_coll_call call = {.collective = ANVIL_ALL_TO_ALL_V,
					     .send = send,
					     .recv = recv,
					     .send_counts = send_counts,
					     .send_offsets = send_offsets,
					     .recv_counts = recv_counts,
					     .recv_offsets = recv_offsets,
					     .peer_offsets = peer_offsets,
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
	if (!comm || !out)
		return anvil_fail(-EINVAL, "anvil_stream_create: the %s is null", comm ? "output" : "communicator");
	return comm->state.device->platform->kernels->stream_create(comm->state.device, out);
}

int anvil_stream_synchronize(struct anvil_comm *comm, void *stream)
{
	if (!comm)
		return anvil_fail(-EINVAL, "anvil_stream_synchronize: the communicator is null");
	int err = comm->state.device->platform->kernels->stream_wait(comm->state.device, stream);
	return err ? err : anvil_comm_error(comm);
}

void anvil_stream_destroy(struct anvil_comm *comm, void *stream)
{
	if (comm && stream)
		comm->state.device->platform->kernels->stream_destroy(comm->state.device, stream);
}
