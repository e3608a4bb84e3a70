/* What cpu.h needs of anvil_cpu_launch(): where a thread is in its grid, and how threads meet. */
#ifndef ANVIL_DEVICELIB_ARCH_CPU_LAUNCH_H
#define ANVIL_DEVICELIB_ARCH_CPU_LAUNCH_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ANVIL_CPU_MAX_WAVE 64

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
