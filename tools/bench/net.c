/* net-bench: the network path beside a bare libfabric program, and what it costs to join a job. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/util/system.h"
#include "tools/bench/net.h"
#include "tools/bench/runner.h"

#define WINDOW_BYTES (16U << 20)
#define ROUNDS 9
#define FEW_RANKS 8
#define MANY_RANKS 80

#define SETTINGS "NCCL_GIN_ANVIL_FORCE_NET=1 NCCL_GIN_ANVIL_PLATFORM="

struct load {
	size_t bytes;
	unsigned count, depth;
	bool answered; /* each put is; otherwise only the last */
};

struct side {
	const struct contender *contender;
	void *state;
	uint64_t signals;
};

struct bench {
	struct rank *rank;
	struct side bare, plugin;
	uint64_t expected[WINDOW_BYTES / sizeof(uint64_t)], found[WINDOW_BYTES / sizeof(uint64_t)];
};

/* Rank 0 puts, and rank 1 answers each signal. */
static void exchange(int rank, struct side *side, const struct load *load)
{
	for (unsigned i = 0; i < load->count; i++) {
		const bool signal = load->answered || i + 1 == load->count;
		if (!rank)
			side->contender->put(side->state, i * load->bytes % WINDOW_BYTES, load->bytes, signal,
					     load->depth);
		side->signals += signal;
		while (signal && side->contender->poll(side->state) < side->signals)
			continue;
		if (rank && signal)
			side->contender->put(side->state, 0, 8, true, load->depth);
	}
}

/* Keeps this side going until neither has a put left. */
static void settle(struct side *side)
{
	static atomic_uint arrivals;
	while (!side->contender->idle(side->state))
		side->contender->poll(side->state);
	for (unsigned all = arrivals++ / 2 * 2 + 2; arrivals < all;)
		side->contender->poll(side->state);
}

/* Microseconds a put. */
static double run_round(struct bench *bench, struct side *side, const struct load *load)
{
	const size_t bytes = ANVIL_MIN(load->count * load->bytes, WINDOW_BYTES);
	for (size_t i = 0; i < bytes / sizeof(uint64_t); i++)
		bench->expected[i] = i * 0x9E3779B97F4A7C15ULL + side->signals + 1;
	side->contender->write_source(side->state, bench->expected, bytes);
	rank_barrier(bench->rank);

	const double start = launch_now();
	exchange(bench->rank->index, side, load);
	const double us = 1e6 * (launch_now() - start) / load->count;

	side->contender->read_target(side->state, bench->found, bytes);
	if (bench->rank->index && memcmp(bench->found, bench->expected, bytes) != 0)
		rank_fail(bench->rank, "the data is wrong");
	settle(side);
	return us;
}

/* In alternating rounds, after one of each that is not timed. With `work`, the figure is a rate. */
static void compare(struct bench *bench, struct row row, struct load load, double work)
{
	double bare[1 + ROUNDS], plugin[1 + ROUNDS];
	for (int round = 0; round <= ROUNDS; round++) {
		rank_doing(bench->rank, "benchmark %s, round %d of bare libfabric", row.name, round);
		bare[round] = run_round(bench, &bench->bare, &load);
		rank_doing(bench->rank, "benchmark %s, round %d", row.name, round);
		plugin[round] = run_round(bench, &bench->plugin, &load);
	}
	row.bytes = load.bytes;
	row.value = spread_of(plugin + 1, ROUNDS);
	row.baseline_title = "fi_write, in host memory";
	row.baseline = spread_of(bare + 1, ROUNDS);
	if (work) {
		row.value = rate_of(row.value, work);
		row.baseline = rate_of(row.baseline, work);
	}
	bench_row(bench->rank, &row);
}

static void bench_latency(void *state)
{
	compare(state, (struct row){"latency", "put+signal, round trip", .unit = "us"},
		(struct load){.bytes = 8, .count = 3000, .depth = 1024, .answered = true}, 0);
}

static void bench_bandwidth(void *state)
{
	struct load load = {.bytes = 4U << 20, .count = 64, .depth = 4};
	compare(state, (struct row){"bandwidth", "long puts", .unit = "GB/s"}, load, (double)load.bytes / 1000);
}

static void bench_rate(void *state)
{
	compare(state, (struct row){"rate", "short puts", .unit = "M/s"},
		(struct load){.bytes = 8, .count = 30000, .depth = 1024}, 1);
}

static const struct bench_case cases[] = {
	{{"latency", "round trip of an 8-byte put with a signal"}, .run = bench_latency},
	{{"bandwidth", "puts of 4 MiB; for `gpu`, the only one that runs unless named"}, .run = bench_bandwidth},
	{{"rate", "puts of 8 bytes"}, .run = bench_rate},
};

