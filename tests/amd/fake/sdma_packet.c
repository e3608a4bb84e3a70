#include "tests/amd/fake/sdma_packet.h"

#include <stdbool.h>

#define ADD64 47u
#define FILL_COUNT_BITS 22

static uint64_t pair(const uint32_t *dword)
{
	return dword[0] | (uint64_t)dword[1] << 32;
}

static struct sdma_packet valid_if(bool condition, struct sdma_packet packet)
{
	return condition ? packet : (struct sdma_packet){.kind = SDMA_UNKNOWN};
}

static struct sdma_packet decode_poll(const uint32_t *dword)
{
	if (dword[0] == 8)
		return valid_if(pair(dword + 1) == 1ull << 63 && !pair(dword + 3) && !dword[5],
				(struct sdma_packet){.kind = SDMA_HDP_FLUSH, .dwords = 6});
	return valid_if(
		(dword[0] & 0x8FFFFFFF) == 0x80000008 && dword[1] % 4 == 0,
		(struct sdma_packet){SDMA_POLL, 6, pair(dword + 1), 0, 4, dword[3], dword[0] >> 28 & 7, dword[4]});
}

/* In units of dwords, the low two bits of the count do not matter. */
static struct sdma_packet decode_fill(const uint32_t *dword)
{
	bool by_dwords = dword[0] >> 30 == 2;
	uint32_t pattern = by_dwords ? dword[3] : (dword[3] & 0xFF) * 0x01010101u;
	return valid_if((dword[0] & 0x7FFFFFFF) == 11 && !(dword[4] >> FILL_COUNT_BITS) && !(by_dwords && dword[1] % 4),
			(struct sdma_packet){SDMA_FILL, 5, pair(dword + 1),
					     .bytes = (dword[4] | (by_dwords ? 3 : 0)) + 1ull, .value = pattern});
}

struct sdma_packet sdma_decode(const uint32_t dword[SDMA_MAX_DWORDS], unsigned count_bits)
{
	uint32_t header = dword[0];
	uint64_t first = pair(dword + 1);
	switch (header & 0xFF) {
	case 0:
		return valid_if(!(header & 0xC000FF00),
				(struct sdma_packet){.kind = SDMA_NOP, .dwords = 1 + (header >> 16)});
	case 1:
		return valid_if(
			header == 1 && !(dword[1] >> count_bits) && !dword[2],
			(struct sdma_packet){SDMA_COPY, 7, pair(dword + 5), pair(dword + 3), .bytes = dword[1] + 1ull});
	case 2:
		return valid_if(header == 2 && first % 4 == 0 && dword[3] <= 1,
				(struct sdma_packet){SDMA_WRITE, 5 + dword[3], first, .bytes = 4 + 4ull * dword[3],
						     .value = dword[3] ? pair(dword + 4) : dword[4]});
	case 5:
		return valid_if(header == 5 && first % 4 == 0,
				(struct sdma_packet){SDMA_FENCE, 4, first, .bytes = 4, .value = dword[3]});
	case 6:
		return valid_if(header == 6 && !(dword[1] >> 28),
				(struct sdma_packet){SDMA_TRAP, 2, .value = dword[1]});
	case 8:
		return decode_poll(dword);
	case 10:
		return valid_if(header == (ADD64 << 25 | 10) && first % 8 == 0 && !pair(dword + 5) && !dword[7],
				(struct sdma_packet){SDMA_ADD, 8, first, .bytes = 8, .value = pair(dword + 3)});
	case 11:
		return decode_fill(dword);
	case 13:
		return valid_if(header == 0x20D && first % 32 == 0,
				(struct sdma_packet){SDMA_TIMESTAMP, 3, first, .bytes = 8});
	default:
		return (struct sdma_packet){.kind = SDMA_UNKNOWN};
	}
}
