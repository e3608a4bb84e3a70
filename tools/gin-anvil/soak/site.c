#include "site.h"

#include <anvil/anvil.h>
#include <inttypes.h>
#include <stdlib.h>

#include "plugin/util/system.h"
#include "tools/gin-anvil/device.h"
#include "workers.h"

#define WORKER_GROUPS ANVIL_COUNT_OF(roles)
#define MIN_GPU_WAVE 32
#define LARGEST_ON_CPU 4096
#define POLL_INTERVAL (200 * ANVIL_US)

/* A context with queues and one without keep no order between them, so no worker group has both QUEUED and DESCRIBED.
 */
enum way {
	DIRECT,
	QUEUED,
	DESCRIBED,
	SIGNALS_DESCRIBED, /* direct, but for what carries a signal by index */
};

static const struct role {
	const char *name;
	enum way ways[WORKER_GROUP_PATHS];
	enum anvil_group group;
	uint32_t burst, max_bytes;
	uint32_t cpu_pace; /* the CPU's engines are far slower than its stores */
} roles[] = {
	{"threads, direct", {DIRECT, DIRECT, DIRECT}, ANVIL_THREAD, 32, 64, 16},
	{"threads, copy rings", {QUEUED, QUEUED, QUEUED}, ANVIL_THREAD, 32, 64, 1},
	{"threads, copy rings and direct", {QUEUED, QUEUED, DIRECT}, ANVIL_THREAD, 16, 512, 1},
	/* Signals that wait for another channel split a wave into groups, which then meet in one ring. */
	{"threads, copy rings, short bursts", {QUEUED, QUEUED, QUEUED}, ANVIL_THREAD, 1, 32, 1},
	{"threads, copy rings and direct, short bursts", {QUEUED, QUEUED, DIRECT}, ANVIL_THREAD, 2, 32, 1},
	{"threads, all paths", {QUEUED, DIRECT, SIGNALS_DESCRIBED}, ANVIL_THREAD, 32, 64, 1},
	{"threads, descriptors", {DESCRIBED, DESCRIBED, DESCRIBED}, ANVIL_THREAD, 32, 64, 1},
	{"threads, descriptors and direct", {DESCRIBED, DIRECT, SIGNALS_DESCRIBED}, ANVIL_THREAD, 32, 64, 1},
	{"threads, descriptors of words", {DESCRIBED, DESCRIBED, DESCRIBED}, ANVIL_THREAD, 32, WORDS_ONLY, 1},
	{"waves, all paths", {QUEUED, DIRECT, SIGNALS_DESCRIBED}, ANVIL_WAVE, 8, 8 << 10, 1},
	{"waves, descriptors and direct", {DESCRIBED, DESCRIBED, DIRECT}, ANVIL_WAVE, 8, 8 << 10, 1},
	{"blocks, copy rings and direct", {QUEUED, QUEUED, DIRECT}, ANVIL_BLOCK, 4, 192 << 10, 1},
	{"blocks, descriptors and direct", {DESCRIBED, DIRECT, SIGNALS_DESCRIBED}, ANVIL_BLOCK, 4, 192 << 10, 1},
};

/* In device memory. */
struct tables {
	struct anvil_dev_context paths[WORKER_GROUPS][WORKER_GROUP_PATHS];
	struct worker_group worker_groups[WORKER_GROUPS];
	struct soak_tally tally;
};

struct site {
	struct rank *rank;
	const struct anvil_platform *platform;
	struct anvil_device *device;
	void *stream;
	struct module module;
	struct anvil_comm *comm;
	struct tables *tables, copy;
	unsigned block_size;
	struct soak_launch launch;
};

extern const struct anvil_image soak_image;

static void open_device(struct site *site)
{
	site->device = device_open(site->rank, &site->stream);
	site->module = module_load(site->rank, site->device, &soak_image, (const char *[MAX_KERNELS]){"run_soak"});
	rank_must(site->rank, site->platform->alloc(site->device, sizeof(struct soak_report), ANVIL_MEMORY_HOST,
						    (void **)&site->launch.report));
}

/* Only what is not direct is counted, as counting turns the short cuts off. */
static struct anvil_dev_context steer(struct anvil_dev_context context, enum way way)
{
	/* Where the pump serves every peer, there are no descriptor rings. */
	if (way >= DESCRIBED && !context.descriptors.slots)
		way = QUEUED;
	context.threshold = way == QUEUED || way == DESCRIBED ? 0 : 1U << 30;
	context.flags |= way == DIRECT ? 0 : ANVIL_CONTEXT_COUNT_OPERATIONS;
	if (way == DESCRIBED) {
		context.queues = NULL;
		context.flags |= ANVIL_CONTEXT_PROXY_LARGE;
	}
	if (way == SIGNALS_DESCRIBED)
		context.peer_signals = NULL;
	return context;
}

