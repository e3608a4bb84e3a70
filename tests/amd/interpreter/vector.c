/* The vector unit: VOP1, VOP2, VOPC, their SDWA forms, VOP3 and VOP3P. Operations go by their VOP3 numbers. */
#include <math.h>

#include "plugin/util/system.h"
#include "tests/amd/interpreter/state.h"

enum traits {
	WIDE_A = 1 << 0,
	WIDE_B = 1 << 1,
	WIDE_C = 1 << 2,
	WIDE = 1 << 3,	      /* the result */
	HAS_C = 1 << 4,	      /* there is a third operand */
	MASK_IN = 1 << 5,     /* c is the lane's bit of a mask */
	CARRY = 1 << 6,	      /* the bit above the result goes to a mask */
	ACCUMULATES = 1 << 7, /* c is the old result */
	UNARY = 1 << 8,
	SATURATES = 1 << 9, /* under the clamp bit */
	MAD_64 = WIDE | WIDE_C | HAS_C | CARRY,
};

typedef unsigned __int128 u128;

static float real(uint64_t pattern)
{
	float value;
	memcpy(&value, &pattern, sizeof(value));
	return value;
}

static uint32_t pattern_of(float value)
{
	uint32_t pattern;
	memcpy(&pattern, &value, sizeof(pattern));
	return pattern;
}

static int64_t truncated(float value, int64_t least, int64_t most)
{
	return isnan(value) ? 0 : value <= (float)least ? least : value >= (float)most ? most : (int64_t)value;
}

static uint32_t reversed(uint32_t value)
{
	uint32_t result = 0;
	for (unsigned bit = 0; bit < 32; bit++)
		result = result << 1 | (value >> bit & 1);
	return result;
}

static uint32_t permuted(uint64_t bytes, uint32_t selectors)
{
	uint32_t result = 0;
	for (unsigned i = 0; i < 4; i++) {
		unsigned selector = bits(selectors, 8 * i, 8);
		uint32_t byte = selector < 8	? bits(bytes, 8 * selector, 8)
				: selector < 12 ? 0xFF * bits(bytes, 16 * (selector - 8) + 15, 1)
						: 0xFF * (selector > 12);
		result |= byte << 8 * i;
	}
	return result;
}

#define I32(x) sign_extend(x, 32)
#define I24(x) sign_extend(x, 24)
#define U24(x) ((x) & 0xFFFFFF)
#define U16(x) ((uint64_t)(uint16_t)(x))
#define LANES_BELOW ((1ull << lane) - 1)

