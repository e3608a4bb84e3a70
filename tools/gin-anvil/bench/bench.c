/* `gin-anvil bench` */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "measure.h"
#include "plugin/util/system.h"
#include "results.h"
#include "tools/gin-anvil/command.h"
#include "tools/gin-anvil/vendor.h"

#define SAMPLES 5
#define SWEEP_SAMPLES 2
#define SIZES_SAMPLES 3
#define ONE_THREAD_BYTES 64
#define CPU_THREADS 2
#define SHORT_RESTS 4

extern const struct anvil_image bench_image;

struct bench {
	struct session *session;
	struct meter meter;
	struct results results;
};

static uint64_t long_put_bytes(const struct job *job)
{
	return job->on_gpu ? 64 * MIB : 4 * MIB;
}

static uint32_t block_threads(const struct bench *bench, uint32_t on_gpu)
{
	return bench->session->job->on_gpu ? on_gpu : CPU_THREADS;
}

/* Targets have been set for NVIDIA's H100 and H200, and for long puts on the CPU. */
static enum bound on_nvidia(const struct bench *bench, enum bound bound)
{
	return strcmp(bench->session->job->platform->name, "cuda") ? NO_TARGET : bound;
}

static double trip_us(struct bench *bench, struct load load, struct spread *spread)
{
	double mean = measure(&bench->meter, &load, SAMPLES) / ANVIL_US;
	*spread = measure_spread(&bench->meter, load);
	return mean;
}

static void bench_latency(struct bench *bench)
{
	struct row row = {"latency", "put+signal, round trip", "us", .bytes = 8};
	row.baseline_title = "a store and a system-scope atomic";
	row.baseline = trip_us(bench, (struct load){.method = HAND_SMALL, .bytes = 8}, &row.baseline_spread);
	row.value = trip_us(bench, (struct load){.method = PUT_SMALL, .bytes = 8}, &row.spread);
	row.bound = on_nvidia(bench, RATIO_AT_MOST);
	row.limit = 1.3;
	results_add(&bench->results, row);

	row.name = "bound-latency";
	row.title = "bound put+signal, round trip";
	row.value = trip_us(bench, (struct load){.method = PUT_BOUND, .bytes = 8}, &row.spread);
	results_add(&bench->results, row);

	row.name = "value-latency";
	row.title = "put-value+signal, round trip";
	row.value = trip_us(bench, (struct load){.method = PUT_VALUE, .bytes = 8}, &row.spread);
	results_add(&bench->results, row);
}

/* Of a full block, in which each thread makes its own puts. */
static double millions_per_second(struct bench *bench, struct load load)
{
	load.stream = true;
	load.threads = block_threads(bench, STREAM_THREADS);
	return load.threads * 1000.0 / measure(&bench->meter, &load, SAMPLES);
}

static void bench_rate(struct bench *bench)
{
	for (uint64_t bytes = 8; bytes <= 128; bytes *= 2) {
		struct row row = {"rate", "puts from a full block, per rank", "M/s", .bytes = bytes};
		row.baseline_title = "loads and stores";
		row.baseline = millions_per_second(bench, (struct load){.method = HAND_SMALL, .bytes = bytes});
		row.value = millions_per_second(bench, (struct load){.method = PUT_SMALL, .bytes = bytes});
		row.bound = on_nvidia(bench, RATIO_AT_LEAST);
		row.limit = 0.7;
		results_add(&bench->results, row);
		if (bytes > 16)
			continue;
		row.name = "bound-rate";
		row.title = "bound puts, likewise";
		row.value = millions_per_second(bench, (struct load){.method = PUT_BOUND, .bytes = bytes});
		results_add(&bench->results, row);
	}
}