static uint64_t take(uint64_t *size, uint64_t bytes)
{
	uint64_t offset = *size;
	*size += anvil_round_up(bytes, 16);
	return offset;
}

/* Returns the size of the window. */
static uint64_t form_worker_groups(struct site *site, const struct anvil_context *contexts)
{
	bool on_gpu = plan_of(site->rank)->on_gpu;
	unsigned threads = site->launch.blocks_per_worker_group * site->block_size;
	uint64_t size = 0;
	for (size_t i = 0; i < WORKER_GROUPS; i++) {
		const struct role *role = &roles[i];
		struct worker_group *worker_group = &site->copy.worker_groups[i];
		*worker_group = (struct worker_group){.group = role->group,
						      .burst = role->burst,
						      .max_bytes = on_gpu ? role->max_bytes
									  : ANVIL_MIN(role->max_bytes, LARGEST_ON_CPU),
						      .pace = on_gpu ? 1 : role->cpu_pace};
		unsigned members = role->group == ANVIL_THREAD ? 1
				   : role->group == ANVIL_WAVE ? ANVIL_MIN(site->block_size, MIN_GPU_WAVE)
							       : site->block_size;
		uint64_t slot = worker_group->max_bytes + SLOT_MARGIN,
			 boxes = (uint64_t)(threads / members) * worker_group->burst * slot;
		worker_group->cells = take(&size, threads * sizeof(uint64_t));
		worker_group->ledgers = take(&size, threads * sizeof(struct ledger));
		worker_group->outboxes = take(&size, boxes);
		worker_group->inboxes = take(&size, boxes);
		worker_group->shelf = take(&size, slot);

		struct anvil_dev_context context;
		rank_must(site->rank, anvil_mem_copy(site->comm, &context, anvil_context_device(contexts, (int)i),
						     sizeof(context)));
		/* A peer whose signals are mapped on one path and not on another is the soak's invention. */
		if (role->ways[WORKER_GROUP_PATHS - 1] == SIGNALS_DESCRIBED && context.descriptors.slots)
			rank_must(site->rank, anvil_mem_copy(site->comm, &context.state->proxied,
							     &(uint32_t){ANVIL_PROXIED_DESCRIPTORS}, sizeof(uint32_t)));
		for (int path = 0; path < WORKER_GROUP_PATHS; path++) {
			site->copy.paths[i][path] = steer(context, role->ways[path]);
			/* The CPU's few threads would all take one channel. */
			site->copy.paths[i][path].base_channel += on_gpu ? 0 : (uint32_t)path;
			worker_group->paths[path] = &site->tables->paths[i][path];
		}
	}
	return size;
}

static void connect_worker_groups(struct site *site)
{
	struct rank *rank = site->rank;
	struct anvil_comm_config comm = {.size = sizeof(comm),
					 .rank = rank->index,
					 .nranks = rank->count,
					 .allgather = rank_gather,
					 .allgather_arg = rank};
	rank_must(site->rank, anvil_comm_create(&comm, &site->comm));
	int threads = (int)(site->launch.blocks_per_worker_group * site->block_size);
	struct anvil_context_config config = {.size = sizeof(config),
					      .contexts = WORKER_GROUPS,
					      .signals = threads * SIGNALS_PER_CALLER,
					      .counters = threads};
	struct anvil_context *contexts;
	rank_must(site->rank, anvil_context_create(site->comm, &config, &contexts));
	rank_must(site->rank, anvil_mem_alloc(site->comm, sizeof(*site->tables), (void **)&site->tables));
	uint64_t size = form_worker_groups(site, contexts);
	rank_must(site->rank, anvil_mem_copy(site->comm, site->tables, &site->copy, sizeof(site->copy)));

	void *memory;
	struct anvil_window *window;
	rank_must(site->rank, anvil_mem_alloc(site->comm, size, &memory));
	rank_must(site->rank, anvil_window_register(site->comm, memory, size, 0, &window));
	site->launch.window = anvil_window_device(window);
	site->launch.worker_groups = site->tables->worker_groups;
	site->launch.tally = &site->tables->tally;
}

