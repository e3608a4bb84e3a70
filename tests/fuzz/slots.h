/* Slots from an input. Random bytes are hardly ever a packet or a descriptor, so its first few steer the rest. */
#ifndef ANVIL_TESTS_FUZZ_SLOTS_H
#define ANVIL_TESTS_FUZZ_SLOTS_H

#include "abi/gdaki.h"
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

#define FUZZ_REQUEST_INDEX 4U

/* Mostly with that index, and a known opcode and keys. Each offset and the size may be cut to lie near a bound. */
static inline struct anvil_wqe fuzz_take_work_request(struct fuzz_input *input)
{
	static const uint8_t opcodes[] = {ANVIL_WQE_WRITE,     ANVIL_WQE_WRITE, ANVIL_WQE_READ, ANVIL_WQE_FETCH_ADD,
					  ANVIL_WQE_FETCH_ADD, ANVIL_WQE_WAIT,	ANVIL_WQE_NOP,	ANVIL_WQE_DUMP};
	static const uint32_t keys[] = {ANVIL_KEY_WINDOW,     ANVIL_KEY_WINDOW + 1, ANVIL_KEY_WINDOW + 2,
					ANVIL_KEY_WINDOW + 3, ANVIL_KEY_SIGNALS,    ANVIL_KEY_COUNTERS};
	struct anvil_wqe wqe;
	uint8_t kind = fuzz_byte(input), key = fuzz_byte(input), wild = fuzz_byte(input);
	fuzz_take(input, &wqe, sizeof(wqe));
	if (kind < 0xF0)
		wqe.word[0] = (uint64_t)opcodes[kind % 8] << 24 | FUZZ_REQUEST_INDEX << 16;
	wqe.word[2] &= wild & 1 ? UINT64_MAX : 0xFFULL << 56;
	wqe.word[5] &= wild & 2 ? UINT64_MAX : 0xFFULL << 56;
	if (!(wild & 4))
		wqe.word[3] = keys[key % 6];
	if (!(wild & 8))
		wqe.word[4] = (uint64_t)keys[key / 6 % 6] << 32 | (wqe.word[4] & 0xFF000080);
	return wqe;
}

#endif
