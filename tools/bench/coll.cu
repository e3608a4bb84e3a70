/*
 * coll-bench: all-gather and all-to-all on each of gin-anvil's paths, beside NCCL's own. Ranks are threads, on as many
 * GPUs as there are. A row's sample is a run of back-to-back calls, from the first call until every rank's stream is
 * idle. The tables by size also time each call, in further runs with an event after it; events cost time.
 */
#include <anvil/coll.h>

#include <cinttypes>
#include <cstdlib>

#include "tools/bench/beside_nccl.cuh"

#define ANVIL(call) ((call) ? job_fail("%s: %s", #call, anvil_last_error()) : (void)0)

constexpr int runs = 3;

struct path {
	const char *compute_units, *threshold, *rings; /* the COLL_ settings; an empty one keeps its default */
};
enum {
	AUTO,
	STREAMS,
	KERNEL,
	RINGS,
	PATHS,
	NCCL_DEFAULT = PATHS,
	NCCL_ZERO_CTA
};
static const path paths[PATHS] = {{"", "", ""}, {"0", "", ""}, {"1", "1g", "0"}, {"1", "0", "1"}};

static const struct column {
	const char *name;
	int library;
	bool graph;
} columns[] = {
	{"NCCL", NCCL_DEFAULT},
	{"default", AUTO},
	{"streams", STREAMS},
	{"kernel", KERNEL},
	{"rings", RINGS},
	{"streams, in a graph", STREAMS, true},
	{"kernel, in a graph", KERNEL, true},
	{"NCCL with no CTAs", NCCL_ZERO_CTA},
};

struct bench {
	job_rank *self;
	anvil_comm *anvil[PATHS];
	ncclComm_t zero_cta;
	uint32_t *send, *recv;
	unsigned *wrong; /* on the device */
	bool gathers;
	size_t words; /* in a block */
};

__device__ static uint32_t word_of(uint32_t salt, int rank, size_t index)
{
	return (uint32_t)index * 2654435761u + salt * 40503u + rank;
}

__global__ static void fill(uint32_t *send, size_t words, uint32_t salt, int rank)
{
	for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x)
		send[i] = word_of(salt, rank, i);
}

__global__ static void check(const uint32_t *recv, size_t words, int nranks, size_t from, uint32_t salt,
			     unsigned *wrong)
{
	for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < words * nranks; i += gridDim.x * blockDim.x)
		if (recv[i] != word_of(salt, (int)(i / words), from + i % words))
			atomicAdd(wrong, 1);
}

static void call(const bench &b, int library)
{
	cudaStream_t stream = b.self->stream;
	if (library < PATHS)
		ANVIL((b.gathers ? anvil_all_gather : anvil_all_to_all)(b.send, b.recv, b.words, ncclUint32,
									b.anvil[library], stream));
	else
		JOB_NCCL((b.gathers ? ncclAllGather : ncclAlltoAll)(b.send, b.recv, b.words, ncclUint32,
								    library == NCCL_DEFAULT ? b.self->comm : b.zero_cta,
								    stream));
}

static cudaGraphExec_t capture(const bench &b, int library)
{
	cudaGraph_t graph;
	cudaGraphExec_t runnable;
	JOB_CUDA(cudaStreamBeginCapture(b.self->stream, cudaStreamCaptureModeThreadLocal));
	call(b, library);
	JOB_CUDA(cudaStreamEndCapture(b.self->stream, &graph));
	JOB_CUDA(cudaGraphInstantiate(&runnable, graph));
	JOB_CUDA(cudaGraphDestroy(graph));
	JOB_CUDA(cudaGraphUpload(runnable, b.self->stream));
	return runnable;
}

static void settle(job_rank *self)
{
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	job_barrier(self);
}

static double time_calls(const bench &b, int library, cudaGraphExec_t graph, int calls)
{
	settle(b.self);
	double span[2] = {job_now()}, spans[JOB_MAX_RANKS][2];
	for (int i = 0; i < calls; i++)
		graph ? JOB_CUDA(cudaGraphLaunch(graph, b.self->stream)) : call(b, library);
	JOB_CUDA(cudaStreamSynchronize(b.self->stream));
	span[1] = job_now();
	job_allgather(b.self, span, spans, sizeof(span));
	for (int rank = 0; rank < b.self->nranks; rank++) {
		span[0] = std::min(span[0], spans[rank][0]);
		span[1] = std::max(span[1], spans[rank][1]);
	}
	return (span[1] - span[0]) * 1e6 / calls;
}

