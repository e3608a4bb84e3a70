/* The scalar unit: SOP1, SOP2, SOPC, SOPK and SOPP. */
#include "tests/amd/interpreter/state.h"

static uint64_t float_constant(unsigned index, bool wide)
{
	static const double values[] = {0.5, -0.5, 1, -1, 2, -2, 4, -4};
	uint64_t pattern = 0;
	float narrow = (float)values[index];
	memcpy(&pattern, wide ? (const void *)&values[index] : &narrow, wide ? sizeof(double) : sizeof(float));
	return pattern;
}

uint64_t scalar_operand(struct wave *wave, unsigned operand, bool wide)
{
	if (operand < SCALARS - (unsigned)wide)
		return wide ? get_pair(wave, operand) : wave->s[operand];
	if (operand >= 128 && operand <= 208) {
		int64_t value = operand <= 192 ? (int64_t)operand - 128 : 192 - (int64_t)operand;
		return wide ? (uint64_t)value : (uint32_t)value;
	}
	if (operand >= 240 && operand <= 247)
		return float_constant(operand - 240, wide);
	if (operand == 237 && wide)
		return (uint64_t)PRIVATE_APERTURE << 32;
	if (operand == 253)
		return wave->scc;
	REFUSE_IF(wave, operand != LITERAL);
	wave->next = wave->at + 2;
	return wave->at[1];
}

static void set_result(struct wave *wave, unsigned operand, bool wide, uint64_t value)
{
	REFUSE_IF(wave, operand + wide >= SCALARS);
	if (wide)
		set_pair(wave, operand, value);
	else
		wave->s[operand] = (uint32_t)value;
}

static uint64_t reverse(uint64_t value, unsigned width)
{
	uint64_t result = 0;
	for (unsigned bit = 0; bit < width; bit++)
		result = result << 1 | (value >> bit & 1);
	return result;
}

/* In the order of both SOP2 and the saveexec instructions. */
static uint64_t logic(unsigned which, uint64_t a, uint64_t b)
{
	const uint64_t results[] = {a & b, a | b, a ^ b, a & ~b, a | ~b, ~(a & b), ~(a | b), ~(a ^ b)};
	return results[which];
}

static void run_sop1(struct wave *wave, unsigned op, unsigned dst, unsigned src)
{
	if (op >= 0x20 && op <= 0x27) { /* s_and_saveexec_b64 to s_xnor_saveexec_b64 */
		uint64_t before = get_pair(wave, EXEC),
			 after = logic(op - 0x20, scalar_operand(wave, src, true), before);
		set_result(wave, dst, true, before);
		set_pair(wave, EXEC, after);
		wave->scc = after;
		return;
	}
	if (op >= 0x1C && op <= 0x1E) { /* s_getpc_b64, s_setpc_b64, s_swappc_b64 */
		uint64_t behind = (uint64_t)wave->next;
		if (op != 0x1C)
			wave->next = (const uint32_t *)scalar_operand(wave, src, true);
		if (op != 0x1D)
			set_result(wave, dst, true, behind);
		return;
	}
	/* The rest come in pairs, of 32 and of 64 bits. */
	bool wide = op & 1, wide_result = wide && (op < 0x0A || op >= 0x18);
	unsigned width = wide ? 64 : 32;
	uint64_t a = scalar_operand(wave, src, wide && op < 0x16), result;
	switch (op & ~1u) {
	case 0x00: /* s_mov */
		result = a;
		break;
	case 0x04: /* s_not */
		result = wide ? ~a : (uint32_t)~a;
		wave->scc = result;
		break;
	case 0x08: /* s_brev */
		result = reverse(a, width);
		break;
	case 0x0C: /* s_bcnt1 */
		result = (uint64_t)__builtin_popcountll(a);
		wave->scc = result;
		break;
	case 0x10: /* s_ff1 */
		result = a ? (uint64_t)__builtin_ctzll(a) : UINT32_MAX;
		break;
	case 0x12: /* s_flbit */
		result = a ? (uint64_t)__builtin_clzll(a) - (64 - width) : UINT32_MAX;
		break;
	case 0x16: /* s_sext_i32_i8, s_sext_i32_i16 */
		result = (uint64_t)sign_extend(a, op & 1 ? 16 : 8);
		break;
	case 0x18: /* s_bitset0 */
		result = scalar_operand(wave, dst, wide) & ~(1ull << a % width);
		break;
	case 0x1A: /* s_bitset1 */
		result = scalar_operand(wave, dst, wide) | 1ull << a % width;
		break;
	case 0x30: /* s_abs_i32 */
		REFUSE_IF(wave, wide);
		result = (uint32_t)llabs(sign_extend(a, 32));
		wave->scc = result;
		break;
	default:
		REFUSE_IF(wave, true);
	}
	set_result(wave, dst, wide_result, result);
}

