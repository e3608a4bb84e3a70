/* `gin-anvil bench` */
#include "measure.h"
#include "plugin/util/system.h"

#define SAMPLES 5
#define SIZES_SAMPLES 3
#define ONE_THREAD_BYTES 64

extern const struct anvil_image bench_image;

static void add_trips(struct meter *meter, struct row *row, const char *name, const char *title, struct load load)
{
	row->name = name;
	row->title = title;
	row->value = measure(meter, &load, SAMPLES);
	row->trips = measure_spread(meter, load);
	bench_row(meter->session->rank, row);
}

static struct row trips_by_hand(struct meter *meter, const char *title, struct load load)
{
	struct row row = {.unit = "us", .bytes = load.bytes, .baseline_title = title};
	row.baseline = measure(meter, &load, SAMPLES);
	row.baseline_trips = measure_spread(meter, load);
	return row;
}

static void bench_latency(void *state)
{
	struct row row = trips_by_hand(state, "a store and a system-scope atomic",
				       (struct load){.method = HAND_SMALL, .bytes = 8});
	add_trips(state, &row, "latency", "put+signal, round trip", (struct load){.method = PUT_SMALL, .bytes = 8});
	add_trips(state, &row, "bound-latency", "bound put+signal, round trip",
		  (struct load){.method = PUT_BOUND, .bytes = 8});
	add_trips(state, &row, "value-latency", "put-value+signal, round trip",
		  (struct load){.method = PUT_VALUE, .bytes = 8});
}

static void bench_ring_latency(void *state)
{
	struct meter *meter = state;
	struct load copy = {.method = HAND_BY_GRID, .bytes = 4 * KIB, .threads = block_threads(meter, TRIP_THREADS)};
	struct load put = {
		.method = PUT_BY_THREAD, .bytes = copy.bytes, .context = session_path(meter->session, PATH_QUEUED)};
	struct row row = trips_by_hand(meter, "a block's copy and a system-scope atomic", copy);
	add_trips(meter, &row, "ring-latency", "queued put+signal, round trip", put);
	put.method = PUT_BOUND_ANY;
	add_trips(meter, &row, "bound-ring-latency", "queued bound put+signal, round trip", put);
}

/* Of a full block, in which each thread makes its own puts. */
static struct spread millions_per_second(struct meter *meter, struct load load)
{
	load.stream = true;
	load.threads = block_threads(meter, STREAM_THREADS);
	return rate_of(measure(meter, &load, SAMPLES), load.threads);
}

static void add_rate(struct meter *meter, const char *name, const char *title, struct load load)
{
	struct row row = {name, title, "M/s", load.bytes, .baseline_title = "loads and stores"};
	row.baseline = millions_per_second(meter, (struct load){.method = HAND_SMALL, .bytes = load.bytes});
	row.value = millions_per_second(meter, load);
	bench_row(meter->session->rank, &row);
}

static void bench_rate(void *state)
{
	for (uint64_t bytes = 8; bytes <= 128; bytes *= 2) {
		add_rate(state, "rate", "puts from a full block, per rank",
			 (struct load){.method = PUT_SMALL, .bytes = bytes});
		if (bytes <= 16)
			add_rate(state, "bound-rate", "bound puts, likewise",
				 (struct load){.method = PUT_BOUND, .bytes = bytes});
	}
}

static void bench_packets(void *state)
{
	struct meter *meter = state;
	add_rate(meter, "packets", "packets through one ring, per rank",
		 (struct load){.method = PUT_SMALL, .bytes = 8, .context = session_path(meter->session, PATH_QUEUED)});
}

static void bench_bandwidth(void *state)
{
	struct meter *meter = state;
	const struct plan *plan = meter->session->plan;
	struct row row = {"bandwidth", "put, one rank to another", "GB/s", .bytes = long_put_bytes(plan)};
	struct load put = {
		.method = PUT_BY_THREAD, .stream = true, .first_pair_only = true, .one_way = true, .bytes = row.bytes};
	struct load copy = put;
	copy.method = HAND_BY_GRID;
	copy.threads = plan->on_gpu ? STREAM_THREADS : 1;
	copy.blocks = plan->on_gpu ? (uint32_t)plan->settings.pump_sms : 1;
	row.baseline_title = plan->on_gpu ? "a copy by as many blocks as the pump may have" : "memcpy";
	row.baseline = rate_of(measure(meter, &copy, SAMPLES), (double)row.bytes / 1000);
	row.value = rate_of(measure(meter, &put, SAMPLES), (double)row.bytes / 1000);
	bench_row(meter->session->rank, &row);

	int senders = plan->nranks & ~1;
	put.first_pair_only = put.one_way = false;
	row = (struct row){"total-bandwidth", "put, all ranks at once, in total", "GB/s", .bytes = put.bytes};
	row.value = rate_of(measure(meter, &put, SAMPLES), senders * (double)row.bytes / 1000);
	bench_row(meter->session->rank, &row);
}

