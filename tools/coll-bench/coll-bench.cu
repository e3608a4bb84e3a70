/*
 * Times all-gather and all-to-all on each of gin-anvil's paths, beside NCCL's own, with every result checked.
 * usage: coll-bench [RANKS [BYTES...]]
 *
 * Ranks are threads, on as many GPUs as there are. BYTES is what one rank sends to one rank. A figure is the median of
 * three runs of back-to-back calls, from the first call until every rank's stream is idle, in microseconds per call.
 * Then come the default path and NCCL's in the columns of nccl-tests. Their median and 99th percentile are those of the
 * slowest rank, in further runs with an event after each call; events cost time, so these may exceed the mean.
 */
#include <anvil/coll.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#include "tools/gin-anvil/figures.h"
#include "tools/nccl-job/own_queue.h"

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
	{"default", AUTO, false},      {"streams", STREAMS, false},	    {"kernel", KERNEL, false},
	{"rings", RINGS, false},       {"g:streams", STREAMS, true},	    {"g:kernel", KERNEL, true},
	{"NCCL", NCCL_DEFAULT, false}, {"NCCL-0CTA", NCCL_ZERO_CTA, false},
};

static const char *const collectives[] = {"all-gather", "all-to-all"};

struct table_row {
	size_t bytes; /* of all blocks that a rank receives, as in nccl-tests */
	size_t words; /* of one */
	figures sides[2];
};

static bool is_tabled(const column &column)
{
	return column.library == AUTO || column.library == NCCL_DEFAULT;
}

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
	std::vector<cudaEvent_t> events(calls);
	std::vector<double> times;
	for (cudaEvent_t &event : events)
		JOB_CUDA(cudaEventCreate(&event));
	while (times.size() < MIN_SAMPLES) {
		settle(b.self);
		for (cudaEvent_t event : events) {
			call(b, library);
			JOB_CUDA(cudaEventRecord(event, b.self->stream));
		}
		settle(b.self);
		for (int i = 1; i < calls; i++) {
			float milliseconds;
			JOB_CUDA(cudaEventElapsedTime(&milliseconds, events[i - 1], events[i]));
			times.push_back(milliseconds * 1e3);
		}
	}
	for (cudaEvent_t event : events)
		JOB_CUDA(cudaEventDestroy(event));
	spread slowest = spread_of(times.data(), times.size()), all[JOB_MAX_RANKS];
	job_allgather(b.self, &slowest, all, sizeof(slowest));
	for (int rank = 0; rank < b.self->nranks; rank++) {
		slowest.median = std::max(slowest.median, all[rank].median);
		slowest.p99 = std::max(slowest.p99, all[rank].p99);
	}
	return slowest;
}

static unsigned count_wrong(const bench &b, uint32_t salt)
{
	job_rank *self = b.self;
	unsigned mine, all[JOB_MAX_RANKS];
	JOB_CUDA(cudaMemsetAsync(b.wrong, 0, sizeof(mine), self->stream));
	check<<<128, 512, 0, self->stream>>>(b.recv, b.words, self->nranks, b.gathers ? 0 : self->rank * b.words, salt,
					     b.wrong);
	settle(self);
	JOB_CUDA(cudaMemcpyAsync(&mine, b.wrong, sizeof(mine), cudaMemcpyDeviceToHost, self->stream));
	settle(self);
	job_allgather(self, &mine, all, sizeof(mine));
	return std::accumulate(all, all + self->nranks, 0u);
}

static figures measure(const bench &b, const column &column)
{
	static thread_local uint32_t salt;
	job_rank *self = b.self;
	size_t traffic = b.words * sizeof(uint32_t) * self->nranks * self->nranks;
	int calls = (int)std::clamp<size_t>((4ull << 30) / traffic, 4, std::max(400 / self->nranks, 4));
	job_step(self, column.name, 20);
	job_own_queue(self);
	cudaGraphExec_t graph = column.graph ? capture(b, column.library) : nullptr;
	time_calls(b, column.library, graph, 2);

	fill<<<128, 512, 0, self->stream>>>(b.send, b.words * self->nranks, ++salt, self->rank);
	double times[runs];
	for (double &time : times)
		time = time_calls(b, column.library, graph, calls);
	figures result = {percentile(times, runs, 50)};
	result.algbw = b.words * sizeof(uint32_t) * self->nranks / result.time / 1e3;
	result.busbw = result.algbw * (self->nranks - 1) / self->nranks;
	result.wrong = count_wrong(b, salt);
	if (is_tabled(column)) {
		fill<<<128, 512, 0, self->stream>>>(b.send, b.words * self->nranks, ++salt, self->rank);
		result.spread = time_each_call(b, column.library, calls);
		result.wrong += count_wrong(b, salt);
	}
	if (column.library < PATHS)
		ANVIL(anvil_comm_error(b.anvil[column.library]));
	if (result.wrong && !self->rank)
		fprintf(stderr, "\n%s: %" PRIu64 " elements are wrong\n", column.name, result.wrong);
	if (graph)
		JOB_CUDA(cudaGraphExecDestroy(graph));
	return result;
}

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

