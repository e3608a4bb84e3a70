/* NVIDIA, sm_70 and later. Inline PTX serves both nvcc and clang, whose own atomics drop scopes and orders. */
#ifndef ANVIL_DEVICELIB_ARCH_NVPTX_H
#define ANVIL_DEVICELIB_ARCH_NVPTX_H

typedef uint32_t anvil_lanes;

#define ANVIL_ARCH_NVPTX

#define ANVIL_DEVICE_DATA static ANVIL_DEVICE __attribute__((unused, aligned(16)))

#define ANVIL_PTX_REGISTER(name, special)                            \
	ANVIL_INLINE uint32_t name(void)                             \
	{                                                            \
		uint32_t value;                                      \
		__asm__("mov.u32 %0, %%" special ";" : "=r"(value)); \
		return value;                                        \
	}
ANVIL_PTX_REGISTER(anvil_lane, "laneid")
ANVIL_PTX_REGISTER(anvil_tid_x, "tid.x")
ANVIL_PTX_REGISTER(anvil_tid_y, "tid.y")
ANVIL_PTX_REGISTER(anvil_tid_z, "tid.z")
ANVIL_PTX_REGISTER(anvil_ntid_x, "ntid.x")
ANVIL_PTX_REGISTER(anvil_ntid_y, "ntid.y")
ANVIL_PTX_REGISTER(anvil_ntid_z, "ntid.z")
ANVIL_PTX_REGISTER(anvil_ctaid_x, "ctaid.x")
ANVIL_PTX_REGISTER(anvil_ctaid_y, "ctaid.y")
ANVIL_PTX_REGISTER(anvil_ctaid_z, "ctaid.z")
ANVIL_PTX_REGISTER(anvil_nctaid_x, "nctaid.x")
ANVIL_PTX_REGISTER(anvil_nctaid_y, "nctaid.y")
ANVIL_PTX_REGISTER(anvil_nctaid_z, "nctaid.z")

ANVIL_INLINE uint32_t anvil_wave_size(void)
{
	return 32;
}

ANVIL_INLINE uint32_t anvil_thread_index(void)
{
	return anvil_tid_x() + anvil_ntid_x() * (anvil_tid_y() + anvil_ntid_y() * anvil_tid_z());
}

ANVIL_INLINE uint32_t anvil_block_size(void)
{
	return anvil_ntid_x() * anvil_ntid_y() * anvil_ntid_z();
}

ANVIL_INLINE uint32_t anvil_block_index(void)
{
	return anvil_ctaid_x() + anvil_nctaid_x() * (anvil_ctaid_y() + anvil_nctaid_y() * anvil_ctaid_z());
}

ANVIL_INLINE uint32_t anvil_block_count(void)
{
	return anvil_nctaid_x() * anvil_nctaid_y() * anvil_nctaid_z();
}

ANVIL_INLINE uint32_t anvil_count_lanes(anvil_lanes lanes)
{
	uint32_t count;
	__asm__("popc.b32 %0, %1;" : "=r"(count) : "r"(lanes));
	return count;
}

ANVIL_INLINE uint32_t anvil_first_lane(anvil_lanes lanes)
{
	return anvil_count_lanes((lanes - 1) & ~lanes);
}

ANVIL_INLINE anvil_lanes anvil_active_lanes(void)
{
	anvil_lanes lanes;
	__asm__ volatile("activemask.b32 %0;" : "=r"(lanes));
	return lanes;
}

ANVIL_INLINE anvil_lanes anvil_ballot(anvil_lanes among, bool vote)
{
	anvil_lanes lanes;
	__asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, %2; }"
			 : "=r"(lanes)
			 : "r"((uint32_t)vote), "r"(among));
	return lanes;
}

ANVIL_INLINE uint32_t anvil_shuffle32(anvil_lanes among, uint32_t value, uint32_t from)
{
	__asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, %2;" : "+r"(value) : "r"(from), "r"(among));
	return value;
}

