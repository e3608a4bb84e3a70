/* Builds and decodes SDMA packets, one to a slot. */
#ifndef ANVIL_DEVICELIB_COMMON_PACKET_H
#define ANVIL_DEVICELIB_COMMON_PACKET_H

#include "op.h"

ANVIL_INLINE struct anvil_sdma_slot anvil_packet_copy(uint64_t dst, uint64_t src, uint32_t bytes)
{
	struct anvil_sdma_slot slot = {{ANVIL_SDMA_COPY, bytes - 1, 0, (uint32_t)src, (uint32_t)(src >> 32),
					(uint32_t)dst, (uint32_t)(dst >> 32), ANVIL_SDMA_NOP}};
	return slot;
}

ANVIL_INLINE bool anvil_packet_can_write(uint64_t dst, uint64_t bytes)
{
	return (bytes == 4 || bytes == 8) && !(dst & 3);
}

/* The value travels in the packet; see anvil_packet_can_write(). */
ANVIL_INLINE struct anvil_sdma_slot anvil_packet_write(uint64_t dst, uint64_t value, uint32_t bytes)
{
	struct anvil_sdma_slot slot = {{ANVIL_SDMA_WRITE, (uint32_t)dst, (uint32_t)(dst >> 32), bytes / 4 - 1,
					(uint32_t)value, bytes == 8 ? (uint32_t)(value >> 32) : ANVIL_SDMA_NOP,
					ANVIL_SDMA_NOP, ANVIL_SDMA_NOP}};
	return slot;
}

ANVIL_INLINE struct anvil_sdma_slot anvil_packet_add(uint64_t address, uint64_t operand)
{
	struct anvil_sdma_slot slot = {{ANVIL_SDMA_ATOMIC_ADD64, (uint32_t)address, (uint32_t)(address >> 32),
					(uint32_t)operand, (uint32_t)(operand >> 32), 0, 0, 0}};
	return slot;
}

/* Stores 32 bits once all earlier packets have run. Unlike an add, it needs no PCIe atomics. Hardware rings only. */
ANVIL_INLINE struct anvil_sdma_slot anvil_packet_fence(uint64_t address, uint32_t value)
{
	struct anvil_sdma_slot slot = {{ANVIL_SDMA_FENCE, (uint32_t)address, (uint32_t)(address >> 32), value,
					ANVIL_SDMA_NOP, ANVIL_SDMA_NOP, ANVIL_SDMA_NOP, ANVIL_SDMA_NOP}};
	return slot;
}

/* For AMD's engines only. */
ANVIL_INLINE struct anvil_sdma_slot anvil_packet_zero(uint64_t dst, uint32_t bytes)
{
	struct anvil_sdma_slot slot = {{ANVIL_SDMA_FILL_BYTES, (uint32_t)dst, (uint32_t)(dst >> 32), 0, bytes - 1,
					ANVIL_SDMA_NOP, ANVIL_SDMA_NOP, ANVIL_SDMA_NOP}};
	return slot;
}

ANVIL_INLINE uint64_t anvil_packet_qword(const struct anvil_sdma_slot *slot, uint32_t dword)
{
	return slot->dword[dword] | (uint64_t)slot->dword[dword + 1] << 32;
}

/* Returns false for anything but a whole copy, write or add, or NOPs. An add is the op's signal. */
ANVIL_INLINE bool anvil_packet_decode(const struct anvil_sdma_slot *slot, struct anvil_op *op)
{
	/* No branches: the lanes of a wave have different kinds, and would take turns. */
	const uint32_t *dword = slot->dword;
	bool copy = dword[0] == ANVIL_SDMA_COPY, write = dword[0] == ANVIL_SDMA_WRITE,
	     add = dword[0] == ANVIL_SDMA_ATOMIC_ADD64;
	uint64_t first = anvil_packet_qword(slot, 1), second = anvil_packet_qword(slot, 3);
	uint64_t value = anvil_packet_qword(slot, 4), target = anvil_packet_qword(slot, 5);
	uint32_t after = dword[ANVIL_SDMA_AFTER_ATOMICS_DWORD];
	op->dst = copy ? target : write ? first : 0;
	op->src = copy ? second : write ? value : 0;
	op->bytes = copy ? dword[1] + 1 : write ? 4 * dword[3] + 4 : 0;
	op->signal = add ? first : 0;
	op->operand = add ? second : 0;
	op->counter = 0;
	op->is_value = write;
	op->after_signals = add & (after == ANVIL_SDMA_AFTER_ATOMICS);

	bool valid_copy = copy & (dword[1] <= ANVIL_SDMA_COUNT_MASK) & !dword[2] & (second != 0) & (target != 0);
	bool valid_write = write & !(first & 3) & (dword[3] <= 1) & ((dword[3] != 0) | !dword[5]);
	bool valid_add = add & !(first & 7) & (after <= ANVIL_SDMA_AFTER_ATOMICS);
	bool nop = !(dword[0] | first | second | target);
	return (valid_copy | ((valid_write | valid_add) & (first != 0) & !dword[6]) | nop) & !dword[7];
}

/* The same for a hardware ring, whose fences become values that come after signals. */
ANVIL_INLINE bool anvil_packet_decode_with_fences(const struct anvil_sdma_slot *slot, struct anvil_op *op)
{
	if (slot->dword[0] != ANVIL_SDMA_FENCE)
		return anvil_packet_decode(slot, op);
	*op = anvil_empty_op();
	op->dst = anvil_packet_qword(slot, 1);
	op->src = slot->dword[3];
	op->bytes = 4;
	op->is_value = op->after_signals = true;
	return op->dst && !(op->dst & 3) && !anvil_packet_qword(slot, 4) && !anvil_packet_qword(slot, 6);
}

ANVIL_INLINE uint64_t *anvil_slot_at(struct anvil_sdma_slot *slots, uint32_t ring_size, uint64_t position)
{
	return (uint64_t *)((char *)slots + ((uint32_t)position & (ring_size - 1)));
}

ANVIL_INLINE void anvil_slot_store(uint64_t *at, struct anvil_sdma_slot slot)
{
	anvil_store_pair(at, anvil_packet_qword(&slot, 0), anvil_packet_qword(&slot, 2));
	anvil_store_pair(at + 2, anvil_packet_qword(&slot, 4), anvil_packet_qword(&slot, 6));
}

ANVIL_INLINE struct anvil_sdma_slot anvil_slot_load(const uint64_t *at)
{
	struct anvil_data a = anvil_load_pair(at), b = anvil_load_pair(at + 2);
	struct anvil_sdma_slot slot = {{(uint32_t)a.low, (uint32_t)(a.low >> 32), (uint32_t)a.high,
					(uint32_t)(a.high >> 32), (uint32_t)b.low, (uint32_t)(b.low >> 32),
					(uint32_t)b.high, (uint32_t)(b.high >> 32)}};
	return slot;
}

#endif
