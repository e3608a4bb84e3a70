/*
 * All that differs between devices. Each architecture defines:
 *
 *   anvil_lanes                  a mask of a wave's lanes
 *   anvil_lane, _wave_size, _thread_index, _block_size, _block_index, _block_count
 *   anvil_active_lanes           lanes that are certain to run the code that follows together
 *   anvil_ballot, _shuffle, _match, _wave_sync      among the lanes of a mask, all of which call
 *   anvil_count_lanes, _first_lane           of a mask
 *   anvil_block_sync             a barrier
 *   anvil_block_sync_maybe       a barrier that returns false only if no thread's flag is set
 *   anvil_load*, _store*, _add64 relaxed, system scope
 *   anvil_acquire*               loads that later reads cannot pass, system scope
 *   anvil_load_pair, _store_pair two such words, aligned to 16 bytes
 *   anvil_fetch_*, _or64, _and64 relaxed, among this device's threads; anvil_cas* also acquire
 *   anvil_release(scope)         earlier accesses, and those seen, take effect before the next store or add
 *   anvil_order_io               earlier stores reach the engine before later ones
 *   anvil_fixed32, _fixed64      loads of what does not change while a kernel runs, which a compiler may hoist
 *   anvil_data_load, _data_store plain accesses of 1, 4, 8 or 16 aligned bytes
 *   anvil_relax, _sleep_briefly, _clock   a pause in a wait; a longer one; nanoseconds
 *   ANVIL_DEVICE_DATA            declares data in the device's memory
 *   anvil_full_fence, _add64_and_see, _acquire_add64   only where the executor runs
 *   anvil_load_own_pair          likewise; of words that only this device's threads write
 *   anvil_cycles                 only under GDAKI's view
 *   anvil_copy_long              only with ANVIL_HAS_LONG_COPY
 *
 * On the CPU every load acquires and every store releases, and fences are empty: ThreadSanitizer follows only that.
 */
#ifndef ANVIL_DEVICELIB_ARCH_ARCH_H
#define ANVIL_DEVICELIB_ARCH_ARCH_H

#include "../../abi/action.h"
#include "linkage.h"

struct anvil_data {
	uint64_t low, high;
};

#if defined(__NVPTX__) || defined(__CUDACC__) || defined(__CUDA__)
#include "nvptx.h"
#elif defined(__AMDGCN__) || defined(__HIP__)
#include "amdgcn.h"
#else
#include "cpu.h"
#endif

#define ANVIL_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

ANVIL_INLINE uint64_t anvil_fixed(const void *address, size_t size)
{
	return size == 8 ? anvil_fixed64((const uint64_t *)address) : anvil_fixed32((const uint32_t *)address);
}

/* Before a loop whose code should stay short. */
#ifdef ANVIL_ARCH_CPU
#define ANVIL_ROLLED
#else
#define ANVIL_ROLLED _Pragma("unroll 1")
#endif

#ifndef ANVIL_CHECKED
#define ANVIL_CHECKED(pointer) ((void)0)
#define ANVIL_KEEP_THREE(a, b, c) ((void)0)
#endif
/* Makes a 64-bit variable's value one that the compiler cannot work out again, or work on earlier.
 * ANVIL_KEEP_THREE() does so for three of 32 bits. */
#define ANVIL_KEEP(variable) ANVIL_CHECKED(variable)

/*
 * Reads a 4- or 8-byte field that does not change while a kernel runs. Its address must be readable whatever was
 * tested before, or come from a pointer that went through ANVIL_CHECKED() after the test.
 */
#define ANVIL_FIXED(field) ((__typeof__((field) + 0))anvil_fixed(&(field), sizeof(__typeof__(field))))

ANVIL_INLINE anvil_lanes anvil_lane_bit(uint32_t lane)
{
	return (anvil_lanes)1 << lane;
}

/* Whether the caller is one of `lanes`. */
ANVIL_INLINE bool anvil_among(anvil_lanes lanes)
{
	return lanes >> anvil_lane() & 1;
}

ANVIL_INLINE anvil_lanes anvil_whole_wave(void)
{
	return (anvil_lanes)(UINT64_MAX >> (64 - anvil_wave_size()));
}

/* The lanes below the lowest of `lanes`; all, if it is empty. */
ANVIL_INLINE anvil_lanes anvil_lanes_before(anvil_lanes lanes)
{
	return (lanes - 1) & ~lanes;
}

#ifndef ANVIL_ARCH_AMDGCN
ANVIL_INLINE uint32_t anvil_count_below(anvil_lanes lanes)
{
	return anvil_count_lanes(lanes & (anvil_lane_bit(anvil_lane()) - 1));
}

/* The value of the first lane `among` those that call. */
ANVIL_INLINE uint64_t anvil_broadcast64(anvil_lanes among, uint64_t value)
{
	return anvil_shuffle64(among, value, anvil_first_lane(among));
}

/* Only AMD needs these: see amdgcn.h. */
#define ANVIL_NO_HOISTING(variable) ((void)0)
#define anvil_before_barrier() ((void)0)
#endif

#endif
