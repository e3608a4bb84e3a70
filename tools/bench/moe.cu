/*
 * moe-bench: the example's dispatch and combine, beside the same exchange by NCCL's grouped send and receive.
 *
 * Ranks are threads, on as many GPUs as there are. Rounds run back to back, without the experts, and take turns among
 * several routings. A round's time is the slowest rank's, between events on its stream. Each method first passes the
 * reference check with the experts, and the outputs of its last timed rounds are checked too.
 */
#include "examples/moe/model.h"
#include "examples/moe/setup.h"
#include "tools/bench/beside_nccl.cuh"
#include "tools/bench/moe_baseline.cuh"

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
	MOE_BLOCKS_SHARE(token, model.batch.tokens)
	{
		uint32_t key = moe_token_key(&model, token);
		moe_route route = moe_route_of(&model, key);
		uint64_t ranks = 0;
		for (int32_t expert : route.expert)
			ranks |= 1ULL << expert / x->experts_per_rank;
		MOE_THREADS_SHARE(column, hidden / MOE_PACK)
		{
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

/* Microseconds. */
static spread time_rounds(const bench &b, method method, int rounds)
{
	std::vector<double> times;
	time_by_events(b.self, warm_up_rounds, rounds, times,
		       [&](int round) { run_round(b, method, round % routings, false); });
	settle(b, method);
	for (const moe_model &model : b.models)
		MOE_LAUNCH(check_echo, b.queue, model);
	settle(b, method);
	return spread_of_slowest(b.self->launched, times.data(), times.size());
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
	rank_doing(self->launched, "set-up");
	bench b = open_bench(self, tokens);
	int rounds = std::clamp<int>(128000 / tokens, 100, 1000);
	std::string title = "dispatch and combine, " + std::to_string(tokens) + " tokens a rank";
	row row = {"moe", title.c_str(), "us"};
	for (method method : {ANVIL, NCCL, NCCL_COUNTS_KNOWN}) {
		rank_doing(self->launched, "%s", method_names[method]);
		job_own_queue(self);
		b.queue.stream = self->stream;
		check_with_experts(b, method);
		row.baseline_title = method_names[method];
		(method == ANVIL ? row.value : row.baseline) = time_rounds(b, method, rounds);
		if (method != ANVIL)
			bench_row(self->launched, &row);
	}
	rank_doing(self->launched, "teardown");
	JOB_NCCL(ncclCommDeregister(self->comm, b.nccl.registration));
	job_barrier(self);
	JOB_CUDA(cudaFreeHost(b.counts));
	anvil_comm_destroy(b.comm);
	job_barrier(self);
}

static void run_rank(job_rank *self)
{
	describe_job(self);
	if (!self->rank)
		bench_heading("Hidden size %u, top %d of %u", hidden, MOE_TOP_K, experts);
	for (uint64_t tokens : ((const request *)self->arg)->sizes)
		measure(self, (uint32_t)tokens);
}

extern const command moe_bench;

static exit_status run(const options *given)
{
	return run_beside_nccl(moe_bench, given, {8, {128, 4096}}, 1, run_rank);
}

const command moe_bench = {nullptr,
			   "Time the example's dispatch and combine beside NCCL's send and receive.",
			   "[RANKS [TOKENS...]]",
			   OPTION_JSON | OPTION_DEADLINE,
			   2,
			   {},
			   run};

int main(int argc, char **argv)
{
	return command_main_alone(&moe_bench, argc, argv);
}
