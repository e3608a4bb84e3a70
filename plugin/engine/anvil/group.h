/* The contexts that one call creates, as kernels see them. They share their memory, and fail together. */
#ifndef ANVIL_ENGINE_ANVIL_GROUP_H
#define ANVIL_ENGINE_ANVIL_GROUP_H

#include "queue_pairs.h"

/* What the host's stock kernels expect. All zeros if there are none. */
struct anvil_view_format {
	enum anvil_view view;
	uint32_t view_size;
	uint32_t gfd_version; /* of the proxy view */
	bool weak_is_strong;  /* its kernels mark signals as weak whose order they rely on */
	uint32_t rank_stride; /* of GDAKI's: ranks are connected if they are a multiple of this apart */
};

struct anvil_contexts_shape {
	uint32_t count, signals, counters;
	uint32_t depth; /* a power of two, or 0 to have one chosen */
	struct anvil_view_format format;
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
	struct anvil_contexts_array produced_array;
	/* Host memory. */
	char *host_memory;
	size_t host_size;
	struct anvil_dev_report *reports;
	struct anvil_contexts_array slot_array, consumed_array;

	/* The descriptor rings. They have no slots where there is no proxy engine. */
	uint32_t depth;
	struct anvil_gfd *slots;
	uint32_t *produced, *consumed;
	size_t index_stride;

	struct anvil_queue_pairs queue_pairs; /* zeros, unless the view is GDAKI's */

	struct anvil_heap_range table;
	const struct anvil_dev_context *contexts;

	/* Kept by watch.c. */
	struct anvil_ring_watch *watches;
	atomic_bool stalled;
	atomic_bool halted;
};

/* After a failure of either, the group is still stopped and freed. */
int anvil_contexts_allocate(struct anvil_context_group *group, struct anvil_engine *engine,
			    const struct anvil_contexts_shape *shape, struct anvil_sticky_error *error);
int anvil_contexts_publish(struct anvil_context_group *group, const struct anvil_window_state *cells);
/* Makes the device leave its rings alone. Once, before anvil_contexts_free(). */
void anvil_contexts_stop(struct anvil_context_group *group);
void anvil_contexts_free(struct anvil_context_group *group);

static inline void *anvil_contexts_part(const struct anvil_context_group *group, struct anvil_contexts_array array,
					uint32_t context)
{
	return group->memory + array.offset + context * array.stride;
}

#endif
