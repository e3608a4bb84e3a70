/*
 * Time for holding operations back. The first few are held long, which catches a small program's bug at once; from
 * then on holds take a small share of the time that passes, so that a long program is not much slower.
 */
#ifndef ANVIL_ENGINE_PROXY_HOLD_BUDGET_H
#define ANVIL_ENGINE_PROXY_HOLD_BUDGET_H

#include "plugin/util/system.h"

/* Time earns credit at one part in this many, and a hold may take one part in that many of the credit. */
#define ANVIL_HOLD_BUDGET_SHARE 8
#define ANVIL_HOLD_BUDGET_HOLDS 4

struct anvil_hold_budget {
	uint64_t most, credit;
	uint64_t counted_to;
};

static inline struct anvil_hold_budget anvil_hold_budget_of(uint64_t max_hold)
{
	uint64_t credit = ANVIL_HOLD_BUDGET_HOLDS * max_hold;
	return (struct anvil_hold_budget){credit, credit, 0};
}

static inline uint64_t anvil_hold_budget_left(const struct anvil_hold_budget *budget, uint64_t now)
{
	return ANVIL_MIN(budget->most, budget->credit + (now - budget->counted_to) / ANVIL_HOLD_BUDGET_SHARE);
}

/* Whether a hold that began at `since` may go on. */
static inline bool anvil_hold_budget_lasts(const struct anvil_hold_budget *budget, uint64_t since, uint64_t now)
{
	return now - since < anvil_hold_budget_left(budget, now) / ANVIL_HOLD_BUDGET_HOLDS;
}

/* Pays for a hold that ends now. Time in which several overlap is paid for once. */
static inline void anvil_hold_budget_spend(struct anvil_hold_budget *budget, uint64_t since, uint64_t now)
{
	uint64_t left = anvil_hold_budget_left(budget, now), held = now - ANVIL_MAX(since, budget->counted_to);
	budget->credit = left - ANVIL_MIN(left, held);
	budget->counted_to = now;
}

#endif
