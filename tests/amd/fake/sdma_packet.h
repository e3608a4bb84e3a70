/* SDMA 4.x packets as an engine reads them, from AMD's definitions. It shares nothing with the product's code. */
#ifndef ANVIL_TESTS_AMD_FAKE_SDMA_PACKET_H
#define ANVIL_TESTS_AMD_FAKE_SDMA_PACKET_H

#include <stddef.h>
#include <stdint.h>

#define SDMA_MAX_DWORDS 8

enum sdma_kind {
	SDMA_UNKNOWN,
	SDMA_NOP,
	SDMA_COPY,
	SDMA_WRITE,
	SDMA_FENCE,
	SDMA_TRAP,
	SDMA_POLL,
	SDMA_HDP_FLUSH,
	SDMA_ADD,
	SDMA_FILL,
	SDMA_TIMESTAMP,
};

struct sdma_packet {
	enum sdma_kind kind;
	unsigned dwords;
	uint64_t address; /* that it writes, or polls */
	uint64_t src, bytes;
	uint64_t value; /* data, operand, pattern, reference or context */
	uint32_t function, mask;
};

/* Any reserved bit, and any variant that is not listed above, makes a packet unknown. */
struct sdma_packet sdma_decode(const uint32_t dword[SDMA_MAX_DWORDS], unsigned count_bits);

#endif
