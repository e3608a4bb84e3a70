/* The contexts that one call creates, as kernels see them. They share their memory, and fail together. */
#ifndef ANVIL_ENGINE_ANVIL_GROUP_H
#define ANVIL_ENGINE_ANVIL_GROUP_H

#include "engine.h"

struct anvil_contexts_shape {
	uint32_t count, signals, counters;
	uint32_t depth;	    /* a power of two, or 0 to have one chosen */
	uint32_t view_size; /* of the host's proxy view; 0 if the handle is our first context */
	uint32_t gfd_version;
};

/* Context c's part of an array is at offset + c * stride. */
struct anvil_contexts_array {
	size_t offset, stride;
};

struct anvil_context_group {
	struct anvil_engine *engine;
	struct anvil_contexts_shape shape;
	struct anvil_sticky_error *error;

	/* Device memory. It starts with the signals and the counters, which are registered as a window. */
	char *memory;
	size_t size, cell_bytes;
	struct anvil_contexts_array signals, counters, baselines, states, dirty, tails, issued_gets, visible_gets;
	/* Host memory. Descriptors and their consumers' indices are here unless the device drains them. */
	char *host_memory;
	size_t host_size;
	struct anvil_dev_report *reports;
	struct anvil_contexts_array slot_array, produced_array, consumed_array;

	struct anvil_drain *drain;
	struct anvil_gfd *slots;
	uint32_t *produced, *consumed;
	size_t index_stride;

	struct anvil_heap_range table;
	const struct anvil_dev_context *contexts;

	/* Kept by watch.c. */
	struct anvil_ring_watch *watches;
	bool stalled;
	atomic_bool halted;
};

/* After a failure of either, the set is still stopped and freed. */
int anvil_contexts_allocate(struct anvil_context_group *group, struct anvil_engine *engine,
			    const struct anvil_contexts_shape *shape, struct anvil_sticky_error *error);
int anvil_contexts_publish(struct anvil_context_group *group, const struct anvil_window_state *cells);
/* Makes the device leave its rings alone. Once, before anvil_contexts_free(). */
void anvil_contexts_stop(struct anvil_context_group *group);
void anvil_contexts_free(struct anvil_context_group *group);

/* NCCL 2.30.7's C functions mark every signal as weak, though their callers rely on the order. */
static inline bool anvil_contexts_weak_is_strong(const struct anvil_context_group *group)
{
	return group->shape.view_size == ANVIL_VIEW_SIZE_2_30_7;
}

static inline void *anvil_contexts_part(const struct anvil_context_group *group, struct anvil_contexts_array array,
					uint32_t context)
{
	return group->memory + array.offset + context * array.stride;
}

#endif
