/* A free waits for every kernel of the context, so it is put off while another rank may have one. */
#include <stdatomic.h>
#include <stdlib.h>

#include "shim.h"

int cudaMalloc(void **pointer, size_t size);
int cudaFree(void *pointer);
int cudaFreeHost(void *pointer);
int cudaGetLastError(void);

enum memory {
	DEVICE_MEMORY,
	HOST_MEMORY,
};

struct deferred {
	struct deferred *next;
	void *pointer;
	enum memory memory;
};

static struct deferred *_Atomic deferred;

static int free_now(void *caller, void *pointer, enum memory memory)
{
	return memory == HOST_MEMORY ? NEXT(caller, cudaFreeHost, pointer) : NEXT(caller, cudaFree, pointer);
}

static void free_deferred(void *caller)
{
	for (struct deferred *entry = atomic_exchange(&deferred, NULL), *next; entry; entry = next) {
		next = entry->next;
		free_now(caller, entry->pointer, entry->memory);
		free(entry);
	}
}

static int free_when_safe(void *caller, void *pointer, enum memory memory)
{
	if (!pointer)
		return free_now(caller, NULL, memory);
	if (!other_ranks_have_streams()) {
		free_deferred(caller);
		return free_now(caller, pointer, memory);
	}
	struct deferred *entry = malloc(sizeof(*entry));
	if (!entry)
		return ERROR_MEMORY_ALLOCATION;
	*entry = (struct deferred){deferred, pointer, memory};
	while (!atomic_compare_exchange_weak(&deferred, &entry->next, entry))
		continue;
	/* Programs rely on a free to wait for their own kernels. */
	return await_own_streams(caller);
}

int cudaFree(void *pointer)
{
	return free_when_safe(CALLER, pointer, DEVICE_MEMORY);
}

int cudaFreeHost(void *pointer)
{
	return free_when_safe(CALLER, pointer, HOST_MEMORY);
}

int cudaMalloc(void **pointer, size_t size)
{
	int result = NEXT(CALLER, cudaMalloc, pointer, size);
	if (result != ERROR_MEMORY_ALLOCATION || !deferred)
		return result;
	NEXT(CALLER, cudaGetLastError);
	free_deferred(CALLER);
	return NEXT(CALLER, cudaMalloc, pointer, size);
}
