/* Kernels on the CPU platform: a function that a grid of threads runs. Part of the CPU archive. */
#ifndef ANVIL_DEVICELIB_ARCH_CPU_LAUNCH_H
#define ANVIL_DEVICELIB_ARCH_CPU_LAUNCH_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ANVIL_CPU_MAX_WAVE 64

struct anvil_cpu_grid {
	uint32_t blocks;
	uint32_t threads;   /* per block */
	uint32_t wave_size; /* a power of two up to 64 that divides `threads`; 0 takes the largest such up to 32 */
	bool lock_step;	    /* a promise that a wave's lanes make every queued call together, as a GPU's would */
};

/* Runs `kernel` on every thread of the grid at once, and waits for them. Returns 0 or a negative errno. */
int anvil_cpu_launch(struct anvil_cpu_grid grid, void (*kernel)(const void *argument), const void *argument);

/* The rest serves arch/cpu.h. */
struct anvil_cpu_place {
	uint32_t index, block_index, block_size, wave_size;
	bool lock_step;
	uint32_t block_count;
};

__attribute__((const)) const struct anvil_cpu_place *anvil_cpu_self(void);
void anvil_cpu_exchange(uint64_t among, uint64_t value, uint64_t values[ANVIL_CPU_MAX_WAVE]);
bool anvil_cpu_block_any(bool flag);
uint64_t anvil_cpu_clock(void);

#ifdef __cplusplus
}
#endif

#endif
