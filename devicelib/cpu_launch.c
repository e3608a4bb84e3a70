#include "arch/cpu_launch.h"

#include <anvil/device.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#define DEFAULT_WAVE 32

/* What one lane has said to another. Two values, as a lane can be one exchange ahead of its reader. */
struct letterbox {
	_Atomic uint32_t count;
	uint64_t value[2];
};

struct block {
	pthread_barrier_t barrier;
	/* The number of the last barrier at which some flag was set, by that number's parity. */
	_Atomic uint64_t flagged[2];
};

struct launch {
	void (*kernel)(const void *argument);
	const void *argument;
	pthread_mutex_t gate; /* held while threads are made, since none may run unless all do */
	bool cancelled;
};

struct thread {
	struct anvil_cpu_place place;
	struct launch *launch;
	struct block *block;
	uint64_t barriers;
	pthread_t id;
	struct letterbox to[ANVIL_CPU_MAX_WAVE];
};

static _Thread_local struct thread *self;

const struct anvil_cpu_place *anvil_cpu_self(void)
{
	static const struct anvil_cpu_place alone = {.block_size = 1, .wave_size = 1, .block_count = 1};
	return self ? &self->place : &alone;
}

void anvil_cpu_exchange(uint64_t among, uint64_t value, uint64_t values[ANVIL_CPU_MAX_WAVE])
{
	uint32_t me = self->place.index % self->place.wave_size;
	struct thread *wave = self - me;
	for (uint64_t left = among; left; left &= left - 1) {
		struct letterbox *out = &self->to[__builtin_ctzll(left)];
		uint32_t count = atomic_load_explicit(&out->count, memory_order_relaxed) + 1;
		out->value[count % 2] = value;
		/* Pairs with that lane's acquire below. */
		atomic_store_explicit(&out->count, count, memory_order_release);
	}
	for (uint64_t left = among; left; left &= left - 1) {
		int lane = __builtin_ctzll(left);
		struct letterbox *in = &wave[lane].to[me];
		uint32_t count = atomic_load_explicit(&self->to[lane].count, memory_order_relaxed);
		while ((int32_t)(atomic_load_explicit(&in->count, memory_order_acquire) - count) < 0)
			sched_yield();
		values[lane] = in->value[count % 2];
	}
}

bool anvil_cpu_block_any(bool flag)
{
	if (anvil_cpu_self()->block_size == 1)
		return flag;
	uint64_t number = ++self->barriers;
	if (flag)
		self->block->flagged[number % 2] = number;
	pthread_barrier_wait(&self->block->barrier);
	return self->block->flagged[number % 2] == number;
}

uint64_t anvil_cpu_clock(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void *run_thread(void *argument)
{
	self = argument;
	pthread_mutex_lock(&self->launch->gate);
	pthread_mutex_unlock(&self->launch->gate);
	if (!self->launch->cancelled)
		self->launch->kernel(self->launch->argument);
	return NULL;
}

static int run_grid(const struct anvil_cpu_grid *grid, struct launch *launch, struct block *blocks,
		    struct thread *threads)
{
	int err = 0;
	uint32_t started = 0;
	pthread_mutex_lock(&launch->gate);
	while (started < grid->blocks * grid->threads && !err) {
		struct thread *thread = &threads[started];
		thread->place = (struct anvil_cpu_place){.index = started % grid->threads,
							 .block_index = started / grid->threads,
							 .block_size = grid->threads,
							 .wave_size = grid->wave_size,
							 .lock_step = grid->lock_step,
							 .block_count = grid->blocks};
		thread->launch = launch;
		thread->block = &blocks[thread->place.block_index];
		err = pthread_create(&thread->id, NULL, run_thread, thread);
		started += !err;
	}
	launch->cancelled = err;
	pthread_mutex_unlock(&launch->gate);
	for (uint32_t i = 0; i < started; i++)
		pthread_join(threads[i].id, NULL);
	return -err;
}

int anvil_cpu_launch(struct anvil_cpu_grid grid, void (*kernel)(const void *argument), const void *argument)
{
	if (!grid.blocks || !grid.threads || grid.blocks > UINT16_MAX || grid.threads > UINT16_MAX)
		return -EINVAL;
	if (!grid.wave_size)
		grid.wave_size = 1U << __builtin_ctz(grid.threads | DEFAULT_WAVE);
	if (grid.wave_size > ANVIL_CPU_MAX_WAVE || grid.wave_size & (grid.wave_size - 1) ||
	    grid.threads % grid.wave_size)
		return -EINVAL;

	struct launch launch = {.kernel = kernel, .argument = argument, .gate = PTHREAD_MUTEX_INITIALIZER};
	struct block *blocks = calloc(grid.blocks, sizeof(*blocks));
	struct thread *threads = calloc((size_t)grid.blocks * grid.threads, sizeof(*threads));
	int err = -ENOMEM;
	if (blocks && threads) {
		for (uint32_t i = 0; i < grid.blocks; i++)
			pthread_barrier_init(&blocks[i].barrier, NULL, grid.threads);
		err = run_grid(&grid, &launch, blocks, threads);
		for (uint32_t i = 0; i < grid.blocks; i++)
			pthread_barrier_destroy(&blocks[i].barrier);
	}
	free(threads);
	free(blocks);
	return err;
}
