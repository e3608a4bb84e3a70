/*
 * An interpreter of the gfx90a, gfx942 and gfx950 instructions that compilers make of integer code. It ends the process
 * at any other. The 64 lanes of a wave run in lock step, and a seed interleaves the waves. memory.c says how long
 * stores are held back. It has no notion of time, and trusts the compiler to wait for loads and to avoid hazards.
 */
#ifndef ANVIL_TESTS_AMD_INTERPRETER_AMDGCN_H
#define ANVIL_TESTS_AMD_INTERPRETER_AMDGCN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct amdgcn_code;

struct amdgcn_kernel {
	const struct amdgcn_code *code;
	const char *name;
	const struct amdgcn_descriptor *descriptor;
	uint32_t argument_bytes; /* of its first argument */
	uint32_t segment_bytes;	 /* of all, the implicit ones included */
	uint32_t private_bytes, group_bytes;
};

/* `machine` is the target's number in an ELF header. */
struct amdgcn_code *amdgcn_load(const void *image, unsigned machine);
void amdgcn_unload(struct amdgcn_code *code);
/* Null if there is none. */
const struct amdgcn_kernel *amdgcn_find(const struct amdgcn_code *code, const char *name);

enum amdgcn_memory {
	AMDGCN_UNCACHED,
	AMDGCN_CACHED,
	AMDGCN_DOORBELLS,
};

struct amdgcn_range {
	uint64_t start, size;
	enum amdgcn_memory memory;
};

/* One dimension only. */
struct amdgcn_dispatch {
	const struct amdgcn_kernel *kernel;
	const void *arguments; /* the whole segment */
	unsigned blocks, threads;
	uint64_t seed;
	uint64_t max_instructions; /* 0: no limit */
	bool keeps_stale_lines;	   /* an acquire does not drop what the cache has read */
	bool hides_packet;	   /* reading the dispatch packet, which lies across PCIe, is a page fault */

	unsigned gpu;
	/* The mapping that holds an address. It does not return if there is none. */
	struct amdgcn_range (*translate)(unsigned gpu, uint64_t address);
	/* In place of a store to AMDGCN_DOORBELLS. */
	void (*ring)(unsigned gpu, uint64_t address, uint64_t value);
};

/* Runs on the caller's thread. Returns how many instructions the waves ran in all. */
uint64_t amdgcn_run(const struct amdgcn_dispatch *dispatch);

#endif
