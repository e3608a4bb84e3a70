/* Decodes GDAKI's work requests, and writes their completions; abi/gdaki.h has the formats. */
#ifndef ANVIL_DEVICELIB_COMMON_WORK_REQUEST_H
#define ANVIL_DEVICELIB_COMMON_WORK_REQUEST_H

#include "op.h"

ANVIL_INLINE uint32_t anvil_swap32(uint32_t value)
{
	return value << 24 | (value & 0xFF00) << 8 | (value >> 8 & 0xFF00) | value >> 24;
}

ANVIL_INLINE uint64_t anvil_swap64(uint64_t value)
{
	return (uint64_t)anvil_swap32((uint32_t)value) << 32 | anvil_swap32((uint32_t)(value >> 32));
}

/* Kernels leave the fields that an opcode does not use undefined. */
struct anvil_work {
	uint32_t opcode;
	uint16_t index;
	enum anvil_verb verb;
	bool adds, waits;
	bool known; /* it is one that a queue pair of its kind takes */
	uint32_t remote_key, local_key;
	uint32_t bytes, count; /* the latter as it is written, with ANVIL_WQE_INLINE */
	uint64_t remote_offset, local_offset;
	uint64_t value; /* the inline data, the operand, or the low half of the index that is awaited */
};

/* The low bits of a request's index, from its first word. */
ANVIL_INLINE uint16_t anvil_wqe_index(uint64_t word)
{
	return (uint16_t)(anvil_swap32((uint32_t)word) >> 8);
}

/* Makes a slot look as request `index` would have left it. */
ANVIL_INLINE void anvil_wqe_set_index(struct anvil_wqe *slot, uint64_t index)
{
	slot->word[0] = anvil_swap32((uint32_t)(uint16_t)index << 8);
}

/* No branches: the lanes of a wave have different kinds, and would take turns. */
ANVIL_INLINE struct anvil_work anvil_wqe_decode(const uint64_t word[ANVIL_WQE_USED_WORDS], bool companion)
{
	struct anvil_work work;
	uint32_t opcode = (uint32_t)word[0] >> 24, count = anvil_swap32((uint32_t)word[4]);
	bool writes = opcode == ANVIL_WQE_WRITE, reads = opcode == ANVIL_WQE_READ;
	bool is_value = writes & ((count & ANVIL_WQE_INLINE) != 0);
	work.opcode = opcode;
	work.index = anvil_wqe_index(word[0]);
	work.verb = is_value ? ANVIL_VERB_PUT_VALUE
		    : writes ? ANVIL_VERB_PUT
		    : reads  ? ANVIL_VERB_GET
			     : ANVIL_VERB_NONE;
	work.adds = opcode == ANVIL_WQE_FETCH_ADD;
	work.waits = opcode == ANVIL_WQE_WAIT;
	work.remote_key = (uint32_t)word[3];
	work.local_key = (uint32_t)(word[4] >> 32);
	work.bytes = is_value ? count - ANVIL_WQE_INLINE : (writes | reads) ? count : 0;
	work.count = count;
	work.remote_offset = anvil_swap64(word[2]);
	work.local_offset = anvil_swap64(word[5]);
	work.value = work.adds	  ? anvil_swap64(word[4])
		     : work.waits ? anvil_swap32((uint32_t)word[3])
				  : word[4] >> 32 | word[5] << 32;
	work.known = companion ? work.waits | (work.adds & (work.value == 1))
			       : writes | reads | work.adds | (opcode == ANVIL_WQE_NOP) | (opcode == ANVIL_WQE_DUMP);
	return work;
}

/* What the words of a free slot of the proxy engine's hold. None is a possible opcode, offset, key or byte count. */
#define ANVIL_WQE_POISON(place) (0xE5C3A1F7FFB9D3E1ull + 2 * (uint64_t)(place) * 0x100000001ull)

ANVIL_INLINE void anvil_wqe_poison(struct anvil_wqe *slot)
{
	for (uint32_t i = 0; i < ANVIL_WQE_USED_WORDS; i++)
		anvil_store64(slot->word + i, ANVIL_WQE_POISON(i));
}

ANVIL_INLINE bool anvil_is_window_key(uint32_t key)
{
	return (key & ~ANVIL_KEY_ENTRY_MASK) == ANVIL_KEY_WINDOW;
}

ANVIL_INLINE uint32_t *anvil_cqe_at(uint32_t *cqes, uint32_t cq_depth, uint64_t index)
{
	return cqes + (size_t)((uint32_t)index & (cq_depth - 1)) * (ANVIL_CQE_BYTES / 4) + ANVIL_CQE_WORD;
}

/* What says that request `index` has succeeded. No entry tells of an error, as kernels would poll it for ever. */
ANVIL_INLINE uint32_t anvil_cqe_word(uint32_t cq_depth, uint64_t index)
{
	return anvil_swap32((uint32_t)index << 16 | (((uint32_t)index & cq_depth) != 0));
}

#endif
