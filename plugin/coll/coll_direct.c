/* Collectives among mapped peers, by loads and stores. */
#include "plugin/coll/exchange.h"

ANVIL_KERNEL(anvil_coll_direct, ANVIL_COLL_DIRECT_THREADS, struct anvil_coll_even_round, even)
{
	exchange(&(struct job){&even->round, &even->pattern, NULL, false, 0});
}

ANVIL_KERNEL(anvil_coll_direct_v, ANVIL_COLL_DIRECT_THREADS, struct anvil_coll_uneven_round, uneven)
{
	exchange(&(struct job){&uneven->round, NULL, uneven, false, 0});
}

ANVIL_IMAGE(anvil_coll_direct_image, coll_direct, ANVIL_ENTRY(anvil_coll_direct), ANVIL_ENTRY(anvil_coll_direct_v))
