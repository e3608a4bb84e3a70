/*
 * Dispatch and combine for a mixture of experts; docs/moe.md describes them. Every rank runs, on one stream:
 *
 *	moe_dispatch	each token goes once to every rank that has one of its experts
 *	the experts	replace each row of the inbox by the weighted sum of this rank's experts' results
 *	moe_combine	each token becomes the sum of those rows
 *
 * Rounds need no barrier and no second buffer between them. A rank dispatches again only after every peer's READY, and
 * its own sums, so all are done with its part of their inboxes; and nobody else writes there.
 */
#ifndef MOE_EXCHANGE_H
#define MOE_EXCHANGE_H

#include "bf16.h"
#include "portable.h"

#define MOE_TOP_K 8

enum moe_signal {
	MOE_SENT,    /* from each of this rank's blocks: its puts are made */
	MOE_ARRIVED, /* from each rank: its tokens and their count are here */
	MOE_READY,   /* from each rank: its experts' results may be read */
	MOE_SIGNALS,
};

/* The same on every rank. Experts are dealt to the ranks in equal runs. */
struct moe_shape {
	uint32_t hidden, experts, max_tokens;
};

/* What the router chose for a token. A number that is no expert's, such as -1, chooses none. */
struct moe_route {
	int32_t expert[MOE_TOP_K];
	float weight[MOE_TOP_K];
};

/* One choice of a token, as dispatch leaves it for combine. */
struct moe_leg {
	const struct moe_pack *result; /* null if the token went nowhere for this choice */
	int32_t peer;
	uint32_t slot;
};

/* What a rank tells each peer after its tokens. */
struct moe_arrival {
	uint32_t rows;
	uint32_t send_back; /* it cannot read the results where they are */
};

/*
 * A record is a row and then its route. The window has room for max_tokens of them per rank in its inbox, and as many
 * again for results that are sent back. An arrival per rank follows.
 */
struct moe_exchange {
	const struct anvil_dev_context *context;
	const struct anvil_dev_window *window;
	char *memory;	/* the window's */
	uint32_t *sent; /* rows so far, per peer */
	uint64_t returned_at, arrivals_at;
	struct moe_shape shape;
	uint32_t experts_per_rank, row_bytes, record_bytes;
};

/* One rank's tokens. Their window has the rows, and then the routes. */
struct moe_batch {
	struct moe_exchange exchange;
	const struct anvil_dev_window *window;
	uint64_t routes_at;
	struct moe_leg *legs; /* [token][choice] */
	struct moe_pack *out; /* a row per token */
	uint32_t tokens;      /* up to max_tokens; it may be 0, and differ between ranks and rounds */
};

ANVIL_INLINE uint64_t moe_record_at(const struct moe_exchange *x, int rank, uint32_t slot)
{
	return ((uint64_t)rank * x->shape.max_tokens + slot) * x->record_bytes;
}

ANVIL_INLINE struct moe_arrival moe_arrival_from(const struct moe_exchange *x, uint32_t rank)
{
	return ((const struct moe_arrival *)(x->memory + x->arrivals_at))[rank];
}

ANVIL_INLINE int moe_owner(const struct moe_exchange *x, int32_t expert)
{
	return (uint32_t)expert < x->shape.experts ? (int)((uint32_t)expert / x->experts_per_rank) : -1;
}

/* The rank to which a choice sends its token: -1 if it has no expert, or if an earlier choice goes there too. */
ANVIL_INLINE int moe_destination(const struct moe_exchange *x, const struct moe_route *route, uint32_t choice)
{
	int peer = moe_owner(x, route->expert[choice]);
	for (uint32_t earlier = 0; earlier < MOE_TOP_K; earlier++)
		if (earlier < choice && moe_owner(x, route->expert[earlier]) == peer)
			return -1;
	return peer;
}

