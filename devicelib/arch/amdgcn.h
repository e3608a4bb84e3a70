/* AMD, 64-lane waves. Nothing here names a target, so one bitcode file serves gfx90a, gfx942 and gfx950. */
#ifndef ANVIL_DEVICELIB_ARCH_AMDGCN_H
#define ANVIL_DEVICELIB_ARCH_AMDGCN_H

#define ANVIL_ARCH_AMDGCN

typedef uint64_t anvil_lanes;

/* Keeps what is computed from a variable inside the loops around this point; hoisted, it holds registers throughout. */
#define ANVIL_NO_HOISTING(variable) __asm__ volatile("" : "+v"(variable))
#define ANVIL_NO_HOISTING_OF_CONSTANT(variable) \
	if (__builtin_constant_p(variable))     \
	__asm__ volatile("" : "+s"(variable))

/* Hides a value that all lanes share. Only an optimising compiler knows that they do. */
#ifdef __OPTIMIZE__
#define ANVIL_KEEP_UNIFORM(variable) __asm__ volatile("" : "+s"(variable))
#else
#define ANVIL_KEEP_UNIFORM(variable) ((void)0)
#endif

/* AMD publishes 17 GB/s for one SDMA copy of this size, under a third of a link. */
#define ANVIL_MAX_GROUP_THRESHOLD (64u << 10)

#define ANVIL_DEVICE_DATA static ANVIL_DEVICE __attribute__((unused, aligned(16)))

/* A generic pointer would cost flat instructions, which also wait on the local data share. */
#define ANVIL_GLOBAL(type, address) ((__attribute__((address_space(1))) type *)(uint64_t)(address))
#define ANVIL_CONSTANT(type, address) ((__attribute__((address_space(4))) const type *)(uint64_t)(address))

/* Before clang 22 the scoped builtins are missing, or order too little; after it, HIP's are deprecated. */
#if __clang_major__ >= 22
#define ANVIL_AGENT_FETCH(op, address, value) \
	__scoped_atomic_fetch_##op(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)
#define ANVIL_AGENT_CAS(address, expected, value)                                                               \
	__scoped_atomic_compare_exchange_n(address, expected, value, false, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE, \
					   __MEMORY_SCOPE_DEVICE)
#else
#define ANVIL_AGENT_SCOPE 4
#define ANVIL_AGENT_FETCH(op, address, value) \
	__hip_atomic_fetch_##op(address, value, __ATOMIC_RELAXED, ANVIL_AGENT_SCOPE)
#define ANVIL_AGENT_CAS(address, expected, value)                                                          \
	__hip_atomic_compare_exchange_strong(address, expected, value, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE, \
					     ANVIL_AGENT_SCOPE)
#endif

/*
 * The dispatch packet lies across PCIe, so sizes come from the implicit arguments: three 32-bit counts of workgroups,
 * then their 16-bit sizes. Before version 5 of the code object those bytes are 0, and only the packet has them.
 *
 * Those arguments are read only at fixed offsets. Otherwise LLVM has the kernel ask for hostcalls and a heap, and HIP
 * then launches it only with PCIe atomics.
 */
#define ANVIL_WORDS_AT(pointer) ((__attribute__((address_space(4))) const uint32_t *)(pointer))

ANVIL_INLINE bool anvil_has_implicit_sizes(void)
{
	return __builtin_expect(ANVIL_WORDS_AT(__builtin_amdgcn_implicitarg_ptr())[0] != 0, 1);
}

ANVIL_INLINE uint32_t anvil_dispatch_word(uint32_t index)
{
	uint64_t packet = (uint64_t)__builtin_amdgcn_dispatch_ptr();
	/* Or it would be read whether it is needed or not. */
	ANVIL_KEEP_UNIFORM(packet);
	return ANVIL_CONSTANT(uint32_t, packet)[index];
}

ANVIL_INLINE uint32_t anvil_block_extent(uint32_t dimension)
{
	uint32_t sizes = ANVIL_WORDS_AT(__builtin_amdgcn_implicitarg_ptr())[3 + dimension / 2];
	if (!anvil_has_implicit_sizes())
		sizes = anvil_dispatch_word(1 + dimension / 2);
	return sizes >> dimension % 2 * 16 & 0xFFFF;
}

ANVIL_INLINE uint32_t anvil_grid_extent(uint32_t dimension)
{
	uint32_t blocks = ANVIL_WORDS_AT(__builtin_amdgcn_implicitarg_ptr())[dimension];
	if (!anvil_has_implicit_sizes())
		blocks = anvil_dispatch_word(3 + dimension) / anvil_block_extent(dimension);
	return blocks;
}

ANVIL_INLINE uint32_t anvil_count_below(anvil_lanes lanes)
{
	return __builtin_amdgcn_mbcnt_hi((uint32_t)(lanes >> 32), __builtin_amdgcn_mbcnt_lo((uint32_t)lanes, 0));
}

ANVIL_INLINE uint32_t anvil_lane(void)
{
	return anvil_count_below(UINT64_MAX);
}

