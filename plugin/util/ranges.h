/* First-fit bookkeeping for memory that the CPU cannot keep headers in. */
#ifndef ANVIL_UTIL_RANGES_H
#define ANVIL_UTIL_RANGES_H

#include <stdbool.h>
#include <stddef.h>

/* Embedded in whatever holds the range. A list is sorted by offset. */
struct anvil_range {
	size_t offset, size;
	struct anvil_range *next;
};

/* Places `size` bytes below `capacity`. Offsets are as aligned as all the sizes are. Returns false if none fit. */
bool anvil_range_take(struct anvil_range **list, size_t capacity, size_t size, struct anvil_range *range);
void anvil_range_give(struct anvil_range **list, struct anvil_range *range);

#endif
