/*
 * Times dispatch and combine beside the same exchange by NCCL's grouped send and receive.
 * usage: moe-bench [RANKS [TOKENS...]]
 *
 * Ranks are threads, on as many GPUs as there are. Rounds run back to back, without the experts, and take turns among
 * several routings. A round's time is the slowest rank's, between events on its stream. Each method first passes the
 * reference check with the experts, and the outputs of its last timed rounds are checked too.
 */
#include <algorithm>
#include <string>
#include <vector>

#include "baseline.cuh"
#include "model.h"
#include "setup.h"
#include "tools/nccl-job/own_queue.h"

constexpr uint32_t hidden = 7168, experts = 256;
constexpr int routings = 4, warm_up_rounds = 8;

enum method {
	ANVIL,
	NCCL,
	NCCL_COUNTS_KNOWN,
	METHODS
};
static const char *const method_names[METHODS] = {"gin-anvil", "NCCL", "NCCL, counts known"};

struct bench {
	job_rank *self;
	anvil_comm *comm;
	moe_queue queue;
	moe_model models[routings];
	baseline nccl;
	baseline_counts *counts; /* pinned; per routing */
};

/* Without the experts, a token comes back once from each rank that it went to. */
MOE_KERNEL(check_echo, moe_model, model)
{
	const moe_exchange *x = &model.batch.exchange;
	MOE_BLOCKS_SHARE (token, model.batch.tokens) {
		uint32_t key = moe_token_key(&model, token);
		moe_route route = moe_route_of(&model, key);
		uint64_t ranks = 0;
		for (int32_t expert : route.expert)
			ranks |= 1ULL << expert / x->experts_per_rank;
		MOE_THREADS_SHARE (column, hidden / MOE_PACK) {
			moe_pack out = model.batch.out[(uint64_t)token * (hidden / MOE_PACK) + column];
			for (int i = 0; i < MOE_PACK; i++)
				if (moe_element(out, i) != __popcll(ranks) * moe_noise(key, column, i))
					moe_fetch_increment(model.wrong);
		}
	}
}

/* The experts look for their counts where moe_dispatch leaves them. */
__global__ void note_arrivals(moe_exchange x, const baseline_counts *counts)
{
	((moe_arrival *)(x.memory + x.arrivals_at))[threadIdx.x].rows = counts->received[threadIdx.x];
}

static void run_round(const bench &b, method method, int routing, bool with_experts)
{
	const moe_batch &batch = b.models[routing].batch;
	baseline_counts *counts = &b.counts[routing];
	if (method == ANVIL)
		MOE_LAUNCH(moe_dispatch, b.queue, batch);
	else
		baseline_dispatch(b.nccl, b.queue, batch, counts, method == NCCL_COUNTS_KNOWN);
	if (with_experts && method != ANVIL)
		note_arrivals<<<1, b.self->nranks, 0, b.self->stream>>>(batch.exchange, counts);
	if (with_experts)
		MOE_LAUNCH(moe_run_experts, b.queue, batch.exchange);
	if (method == ANVIL)
		MOE_LAUNCH(moe_combine, b.queue, batch);
	else
		baseline_combine(b.nccl, b.queue, batch, counts);
}

static void settle(const bench &b, method method)
{
	uint32_t wrong;
	JOB_CUDA(cudaStreamSynchronize(b.self->stream));
	job_barrier(b.self);
	moe_check(anvil_comm_error(b.comm));
	moe_check(anvil_mem_copy(b.comm, &wrong, b.models[0].wrong, sizeof(wrong)));
	if (wrong)
		job_fail("%s: rank %d has wrong output", method_names[method], b.self->rank);
	job_barrier(b.self);
}

static void check_with_experts(const bench &b, method method)
{
	for (int routing = 0; routing < routings; routing++) {
		run_round(b, method, routing, true);
		MOE_LAUNCH(moe_check_output, b.queue, b.models[routing]);
	}
	settle(b, method);
}

/* Sorted, in microseconds. */
static std::vector<float> time_rounds(const bench &b, method method, int rounds)
{
	job_rank *self = b.self;
	std::vector<cudaEvent_t> ends(warm_up_rounds + rounds);
	for (cudaEvent_t &end : ends)
		JOB_CUDA(cudaEventCreate(&end));
	job_barrier(self);
	for (size_t round = 0; round < ends.size(); round++) {
		run_round(b, method, round % routings, false);
		JOB_CUDA(cudaEventRecord(ends[round], self->stream));
	}
	settle(b, method);
	for (const moe_model &model : b.models)
		MOE_LAUNCH(check_echo, b.queue, model);
	settle(b, method);

	std::vector<float> times(rounds), all(rounds * self->nranks);
	for (int round = 0; round < rounds; round++)
		JOB_CUDA(cudaEventElapsedTime(&times[round], ends[warm_up_rounds + round - 1],
					      ends[warm_up_rounds + round]));
	for (cudaEvent_t end : ends)
		JOB_CUDA(cudaEventDestroy(end));
	job_allgather(self, times.data(), all.data(), rounds * sizeof(float));
	for (size_t i = 0; i < all.size(); i++)
		times[i % rounds] = std::max(times[i % rounds], 1000 * all[i]);
	std::sort(times.begin(), times.end());
	return times;
}