static void bench_ring_latency(struct bench *bench)
{
	struct row row = {"ring-latency", "queued put+signal, round trip", "us", .bytes = 4 * KIB};
	row.baseline_title = "a block's copy and a system-scope atomic";
	struct load copy = {.method = HAND_BY_GRID, .bytes = row.bytes, .threads = block_threads(bench, TRIP_THREADS)};
	struct load put = {
		.method = PUT_BY_THREAD, .bytes = row.bytes, .context = session_path(bench->session, PATH_QUEUED)};
	row.baseline = trip_us(bench, copy, &row.baseline_spread);
	row.value = trip_us(bench, put, &row.spread);
	row.bound = on_nvidia(bench, AT_MOST);
	row.limit = 6;
	results_add(&bench->results, row);

	row.name = "bound-ring-latency";
	row.title = "queued bound put+signal, round trip";
	put.method = PUT_BOUND_ANY;
	row.value = trip_us(bench, put, &row.spread);
	results_add(&bench->results, row);
}

static void bench_packets(struct bench *bench)
{
	struct row row = {"packets", "packets through one ring, per rank", "M/s", .bytes = 8};
	row.baseline_title = "loads and stores";
	row.baseline = millions_per_second(bench, (struct load){.method = HAND_SMALL, .bytes = 8});
	row.value = millions_per_second(
		bench,
		(struct load){.method = PUT_SMALL, .bytes = 8, .context = session_path(bench->session, PATH_QUEUED)});
	row.bound = on_nvidia(bench, AT_LEAST);
	row.limit = 20;
	results_add(&bench->results, row);
}

static void bench_bandwidth(struct bench *bench)
{
	const struct job *job = bench->session->job;
	struct row row = {"bandwidth", "put, one rank to another", "GB/s", .bytes = long_put_bytes(job)};
	struct load put = {
		.method = PUT_BY_THREAD, .stream = true, .first_pair_only = true, .one_way = true, .bytes = row.bytes};
	struct load copy = put;
	copy.method = HAND_BY_GRID;
	copy.threads = job->on_gpu ? STREAM_THREADS : 1;
	copy.blocks = job->on_gpu ? (uint32_t)job->settings.pump_sms : 1;
	row.baseline_title = job->on_gpu ? "a copy by as many blocks as the pump may have" : "memcpy";
	row.baseline = (double)row.bytes / measure(&bench->meter, &copy, SAMPLES);
	row.value = (double)row.bytes / measure(&bench->meter, &put, SAMPLES);
	row.bound = job->on_gpu ? on_nvidia(bench, AT_LEAST) : RATIO_AT_LEAST;
	row.limit = job->on_gpu ? 400 : 0.7;
	results_add(&bench->results, row);

	int senders = job->nranks & ~1;
	put.first_pair_only = put.one_way = false;
	row = (struct row){"total-bandwidth", "put, all ranks at once, in total", "GB/s", .bytes = put.bytes};
	row.value = senders * (double)row.bytes / measure(&bench->meter, &put, SAMPLES);
	results_add(&bench->results, row);
}

static uint64_t process_cpu_time(void)
{
	struct timespec time;
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return (uint64_t)time.tv_sec * ANVIL_SECOND + (uint64_t)time.tv_nsec;
}

/* A persistent kernel holds up a device-wide wait, which otherwise takes microseconds. */
static double device_wait_us(struct session *session)
{
	uint64_t start = anvil_now();
	bool waited = vendor_wait_for_device(session->job->platform);
	double time = (double)rank_max(session->rank, anvil_now() - start) / ANVIL_US;
	return waited ? time : NAN;
}

static void bench_idle(struct bench *bench)
{
	struct session *session = bench->session;
	struct load put = {.method = PUT_BY_THREAD,
			   .stream = true,
			   .first_pair_only = true,
			   .one_way = true,
			   .cold = true,
			   .context = session_path(session, PATH_QUEUED),
			   .bytes = 4 * KIB};
	measure(&bench->meter, &put, 1);

	measure_prepare(&bench->meter, &put, 1);
	uint64_t start = anvil_now(), cpu_start = process_cpu_time();
	anvil_sleep(ANVIL_SECOND);
	uint64_t cpu = process_cpu_time() - cpu_start, parts_per_million = cpu * 1000000 / (anvil_now() - start);
	struct row busy = {"idle-cpu", "idle for 1 s: a process's CPU time", "%", .bound = on_nvidia(bench, AT_MOST),
			   .limit = 5};
	busy.value = (double)rank_max(session->rank, parts_per_million) / 10000;
	struct row held = {"idle-device-wait", "then a device-wide wait", "us", .value = device_wait_us(session)};

	/* The wait for a sleeping engine depends on where in its polling a put falls, so take the worst of a few. */
	uint64_t worst = measure_run(&bench->meter, &put, 1);
	for (uint64_t rest = 0; rest < SHORT_RESTS; rest++) {
		measure_prepare(&bench->meter, &put, 1);
		anvil_sleep(50 * ANVIL_MS + rest * 250 * ANVIL_US);
		uint64_t time = measure_run(&bench->meter, &put, 1);
		worst = ANVIL_MAX(worst, time);
	}
	results_add(&bench->results, busy);
	if (session->job->on_gpu)
		results_add(&bench->results, held);
	results_add(&bench->results,
		    (struct row){"idle-wake-up", "then a queued put, worst of 5", "us", .bytes = put.bytes,
				 .value = (double)worst / ANVIL_US, .bound = on_nvidia(bench, AT_MOST), .limit = 2000});
}

