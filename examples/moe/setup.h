/* The host's part: memory, windows and a context. anvil_comm_destroy() frees them all. */
#ifndef MOE_SETUP_H
#define MOE_SETUP_H

#include "exchange.h"

static inline void *moe_alloc(struct anvil_comm *comm, size_t bytes)
{
	void *memory;
	moe_check(anvil_mem_alloc(comm, bytes, &memory));
	return memory;
}

static inline const struct anvil_dev_window *moe_window(struct anvil_comm *comm, void *memory, size_t bytes)
{
	struct anvil_window *window;
	moe_check(anvil_window_register(comm, memory, bytes, 0, &window));
	return anvil_window_device(window);
}

/* Collective. */
static inline struct moe_exchange moe_exchange_create(struct anvil_comm *comm, uint32_t nranks, struct moe_shape shape)
{
	moe_require(shape.hidden && shape.hidden % MOE_PACK == 0, "the hidden size must be a multiple of 8");
	moe_require(shape.experts && shape.max_tokens, "there must be an expert, and room for a token");
	struct moe_exchange x;
	x.shape = shape;
	x.experts_per_rank = (shape.experts + nranks - 1) / nranks;
	x.row_bytes = shape.hidden / MOE_PACK * sizeof(struct moe_pack);
	x.record_bytes = x.row_bytes + sizeof(struct moe_route);
	x.returned_at = (uint64_t)nranks * shape.max_tokens * x.record_bytes;
	x.arrivals_at = 2 * x.returned_at;
	size_t bytes = x.arrivals_at + nranks * sizeof(struct moe_arrival);
	x.memory = (char *)moe_alloc(comm, bytes);
	x.window = moe_window(comm, x.memory, bytes);
	x.sent = (uint32_t *)moe_alloc(comm, nranks * sizeof(*x.sent));

	struct anvil_context_config config = {.size = sizeof(config), .signals = MOE_SIGNALS};
	struct anvil_context *context;
	moe_check(anvil_context_create(comm, &config, &context));
	x.context = anvil_context_device(context, 0);
	return x;
}

/* Collective. The batch starts full; any number of batches may take turns on one exchange. */
static inline struct moe_batch moe_batch_create(struct anvil_comm *comm, struct moe_exchange x)
{
	size_t tokens = x.shape.max_tokens, row_bytes = tokens * x.row_bytes;
	size_t bytes = row_bytes + tokens * sizeof(struct moe_route);
	struct moe_batch batch;
	batch.exchange = x;
	batch.window = moe_window(comm, moe_alloc(comm, bytes), bytes);
	batch.routes_at = row_bytes;
	batch.legs = (struct moe_leg *)moe_alloc(comm, tokens * MOE_TOP_K * sizeof(*batch.legs));
	batch.out = (struct moe_pack *)moe_alloc(comm, row_bytes);
	batch.tokens = x.shape.max_tokens;
	return batch;
}

#endif
