/*
 * Runs one of four broken kernels, or its fix, on two ranks that are threads; docs/debugging.md finds each bug.
 * A C compiler builds it for the CPU platform, `nvcc -x cu` for NVIDIA GPUs and `hipcc -x hip` for AMD's.
 */
#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define PLATFORM "hip"
#define GPU(name) hip##name
#elif defined(__CUDACC__)
#define PLATFORM "cuda"
#define GPU(name) cuda##name
#else
#define PLATFORM "cpu"
#endif

#include <anvil/anvil.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "early_reuse.h"
#include "lost_signal.h"
#include "stale_window.h"
#include "weak_signal.h"

#define WINDOW_BYTES (CHUNKS * CHUNK_BYTES)

enum example {
	LOST_SIGNAL,
	EARLY_REUSE,
	WEAK_SIGNAL,
	STALE_WINDOW,
	EXAMPLES,
};

static const char *const names[EXAMPLES] = {"lost-signal", "early-reuse", "weak-signal", "stale-window"};

struct launch {
	int example;
	struct job job;
};

ANVIL_INLINE void run_example(const struct launch *launch)
{
	if (launch->example == LOST_SIGNAL)
		lost_signal(&launch->job);
	else if (launch->example == EARLY_REUSE)
		early_reuse(&launch->job);
	else if (launch->example == WEAK_SIGNAL)
		weak_signal(&launch->job);
	else
		stale_window(&launch->job);
}

/* The other rank may be waiting for this one. */
static void require(bool ok, const char *why)
{
	if (ok)
		return;
	fprintf(stderr, "broken: %s\n", why);
	_Exit(EXIT_FAILURE);
}

static void check(int err)
{
	require(!err, anvil_last_error());
}

#ifdef GPU

static void check_gpu(GPU(Error_t) err)
{
	require(err == GPU(Success), GPU(GetErrorString)(err));
}

static void take_device(int rank)
{
	int devices;
	check_gpu(GPU(GetDeviceCount)(&devices));
	check_gpu(GPU(SetDevice)(rank % devices));
}

__global__ void kernel(struct launch launch)
{
	run_example(&launch);
}

static void run_kernel(const struct launch *launch)
{
	kernel<<<1, 256, 0, GPU(StreamPerThread)>>>(*launch);
	check_gpu(GPU(GetLastError)());
	check_gpu(GPU(StreamSynchronize)(GPU(StreamPerThread)));
}

#else

static void take_device(int rank)
{
	(void)rank;
}

static void kernel(const void *launch)
{
	run_example(launch);
}

static void run_kernel(const struct launch *launch)
{
	int err = anvil_cpu_launch((struct anvil_cpu_grid){.blocks = 1, .threads = 1}, kernel, launch);
	require(!err, strerror(-err));
}

#endif

static struct rank {
	int index;
	struct launch launch;
	const void *offer; /* to the all-gather */
	struct notes notes;
} ranks[RANKS];

static pthread_barrier_t barrier;

static int allgather(void *rank, const void *mine, void *all, size_t bytes)
{
	((struct rank *)rank)->offer = mine;
	pthread_barrier_wait(&barrier);
	for (int peer = 0; peer < RANKS; peer++)
		memcpy((char *)all + peer * bytes, ranks[peer].offer, bytes);
	pthread_barrier_wait(&barrier);
	return 0;
}

static void *run_rank(void *argument)
{
	struct rank *rank = (struct rank *)argument;
	struct anvil_comm_config comm_config = {sizeof(comm_config), rank->index, RANKS, allgather, rank, PLATFORM};
	struct anvil_context_config context_config = {sizeof(context_config), 1, 1, 0, 0};
	struct anvil_comm *comm;
	struct anvil_context *context;
	struct anvil_window *in, *out;
	void *received, *sent, *notes;
	take_device(rank->index);
	check(anvil_comm_create(&comm_config, &comm));
	check(anvil_mem_alloc(comm, WINDOW_BYTES, &received));
	check(anvil_mem_alloc(comm, WINDOW_BYTES, &sent));
	check(anvil_mem_alloc(comm, sizeof(struct notes), &notes));
	check(anvil_window_register(comm, sent, WINDOW_BYTES, 0, &out));
	check(anvil_context_create(comm, &context_config, &context));

	struct job *job = &rank->launch.job;
	job->context = anvil_context_device(context, 0);
	job->out = anvil_window_device(out);
	job->notes = (struct notes *)notes;
	for (job->step = 1; job->step <= (rank->launch.example == STALE_WINDOW ? 2 : 1); job->step++) {
		check(anvil_window_register(comm, received, WINDOW_BYTES, 0, &in));
		job->in = anvil_window_device(in);
		run_kernel(&rank->launch);
		check(anvil_comm_error(comm));
		pthread_barrier_wait(&barrier);
		anvil_window_deregister(in);
	}
	check(anvil_mem_copy(comm, &rank->notes, notes, sizeof(rank->notes)));
	anvil_comm_destroy(comm);
	return NULL;
}

int main(int argc, char **argv)
{
	bool fixed = argc == 3 && !strcmp(argv[2], "--fixed");
	int example = argc == 2 || fixed ? 0 : EXAMPLES;
	while (example < EXAMPLES && strcmp(argv[1], names[example]) != 0)
		example++;
	if (example == EXAMPLES) {
		fprintf(stderr, "usage: broken lost-signal|early-reuse|weak-signal|stale-window [--fixed]\n");
		return 2;
	}

	pthread_t threads[RANKS];
	pthread_barrier_init(&barrier, NULL, RANKS);
	for (int i = 0; i < RANKS; i++) {
		ranks[i].index = i;
		ranks[i].launch.example = example;
		ranks[i].launch.job.fixed = fixed;
		require(!pthread_create(&threads[i], NULL, run_rank, &ranks[i]), "cannot start a rank's thread");
	}
	for (int i = 0; i < RANKS; i++)
		pthread_join(threads[i], NULL);
	uint64_t wrong = ranks[RECEIVER].notes.wrong_messages;
	printf("%s: %" PRIu64 " wrong messages\n", names[example], wrong);
	return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