ANVIL_INLINE uint64_t anvil_shuffle64(anvil_lanes among, uint64_t value, uint32_t from)
{
	return anvil_shuffle32(among, (uint32_t)value, from) |
	       (uint64_t)anvil_shuffle32(among, (uint32_t)(value >> 32), from) << 32;
}

ANVIL_INLINE anvil_lanes anvil_match(anvil_lanes among, uint64_t value)
{
	anvil_lanes lanes;
	__asm__ volatile("match.any.sync.b64 %0, %1, %2;" : "=r"(lanes) : "l"(value), "r"(among));
	return lanes;
}

ANVIL_INLINE void anvil_wave_sync(anvil_lanes among)
{
	__asm__ volatile("bar.warp.sync %0;" : : "r"(among) : "memory");
}

/* The compilers' own barriers: they gather a diverged warp first, and are never duplicated. */
ANVIL_INLINE void anvil_block_sync(void)
{
	__syncthreads();
}

ANVIL_INLINE bool anvil_block_sync_maybe(bool flag)
{
#ifdef __NVCC__
	return __syncthreads_or(flag);
#else
	return __nvvm_bar0_or(flag);
#endif
}

#define ANVIL_PTX_LOAD(name, type, instruction, reg)                                                   \
	ANVIL_INLINE type name(const type *address)                                                    \
	{                                                                                              \
		type value;                                                                            \
		__asm__ volatile(instruction " %0, [%1];" : "=" reg(value) : "l"(address) : "memory"); \
		return value;                                                                          \
	}
ANVIL_PTX_LOAD(anvil_load32, uint32_t, "ld.relaxed.sys.global.u32", "r")
ANVIL_PTX_LOAD(anvil_load64, uint64_t, "ld.relaxed.sys.global.u64", "l")
ANVIL_PTX_LOAD(anvil_acquire32, uint32_t, "ld.acquire.sys.global.u32", "r")
ANVIL_PTX_LOAD(anvil_acquire64, uint64_t, "ld.acquire.sys.global.u64", "l")

#define ANVIL_PTX_STORE(name, type, instruction, reg)                                               \
	ANVIL_INLINE void name(type *address, type value)                                           \
	{                                                                                           \
		__asm__ volatile(instruction " [%0], %1;" : : "l"(address), reg(value) : "memory"); \
	}
ANVIL_PTX_STORE(anvil_store32, uint32_t, "st.relaxed.sys.global.u32", "r")
ANVIL_PTX_STORE(anvil_store64, uint64_t, "st.relaxed.sys.global.u64", "l")
ANVIL_PTX_STORE(anvil_add64, uint64_t, "red.relaxed.sys.global.add.u64", "l")
ANVIL_PTX_STORE(anvil_or64, uint64_t, "red.relaxed.gpu.global.or.b64", "l")
ANVIL_PTX_STORE(anvil_and64, uint64_t, "red.relaxed.gpu.global.and.b64", "l")

#define ANVIL_PTX_FETCH_ADD(name, type, suffix, reg)                                    \
	ANVIL_INLINE type name(type *address, type value)                               \
	{                                                                               \
		__asm__ volatile("atom.relaxed.gpu.global.add." suffix " %0, [%1], %0;" \
				 : "+" reg(value)                                       \
				 : "l"(address)                                         \
				 : "memory");                                           \
		return value;                                                           \
	}
ANVIL_PTX_FETCH_ADD(anvil_fetch_add32, uint32_t, "u32", "r")
ANVIL_PTX_FETCH_ADD(anvil_fetch_add64, uint64_t, "u64", "l")

/* For the pump: once its result is there, the add has been made at the memory's home. */
ANVIL_INLINE uint64_t anvil_add64_and_see(uint64_t *address, uint64_t value)
{
	__asm__ volatile("atom.relaxed.sys.global.add.u64 %0, [%1], %0;" : "+l"(value) : "l"(address) : "memory");
	return value;
}

/* Returns what was there, and acquires. */
#define ANVIL_PTX_CAS(name, type, suffix, reg)                                              \
	ANVIL_INLINE type name(type *address, type expected, type value)                    \
	{                                                                                   \
		__asm__ volatile("atom.acquire.gpu.global.cas." suffix " %0, [%1], %2, %0;" \
				 : "+" reg(value)                                           \
				 : "l"(address), reg(expected)                              \
				 : "memory");                                               \
		return value;                                                               \
	}
