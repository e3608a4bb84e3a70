/* Slots from an input. Random bytes are hardly ever a packet or a descriptor, so its first few steer the rest. */
#ifndef ANVIL_TESTS_FUZZ_SLOTS_H
#define ANVIL_TESTS_FUZZ_SLOTS_H

#include "abi/gfd.h"
#include "abi/sdma.h"
#include "tests/fuzz/fuzz.h"

/* Each dword may be cleared, or cut down to a few bits. */
static inline struct anvil_sdma_slot fuzz_take_packet(struct fuzz_input *input)
{
	static const uint32_t headers[] = {ANVIL_SDMA_COPY, ANVIL_SDMA_WRITE, ANVIL_SDMA_ATOMIC_ADD64, ANVIL_SDMA_NOP};
	struct anvil_sdma_slot slot;
	uint8_t kind = fuzz_byte(input), cleared = fuzz_byte(input), narrow = fuzz_byte(input);
	fuzz_take(input, &slot, sizeof(slot));
	for (int i = 0; i < ANVIL_SDMA_SLOT_DWORDS; i++)
		slot.dword[i] &= cleared >> i & 1 ? 0 : narrow >> i & 1 ? 0x19 : UINT32_MAX;
	if (kind < 0xF0)
		slot.dword[0] = headers[kind % 4];
	return slot;
}

/* Each word may be cut down to its low bits, to be near a bound. */
static inline struct anvil_gfd fuzz_take_descriptor(struct fuzz_input *input)
{
	static const uint64_t low_bits[ANVIL_GFD_USED_WORDS] = {0x7F86, 0x1FF, 0, 0x1FF, 0, 0x700000F, 0xFFFF, 0};
	struct anvil_gfd gfd = {{0}};
	uint8_t op = fuzz_byte(input), narrow = fuzz_byte(input);
	fuzz_take(input, gfd.word, ANVIL_GFD_USED_WORDS * sizeof(gfd.word[0]));
	for (int i = 0; i < ANVIL_GFD_USED_WORDS; i++)
		gfd.word[i] = (gfd.word[i] & (narrow >> i & 1 ? UINT64_MAX : low_bits[i])) | ANVIL_GFD_VALID;
	gfd.word[7] ^= (uint64_t)op << 8;
	return gfd;
}

#endif