/* X(number, name, traits, result), from the operands a, b and c. */
/* clang-format off */
#define OPERATIONS(X) \
	X(0x100, cndmask_b32, MASK_IN, c ? b : a) \
	X(0x105, mul_f32, 0, pattern_of(real(a) * real(b))) \
	X(0x106, mul_i32_i24, 0, I24(a) * I24(b)) \
	X(0x108, mul_u32_u24, 0, U24(a) * U24(b)) \
	X(0x109, mul_hi_u32_u24, 0, U24(a) * U24(b) >> 32) \
	X(0x10C, min_i32, 0, ANVIL_MIN(I32(a), I32(b))) \
	X(0x10D, max_i32, 0, ANVIL_MAX(I32(a), I32(b))) \
	X(0x10E, min_u32, 0, ANVIL_MIN(a, b)) \
	X(0x10F, max_u32, 0, ANVIL_MAX(a, b)) \
	X(0x110, lshrrev_b32, 0, b >> a % 32) \
	X(0x111, ashrrev_i32, 0, I32(b) >> a % 32) \
	X(0x112, lshlrev_b32, 0, b << a % 32) \
	X(0x113, and_b32, 0, a & b) \
	X(0x114, or_b32, 0, a | b) \
	X(0x115, xor_b32, 0, a ^ b) \
	X(0x116, mac_f32, ACCUMULATES, pattern_of(real(pattern_of(real(a) * real(b))) + real(c))) \
	X(0x119, add_co_u32, CARRY, a + b) \
	X(0x11A, sub_co_u32, CARRY, a - b) \
	X(0x11B, subrev_co_u32, CARRY, b - a) \
	X(0x11C, addc_co_u32, CARRY | MASK_IN, a + b + c) \
	X(0x11D, subb_co_u32, CARRY | MASK_IN, a - b - c) \
	X(0x11E, subbrev_co_u32, CARRY | MASK_IN, b - a - c) \
	X(0x126, add_u16, 0, U16(a + b)) \
	X(0x127, sub_u16, 0, U16(a - b)) \
	X(0x128, subrev_u16, 0, U16(b - a)) \
	X(0x129, mul_lo_u16, 0, U16(a * b)) \
	X(0x12A, lshlrev_b16, 0, U16(b << a % 16)) \
	X(0x12B, lshrrev_b16, 0, U16(b) >> a % 16) \
	X(0x12C, ashrrev_i16, 0, U16(sign_extend(b, 16) >> a % 16)) \
	X(0x134, add_u32, SATURATES, (int64_t)(a + b)) \
	X(0x135, sub_u32, SATURATES, (int64_t)(a - b)) \
	X(0x136, subrev_u32, SATURATES, (int64_t)(b - a)) \
	X(0x13B, fmac_f32, ACCUMULATES, pattern_of(fmaf(real(a), real(b), real(c)))) \
	X(0x13D, xnor_b32, 0, ~(a ^ b)) \
	X(0x141, mov_b32, UNARY, a) \
	X(0x145, cvt_f32_i32, UNARY, pattern_of((float)I32(a))) \
	X(0x146, cvt_f32_u32, UNARY, pattern_of((float)a)) \
	X(0x147, cvt_u32_f32, UNARY, truncated(real(a), 0, UINT32_MAX)) \
	X(0x148, cvt_i32_f32, UNARY, truncated(real(a), INT32_MIN, INT32_MAX)) \
	X(0x151, cvt_f32_ubyte0, UNARY, pattern_of((float)(a & 0xFF))) \
	X(0x15C, trunc_f32, UNARY, pattern_of(truncf(real(a)))) \
	X(0x162, rcp_f32, UNARY, pattern_of(1 / real(a))) \
	X(0x163, rcp_iflag_f32, UNARY, pattern_of(1 / real(a))) \
	X(0x16B, not_b32, UNARY, ~a) \
	X(0x16C, bfrev_b32, UNARY, reversed((uint32_t)a)) \
	X(0x16D, ffbh_u32, UNARY, a ? __builtin_clz((uint32_t)a) : -1) \
	X(0x16E, ffbl_b32, UNARY, a ? __builtin_ctz((uint32_t)a) : -1) \
	X(0x178, mov_b64, UNARY | WIDE | WIDE_A, a) \
	X(0x1C1, mad_f32, HAS_C, pattern_of(real(pattern_of(real(a) * real(b))) + real(c))) \
	X(0x1C2, mad_i32_i24, HAS_C, I24(a) * I24(b) + I32(c)) \
	X(0x1C3, mad_u32_u24, HAS_C, U24(a) * U24(b) + c) \
	X(0x1C8, bfe_u32, HAS_C, bits(a, b % 32, c % 32)) \
	X(0x1C9, bfe_i32, HAS_C, c % 32 ? sign_extend((uint64_t)(I32(a) >> b % 32), c % 32) : 0) \
	X(0x1CA, bfi_b32, HAS_C, (a & b) | (~a & c)) \
	X(0x1CB, fma_f32, HAS_C, pattern_of(fmaf(real(a), real(b), real(c)))) \
	X(0x1CE, alignbit_b32, HAS_C, (a << 32 | b) >> c % 32) \
	X(0x1D2, min3_u32, HAS_C, ANVIL_MIN(ANVIL_MIN(a, b), c)) \
	X(0x1D5, max3_u32, HAS_C, ANVIL_MAX(ANVIL_MAX(a, b), c)) \
	X(0x1E8, mad_u64_u32, MAD_64, (u128)a * b + c) \
	X(0x1E9, mad_i64_i32, MAD_64, (__int128)I32(a) * I32(b) + (int64_t)c) \
	X(0x1EB, mad_legacy_u16, HAS_C, U16(a * b + c)) \
	X(0x1ED, perm_b32, HAS_C, permuted(a << 32 | b, (uint32_t)c)) \
	X(0x1F3, xad_u32, HAS_C, (a ^ b) + c) \
	X(0x1FD, lshl_add_u32, HAS_C, (a << b % 32) + c) \
	X(0x1FE, add_lshl_u32, HAS_C, (a + b) << c % 32) \
	X(0x1FF, add3_u32, HAS_C, a + b + c) \
	X(0x200, lshl_or_b32, HAS_C, a << b % 32 | c) \
	X(0x201, and_or_b32, HAS_C, (a & b) | c) \
	X(0x202, or3_b32, HAS_C, a | b | c) \
	X(0x208, lshl_add_u64, HAS_C | WIDE | WIDE_A | WIDE_C, (a << b % 8) + c) \
	X(0x285, mul_lo_u32, 0, a * b) \
	X(0x286, mul_hi_u32, 0, a * b >> 32) \
	X(0x287, mul_hi_i32, 0, I32(a) * I32(b) >> 32) \
	X(0x28B, bcnt_u32_b32, 0, (uint64_t)__builtin_popcountll(a) + b) \
	X(0x28C, mbcnt_lo_u32_b32, 0, (uint64_t)__builtin_popcountll(a & LANES_BELOW) + b) \
	X(0x28D, mbcnt_hi_u32_b32, 0, (uint64_t)__builtin_popcountll(a << 32 & LANES_BELOW) + b) \
	X(0x28F, lshlrev_b64, WIDE | WIDE_B, b << a % 64) \
	X(0x290, lshrrev_b64, WIDE | WIDE_B, b >> a % 64) \
	X(0x291, ashrrev_i64, WIDE | WIDE_B, (int64_t)b >> a % 64) \
	X(0x293, bfm_b32, 0, ((1ull << a % 32) - 1) << b % 32)