ANVIL_INLINE uint32_t anvil_wave_size(void)
{
	return 64;
}

ANVIL_INLINE uint32_t anvil_thread_index(void)
{
	return __builtin_amdgcn_workitem_id_x() +
	       anvil_block_extent(0) *
		       (__builtin_amdgcn_workitem_id_y() + anvil_block_extent(1) * __builtin_amdgcn_workitem_id_z());
}

ANVIL_INLINE uint32_t anvil_block_size(void)
{
	return anvil_block_extent(0) * anvil_block_extent(1) * anvil_block_extent(2);
}

ANVIL_INLINE uint32_t anvil_block_index(void)
{
	return __builtin_amdgcn_workgroup_id_x() +
	       anvil_grid_extent(0) *
		       (__builtin_amdgcn_workgroup_id_y() + anvil_grid_extent(1) * __builtin_amdgcn_workgroup_id_z());
}

ANVIL_INLINE uint32_t anvil_block_count(void)
{
	return anvil_grid_extent(0) * anvil_grid_extent(1) * anvil_grid_extent(2);
}

ANVIL_INLINE uint32_t anvil_count_lanes(anvil_lanes lanes)
{
	return (uint32_t)__builtin_popcountll(lanes);
}

ANVIL_INLINE uint32_t anvil_first_lane(anvil_lanes lanes)
{
	return (uint32_t)__builtin_ctzll(lanes);
}

/* The builtin would need a named target. */
ANVIL_DEVICE uint64_t anvil_llvm_ballot(bool vote) __asm__("llvm.amdgcn.ballot.i64");

ANVIL_INLINE anvil_lanes anvil_ballot(anvil_lanes among, bool vote)
{
	return anvil_llvm_ballot(vote) & among;
}

ANVIL_INLINE anvil_lanes anvil_active_lanes(void)
{
	return anvil_ballot(UINT64_MAX, true);
}

ANVIL_INLINE uint32_t anvil_shuffle32(anvil_lanes among, uint32_t value, uint32_t from)
{
	(void)among;
	return (uint32_t)__builtin_amdgcn_ds_bpermute((int)from * 4, (int)value);
}

ANVIL_INLINE uint64_t anvil_shuffle64(anvil_lanes among, uint64_t value, uint32_t from)
{
	return anvil_shuffle32(among, (uint32_t)value, from) |
	       (uint64_t)anvil_shuffle32(among, (uint32_t)(value >> 32), from) << 32;
}

/* The result is in scalar registers, and so is all that is computed from it alone. */
ANVIL_INLINE uint64_t anvil_broadcast64(anvil_lanes among, uint64_t value)
{
	int lane = (int)anvil_first_lane(among);
	return (uint32_t)__builtin_amdgcn_readlane((int)value, lane) |
	       (uint64_t)(uint32_t)__builtin_amdgcn_readlane((int)(value >> 32), lane) << 32;
}

ANVIL_INLINE anvil_lanes anvil_match(anvil_lanes among, uint64_t value)
{
	anvil_lanes mine = 0;
	for (anvil_lanes left = among; left;) {
		uint64_t theirs = anvil_broadcast64(left, value);
		anvil_lanes equal = anvil_ballot(among, value == theirs);
		if (value == theirs)
			mine = equal;
		left &= ~equal;
	}
	return mine;
}

