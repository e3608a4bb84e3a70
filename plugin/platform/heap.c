#include "plugin/platform/heap.h"

#include <stdlib.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define CHUNK_ALIGNMENT 256

struct anvil_heap_block {
	void *address;
	size_t size;
	struct anvil_range *taken;
	struct anvil_heap_block *next;
};

static int add_block(struct anvil_heap *heap, size_t size)
{
	struct anvil_heap_block *block = calloc(1, sizeof(*block));
	if (!block)
		return anvil_fail(-ENOMEM, "no host memory to list device memory");
	block->size = anvil_round_up(size + heap->slack, ANVIL_HEAP_BLOCK_BYTES);
	int err = heap->device->platform->alloc(heap->device, block->size, heap->kind, &block->address);
	if (err) {
		free(block);
		return err;
	}
	block->next = heap->blocks;
	heap->blocks = block;
	return 0;
}

int anvil_heap_take(struct anvil_heap *heap, size_t size, struct anvil_heap_range *allocation)
{
	size = anvil_round_up(size, CHUNK_ALIGNMENT);
	for (;;) {
		for (struct anvil_heap_block *block = heap->blocks; block; block = block->next) {
			if (anvil_range_take(&block->taken, block->size - heap->slack, size, &allocation->range)) {
				allocation->block = block;
				allocation->address = (char *)block->address + allocation->range.offset;
				return 0;
			}
		}
		int err = add_block(heap, size);
		if (err)
			return err;
	}
}

void anvil_heap_give(struct anvil_heap_range *allocation)
{
	if (allocation->address)
		anvil_range_give(&allocation->block->taken, &allocation->range);
	allocation->address = NULL;
}

void anvil_heap_clear(struct anvil_heap *heap)
{
	for (struct anvil_heap_block *block; (block = heap->blocks); free(block)) {
		heap->blocks = block->next;
		heap->device->platform->free(heap->device, block->address, block->size, heap->kind);
	}
}

bool anvil_range_take(struct anvil_range **list, size_t capacity, size_t size, struct anvil_range *range)
{
	size_t offset = 0;
	for (; *list && (*list)->offset - offset < size; list = &(*list)->next)
		offset = (*list)->offset + (*list)->size;
	if (capacity - offset < size)
		return false;
	*range = (struct anvil_range){offset, size, *list};
	*list = range;
	return true;
}

void anvil_range_give(struct anvil_range **list, struct anvil_range *range)
{
	while (*list != range)
		list = &(*list)->next;
	*list = range->next;
}
