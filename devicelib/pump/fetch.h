/* The consumer's side of both kinds of ring: a wave takes a batch of ops, one to a lane. */
#ifndef ANVIL_DEVICELIB_PUMP_FETCH_H
#define ANVIL_DEVICELIB_PUMP_FETCH_H

#include "../common/descriptor.h"
#include "../common/packet.h"
#include "../common/resolve.h"
#include "control.h"

/*
 * A lone wave pays for every load that it waits for, and for every branch. So each look at a ring issues all its loads
 * before it uses any, and a lane with nothing to read reads what the first lane does.
 */
struct anvil_cursor {
	struct anvil_pump_source source;
	uint64_t position; /* in the ring's own unit; what lies before it has run */
	uint32_t limit;	   /* the low half of the producers' index when it was last read */

	/* Of a descriptor ring. A lane reads the mappings of its last put along with its next descriptor. */
	struct anvil_peer_view view;
	const struct anvil_dev_mapping *local, *remote;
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
	struct anvil_peer_view view = anvil_peer_view_of(source.context, source.peer);
	const struct anvil_dev_mapping *none = (const struct anvil_dev_mapping *)(const void *)anvil_zeros;
	struct anvil_cursor cursor = {source, 0, 0, view, none, none};
	if (source.kind == ANVIL_SOURCE_DESCRIPTORS)
		cursor.position = anvil_load32((const uint32_t *)source.consumed);
	else
		cursor.position = anvil_load64((const uint64_t *)source.consumed);
	cursor.limit = anvil_shuffle32(anvil_whole_wave(), anvil_load32((const uint32_t *)source.produced), 0);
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

/*
 * Both return how many slots they took, and set *op only if they took some. A ring that has failed is emptied, and
 * gives empty ops. Neither acquires: the engine's loads depend on what it has read here, and pass the L1
 * by.
 */
ANVIL_INLINE uint32_t anvil_fetch_packets(struct anvil_cursor *cursor, struct anvil_op *op)
{
	const struct anvil_pump_source *source = &cursor->source;
	anvil_lanes wave = anvil_whole_wave();
	if (cursor->limit == (uint32_t)cursor->position) {
		cursor->limit = anvil_shuffle32(wave, anvil_load32((const uint32_t *)source->produced), 0);
		if (cursor->limit == (uint32_t)cursor->position)
			return 0;
	}
	uint32_t lane = anvil_lane(), count = (cursor->limit - (uint32_t)cursor->position) / ANVIL_SDMA_SLOT_BYTES;
	uint32_t produced = anvil_load32((const uint32_t *)source->produced);
	count = count < anvil_wave_size() ? count : anvil_wave_size();
	uint64_t mine = cursor->position + (lane < count ? lane * ANVIL_SDMA_SLOT_BYTES : 0);
	struct anvil_sdma_slot slot =
		anvil_slot_load(anvil_slot_at((struct anvil_sdma_slot *)source->slots, source->size, mine));
	uint32_t failed = anvil_load32(source->failed);
	cursor->limit = anvil_shuffle32(wave, produced, 0);
	cursor->position += count * ANVIL_SDMA_SLOT_BYTES;
	bool valid = anvil_packet_decode(&slot, op), stop = anvil_ballot(wave, !valid | (failed != 0));
	if (ANVIL_UNLIKELY(stop))
		anvil_store32(source->failed, 1);
	if (stop | (lane >= count))
		anvil_op_cancel(op);
	return count;
}

/* Read when it is needed, as the pump has no register to spare. */
ANVIL_INLINE struct anvil_dev_mapping anvil_records(const struct anvil_cursor *cursor)
{
	const struct anvil_dev_context *context = cursor->view.context;
	struct anvil_dev_mapping records = {anvil_load64(&context->records), anvil_load32(&context->records_size)};
	return records;
}

/* A descriptor may hold anything, and a read of no memory would stop the whole GPU. */
ANVIL_INLINE bool anvil_surely_readable(struct anvil_dev_mapping records, const struct anvil_dev_window *window)
{
	uint64_t offset = (uint64_t)window - records.base;
	return (window != NULL) & ((records.size == 0) | ((offset < records.size) & !(offset % sizeof(*window))));
}

/* Whether it is a window's record, where that takes no search. */
ANVIL_INLINE bool anvil_surely_window(struct anvil_dev_mapping records, const struct anvil_dev_window *window)
{
	bool readable = anvil_surely_readable(records, window);
	uint64_t self = anvil_load64(&ANVIL_OR_ZEROS(readable ? window : NULL)->self);
	return readable & ((records.size == 0) | (self == (uint64_t)window));
}

/* Null passes, as it reads as an empty window. */
ANVIL_INLINE bool anvil_is_window(const struct anvil_cursor *cursor, const struct anvil_dev_window *window)
{
	if (!window || anvil_surely_window(anvil_records(cursor), window))
		return true;
	const struct anvil_dev_ipc_table *table = ANVIL_FIXED(cursor->view.context->ipc);
	for (uint64_t i = anvil_load64(&table->count); i--;)
		if (anvil_load64((const uint64_t *)(table + 1) + i) == (uint64_t)window)
			return true;
	return false;
}

/* Any descriptor, valid or not. The first that is refused ends the batch. */
ANVIL_INLINE void anvil_resolve_descriptors(const struct anvil_cursor *cursor,
					    const uint64_t word[ANVIL_GFD_USED_WORDS], bool present,
					    struct anvil_op *op)
{
	struct anvil_request request;
	int status = anvil_gfd_decode(word, &request) ? 0 : ANVIL_DEV_BAD_DESCRIPTOR;
	const struct anvil_dev_window *window = request.local;
	for (int i = 0; i < 3 && present && !status; window = i++ ? request.action.window : request.remote)
		status = anvil_is_window(cursor, window) ? 0 : ANVIL_DEV_BAD_WINDOW;
	if (status | !present)
		request = anvil_bare_request(anvil_empty_action());
	int resolved = anvil_resolve(&cursor->view, &request, op);
	status = !present ? 0 : status ? status : resolved;

