/*
 * A backlog of requests that each put one word. A lone wave spends its time waiting for loads, so here a lane takes
 * several requests at once, which it has the registers for only because they are so plain.
 */
#ifndef ANVIL_DEVICELIB_PUMP_BURST_H
#define ANVIL_DEVICELIB_PUMP_BURST_H

#include "../common/copy.h"
#include "queue_pair.h"

#define ANVIL_BURST_DEPTH 4u

struct anvil_word_put {
	uint64_t dst, src;
	uint32_t width;
};

ANVIL_INLINE bool anvil_is_word_op(const struct anvil_op *op)
{
	return (op->bytes - 1 < 16) & !op->is_value & !(op->signal | op->counter);
}

/* Returns false unless it is a valid put of 4, 8 or 16 aligned bytes, between the windows of this lane's last put. */
ANVIL_INLINE bool anvil_resolve_word(const struct anvil_cursor *cursor, const uint64_t word[ANVIL_WQE_USED_WORDS],
				     struct anvil_dev_mapping here, struct anvil_dev_mapping there,
				     struct anvil_word_put *out)
{
	struct anvil_work put = anvil_wqe_decode(word, false);
	out->dst = there.base + put.remote_offset;
	out->src = here.base + put.local_offset;
	out->width = put.bytes;
	bool fits_here = anvil_within(put.local_offset, put.bytes, here.size);
	bool fits_there = anvil_within(put.remote_offset, put.bytes, there.size) & (there.base != 0);
	return (put.verb == ANVIL_VERB_PUT) & ((put.bytes == 4) | (put.bytes == 8) | (put.bytes == 16)) &
	       !((uint32_t)(out->dst | out->src) & (put.bytes - 1)) & (put.local_key == cursor->local.key) &
	       (put.remote_key == cursor->remote.key) & fits_here & fits_there;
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
ANVIL_INLINE uint32_t anvil_burst(const struct anvil_cursor *cursor)
{
	anvil_lanes wave = anvil_whole_wave();
	uint32_t lane = anvil_unhoisted(anvil_lane()), backlog = cursor->limit - (uint32_t)cursor->position;
	uint32_t failed = anvil_load32(cursor->source.failed);
	struct anvil_dev_mapping here = anvil_read_mapping(cursor->local.mapping);
	struct anvil_dev_mapping there = anvil_read_mapping(cursor->remote.mapping);
	uint64_t word[ANVIL_BURST_DEPTH][ANVIL_WQE_USED_WORDS];
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_BURST_DEPTH; i++) {
		uint32_t ahead = lane + i * anvil_wave_size();
		anvil_wqe_load(anvil_wqe_at(cursor, ahead < backlog ? ahead : 0), word[i]);
	}

	struct anvil_word_put put[ANVIL_BURST_DEPTH];
	bool usable = !failed & (here.base != 0) & (there.base != 0);
	uint32_t count = 0;
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_BURST_DEPTH; i++) {
		bool present = lane + i * anvil_wave_size() < backlog;
		bool plain = anvil_resolve_word(cursor, word[i], here, there, &put[i]) & present & usable;
		uint32_t run = anvil_count_lanes(anvil_lanes_before(~anvil_ballot(wave, plain)) & wave);
		count += count == i * anvil_wave_size() ? run : 0;
	}
	anvil_burst_move(put, count, lane);
	anvil_wave_sync(wave);
	return count;
}

#endif
