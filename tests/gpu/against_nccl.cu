/* On a GPU: every collective on every path gives NCCL's bytes and the reference's, eagerly and from graphs. */
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>
#include <vector>

#include "tests/integration/coll/cases.h"
#include "tools/launch/nccl.h"

#define ANVIL(call) ((call) ? job_fail("%s: %s", #call, anvil_last_error()) : (void)0)

constexpr int eager_calls = 40, replays = 1000, kinds = ANVIL_GATHER + 1;
constexpr size_t eager_bytes = 70001, replay_bytes = 1024;

static const struct path {
	const char *name, *compute_units, *threshold, *rings, *force_net;
} paths[] = {{"streams", "0", "0", "0", "0"},
	     {"kernel", "1", "1g", "0", "0"},
	     {"by size", "1", "100", "0", "0"},
	     {"rings", "1", "0", "1", "0"},
	     {"network", "1", "0", "0", "1"}};

struct member {
	job_rank *self;
	const path *route;
	anvil_comm *comm;
	uint8_t *window;
	cudaStream_t stream;
};

__global__ static void dawdle(long long cycles)
{
	for (long long start = clock64(); clock64() - start < cycles;)
		;
}

static void settle(const member &m)
{
	ANVIL(anvil_stream_synchronize(m.comm, m.stream));
	job_barrier(m.self);
}

/* Keeps an image of the window from before and after each case, so that nothing waits between calls. */
struct film {
	const member &m;
	std::vector<coll_case> cases;
	size_t frame;
	uint8_t *before, *after;

	film(const member &member, std::vector<coll_case> all, size_t max_bytes)
	    : m(member), cases(all), frame(case_window_bytes(member.self->nranks, max_bytes))
	{
		std::vector<uint8_t> images(cases.size() * frame);
		for (size_t i = 0; i < cases.size(); i++)
			case_fill(&cases[i], m.self->rank, &images[i * frame], frame);
		ANVIL(anvil_mem_alloc(m.comm, 2 * images.size(), (void **)&before));
		ANVIL(anvil_mem_copy(m.comm, before, images.data(), images.size()));
		after = before + images.size();
	}

	/* Leaves the GPU idle, and returns the images from after. */
	template <typename Call> std::vector<uint8_t> play(Call call)
	{
		uint64_t random = m.self->rank;
		std::vector<uint8_t> images(cases.size() * frame);
		settle(m);
		for (size_t i = 0; i < cases.size(); i++) {
			if (!test_random_below(&random, 8))
				dawdle<<<1, 1, 0, m.stream>>>(test_random_below(&random, 200000));
			JOB_CUDA(cudaMemcpyAsync(m.window, before + i * frame, frame, cudaMemcpyDefault, m.stream));
			call(i);
			JOB_CUDA(cudaMemcpyAsync(after + i * frame, m.window, frame, cudaMemcpyDefault, m.stream));
			/* A rank that fills the driver's queue would keep the other threads from launching. */
			if (i % 50 == 49)
				settle(m);
		}
		settle(m);
		ANVIL(anvil_mem_copy(m.comm, images.data(), after, images.size()));
		return images;
	}

	std::vector<uint8_t> reference() const
	{
		std::vector<uint8_t> images(cases.size() * frame);
		for (size_t i = 0; i < cases.size(); i++)
			case_expect(&cases[i], m.self->rank, &images[i * frame], frame);
		return images;
	}

	void compare(const std::vector<uint8_t> &ours, const std::vector<uint8_t> &theirs, const char *whose) const
	{
		for (size_t at = 0; at < ours.size(); at++)
			if (ours[at] != theirs[at])
				job_fail("%s: rank %d, call %zu (collective %d): byte %zu differs from %s",
					 m.route->name, m.self->rank, at / frame, cases[at / frame].collective,
					 at % frame, whose);
	}
};

