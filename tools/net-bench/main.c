/* Times the network path beside a bare libfabric program: two threads, in alternating rounds, with the data checked. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "plugin/util/system.h"
#include "tools/gin-anvil/figures.h"
#include "tools/net-bench/bench.h"

#define USAGE "usage: net-bench host | gpu | scale"
#define WINDOW_BYTES (16U << 20)
#define ROUNDS 9

enum figure {
	ROUND_TRIP,
	BANDWIDTH,
	RATE,
};

struct measure {
	const char *name, *target;
	enum figure figure;
	size_t bytes;
	unsigned count, depth;
};

static const struct measure on_host[] = {
	{"8 B put+signal round trip (us)", "at most 1.3x", ROUND_TRIP, 8, 3000, 1024},
	{"4 MiB puts (GB/s)", "at least 0.85x", BANDWIDTH, 4U << 20, 64, 4},
	{"8 B puts (million/s)", "at least 5x", RATE, 8, 30000, 1024},
};
static const struct measure on_gpu[] = {
	{"4 MiB puts, GPU to GPU (GB/s)", "at least 0.7x", BANDWIDTH, 4U << 20, 64, 4},
};

struct meeting *meeting_create(int nranks)
{
	struct meeting *meeting =
		mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (meeting == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	pthread_barrierattr_t shared;
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&meeting->barrier, &shared, (unsigned)nranks);
	meeting->nranks = nranks;
	return meeting;
}

struct runner {
	const struct contender *contender;
	void *side;
	uint64_t signals;
};

struct rank {
	int rank;
	bool gpu;
	struct meeting *meeting;
	struct runner bare, plugin;
	uint64_t *expected, *found;
};

static void await_signal(struct runner *runner)
{
	runner->signals++;
	while (runner->contender->poll(runner->side) < runner->signals)
		;
}

/* Rank 0 puts, and the time ends when rank 1 has answered the last signal. */
static void exchange(int rank, struct runner *runner, const struct measure *measure)
{
	const bool answered = measure->figure == ROUND_TRIP;
	for (unsigned i = 0; i < measure->count; i++) {
		const bool signal = answered || i + 1 == measure->count;
		const size_t offset = i * measure->bytes % WINDOW_BYTES;
		if (!rank)
			runner->contender->put(runner->side, offset, measure->bytes, signal, measure->depth);
		if (signal)
			await_signal(runner);
		if (rank && signal)
			runner->contender->put(runner->side, 0, 8, true, measure->depth);
	}
}

/* Keeps this side going until neither has a put left. */
static void settle(struct runner *runner)
{
	static atomic_uint arrivals;
	while (!runner->contender->idle(runner->side))
		runner->contender->poll(runner->side);
	for (unsigned all = arrivals++ / 2 * 2 + 2; arrivals < all;)
		runner->contender->poll(runner->side);
}

static double run(struct rank *self, struct runner *runner, const struct measure *measure)
{
	const size_t bytes = ANVIL_MIN(measure->count * measure->bytes, WINDOW_BYTES);
	for (size_t i = 0; i < bytes / sizeof(uint64_t); i++)
		self->expected[i] = i * 0x9E3779B97F4A7C15ULL + runner->signals + 1;
	runner->contender->write_source(runner->side, self->expected, bytes);
	pthread_barrier_wait(&self->meeting->barrier);

	const uint64_t start = anvil_now();
	exchange(self->rank, runner, measure);
	const double nanoseconds = (double)(anvil_now() - start) / measure->count;

	runner->contender->read_target(runner->side, self->found, bytes);
	if (self->rank && memcmp(self->found, self->expected, bytes) != 0)
		errx(EXIT_FAILURE, "%s: the data are wrong", measure->name);
	settle(runner);
	return measure->figure == ROUND_TRIP  ? nanoseconds / 1e3
	       : measure->figure == BANDWIDTH ? (double)measure->bytes / nanoseconds
					      : 1e3 / nanoseconds;
}

static void compare_contenders(struct rank *self, const struct measure *measure)
{
	double bare[ROUNDS], plugin[ROUNDS], ratios[ROUNDS];
	run(self, &self->bare, measure);
	run(self, &self->plugin, measure);
	for (int round = 0; round < ROUNDS; round++) {
		bare[round] = run(self, &self->bare, measure);
		plugin[round] = run(self, &self->plugin, measure);
		ratios[round] = plugin[round] / bare[round];
	}
	const double ratio = percentile(ratios, ROUNDS, 50);
	if (!self->rank)
		printf("%-32s %8.2f %9.2f %7.2fx (%5.2f to %5.2f)  %s\n", measure->name, percentile(bare, ROUNDS, 50),
		       percentile(plugin, ROUNDS, 50), ratio, ratios[0], ratios[ROUNDS - 1], measure->target);
}

static void *run_rank(void *arg)
{
	struct rank *self = arg;
	self->expected = malloc(WINDOW_BYTES);
	self->found = malloc(WINDOW_BYTES);
	if (!self->expected || !self->found)
		errx(EXIT_FAILURE, "out of memory");
	self->bare = (struct runner){&bare_contender,
				     bare_contender.open(self->meeting, self->rank, WINDOW_BYTES, false), 0};
	self->plugin = (struct runner){&plugin_contender,
				       plugin_contender.open(self->meeting, self->rank, WINDOW_BYTES, self->gpu), 0};
	if (!self->rank)
		printf("Provider %s; medians of %d rounds. The bare program uses host memory.\n%-32s %8s %9s %8s %16s  %s\n",
		       bare_provider, ROUNDS, "", "bare", "gin-anvil", "ratio", "", "target");
	for (size_t i = 0; i < (self->gpu ? ANVIL_COUNT_OF(on_gpu) : ANVIL_COUNT_OF(on_host)); i++)
		compare_contenders(self, self->gpu ? &on_gpu[i] : &on_host[i]);
	pthread_barrier_wait(&self->meeting->barrier);
	plugin_contender.close(self->plugin.side);
	bare_contender.close(self->bare.side);
	free(self->found);
	free(self->expected);
	return NULL;
}

int main(int argc, char **argv)
{
	const char *mode = argc == 2 ? argv[1] : "";
	const bool gpu = !strcmp(mode, "gpu"), scale = !strcmp(mode, "scale");
	if (!gpu && !scale && strcmp(mode, "host") != 0)
		errx(2, USAGE);
	setlinebuf(stdout);
	setenv("NCCL_GIN_ANVIL_FORCE_NET", "1", true);
	setenv("NCCL_GIN_ANVIL_PLATFORM", gpu ? "auto" : "cpu", true);
	setenv("NCCL_SOCKET_IFNAME", "=lo", false);
	if (scale) {
		measure_scaling();
		return EXIT_SUCCESS;
	}
	struct meeting *meeting = meeting_create(2);
	struct rank ranks[2] = {{.rank = 0, .gpu = gpu, .meeting = meeting},
				{.rank = 1, .gpu = gpu, .meeting = meeting}};
	pthread_t second;
	if (pthread_create(&second, NULL, run_rank, &ranks[1]))
		errx(EXIT_FAILURE, "cannot start a thread");
	run_rank(&ranks[0]);
	pthread_join(second, NULL);
	return EXIT_SUCCESS;
}
