#include "plugin/engine/proxy/staging.h"

#include "plugin/util/system.h"

#define ALIGNMENT 64

char *anvil_staging_take(struct anvil_staging *staging, size_t bytes)
{
	if (!staging->takers[staging->current] || staging->used + bytes > ANVIL_CHUNK_BYTES) {
		unsigned segment = 0;
		while (segment < ANVIL_STAGING_SEGMENTS && staging->takers[segment])
			segment++;
		if (segment == ANVIL_STAGING_SEGMENTS)
			return NULL;
		staging->current = segment;
		staging->used = 0;
	}
	char *taken = staging->base + (size_t)staging->current * ANVIL_CHUNK_BYTES + staging->used;
	staging->used += anvil_round_up(bytes, ALIGNMENT);
	staging->takers[staging->current]++;
	return taken;
}

void anvil_staging_give(struct anvil_staging *staging, const char *taken)
{
	staging->takers[(size_t)(taken - staging->base) / ANVIL_CHUNK_BYTES]--;
}