/* Null if the peer is not mapped. */
ANVIL_INLINE void *moe_record_on(const struct moe_exchange *x, int peer, uint32_t slot)
{
	uint64_t at = moe_record_at(x, anvil_dev_rank(x->context), slot);
	return anvil_dev_remote_pointer(x->context, peer, x->window, at, x->record_bytes);
}

/* A thread takes a slot in the peer's inbox, and works out where the result will be. */
ANVIL_INLINE struct moe_leg moe_plan_leg(const struct moe_exchange *x, int peer)
{
	struct moe_leg leg = {NULL, peer, 0};
	if (peer < 0)
		return leg;
	leg.slot = moe_fetch_increment(&x->sent[peer]);
	void *there = moe_record_on(x, peer, leg.slot);
	void *here = x->memory + x->returned_at + moe_record_at(x, peer, leg.slot);
	leg.result = (const struct moe_pack *)(there ? there : here);
	return leg;
}

/* By a thread. */
ANVIL_INLINE void moe_send_route(const struct moe_batch *batch, uint32_t token, uint32_t choice)
{
	const struct moe_exchange *x = &batch->exchange;
	uint64_t route_at = batch->routes_at + token * sizeof(struct moe_route);
	const struct moe_route *route = (const struct moe_route *)anvil_dev_local_pointer(batch->window, route_at);
	struct moe_leg leg = moe_plan_leg(x, moe_destination(x, route, choice));
	batch->legs[(uint64_t)token * MOE_TOP_K + choice] = leg;
	if (leg.result)
		anvil_dev_put(x->context, ANVIL_THREAD, leg.peer, x->window,
			      moe_record_at(x, anvil_dev_rank(x->context), leg.slot) + x->row_bytes, batch->window,
			      route_at, sizeof(*route), anvil_no_action());
}

/* By a block. */
ANVIL_INLINE void moe_send_row(const struct moe_batch *batch, uint32_t token, uint32_t choice)
{
	const struct moe_exchange *x = &batch->exchange;
	struct moe_leg leg = batch->legs[(uint64_t)token * MOE_TOP_K + choice];
	if (leg.result)
		anvil_dev_put(x->context, ANVIL_BLOCK, leg.peer, x->window,
			      moe_record_at(x, anvil_dev_rank(x->context), leg.slot), batch->window,
			      (uint64_t)token * x->row_bytes, x->row_bytes, anvil_direct(anvil_no_action()));
}

/* By a block. All its tokens take their slots at once, as that is a long chain of trips to memory. */
ANVIL_INLINE void moe_send_tokens(const struct moe_batch *batch)
{
	uint32_t first = anvil_dev_block_index(), blocks = anvil_dev_block_count();
	uint32_t legs = (batch->tokens + blocks - 1 - first) / blocks * MOE_TOP_K;
	MOE_THREADS_SHARE (leg, legs)
		moe_send_route(batch, first + leg / MOE_TOP_K * blocks, leg % MOE_TOP_K);
	anvil_dev_group_sync(ANVIL_BLOCK);
	for (uint32_t leg = 0; leg < legs; leg++)
		moe_send_row(batch, first + leg / MOE_TOP_K * blocks, leg % MOE_TOP_K);
}

/* By one block, after all puts of the grid. The signal is strong, so it follows them whichever path they took. */
ANVIL_INLINE void moe_send_counts(const struct moe_exchange *x)
{
	uint64_t at = x->arrivals_at + anvil_dev_rank(x->context) * sizeof(struct moe_arrival);
	MOE_THREADS_SHARE (peer, (uint32_t)anvil_dev_nranks(x->context)) {
		uint64_t send_back = !moe_record_on(x, (int)peer, 0);
		anvil_dev_put_value(x->context, ANVIL_THREAD, (int)peer, x->window, at, x->sent[peer] | send_back << 32,
				    sizeof(struct moe_arrival), anvil_signal_inc(MOE_ARRIVED));
		x->sent[peer] = 0;
	}
}

