/*
 * Steps from a handle to an address, each of which tests what it needs and gives 0 if that fails. They read only what
 * does not change while a kernel runs.
 *
 * nvcc lifts a chain of them out of a kernel's loops, above any test, but only if no operand is a constant and nothing
 * lies between two steps, not even a cast. So each is a statement that sets a variable of the caller's own type, and
 * arguments in capitals are literal numbers.
 *
 *   ANVIL_IF_SET         `value`, if `test` is not 0
 *   ANVIL_BEHIND_IF_SET  the address OFFSET bytes behind `object`, if neither that nor `test` is 0
 *   ANVIL_READ_FIELD     the BITS at OFFSET of `object`
 *   ANVIL_READ_ELEMENT   word `index` of the array at OFFSET of `object`
 *   ANVIL_READ_ROW       the same for row 0. Other rows lie `row` times the count at COUNT, in units of SIZE, behind
 *                        the pointer at TABLE
 *   ANVIL_FIND_ENTRY     entry `index` of the `count` of SIZE that start at OFFSET of `object`
 *   ANVIL_FIND_TAGGED    entry `index` of SIZE, if `kind` is KIND and the word at OFFSET of `object` is TAG plus a
 *                        count of 16 bits. That many entries start that many times ROOM behind `object`
 *   ANVIL_FIND_BITS      the word and the mask of run `index` of `width` bits. If it spans words or `bitmap` is null,
 *                        all of the word at `otherwise`
 *
 * anvil_opaque() is for an operand that may be a constant, and anvil_divide() leaves a value alone for a divisor of 0.
 */
#ifndef ANVIL_DEVICELIB_ARCH_LOOKUP_H
#define ANVIL_DEVICELIB_ARCH_LOOKUP_H

#include "arch.h"

#ifdef ANVIL_ARCH_NVPTX

/* The compiler does not know that no address has its top bit set. */
ANVIL_INLINE uint32_t anvil_opaque(uint32_t value, const void *address)
{
	return value + (uint32_t)((uint64_t)address >> 63);
}

ANVIL_INLINE uint32_t anvil_divide(uint32_t value, uint32_t divisor)
{
	uint32_t result;
	__asm__("{ .reg .pred p; .reg .u32 r; mov.u32 r, %1; setp.gt.u32 p, %2, 1; @p div.u32 r, r, %2; mov.u32 %0, r; }"
		: "=r"(result)
		: "r"(value), "r"(divisor));
	return result;
}

#define ANVIL_IF_SET(result, test, value) \
	__asm__("{ .reg .pred p; setp.ne.u64 p, %1, 0; selp.b64 %0, %2, 0, p; }" : "=l"(result) : "l"(test), "l"(value))

#define ANVIL_BEHIND_IF_SET(result, test, object, OFFSET)                                            \
	__asm__("{ .reg .pred p; .reg .u64 at; setp.ne.u64 p, %1, 0; setp.ne.and.u64 p, %2, 0, p;\n" \
		"add.u64 at, %2, " #OFFSET "; selp.b64 %0, at, 0, p; }"                              \
		: "=l"(result)                                                                       \
		: "l"(test), "l"(object))

#define ANVIL_PTX_RESULT32 "=r"
#define ANVIL_PTX_RESULT64 "=l"
#define ANVIL_READ_FIELD(result, object, OFFSET, BITS)                          \
	__asm__("{ .reg .pred p; setp.ne.u64 p, %1, 0; mov.u" #BITS " %0, 0;\n" \
		"@p ld.global.nc.u" #BITS " %0, [%1+" #OFFSET "]; }"            \
		: ANVIL_PTX_RESULT##BITS(result)                                \
		: "l"(object))

#define ANVIL_READ_ELEMENT(result, object, OFFSET, index)                                           \
	__asm__("{ .reg .pred p; .reg .u64 at; setp.ne.u64 p, %1, 0; mad.wide.u32 at, %2, 8, %1;\n" \
		"mov.u64 %0, 0; @p ld.global.nc.u64 %0, [at+" #OFFSET "]; }"                        \
		: "=l"(result)                                                                      \
		: "l"(object), "r"(index))

#define ANVIL_READ_ROW(result, object, OFFSET, index, row, TABLE, COUNT, SIZE)                                   \
	__asm__("{ .reg .pred p, later; .reg .u32 each; .reg .u64 at;\n"                                         \
		"setp.ne.u64 p, %1, 0; setp.ne.and.u32 later, %2, 0, p; add.u64 at, %1, " #OFFSET                \
		"; mov.u32 each, 0;\n"                                                                           \
		"@later ld.global.nc.u64 at, [%1+" #TABLE "]; @later ld.global.nc.u32 each, [%1+" #COUNT "];\n"  \
		"mul.lo.u32 each, each, %2; mad.wide.u32 at, each, " #SIZE ", at; mad.wide.u32 at, %3, 8, at;\n" \
		"mov.u64 %0, 0; @p ld.global.nc.u64 %0, [at]; }"                                                 \
		: "=l"(result)                                                                                   \
		: "l"(object), "r"(row), "r"(index))

