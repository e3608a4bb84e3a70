/* Memory that the application gets from a communicator. It stays for as long as any communicator has a window in it. */
#include <stdlib.h>

#include "plugin/core/core.h"

struct anvil_allocation {
	char *address;
	size_t size;
	struct anvil_device *device;
	const struct anvil_comm *comm; /* null once that is destroyed: the allocation then holds the device */
	uint64_t earlier_pins;
	size_t windows, foreign_windows;
	LIST_ENTRY(anvil_allocation) node;
};

LIST_HEAD(allocation_list, anvil_allocation);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation_list allocations;
static uint64_t pins; /* so far */

int anvil_mem_alloc(struct anvil_comm *comm, size_t size, void **out)
{
	int err = anvil_comm_check(comm, "anvil_mem_alloc");
	if (err)
		return err;
	if (!out)
		return anvil_fail(-EINVAL, "anvil_mem_alloc: the output is null");
	if (!size || size > PTRDIFF_MAX)
		return anvil_fail(-EINVAL, "anvil_mem_alloc: cannot allocate %zu bytes", size);
	struct anvil_allocation *allocation = malloc(sizeof(*allocation));
	if (!allocation)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to list an allocation", comm->state.rank);
	*allocation = (struct anvil_allocation){.size = size, .device = comm->state.device, .comm = comm};
	err = anvil_comm_alloc(&comm->state, size, ANVIL_MEMORY_DATA, &allocation->address);
	if (err) {
		free(allocation);
		return err;
	}
	pthread_mutex_lock(&lock);
	allocation->earlier_pins = pins;
	LIST_INSERT_HEAD(&allocations, allocation, node);
	pthread_mutex_unlock(&lock);
	*out = allocation->address;
	return 0;
}

static void move_to(struct allocation_list *list, struct anvil_allocation *allocation)
{
	LIST_REMOVE(allocation, node);
	LIST_INSERT_HEAD(list, allocation, node);
}

/* Without the lock, as a driver may wait for the whole device. */
static void free_each(struct allocation_list *list)
{
	for (struct anvil_allocation *allocation = LIST_FIRST(list), *next; allocation; allocation = next) {
		struct anvil_device *device = allocation->device;
		next = LIST_NEXT(allocation, node);
		device->platform->free(device, allocation->address, allocation->size, ANVIL_MEMORY_DATA);
		if (!allocation->comm)
			anvil_device_release(device);
		free(allocation);
	}
}

int anvil_mem_free(struct anvil_comm *comm, void *address)
{
	if (!address || (comm && anvil_comm_inherited(comm)))
		return 0;
	struct allocation_list freed = {0};
	pthread_mutex_lock(&lock);
	struct anvil_allocation *allocation = comm ? LIST_FIRST(&allocations) : NULL;
	while (allocation && (allocation->address != address || allocation->comm != comm))
		allocation = LIST_NEXT(allocation, node);
	bool busy = allocation && allocation->windows;
	if (allocation && !busy)
		move_to(&freed, allocation);
	pthread_mutex_unlock(&lock);
	if (!allocation)
		return anvil_fail(-EINVAL, "anvil_mem_free: %p is not from this communicator's anvil_mem_alloc()",
				  address);
	if (busy)
		return anvil_fail(-EBUSY, "anvil_mem_free: a window is registered in %p. Deregister it first.",
				  address);
	free_each(&freed);
	return 0;
}

void anvil_mem_free_all(struct anvil_comm *comm)
{
	struct allocation_list freed = {0};
	pthread_mutex_lock(&lock);
	for (struct anvil_allocation *allocation = LIST_FIRST(&allocations), *next; allocation; allocation = next) {
		next = LIST_NEXT(allocation, node);
		if (allocation->comm != comm)
			continue;
		if (allocation->windows) {
			allocation->comm = NULL;
			anvil_device_retain(allocation->device);
		} else {
			move_to(&freed, allocation);
		}
	}
	pthread_mutex_unlock(&lock);
	free_each(&freed);
}

/* Memory that was allocated later is not the window's, even where the application has unmapped that. */
static bool holds_part(const struct anvil_allocation *allocation, const struct anvil_window *window)
{
	uintptr_t start = (uintptr_t)allocation->address, address = (uintptr_t)window->state.address;
	return allocation->earlier_pins < window->pin &&
	       (address - start < allocation->size || start - address < window->state.size);
}

void anvil_mem_pin(struct anvil_window *window)
{
	pthread_mutex_lock(&lock);
	window->pin = ++pins;
	for (struct anvil_allocation *it = LIST_FIRST(&allocations); it; it = LIST_NEXT(it, node)) {
		if (holds_part(it, window)) {
			it->windows++;
			it->foreign_windows += it->comm != window->comm;
		}
	}
	pthread_mutex_unlock(&lock);
}

void anvil_mem_unpin(const struct anvil_window *window)
{
	struct allocation_list freed = {0};
	pthread_mutex_lock(&lock);
	for (struct anvil_allocation *it = LIST_FIRST(&allocations), *next; it; it = next) {
		next = LIST_NEXT(it, node);
		if (!holds_part(it, window))
			continue;
		it->foreign_windows -= it->comm != window->comm;
		if (!--it->windows && !it->comm)
			move_to(&freed, it);
	}
	pthread_mutex_unlock(&lock);
	free_each(&freed);
}

bool anvil_mem_ends_with_comm(const struct anvil_window *window)
{
	pthread_mutex_lock(&lock);
	struct anvil_allocation *it = LIST_FIRST(&allocations);
	while (it && (uintptr_t)window->state.address - (uintptr_t)it->address >= it->size)
		it = LIST_NEXT(it, node);
	bool ends = it && it->comm == window->comm && !it->foreign_windows &&
		    window->state.size <= (size_t)(it->address + it->size - window->state.address);
	pthread_mutex_unlock(&lock);
	return ends;
}

int anvil_mem_copy(struct anvil_comm *comm, void *dst, const void *src, size_t size)
{
	int err = anvil_comm_check(comm, "anvil_mem_copy");
	if (err || !size)
		return err;
	if (!dst || !src)
		return anvil_fail(-EINVAL, "anvil_mem_copy: an address is null");
	return comm->state.device->platform->copy(comm->state.device, dst, src, size);
}
