/*
 * A simulated GPU for the device library: include this before any of its headers, and link simulator.c in place of
 * cpu_launch.c. Lanes are coroutines that a seed switches among at atomic and data accesses, and the clock counts
 * switches. So a run repeats exactly, whatever the machine's load. Memory is sequentially consistent.
 */
#ifndef ANVIL_TESTS_DEVICE_SIMULATOR_H
#define ANVIL_TESTS_DEVICE_SIMULATOR_H

#include "anvil/device.h"
#include "devicelib/arch/cpu_launch.h"
#include "tests/support/check.h"

/* This also selects the GPU's form of devicelib/common/copy.h. */
#define ANVIL_SIMULATED_GPU
#define ANVIL_CPU_ON_ATOMIC() sim_maybe_switch()
#define ANVIL_CPU_ON_DATA(address, width) sim_data_access(address, width)
#define ANVIL_CPU_ON_RELEASE(scope) sim_release(scope)
#define ANVIL_CPU_YIELD() sim_switch()

/* What the clock, in nanoseconds, gains at each switch. */
#define SIM_TICK 10ULL
#define SIM_TICKS(count) (SIM_TICK * (count))

/* The caller, which plays the host, lets the kernels run. */
#define SIM_UNTIL(condition) \
	while (!(condition)) \
	sim_switch()

struct sim_kernel;

/* Starts afresh. A run that lasts more than `timeout` nanoseconds has hung, and fails the test. */
void sim_reset(uint64_t seed, uint64_t timeout);

/* Like anvil_cpu_launch(), which also works, but does not wait. The wave size must be given. */
struct sim_kernel *sim_start(struct anvil_cpu_grid grid, void (*kernel)(const void *argument), const void *argument);
bool sim_done(const struct sim_kernel *kernel);
/* Waits for the kernel and frees it. */
void sim_join(struct sim_kernel *kernel);

/* Takes the caller off the GPU for a while. */
void sim_sleep(uint64_t duration);
/* How many threads have moved data since the reset, and how many bytes they have loaded and stored. */
unsigned sim_movers(void);
uint64_t sim_bytes_accessed(void);
uint64_t sim_single_bytes_accessed(void);
/* The widest scope at which anything was released before the first data access since the reset. */
enum anvil_scope sim_released_before_data(void);

void sim_switch(void);
void sim_maybe_switch(void);
void sim_data_access(uint64_t address, uint32_t width);
void sim_release(enum anvil_scope scope);

#endif
