/*
 * A backlog of requests that each put one word. A lone wave spends its time waiting for loads, so here a lane takes
 * several requests at once, which it has the registers for only because they are so plain.
 */
#ifndef ANVIL_DEVICELIB_PUMP_BURST_H
#define ANVIL_DEVICELIB_PUMP_BURST_H

#include "../common/copy.h"
#include "queue_pair.h"

#define ANVIL_BURST_DEPTH 6u

struct anvil_word_put {
	uint64_t dst, src;
	uint32_t width;
};

ANVIL_INLINE bool anvil_is_word_op(const struct anvil_op *op)
{
	return (op->bytes - 1 < 16) & !op->is_value & !(op->signal | op->counter);
}

/* Returns false unless it is a valid put of 4, 8 or 16 aligned bytes, between the windows of this lane's last put. */
ANVIL_INLINE bool anvil_resolve_word(const struct anvil_cursor *cursor, struct anvil_work put, uint32_t index,
				     struct anvil_dev_mapping here, struct anvil_dev_mapping there,
				     struct anvil_word_put *out)
{
	out->dst = there.base + put.remote_offset;
	out->src = here.base + put.local_offset;
	out->width = put.count;
	/* By bits, as a comparison each would use up the predicate registers. */
	uint32_t differs = (put.opcode ^ ANVIL_WQE_WRITE) | (put.index ^ (index & 0xFFFF)) |
			   (put.local_key ^ cursor->local.key) | (put.remote_key ^ cursor->remote.key) |
			   (put.count & ~(4u | 8u | 16u)) |
			   (((uint32_t)(out->dst | out->src) | put.count) & (put.count - 1)) |
			   (uint32_t)((put.local_offset | put.remote_offset) >> 63);
	return !differs & (put.local_offset + put.count <= here.size) & (put.remote_offset + put.count <= there.size);
}

ANVIL_INLINE void anvil_burst_move(const struct anvil_word_put put[ANVIL_BURST_DEPTH], uint32_t count, uint32_t lane)
{
	struct anvil_data data[ANVIL_BURST_DEPTH] = {{0, 0}};
	uint32_t widths[ANVIL_BURST_DEPTH];
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_BURST_DEPTH; i++) {
		widths[i] = (int32_t)(i * anvil_wave_size()) < (int32_t)(count - lane) ? put[i].width : 0;
#pragma GCC unroll 16
		for (uint32_t width = 4; width <= 16; width *= 2)
			if (widths[i] & width)
				data[i] = anvil_data_load(put[i].src, width);
	}
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_BURST_DEPTH; i++)
#pragma GCC unroll 16
		for (uint32_t width = 4; width <= 16; width *= 2)
			if (widths[i] & width)
				anvil_data_store(put[i].dst, width, data[i]);
}

ANVIL_INLINE bool anvil_burst_pays(const struct anvil_cursor *cursor)
{
	return cursor->limit - (uint32_t)cursor->position >= anvil_wave_size();
}

/* Carries out the word puts at the head of a queue pair that has a backlog, and returns how many they were. */
ANVIL_INLINE uint32_t anvil_burst(struct anvil_cursor *cursor)
{
	anvil_lanes wave = anvil_whole_wave();
	uint32_t lane = anvil_unhoisted(anvil_lane()), backlog = cursor->limit - (uint32_t)cursor->position;
	uint32_t failed = anvil_load32(cursor->source.failed);
	struct anvil_dev_mapping here = anvil_read_mapping(cursor->local.mapping);
	struct anvil_dev_mapping there = anvil_read_mapping(cursor->remote.mapping);
	struct anvil_loaded_requests loaded[ANVIL_BURST_DEPTH];
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_BURST_DEPTH; i++)
		loaded[i] = anvil_load_requests(cursor, lane, i * anvil_wave_size(), backlog);
	/* In flight with the slots, so that a backlog costs no poll of its own. Pairs with a kernel's doorbell. */
	uint32_t rung = anvil_acquire_as_one(cursor->source.produced);
	cursor->limit = rung - (uint32_t)cursor->position <= cursor->source.size ? rung : cursor->limit;
	/* Without a branch here, the assembler spares registers by crossing the bus once for each request of a lane. */
	if (anvil_ballot(wave, (failed != 0) | !here.base | !there.base))
		return 0;

	struct anvil_word_put put[ANVIL_BURST_DEPTH];
	uint32_t count = 0;
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_BURST_DEPTH; i++) {
		bool plain = anvil_resolve_word(cursor, anvil_own_request(&loaded[i], lane, false),
						(uint32_t)cursor->position + i * anvil_wave_size() + lane, here, there,
						&put[i]);
		uint32_t run = anvil_count_lanes(anvil_lanes_before(~anvil_ballot(wave, plain)) & wave);
		count += count == i * anvil_wave_size() ? run : 0;
	}
	count = count < backlog ? count : backlog;
	anvil_burst_move(put, count, lane);
	anvil_wave_sync(wave);
	return count;
}

#endif
