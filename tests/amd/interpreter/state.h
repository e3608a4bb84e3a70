/* What the parts of the interpreter share. Names and numbers are those of AMD's CDNA instruction set guides. */
#ifndef ANVIL_TESTS_AMD_INTERPRETER_STATE_H
#define ANVIL_TESTS_AMD_INTERPRETER_STATE_H

#include <stdlib.h>
#include <string.h>

#include "tests/amd/interpreter/amdgcn.h"

#define LANES 64
/* NOLINTBEGIN(bugprone-macro-parentheses): `lane` is a name */
#define FOR_EACH_LANE(lane, mask)                 \
	for (uint64_t lane##_left = (mask), lane; \
	     lane##_left && (lane = (unsigned)__builtin_ctzll(lane##_left), true); lane##_left &= lane##_left - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

#define MACHINE_GFX90A 0x3F
#define MACHINE_GFX950 0x4F
/* The high half of a flat address in a lane's own memory. */
#define PRIVATE_APERTURE 0xFFFF0001u

enum operand {
	VCC = 106,
	EXEC = 126,
	NO_REGISTER = 127,
	SCALARS = 128,
	SDWA = 249,
	DPP = 250,
	LITERAL = 255,
	FIRST_VGPR = 256,
};

struct amdgcn_descriptor {
	uint32_t group_bytes, private_bytes, argument_bytes, unused;
	int64_t entry;
	uint32_t reserved[5], rsrc3, rsrc1, rsrc2;
	uint16_t properties, preloaded;
};

#define MAX_KERNELS 32

struct amdgcn_code {
	char *base;
	size_t size;
	unsigned machine, count;
	struct amdgcn_kernel kernels[MAX_KERNELS];
};

struct wave {
	struct run *run;
	struct group *group;
	const uint32_t *at, *next; /* this instruction, and the first dword that has not been fetched */
	uint32_t s[SCALARS];
	bool scc, at_barrier, ended;
	uint32_t (*v)[LANES];
	unsigned vgprs, first_accumulator;
	char *private_memory;
	uint64_t accesses; /* what vmcnt counts, since the start */
};

struct group {
	struct wave *waves;
	unsigned running, at_barrier;
	struct store_queue *stores;
	struct cache *cache;
	unsigned turns;
};

#define TLB_ENTRIES 16

struct run {
	const struct amdgcn_dispatch *dispatch;
	unsigned machine;
	uint64_t random, stores;
	struct amdgcn_range own[3], tlb[TLB_ENTRIES]; /* the first are the code, the arguments and the packet */
	unsigned next_entry;
};

_Noreturn void amdgcn_die(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Names the kernel and the instruction. */
_Noreturn void wave_die(const struct wave *wave, const char *why);
#define REFUSE_IF(wave, condition) ((condition) ? wave_die(wave, "the interpreter does not know it") : (void)0)

void *allocate_zeroed(size_t size);

static inline uint32_t bits(uint64_t word, unsigned first, unsigned count)
{
	return (uint32_t)(word >> first & ((1ull << count) - 1));
}

static inline int64_t sign_extend(uint64_t value, unsigned count)
{
	unsigned unused = (64 - count) % 64;
	return (int64_t)(value << unused) >> unused;
}

static inline unsigned roll(struct run *run, unsigned sides)
{
	run->random = run->random * 6364136223846793005u + 1442695040888963407u;
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): no caller passes 0 */
	return (unsigned)(run->random >> 33) % sides;
}

static inline uint64_t get_pair(const struct wave *wave, unsigned first)
{
	return wave->s[first] | (uint64_t)wave->s[first + 1] << 32;
}

static inline void set_pair(struct wave *wave, unsigned first, uint64_t value)
{
	wave->s[first] = (uint32_t)value;
	wave->s[first + 1] = (uint32_t)(value >> 32);
}

static inline uint32_t *vgpr(const struct wave *wave, unsigned index)
{
	if (index >= wave->vgprs)
		wave_die(wave, "it names a register that the kernel does not have");
	return wave->v[index];
}

/* Any operand but a vector register. It fetches a literal. */
uint64_t scalar_operand(struct wave *wave, unsigned operand, bool wide);

/* Each runs the instruction that starts with `word`. The first returns whether the wave gives way to others. */
bool run_control(struct wave *wave, uint32_t word);
void run_scalar(struct wave *wave, uint32_t word);
void run_vector(struct wave *wave, uint32_t word);
void run_access(struct wave *wave, uint32_t word);

/* memory.c */

enum effect {
	STORE,
	STORE_THROUGH, /* past the cache */
	SWAP,
	COMPARE_SWAP,
	ADD,
	SUBTRACT,
	UNSIGNED_MIN,
	UNSIGNED_MAX,
	AND,
	OR,
	XOR,
	WRITE_BACK,
};

/* One instruction's access to global memory. */
struct access {
	enum effect effect;
	unsigned bytes;
	uint64_t lanes, address[LANES];
	uint32_t data[LANES][4];
};

void memory_open(struct group *group, struct cache *shared);
void memory_close(struct group *group, bool owns_cache);
void memory_load_constant(struct wave *wave, uint64_t address, uint32_t *dwords, unsigned count);
/* These two leave what they read in the access. */
void memory_load(struct wave *wave, struct access *access, bool past_cache);
void memory_exchange(struct wave *wave, struct access *access);
void memory_post(struct wave *wave, const struct access *access);
void memory_invalidate(struct wave *wave);
/* Completes all but the wave's `allowed` latest accesses. */
void memory_wait(struct wave *wave, unsigned allowed);
/* What hardware does unasked, after a wave's turn. */
void memory_drift(struct wave *wave);

#endif
