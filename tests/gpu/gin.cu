/*
 * Checks every ncclGin call against real NCCL on a GPU. It is built for each release, with and without the drop-in
 * header. A case that hangs or crashes costs one job; the next job goes on behind it.
 */
#include <getopt.h>
#include <unistd.h>

#include "cases.cuh"
#include "hazards.cuh"
#include "objects.cuh"
#include "rails.cuh"
#include "sharing.cuh"
#include "signals.cuh"
#include "transfers.cuh"

static const char usage[] =
	"usage: gin [--ranks N] [--processes | --per-host N] [--hosted] [--hazards | --rail-only] [CASE...]\n";

static const std::vector<test_case> calls = {
	{"H04-back-end", back_end},
	{"mapped-peers", mapped_peers},
	{"put-thread", put_by<ncclCoopThread>},
	{"put-warp", put_by<ncclCoopWarp>},
	{"put-block", put_by<ncclCoopCta>},
	{"put-warp-span", put_by_span},
	{"put-value", values},
	{"c-api", c_api},
	{"get", get_sizes},
	{"aggregated-gets", aggregated_gets},
	{"crowd", crowd},
	{"source-reuse", reuse},
	{"signal-index", indexed_signals},
	{"signal-address", addressed_signals},
	{"signal-order", order},
	{"signal-strength", strength},
	{"H09-backlog", backlog},
	{"shared-by-gpu", sharing<NCCL_GIN_RESOURCE_SHARING_GPU>},
	{"shared-by-block", sharing<NCCL_GIN_RESOURCE_SHARING_CTA>},
#if SINCE(30, 5)
	{"shared-by-nobody", sharing<NCCL_GIN_RESOURCE_SHARING_THREAD>},
#endif
	{"timed-waits", timed_waits},
	{"barriers", barriers},
	{"rail-connection", rail_connection},
	{"communicators", communicators},
	{"129-contexts", many_contexts},
	{"device-library", device_library},
	{"lone-threads", lone_threads},
	{"host-calls", host_calls},
	{"window-of-two", split_windows<ncclGin_SegmentDevice>},
	{"window-with-host", split_windows<ncclGin_SegmentMixed>},
	{"overrun", overrun},
};

static const std::vector<test_case> hazards = {
	{"H01-lazy-load", lazy_load}, {"H02-long-queue", long_queue},		{"H03-default-stream", default_stream},
	{"H20-capture", capture},     {"H21-sleeping-engine", sleeping_engine},
};

static const std::vector<test_case> rail_calls = {
	{"rail-ranks", rail_ranks},
	{"by-rail-rank", by_rail_rank},
	{"by-world-rank", by_world_rank},
	{"rail-connection", rail_connection},
};

constexpr int max_lost_jobs = 3;

struct operations {
	uint64_t direct, queued, requests, proxied;
};

/* Adds up what the plugin says it did, and keeps the first warnings. */
static void read_log(const char *path, operations &sum, std::string &warnings)
{
	FILE *log = fopen(path, "r");
	char line[1024];
	while (log && fgets(line, sizeof(line), log)) {
		const char *counts = strstr(line, ": operations: "), *warning = strstr(line, "NCCL WARN");
		uint64_t a, b, c;
		if (warning && warnings.size() < 1000)
			warnings += warning;
		const char *requests = strstr(line, ": work requests: ");
		if (requests && sscanf(requests, ": work requests: %" SCNu64 " to the pump, %" SCNu64, &a, &b) == 2)
			sum.requests += a + b;
		if (!counts || !strstr(line, "gin-anvil"))
			continue;
		if (sscanf(counts, ": operations: %" SCNu64 " direct, %" SCNu64 " queued, %" SCNu64, &a, &b, &c) == 3)
			sum = {sum.direct + a, sum.queued + b, sum.requests, sum.proxied};
		else if (sscanf(counts,
				": operations: %" SCNu64 " by copy ring, %" SCNu64 " by shared memory, %" SCNu64, &a,
				&b, &c) == 3)
			sum.proxied += a + b + c;
	}
	if (log)
		fclose(log);
}