template <typename... Values> static void print(job_rank *self, const char *format, Values... values)
{
	if (!self->rank) {
		printf(format, values...);
		fflush(stdout);
	}
}

static void print_table(const char *collective, const std::vector<table_row> &rows)
{
	printf("\n# %s\n", collective);
	print_figures_header("gin-anvil", "NCCL", "       each call");
	for (const table_row &row : rows)
		print_figures(row.bytes, row.words, "uint32", row.sides);
}

static void run_rank(job_rank *self)
{
	const std::vector<size_t> &sizes = *(const std::vector<size_t> *)self->arg;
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

	cudaDeviceProp gpu;
	JOB_CUDA(cudaGetDeviceProperties(&gpu, self->device));
	print(self, "%d ranks, %s, NCCL %d.%d.%d; microseconds per call; g: is a graph of one call\n%-10s %9s",
	      self->nranks, gpu.name, NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH, "", "bytes");
	for (const column &column : columns)
		print(self, " %9s", column.name);
	/* The first calls also wake the GPU's clocks and grow the driver's queues. */
	b.words = 1;
	uint64_t wrong = measure(b, columns[STREAMS]).wrong;
	std::vector<table_row> tables[2];
	for (size_t bytes : sizes) {
		for (int collective = 0; collective < 2; collective++) {
			b.gathers = !collective;
			b.words = bytes / sizeof(uint32_t);
			table_row row = {bytes * self->nranks, b.words};
			print(self, "\n%-10s %9zu", collectives[collective], bytes);
			for (const column &column : columns) {
				figures result = measure(b, column);
				print(self, " %9.1f", result.time);
				wrong += result.wrong;
				if (is_tabled(column))
					row.sides[column.library == NCCL_DEFAULT] = result;
			}
			tables[collective].push_back(row);
		}
	}
	if (!self->rank) {
		printf("\n");
		for (int collective = 0; collective < 2; collective++)
			print_table(collectives[collective], tables[collective]);
		fflush(stdout);
		if (wrong)
			job_fail("some data was wrong");
	}

	job_step(self, "teardown", 20);
	for (anvil_comm *comm : b.anvil)
		anvil_comm_destroy(comm);
	JOB_NCCL(ncclCommWindowDeregister(b.zero_cta, zero_cta_window));
	JOB_NCCL(ncclCommDestroy(b.zero_cta));
	job_barrier(self);
	JOB_CUDA(cudaFree(b.wrong));
	job_window_destroy(self, window);
}

int main(int argc, char **argv)
{
	std::vector<size_t> sizes;
	for (int i = 2; i < argc; i++)
		sizes.push_back(strtoull(argv[i], nullptr, 0));
	if (sizes.empty())
		sizes = {128, 8 << 10, 128 << 10, 1 << 20, 8 << 20, 64 << 20};
	job job = {};
	job.nranks = argc > 1 ? atoi(argv[1]) : 2;
	if (job.nranks < 1 ||
	    std::any_of(sizes.begin(), sizes.end(), [](size_t bytes) { return !bytes || bytes % 4; })) {
		fprintf(stderr, "usage: coll-bench [RANKS [BYTES...]], where BYTES is a multiple of 4\n");
		return 2;
	}
	/* NCCL runs as it would without the plugin, with as many blocks as let all ranks fit on one GPU. */
	std::string settings = "NCCL_GIN_PLUGIN=none NCCL_LSA_TEAM_SIZE= NCCL_MAX_CTAS=" +
			       std::to_string(std::clamp(128 / job.nranks, 1, 64));
	job.settings = settings.c_str();
	job.arg = &sizes;
	return job_run(&job, run_rank);
}
