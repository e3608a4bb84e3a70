/*
 * gin-bench: stock ncclGin on gin-anvil, warm and as real jobs meet it, beside hand-written kernels with the fences
 * that a peer on another GPU needs. It is built with and without the drop-in header. Ranks are threads, in pairs that
 * all run at once, and a sample is that of the slowest pair.
 */
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "gin_kernels.cuh"
#include "tools/bench/runner.h"
#include "tools/launch/nccl.h"

constexpr size_t mib = 1 << 20, token = 7168, long_put = 64 * mib, window_bytes = long_put + 2 * mib;
constexpr uint64_t microsecond = 1000, millisecond = 1000 * microsecond;
constexpr int queue_depth = 1024;

/* Shared with the caller, who starts a job for each run of cases that have the same settings. */
struct progress {
	struct options options;
	size_t next_case;
};

struct bench {
	job_rank *self;
	const struct options *options;
	pair_view view;
	ncclDevComm comm;
	job_window src, dst, cells;
	int sms, sharers; /* of this rank's GPU; ranks on it */
	int devices;
};

using one_thread = by_gin<a_thread>;

static void settle(bench &b)
{
	JOB_CUDA(cudaGetLastError());
	JOB_CUDA(cudaStreamSynchronize(b.self->stream));
	job_barrier(b.self);
}

static void print(bench &b, const row &row)
{
	bench_row(b.self->launched, &row);
}

static spread slowest(bench &b, std::vector<double> samples)
{
	return spread_of_slowest(b.self->launched, samples.data(), samples.size());
}

/* With no contexts, it has no GIN. Returns milliseconds. */
static double open_contexts(bench &b, int count, ncclDevComm *comm)
{
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
	if (count) {
		needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
		needs.ginContextCount = count;
		needs.ginSignalCount = 1;
		needs.ginQueueDepth = queue_depth;
	}
	double start = job_now();
	JOB_NCCL(ncclDevCommCreate(b.self->comm, &needs, comm));
	job_barrier(b.self);
	return 1e3 * (job_now() - start);
}

static void close_contexts(bench &b, ncclDevComm *comm)
{
	JOB_NCCL(ncclDevCommDestroy(b.self->comm, comm));
	job_barrier(b.self);
}

static void open_windows(bench &b)
{
	b.src = job_window_create(b.self, window_bytes);
	b.dst = job_window_create(b.self, window_bytes);
	b.cells = job_window_create(b.self, 4096);
	void *mine[] = {b.dst.memory, b.cells.memory}, *all[JOB_MAX_RANKS][2];
	job_allgather(b.self, mine, all, sizeof(mine));
	b.view.src_window = b.src.window;
	b.view.dst_window = b.dst.window;
	b.view.src = (char *)b.src.memory;
	b.view.dst = (char *)b.dst.memory;
	b.view.cells = (uint64_t *)b.cells.memory;
	b.view.partner_dst = (char *)all[b.view.rank ^ 1][0];
	b.view.partner_cells = (uint64_t *)all[b.view.rank ^ 1][1];
}

/* `launch` moves `bytes` of the source, from `shift` on, to the start of the destination of each rank that receives. */
template <typename Launch> static void checked(bench &b, size_t bytes, size_t shift, bool receives, Launch launch)
{
	b.view.seed++;
	b.view.result->wrong = 0;
	prepare<<<64, 512, 0, b.self->stream>>>(b.view, b.comm, bytes + shift + lap_shift + 16);
	settle(b);
	launch();
	settle(b);
	verify<<<64, 512, 0, b.self->stream>>>(b.view, receives ? bytes : 0, shift);
	settle(b);
	if (b.view.result->wrong)
		rank_fail(b.self->launched, "wrong data");
}