/* The plugin did the work, and by the path that this mode and this build stand for. */
static bool counts_fit(const operations &sum, const plan &p, bool all_calls)
{
	if (p.hosted)
		return sum.proxied && !sum.direct;
#ifdef ANVIL_NCCL_GIN
	if (all_calls && !getenv("NCCL_GIN_ANVIL_FORCE_NET") && !getenv("NCCL_GIN_ANVIL_SHUFFLE"))
		return sum.direct > 1000 && sum.requests;
#endif
	return all_calls ? sum.requests > 1000 : sum.requests + sum.direct + sum.queued > 0;
}

int main(int argc, char **argv)
{
	static const option options[] = {{"ranks", required_argument, nullptr, 'n'},
					 {"processes", no_argument, nullptr, 'p'},
					 {"per-host", required_argument, nullptr, 'h'},
					 {"hosted", no_argument, nullptr, 'o'},
					 {"hazards", no_argument, nullptr, 'z'},
					 {"rail-only", no_argument, nullptr, 'r'},
					 {}};
	plan p = {calls, false, false, (tally *)job_shared(sizeof(tally))};
	int nranks = 2;
	bool hazardous = false;
	for (int letter; (letter = getopt_long(argc, argv, "", options, nullptr)) != -1;) {
		if (letter == '?' || (letter == 'h' && atoi(optarg) < 1))
			return fputs(usage, stderr), 2;
		nranks = letter == 'n' ? atoi(optarg) : nranks;
		p.per_host = letter == 'h' ? atoi(optarg) : p.per_host;
		p.processes |= letter == 'p' || letter == 'h';
		p.hosted |= letter == 'o';
		p.rail_only |= letter == 'r';
		hazardous |= letter == 'z';
	}
	const std::vector<test_case> &known = hazardous ? hazards : p.rail_only ? rail_calls : calls;
	p.cases = optind < argc ? std::vector<test_case>() : known;
	for (int i = optind; i < argc; i++) {
		auto found = std::find_if(known.begin(), known.end(),
					  [&](const test_case &c) { return !strcmp(c.name, argv[i]); });
		if (found == known.end())
			return fprintf(stderr, "there is no case %s\n%s", argv[i], usage), 2;
		p.cases.push_back(*found);
	}

	/* NCCL truncates its log, so each process gets a file of its own. */
	std::string folder = make_scratch_folder();
	std::string settings =
		"NCCL_GIN_ANVIL_COUNT=1 NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT NCCL_DEBUG_FILE=" + folder + "/%p";
	if (p.hosted)
		settings += " NCCL_GIN_TYPE=2 NCCL_RMA_PLUGIN=anvil";
	if (hazardous)
		settings += " CUDA_MODULE_LOADING=LAZY CUDA_DEVICE_MAX_CONNECTIONS=1";
	/* A rail has one rank of each LSA team before NCCL 2.32, and of each host since. */
	if (p.rail_only)
		settings += " NCCL_CROSS_NIC=0 NCCL_LSA_TEAM_SIZE=" + std::to_string(p.per_host);

	job job = {nranks, p.processes, settings.c_str(), nullptr, &p, p.per_host};
	operations sum = {};
	int result = 0;
	for (int lost = 0; p.count->next < p.cases.size() && lost < max_lost_jobs && result != JOB_SKIPPED;) {
		int failed_before = p.count->failed;
		result = job_run(&job, run_cases);
		if (result == 1) {
			lost++;
			p.count->failed++;
			p.count->next++;
		}
		std::string warnings;
		for (const auto &log : std::filesystem::directory_iterator(folder)) {
			read_log(log.path().c_str(), sum, warnings);
			std::filesystem::remove(log);
		}
		if (p.count->failed > failed_before)
			fputs(warnings.c_str(), stdout);
	}
	std::filesystem::remove(folder);
	if (result == JOB_SKIPPED)
		return result;

	if (optind == argc && !counts_fit(sum, p, &known == &calls)) {
		printf("FAIL the plugin's counts do not fit this mode\n");
		p.count->failed++;
	}
	printf("%d passed, %d failed, %d skipped, %zu not run; %" PRIu64 " direct, %" PRIu64 " queued, %" PRIu64
	       " work requests, %" PRIu64 " proxied\n",
	       p.count->passed, p.count->failed, p.count->skipped,
	       p.cases.size() - std::min(p.count->next, p.cases.size()), sum.direct, sum.queued, sum.requests,
	       sum.proxied);
	return p.count->failed ? 1 : p.count->passed ? 0 : JOB_SKIPPED;
}