static void bench_memory(struct bench *bench)
{
	const struct session *session = bench->session;
	const struct job *job = session->job;
	int processes = job->options.processes ? (job->nranks + job->devices - 1) / job->devices : 1;
	double unit = job->on_gpu ? (double)MIB * processes : NAN;
	struct row row = {"memory",
			  "GPU memory of a process, 4 contexts",
			  "MiB",
			  .value = (double)session->plugin_memory / unit,
			  .bound = on_nvidia(bench, AT_MOST),
			  .limit = 320};
	if (session->host_memory) {
		/* NCCL allocates for itself in the same call. */
		row.title = "GPU memory of ncclDevCommCreate in all";
		row.bound = NO_TARGET;
	}
	results_add(&bench->results, row);
	if (session->host_memory)
		results_add(&bench->results, (struct row){"host-memory", "and of the host library before that", "MiB",
							  .value = (double)session->host_memory / unit});
}

static struct figures measure_size(struct bench *bench, struct load load)
{
	uint64_t wrong_before = bench->session->wrong;
	load.first_pair_only = true;
	struct figures figures = {.spread = measure_spread(&bench->meter, load)};
	load.stream = load.one_way = true;
	double nanoseconds = measure(&bench->meter, &load, SIZES_SAMPLES);
	figures.time = nanoseconds / ANVIL_US;
	/* Between two ranks, every byte crosses one link once. */
	figures.algbw = figures.busbw = (double)load.bytes / nanoseconds;
	figures.wrong = rank_sum(bench->session->rank, bench->session->wrong - wrong_before);
	return figures;
}

static void bench_sizes(struct bench *bench)
{
	const struct job *job = bench->session->job;
	for (uint64_t bytes = 8; bytes <= long_put_bytes(job); bytes *= 2) {
		rank_doing(bench->session->rank, "benchmark sizes, %llu bytes", (unsigned long long)bytes);
		bool by_block = job->on_gpu && bytes > ONE_THREAD_BYTES;
		struct load put = {.method = by_block ? PUT_BY_BLOCK : PUT_BY_THREAD,
				   .bytes = bytes,
				   .threads = by_block ? TRIP_THREADS : 1};
		struct load copy = put;
		copy.method = HAND_BY_GRID;
		/* A thread for every 16 bytes, on no more SMs than the pump may have. */
		if (by_block && bytes / 16 > put.threads) {
			copy.threads = (uint32_t)ANVIL_MIN(bytes / 16, STREAM_THREADS);
			copy.blocks = (uint32_t)ANVIL_MIN(bytes / 16 / copy.threads, job->settings.pump_sms);
		}
		struct size_row row = {.bytes = bytes};
		row.sides[BY_HAND] = measure_size(bench, copy);
		row.sides[LIBRARY] = measure_size(bench, put);
		results_add_size(&bench->results, &row);
	}
}

static double sweep_one(struct bench *bench, enum series series, enum path path, uint64_t bytes)
{
	struct load load = {.method = series == THREAD_TRIP || series == THREAD_RATE ? PUT_BY_THREAD : PUT_BY_BLOCK,
			    .stream = series >= THREAD_RATE,
			    .context = session_path(bench->session, path),
			    .bytes = bytes,
			    .threads = series == THREAD_TRIP ? 1 : block_threads(bench, TRIP_THREADS)};
	uint32_t puts = series == THREAD_RATE ? load.threads : 1;
	return measure(&bench->meter, &load, SWEEP_SAMPLES) / puts;
}

