/*
 * `gin-anvil status` and the automatic report, while a kernel of rank 0 spins and its host is stuck in the driver.
 * Rank 1, another process, asks, checks the answer, and only then sends the signal that ends the wait.
 * usage: test-status GIN-ANVIL
 */
#include <anvil/nccl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "tools/launch/nccl.h"

constexpr size_t put_bytes = 256 << 10;
constexpr int lanes = 32, late_lane = 21, contexts = 2;
constexpr double timeout = 12;

#ifdef ANVIL_NCCL_GIN_H
constexpr bool has_header = true;
#else
constexpr bool has_header = false;
#endif

struct board {
	const char *tool;
	char log[32];
	int pid;
	std::atomic<bool> inside;
};

struct scene {
	ncclDevComm comm;
	ncclWindow_t window;
};

/* Signal 0 gets 2 of the 3 that every thread then waits for. Two such blocks fill an SM. */
static __global__ void __launch_bounds__(1024, 2) library_kernel(scene s)
{
	const anvil_dev_context *context = anvil_nccl_context(s.comm, 1);
	if (!blockIdx.x && !threadIdx.x) {
		anvil_nccl_place at = anvil_nccl_window(s.comm, 1, s.window, 0);
		anvil_dev_put(context, ANVIL_THREAD, 0, at.window, at.offset + put_bytes, at.window, at.offset,
			      put_bytes, anvil_signal_add(0, 2));
	}
	anvil_dev_signal_wait(context, ANVIL_THREAD, 0, 3);
}

static __global__ void nccl_kernel(scene s)
{
	ncclGin gin(s.comm, 1);
	gin.put(ncclTeamWorld(s.comm), 0, s.window, put_bytes, s.window, 0, put_bytes, ncclGin_SignalAdd{0, 2});
	gin.waitSignal(ncclCoopThread(), 0, 3);
}

/* More lanes wait than a context has records, and those that are done stay with their warp. */
static __global__ void lanes_kernel(scene s)
{
	anvil_dev_signal_wait(anvil_nccl_context(s.comm, 1), ANVIL_THREAD, threadIdx.x, 1);
}

static __global__ void signal_kernel(scene s, uint32_t which)
{
	if (which >> threadIdx.x & 1)
		anvil_dev_signal(anvil_nccl_context(s.comm, 1), ANVIL_THREAD, 0, anvil_signal_inc(threadIdx.x));
}

/* Its first launch loads it, and makes the driver grow every thread's stack, which waits for running kernels. */
static __global__ void never_used_kernel(int *word)
{
	volatile int stack[1024];
	stack[*word & 1023] = 1;
	*word = stack[word[1] & 1023];
}

static std::string output_of(const std::string &command)
{
	FILE *pipe = popen((command + " 2>&1").c_str(), "r");
	if (!pipe)
		job_fail("cannot run %s", command.c_str());
	std::string text;
	for (int next; (next = fgetc(pipe)) != EOF;)
		text += (char)next;
	if (pclose(pipe))
		job_fail("`%s` failed: %s", command.c_str(), text.c_str());
	return text;
}

static std::string await_output(const std::string &command, const char *part)
{
	for (double since = job_now();; usleep(100000)) {
		std::string text = output_of(command);
		if (text.find(part) != std::string::npos)
			return text;
		if (job_now() - since > timeout)
			job_fail("`%s` does not show \"%s\":\n%s", command.c_str(), part, text.c_str());
	}
}

static void send_signals(job_rank *self, const scene &s, uint32_t which)
{
	signal_kernel<<<1, lanes, 0, self->stream>>>(s, which);
	JOB_CUDA(cudaStreamSynchronize(self->stream));
}

enum kind {
	FREE,
	SYNCHRONIZE,
	LAZY_LOAD,
	NCCL_CALLS,
	LANES,
	KINDS
};
static const char *const names[KINDS] = {"cudaFree, GPU full", "cudaDeviceSynchronize", "lazy loading", "NCCL's calls",
					 "a signal for each lane"};