/* Resets need no round number, so a graph can replay the kernels. Nothing is on its way to a signal at its reset. */
ANVIL_INLINE void moe_reset(const struct moe_exchange *x, enum moe_signal signal)
{
	if (!anvil_dev_group_rank(ANVIL_BLOCK))
		anvil_dev_signal_reset(x->context, signal);
}

/* Errors are sticky and end the waits, so the kernels leave them to the host. */
MOE_KERNEL(moe_dispatch, struct moe_batch, batch)
{
	const struct moe_exchange *x = &batch.exchange;
	moe_send_tokens(&batch);
	anvil_dev_signal(x->context, ANVIL_BLOCK, anvil_dev_rank(x->context), anvil_signal_inc(MOE_SENT));
	if (anvil_dev_block_index())
		return;

	moe_reset(x, MOE_READY);
	anvil_dev_signal_wait(x->context, ANVIL_BLOCK, MOE_SENT, anvil_dev_block_count());
	moe_reset(x, MOE_SENT);
	moe_send_counts(x);
	anvil_dev_flush(x->context, ANVIL_BLOCK); /* the caller may overwrite the batch */
	anvil_dev_signal_wait(x->context, ANVIL_BLOCK, MOE_ARRIVED, anvil_dev_nranks(x->context));
	moe_reset(x, MOE_ARRIVED);
}

/* By a block. The order of the sum is the choices', so the result does not depend on timing. */
ANVIL_INLINE void moe_sum_token(const struct moe_batch *batch, uint32_t token)
{
	uint32_t packs = batch->exchange.shape.hidden / MOE_PACK;
	const struct moe_pack *results[MOE_TOP_K];
	for (int choice = 0; choice < MOE_TOP_K; choice++)
		results[choice] = batch->legs[(uint64_t)token * MOE_TOP_K + choice].result;

	MOE_THREADS_SHARE (column, packs) {
		struct moe_pack parts[MOE_TOP_K] = {{{0}}}; /* all loads first, so that they are in flight together */
		for (int choice = 0; choice < MOE_TOP_K; choice++)
			if (results[choice])
				parts[choice] = results[choice][column];
		float sum[MOE_PACK] = {0};
		for (int choice = 0; choice < MOE_TOP_K; choice++)
			for (int i = 0; i < MOE_PACK; i++)
				sum[i] += moe_element(parts[choice], i);
		batch->out[(uint64_t)token * packs + column] = moe_pack_of(sum);
	}
}

/* By one block. A peer that reads its results in place gets the signal alone. */
ANVIL_INLINE void moe_offer_results(const struct moe_exchange *x)
{
	uint64_t to = x->returned_at + moe_record_at(x, anvil_dev_rank(x->context), 0);
	MOE_THREADS_SHARE (peer, (uint32_t)anvil_dev_nranks(x->context)) {
		struct moe_arrival arrival = moe_arrival_from(x, peer);
		if (arrival.send_back)
			anvil_dev_put(x->context, ANVIL_THREAD, (int)peer, x->window, to, x->window,
				      moe_record_at(x, (int)peer, 0), (uint64_t)arrival.rows * x->record_bytes,
				      anvil_signal_inc(MOE_READY));
		else
			anvil_dev_signal(x->context, ANVIL_THREAD, (int)peer, anvil_signal_inc(MOE_READY));
	}
}

MOE_KERNEL(moe_combine, struct moe_batch, batch)
{
	const struct moe_exchange *x = &batch.exchange;
	if (!anvil_dev_block_index())
		moe_offer_results(x);
	if (anvil_dev_signal_wait(x->context, ANVIL_BLOCK, MOE_READY, anvil_dev_nranks(x->context)))
		return;
	MOE_BLOCKS_SHARE (token, batch.tokens)
		moe_sum_token(&batch, token);
	if (!anvil_dev_block_index())
		anvil_dev_flush(x->context, ANVIL_BLOCK);
}

#endif