/* clang-format on */

#define DEFINE(number, name, traits, result)                                    \
	static u128 v_##name(uint64_t a, uint64_t b, uint64_t c, unsigned lane) \
	{                                                                       \
		(void)b, (void)c, (void)lane;                                   \
		return (u128)(result);                                          \
	}
OPERATIONS(DEFINE)

#define ENTRY(number, name, traits, result) [number] = {v_##name, traits},
static const struct operation {
	u128 (*compute)(uint64_t a, uint64_t b, uint64_t c, unsigned lane);
	unsigned traits;
} operations[1024] = {OPERATIONS(ENTRY)};

enum {
	FIRST_VOP2 = 0x100,
	FIRST_VOP1 = 0x140,
	READFIRSTLANE = 0x142,
	ACCVGPR_MOV = 0x192,
	BITOP3_B16 = 0x233,
	BITOP3_B32 = 0x234,
	READLANE = 0x289,
	WRITELANE = 0x28A,
	PK_MOV = 0x3B3,
	ACCVGPR_READ = 0x3D8,
	ACCVGPR_WRITE = 0x3D9,

	WHOLE_DWORD = 6, /* of SDWA's selectors; 0 to 3 are bytes, 4 and 5 halves */
	PAD_WITH_ZEROS = 0,
	PRESERVE = 2,
};

/* Any of the encodings. */
struct instruction {
	unsigned op, dst, mask_out, src[3];
	unsigned absolute, negated, extended; /* a bit for each operand */
	unsigned selector[3], dst_selector, dst_rest;
	unsigned op_sel, output_modifier;
	bool clamp;
};

static void decode_sdwa(struct wave *wave, struct instruction *in)
{
	uint32_t word = *wave->next++;
	in->src[0] = bits(word, 0, 8) + (bits(word, 23, 1) ? 0 : FIRST_VGPR);
	in->src[1] -= bits(word, 31, 1) ? FIRST_VGPR : 0;
	for (unsigned i = 0; i < 2; i++) {
		in->selector[i] = bits(word, 16 + 8 * i, 3);
		in->extended |= bits(word, 19 + 8 * i, 1) << i;
		in->negated |= bits(word, 20 + 8 * i, 1) << i;
		in->absolute |= bits(word, 21 + 8 * i, 1) << i;
	}
	if (in->op < FIRST_VOP2) {
		in->mask_out = bits(word, 15, 1) ? bits(word, 8, 7) : VCC;
		return;
	}
	in->dst_selector = bits(word, 8, 3);
	in->dst_rest = bits(word, 11, 2);
	in->clamp = bits(word, 13, 1);
	in->output_modifier = bits(word, 14, 2);
}

static struct instruction decode(struct wave *wave, uint32_t word)
{
	struct instruction in = {.selector = {WHOLE_DWORD, WHOLE_DWORD, WHOLE_DWORD}, .dst_selector = WHOLE_DWORD};
	if (word >> 31) {
		uint32_t second = *wave->next++;
		in.op = bits(word, 16, 10);
		in.mask_out = in.dst = bits(word, 0, 8);
		for (unsigned i = 0; i < 3; i++)
			in.src[i] = bits(second, 9 * i, 9);
		in.output_modifier = bits(second, 27, 2);
		in.negated = bits(second, 29, 3);
		in.clamp = bits(word, 15, 1);
		if (operations[in.op].traits & CARRY) {
			in.mask_out = bits(word, 8, 7);
		} else {
			in.absolute = bits(word, 8, 3);
			in.op_sel = bits(word, 11, 4);
		}
		return in;
	}
	unsigned kind = word >> 25;
	in.op = kind == 0x3E ? bits(word, 17, 8) : kind == 0x3F ? FIRST_VOP1 + bits(word, 9, 8) : FIRST_VOP2 + kind;
	in.dst = bits(word, 17, 8);
	in.src[0] = bits(word, 0, 9);
	in.src[1] = FIRST_VGPR + bits(word, 9, 8);
	in.mask_out = in.src[2] = VCC;
	REFUSE_IF(wave, in.src[0] == DPP);
	if (in.src[0] == SDWA)
		decode_sdwa(wave, &in);
	return in;
}