/* All the shared memory that a block can have, so that it has its SM to itself. */
template <typename Kernel> static int whole_sm(const bench &b, Kernel kernel)
{
	int most;
	cudaFuncAttributes attributes;
	JOB_CUDA(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, b.self->device));
	JOB_CUDA(cudaFuncGetAttributes(&attributes, kernel));
	most -= (int)attributes.sharedSizeBytes;
	JOB_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
	return most;
}

/* The ranks on a GPU share its SMs out. */
static unsigned sms_of(const bench &b, int rank)
{
	int sharers = (b.self->nranks - rank % b.devices + b.devices - 1) / b.devices;
	return b.sms / sharers + (rank / b.devices < b.sms % sharers);
}

/* Microseconds, of each timed trip. `meanwhile` runs on the host right after the launch. */
template <typename Way, bool Small = false, typename Meanwhile = void (*)()>
static spread time_trips(bench &b, trips t, Meanwhile meanwhile = [] {})
{
	auto kernel = ping_pong<Way, Small>;
	unsigned blocks = 1, threads = Way::width, shared = 0;
	if (t.holds_every_sm) {
		blocks = sms_of(b, b.view.rank);
		threads = holding_threads;
		shared = whole_sm(b, kernel);
		t.blocks_of_pair = blocks + sms_of(b, b.view.rank ^ 1);
	}
	rank_allow(b.self->launched, b.options->deadline + 1e-9 * t.gap * t.count);
	int last = t.warm + t.count - 1;
	checked(b, t.to(last) + t.bytes, t.from(last) - t.to(last), true, [&] {
		kernel<<<blocks, threads, shared, b.self->stream>>>(b.view, b.comm, t);
		meanwhile();
	});
	fetch_stamps<<<1, 256, 0, b.self->stream>>>(b.view, t.count);
	settle(b);
	const outcome &result = *b.view.result;
	std::vector<double> times(t.count);
	for (int i = 0; i < t.count && b.view.rank % 2 == 0; i++)
		times[i] = 1e-3 * result.times[i] * result.nanoseconds / result.ticks;
	return slowest(b, times);
}

/* Microseconds, of each burst. */
template <typename Way, bool Small = false> static spread time_bursts(bench &b, burst load)
{
	size_t bytes = load.bytes * (load.one_way ? 1 : load.blocks * load.threads / load.spacing * load.each);
	std::vector<double> times(load.samples);
	for (double &time : times) {
		rank_allow(b.self->launched, b.options->deadline);
		checked(b, bytes, 0, !load.one_way || b.view.rank % 2, [&] {
			flood<Way, Small><<<load.blocks, load.threads, 0, b.self->stream>>>(b.view, b.comm, load);
		});
		time = 1e-3 * *std::max_element(b.view.result->times, b.view.result->times + load.blocks);
	}
	return slowest(b, times);
}

static trips small_trips(const bench &b)
{
	return {.count = b.options->hosted ? 200 : 2000, .warm = 100};
}

static void bench_latency(bench &b)
{
	row row = {"latency",
		   "put+signal, round trip",
		   "us",
		   8,
		   time_trips<one_thread, true>(b, small_trips(b)),
		   "a store and an atomic",
		   time_trips<by_hand<a_thread>, true>(b, small_trips(b))};
	print(b, row);
	time_trips<one_thread>(b, {.bytes = 16 * mib, .count = 2, .warm = 0});
	row.name = "latency-after-queued";
	row.title = "  on a context that has queued before";
	row.value = time_trips<one_thread, true>(b, small_trips(b));
	print(b, row);
}

static void bench_rate(bench &b)
{
	for (int used : {1, 4}) {
		burst load = {.blocks = used, .each = (b.options->hosted ? 16 : 256) / used, .contexts = used};
		load.samples = 9;
		double puts = load.blocks * load.threads * load.each;
		print(b, {used == 1 ? "rate" : "rate-4", used == 1 ? "puts per rank, 1 context" : "  4 contexts", "M/s",
			  8, rate_of(time_bursts<one_thread, true>(b, load), puts), "loads and stores",
			  rate_of(time_bursts<by_hand<a_thread>, true>(b, load), puts)});
	}
}

