/* CPU threads. One that anvil_cpu_launch() did not start is a wave and a block by itself. */
#ifndef ANVIL_DEVICELIB_ARCH_CPU_H
#define ANVIL_DEVICELIB_ARCH_CPU_H

#include <sched.h>
#include <string.h>

#include "cpu_launch.h"

typedef uint64_t anvil_lanes;

#define ANVIL_ARCH_CPU
#define ANVIL_DEVICE_DATA static __attribute__((unused, aligned(16)))

/* A simulated GPU has its own of these, by which it sees every access and decides who runs next. */
#ifndef ANVIL_SIMULATED_GPU
#define ANVIL_CPU_ON_ATOMIC() ((void)0)
#define ANVIL_CPU_ON_DATA(address, width) ((void)0)
#define ANVIL_CPU_ON_RELEASE(scope) ((void)(scope))
#define ANVIL_CPU_YIELD() sched_yield()
#endif

ANVIL_INLINE uint32_t anvil_wave_size(void)
{
	return anvil_cpu_self()->wave_size;
}

ANVIL_INLINE uint32_t anvil_thread_index(void)
{
	return anvil_cpu_self()->index;
}

ANVIL_INLINE uint32_t anvil_lane(void)
{
	return anvil_thread_index() & (anvil_wave_size() - 1);
}

ANVIL_INLINE uint32_t anvil_block_size(void)
{
	return anvil_cpu_self()->block_size;
}

ANVIL_INLINE uint32_t anvil_block_index(void)
{
	return anvil_cpu_self()->block_index;
}

ANVIL_INLINE uint32_t anvil_block_count(void)
{
	return anvil_cpu_self()->block_count;
}

ANVIL_INLINE uint32_t anvil_count_lanes(anvil_lanes lanes)
{
	return (uint32_t)__builtin_popcountll(lanes);
}

ANVIL_INLINE uint32_t anvil_first_lane(anvil_lanes lanes)
{
	return (uint32_t)__builtin_ctzll(lanes);
}

ANVIL_INLINE anvil_lanes anvil_active_lanes(void)
{
	return anvil_cpu_self()->lock_step ? UINT64_MAX >> (64 - anvil_wave_size()) : (anvil_lanes)1 << anvil_lane();
}

ANVIL_INLINE bool anvil_alone(anvil_lanes among)
{
	return !(among & (among - 1));
}

ANVIL_INLINE anvil_lanes anvil_match(anvil_lanes among, uint64_t value)
{
	if (anvil_alone(among))
		return among;
	uint64_t values[ANVIL_CPU_MAX_WAVE];
	anvil_cpu_exchange(among, value, values);
	anvil_lanes equal = 0;
	for (; among; among &= among - 1)
		equal |= values[anvil_first_lane(among)] == value ? among & -among : 0;
	return equal;
}

ANVIL_INLINE anvil_lanes anvil_ballot(anvil_lanes among, bool vote)
{
	anvil_lanes like_me = anvil_match(among, vote);
	return vote ? like_me : among & ~like_me;
}

ANVIL_INLINE uint64_t anvil_shuffle64(anvil_lanes among, uint64_t value, uint32_t from)
{
	if (anvil_alone(among))
		return value;
	uint64_t values[ANVIL_CPU_MAX_WAVE];
	anvil_cpu_exchange(among, value, values);
	return values[from];
}

ANVIL_INLINE uint32_t anvil_shuffle32(anvil_lanes among, uint32_t value, uint32_t from)
{
	return (uint32_t)anvil_shuffle64(among, value, from);
}

ANVIL_INLINE void anvil_wave_sync(anvil_lanes among)
{
	anvil_match(among, 0);
}

ANVIL_INLINE bool anvil_block_sync_maybe(bool flag)
{
	return anvil_cpu_block_any(flag);
}

ANVIL_INLINE void anvil_block_sync(void)
{
	anvil_cpu_block_any(false);
}