ANVIL_PTX_CAS(anvil_cas32, uint32_t, "b32", "r")
ANVIL_PTX_CAS(anvil_cas64, uint64_t, "b64", "l")

/* Two neighbouring words, each read or written whole. */
ANVIL_INLINE struct anvil_data anvil_load_pair(const uint64_t *address)
{
	struct anvil_data pair;
	__asm__ volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
			 : "=l"(pair.low), "=l"(pair.high)
			 : "l"(address)
			 : "memory");
	return pair;
}

/* From host memory, an H200 gets a wave's work requests in 1.3 us this way, and in 2.2 at system scope. */
ANVIL_INLINE struct anvil_data anvil_load_own_pair(const uint64_t *address)
{
	struct anvil_data pair;
	__asm__ volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
			 : "=l"(pair.low), "=l"(pair.high)
			 : "l"(address)
			 : "memory");
	return pair;
}

ANVIL_INLINE void anvil_store_pair(uint64_t *address, uint64_t low, uint64_t high)
{
	__asm__ volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};"
			 :
			 : "l"(address), "l"(low), "l"(high)
			 : "memory");
}

ANVIL_INLINE void anvil_release(enum anvil_scope scope)
{
	if (scope == ANVIL_SCOPE_SYSTEM)
		__asm__ volatile("fence.acq_rel.sys;" : : : "memory");
	else if (scope == ANVIL_SCOPE_DEVICE)
		__asm__ volatile("fence.acq_rel.gpu;" : : : "memory");
	else if (scope == ANVIL_SCOPE_BLOCK)
		__asm__ volatile("fence.acq_rel.cta;" : : : "memory");
}

/* For the pump: anvil_fetch_add64() that acquires. */
ANVIL_INLINE uint64_t anvil_acquire_add64(uint64_t *address, uint64_t value)
{
	__asm__ volatile("atom.acquire.gpu.global.add.u64 %0, [%1], %0;" : "+l"(value) : "l"(address) : "memory");
	return value;
}

/* For the pump: a store before it and a load after it keep their order, as the CPU sees them. */
ANVIL_INLINE void anvil_full_fence(void)
{
	__asm__ volatile("fence.sc.sys;" : : : "memory");
}

ANVIL_INLINE void anvil_order_io(void)
{
	anvil_release(ANVIL_SCOPE_SYSTEM);
}

/* The compiler takes the two below for arithmetic, and may lift them out of a loop and above any test in it. */
#define ANVIL_CHECKED(pointer) __asm__ volatile("" : "+l"(pointer))
#define ANVIL_KEEP_THREE(a, b, c) __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c))

ANVIL_INLINE uint32_t anvil_fixed32(const uint32_t *address)
{
	uint32_t value;
	__asm__("ld.global.nc.u32 %0, [%1];" : "=r"(value) : "l"(address));
	return value;
}

ANVIL_INLINE uint64_t anvil_fixed64(const uint64_t *address)
{
	uint64_t value;
	__asm__("ld.global.nc.u64 %0, [%1];" : "=l"(value) : "l"(address));
	return value;
}

/* An engine reads each byte once, and must not meet an old copy in this SM's cache. */
#ifdef ANVIL_ENGINE
#define ANVIL_PTX_DATA_LOAD "ld.relaxed.sys.global"
#else
#define ANVIL_PTX_DATA_LOAD "ld.global"
#endif

ANVIL_INLINE struct anvil_data anvil_data_load(uint64_t address, uint32_t width)
{
	struct anvil_data data = {0, 0};
	if (width == 16)
		__asm__ volatile(ANVIL_PTX_DATA_LOAD ".v2.u64 {%0, %1}, [%2];"
				 : "=l"(data.low), "=l"(data.high)
				 : "l"(address)
				 : "memory");
	else if (width == 8)
		__asm__ volatile(ANVIL_PTX_DATA_LOAD ".u64 %0, [%1];" : "=l"(data.low) : "l"(address) : "memory");
	else if (width == 4)
		__asm__ volatile(ANVIL_PTX_DATA_LOAD ".u32 %0, [%1];" : "=l"(data.low) : "l"(address) : "memory");
	else
		__asm__ volatile(ANVIL_PTX_DATA_LOAD ".u8 %0, [%1];" : "=l"(data.low) : "l"(address) : "memory");
	return data;
}