static void get_stuck(job_rank *self, const scene &s, kind how)
{
	board *shared = (board *)self->arg;
	int sms;
	void *memory;
	JOB_CUDA(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, self->device));
	JOB_CUDA(cudaMalloc(&memory, 64 << 20));
	if (how == LANES)
		lanes_kernel<<<1, lanes, 0, self->stream>>>(s);
	else if (how == NCCL_CALLS)
		nccl_kernel<<<1, 1, 0, self->stream>>>(s);
	else
		library_kernel<<<how == FREE ? 2 * sms : 1, 1024, 0, self->stream>>>(s);
	JOB_CUDA(cudaGetLastError());
	shared->inside = true;
	job_barrier(self);
	if (how == LAZY_LOAD)
		never_used_kernel<<<1, 1, 0, self->stream>>>((int *)memory);
	else if (how == SYNCHRONIZE)
		JOB_CUDA(cudaDeviceSynchronize());
	else
		JOB_CUDA(cudaFree(memory));
	shared->inside = false;
	JOB_CUDA(cudaStreamSynchronize(self->stream));
	if (how == LAZY_LOAD || how == SYNCHRONIZE)
		JOB_CUDA(cudaFree(memory));
}

static void look_and_release(job_rank *self, const scene &s, kind how)
{
	board *shared = (board *)self->arg;
	std::string status = std::string("'") + shared->tool + "' status " + std::to_string(shared->pid), report;
	const char *awaited = "context 1 waits for signal 0 to reach 3; it is 2";
	job_barrier(self);
	usleep(100000);
	if (how == LANES) {
		await_output(status, "context 1 may wait for more");
		send_signals(self, s, ~(1u << late_lane));
		report = await_output(status, "context 1 waits for signal 21 to reach 1; it is 0");
	} else {
		report = await_output(status, how != NCCL_CALLS || has_header ? awaited : "context 1: signal 0 is 2");
		await_output(status, how == NCCL_CALLS ? "queue pair to rank 0, context 1: 2 posted, 2 complete"
						       : "copy ring to rank 0, channel 0:");
	}
	if (how == FREE)
		await_output(std::string("cat ") + shared->log + "/" + std::to_string(shared->pid), awaited);
	double asked = job_now();
	output_of(status);
	double took = job_now() - asked;
	if (!shared->inside)
		job_fail("%s: the driver did not block, so this shows nothing", names[how]);
	send_signals(self, s, how == LANES ? 1u << late_lane : 1);
	job_barrier(self);
	await_output(status, "no wait is recorded");
	printf("%sok %s: answered in %.0f ms\n", getenv("SHOW_REPORTS") ? report.c_str() : "", names[how], took * 1e3);
	fflush(stdout);
}

static void run_rank(job_rank *self)
{
	board *shared = (board *)self->arg;
	if (!self->rank)
		shared->pid = getpid();
	job_window window = job_window_create(self, 2 * put_bytes);
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
	needs.ginContextCount = contexts;
	needs.ginSignalCount = lanes;
	for (int how = 0; how < KINDS; how++) {
		job_step(self, names[how], 3 * timeout);
		scene s = {{}, window.window};
		JOB_NCCL(ncclDevCommCreate(self->comm, &needs, &s.comm));
		if (self->rank) {
			look_and_release(self, s, (kind)how);
		} else {
			get_stuck(self, s, (kind)how);
			job_barrier(self);
		}
		job_barrier(self);
		JOB_NCCL(ncclDevCommDestroy(self->comm, &s.comm));
	}
	job_window_destroy(self, window);
}

int main(int argc, char **argv)
{
	if (argc != 2) {
		fprintf(stderr, "usage: %s GIN-ANVIL\n", argv[0]);
		return 2;
	}
	board *shared = (board *)job_shared(sizeof(board));
	shared->tool = argv[1];
	snprintf(shared->log, sizeof(shared->log), "/tmp/gin-anvil-status-XXXXXX");
	if (!mkdtemp(shared->log)) {
		perror(shared->log);
		return 1;
	}
	std::string settings =
		std::string("CUDA_MODULE_LOADING=LAZY NCCL_GIN_ANVIL_TIMEOUT=3 NCCL_DEBUG=WARN NCCL_DEBUG_FILE=") +
		shared->log + "/%p";
	job job = {};
	job.nranks = 2;
	job.processes = true;
	job.settings = settings.c_str();
	job.arg = shared;
	int result = job_run(&job, run_rank);
	std::string logs = std::string(shared->log) + "/*";
	bool show = result == 1 || getenv("SHOW_REPORTS");
	return system(((show ? "cat " + logs + "; " : "") + "rm -r " + shared->log).c_str()) ? 1 : result;
}
