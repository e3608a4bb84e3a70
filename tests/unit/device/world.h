/* Ranks built by hand from abi/context.h, in one address space and with no engine: a test brings its own. */
#ifndef ANVIL_TESTS_DEVICE_WORLD_H
#define ANVIL_TESTS_DEVICE_WORLD_H

#include "anvil/device.h"
#include "tests/support/check.h"

#define WORLD_SIGNALS 64
#define WORLD_COUNTERS 64
#define WORLD_MAX_ALLOCATIONS 2048

/* The threshold that queues nothing. */
#define WORLD_ALL_DIRECT UINT32_MAX

struct world_config {
	uint32_t nranks;   /* 0: two */
	uint32_t channels; /* 0: one */
	uint32_t threshold;
	uint32_t window_bytes; /* 0: a page */
	uint32_t max_copy;     /* 0: as for hardware */
	uint32_t ring_flags;
	uint32_t depth;	      /* of the descriptor rings; 0: there are none */
	uint32_t qp_depth;    /* of the queue pairs; 0: there are none */
	uint32_t cq_depth;    /* 0: four times that */
	uint64_t first_index; /* of every ring */
	bool doorbells;
};

struct world_rank {
	struct anvil_dev_context context; /* may be edited before a kernel sees it */
	struct anvil_dev_state state;
	struct anvil_dev_report report;
	uint64_t signals[WORLD_SIGNALS + ANVIL_BARRIER_CELLS];
	uint64_t counters[WORLD_COUNTERS];
	struct anvil_ring *rings;
	struct anvil_gdaki_view view;
	/* Two windows. `out` holds random bytes and `in` zeros. */
	uint8_t *out, *in;
	struct anvil_dev_window *out_window, *in_window;
};

struct world {
	struct world_config config; /* with the defaults filled in */
	struct world_rank *rank;
	struct world_allocation {
		void *base;
		size_t size;
	} allocations[WORLD_MAX_ALLOCATIONS];
	unsigned n_allocations;
};

/* Copy rings have the smallest size. They and the windows end at a guard page. */
struct world *world_create(struct world_config config);
void world_destroy(struct world *world);

/* Zeroed memory that lasts as long as the world. */
void *world_alloc(struct world *world, size_t size);

static inline struct anvil_dev_mapping *world_mappings(struct anvil_dev_window *window)
{
	return (struct anvil_dev_mapping *)(window + 1);
}

/* Takes away a rank's mappings of a peer's windows and signals. */
void world_unmap(struct world_rank *rank, int peer);

/* Leaves a record as checking mode does at deregistration. */
void world_retire(const struct world *world, struct anvil_dev_window *window);

/* A put between equal offsets of this rank's `out` and the peer's `in`. */
#define WORLD_PUT(self, group, peer, offset, bytes, action)                                                        \
	anvil_dev_put(&(self)->context, group, peer, (self)->in_window, offset, (self)->out_window, offset, bytes, \
		      action)

/* For what an engine or another thread may be changing. */
#define PEEK(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define POKE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)

#endif
