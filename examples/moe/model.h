/*
 * A stand-in for the model around the exchange: tokens, a router, experts, and a reference that needs no exchange.
 * Its numbers are so small that bfloat16 holds every sum exactly, so results are compared without a tolerance.
 */
#ifndef MOE_MODEL_H
#define MOE_MODEL_H

#include "exchange.h"

struct moe_model {
	struct moe_batch batch;
	uint32_t seed;
	/* The router chooses among `favoured` experts, from the first on and wrapping round. */
	uint32_t first_favoured, favoured;
	uint32_t *wrong; /* counts the packs that differ from the reference */
};

ANVIL_INLINE uint32_t moe_hash(uint32_t a, uint32_t b)
{
	uint32_t mixed = a * 0x9E3779B1U + b;
	mixed = (mixed ^ mixed >> 16) * 0x85EBCA6BU;
	mixed = (mixed ^ mixed >> 13) * 0xC2B2AE35U;
	return mixed ^ mixed >> 16;
}

/* Element `i` of a pack of integers from -3 to 4. */
ANVIL_INLINE float moe_noise(uint32_t key, uint32_t column, int i)
{
	return (float)(moe_hash(key, column) >> 3 * i & 7) - 3;
}

ANVIL_INLINE uint32_t moe_token_key(const struct moe_model *model, uint32_t token)
{
	return moe_hash(moe_hash(model->seed, anvil_dev_rank(model->batch.exchange.context)), token);
}

/* Distinct experts, with weights of 1 to 4 sixteenths. */
ANVIL_INLINE struct moe_route moe_route_of(const struct moe_model *model, uint32_t key)
{
	struct moe_route route;
	for (uint32_t choice = 0, draws = 0; choice < MOE_TOP_K;) {
		uint32_t draw = moe_hash(~key, draws++);
		uint32_t expert = model->first_favoured + (draw >> 2) % model->favoured;
		route.expert[choice] =
			choice < model->favoured ? (int32_t)(expert % model->batch.exchange.shape.experts) : -1;
		route.weight[choice] = (float)(1 + draw % 4) / 16;
		bool repeats = false;
		for (uint32_t earlier = 0; earlier < choice; earlier++)
			repeats |= route.expert[choice] >= 0 && route.expert[earlier] == route.expert[choice];
		choice += !repeats;
	}
	return route;
}

/* An expert adds a bias of its own. */
ANVIL_INLINE float moe_expert(int32_t expert, float input, uint32_t column, int i)
{
	return input + moe_noise((uint32_t)expert, column, i);
}

MOE_KERNEL(moe_make_batch, struct moe_model, model)
{
	const struct moe_batch *batch = &model.batch;
	uint32_t packs = batch->exchange.shape.hidden / MOE_PACK;
	struct moe_pack *rows = (struct moe_pack *)anvil_dev_local_pointer(batch->window, 0);
	struct moe_route *routes = (struct moe_route *)anvil_dev_local_pointer(batch->window, batch->routes_at);
	MOE_BLOCKS_SHARE (token, batch->tokens) {
		uint32_t key = moe_token_key(&model, token);
		if (!anvil_dev_group_rank(ANVIL_BLOCK))
			routes[token] = moe_route_of(&model, key);
		MOE_THREADS_SHARE (column, packs) {
			float values[MOE_PACK];
			for (int i = 0; i < MOE_PACK; i++)
				values[i] = moe_noise(key, column, i);
			rows[(uint64_t)token * packs + column] = moe_pack_of(values);
		}
	}
}

/* By a block. */
ANVIL_INLINE void moe_apply_experts(const struct moe_exchange *x, struct moe_pack *row)
{
	uint32_t packs = x->shape.hidden / MOE_PACK;
	const struct moe_route *route = (const struct moe_route *)(row + packs);
	MOE_THREADS_SHARE (column, packs) {
		struct moe_pack input = row[column];
		float sum[MOE_PACK] = {0};
		for (int choice = 0; choice < MOE_TOP_K; choice++) {
			int32_t expert = route->expert[choice];
			if (moe_owner(x, expert) != anvil_dev_rank(x->context))
				continue;
			for (int i = 0; i < MOE_PACK; i++)
				sum[i] += route->weight[choice] * moe_expert(expert, moe_element(input, i), column, i);
		}
		row[column] = moe_pack_of(sum);
	}
}

MOE_KERNEL(moe_run_experts, struct moe_exchange, x)
{
	for (int source = 0; source < anvil_dev_nranks(x.context); source++)
		MOE_BLOCKS_SHARE (slot, moe_arrival_from(&x, source).rows)
			moe_apply_experts(&x, (struct moe_pack *)(x.memory + moe_record_at(&x, source, slot)));
}

ANVIL_INLINE float moe_reference(const struct moe_route *route, uint32_t key, uint32_t column, int i)
{
	float sum = 0;
	for (int choice = 0; choice < MOE_TOP_K; choice++)
		if (route->expert[choice] >= 0)
			sum += route->weight[choice] *
			       moe_expert(route->expert[choice], moe_noise(key, column, i), column, i);
	return sum;
}

/* It starts from the seed again, and reads nothing that the exchange wrote but its output. */
MOE_KERNEL(moe_check_output, struct moe_model, model)
{
	uint32_t packs = model.batch.exchange.shape.hidden / MOE_PACK;
	MOE_BLOCKS_SHARE (token, model.batch.tokens) {
		uint32_t key = moe_token_key(&model, token);
		struct moe_route route = moe_route_of(&model, key);
		MOE_THREADS_SHARE (column, packs) {
			struct moe_pack out = model.batch.out[(uint64_t)token * packs + column];
			bool right = true;
			for (int i = 0; i < MOE_PACK; i++)
				right &= moe_element(out, i) == moe_reference(&route, key, column, i);
			if (!right)
				moe_fetch_increment(model.wrong);
		}
	}
}

#endif