#define ANVIL_FIND_ENTRY(result, object, OFFSET, index, count, SIZE)                                        \
	__asm__("{ .reg .pred p; .reg .u64 at; setp.ne.u64 p, %1, 0; setp.lt.and.u32 p, %2, %3, p;\n"       \
		"mad.wide.u32 at, %2, " #SIZE ", %1; add.u64 at, at, " #OFFSET "; selp.b64 %0, at, 0, p; }" \
		: "=l"(result)                                                                              \
		: "l"(object), "r"(index), "r"(count))

/* Only GDAKI's view needs it, so no other architecture has it. */
#define ANVIL_FIND_TAGGED(result, kind, KIND, object, OFFSET, TAG, ROOM, index, SIZE)                                 \
	__asm__("{ .reg .pred p; .reg .u32 count; .reg .u64 tag, at;\n"                                               \
		"setp.eq.u32 p, %1, " #KIND "; setp.ne.and.u64 p, %2, 0, p;\n"                                        \
		"mov.u64 tag, 0; @p ld.global.nc.u64 tag, [%2+" #OFFSET "]; sub.u64 tag, tag, " #TAG ";\n"            \
		"cvt.u32.u64 count, tag; setp.le.u64 p, tag, 0xFFFF; setp.lt.and.u32 p, %3, count, p;\n"              \
		"mad.wide.u32 at, count, " #ROOM ", %2; mad.wide.u32 at, %3, " #SIZE ", at; selp.b64 %0, at, 0, p; }" \
		: "=l"(result)                                                                                        \
		: "r"(kind), "l"(object), "r"(index))

#define ANVIL_FIND_BITS(word, mask, bitmap, index, width, otherwise)                                                 \
	__asm__("{ .reg .pred p; .reg .u32 first, shift, end; .reg .u64 at, mask;\n"                                 \
		"mul.lo.u32 first, %3, %4; and.b32 shift, first, 63; add.u32 end, shift, %4;\n"                      \
		"setp.le.u32 p, end, 64; setp.ne.and.u64 p, %5, 0, p;\n"                                             \
		"shr.u32 first, first, 6; mad.wide.u32 at, first, 8, %5; selp.b64 %0, at, %2, p;\n"                  \
		"shl.b64 mask, 1, %4; sub.u64 mask, mask, 1; shl.b64 mask, mask, shift; selp.b64 %1, mask, -1, p; }" \
		: "=l"(word), "=l"(mask)                                                                             \
		: "l"(otherwise), "r"(index), "r"(width), "l"(bitmap))

#else

ANVIL_INLINE uint32_t anvil_opaque(uint32_t value, const void *address)
{
	(void)address;
	return value;
}

ANVIL_INLINE uint32_t anvil_divide(uint32_t value, uint32_t divisor)
{
	return ANVIL_UNLIKELY(divisor > 1) ? value / divisor : value;
}

ANVIL_INLINE uint64_t anvil_read_field(uint64_t object, uint64_t offset, size_t size)
{
	return object ? anvil_fixed((const void *)(object + offset), size) : 0;
}

#define ANVIL_IF_SET(result, test, value) ((result) = (__typeof__(result))((test) ? (uint64_t)(value) : 0))

#define ANVIL_BEHIND_IF_SET(result, test, object, OFFSET) \
	ANVIL_IF_SET(result, (test) && (object), (uint64_t)(object) + (OFFSET))

#define ANVIL_READ_FIELD(result, object, OFFSET, BITS) \
	((result) = (__typeof__(result))anvil_read_field((uint64_t)(object), OFFSET, (BITS) / 8))

#define ANVIL_READ_ELEMENT(result, object, OFFSET, index) \
	ANVIL_READ_FIELD(result, object, (OFFSET) + 8ull * (index), 64)

#define ANVIL_READ_ROW(result, object, OFFSET, index, row, TABLE, COUNT, SIZE)                       \
	do {                                                                                         \
		uint64_t at_ = (uint64_t)(object);                                                   \
		if (row)                                                                             \
			ANVIL_READ_ELEMENT(result, anvil_read_field(at_, TABLE, 8),                  \
					   anvil_read_field(at_, COUNT, 4) * (row) * (SIZE), index); \
		else                                                                                 \
			ANVIL_READ_ELEMENT(result, at_, OFFSET, index);                              \
	} while (0)

#define ANVIL_FIND_ENTRY(result, object, OFFSET, index, count, SIZE)     \
	ANVIL_BEHIND_IF_SET(result, (uint32_t)(index) < (count), object, \
			    (OFFSET) + (uint64_t)(uint32_t)(index) * (SIZE))

#define ANVIL_FIND_BITS(word, mask, bitmap, index, width, otherwise)                      \
	do {                                                                              \
		uint32_t first_ = (uint32_t)(index) * (width);                            \
		bool found_ = (bitmap) && first_ % 64 + (width) <= 64;                    \
		(word) = found_ ? (bitmap) + first_ / 64 : (const uint64_t *)(otherwise); \
		(mask) = found_ ? ((1ull << (width)) - 1) << first_ % 64 : UINT64_MAX;    \
	} while (0)

#endif
#endif
