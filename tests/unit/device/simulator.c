#include "simulator.h"

#include <inttypes.h>
#include <stdlib.h>

#include "coroutine.h"
#include "tests/support/random.h"

#define MAX_THREADS 1024
/* One access in this many is a switch, and one of those switches in this many is a long stall. */
#define SWITCH_ODDS 4
#define STALL_ODDS 64
#define MAX_STALL SIM_TICKS(2000)

struct thread {
	struct anvil_cpu_place place;
	struct sim_kernel *kernel;
	uint64_t wake_at;
	uint64_t among, value, *values; /* of the exchange that it waits in */
	bool in_barrier, flag;
	bool moved_data;
	struct coroutine coroutine;
};

struct sim_kernel {
	void (*run)(const void *argument);
	const void *argument;
	uint32_t count, running;
	struct thread threads[];
};

static struct simulation {
	uint64_t seed, random;
	uint64_t now, timeout;
	unsigned movers;
	uint64_t bytes_accessed, single_bytes;
	enum anvil_scope released;
	struct thread host, *self;
	/* All but those that wait for other lanes. The host never does. */
	struct thread *ready[MAX_THREADS];
	uint32_t n_ready, self_at;
} sim;

static uint32_t roll(uint32_t sides)
{
	return (uint32_t)((test_random(&sim.random) >> 32) * sides >> 32);
}

static void make_ready(struct thread *thread)
{
	CHECK(sim.n_ready < MAX_THREADS);
	sim.ready[sim.n_ready++] = thread;
}

void sim_reset(uint64_t seed, uint64_t timeout)
{
	sim = (struct simulation){.seed = seed,
				  .random = seed,
				  .timeout = timeout,
				  .host.place = {.block_size = 1, .wave_size = 1, .block_count = 1},
				  .self = &sim.host};
	make_ready(&sim.host);
}

void sim_switch(void)
{
	struct thread *from = sim.self;
	do {
		sim.now += SIM_TICK;
		sim.self_at = roll(sim.n_ready);
		sim.self = sim.ready[sim.self_at];
	} while (sim.self->wake_at > sim.now);
	if (sim.self != from)
		coroutine_switch(&from->coroutine, &sim.self->coroutine);
	if (from == &sim.host && sim.now > sim.timeout)
		FAIL("the run with seed %" PRIu64 " hangs", sim.seed);
}

static void suspend(void)
{
	sim.ready[sim.self_at] = sim.ready[--sim.n_ready];
	sim_switch();
}

void sim_sleep(uint64_t duration)
{
	sim.self->wake_at = sim.now + duration;
	sim_switch();
}

void sim_maybe_switch(void)
{
	if (sim.n_ready == 1)
		return;
	uint32_t die = roll(SWITCH_ODDS * STALL_ODDS);
	if (die < STALL_ODDS)
		sim_sleep(die ? 0 : roll(MAX_STALL));
}

void sim_data_access(uint64_t address, uint32_t width)
{
	if (address % width)
		FAIL("a GPU would fault on %u bytes at %#" PRIx64, width, address);
	sim.movers += !sim.self->moved_data;
	sim.self->moved_data = true;
	sim.bytes_accessed += width;
	sim.single_bytes += width == 1;
	if (!roll(SWITCH_ODDS * SWITCH_ODDS))
		sim_maybe_switch();
}

void sim_release(enum anvil_scope scope)
{
	if (!sim.movers && scope > sim.released)
		sim.released = scope;
}

unsigned sim_movers(void)
{
	return sim.movers;
}

uint64_t sim_single_bytes_accessed(void)
{
	return sim.single_bytes;
}

uint64_t sim_bytes_accessed(void)
{
	return sim.bytes_accessed;
}

enum anvil_scope sim_released_before_data(void)
{
	return sim.released;
}

static void run_thread(void)
{
	struct sim_kernel *kernel = sim.self->kernel;
	kernel->run(kernel->argument);
	kernel->running--;
	suspend();
}

struct sim_kernel *sim_start(struct anvil_cpu_grid grid, void (*kernel)(const void *argument), const void *argument)
{
	uint32_t count = grid.blocks * grid.threads;
	struct sim_kernel *started = calloc(1, sizeof(*started) + count * sizeof(struct thread));
	CHECK(started && grid.wave_size && grid.threads % grid.wave_size == 0);
	*started = (struct sim_kernel){kernel, argument, count, count};
	for (uint32_t i = 0; i < count; i++) {
		struct thread *thread = &started->threads[i];
		thread->place = (struct anvil_cpu_place){i % grid.threads, i / grid.threads, grid.threads,
							 grid.wave_size,   grid.lock_step,   grid.blocks};
		thread->kernel = started;
		coroutine_create(&thread->coroutine, run_thread);
		make_ready(thread);
	}
	return started;
}

bool sim_done(const struct sim_kernel *kernel)
{
	return !kernel->running;
}

void sim_join(struct sim_kernel *kernel)
{
	SIM_UNTIL(sim_done(kernel));
	for (uint32_t i = 0; i < kernel->count; i++)
		coroutine_destroy(&kernel->threads[i].coroutine);
	free(kernel);
}

int anvil_cpu_launch(struct anvil_cpu_grid grid, void (*kernel)(const void *argument), const void *argument)
{
	sim_join(sim_start(grid, kernel, argument));
	return 0;
}

const struct anvil_cpu_place *anvil_cpu_self(void)
{
	return &sim.self->place;
}

uint64_t anvil_cpu_clock(void)
{
	return sim.now;
}

/* As on a GPU, lanes meet only if all of them name the same mask. */
void anvil_cpu_exchange(uint64_t among, uint64_t value, uint64_t values[ANVIL_CPU_MAX_WAVE])
{
	struct thread *self = sim.self;
	uint32_t lane = self->place.index & (self->place.wave_size - 1);
	struct thread *wave = self - lane;
	CHECK(among >> lane & 1);
	self->among = among;
	self->value = value;
	self->values = values;
	for (uint64_t left = among; left; left &= left - 1) {
		struct thread *other = &wave[__builtin_ctzll(left)];
		if (other->among != among) {
			suspend();
			return;
		}
		values[other - wave] = other->value;
	}
	for (uint64_t left = among; left; left &= left - 1) {
		struct thread *other = &wave[__builtin_ctzll(left)];
		other->among = 0;
		if (other != self) {
			memcpy(other->values, values, self->place.wave_size * sizeof(*values));
			make_ready(other);
		}
	}
}

bool anvil_cpu_block_any(bool flag)
{
	struct thread *self = sim.self, *block = self - self->place.index;
	self->in_barrier = true;
	self->flag = flag;
	for (uint32_t i = 0; i < self->place.block_size; i++) {
		if (!block[i].in_barrier) {
			suspend();
			return self->flag;
		}
		flag |= block[i].flag;
	}
	for (uint32_t i = 0; i < self->place.block_size; i++) {
		block[i].in_barrier = false;
		block[i].flag = flag;
		if (&block[i] != self)
			make_ready(&block[i]);
	}
	return flag;
}
