/* Runs a list of cases in one job, each on a fresh fixture, and prints a line for each. */
#ifndef ANVIL_TESTS_GPU_CASES_CUH
#define ANVIL_TESTS_GPU_CASES_CUH

#include <algorithm>
#include <cinttypes>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "fixture.cuh"

struct test_case {
	const char *name;
	void (*body)(fixture &f);
};

/* Shared with the ranks. */
struct tally {
	size_t next;
	int passed, failed, skipped;
};

struct plan {
	std::vector<test_case> cases;
	bool hosted, processes;
	tally *count;
	int per_host;
	bool rail_only;
};

static void report(fixture &f, const char *name, double seconds, tally *count)
{
	verdict verdicts[JOB_MAX_RANKS];
	job_allgather(f.self, f.view.outcome, verdicts, sizeof(verdict));
	if (f.view.rank)
		return;
	verdict *end = verdicts + f.view.nranks;
	verdict *first = std::find_if(verdicts, end, [](const verdict &v) { return v.failed; });
	if (first != end)
		printf("FAIL %s: rank %d: %s [%#" PRIx64 "]%s\n", name, (int)(first - verdicts), first->where,
		       first->detail, f.remark);
	else if (f.skipped)
		printf("skip %s: %s\n", name, f.skipped);
	else
		printf("ok   %s %.0f ms%s\n", name, seconds * 1e3, f.remark);
	++(first != end ? count->failed : f.skipped ? count->skipped : count->passed);
	count->next++;
	fflush(stdout);
}

static void run_cases(job_rank *self)
{
	const plan &p = *(plan *)self->arg;
	size_t first = p.count->next;
	job_step(self, "windows", 20);
	job_window src = job_window_create(self, window_bytes), dst = job_window_create(self, window_bytes);
	verdict *outcome;
	JOB_CUDA(cudaMallocHost(&outcome, sizeof(*outcome)));

	for (size_t i = first; i < p.cases.size(); i++) {
		double start = job_now();
		job_step(self, p.cases[i].name, p.processes ? 10 : 5);
		*outcome = {};
		fixture f = {self, p.hosted, p.processes, p.per_host};
		f.view = {{},
			  src.window,
			  dst.window,
			  (uint8_t *)src.memory,
			  (uint8_t *)dst.memory,
			  self->rank,
			  self->nranks,
			  (self->rank + 1) % self->nranks,
			  (self->rank + self->nranks - 1) % self->nranks,
			  (uint32_t)i * 100,
			  outcome};
		ncclDevCommRequirements needs = p.rail_only ? rail_needs() : usual_needs();
		JOB_NCCL(ncclDevCommCreate(self->comm, &needs, &f.view.comm));
		job_barrier(self);
		refill(f, f.view);

		p.cases[i].body(f);

		job_barrier(self);
		JOB_NCCL(ncclDevCommDestroy(self->comm, &f.view.comm));
		report(f, p.cases[i].name, job_now() - start, p.count);
	}
	job_step(self, "deregistration", 10);
	job_window_destroy(self, src);
	job_window_destroy(self, dst);
	JOB_CUDA(cudaFreeHost(outcome));
}

static std::string make_scratch_folder()
{
	std::string folder = std::filesystem::temp_directory_path() / "gin-anvil-XXXXXX";
	if (!mkdtemp(folder.data()))
		job_fail("cannot make a folder for NCCL's logs");
	return folder;
}

#endif
