/* For benchmarks whose baseline is NCCL as it runs without the plugin. */
#ifndef ANVIL_TOOLS_BENCH_BESIDE_NCCL_CUH
#define ANVIL_TOOLS_BENCH_BESIDE_NCCL_CUH

#include <algorithm>
#include <string>
#include <vector>

#include "tools/bench/runner.h"
#include "tools/launch/nccl.h"

/* The operands, [RANKS [SIZE...]], which ranks find in their `arg`. */
struct request {
	uint64_t nranks;
	std::vector<uint64_t> sizes;
	double deadline;
};

static exit_status run_beside_nccl(const command &command, const options *given, request request, uint64_t multiple,
				   void (*body)(job_rank *self))
{
	char *const *word = given->operands;
	if (*word && !command_parse_number(*word++, command.min_ranks, JOB_MAX_RANKS, &request.nranks))
		return command_refuse(&command, "RANKS is from %d to %d", command.min_ranks, JOB_MAX_RANKS);
	if (*word)
		request.sizes.clear();
	for (uint64_t size; *word; word++) {
		if (!command_parse_number(*word, 1, INT32_MAX, &size) || size % multiple)
			return command_refuse(&command, "'%s' is not a multiple of %d below 2^31", *word,
					      (int)multiple);
		request.sizes.push_back(size);
	}
	request.deadline = given->deadline;
	if (given->json)
		divert_log_to_stderr();
	/* As many blocks as let all ranks fit on one GPU. */
	setenv("NCCL_MAX_CTAS", std::to_string(std::clamp<int>(128 / request.nranks, 1, 64)).c_str(), false);
	job job = {(int)request.nranks, false, "NCCL_GIN_PLUGIN=none NCCL_LSA_TEAM_SIZE=", nullptr, &request};
	bench_begin(given);
	return bench_end((exit_status)job_run(&job, body));
}

static void describe_job(job_rank *self)
{
	rank_allow(self->launched, ((const request *)self->arg)->deadline);
	if (self->rank)
		return;
	cudaDeviceProp gpu;
	JOB_CUDA(cudaGetDeviceProperties(&gpu, self->device));
	bench_heading("%d ranks on %s, NCCL %d.%d.%d", self->nranks, gpu.name, NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH);
	if (json *facts = bench_facts()) {
		json_text(facts, "device", gpu.name);
		json_number(facts, "ranks", self->nranks);
	}
}

/* Collective. Makes `untimed` calls, at least one, then `count` whose microseconds on the stream it adds to `times`. */
template <typename Call>
static void time_by_events(job_rank *self, int untimed, int count, std::vector<double> &times, Call call)
{
	std::vector<cudaEvent_t> ends(untimed + count);
	for (cudaEvent_t &end : ends)
		JOB_CUDA(cudaEventCreate(&end));
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	job_barrier(self);
	for (int i = 0; i < untimed + count; i++) {
		call(i);
		JOB_CUDA(cudaEventRecord(ends[i], self->stream));
	}
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	job_barrier(self);
	for (int i = untimed; i < untimed + count; i++) {
		float milliseconds;
		JOB_CUDA(cudaEventElapsedTime(&milliseconds, ends[i - 1], ends[i]));
		times.push_back(1e3 * milliseconds);
	}
	for (cudaEvent_t end : ends)
		JOB_CUDA(cudaEventDestroy(end));
}

#endif
