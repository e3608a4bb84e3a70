/* Collectives over the device library. They are many times the size of the direct ones, so they load only if needed. */
#include "plugin/coll/exchange.h"

ANVIL_KERNEL(anvil_coll_routed, ANVIL_COLL_ROUTED_THREADS, struct anvil_coll_even_round, even)
{
	exchange(&(struct job){&even->round, &even->pattern, NULL, true, 0});
}

ANVIL_KERNEL(anvil_coll_routed_v, ANVIL_COLL_ROUTED_THREADS, struct anvil_coll_uneven_round, uneven)
{
	exchange(&(struct job){&uneven->round, NULL, uneven, true, 0});
}

ANVIL_IMAGE(anvil_coll_routed_image, coll_routed, ANVIL_ENTRY(anvil_coll_routed), ANVIL_ENTRY(anvil_coll_routed_v))