/* A run's first call is not timed, as it waits for the last rank to start. */
static spread time_each_call(const bench &b, int library, int calls)
{
	std::vector<double> times;
	while (times.size() < MIN_SAMPLES)
		time_by_events(b.self, 1, calls - 1, times, [&](int) { call(b, library); });
	return spread_of_slowest(b.self->launched, times.data(), times.size());
}

static uint64_t count_wrong(const bench &b, uint32_t salt)
{
	job_rank *self = b.self;
	unsigned mine;
	JOB_CUDA(cudaMemsetAsync(b.wrong, 0, sizeof(mine), self->stream));
	check<<<128, 512, 0, self->stream>>>(b.recv, b.words, self->nranks, b.gathers ? 0 : self->rank * b.words, salt,
					     b.wrong);
	settle(self);
	JOB_CUDA(cudaMemcpyAsync(&mine, b.wrong, sizeof(mine), cudaMemcpyDeviceToHost, self->stream));
	settle(self);
	return rank_sum(self->launched, mine);
}

/* Microseconds a call. Fills in `tabled`, unless that is null. */
static spread measure(const bench &b, const column &column, figures *tabled)
{
	static thread_local uint32_t salt;
	job_rank *self = b.self;
	size_t traffic = b.words * sizeof(uint32_t) * self->nranks * self->nranks;
	int calls = (int)std::clamp<size_t>((4ull << 30) / traffic, 4, std::max(400 / self->nranks, 4));
	rank_doing(self->launched, "%s", column.name);
	job_own_queue(self);
	cudaGraphExec_t graph = column.graph ? capture(b, column.library) : nullptr;
	time_calls(b, column.library, graph, 2);

	fill<<<128, 512, 0, self->stream>>>(b.send, b.words * self->nranks, ++salt, self->rank);
	double times[runs];
	for (double &time : times)
		time = time_calls(b, column.library, graph, calls);
	spread result = spread_of(times, runs);
	uint64_t wrong = count_wrong(b, salt);
	if (tabled) {
		fill<<<128, 512, 0, self->stream>>>(b.send, b.words * self->nranks, ++salt, self->rank);
		double algbw = b.words * sizeof(uint32_t) * self->nranks / result.median / 1e3;
		*tabled = {result.median, algbw, algbw * (self->nranks - 1) / self->nranks, 0,
			   time_each_call(b, column.library, calls)};
		wrong += count_wrong(b, salt);
	}
	if (column.library < PATHS)
		ANVIL(anvil_comm_error(b.anvil[column.library]));
	if (wrong)
		rank_fail(self->launched, "%" PRIu64 " elements are wrong", wrong);
	if (graph)
		JOB_CUDA(cudaGraphExecDestroy(graph));
	return result;
}

static void measure_sizes(void *state, bool gathers, const size_table &table)
{
	bench &b = *(bench *)state;
	b.gathers = gathers;
	for (uint64_t bytes : ((const request *)b.self->arg)->sizes) {
		b.words = bytes / sizeof(uint32_t);
		/* As in nccl-tests, the size is that of all blocks that a rank receives. */
		size_row by_size = {&table, bytes * b.self->nranks, b.words};
		row row = {table.name, nullptr, "us", bytes, {}, "NCCL", measure(b, columns[0], &by_size.baseline)};
		for (const column *column = columns + 1; column < std::end(columns); column++) {
			std::string title = std::string(table.name) + ": " + column->name;
			row.title = title.c_str();
			row.value = measure(b, *column, column->library == AUTO ? &by_size.ours : nullptr);
			bench_row(b.self->launched, &row);
		}
		bench_size(b.self->launched, &by_size);
	}
}

static const size_table gathering = {"all-gather", "gin-anvil: all-gather", "NCCL", "each call", "uint32"};
static const size_table exchanging = {"all-to-all", "gin-anvil: all-to-all", "NCCL", "each call", "uint32"};

