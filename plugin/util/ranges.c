#include "plugin/util/ranges.h"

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