/* A persistent kernel holds up a device-wide wait, which otherwise takes microseconds. */
static double device_wait_us(struct session *session)
{
	uint64_t start = anvil_now();
	bool waited = !session->plan->platform->wait_for_device();
	double time = (double)rank_max(session->rank, anvil_now() - start) / ANVIL_US;
	return waited ? time : NAN;
}

static void bench_idle(void *state)
{
	struct meter *meter = state;
	struct session *session = meter->session;
	struct load put = {.method = PUT_BY_THREAD,
			   .stream = true,
			   .first_pair_only = true,
			   .one_way = true,
			   .cold = true,
			   .context = session_path(session, PATH_QUEUED),
			   .bytes = 4 * KIB};
	measure(meter, &put, 1);

	measure_prepare(meter, &put, 1);
	double start = launch_now(), cpu_start = process_cpu_seconds();
	anvil_sleep(ANVIL_SECOND);
	double percent = 100 * (process_cpu_seconds() - cpu_start) / (launch_now() - start);
	struct row busy = {"idle-cpu", "idle for 1 s: a process's CPU time", "%",
			   .value = spread_of_slowest(session->rank, &percent, 1)};
	struct row held = {"idle-device-wait", "then a device-wide wait", "us",
			   .value = one_sample(device_wait_us(session))};

	/* The wait for a sleeping engine depends on when a put falls, so take the worst of a few. */
	uint64_t worst = measure_run(meter, &put, 1);
	for (uint64_t rest = 1; rest < SAMPLES; rest++) {
		measure_prepare(meter, &put, 1);
		anvil_sleep(50 * ANVIL_MS + rest * 250 * ANVIL_US);
		uint64_t time = measure_run(meter, &put, 1);
		worst = ANVIL_MAX(worst, time);
	}
	bench_row(session->rank, &busy);
	if (session->plan->on_gpu)
		bench_row(session->rank, &held);
	bench_row(session->rank, &(struct row){"idle-wake-up", "then a queued put, worst of 5", "us", put.bytes,
					       .value = one_sample((double)worst / ANVIL_US)});
}

static void bench_memory(void *state)
{
	const struct session *session = ((struct meter *)state)->session;
	const struct plan *plan = session->plan;
	int stride = ANVIL_MAX(plan->devices, plan->per_process), processes = (plan->nranks + stride - 1) / stride;
	double unit = plan->on_gpu ? (double)MIB * processes : NAN;
	/* NCCL allocates for itself in the same call. */
	const char *title =
		session->host_memory ? "GPU memory of ncclDevCommCreate in all" : "GPU memory of a process, 4 contexts";
	bench_row(session->rank,
		  &(struct row){"memory", title, "MiB", .value = one_sample((double)session->plugin_memory / unit)});
	if (session->host_memory)
		bench_row(session->rank, &(struct row){"host-memory", "and of the host library before that", "MiB",
						       .value = one_sample((double)session->host_memory / unit)});
}

static struct figures measure_size(struct meter *meter, struct load load)
{
	uint64_t wrong_before = meter->session->wrong;
	load.first_pair_only = true;
	struct figures figures = {.spread = measure_spread(meter, load)};
	load.stream = load.one_way = true;
	figures.time = measure(meter, &load, SIZES_SAMPLES).median;
	/* Between two ranks, every byte crosses one link once. */
	figures.algbw = figures.busbw = (double)load.bytes / 1000 / figures.time;
	figures.wrong = rank_sum(meter->session->rank, meter->session->wrong - wrong_before);
	return figures;
}

