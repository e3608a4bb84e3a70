/* Rows of bfloat16, in the 16-byte packs that a GPU's thread loads at once. */
#ifndef MOE_BF16_H
#define MOE_BF16_H

#include <anvil/device.h>

#define MOE_PACK 8

struct __attribute__((aligned(16))) moe_pack {
	uint32_t pair[MOE_PACK / 2];
};

union moe_float {
	uint32_t bits;
	float value;
};

ANVIL_INLINE float moe_element(struct moe_pack pack, int i)
{
	union moe_float wide = {i % 2 ? pack.pair[i / 2] & 0xFFFF0000U : pack.pair[i / 2] << 16};
	return wide.value;
}

/* To the nearest, and ties to even. */
ANVIL_INLINE uint32_t moe_round(float value)
{
	union moe_float wide;
	wide.value = value;
	return value == value ? (wide.bits + 0x7FFF + (wide.bits >> 16 & 1)) >> 16 : 0x7FC0;
}

ANVIL_INLINE struct moe_pack moe_pack_of(const float values[MOE_PACK])
{
	struct moe_pack pack;
	for (int i = 0; i < MOE_PACK; i += 2)
		pack.pair[i / 2] = moe_round(values[i]) | moe_round(values[i + 1]) << 16;
	return pack;
}

#endif