ANVIL_INLINE void anvil_data_store(uint64_t address, uint32_t width, struct anvil_data data)
{
	if (width == 16)
		__asm__ volatile("st.global.v2.u64 [%0], {%1, %2};"
				 :
				 : "l"(address), "l"(data.low), "l"(data.high)
				 : "memory");
	else if (width == 8)
		__asm__ volatile("st.global.u64 [%0], %1;" : : "l"(address), "l"(data.low) : "memory");
	else if (width == 4)
		__asm__ volatile("st.global.u32 [%0], %1;" : : "l"(address), "l"(data.low) : "memory");
	else
		__asm__ volatile("st.global.u8 [%0], %1;" : : "l"(address), "l"(data.low) : "memory");
}

#define ANVIL_HAS_LONG_COPY
/* Each batch of loads takes a round trip. With more than 8, NCCL's own examples no longer fit 512 threads in an SM. */
#define ANVIL_LONG_COPY_DEPTH 8u
#define ANVIL_FETCHED_BYTES 768u

/* Brings so many bytes into the SM's cache in one round trip, for a register a sector. An H100 ignores prefetches. */
ANVIL_INLINE void anvil_prefetch(uint64_t src, uint32_t bytes)
{
	uint32_t words[ANVIL_FETCHED_BYTES / 32] = {0}, all = 0;
#pragma unroll
	for (uint32_t i = 0; i < ANVIL_FETCHED_BYTES / 32; i++)
		if (32 * i < bytes)
			words[i] = (uint32_t)anvil_data_load(src + 32 * i, 4).low;
#pragma unroll
	for (const uint32_t *word = words; word != words + ANVIL_FETCHED_BYTES / 32; word++)
		all ^= *word;
	/* The assembler drops loads that nothing depends on. */
	if (all == 0xA7B1F00D)
		__asm__ volatile("nanosleep.u32 0;");
}

/* Both addresses and the size, of at most 2 GiB, are multiples of 16. */
ANVIL_INLINE void anvil_copy_long(uint64_t dst, uint64_t src, uint64_t size, uint32_t member, uint32_t threads)
{
	uint32_t stride = 16 * threads, bytes = (uint32_t)size;
#pragma unroll 1
	for (uint32_t at = 16 * member; at < bytes; at += ANVIL_LONG_COPY_DEPTH * stride) {
		if (threads == 1 && at % ANVIL_FETCHED_BYTES == 0)
			anvil_prefetch(src + at, bytes - at);
		struct anvil_data data[ANVIL_LONG_COPY_DEPTH] = {{0, 0}};
#pragma unroll
		for (uint32_t i = 0; i < ANVIL_LONG_COPY_DEPTH; i++)
			if (i * stride < bytes - at)
				data[i] = anvil_data_load(src + at + i * stride, 16);
#pragma unroll
		for (uint32_t i = 0; i < ANVIL_LONG_COPY_DEPTH; i++)
			if (i * stride < bytes - at)
				anvil_data_store(dst + at + i * stride, 16, data[i]);
	}
}

ANVIL_INLINE void anvil_relax(void)
{
}

ANVIL_INLINE void anvil_sleep_briefly(void)
{
	__asm__ volatile("nanosleep.u32 128;");
}

ANVIL_INLINE uint64_t anvil_clock(void)
{
	uint64_t now;
	__asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
	return now;
}

/* The SM's clock, in which NCCL gives timeouts. */
ANVIL_INLINE uint64_t anvil_cycles(void)
{
	uint64_t now;
	__asm__ volatile("mov.u64 %0, %%clock64;" : "=l"(now) : : "memory");
	return now;
}

#endif