/* Summed over the pairs, which on one GPU share the pump and the memory. */
static void bench_bandwidth(bench &b)
{
	burst load = {.bytes = long_put, .threads = 1, .each = 8, .one_way = true, .samples = 9};
	double work = 1e-3 * long_put * load.each * (b.self->nranks / 2);
	row row = {"bandwidth", "puts one way, all pairs", "GB/s", long_put,
		   rate_of(time_bursts<one_thread>(b, load), work)};
	load.threads = copy_threads;
	int senders = std::max(b.sharers / 2, 1);
	for (int sms : {8, 8 * b.sharers}) {
		load.blocks = std::clamp(sms / senders, 1, b.sms / b.sharers);
		std::string title = "a bare copy on " + std::to_string(load.blocks * senders) + " SMs a GPU";
		row.baseline_title = title.c_str();
		row.baseline = rate_of(time_bursts<by_hand<the_grid>>(b, load), work);
		print(b, row);
	}
}

static double free_mebibytes(bench &b)
{
	size_t left, total;
	JOB_CUDA(cudaMemGetInfo(&left, &total));
	job_barrier(b.self);
	return (double)left / mib;
}

static void bench_memory(bench &b)
{
	constexpr int many = 129, request_bytes = 64;
	trips t = small_trips(b);
	spread of_few = time_trips<one_thread, true>(b, t);
	ncclDevComm few = b.comm;
	double before = free_mebibytes(b);
	open_contexts(b, many, &b.comm);
	print(b, {"memory", "GPU memory per rank, 129 contexts of 1024", "MiB", 0,
		  one_sample((before - free_mebibytes(b)) / b.sharers), "64 B a request",
		  one_sample((double)many * b.self->nranks * queue_depth * request_bytes / mib)});
	t.context = many - 1;
	print(b, {"latency-129", "  round trip on the last of them", "us", 8, time_trips<one_thread, true>(b, t),
		  "on the first of 16", of_few});
	close_contexts(b, &b.comm);
	b.comm = few;
}

static spread warm_tokens(bench &b)
{
	return time_trips<one_thread>(b, {.bytes = token, .count = 500});
}

static void bench_token(bench &b)
{
	print(b, {"token", "token, round trip", "us", token, warm_tokens(b), "a warp's copy and an atomic",
		  time_trips<by_hand<a_warp>>(b, {.bytes = token, .count = 500})});
}

static void after_idleness(bench &b, const char *name, const char *title, int gap_ms, int count)
{
	spread warm = warm_tokens(b);
	print(b, {name, title, "us", token,
		  time_trips<one_thread>(b, {.bytes = token, .count = count, .gap = gap_ms * millisecond}),
		  "back to back", warm});
}

static void bench_idle(bench &b)
{
	after_idleness(b, "idle-5ms", "  after 5 ms of idleness", 5, 100);
	after_idleness(b, "idle-30ms", "  after 30 ms", 30, 100);
}

static void bench_long_idle(bench &b)
{
	constexpr int gap_ms = 5000, count = 2;
	double percent;
	spread warm = warm_tokens(b);
	/* Waiting for the stream would spin. */
	spread cold = time_trips<one_thread>(b, {.bytes = token, .count = count, .gap = gap_ms * millisecond}, [&] {
		double start = job_now(), cpu_start = process_cpu_seconds();
		usleep(1000 * (count * gap_ms - 50));
		percent = 100 * (process_cpu_seconds() - cpu_start) / (job_now() - start);
	});
	print(b, {"idle-5s", "  after 5 s", "us", token, cold, "back to back", warm});
	print(b, {"idle-cpu", "  the process's CPU time meanwhile", "%", 0, one_sample(percent)});
}