#define ANVIL_CPU_ATOMICS(bits)                                                                                    \
	ANVIL_INLINE uint##bits##_t anvil_load##bits(const uint##bits##_t *address)                                \
	{                                                                                                          \
		ANVIL_CPU_ON_ATOMIC();                                                                             \
		return __atomic_load_n(address, __ATOMIC_ACQUIRE);                                                 \
	}                                                                                                          \
	ANVIL_INLINE uint##bits##_t anvil_acquire##bits(const uint##bits##_t *address)                             \
	{                                                                                                          \
		return anvil_load##bits(address);                                                                  \
	}                                                                                                          \
	ANVIL_INLINE void anvil_store##bits(uint##bits##_t *address, uint##bits##_t value)                         \
	{                                                                                                          \
		ANVIL_CPU_ON_ATOMIC();                                                                             \
		__atomic_store_n(address, value, __ATOMIC_RELEASE);                                                \
	}                                                                                                          \
	ANVIL_INLINE uint##bits##_t anvil_fetch_add##bits(uint##bits##_t *address, uint##bits##_t value)           \
	{                                                                                                          \
		ANVIL_CPU_ON_ATOMIC();                                                                             \
		return __atomic_fetch_add(address, value, __ATOMIC_ACQ_REL);                                       \
	}                                                                                                          \
	ANVIL_INLINE uint##bits##_t anvil_cas##bits(uint##bits##_t *address, uint##bits##_t expected,              \
						    uint##bits##_t value)                                          \
	{                                                                                                          \
		ANVIL_CPU_ON_ATOMIC();                                                                             \
		__atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE); \
		return expected;                                                                                   \
	}
ANVIL_CPU_ATOMICS(32)
ANVIL_CPU_ATOMICS(64)

ANVIL_INLINE void anvil_add64(uint64_t *address, uint64_t value)
{
	anvil_fetch_add64(address, value);
}

ANVIL_INLINE uint64_t anvil_add64_and_see(uint64_t *address, uint64_t value)
{
	return anvil_fetch_add64(address, value);
}

ANVIL_INLINE void anvil_or64(uint64_t *address, uint64_t value)
{
	ANVIL_CPU_ON_ATOMIC();
	__atomic_fetch_or(address, value, __ATOMIC_ACQ_REL);
}

ANVIL_INLINE void anvil_and64(uint64_t *address, uint64_t value)
{
	ANVIL_CPU_ON_ATOMIC();
	__atomic_fetch_and(address, value, __ATOMIC_ACQ_REL);
}

ANVIL_INLINE struct anvil_data anvil_load_pair(const uint64_t *address)
{
	struct anvil_data pair = {anvil_load64(address), anvil_load64(address + 1)};
	return pair;
}

ANVIL_INLINE struct anvil_data anvil_load_own_pair(const uint64_t *address)
{
	return anvil_load_pair(address);
}

ANVIL_INLINE void anvil_store_pair(uint64_t *address, uint64_t low, uint64_t high)
{
	anvil_store64(address, low);
	anvil_store64(address + 1, high);
}

ANVIL_INLINE void anvil_release(enum anvil_scope scope)
{
	ANVIL_CPU_ON_RELEASE(scope);
}

#define anvil_acquire_add64 anvil_fetch_add64

/* For the pump. An exchange, as ThreadSanitizer knows no fences. */
ANVIL_INLINE void anvil_full_fence(void)
{
	static uint32_t meeting_point;
	__atomic_fetch_add(&meeting_point, 1, __ATOMIC_SEQ_CST);
}

/* A doorbell may be write-combined device memory, which a release does not order. */
ANVIL_INLINE void anvil_order_io(void)
{
#ifdef __x86_64__
	__asm__ volatile("sfence" : : : "memory");
#elif defined(__aarch64__)
	__asm__ volatile("dsb st" : : : "memory");
#else
	__sync_synchronize();
#endif
}

ANVIL_INLINE uint32_t anvil_fixed32(const uint32_t *address)
{
	return *address;
}

/* Atomic, because a window's record changes when it is deregistered; and the field may be a pointer. */
ANVIL_INLINE uint64_t anvil_fixed64(const uint64_t *address)
{
	return __atomic_load_n(address, __ATOMIC_ACQUIRE);
}

ANVIL_INLINE struct anvil_data anvil_data_load(uint64_t address, uint32_t width)
{
	struct anvil_data data = {0, 0};
	ANVIL_CPU_ON_DATA(address, width);
	memcpy(&data, (const void *)address, width);
	return data;
}

ANVIL_INLINE void anvil_data_store(uint64_t address, uint32_t width, struct anvil_data data)
{
	ANVIL_CPU_ON_DATA(address, width);
	memcpy((void *)address, &data, width);
}

/* Spinning is a thousand times slower than yielding once threads outnumber cores. */
ANVIL_INLINE void anvil_relax(void)
{
	ANVIL_CPU_YIELD();
}

ANVIL_INLINE void anvil_sleep_briefly(void)
{
	ANVIL_CPU_YIELD();
}

ANVIL_INLINE uint64_t anvil_clock(void)
{
	return anvil_cpu_clock();
}

#endif