ANVIL_INLINE void anvil_wave_sync(anvil_lanes among)
{
	(void)among;
	__builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
	__builtin_amdgcn_wave_barrier();
	__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

ANVIL_INLINE void anvil_order_io(void)
{
	__asm__ volatile("s_waitcnt vmcnt(0)" : : : "memory");
}

/* A wave's release waits only for its own stores, so each wave finishes its stores before another releases. */
ANVIL_INLINE void anvil_before_barrier(void)
{
	anvil_order_io();
}

ANVIL_INLINE void anvil_block_sync(void)
{
	__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
	anvil_before_barrier();
	__builtin_amdgcn_s_barrier();
	__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/* A vote would take local data share from the caller's kernel. */
ANVIL_INLINE bool anvil_block_sync_maybe(bool flag)
{
	(void)flag;
	anvil_block_sync();
	return true;
}

#define ANVIL_AMD_ATOMICS(bits)                                                                          \
	ANVIL_INLINE uint##bits##_t anvil_load##bits(const uint##bits##_t *address)                      \
	{                                                                                                \
		return __atomic_load_n(ANVIL_GLOBAL(uint##bits##_t, address), __ATOMIC_RELAXED);         \
	}                                                                                                \
	ANVIL_INLINE uint##bits##_t anvil_acquire##bits(const uint##bits##_t *address)                   \
	{                                                                                                \
		return __atomic_load_n(ANVIL_GLOBAL(uint##bits##_t, address), __ATOMIC_ACQUIRE);         \
	}                                                                                                \
	ANVIL_INLINE void anvil_store##bits(uint##bits##_t *address, uint##bits##_t value)               \
	{                                                                                                \
		ANVIL_NO_HOISTING_OF_CONSTANT(value);                                                    \
		__atomic_store_n(ANVIL_GLOBAL(uint##bits##_t, address), value, __ATOMIC_RELAXED);        \
	}                                                                                                \
	ANVIL_INLINE uint##bits##_t anvil_fetch_add##bits(uint##bits##_t *address, uint##bits##_t value) \
	{                                                                                                \
		return ANVIL_AGENT_FETCH(add, ANVIL_GLOBAL(uint##bits##_t, address), value);             \
	}                                                                                                \
	ANVIL_INLINE uint##bits##_t anvil_cas##bits(uint##bits##_t *address, uint##bits##_t expected,    \
						    uint##bits##_t value)                                \
	{                                                                                                \
		ANVIL_AGENT_CAS(ANVIL_GLOBAL(uint##bits##_t, address), &expected, value);                \
		return expected;                                                                         \
	}
ANVIL_AMD_ATOMICS(32)
ANVIL_AMD_ATOMICS(64)

ANVIL_INLINE void anvil_add64(uint64_t *address, uint64_t value)
{
	__atomic_fetch_add(ANVIL_GLOBAL(uint64_t, address), value, __ATOMIC_RELAXED);
}

ANVIL_INLINE void anvil_or64(uint64_t *address, uint64_t value)
{
	ANVIL_AGENT_FETCH(or, ANVIL_GLOBAL(uint64_t, address), value);
}

ANVIL_INLINE void anvil_and64(uint64_t *address, uint64_t value)
{
	ANVIL_AGENT_FETCH(and, ANVIL_GLOBAL(uint64_t, address), value);
}

ANVIL_INLINE struct anvil_data anvil_load_pair(const uint64_t *address)
{
	struct anvil_data pair = {anvil_load64(address), anvil_load64(address + 1)};
	return pair;
}

ANVIL_INLINE void anvil_store_pair(uint64_t *address, uint64_t low, uint64_t high)
{
	ANVIL_NO_HOISTING(low);
	anvil_store64(address, low);
	ANVIL_NO_HOISTING(high);
	anvil_store64(address + 1, high);
}

ANVIL_INLINE void anvil_release(enum anvil_scope scope)
{
	if (scope == ANVIL_SCOPE_SYSTEM)
		__builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
	else if (scope == ANVIL_SCOPE_DEVICE)
		__builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
	else if (scope == ANVIL_SCOPE_BLOCK)
		__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
	/* LLVM 19 to 22 may drop the wait that holds the next store behind the cache write-back. */
	if (scope >= ANVIL_SCOPE_DEVICE)
		anvil_order_io();
}

ANVIL_INLINE uint32_t anvil_fixed32(const uint32_t *address)
{
	return *ANVIL_CONSTANT(uint32_t, address);
}

ANVIL_INLINE uint64_t anvil_fixed64(const uint64_t *address)
{
	return *ANVIL_CONSTANT(uint64_t, address);
}

typedef uint64_t __attribute__((vector_size(16), may_alias)) anvil_any128;
typedef uint64_t __attribute__((may_alias)) anvil_any64;
typedef uint32_t __attribute__((may_alias)) anvil_any32;

ANVIL_INLINE struct anvil_data anvil_data_load(uint64_t address, uint32_t width)
{
	struct anvil_data data = {0, 0};
	if (width == 16) {
		anvil_any128 both = *ANVIL_GLOBAL(anvil_any128, address);
		data.low = both[0];
		data.high = both[1];
	} else if (width == 8) {
		data.low = *ANVIL_GLOBAL(anvil_any64, address);
	} else if (width == 4) {
		data.low = *ANVIL_GLOBAL(anvil_any32, address);
	} else {
		data.low = *ANVIL_GLOBAL(uint8_t, address);
	}
	return data;
}

ANVIL_INLINE void anvil_data_store(uint64_t address, uint32_t width, struct anvil_data data)
{
	anvil_any128 both = {data.low, data.high};
	if (width == 16)
		*ANVIL_GLOBAL(anvil_any128, address) = both;
	else if (width == 8)
		*ANVIL_GLOBAL(anvil_any64, address) = data.low;
	else if (width == 4)
		*ANVIL_GLOBAL(anvil_any32, address) = (uint32_t)data.low;
	else
		*ANVIL_GLOBAL(uint8_t, address) = (uint8_t)data.low;
}

ANVIL_INLINE void anvil_relax(void)
{
	__builtin_amdgcn_s_sleep(1);
}

ANVIL_INLINE void anvil_sleep_briefly(void)
{
	__builtin_amdgcn_s_sleep(8);
}

/* The counter runs at 100 MHz. The builtin would need a named target. */
ANVIL_INLINE uint64_t anvil_clock(void)
{
	uint64_t ticks;
	__asm__ volatile("s_memrealtime %0\n\ts_waitcnt lgkmcnt(0)" : "=s"(ticks));
	return ticks * 10;
}

#endif