static coll_case draw(const member &m, uint64_t seed, size_t max_bytes)
{
	coll_case c = case_from_seed(seed, m.self->nranks, max_bytes);
	c.placed |= *m.route->compute_units == '0';
	return c;
}

static void call_anvil(const member &m, const coll_case &c)
{
	ANVIL(case_call(&c, m.self->rank, m.window, m.comm, m.stream));
}

static void call_nccl(const member &m, const coll_case &c)
{
	int rank = m.self->rank;
	uint8_t *send = m.window + case_send_at(&c, rank), *recv = m.window + case_recv_at(&c, rank);
	ncclDataType_t type = (ncclDataType_t)c.datatype;
	ncclComm_t comm = m.self->comm;
	settle(m);
	JOB_NCCL(ncclGroupStart());
	if (c.collective == ANVIL_ALL_GATHER)
		JOB_NCCL(ncclAllGather(send, recv, c.count, type, comm, m.stream));
	else if (c.collective == ANVIL_ALL_TO_ALL)
		JOB_NCCL(ncclAlltoAll(send, recv, c.count, type, comm, m.stream));
	else if (c.collective == ANVIL_SCATTER)
		JOB_NCCL(ncclScatter(send, recv, c.count, type, c.root, comm, m.stream));
	else if (c.collective == ANVIL_GATHER)
		JOB_NCCL(ncclGather(send, recv, c.count, type, c.root, comm, m.stream));
	for (int peer = 0; c.collective == ANVIL_ALL_TO_ALL_V && peer < c.nranks; peer++) {
		case_block out = case_block_between(&c, rank, peer), in = case_block_between(&c, peer, rank);
		JOB_NCCL(ncclSend(send + out.from * c.element, out.count, type, peer, comm, m.stream));
		JOB_NCCL(ncclRecv(recv + in.to * c.element, in.count, type, peer, comm, m.stream));
	}
	JOB_NCCL(ncclGroupEnd());
}

/* The first call also sets the collectives up, with one rank late. */
static void check_eager_calls(const member &m, std::vector<uint8_t> &nccl_images)
{
	std::vector<coll_case> cases;
	for (int i = 0; i < eager_calls; i++)
		cases.push_back(draw(m, i, eager_bytes));
	film film(m, cases, eager_bytes);
	std::vector<uint8_t> ours = film.play([&](size_t i) {
		if (!i && m.self->rank == 1 && m.route == paths)
			usleep(500000);
		call_anvil(m, cases[i]);
	});
	film.compare(ours, film.reference(), "the reference");
	if (nccl_images.empty())
		nccl_images = film.play([&](size_t i) { call_nccl(m, cases[i]); });
	film.compare(ours, nccl_images, "NCCL's");
}

static void check_graphs(const member &m)
{
	coll_case captured[kinds];
	cudaGraphExec_t graphs[kinds];
	for (int i = 0; i < kinds; i++) {
		captured[i] = draw(m, i, replay_bytes);
		captured[i].count = (replay_bytes >> i) / captured[i].element;
		cudaGraph_t graph;
		JOB_CUDA(cudaStreamBeginCapture(m.stream, cudaStreamCaptureModeThreadLocal));
		call_anvil(m, captured[i]);
		JOB_CUDA(cudaStreamEndCapture(m.stream, &graph));
		JOB_CUDA(cudaGraphInstantiate(&graphs[i], graph));
		JOB_CUDA(cudaGraphUpload(graphs[i], m.stream));
		JOB_CUDA(cudaGraphDestroy(graph));
	}
	std::vector<coll_case> cases;
	std::vector<cudaGraphExec_t> picks;
	uint64_t common = 1;
	for (int i = 0; i < replays; i++) {
		size_t pick = test_random_below(&common, kinds);
		cases.push_back(captured[pick]);
		picks.push_back(graphs[pick]);
		cases.back().seed += pick == ANVIL_ALL_TO_ALL_V ? 0 : i;
		if (!test_random_below(&common, 4)) {
			cases.push_back(draw(m, i, replay_bytes));
			picks.push_back(nullptr);
		}
	}
	film film(m, cases, replay_bytes);
	film.compare(film.play([&](size_t i) {
		picks[i] ? JOB_CUDA(cudaGraphLaunch(picks[i], m.stream)) : call_anvil(m, cases[i]);
	}),
		     film.reference(), "the reference");
	for (cudaGraphExec_t graph : graphs)
		JOB_CUDA(cudaGraphExecDestroy(graph));
}

