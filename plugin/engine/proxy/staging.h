/* A fixed pool of host memory that both the CPU and the copy rings reach. */
#ifndef ANVIL_ENGINE_PROXY_STAGING_H
#define ANVIL_ENGINE_PROXY_STAGING_H

#include <stddef.h>

/* The most that is staged, lent or copied by the CPU in one step. */
#define ANVIL_CHUNK_BYTES (1U << 20)
#define ANVIL_STAGING_SEGMENTS 8
#define ANVIL_STAGING_BYTES ((size_t)ANVIL_STAGING_SEGMENTS * ANVIL_CHUNK_BYTES)

struct anvil_staging {
	char *base;
	unsigned current; /* the segment that is being handed out */
	size_t used;	  /* of that one */
	unsigned takers[ANVIL_STAGING_SEGMENTS];
};

/* Up to a chunk. Null if there is no room now. */
char *anvil_staging_take(struct anvil_staging *staging, size_t bytes);
/* In any order. */
void anvil_staging_give(struct anvil_staging *staging, const char *taken);

#endif
