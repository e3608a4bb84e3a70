/*
 * Tells the host what a long wait is waiting for. A wait keeps nothing for this but its count of spins: it renews its
 * record now and then, and at its end frees whichever has its cell. Another waiter for that cell then records it anew.
 */
#ifndef ANVIL_DEVICELIB_COMMON_AWAITED_H
#define ANVIL_DEVICELIB_COMMON_AWAITED_H

#include "op.h"

/* Between renewals: about 2 ms on a GPU. A CPU's spin may give away a whole time slice. */
#ifdef ANVIL_ARCH_CPU
#define ANVIL_RECORD_SPINS 64u
#else
#define ANVIL_RECORD_SPINS 4096u
#endif

/* In the count of spins of a wait that may have a record, also after the count has wrapped. */
#define ANVIL_SPINS_RECORDED 0x80000000u

/* Whichever takes fewer registers. */
#ifdef ANVIL_ARCH_NVPTX
#define ANVIL_OVER_RECORDS _Pragma("unroll")
#else
#define ANVIL_OVER_RECORDS ANVIL_ROLLED
#endif

/* Keeps a rare path's addresses from being worked out ahead, in registers that the common one needs. */
ANVIL_INLINE struct anvil_dev_wait_record *anvil_wait_records(const struct anvil_dev_context *context)
{
	ANVIL_KEEP(context);
	return ANVIL_FIXED(context->state)->waits;
}

/* With no record free, the wait goes without until its next renewal. */
ANVIL_INLINE void anvil_record_wait(const struct anvil_dev_context *context, uint64_t cell, uint64_t goal,
				    uint32_t *spins)
{
	if (!ANVIL_UNLIKELY(*spins % ANVIL_RECORD_SPINS == 0))
		return;
	*spins |= ANVIL_SPINS_RECORDED;
	struct anvil_dev_wait_record *record = anvil_wait_records(context);
	ANVIL_OVER_RECORDS
	for (uint32_t left = ANVIL_WAIT_RECORDS; left; left--, record++) {
		uint32_t tag = ANVIL_WAIT_TAG(cell);
		ANVIL_NO_HOISTING(tag);
		uint32_t owner = anvil_cas32(&record->owner, 0, tag);
		if (!owner || owner == tag) {
			anvil_store64(&record->goal, goal);
			anvil_store64(&record->cell, cell);
			break;
		}
	}
}

ANVIL_INLINE void anvil_forget_wait(const struct anvil_dev_context *context, uint64_t cell, uint32_t spins)
{
	if (!ANVIL_UNLIKELY(spins & ANVIL_SPINS_RECORDED))
		return;
	struct anvil_dev_wait_record *record = anvil_wait_records(context);
	ANVIL_OVER_RECORDS
	for (uint32_t left = ANVIL_WAIT_RECORDS; left; left--, record++) {
		uint32_t tag = ANVIL_WAIT_TAG(cell);
		ANVIL_NO_HOISTING(tag);
		if (anvil_cas32(&record->owner, tag, 0) == tag)
			anvil_fetch_add32(&record->ended, 1);
	}
}

#endif
