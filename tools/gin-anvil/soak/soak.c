/* gin-anvil soak: checked operations until there have been enough, with an eye on memory. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "plugin/platform/platform.h"
#include "plugin/util/system.h"
#include "site.h"
#include "tools/gin-anvil/command.h"

#define DEFAULT_OPERATIONS 1000000
#define LAUNCH_TIME (250 * ANVIL_MS)
#define MAX_SILENCE (30 * ANVIL_SECOND)
#define MIB 1048576.0
/* After the first tenth of the run, by when every ring and buffer has been touched. */
#ifdef ANVIL_SANITIZED /* a sanitizer keeps records of the threads that have ended */
#define ALLOWED_GROWTH (1 << 30)
#else
#define ALLOWED_GROWTH (16 << 20)
#endif

/* The whole job's. */
struct progress {
	uint64_t elapsed;
	struct site_counts counts;
	uint64_t host_memory; /* resident in the largest process */
	uint64_t gpu_free;    /* on rank 0's GPU */
};

static uint64_t resident_bytes(struct rank *rank)
{
	char text[128], *resident;
	FILE *file = fopen("/proc/self/statm", "re");
	if (!file || !fgets(text, sizeof(text), file))
		rank_fail(rank, "cannot read /proc/self/statm, to watch memory. Mount /proc.");
	fclose(file);
	(void)strtoull(text, &resident, 10);
	return strtoull(resident, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

/* Collective. */
static struct progress measure(struct rank *rank, struct site *site, uint64_t start)
{
	struct site_counts mine = site_count(site);
	struct progress now = {.elapsed = rank_max(rank, anvil_now() - start)};
	now.counts.operations = rank_sum(rank, mine.operations);
	now.counts.queued = rank_sum(rank, mine.queued);
	now.counts.descriptors = rank_sum(rank, mine.descriptors);
	now.host_memory = rank_max(rank, resident_bytes(rank));
	now.gpu_free = rank_max(rank, rank->index ? 0 : plan_of(rank)->platform->free_memory());
	return now;
}

static void print_heading(const struct plan *plan, const struct site *site)
{
	char description[96];
	plan_describe(plan, description, sizeof(description));
	printf("%s, %u threads each; seed %" PRIu64 "; %" PRIu64 " channels; ring indices start at %#" PRIx64
	       "; shuffling is %s\n",
	       description, site_threads(site), plan->options.seed, plan->settings.channels, plan->settings.first_index,
	       plan->settings.shuffle ? "on" : "off");
	printf("%8s %14s %14s %14s %14s %9s%s\n", "seconds", "operations", "direct", "copy rings", "descriptors",
	       "host MiB", plan->on_gpu ? "  GPU MiB free" : "");
}

static void print_progress(const struct plan *plan, const struct progress *now)
{
	const struct site_counts *counts = &now->counts;
	printf("%8.1f %14" PRIu64 " %14" PRIu64 " %14" PRIu64 " %14" PRIu64 " %9.1f",
	       (double)now->elapsed / ANVIL_SECOND, counts->operations,
	       counts->operations - counts->queued - counts->descriptors, counts->queued, counts->descriptors,
	       (double)now->host_memory / MIB);
	if (plan->on_gpu)
		printf(" %13.1f", (double)now->gpu_free / MIB);
	putchar('\n');
}

static bool judge(const struct plan *plan, const struct progress *warm, const struct progress *end)
{
	int64_t host = (int64_t)(end->host_memory - warm->host_memory), gpu = (int64_t)(warm->gpu_free - end->gpu_free);
	bool flat = host <= ALLOWED_GROWTH && gpu <= ALLOWED_GROWTH;
	printf("%s: %" PRIu64 " operations with no wrong byte, signal or counter. After the first tenth, host memory "
	       "grew by %.1f MiB",
	       flat ? "PASSED" : "FAILED", end->counts.operations, (double)host / MIB);
	if (plan->on_gpu)
		printf(" and that of the GPU, which other programs may share, by %.1f MiB", (double)gpu / MIB);
	printf("; %g MiB are allowed.\n", ALLOWED_GROWTH / MIB);
	return flat;
}

static bool soak(struct rank *rank)
{
	const struct plan *plan = plan_of(rank);
	uint64_t goal = plan->options.operations ? plan->options.operations : DEFAULT_OPERATIONS;
	uint64_t tenth = ANVIL_MAX(goal / 10, 1);
	uint64_t launch_time = ANVIL_MIN(LAUNCH_TIME, (uint64_t)(plan->options.deadline * ANVIL_SECOND) / 16);
	struct site *site = site_open(rank);
	if (!rank->index)
		print_heading(plan, site);

	struct progress now = {0}, shown = {0}, warm = {0};
	for (uint64_t start = anvil_now(), rounds = 1; now.counts.operations < goal;) {
		struct progress before = now;
		site_run(site, rounds);
		now = measure(rank, site, start);
		uint64_t done = now.counts.operations;
		if (warm.counts.operations < tenth)
			warm = now;
		if (done / tenth > shown.counts.operations / tenth || done >= goal ||
		    now.elapsed - shown.elapsed > MAX_SILENCE) {
			shown = now;
			if (!rank->index)
				print_progress(plan, &now);
		}
		uint64_t rounds_to_mark = (tenth - done % tenth) * rounds / (done - before.counts.operations) + 1;
		rounds = now.elapsed - before.elapsed < launch_time ? 2 * rounds : rounds - rounds / 2;
		rounds = ANVIL_MIN(rounds, rounds_to_mark);
	}
	site_run(site, 0);
	site_close(site);
	return rank->index || judge(plan, &warm, &now);
}

static enum exit_status run(const struct options *options)
{
	/* Copy rings count in 64 bits, descriptor rings in the low 32: both wrap in the first rounds. */
	setenv(ANVIL_SETTING_PREFIX "FIRST_INDEX", "0xFFFFFFFFFFFFFC00", false);
	setenv(ANVIL_SETTING_PREFIX "SDMA_NUM_CHANNELS", "2", false);
	/* Each path has its own. With one set, the CPU platform keeps its copy rings when it shuffles. */
	setenv(ANVIL_SETTING_PREFIX "SDMA_THRESHOLD", "0", false);
	return command_run_job(options, soak);
}

const struct command soak_command = {
	.name = "soak",
	.summary = "Run checked operations of every kind on every path, for as long as you ask, and watch memory.",
	.options = OPTIONS_OF_JOBS | OPTION_OPERATIONS | OPTION_SEED,
	.min_ranks = 1,
	.run = run,
};
