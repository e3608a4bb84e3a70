/* Memory that the application gets from a communicator. */
#include <stdlib.h>

#include "plugin/core/core.h"

struct anvil_allocation {
	char *address;
	size_t size;
	LIST_ENTRY(anvil_allocation) node;
};

int anvil_mem_alloc(struct anvil_comm *comm, size_t size, void **out)
{
	if (!comm || !out)
		return anvil_fail(-EINVAL, "anvil_mem_alloc: the %s is null", comm ? "output" : "communicator");
	if (!size || size > PTRDIFF_MAX)
		return anvil_fail(-EINVAL, "anvil_mem_alloc: cannot allocate %zu bytes", size);
	struct anvil_allocation *allocation = malloc(sizeof(*allocation));
	if (!allocation)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to list an allocation", comm->state.rank);
	allocation->size = size;
	int err = anvil_comm_alloc(&comm->state, size, ANVIL_MEMORY_DATA, &allocation->address);
	if (err) {
		free(allocation);
		return err;
	}
	LIST_INSERT_HEAD(&comm->allocations, allocation, node);
	*out = allocation->address;
	return 0;
}

static void release(struct anvil_device *device, struct anvil_allocation *allocation)
{
	LIST_REMOVE(allocation, node);
	device->platform->free(device, allocation->address, allocation->size, ANVIL_MEMORY_DATA);
	free(allocation);
}

int anvil_mem_free(struct anvil_comm *comm, void *address)
{
	if (!address)
		return 0;
	struct anvil_allocation *allocation = comm ? LIST_FIRST(&comm->allocations) : NULL;
	while (allocation && allocation->address != address)
		allocation = LIST_NEXT(allocation, node);
	if (!allocation)
		return anvil_fail(-EINVAL, "anvil_mem_free: %p is not from this communicator's anvil_mem_alloc()",
				  address);
	for (struct anvil_window *window = LIST_FIRST(&comm->windows); window; window = LIST_NEXT(window, node))
		if ((uintptr_t)window->state.address - (uintptr_t)address < allocation->size)
			return anvil_fail(-EBUSY, "anvil_mem_free: a window is registered in %p. Deregister it first.",
					  address);
	release(comm->state.device, allocation);
	return 0;
}

void anvil_mem_free_all(struct anvil_comm *comm)
{
	for (struct anvil_allocation *allocation = LIST_FIRST(&comm->allocations), *next; allocation;
	     allocation = next) {
		next = LIST_NEXT(allocation, node);
		release(comm->state.device, allocation);
	}
}

int anvil_mem_copy(struct anvil_comm *comm, void *dst, const void *src, size_t size)
{
	if (!comm || (size && !(dst && src)))
		return anvil_fail(-EINVAL, "anvil_mem_copy: %s is null", comm ? "an address" : "the communicator");
	return size ? comm->state.device->platform->copy(comm->state.device, dst, src, size) : 0;
}