static bool run_pair(struct rank *rank)
{
	const bool on_gpu = *(const bool *)rank->arg;
	struct bench *bench = calloc(1, sizeof(*bench));
	if (!bench)
		rank_fail(rank, "no host memory");
	bench->rank = rank;
	bench->bare = (struct side){&bare_contender, bare_contender.open(rank, WINDOW_BYTES, false), 0};
	bench->plugin = (struct side){&plugin_contender, plugin_contender.open(rank, WINDOW_BYTES, on_gpu), 0};
	if (!rank->index) {
		bench_heading("Provider %s; windows in %s memory", bare_provider, on_gpu ? "GPU" : "host");
		if (bench_facts())
			json_text(bench_facts(), "provider", bare_provider);
	}
	for (size_t i = 0; i < ANVIL_COUNT_OF(cases); i++)
		bench_run_case(rank, &cases[i], bench);
	rank_barrier(rank);
	plugin_contender.close(bench->plugin.state);
	bare_contender.close(bench->bare.state);
	free(bench);
	return true;
}

/* Resident memory, without the pages of files, which ranks share. */
static double own_kib(struct rank *rank)
{
	long resident, of_files;
	FILE *file = fopen("/proc/self/statm", "r");
	if (!file || fscanf(file, "%*d %ld %ld", &resident, &of_files) != 2)
		rank_fail(rank, "cannot read /proc/self/statm");
	fclose(file);
	return (double)((resident - of_files) * sysconf(_SC_PAGESIZE)) / 1024;
}

static const struct row costs[] = {{"connect-time", "time to connect, costliest of 80 ranks", .unit = "ms"},
				   {"connect-cpu", "CPU time to connect", .unit = "ms"},
				   {"connect-memory", "memory", .unit = "KiB"}};

/* From init to a context with two windows, each rank being a process and a host of its own. */
static bool join(struct rank *rank)
{
	const double kib = own_kib(rank);
	rank_barrier(rank);
	const double start = launch_now();
	void *state = plugin_contender.open(rank, 4096, false);
	double mine[] = {1e3 * (launch_now() - start), 1e3 * process_cpu_seconds(), own_kib(rank) - kib};
	struct spread *of_few = rank->arg;
	for (size_t i = 0; i < ANVIL_COUNT_OF(costs); i++) {
		struct row row = costs[i];
		row.value = spread_of_slowest(rank, &mine[i], 1);
		row.baseline_title = "of 8 ranks";
		if (rank->count == FEW_RANKS && !rank->index)
			of_few[i] = row.value;
		if (rank->count == MANY_RANKS) {
			row.baseline = of_few[i];
			bench_row(rank, &row);
		}
	}
	plugin_contender.close(state);
	return true;
}

static enum exit_status measure_scaling(const struct options *options)
{
	struct launch launch = {.nranks = FEW_RANKS,
				.per_process = 1,
				.seconds = options->deadline,
				.settings = SETTINGS "cpu",
				.body = join,
				.arg = launch_shared(ANVIL_COUNT_OF(costs) * sizeof(struct spread))};
	enum exit_status status = launch_run(&launch);
	launch.nranks = MANY_RANKS;
	return status ? status : launch_run(&launch);
}

static const struct command command;

static enum exit_status run(const struct options *given)
{
	const char *mode = given->operands[0] && !given->operands[1] ? given->operands[0] : "";
	bool on_gpu = !strcmp(mode, "gpu"), scale = !strcmp(mode, "scale");
	if (!on_gpu && !scale && strcmp(mode, "host") != 0)
		return command_refuse(&command, "give one of host, gpu and scale");
	struct options options = *given;
	if (on_gpu && !options.only)
		options.only = "bandwidth";
	setenv("NCCL_SOCKET_IFNAME", "=lo", false);
	bench_begin(&options);
	if (scale)
		return bench_end(measure_scaling(&options));
	return bench_end(launch_run(&(struct launch){.nranks = 2,
						     .in_place = true,
						     .seconds = options.deadline,
						     .settings = on_gpu ? SETTINGS "auto" : SETTINGS "cpu",
						     .body = run_pair,
						     .arg = &on_gpu}));
}

static const struct command command = {
	.summary = "Time the network path beside a bare libfabric program, or what it costs to join a job.",
	.operands = "host|gpu|scale",
	.options = OPTION_ONLY | OPTION_JSON | OPTION_DEADLINE,
	.parts = PARTS(cases),
	.run = run,
};

int main(int argc, char **argv)
{
	return (int)command_main_alone(&command, argc, argv);
}