static unsigned field_width(unsigned selector)
{
	return selector < 4 ? 8 : 16;
}

static unsigned field_start(unsigned selector)
{
	return selector % 4 * field_width(selector);
}

static void fetch(struct wave *wave, const struct instruction *in, unsigned i, bool wide, uint64_t values[LANES])
{
	uint64_t lanes = get_pair(wave, EXEC);
	unsigned operand = in->src[i], selector = in->selector[i];
	if (operand < FIRST_VGPR) {
		uint64_t value = scalar_operand(wave, operand, wide);
		FOR_EACH_LANE (lane, lanes)
			values[lane] = value;
	} else {
		const uint32_t *low = vgpr(wave, operand - FIRST_VGPR), *high = vgpr(wave, operand - FIRST_VGPR + wide);
		FOR_EACH_LANE (lane, lanes)
			values[lane] = low[lane] | (wide ? (uint64_t)high[lane] << 32 : 0);
	}
	if (selector == WHOLE_DWORD && !((in->absolute | in->negated) >> i & 1))
		return;
	FOR_EACH_LANE (lane, lanes) {
		uint32_t value = (uint32_t)values[lane];
		if (selector != WHOLE_DWORD)
			value = bits(value, field_start(selector), field_width(selector));
		if (selector != WHOLE_DWORD && in->extended >> i & 1)
			value = (uint32_t)sign_extend(value, field_width(selector));
		values[lane] = (value & ~((in->absolute >> i & 1) << 31)) ^ (in->negated >> i & 1) << 31;
	}
}

static uint32_t placed(const struct instruction *in, uint32_t result, uint32_t old)
{
	if (in->dst_selector == WHOLE_DWORD)
		return result;
	unsigned start = field_start(in->dst_selector);
	uint32_t field = ((1u << field_width(in->dst_selector)) - 1) << start;
	return (result << start & field) | (in->dst_rest == PRESERVE ? old & ~field : 0);
}

static void compute(struct wave *wave, const struct instruction *in)
{
	const struct operation *operation = &operations[in->op];
	unsigned traits = operation->traits;
	REFUSE_IF(wave,
		  !operation->compute || in->op_sel || in->output_modifier || (in->clamp && !(traits & SATURATES)));
	REFUSE_IF(wave, in->dst_rest != PAD_WITH_ZEROS && in->dst_rest != PRESERVE);
	uint64_t a[LANES], b[LANES], c[LANES], carries = 0;
	fetch(wave, in, 0, traits & WIDE_A, a);
	if (!(traits & UNARY))
		fetch(wave, in, 1, traits & WIDE_B, b);
	if (traits & HAS_C)
		fetch(wave, in, 2, traits & WIDE_C, c);
	uint64_t mask = traits & MASK_IN ? scalar_operand(wave, in->src[2], true) : 0;
	uint32_t *low = vgpr(wave, in->dst), *high = vgpr(wave, in->dst + !!(traits & WIDE));
	FOR_EACH_LANE (lane, get_pair(wave, EXEC)) {
		uint64_t third = traits & HAS_C ? c[lane] : traits & ACCUMULATES ? low[lane] : mask >> lane & 1;
		u128 result = operation->compute(a[lane], traits & UNARY ? 0 : b[lane], third, (unsigned)lane);
		if (in->clamp && result >> 32)
			result = result >> 127 ? 0 : UINT32_MAX;
		carries |= (uint64_t)(result >> (traits & WIDE ? 64 : 32) & 1) << lane;
		if (traits & WIDE)
			high[lane] = (uint32_t)(result >> 32);
		low[lane] = placed(in, (uint32_t)result, low[lane]);
	}
	if (traits & CARRY)
		set_pair(wave, in->mask_out, carries);
}