static void bench_sizes(void *state)
{
	/* Data is checked, and counted, in words. */
	static const struct size_table table = {"put", "gin-anvil: puts, back to back", "by hand: copies, back to back",
						"round trip", "uint64"};
	struct meter *meter = state;
	const struct plan *plan = meter->session->plan;
	rank_show_progress(meter->session->rank, !meter->session->rank->index);
	for (uint64_t bytes = 8; bytes <= long_put_bytes(plan); bytes *= 2) {
		rank_doing(meter->session->rank, "benchmark sizes, %llu bytes", (unsigned long long)bytes);
		bool by_block = plan->on_gpu && bytes > ONE_THREAD_BYTES;
		struct load put = {.method = by_block ? PUT_BY_BLOCK : PUT_BY_THREAD,
				   .bytes = bytes,
				   .threads = by_block ? TRIP_THREADS : 1};
		struct load copy = put;
		copy.method = HAND_BY_GRID;
		/* A thread for every 16 bytes, on no more SMs than the pump may have. */
		if (by_block && bytes / 16 > put.threads) {
			copy.threads = (uint32_t)ANVIL_MIN(bytes / 16, STREAM_THREADS);
			copy.blocks = (uint32_t)ANVIL_MIN(bytes / 16 / copy.threads, plan->settings.pump_sms);
		}
		struct size_row row = {&table, bytes, .count = bytes / sizeof(uint64_t)};
		row.baseline = measure_size(meter, copy);
		row.ours = measure_size(meter, put);
		bench_size(meter->session->rank, &row);
	}
}

static const struct bench_case cases[] = {
	{{"latency", "round trip of an 8-byte put with a signal"}, .run = bench_latency},
	{{"rate", "puts of 8 to 128 bytes from each thread of a full block"}, .run = bench_rate},
	{{"ring-latency", "round trip of a 4 KiB put with a signal, through the copy ring"}, .run = bench_ring_latency},
	{{"packets", "8-byte puts through the copy ring"}, .run = bench_packets},
	{{"bandwidth", "puts of 64 MiB; 4 MiB on the CPU platform"}, .run = bench_bandwidth},
	{{"idle", "what a second without work costs, and how long the next put takes"}, .run = bench_idle},
	{{"memory", "GPU memory that a communicator and its contexts take"}, .run = bench_memory},
	{{"sizes", "latency and bandwidth at each size, in the columns of nccl-tests"}, .run = bench_sizes},
	{{"sweep", "direct against queued at each size, to choose the threshold"}, .run = sweep_measure},
};

static void describe(const struct session *session)
{
	const struct plan *plan = session->plan;
	char shape[64];
	plan_describe(plan, shape, sizeof(shape));
	bench_heading("%s, through %s\n%s; threshold %u bytes", shape, session->host_name, session->device->description,
		      session->first_context.threshold);
	if (plan->on_gpu && plan->per_process < plan->nranks && plan->devices < plan->nranks)
		bench_heading("Processes take turns on a GPU, so these figures show the length of a turn.");
	struct json *json = bench_facts();
	if (!json)
		return;
	json_text(json, "host", session->host_name);
	json_text(json, "platform", plan->platform->name);
	json_text(json, "device", session->device->description);
	json_number(json, "devices", plan->devices);
	json_number(json, "ranks", plan->nranks);
	json_bool(json, "processes", plan->options.processes);
	json_number(json, "per_host", plan->options.per_host ? plan->options.per_host : plan->nranks);
	json_number(json, "threshold", session->first_context.threshold);
}

static bool run_rank(struct rank *rank)
{
	struct session_config config = {.image = &bench_image,
					.kernels = {[KERNEL_ROUND_TRIPS] = "round_trips",
						    [KERNEL_TRIPS_BY_GRID] = "trips_by_grid",
						    [KERNEL_STREAM_OF_PUTS] = "stream_of_puts",
						    [KERNEL_STREAM_OF_BOUND_PUTS] = "stream_of_bound_puts",
						    [KERNEL_STREAM_BY_HAND] = "stream_by_hand"},
					.half = long_put_bytes(plan_of(rank)) + SOURCE};
	rank_show_progress(rank, !rank->index);
	struct session *session = session_open(rank, &config);
	struct meter meter = meter_start(session);
	if (!rank->index)
		describe(session);
	for (size_t i = 0; i < ANVIL_COUNT_OF(cases); i++)
		bench_run_case(rank, &cases[i], &meter);
	bool correct = !rank_sum(rank, session->failures);
	if (!rank->index) {
		rank_show_progress(rank, false);
		struct json *json = bench_end_rows();
		if (json)
			sweep_write(json, &meter.sweep);
		else if (meter.sweep.sizes)
			sweep_print(&meter.sweep);
		bench_end(correct ? STATUS_PASSED : STATUS_FAILED);
	}
	session_close(session);
	return correct;
}

static enum exit_status run(const struct options *options)
{
	bench_begin(options);
	return command_run_job(options, run_rank);
}

const struct command bench_command = {
	.name = "bench",
	.summary = "Measure latency, rate and bandwidth beside hand-written code, with the data checked.",
	.options = OPTIONS_OF_JOBS | OPTION_ONLY | OPTION_JSON,
	.min_ranks = 2,
	.parts = PARTS(cases),
	.run = run,
};
