/* The consumer's side of both kinds of ring: a wave takes a batch of ops, one to a lane. */
#ifndef ANVIL_DEVICELIB_FETCH_H
#define ANVIL_DEVICELIB_FETCH_H

#include "../abi/pump.h"
#include "descriptor.h"
#include "packet.h"
#include "resolve.h"

struct anvil_cursor {
	struct anvil_pump_source source;
	struct anvil_link link; /* of a descriptor ring */
	uint64_t position;	/* in the ring's own unit; what lies before it has run */
	uint64_t limit;		/* the producers' index when it was last read */
};

ANVIL_INLINE struct anvil_cursor anvil_cursor_open(const struct anvil_pump_source *at)
{
	struct anvil_pump_source source = {(const void *)anvil_fixed64((const uint64_t *)&at->produced),
					   (void *)anvil_fixed64((const uint64_t *)&at->consumed),
					   (void *)anvil_fixed64((const uint64_t *)&at->slots),
					   ANVIL_FIXED(at->failed),
					   ANVIL_FIXED(at->context),
					   ANVIL_FIXED(at->peer),
					   ANVIL_FIXED(at->size),
					   ANVIL_FIXED(at->kind),
					   0};
	/* No barrier's signal comes this way: where the pump drains descriptors, kernels reach every peer's cells. */
	struct anvil_cursor cursor = {source, anvil_link_to(source.context, source.peer), 0, 0};
	if (source.kind == ANVIL_SOURCE_DESCRIPTORS) {
		cursor.position = anvil_load32((const uint32_t *)source.consumed);
		cursor.limit = anvil_load32((const uint32_t *)source.produced);
	} else {
		cursor.position = anvil_load64((const uint64_t *)source.consumed);
		cursor.limit = anvil_acquire64((const uint64_t *)source.produced);
	}
	cursor.limit = anvil_shuffle64(anvil_whole_wave(), cursor.limit, 0);
	return cursor;
}

/* Tells the producers that all before the position is complete, and that its slots are free. */
ANVIL_INLINE void anvil_cursor_commit(const struct anvil_cursor *cursor)
{
	if (anvil_lane())
		return;
	anvil_release(cursor->source.kind == ANVIL_SOURCE_HOST_PACKETS ? ANVIL_SCOPE_SYSTEM : ANVIL_SCOPE_DEVICE);
	if (cursor->source.kind == ANVIL_SOURCE_DESCRIPTORS)
		anvil_store32((uint32_t *)cursor->source.consumed, (uint32_t)cursor->position);
	else
		anvil_store64((uint64_t *)cursor->source.consumed, cursor->position);
}

/* Both return how many slots they took. A ring that has failed is emptied, and gives no ops. */
ANVIL_INLINE uint32_t anvil_fetch_packets(struct anvil_cursor *cursor, struct anvil_op *op)
{
	const struct anvil_pump_source *source = &cursor->source;
	anvil_lanes wave = anvil_whole_wave();
	uint32_t lane = anvil_lane();
	uint32_t count = (uint32_t)anvil_min64((cursor->limit - cursor->position) / ANVIL_SDMA_SLOT_BYTES, anvil_wave_size());
	struct anvil_sdma_slot slot = {{ANVIL_SDMA_NOP}};
	if (lane < count)
		slot = anvil_slot_load(anvil_slot_at((struct anvil_sdma_slot *)source->slots, source->size,
						     cursor->position + lane * ANVIL_SDMA_SLOT_BYTES));
	uint32_t failed = anvil_load32(source->failed);
	/* For the next batch; in flight with the packets of this one. */
	cursor->limit = anvil_shuffle64(wave, anvil_acquire64((const uint64_t *)source->produced), 0);
	cursor->position += count * ANVIL_SDMA_SLOT_BYTES;
	if (ANVIL_UNLIKELY(anvil_ballot(wave, !anvil_packet_decode(&slot, op) || failed))) {
		anvil_store32(source->failed, 1);
		*op = anvil_empty_op();
	}
	return count;
}

/*
 * The head slot is polled itself, as a stock kernel rings no doorbell. No acquire follows: the engine's loads depend
 * on the descriptor for their addresses, and pass this multiprocessor's cache by.
 */
ANVIL_INLINE uint32_t anvil_fetch_descriptors(struct anvil_cursor *cursor, struct anvil_op *op)
{
	const struct anvil_pump_source *source = &cursor->source;
	anvil_lanes wave = anvil_whole_wave();
	uint32_t lane = anvil_lane(), position = (uint32_t)cursor->position;
	int32_t announced = (int32_t)((uint32_t)cursor->limit - position);
	struct anvil_gfd *slot = anvil_gfd_slot((struct anvil_gfd *)source->slots, source->size, 0, position + lane);
	uint64_t word[ANVIL_GFD_USED_WORDS] = {0};
	bool whole = (!lane || ((int32_t)lane < announced && lane < source->size)) && anvil_gfd_load(slot, word);
	uint32_t failed = anvil_load32(source->failed);
	cursor->limit = anvil_shuffle32(wave, anvil_load32((const uint32_t *)source->produced), 0);

	*op = anvil_empty_op();
	/* Slots are skipped only if they must be: a stock kernel whose ticket is passed waits for room for ever. */
	bool discard = anvil_ballot(wave, failed);
	if (ANVIL_UNLIKELY(discard) &&
	    anvil_ballot(wave, anvil_load32(&ANVIL_FIXED(cursor->link.context->state)->abandoned))) {
		cursor->position = cursor->limit;
		return (uint32_t)cursor->limit - position;
	}
	uint32_t count = anvil_count_lanes(anvil_lanes_before(~anvil_ballot(wave, whole)) & wave);
	if (!count)
		return 0;
	cursor->position = position + count;

	struct anvil_request request = anvil_bare_request(anvil_no_action());
	int status = 0;
	if (lane < count) {
		if (!discard)
			status = anvil_gfd_decode(word, &request) ? anvil_resolve(&cursor->link, &request, op)
								  : ANVIL_DEV_BAD_DESCRIPTOR;
		anvil_gfd_clear(slot);
	}
	anvil_lanes refused = anvil_ballot(wave, status);
	if (ANVIL_UNLIKELY(refused) && lane >= anvil_first_lane(refused)) {
		if (lane == anvil_first_lane(refused))
			anvil_refuse(&cursor->link, &request, status);
		*op = anvil_empty_op();
	}
	return count;
}

#endif