/* SOP2 on 32 bits, where SCC is a carry, an overflow or a choice. */
static uint32_t arithmetic(struct wave *wave, unsigned op, uint32_t a, uint32_t b)
{
	int32_t signed_result;
	uint64_t sum;
	switch (op) {
	case 0x00: /* s_add_u32 */
	case 0x04: /* s_addc_u32 */
		sum = (uint64_t)a + b + (op == 0x04 && wave->scc);
		break;
	case 0x01: /* s_sub_u32 */
	case 0x05: /* s_subb_u32 */
		sum = (uint64_t)a - b - (op == 0x05 && wave->scc);
		break;
	case 0x02: /* s_add_i32 */
		wave->scc = __builtin_add_overflow((int32_t)a, (int32_t)b, &signed_result);
		return (uint32_t)signed_result;
	case 0x03: /* s_sub_i32 */
		wave->scc = __builtin_sub_overflow((int32_t)a, (int32_t)b, &signed_result);
		return (uint32_t)signed_result;
	case 0x06 ... 0x09: { /* s_min_i32, s_min_u32, s_max_i32, s_max_u32 */
		int64_t x = op & 1 ? a : sign_extend(a, 32), y = op & 1 ? b : sign_extend(b, 32);
		wave->scc = op < 0x08 ? x < y : x > y;
		return wave->scc ? a : b;
	}
	case 0x24: /* s_mul_i32 */
		return a * b;
	case 0x2C: /* s_mul_hi_u32 */
		return (uint32_t)((uint64_t)a * b >> 32);
	case 0x2D: /* s_mul_hi_i32 */
		return (uint32_t)(sign_extend(a, 32) * sign_extend(b, 32) >> 32);
	case 0x2E ... 0x31: /* s_lshl1_add_u32 to s_lshl4_add_u32 */
		sum = ((uint64_t)a << (op - 0x2D)) + b;
		break;
	case 0x32: /* s_pack_ll_b32_b16 */
		return (a & 0xFFFF) | b << 16;
	default:
		REFUSE_IF(wave, true);
	}
	wave->scc = sum >> 32;
	return (uint32_t)sum;
}

/* s_bfe_u32, s_bfe_i32, s_bfe_u64, s_bfe_i64 */
static uint64_t extract(unsigned which, uint64_t a, uint32_t field)
{
	unsigned width = which & 2 ? 64 : 32, first = field % width, count = bits(field, 16, 7);
	count = count < width - first ? count : width - first;
	if (!count)
		return 0;
	return which & 1 ? (uint64_t)sign_extend(a >> first, count) : a >> first & UINT64_MAX >> (64 - count);
}

static void run_sop2(struct wave *wave, unsigned op, unsigned dst, unsigned src0, unsigned src1)
{
	bool extracts = op >= 0x25 && op <= 0x28, paired = op >= 0x0A && op <= 0x23;
	bool wide = paired ? op & 1 : extracts && op >= 0x27;
	unsigned width = wide ? 64 : 32;
	uint64_t a = scalar_operand(wave, src0, wide && op != 0x23), b = scalar_operand(wave, src1, wide && op < 0x1C);
	uint64_t result;
	if (op >= 0x0C && op <= 0x1B) /* s_and to s_xnor */
		result = logic((op - 0x0C) / 2, a, b);
	else if (op / 2 == 0x0A / 2) /* s_cselect */
		result = wave->scc ? a : b;
	else if (op / 2 == 0x1C / 2) /* s_lshl */
		result = a << b % width;
	else if (op / 2 == 0x1E / 2) /* s_lshr */
		result = a >> b % width;
	else if (op / 2 == 0x20 / 2) /* s_ashr */
		result = (uint64_t)(sign_extend(a, width) >> b % width);
	else if (op / 2 == 0x22 / 2) /* s_bfm */
		result = ((1ull << a % width) - 1) << b % width;
	else if (extracts)
		result = extract(op - 0x25, a, (uint32_t)b);
	else
		result = arithmetic(wave, op, (uint32_t)a, (uint32_t)b);
	if (extracts || (op >= 0x0C && op <= 0x21))
		wave->scc = wide ? result : (uint32_t)result;
	set_result(wave, dst, wide, result);
}

