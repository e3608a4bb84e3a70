/*
 * Time for holding operations back. The first few are held long, which catches a small program's bug at once; from
 * then on holds take a small share of the time that passes, so that a long program is not much slower.
 */
#ifndef ANVIL_ENGINE_DEBUG_PATIENCE_H
#define ANVIL_ENGINE_DEBUG_PATIENCE_H

#include "plugin/util/system.h"

/* Time earns credit at one part in this many, and a hold may take one part in that many of the credit. */
#define ANVIL_PATIENCE_SHARE 8
#define ANVIL_PATIENCE_HOLDS 4

struct anvil_patience {
	uint64_t most, credit;
	uint64_t counted_to;
};

static inline struct anvil_patience anvil_patience_of(uint64_t longest_hold)
{
	uint64_t credit = ANVIL_PATIENCE_HOLDS * longest_hold;
	return (struct anvil_patience){credit, credit, 0};
}

static inline uint64_t anvil_patience_left(const struct anvil_patience *patience, uint64_t now)
{
	return ANVIL_MIN(patience->most, patience->credit + (now - patience->counted_to) / ANVIL_PATIENCE_SHARE);
}

/* Whether a hold that began at `since` may go on. */
static inline bool anvil_patience_lasts(const struct anvil_patience *patience, uint64_t since, uint64_t now)
{
	return now - since < anvil_patience_left(patience, now) / ANVIL_PATIENCE_HOLDS;
}

/* Pays for a hold that ends now. Time in which several overlap is paid for once. */
static inline void anvil_patience_spend(struct anvil_patience *patience, uint64_t since, uint64_t now)
{
	uint64_t left = anvil_patience_left(patience, now), held = now - ANVIL_MAX(since, patience->counted_to);
	patience->credit = left - ANVIL_MIN(left, held);
	patience->counted_to = now;
}

#endif
