/*
 * A backlog of descriptors that each put one word and no signal. A lone wave spends its time waiting for loads, so here
 * a lane takes several descriptors at once, which it has the registers for only because they are so plain.
 */
#ifndef ANVIL_DEVICELIB_PUMP_BURST_H
#define ANVIL_DEVICELIB_PUMP_BURST_H

#include "../common/copy.h"
#include "fetch.h"

#define ANVIL_BURST_DEPTH 4u
#define ANVIL_GFD_USED_PAIRS (ANVIL_GFD_USED_WORDS / 2)

struct anvil_word_put {
	uint64_t dst, src;
	uint32_t width;
};

ANVIL_INLINE bool anvil_is_word_op(const struct anvil_op *op)
{
	return (op->bytes - 1 < 16) & !op->is_value & !(op->signal | op->counter);
}

/* Returns false unless it is a valid put of 4, 8 or 16 aligned bytes, between the windows of this lane's last put. */
ANVIL_INLINE bool anvil_resolve_word(const struct anvil_cursor *cursor, const uint64_t word[ANVIL_GFD_USED_WORDS],
				     struct anvil_dev_mapping here, struct anvil_dev_mapping there,
				     struct anvil_word_put *out)
{
	struct anvil_request put = anvil_gfd_read_as_put(word);
	uint32_t code = anvil_gfd_op(word), version = anvil_gfd_version(word);
	const struct anvil_dev_mapping *remote = anvil_cursor_mapping(cursor, put.remote);
	out->dst = there.base + put.remote_offset;
	out->src = here.base + put.local_offset;
	out->width = (uint32_t)put.bytes;
	return (code == ANVIL_GFD_PUT) & (version - 1 < 2) & ((put.bytes == 4) | (put.bytes == 8) | (put.bytes == 16)) &
	       !((uint32_t)(out->dst | out->src) & (out->width - 1)) & ((const void *)put.local == cursor->local) &
	       (remote == cursor->remote) & (put.local_offset + out->width <= here.size) &
	       (put.remote_offset + out->width <= there.size);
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

/* Neighbouring lanes clear one slot, which takes a quarter of the cache's cycles. */
ANVIL_INLINE void anvil_burst_clear(struct anvil_gfd *first, uint32_t count, uint32_t lane)
{
	uint32_t step = anvil_wave_size() / ANVIL_GFD_USED_PAIRS, slot = lane / ANVIL_GFD_USED_PAIRS;
	uint64_t *pair = first[slot].word + 2 * (lane % ANVIL_GFD_USED_PAIRS);
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_BURST_DEPTH * ANVIL_GFD_USED_PAIRS; i++)
		if ((int32_t)(i * step) < (int32_t)(count - slot))
			anvil_store_pair(pair + i * step * ANVIL_GFD_WORDS, 0, 0);
}

ANVIL_INLINE bool anvil_burst_pays(const struct anvil_cursor *cursor)
{
	return (int32_t)(cursor->limit - (uint32_t)cursor->position) >= (int32_t)anvil_wave_size();
}

/* Carries out the word puts at the head of a ring that has a backlog, with a wave of four lanes or more. */
ANVIL_INLINE uint32_t anvil_burst(struct anvil_cursor *cursor)
{
	const struct anvil_pump_source *source = &cursor->source;
	anvil_lanes wave = anvil_whole_wave();
	uint32_t lane = anvil_unhoisted(anvil_lane()), position = (uint32_t)cursor->position;
	/* It stops at the ring's end, so that the slots' addresses are constants apart. */
	uint32_t reach =
		(uint32_t)anvil_min64(cursor->limit - position, source->size - (position & (source->size - 1)));
	struct anvil_gfd *first = anvil_gfd_slot((struct anvil_gfd *)source->slots, source->size, 0, position);
	uint32_t failed = anvil_load32(source->failed), produced = anvil_load32((const uint32_t *)source->produced);
	struct anvil_dev_mapping here = anvil_read_mapping(cursor->local), there = anvil_read_mapping(cursor->remote);
	uint64_t word[ANVIL_BURST_DEPTH][ANVIL_GFD_USED_WORDS];
	bool whole[ANVIL_BURST_DEPTH];
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_BURST_DEPTH; i++) {
		bool announced = (int32_t)(i * anvil_wave_size()) < (int32_t)(reach - lane);
		whole[i] =
			anvil_gfd_load(announced ? first + lane + i * anvil_wave_size() : first, word[i]) & announced;
	}

	struct anvil_word_put put[ANVIL_BURST_DEPTH];
	bool usable = !failed & (here.base != 0) & (there.base != 0);
	uint32_t count = 0;
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_BURST_DEPTH; i++) {
		bool plain = anvil_resolve_word(cursor, word[i], here, there, &put[i]) & whole[i] & usable;
		uint32_t run = anvil_count_lanes(anvil_lanes_before(~anvil_ballot(wave, plain)) & wave);
		count += count == i * anvil_wave_size() ? run : 0;
	}
	anvil_burst_move(put, count, lane);
	anvil_burst_clear(first, count, lane);
	cursor->limit = anvil_shuffle32(wave, produced, 0);
	cursor->position = position + count;
	anvil_wave_sync(wave);
	return count;
}

#endif