static bench open_bench(job_rank *self, uint32_t tokens)
{
	bench b = {self, nullptr, moe_take_device(self->rank, self->nranks)};
	anvil_comm_config config = {sizeof(config), self->rank, self->nranks, job_allgather, self, MOE_PLATFORM};
	moe_check(anvil_comm_create(&config, &b.comm));
	moe_exchange x = moe_exchange_create(b.comm, self->nranks, {hidden, experts, tokens});
	b.nccl = {self, (baseline_counts *)moe_alloc(b.comm, sizeof(baseline_counts))};
	JOB_NCCL(ncclCommRegister(self->comm, x.memory, x.arrivals_at, &b.nccl.registration));
	x.sent = b.nccl.counts->sent;
	auto *wrong = (uint32_t *)moe_alloc(b.comm, sizeof(uint32_t));
	for (uint32_t routing = 0; routing < routings; routing++)
		b.models[routing] = {moe_batch_create(b.comm, x), routing, 0, experts, wrong};
	JOB_CUDA(cudaMallocHost(&b.counts, routings * sizeof(*b.counts)));

	b.queue.stream = self->stream;
	for (const moe_model &model : b.models)
		MOE_LAUNCH(moe_make_batch, b.queue, model);
	return b;
}

static void measure(job_rank *self, uint32_t tokens)
{
	job_step(self, "set-up", 30);
	bench b = open_bench(self, tokens);
	int rounds = std::clamp<int>(128000 / tokens, 100, 1000);
	float ours = 0;
	for (method method : {ANVIL, NCCL, NCCL_COUNTS_KNOWN}) {
		job_step(self, method_names[method], 30);
		job_own_queue(self);
		b.queue.stream = self->stream;
		check_with_experts(b, method);
		std::vector<float> times = time_rounds(b, method, rounds);
		float median = times[rounds / 2];
		ours = method == ANVIL ? median : ours;
		if (!self->rank)
			printf("%6u  %-18s %6d %9.1f %9.1f %7.2fx\n", tokens, method_names[method], rounds, median,
			       times[(rounds * 99 + 99) / 100 - 1], median / ours);
		fflush(stdout);
	}
	job_step(self, "teardown", 30);
	JOB_NCCL(ncclCommDeregister(self->comm, b.nccl.registration));
	job_barrier(self);
	JOB_CUDA(cudaFreeHost(b.counts));
	anvil_comm_destroy(b.comm);
	job_barrier(self);
}

static void run_rank(job_rank *self)
{
	cudaDeviceProp gpu;
	JOB_CUDA(cudaGetDeviceProperties(&gpu, self->device));
	if (!self->rank)
		printf("%d ranks, %s, NCCL %d.%d.%d; hidden size %u, top %d of %u; microseconds for dispatch and combine\n"
		       "%6s  %-18s %6s %9s %9s %8s\n",
		       self->nranks, gpu.name, NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH, hidden, MOE_TOP_K, experts, "tokens",
		       "method", "rounds", "median", "99th", "ratio");
	for (int tokens : *(const std::vector<int> *)self->arg)
		measure(self, tokens);
}

int main(int argc, char **argv)
{
	std::vector<int> sizes;
	for (int i = 2; i < argc; i++)
		sizes.push_back(atoi(argv[i]));
	if (sizes.empty())
		sizes = {128, 4096};
	job job = {};
	job.nranks = argc > 1 ? atoi(argv[1]) : 8;
	if (job.nranks < 2 || *std::min_element(sizes.begin(), sizes.end()) < 1) {
		fprintf(stderr, "usage: moe-bench [RANKS [TOKENS...]], with at least 2 ranks and 1 token\n");
		return 2;
	}
	/* NCCL runs as it would without the plugin, with as many blocks as let all ranks fit on one GPU. */
	setenv("NCCL_MAX_CTAS", std::to_string(std::clamp(128 / job.nranks, 1, 64)).c_str(), false);
	job.settings = "NCCL_GIN_PLUGIN=none NCCL_LSA_TEAM_SIZE=";
	job.arg = &sizes;
	return job_run(&job, run_rank);
}