static const bench_case cases[] = {
	{{"all-gather", "anvil_all_gather"}, [](void *state) { measure_sizes(state, true, gathering); }},
	{{"all-to-all", "anvil_all_to_all"}, [](void *state) { measure_sizes(state, false, exchanging); }},
};

static anvil_comm *open_path(job_rank *self, const path &path, void *memory, size_t size)
{
	job_barrier(self);
	if (!self->rank) {
		setenv("NCCL_GIN_ANVIL_COLL_COMPUTE_UNITS", path.compute_units, true);
		setenv("NCCL_GIN_ANVIL_COLL_THRESHOLD", path.threshold, true);
		setenv("NCCL_GIN_ANVIL_COLL_RINGS", path.rings, true);
	}
	job_barrier(self);
	anvil_comm_config config = {sizeof(config), self->rank, self->nranks, job_allgather, self, "cuda"};
	anvil_comm *comm;
	anvil_window *window;
	ANVIL(anvil_comm_create(&config, &comm));
	ANVIL(anvil_window_register(comm, memory, size, 0, &window));
	ANVIL(anvil_coll_init(comm));
	return comm;
}

static ncclComm_t open_zero_cta(job_rank *self)
{
	ncclUniqueId id = {}, ids[JOB_MAX_RANKS];
	if (!self->rank)
		JOB_NCCL(ncclGetUniqueId(&id));
	job_allgather(self, &id, ids, sizeof(id));
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	config.CTAPolicy = NCCL_CTA_POLICY_ZERO;
	ncclComm_t comm;
	JOB_NCCL(ncclCommInitRankConfig(&comm, self->nranks, ids[0], self->rank, &config));
	return comm;
}

static void run_rank(job_rank *self)
{
	const std::vector<uint64_t> &sizes = ((const request *)self->arg)->sizes;
	size_t half = (*std::max_element(sizes.begin(), sizes.end()) * self->nranks + 4095) / 4096 * 4096;
	bench b = {self};
	job_window window = job_window_create(self, 2 * half);
	ncclWindow_t zero_cta_window;
	b.send = (uint32_t *)window.memory;
	b.recv = b.send + half / sizeof(uint32_t);
	b.zero_cta = open_zero_cta(self);
	JOB_NCCL(
		ncclCommWindowRegister(b.zero_cta, window.memory, 2 * half, &zero_cta_window, NCCL_WIN_COLL_SYMMETRIC));
	JOB_CUDA(cudaMalloc(&b.wrong, sizeof(*b.wrong)));
	for (int path = 0; path < PATHS; path++)
		b.anvil[path] = open_path(self, paths[path], window.memory, 2 * half);

	describe_job(self);
	/* The first calls also wake the GPU's clocks and grow the driver's queues. */
	b.words = 1;
	measure(b, {"warming up", STREAMS}, nullptr);
	for (const bench_case &chosen : cases)
		bench_run_case(self->launched, &chosen, &b);

	job_step(self, "teardown", 20);
	for (anvil_comm *comm : b.anvil)
		anvil_comm_destroy(comm);
	JOB_NCCL(ncclCommWindowDeregister(b.zero_cta, zero_cta_window));
	JOB_NCCL(ncclCommDestroy(b.zero_cta));
	job_barrier(self);
	JOB_CUDA(cudaFree(b.wrong));
	job_window_destroy(self, window);
}

extern const command coll_bench;

static exit_status run(const options *given)
{
	request defaults = {2, {128, 8 << 10, 128 << 10, 1 << 20, 8 << 20, 64 << 20}};
	return run_beside_nccl(coll_bench, given, defaults, sizeof(uint32_t), run_rank);
}

const command coll_bench = {
	nullptr,
	"Time the collectives on each path beside NCCL's. BYTES is what one rank sends to one rank.",
	"[RANKS [BYTES...]]",
	OPTION_ONLY | OPTION_JSON | OPTION_DEADLINE,
	1,
	PARTS(cases),
	run};

int main(int argc, char **argv)
{
	return command_main_alone(&coll_bench, argc, argv);
}
