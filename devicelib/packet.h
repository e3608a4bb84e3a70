/* Builds and decodes SDMA packets, one to a slot. */
#ifndef ANVIL_DEVICELIB_PACKET_H
#define ANVIL_DEVICELIB_PACKET_H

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

ANVIL_INLINE uint64_t anvil_packet_qword(const struct anvil_sdma_slot *slot, uint32_t dword)
{
	return slot->dword[dword] | (uint64_t)slot->dword[dword + 1] << 32;
}

/* Returns false for anything but a whole packet that the builders above make, or NOPs. An add is the op's signal. */
ANVIL_INLINE bool anvil_packet_decode(const struct anvil_sdma_slot *slot, struct anvil_op *op)
{
	const uint32_t *dword = slot->dword;
	*op = anvil_empty_op();
	switch (dword[0]) {
	case ANVIL_SDMA_COPY:
		op->bytes = (uint64_t)dword[1] + 1;
		op->src = anvil_packet_qword(slot, 3);
		op->dst = anvil_packet_qword(slot, 5);
		return dword[1] <= ANVIL_SDMA_COUNT_MASK && !(dword[2] | dword[7]) && op->src && op->dst;
	case ANVIL_SDMA_WRITE:
		op->is_value = true;
		op->dst = anvil_packet_qword(slot, 1);
		op->bytes = 4 * ((uint64_t)dword[3] + 1);
		op->src = anvil_packet_qword(slot, 4);
		return op->dst && anvil_packet_can_write(op->dst, op->bytes) && (dword[3] || !dword[5]) &&
		       !(dword[6] | dword[7]);
	case ANVIL_SDMA_ATOMIC_ADD64:
		op->signal = anvil_packet_qword(slot, 1);
		op->operand = anvil_packet_qword(slot, 3);
		op->after_signals = dword[ANVIL_SDMA_AFTER_ATOMICS_DWORD] == ANVIL_SDMA_AFTER_ATOMICS;
		return op->signal && !(op->signal & 7) &&
		       dword[ANVIL_SDMA_AFTER_ATOMICS_DWORD] <= ANVIL_SDMA_AFTER_ATOMICS && !(dword[6] | dword[7]);
	default:
		return !(dword[0] | dword[1] | dword[2] | dword[3] | dword[4] | dword[5] | dword[6] | dword[7]);
	}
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
