/* Small allocations of a device's memory, which it allocates only in large ones. Its user does the locking. */
#ifndef ANVIL_PLATFORM_HEAP_H
#define ANVIL_PLATFORM_HEAP_H

#include "plugin/platform/platform.h"

/* Embedded in whatever holds the range. A list is sorted by offset. */
struct anvil_range {
	size_t offset, size;
	struct anvil_range *next;
};

/* Places `size` bytes below `capacity`. Offsets are as aligned as all the sizes are. Returns false if none fit. */
bool anvil_range_take(struct anvil_range **list, size_t capacity, size_t size, struct anvil_range *range);
void anvil_range_give(struct anvil_range **list, struct anvil_range *range);

/* What GPUs allocate at least. */
#define ANVIL_HEAP_BLOCK_BYTES (2U << 20)

/* Leave `blocks` null at first. */
struct anvil_heap {
	struct anvil_device *device;
	enum anvil_memory_kind kind;
	size_t slack; /* bytes that can be read past the end of any allocation */
	struct anvil_heap_block *blocks;
};

/* It must not move while it is held. */
struct anvil_heap_range {
	char *address; /* null if it holds nothing */
	struct anvil_range range;
	struct anvil_heap_block *block;
};

/* Aligned to 256 bytes. Only memory that has not been handed out before is zero. */
int anvil_heap_take(struct anvil_heap *heap, size_t size, struct anvil_heap_range *allocation);
void anvil_heap_give(struct anvil_heap_range *allocation);
/* Frees all its memory. Pieces that are still held must not be given back. */
void anvil_heap_clear(struct anvil_heap *heap);

#endif