struct site *site_open(struct rank *rank)
{
	const struct plan *plan = plan_of(rank);
	struct site *site = malloc(sizeof(*site));
	if (!site)
		rank_fail(rank, "no host memory");
	/* All blocks of all ranks on a GPU must be resident at once, beside the pump. */
	bool roomy = plan->on_gpu && plan->nranks <= 4 * plan->devices;
	*site = (struct site){.rank = rank,
			      .platform = plan->platform,
			      .block_size = plan->on_gpu ? SOAK_THREADS : 2,
			      .launch = {.blocks_per_worker_group = roomy ? 2 : 1,
					 .seed = plan->options.seed,
					 .timeout = (uint64_t)(plan->options.deadline * ANVIL_SECOND) / 2}};
	rank_doing(rank, "loading the kernel");
	open_device(site);
	rank_doing(rank, "connecting");
	connect_worker_groups(site);
	site_run(site, 0);
	return site;
}

static _Noreturn void report_finding(struct site *site, enum finding finding)
{
	static const char *const findings[] = {
		[FOUND_STATUS] = "a call failed",
		[FOUND_LOST_SIGNAL] = "a signal did not come in half of --deadline",
		[FOUND_EXTRA_SIGNAL] = "a signal was repeated or wrong",
		[FOUND_EXTRA_COUNT] = "a counter was raised too often",
		[FOUND_WRONG_PUT] = "a put's bytes were wrong, or its signal, counter or flush came early",
		[FOUND_WRONG_GET] = "a get's bytes were wrong, or its flush came early",
	};
	const struct soak_report *report = site->launch.report;
	rank_report(site->rank,
		    "%s: found %#" PRIx64 " for %#" PRIx64 ", with rank %u, in round %" PRIu64
		    " of caller %u (%s), seed %" PRIu64,
		    findings[finding], report->found, report->expected, report->peer, report->round, report->caller,
		    roles[report->worker_group].name, site->launch.seed);
	if (finding >= FOUND_WRONG_PUT)
		rank_report(site->rank, "that word is at offset %" PRIu64 " of the window", report->offset);
	rank_must(site->rank, anvil_comm_error(site->comm));
	rank_give_up();
}

void site_run(struct site *site, uint64_t rounds)
{
	struct soak_launch *launch = &site->launch;
	launch->number++;
	launch->first_round += launch->rounds;
	launch->rounds = rounds;
	rank_barrier(site->rank);
	rank_doing(site->rank, "in launch %u", launch->number);
	struct anvil_launch grid = {site->module.kernels[0], WORKER_GROUPS * launch->blocks_per_worker_group,
				    site->block_size, launch, sizeof(*launch)};
	rank_must(site->rank, site->platform->kernels->launch(site->device, site->stream, &grid));
	/* A kernel that has found something never ends. */
	for (unsigned block = 0; block < grid.blocks;) {
		uint32_t finding = __atomic_load_n(&launch->report->finding, __ATOMIC_ACQUIRE);
		if (finding)
			report_finding(site, (enum finding)finding);
		if (__atomic_load_n(&launch->report->finished[block], __ATOMIC_ACQUIRE) == launch->number)
			block++;
		else
			anvil_sleep(POLL_INTERVAL);
	}
	rank_must(site->rank, site->platform->kernels->stream_wait(site->device, site->stream));
	rank_must(site->rank, anvil_comm_error(site->comm));
}

struct site_counts site_count(struct site *site)
{
	struct site_counts counts = {0};
	rank_must(site->rank,
		  anvil_mem_copy(site->comm, &counts.operations, &site->tables->tally.operations, sizeof(uint64_t)));
	for (size_t i = 0; i < WORKER_GROUPS; i++) {
		uint64_t by_path[ANVIL_PATH_COUNT];
		rank_must(site->rank, anvil_mem_copy(site->comm, by_path, site->copy.paths[i][0].state->operations,
						     sizeof(by_path)));
		counts.queued += by_path[ANVIL_PATH_QUEUED];
		counts.descriptors += by_path[ANVIL_PATH_DESCRIPTOR];
	}
	return counts;
}

unsigned site_threads(const struct site *site)
{
	return WORKER_GROUPS * site->launch.blocks_per_worker_group * site->block_size;
}

void site_close(struct site *site)
{
	rank_doing(site->rank, "closing");
	rank_barrier(site->rank);
	anvil_comm_destroy(site->comm);
	rank_barrier(site->rank);
	site->platform->free(site->device, site->launch.report, sizeof(struct soak_report), ANVIL_MEMORY_HOST);
	module_unload(site->rank, site->device, &site->module);
	device_close(site->device, site->stream);
	free(site);
}