static void from_full_gpu(bench &b, const char *name)
{
	spread on_empty_gpu = warm_tokens(b);
	print(b,
	      {name, "  from kernels that hold every SM", "us", token,
	       time_trips<one_thread>(b, {.bytes = token, .holds_every_sm = true}), "on an empty GPU", on_empty_gpu});
}

static void bench_tokens(bench &b)
{
	constexpr int tokens = 2048;
	burst load = {.bytes = token, .blocks = 16, .spacing = a_warp, .contexts = contexts};
	/* A block may fill an SM, and the pump needs some. */
	while (load.blocks > 1 && load.blocks * b.sharers > b.sms * 3 / 4)
		load.blocks /= 2;
	load.contexts = std::min(load.contexts, load.blocks);
	load.each = tokens / (load.blocks * load.threads / a_warp);
	spread copies = time_bursts<by_hand<a_warp>>(b, load);
	print(b, {"tokens-by-warps", "2048 tokens each way; a warp puts", "us", token,
		  time_bursts<by_gin<a_warp>>(b, load), "warps' copies", copies});
	print(b, {"tokens-by-lanes", "  a lane puts", "us", token, time_bursts<one_thread>(b, load), "warps' copies",
		  copies});
	/* Stock kernels post to a queue pair in turn, which is then what takes the time. */
	load.contexts = std::min(4, load.blocks);
	print(b, {"tokens-4", "  a warp puts; 4 contexts, not 16", "us", token, time_bursts<by_gin<a_warp>>(b, load),
		  "warps' copies", copies});
}

/*
 * The first pair makes one trip, and rank 0 then calls `next`, which returns microseconds. The trip starts late enough
 * that `next` can queue work behind it, and needs no further call of the partner's, so `next` may wait for the device.
 */
template <typename Way, typename Next> static spread after_a_trip(bench &b, Next next)
{
	trips t = {.bytes = token, .count = 1, .warm = 0, .gap = 500 * microsecond};
	std::vector<double> times(MIN_SAMPLES);
	for (double &time : times) {
		rank_allow(b.self->launched, b.options->deadline);
		checked(b, token, 0, b.view.rank < 2, [&] {
			if (b.view.rank < 2)
				ping_pong<Way, false><<<1, Way::width, 0, b.self->stream>>>(b.view, b.comm, t);
			job_barrier(b.self);
			time = b.view.rank ? 0 : next();
		});
	}
	return slowest(b, times);
}

template <typename Next> static void after_a_put(bench &b, const char *name, const char *title, Next next)
{
	spread alone = after_a_trip<by_hand<a_warp>>(b, next);
	print(b, {name, title, "us", 0, after_a_trip<one_thread>(b, next), "after a warp's copy", alone});
}

static void bench_next_kernel(bench &b)
{
	int shared = whole_sm(b, occupy);
	after_a_put(b, "next-kernel", "a 300 us kernel on every SM, after a put", [&] {
		occupy<<<b.sms, a_warp, shared, b.self->stream>>>(b.view, 300 * microsecond);
		JOB_CUDA(cudaGetLastError());
		JOB_CUDA(cudaStreamSynchronize(b.self->stream));
		const outcome &result = *b.view.result;
		return 1e-3 * (*std::max_element(result.times, result.times + b.sms) - result.ended);
	});
}

static void bench_device_wait(bench &b)
{
	after_a_put(b, "device-wait", "cudaDeviceSynchronize, after a put", [&] {
		JOB_CUDA(cudaStreamSynchronize(b.self->stream));
		double start = job_now();
		JOB_CUDA(cudaDeviceSynchronize());
		return 1e6 * (job_now() - start);
	});
}

static void bench_misaligned(bench &b)
{
	trips t = {.bytes = 16 * mib, .lap_bits = 2};
	spread aligned = time_trips<one_thread>(b, t);
	t.shift = 2;
	print(b, {"misaligned", "round trip, source 2 bytes off", "us", t.bytes, time_trips<one_thread>(b, t),
		  "aligned", aligned});
}