static void bench_sweep(struct bench *bench)
{
	struct sweep *sweep = &bench->results.sweep;
	uint64_t largest = long_put_bytes(bench->session->job) / block_threads(bench, TRIP_THREADS);
	for (uint64_t bytes = 8; bytes <= largest; bytes *= 2) {
		struct sweep_point *point = &sweep->points[sweep->sizes++];
		point->bytes = bytes;
		rank_doing(bench->session->rank, "benchmark sweep, %llu bytes", (unsigned long long)bytes);
		for (int series = 0; series < SERIES_COUNT; series++)
			for (int path = PATH_DIRECT; path <= PATH_QUEUED; path++)
				point->nanoseconds[series][path] = sweep_one(bench, series, path, bytes);
	}
}

static const struct benchmark {
	struct part part;
	void (*run)(struct bench *bench);
} benchmarks[] = {
	{{"latency", "round trip of an 8-byte put with a signal"}, bench_latency},
	{{"rate", "puts of 8 to 128 bytes from each thread of a full block"}, bench_rate},
	{{"ring-latency", "round trip of a 4 KiB put with a signal, through the copy ring"}, bench_ring_latency},
	{{"packets", "8-byte puts through the copy ring"}, bench_packets},
	{{"bandwidth", "puts of 64 MiB; 4 MiB on the CPU platform"}, bench_bandwidth},
	{{"idle", "what a second without work costs, and how long the next put takes"}, bench_idle},
	{{"memory", "GPU memory that a communicator and its contexts take"}, bench_memory},
	{{"sizes", "latency and bandwidth at each size, in the columns of nccl-tests"}, bench_sizes},
	{{"sweep", "direct against queued at each size, to choose the threshold"}, bench_sweep},
};

/* As on a terminal. Rows then show the progress themselves, and other lines would break up the tables. */
static bool rows_reach_stderr(const struct job *job)
{
	struct stat out, err;
	return !job->options.json && !fstat(fileno(stdout), &out) && !fstat(fileno(stderr), &err) &&
	       out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

static bool run_rank(struct rank *rank)
{
	struct session_config config = {.image = &bench_image,
					.kernels = {[KERNEL_ROUND_TRIPS] = "round_trips",
						    [KERNEL_TRIPS_BY_GRID] = "trips_by_grid",
						    [KERNEL_STREAM_OF_PUTS] = "stream_of_puts",
						    [KERNEL_STREAM_OF_BOUND_PUTS] = "stream_of_bound_puts",
						    [KERNEL_STREAM_BY_HAND] = "stream_by_hand"},
					.half = long_put_bytes(rank->job) + SOURCE};
	rank_show_progress(rank, !rank->index);
	struct bench bench = {.session = session_open(rank, &config)};
	if (rows_reach_stderr(rank->job))
		rank_show_progress(rank, false);
	bench.meter = meter_start(bench.session);
	results_begin(&bench.results, bench.session);
	for (size_t i = 0; i < ANVIL_COUNT_OF(benchmarks); i++) {
		if (!job_selects(rank->job, benchmarks[i].part.name))
			continue;
		rank_doing(rank, "benchmark %s", benchmarks[i].part.name);
		benchmarks[i].run(&bench);
	}
	bool correct = !rank_sum(rank, bench.session->failures);
	results_end(&bench.results, correct);
	session_close(bench.session);
	return correct;
}

static enum exit_status run(const struct options *options)
{
	return command_run_job(options, run_rank);
}

static const struct part *part(size_t index)
{
	return index < ANVIL_COUNT_OF(benchmarks) ? &benchmarks[index].part : NULL;
}

const struct command bench_command = {
	.name = "bench",
	.summary = "Measure latency, rate and bandwidth beside hand-written code, with the data checked.",
	.options = OPTIONS_OF_JOBS | OPTION_ONLY | OPTION_JSON,
	.min_ranks = 2,
	.part = part,
	.run = run,
};