	anvil_lanes refused = anvil_ballot(anvil_whole_wave(), status);
	if (ANVIL_UNLIKELY(refused) && anvil_lane() >= anvil_first_lane(refused)) {
		if (anvil_lane() == anvil_first_lane(refused))
			anvil_reject(&cursor->view, &request, status);
		anvil_op_cancel(op);
	}
}

/* Where a window's record would have the mapping of the ring's peer. */
ANVIL_INLINE const struct anvil_dev_mapping *anvil_cursor_mapping(const struct anvil_cursor *cursor,
								  const struct anvil_dev_window *window)
{
	uint32_t offset = (uint32_t)(sizeof(*window) + (uint32_t)cursor->view.peer * sizeof(struct anvil_dev_mapping));
	return (const struct anvil_dev_mapping *)((uint64_t)window + offset);
}

/* The usual batch: valid puts with indexed signals. Returns false if it is not. */
ANVIL_INLINE bool anvil_resolve_puts(struct anvil_cursor *cursor, const uint64_t word[ANVIL_GFD_USED_WORDS],
				     bool present, struct anvil_dev_mapping here, struct anvil_dev_mapping there,
				     struct anvil_op *op)
{
	const struct anvil_peer_view *view = &cursor->view;
	const uint32_t either_signal = ANVIL_GFD_SIGNAL_INC | ANVIL_GFD_SIGNAL_ADD;
	struct anvil_request put = anvil_gfd_read_as_put(word);
	uint32_t code = anvil_gfd_op(word), version = anvil_gfd_version(word);
	bool usual = ((code & ~(either_signal | ANVIL_GFD_INLINE | ANVIL_GFD_COUNTER)) == ANVIL_GFD_PUT) &
		     ((code & either_signal) != either_signal) & (version - 1 < 2);
	bool moves = present & (put.bytes != 0), is_value = present & ((code & ANVIL_GFD_INLINE) != 0),
	     copies = moves & !is_value;
	bool signals = present & ((code & either_signal) != 0), counts = present & ((code & ANVIL_GFD_COUNTER) != 0);

