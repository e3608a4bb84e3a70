/*
 * Fetches a wave's worth of work requests from host memory. Neighbouring lanes load neighbouring words, so that those
 * cross the bus in whole lines, and then pass each request to its own lane.
 */
#ifndef ANVIL_DEVICELIB_PUMP_REQUESTS_H
#define ANVIL_DEVICELIB_PUMP_REQUESTS_H

#include "../common/work_request.h"
#include "cursor.h"

/* The pairs of words in use. No wave's size is a multiple of it, so each lane loads one pair of each place. */
#define ANVIL_WQE_PAIRS 3u
ANVIL_STATIC_ASSERT(2 * ANVIL_WQE_PAIRS == ANVIL_WQE_USED_WORDS);

struct anvil_loaded_requests {
	struct anvil_data pair[ANVIL_WQE_PAIRS];
};

/* Those from `first` on, counted from the position. For any from `end` on, it is the one at the position. */
ANVIL_INLINE struct anvil_loaded_requests anvil_load_requests(const struct anvil_cursor *cursor, uint32_t lane,
							      uint32_t first, uint32_t end)
{
	const struct anvil_wqe *slots = (const struct anvil_wqe *)cursor->source.slots;
	struct anvil_loaded_requests loaded;
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_WQE_PAIRS; i++) {
		uint32_t nth = i * anvil_wave_size() + lane, ahead = first + nth / ANVIL_WQE_PAIRS;
		uint32_t slot = ((uint32_t)cursor->position + (ahead < end ? ahead : 0)) & (cursor->source.size - 1);
		loaded.pair[i] = anvil_load_own_pair(slots[slot].word + (size_t)2 * (nth % ANVIL_WQE_PAIRS));
	}
	return loaded;
}

/* The 32 bits at a byte offset of this lane's request. */
ANVIL_INLINE uint64_t anvil_own_field(const struct anvil_loaded_requests *loaded, uint32_t lane, uint32_t offset)
{
	uint32_t place = offset / 16, offered = 0;
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_WQE_PAIRS; i++) {
		uint64_t word = offset & 8 ? loaded->pair[i].high : loaded->pair[i].low;
		bool is_of_place = (i * anvil_wave_size() + lane) % ANVIL_WQE_PAIRS == place;
		offered = !i || is_of_place ? (uint32_t)(word >> 8 * (offset & 4)) : offered;
	}
	return anvil_shuffle32(anvil_whole_wave(), offered, (lane * ANVIL_WQE_PAIRS + place) % anvil_wave_size());
}

ANVIL_INLINE struct anvil_work anvil_own_request(const struct anvil_loaded_requests *loaded, uint32_t lane,
						 bool companion)
{
	uint64_t word[ANVIL_WQE_USED_WORDS] = {anvil_own_field(loaded, lane, 0)};
#pragma GCC unroll 16
	for (uint32_t offset = 16; offset < 8 * ANVIL_WQE_USED_WORDS; offset += 4)
		/* The decoder reads nothing of the four bytes behind the remote key. */
		if (offset != 28)
			word[offset / 8] |= anvil_own_field(loaded, lane, offset) << 8 * (offset & 4);
	return anvil_wqe_decode(word, companion);
}

#endif