/* Six signed comparisons, then the same unsigned. */
static bool compare(unsigned which, uint32_t a, uint32_t b)
{
	int64_t x = which < 6 ? sign_extend(a, 32) : a, y = which < 6 ? sign_extend(b, 32) : b;
	const bool results[] = {x == y, x != y, x > y, x >= y, x < y, x <= y};
	return results[which % 6];
}

static void run_sopc(struct wave *wave, unsigned op, unsigned src0, unsigned src1)
{
	uint64_t a = scalar_operand(wave, src0, op >= 0x0E), b = scalar_operand(wave, src1, op >= 0x12);
	if (op < 0x0C) { /* s_cmp */
		wave->scc = compare(op, (uint32_t)a, (uint32_t)b);
	} else if (op <= 0x0F) { /* s_bitcmp0 and s_bitcmp1, of 32 and of 64 bits */
		wave->scc = (a >> b % (op >= 0x0E ? 64 : 32) & 1) == (op & 1);
	} else { /* s_cmp_eq_u64, s_cmp_lg_u64 */
		REFUSE_IF(wave, op != 0x12 && op != 0x13);
		wave->scc = (a != b) == (op & 1);
	}
}

static void run_sopk(struct wave *wave, unsigned op, unsigned dst, uint16_t immediate)
{
	uint32_t extended = (uint32_t)sign_extend(immediate, 16);
	if (op == 0x00) { /* s_movk_i32 */
		wave->s[dst] = extended;
	} else if (op >= 0x02 && op <= 0x0D) { /* s_cmpk */
		wave->scc = compare(op - 0x02, wave->s[dst], op < 0x08 ? extended : immediate);
	} else { /* s_addk_i32, s_mulk_i32 */
		REFUSE_IF(wave, op != 0x0E && op != 0x0F);
		wave->s[dst] = arithmetic(wave, op == 0x0E ? 0x02 : 0x24, wave->s[dst], extended);
	}
}

void run_scalar(struct wave *wave, uint32_t word)
{
	unsigned dst = bits(word, 16, 7), src0 = bits(word, 0, 8), src1 = bits(word, 8, 8);
	if (word >> 23 == 0x17D)
		run_sop1(wave, src1, dst, src0);
	else if (word >> 23 == 0x17E)
		run_sopc(wave, dst, src0, src1);
	else if (word >> 28 == 0xB)
		run_sopk(wave, bits(word, 23, 5), dst, (uint16_t)word);
	else
		run_sop2(wave, bits(word, 23, 7), dst, src0, src1);
}

bool run_control(struct wave *wave, uint32_t word)
{
	unsigned op = bits(word, 16, 7);
	switch (op) {
	case 0x00: /* s_nop */
		return false;
	case 0x01: /* s_endpgm */
		return wave->ended = true;
	case 0x02:	    /* s_branch */
	case 0x04 ... 0x09: /* s_cbranch, if SCC, VCC or EXEC is zero, or is not */
		if (op == 0x02 || (op < 0x06 ? wave->scc : get_pair(wave, op < 0x08 ? VCC : EXEC) != 0) == (op & 1))
			wave->next += (int16_t)word;
		return false;
	case 0x0A: /* s_barrier */
		return wave->at_barrier = true;
	case 0x0C: /* s_waitcnt */
		memory_wait(wave, bits(word, 0, 4) | bits(word, 14, 2) << 4);
		return false;
	case 0x0E: /* s_sleep */
		return true;
	case 0x12:
		wave_die(wave, "the kernel has trapped");
	default:
		REFUSE_IF(wave, true);
	}
}