	const struct anvil_dev_mapping *local = (const struct anvil_dev_mapping *)put.local;
	const struct anvil_dev_mapping *remote = anvil_cursor_mapping(cursor, put.remote);
	bool new_local = copies & (local != cursor->local), new_remote = moves & (remote != cursor->remote);
	if (ANVIL_UNLIKELY(anvil_ballot(anvil_whole_wave(), new_local | new_remote))) {
		const struct anvil_dev_mapping *none = (const struct anvil_dev_mapping *)(const void *)anvil_zeros;
		struct anvil_dev_mapping records = anvil_records(cursor);
		local = copies && anvil_surely_readable(records, put.local) ? local : none;
		remote = moves && anvil_surely_readable(records, put.remote) ? remote : none;
		here = anvil_read_mapping(local);
		there = anvil_read_mapping(remote);
		bool is_local = anvil_surely_window(records, copies ? put.local : NULL),
		     is_remote = anvil_surely_window(records, moves ? put.remote : NULL);
		cursor->local = !copies ? cursor->local : is_local ? local : none;
		cursor->remote = !moves ? cursor->remote : is_remote ? remote : none;
		usual = usual && (!copies || is_local) && (!moves || is_remote);
	}
	/* Offsets have 63 bits and sizes 57, so these sums cannot wrap. */
	bool bad_source = copies & ((put.local_offset + put.bytes > here.size) | (here.base == 0));
	bool bad_target = moves & ((put.remote_offset + put.bytes > there.size) | (there.base == 0));
	bool bad_signal = signals & (((uint32_t)put.action.signal >= view->signal_cells) | (view->signals == 0));
	usual &= !(bad_source | bad_target | bad_signal | (is_value & (put.bytes - 1 >= 8)) |
		   (counts & (put.action.counter >= view->n_counters)));

	op->dst = there.base + put.remote_offset;
	op->src = is_value ? put.value : here.base + put.local_offset;
	op->bytes = present ? put.bytes : 0;
	op->signal = signals ? view->signals + 8 * put.action.signal : 0;
	op->operand = code & ANVIL_GFD_SIGNAL_INC ? 1 : put.action.operand;
	op->counter = counts ? view->counters + 8 * (uint64_t)put.action.counter : 0;
	op->is_value = is_value;
	op->after_signals = signals & !moves & !put.action.flags;
	return !anvil_ballot(anvil_whole_wave(), present & !usual);
}

/* The head slot is polled itself, as a stock kernel rings no doorbell. */
ANVIL_INLINE uint32_t anvil_fetch_descriptors(struct anvil_cursor *cursor, struct anvil_op *op)
{
	const struct anvil_pump_source *source = &cursor->source;
	anvil_lanes wave = anvil_whole_wave();
	uint32_t lane = anvil_lane(), position = (uint32_t)cursor->position;
	bool announced = ((int32_t)lane < (int32_t)(cursor->limit - position)) & (lane < source->size);
	struct anvil_gfd *slot =
		anvil_gfd_slot((struct anvil_gfd *)source->slots, source->size, 0, position + (announced ? lane : 0));
	uint32_t failed = anvil_load32(source->failed), produced = anvil_load32((const uint32_t *)source->produced);
	struct anvil_dev_mapping here = anvil_read_mapping(cursor->local), there = anvil_read_mapping(cursor->remote);
	uint64_t word[ANVIL_GFD_USED_WORDS];
	bool whole = anvil_gfd_load(slot, word);
	cursor->limit = anvil_shuffle32(wave, produced, 0);
	anvil_lanes ready = anvil_ballot(wave, whole & (announced | !lane));

	/* Slots are skipped only if they must be: a stock kernel whose ticket is passed waits for room for ever. */
	bool discard = anvil_ballot(wave, failed);
	if (ANVIL_UNLIKELY(discard) &&
	    anvil_ballot(wave, anvil_load32(&ANVIL_FIXED(cursor->view.context->state)->abandoned))) {
		*op = anvil_empty_op();
		cursor->position = cursor->limit;
		return cursor->limit - position;
	}
	if (!(ready & 1))
		return 0;
	uint32_t count = anvil_count_lanes(anvil_lanes_before(~ready) & wave);
	cursor->position = position + count;
	bool present = (lane < count) & !discard;
	if (ANVIL_UNLIKELY(!anvil_resolve_puts(cursor, word, present, here, there, op)))
		anvil_resolve_descriptors(cursor, word, present, op);
	if (lane < count)
		anvil_gfd_clear(slot);
	return count;
}

#endif