static void bench_network_idle(bench &b)
{
	after_idleness(b, "net-idle", "network: token round trip after 200 ms", 200, 10);
}

/* The first of its job, which has opened nothing for it. */
static void bench_start(bench &b)
{
	ncclDevComm without_gin;
	double baseline = open_contexts(b, 0, &without_gin), time = open_contexts(b, contexts, &b.comm);
	print(b, {"start", "ncclDevCommCreate, with no kernel cache", "ms", 0, one_sample(time), "without GIN",
		  one_sample(baseline)});
	open_windows(b);
	spread first = time_trips<one_thread>(b, {.bytes = token, .count = 1, .warm = 0, .gap = microsecond});
	print(b,
	      {"first-trip", "  then the first token round trip", "us", token, first, "back to back", warm_tokens(b)});
	close_contexts(b, &without_gin);
}

#define RUN(call)                           \
	[](void *state) {                   \
		bench &b = *(bench *)state; \
		call;                       \
	}

static const char network[] = "NCCL_GIN_ANVIL_FORCE_NET=1";
/* With CUDA's own defaults, as a rank with a GPU to itself has: those for sharing one make every context dearer. */
static const char no_cache[] = "CUDA_CACHE_DISABLE=1 CUDA_MODULE_LOADING=LAZY CUDA_DEVICE_MAX_CONNECTIONS=8";

static const bench_case cases[] = {
	{{"latency", "round trip of an 8-byte put with a signal, before and after a long put"}, RUN(bench_latency(b))},
	{{"rate", "8-byte puts from full blocks, on 1 and on 4 contexts"}, RUN(bench_rate(b))},
	{{"bandwidth", "puts of 64 MiB"}, RUN(bench_bandwidth(b))},
	{{"token", "round trip of 7168 bytes, back to back"}, RUN(bench_token(b))},
	{{"idle", "the same after 5 and 30 ms without work"}, RUN(bench_idle(b))},
	{{"long-idle", "the same after 5 s, and the CPU time meanwhile; takes 10 s"}, RUN(bench_long_idle(b))},
	{{"full-gpu", "the same from kernels that hold every SM"}, RUN(from_full_gpu(b, "full-gpu"))},
	{{"tokens", "2048 tokens each way from 256 warps, put by warps and by lanes"}, RUN(bench_tokens(b))},
	{{"next-kernel", "a kernel that needs every SM, right after a put"}, RUN(bench_next_kernel(b))},
	{{"device-wait", "cudaDeviceSynchronize right after a put"}, RUN(bench_device_wait(b))},
	{{"misaligned", "round trip of 16 MiB from a source that is 2 bytes off"}, RUN(bench_misaligned(b))},
	{{"memory", "GPU memory of 129 contexts of depth 1024, and a round trip on one"}, RUN(bench_memory(b))},
	{{"net-idle", "with the network forced, a token's round trip after 200 ms"},
	 RUN(bench_network_idle(b)),
	 network},
	{{"net-full-gpu", "and from kernels that hold every SM"}, RUN(from_full_gpu(b, "net-full-gpu")), network},
	{{"start", "ncclDevCommCreate and the first put, with no kernel cache"}, RUN(bench_start(b)), no_cache},
};

static void describe(const bench &b, const char *gpu)
{
#if !defined(ANVIL_NCCL_GIN)
	const char *build = "unchanged";
#elif !defined(ANVIL_LENT_BYTES)
	const char *build = "rebuilt";
#else
	const char *build = "rebuilt, lending shared memory";
#endif
	char host[64];
	snprintf(host, sizeof(host), "NCCL %d.%d.%d, %s mode", NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH,
		 b.options->hosted ? "hosted" : "native");
	bench_heading("%s, %s; %d ranks on %s", host, build, b.self->nranks, gpu);
	if (json *facts = bench_facts()) {
		json_text(facts, "host", host);
		json_text(facts, "build", build);
		json_text(facts, "device", gpu);
		json_number(facts, "ranks", b.self->nranks);
	}
}

