/*
 * ncclGin on gin-anvil, beside hand-written kernels that do the same with the fences that a peer on another GPU needs.
 * It is built with and without the drop-in header. Ranks are threads, in pairs that all run at once; a figure is that
 * of the slowest pair, and the median of five runs. All data is checked.
 */
#include <getopt.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "kernels.cuh"
#include "tools/nccl-job/job.h"

static const char usage[] = "usage: gin-bench [--ranks EVEN] [--hosted]\n";

constexpr int runs = 5;
constexpr int queue_depth = 1024;

struct bench {
	job_rank *self;
	bool hosted;
	pair_view view;
	ncclDevComm comm;
};

static void settle(bench &b)
{
	JOB_CUDA(cudaGetLastError());
	JOB_CUDA(cudaStreamSynchronize(b.self->stream));
	job_barrier(b.self);
}

static void open_contexts(bench &b, int contexts)
{
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
	needs.ginContextCount = contexts;
	needs.ginSignalCount = 1;
	needs.ginQueueDepth = queue_depth;
	JOB_NCCL(ncclDevCommCreate(b.self->comm, &needs, &b.comm));
	job_barrier(b.self);
}

static void close_contexts(bench &b)
{
	JOB_NCCL(ncclDevCommDestroy(b.self->comm, &b.comm));
	job_barrier(b.self);
}

/* Microseconds. `launch` moves the first `words` of the source to the partner: from both ranks, or the even one. */
template <typename Launch>
static double measure(bench &b, const char *name, size_t words, bool both_ways, Launch launch)
{
	job_step(b.self, name, 10);
	double times[runs];
	for (double &time : times) {
		b.view.seed++;
		*b.view.outcome = {};
		prepare<<<64, 256, 0, b.self->stream>>>(b.view, b.comm, words);
		settle(b);
		launch();
		settle(b);
		if (both_ways || b.view.rank % 2)
			verify<<<64, 256, 0, b.self->stream>>>(b.view, words);
		settle(b);
		if (b.view.outcome->wrong)
			job_fail("%s: rank %d has wrong data", name, b.view.rank);
		uint64_t all[JOB_MAX_RANKS];
		job_allgather(b.self, &b.view.outcome->nanoseconds, all, sizeof(*all));
		time = 1e-3 * (double)*std::max_element(all, all + b.self->nranks);
	}
	std::sort(times, times + runs);
	return times[runs / 2];
}

static void print(const bench &b, const char *name, double figure, const char *unit, const char *other, double baseline)
{
	if (b.view.rank == 0)
		printf("%-34s %8.2f %-4s  %-20s %8.2f  ratio %.2f\n", name, figure, unit, other, baseline,
		       figure / baseline);
	fflush(stdout);
}

template <typename Way> static double round_trip(bench &b, int context)
{
	int rounds = b.hosted ? 200 : 2000;
	return measure(b, "round trip", warm_rounds + rounds, true,
		       [&] { ping_pong<Way><<<1, 1, 0, b.self->stream>>>(b.view, b.comm, context, rounds); }) /
	       rounds;
}

template <typename Way> static double put_rate(bench &b, int contexts)
{
	constexpr int threads = 512;
	int each = b.hosted ? 16 / contexts : 256 / contexts;
	size_t puts = (size_t)contexts * threads * each;
	return (double)puts / measure(b, "put rate", puts, true, [&] {
		       flood<Way><<<contexts, threads, 0, b.self->stream>>>(b.view, b.comm, each);
	       });
}

/* GB/s, summed over the pairs, which on one GPU share the pump and the memory. */
template <typename Way> static double bandwidth(bench &b, int blocks, int threads)
{
	constexpr int repeats = 8;
	double time = measure(b, "bandwidth", window_bytes / 8, false,
			      [&] { stream<Way><<<blocks, threads, 0, b.self->stream>>>(b.view, b.comm, repeats); });
	return 1e-3 * window_bytes * repeats * (b.self->nranks / 2) / time;
}