static member join(job_rank *self, const path &route, const char *timeout)
{
	job_step(self, route.name, 60);
	job_barrier(self);
	if (!self->rank) {
		setenv("NCCL_GIN_ANVIL_COLL_COMPUTE_UNITS", route.compute_units, true);
		setenv("NCCL_GIN_ANVIL_COLL_THRESHOLD", route.threshold, true);
		setenv("NCCL_GIN_ANVIL_COLL_RINGS", route.rings, true);
		setenv("NCCL_GIN_ANVIL_FORCE_NET", route.force_net, true);
		setenv("NCCL_GIN_ANVIL_TIMEOUT", timeout, true);
	}
	job_barrier(self);
	member m = {self, &route, nullptr, nullptr, nullptr};
	anvil_comm_config config = {sizeof(config), self->rank, self->nranks, job_allgather, self, "cuda"};
	size_t size = case_window_bytes(self->nranks, eager_bytes);
	anvil_window *window;
	ANVIL(anvil_comm_create(&config, &m.comm));
	ANVIL(anvil_mem_alloc(m.comm, size, (void **)&m.window));
	ANVIL(anvil_window_register(m.comm, m.window, size, 0, &window));
	job_own_queue(self);
	/* Threads share the null stream, so only a lone rank can use it. */
	m.stream = self->nranks == 1 ? nullptr : self->stream;
	return m;
}

static void leave(const member &m, const char *what)
{
	job_barrier(m.self);
	anvil_comm_destroy(m.comm);
	if (!m.self->rank)
		printf("ok %d ranks, %s: %s\n", m.self->nranks, m.route->name, what);
	fflush(stdout);
}

static void check_absent_rank(job_rank *self, const path &route)
{
	member m = join(self, route, "0.5");
	ANVIL(anvil_coll_init(m.comm));
	if (self->rank != 1) {
		ANVIL(anvil_all_gather(m.window, m.window + 1024, 256, ANVIL_UINT8, m.comm, m.stream));
		if (!anvil_stream_synchronize(m.comm, m.stream) || !strstr(anvil_last_error(), "rank 1 has not joined"))
			job_fail("%s: rank %d did not name the absent rank: %s", route.name, self->rank,
				 anvil_last_error());
	}
	leave(m, "an absent rank is named");
}

static void run_rank(job_rank *self)
{
	const char *only = (const char *)self->arg;
	std::vector<uint8_t> nccl_images;
	for (const path &route : paths) {
		if (only ? strcmp(only, route.name) != 0 : *route.force_net == '1')
			continue;
		member m = join(self, route, "10");
		check_eager_calls(m, nccl_images);
		if (m.stream)
			check_graphs(m);
		leave(m, m.stream ? "eager calls and graphs" : "the null stream");
	}
	for (int i = 0; i < 2 && self->nranks == 3 && !only; i++)
		check_absent_rank(self, paths[i]);
}

/* usage: against-nccl [RANKS [PATH]]; the path "network" needs libfabric, and runs only when it is named. */
int main(int argc, char **argv)
{
	int result = 0;
	for (int nranks : argc > 1 ? std::vector<int>{atoi(argv[1])} : std::vector<int>{1, 2, 3, 8}) {
		job job = {};
		job.nranks = nranks;
		job.settings = "NCCL_GIN_PLUGIN=none NCCL_LSA_TEAM_SIZE=";
		job.arg = argc > 2 ? argv[2] : nullptr;
		if ((result = job_run(&job, run_rank)))
			break;
	}
	return result;
}