static void run_rank(job_rank *self)
{
	progress &shared = *(progress *)self->arg;
	const size_t first = shared.next_case;
	bench b = {self, &shared.options};
	cudaDeviceProp gpu;
	JOB_CUDA(cudaGetDeviceProperties(&gpu, self->device));
	JOB_CUDA(cudaGetDeviceCount(&b.devices));
	/* NCCL's proxy thread yields after every poll, so on a core with a wait that spins it gets one poll a time
	 * slice. */
	if (b.options->hosted && 3 * self->nranks > sysconf(_SC_NPROCESSORS_ONLN))
		JOB_CUDA(cudaSetDeviceFlags(cudaDeviceScheduleYield));
	b.sms = gpu.multiProcessorCount;
	b.sharers = (self->nranks + b.devices - 1) / b.devices;
	b.view.rank = self->rank;
	JOB_CUDA(cudaMallocHost(&b.view.result, sizeof(*b.view.result)));
	JOB_CUDA(cudaMalloc(&b.view.stamps, max_samples * sizeof(*b.view.stamps)));
	if (!self->rank)
		describe(b, gpu.name);
	job_barrier(self);
	if (cases[first].settings != no_cache) {
		open_windows(b);
		open_contexts(b, contexts, &b.comm);
	}

	for (size_t i = first; i < std::size(cases) && cases[i].settings == cases[first].settings; i++) {
		if (!self->rank)
			shared.next_case = i + 1;
		bench_run_case(self->launched, &cases[i], &b);
	}

	job_step(self, "teardown", b.options->deadline);
	close_contexts(b, &b.comm);
	for (job_window window : {b.src, b.dst, b.cells})
		job_window_destroy(self, window);
	JOB_CUDA(cudaFree(b.view.stamps));
	JOB_CUDA(cudaFreeHost(b.view.result));
}

extern const command gin_bench;

/* A case that fails or hangs costs one job; the next job goes on behind it. */
static exit_status run(const options *given)
{
	if (given->nranks % 2)
		return command_refuse(&gin_bench, "--ranks takes an even number, not %d", given->nranks);
	if (given->json)
		divert_log_to_stderr();
	progress &shared = *(progress *)job_shared(sizeof(progress));
	shared.options = *given;
	bench_begin(given);
	exit_status status = STATUS_PASSED;
	while (shared.next_case < std::size(cases) && status != STATUS_NO_PLATFORM) {
		const size_t first = shared.next_case;
		std::string settings = given->hosted ? "NCCL_GIN_TYPE=2 NCCL_RMA_PLUGIN=anvil " : "";
		settings += cases[first].settings ? cases[first].settings : "";
		job job = {std::max(given->nranks, 2), false, settings.c_str(), nullptr, &shared};
		bool selected = options_select(given, cases[first].part.name);
		if (selected)
			status = std::max(status, (exit_status)job_run(&job, run_rank));
		/* What kept a job from starting would stop the next one too. */
		bool unstarted = selected && shared.next_case == first;
		while (unstarted && shared.next_case < std::size(cases) &&
		       cases[shared.next_case].settings == cases[first].settings)
			shared.next_case++;
		shared.next_case += !selected;
	}
	return bench_end(status);
}

const command gin_bench = {nullptr, "Time stock ncclGin, warm and as real jobs meet it, beside hand-written code.",
			   nullptr, OPTION_RANKS | OPTION_HOSTED | OPTION_ONLY | OPTION_JSON | OPTION_DEADLINE,
			   2,	    PARTS(cases),
			   run};

int main(int argc, char **argv)
{
	return command_main_alone(&gin_bench, argc, argv);
}