static double free_mebibytes(bench &b)
{
	size_t left, total;
	JOB_CUDA(cudaMemGetInfo(&left, &total));
	job_barrier(b.self);
	return (double)left / (1 << 20);
}

static void many_contexts(bench &b, double with_one)
{
	constexpr int contexts = 129;
	int devices;
	JOB_CUDA(cudaGetDeviceCount(&devices));
	job_step(b.self, "129 contexts", 20);
	double before = free_mebibytes(b);
	open_contexts(b, contexts);
	double each = (before - free_mebibytes(b)) / ((b.self->nranks + devices - 1) / devices);
	print(b, "round trip, 1 of 129 contexts", round_trip<by_gin>(b, contexts - 1), "us", "with one context",
	      with_one);
	print(b, "GPU memory per rank, 129 contexts", each, "MiB", "their descriptors",
	      (double)contexts * b.self->nranks * queue_depth * 128 / (1 << 20));
	close_contexts(b);
}

static void run_rank(job_rank *self)
{
	bench b = {self, *(bool *)self->arg};
	job_window src = job_window_create(self, window_bytes), dst = job_window_create(self, window_bytes);
	job_window cell = job_window_create(self, 4096);
	void *mine[] = {dst.memory, cell.memory}, *all[JOB_MAX_RANKS][2];
	job_allgather(self, mine, all, sizeof(mine));
	int partner = self->rank ^ 1;
	b.view = {src.window,
		  dst.window,
		  (uint64_t *)src.memory,
		  (uint64_t *)dst.memory,
		  (uint64_t *)cell.memory,
		  (uint64_t *)all[partner][0],
		  (uint64_t *)all[partner][1],
		  self->rank};
	JOB_CUDA(cudaMallocHost(&b.view.outcome, sizeof(*b.view.outcome)));

	open_contexts(b, 1);
	double trip = round_trip<by_gin>(b, 0);
	print(b, "round trip, 8 B put with signal", trip, "us", "hand-written", round_trip<by_hand>(b, 0));
	double rate = put_rate<by_gin>(b, 1);
	print(b, "8 B puts per rank, 1 context", rate, "M/s", "hand-written", put_rate<by_hand>(b, 1));
	double speed = bandwidth<by_gin>(b, 1, 1);
	print(b, "64 MiB puts, all pairs", speed, "GB/s", "8 blocks of stores",
	      bandwidth<by_hand>(b, std::max(8 / (self->nranks / 2), 1), 1024));
	close_contexts(b);

	open_contexts(b, 4);
	rate = put_rate<by_gin>(b, 4);
	print(b, "8 B puts per rank, 4 contexts", rate, "M/s", "hand-written", put_rate<by_hand>(b, 4));
	close_contexts(b);
	if (!b.hosted)
		many_contexts(b, trip);

	JOB_CUDA(cudaFreeHost(b.view.outcome));
	for (job_window window : {src, dst, cell})
		job_window_destroy(self, window);
}

int main(int argc, char **argv)
{
	static const option options[] = {
		{"ranks", required_argument, nullptr, 'n'}, {"hosted", no_argument, nullptr, 'o'}, {}};
	bool hosted = false;
	job job = {2, false, nullptr, nullptr, &hosted};
	for (int letter; (letter = getopt_long(argc, argv, "", options, nullptr)) != -1;) {
		job.nranks = letter == 'n' ? atoi(optarg) : job.nranks;
		hosted |= letter == 'o';
		if (letter == '?')
			return fputs(usage, stderr), 2;
	}
	if (optind < argc || job.nranks % 2)
		return fputs(usage, stderr), 2;
	job.settings = hosted ? "NCCL_GIN_TYPE=2 NCCL_RMA_PLUGIN=anvil" : nullptr;
#ifdef ANVIL_NCCL_GIN
	const char *build = "rebuilt with the header";
#else
	const char *build = "unchanged";
#endif
	printf("NCCL %d.%d.%d, %s mode, %s, %d ranks\n", NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH,
	       hosted ? "hosted" : "native", build, job.nranks);
	return job_run(&job, run_rank);
}
