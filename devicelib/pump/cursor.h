/* A wave's place in the queue that it serves, and the consumer of copy rings. It takes a batch of ops, one to a lane.
 */
#ifndef ANVIL_DEVICELIB_PUMP_CURSOR_H
#define ANVIL_DEVICELIB_PUMP_CURSOR_H

#include "../common/packet.h"
#include "../common/resolve.h"
#include "control.h"

/* The window that a lane last had under a key. It reads the mapping again along with its next request. */
struct anvil_cached_window {
	const struct anvil_dev_mapping *mapping;
	uint32_t key;
};

/*
 * A lone wave pays for every load that it waits for, and for every branch. So each poll of a queue issues all its loads
 * before it uses any, and a lane with nothing to read reads what the first lane does.
 */
struct anvil_cursor {
	struct anvil_pump_source source;
	uint64_t position; /* in the queue's own unit; what lies before it has run */
	uint32_t limit;	   /* the low half of the index up to which the producers' work may be read */

	/* Of a queue pair. */
	struct anvil_peer_view view;
	struct anvil_cached_window local, remote;
};

ANVIL_INLINE struct anvil_cursor anvil_cursor_open(const struct anvil_pump_source *at)
{
	struct anvil_pump_source source = {ANVIL_FIXED(at->produced),
					   ANVIL_FIXED(at->consumed),
					   (void *)anvil_fixed64((const uint64_t *)&at->slots),
					   ANVIL_FIXED(at->failed),
					   ANVIL_FIXED(at->context),
					   ANVIL_FIXED(at->peer),
					   ANVIL_FIXED(at->size),
					   ANVIL_FIXED(at->kind),
					   NULL,
					   NULL,
					   NULL};
	uint64_t position = anvil_load64(source.consumed);
	struct anvil_cached_window none = {(const struct anvil_dev_mapping *)(const void *)anvil_zeros, 0};
	struct anvil_cursor cursor = {
		source, position, (uint32_t)position, anvil_peer_view_of(source.context, source.peer), none, none};
	return cursor;
}

/* A word that moves, as the first lane sees it. Every lane acquires, as each goes on to read a slot of its own. */
ANVIL_INLINE uint32_t anvil_acquire_as_one(const uint64_t *word)
{
	uint32_t seen = anvil_acquire32((const uint32_t *)word);
	anvil_wave_sync(anvil_whole_wave());
	return anvil_shuffle32(anvil_whole_wave(), seen, 0);
}

/* Returns how many slots there are to take, and sets *op only if there are some. A failed ring gives empty ops. */
ANVIL_INLINE uint32_t anvil_fetch_packets(struct anvil_cursor *cursor, struct anvil_op *op)
{
	const struct anvil_pump_source *source = &cursor->source;
	if (cursor->limit == (uint32_t)cursor->position) {
		/* Pairs with anvil_ring_release(). */
		cursor->limit = anvil_acquire_as_one(source->produced);
		if (cursor->limit == (uint32_t)cursor->position)
			return 0;
	}
	uint32_t lane = anvil_lane(), count = (cursor->limit - (uint32_t)cursor->position) / ANVIL_SDMA_SLOT_BYTES;
	count = count < anvil_wave_size() ? count : anvil_wave_size();
	uint64_t mine = cursor->position + (lane < count ? lane * ANVIL_SDMA_SLOT_BYTES : 0);
	struct anvil_sdma_slot slot =
		anvil_slot_load(anvil_slot_at((struct anvil_sdma_slot *)source->slots, source->size, mine));
	uint32_t failed = anvil_load32(source->failed);
	/* In flight with the slots, so that a backlog costs no poll of its own. */
	cursor->limit = anvil_acquire_as_one(source->produced);
	bool valid = anvil_packet_decode(&slot, op), stop = anvil_ballot(anvil_whole_wave(), !valid | (failed != 0));
	if (ANVIL_UNLIKELY(stop))
		anvil_store32(source->failed, 1);
	if (stop | (lane >= count))
		anvil_op_cancel(op);
	return count;
}

/* Tells the producers that all before the position has arrived, and that its slots are free. */
ANVIL_INLINE void anvil_commit_packets(const struct anvil_cursor *cursor)
{
	if (anvil_lane())
		return;
	/* Pairs with the acquire of rptr in anvil_ring_has_room() and anvil_fence_point_reached(). */
	anvil_release(ANVIL_SCOPE_SYSTEM);
	anvil_store64(cursor->source.consumed, cursor->position);
}

#endif