/* The low three bits of the number say which of less, equal and greater count. */
static void compare(struct wave *wave, const struct instruction *in)
{
	unsigned family = in->op & 0xF0, width = family == 0xA0 ? 16 : family == 0xE0 ? 64 : 32;
	bool of_floats = (in->op & 0xF8) == 0x40, is_signed = !(in->op & 8);
	REFUSE_IF(wave, !of_floats && family != 0xA0 && family != 0xC0 && family != 0xE0);
	REFUSE_IF(wave, in->op_sel || in->mask_out + 1 >= SCALARS);
	uint64_t a[LANES], b[LANES], results = 0;
	fetch(wave, in, 0, width == 64, a);
	fetch(wave, in, 1, width == 64, b);
	FOR_EACH_LANE (lane, get_pair(wave, EXEC)) {
		uint64_t flip = (uint64_t)is_signed << 63;
		uint64_t x = a[lane] << (64 - width) ^ flip, y = b[lane] << (64 - width) ^ flip;
		if (width == 64 && is_signed && in->src[0] == LITERAL)
			x = (uint64_t)I32(a[lane]) ^ flip;
		float p = real(a[lane]), q = real(b[lane]);
		unsigned relation =
			of_floats ? (p < q) | (p == q) << 1 | (p > q) << 2 : (x < y) | (x == y) << 1 | (x > y) << 2;
		results |= (uint64_t)!!(relation & in->op) << lane;
	}
	set_pair(wave, in->mask_out, results);
}

/* Its truth table lies where other instructions have their modifiers. */
static void bitop3(struct wave *wave, struct instruction in)
{
	REFUSE_IF(wave, wave->run->machine != MACHINE_GFX950 || in.op_sel);
	unsigned table = in.output_modifier << 6 | in.absolute << 3 | in.negated;
	in.absolute = in.negated = 0;
	uint64_t operands[3][LANES];
	for (unsigned i = 0; i < 3; i++)
		fetch(wave, &in, i, false, operands[i]);
	FOR_EACH_LANE (lane, get_pair(wave, EXEC)) {
		uint64_t a = operands[0][lane], b = operands[1][lane], c = operands[2][lane], result = 0;
		FOR_EACH_LANE (row, table)
			result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
		uint32_t *dst = &vgpr(wave, in.dst)[lane], kept = in.op == BITOP3_B16 ? 0xFFFF0000 : 0;
		*dst = (*dst & kept) | ((uint32_t)result & ~kept);
	}
}

static void move_pair(struct wave *wave, const struct instruction *in)
{
	uint64_t halves[2][LANES];
	for (unsigned i = 0; i < 2; i++) {
		struct instruction half = *in;
		bool high = in->op_sel >> i & 1;
		REFUSE_IF(wave,
			  in->absolute || in->negated ||
				  (high && in->src[i] >= SCALARS && in->src[i] < FIRST_VGPR && in->src[i] != 128));
		half.src[i] += high && in->src[i] != 128;
		fetch(wave, &half, i, false, halves[i]);
	}
	for (unsigned i = 0; i < 2; i++)
		FOR_EACH_LANE (lane, get_pair(wave, EXEC))
			vgpr(wave, in->dst + i)[lane] = (uint32_t)halves[i][lane];
}

static void move_accumulator(struct wave *wave, const struct instruction *in)
{
	struct instruction move = {.op = FIRST_VOP1 + 1,
				   .dst = in->dst + (in->op == ACCVGPR_READ ? 0 : wave->first_accumulator),
				   .src = {in->src[0] + (in->op == ACCVGPR_WRITE ? 0 : wave->first_accumulator)},
				   .selector = {WHOLE_DWORD},
				   .dst_selector = WHOLE_DWORD};
	compute(wave, &move);
}

void run_vector(struct wave *wave, uint32_t word)
{
	struct instruction in = decode(wave, word);
	uint64_t lanes = get_pair(wave, EXEC);
	switch (in.op) {
	case 0 ... FIRST_VOP2 - 1:
		compare(wave, &in);
		break;
	case READFIRSTLANE:
	case READLANE: {
		REFUSE_IF(wave, in.dst >= SCALARS || in.src[0] < FIRST_VGPR);
		uint64_t first = lanes ? (uint64_t)__builtin_ctzll(lanes) : 0;
		uint64_t lane = in.op == READLANE ? scalar_operand(wave, in.src[1], false) % LANES : first;
		wave->s[in.dst] = vgpr(wave, in.src[0] - FIRST_VGPR)[lane];
		break;
	}
	case WRITELANE:
		vgpr(wave, in.dst)[scalar_operand(wave, in.src[1], false) % LANES] =
			(uint32_t)scalar_operand(wave, in.src[0], false);
		break;
	case BITOP3_B16:
	case BITOP3_B32:
		bitop3(wave, in);
		break;
	case PK_MOV:
		move_pair(wave, &in);
		break;
	case ACCVGPR_MOV:
	case ACCVGPR_READ:
	case ACCVGPR_WRITE:
		move_accumulator(wave, &in);
		break;
	default:
		compute(wave, &in);
	}
}
