/*
 * The debugging modes in the pump. It holds descriptors for a while, one to a lane, as more arrive. Meanwhile a kernel
 * that overwrites a source too early gives itself away, and a weak signal has earlier puts to overtake.
 */
#ifndef ANVIL_DEVICELIB_PUMP_DEBUG_H
#define ANVIL_DEVICELIB_PUMP_DEBUG_H

#include "executor.h"
#include "fetch.h"
#include "journal.h"

/* How long a source is watched before it is read. The simulated GPU's lanes stall for longer. */
#ifndef ANVIL_HOLD_NS
#define ANVIL_HOLD_NS 2000u
#endif
/* A copy of this size takes long enough to be worth another look afterwards. */
#define ANVIL_WATCHED_COPY_BYTES (32u << 10)
/* The whole wave reads each source of this many arrivals at most. */
#define ANVIL_THOROUGH_ARRIVALS 4u
/* In a backlog a wave checks one batch in this time, once it has used up its allowance. */
#define ANVIL_CHECK_PERIOD_NS (6 * ANVIL_HOLD_NS)
#define ANVIL_CHECK_ALLOWANCE_NS (48 * ANVIL_CHECK_PERIOD_NS)
/* NCCL cuts a put into chunks of this size, and only the last has the signal. */
#define ANVIL_NCCL_CHUNK_BYTES (1u << 30)

/* The descriptors from the cursor's position on. They stay in their slots until they have run. */
struct anvil_batch {
	uint32_t count;
	anvil_lanes watched, thorough; /* lanes whose sources have checksums; those that the whole wave took */
	/* This lane's. */
	struct anvil_op op;
	uint32_t checksum;
	uint64_t taken;
};

ANVIL_INLINE const struct anvil_debug_params *anvil_debug_params_of(const struct anvil_cursor *cursor)
{
	return ANVIL_FIXED(cursor->view.context->debug);
}

/*
 * Whether anvil_serve_debugging() must serve the ring's next round. A failed context's descriptors are discarded in the
 * ordinary way. `booked` is the wave's own, and the time up to which its checks of backlogs are paid for.
 */
ANVIL_INLINE bool anvil_must_debug(const struct anvil_cursor *cursor, uint64_t *booked)
{
	anvil_lanes wave = anvil_whole_wave();
	const struct anvil_debug_params *debug = anvil_debug_params_of(cursor);
	if (!debug || anvil_ballot(wave, anvil_load32(cursor->source.failed)))
		return false;
	if (ANVIL_FIXED(debug->seed) || ANVIL_FIXED(debug->journal) ||
	    !anvil_reached32(cursor->limit, (uint32_t)cursor->position + anvil_wave_size()))
		return true;
	uint64_t now = anvil_shuffle64(wave, anvil_clock(), 0);
	if (*booked > now + ANVIL_CHECK_ALLOWANCE_NS)
		return false;
	*booked = (*booked > now ? *booked : now) + ANVIL_CHECK_PERIOD_NS;
	return true;
}

ANVIL_INLINE struct anvil_gfd *anvil_own_slot(const struct anvil_cursor *cursor)
{
	return anvil_gfd_slot((struct anvil_gfd *)cursor->source.slots, cursor->source.size, 0,
			      (uint32_t)cursor->position + anvil_lane());
}

/* Read again when it is needed, which saves registers. Only a lane of the batch gets a meaningful one. */
ANVIL_INLINE struct anvil_request anvil_own_request(const struct anvil_cursor *cursor)
{
	uint64_t word[ANVIL_GFD_USED_WORDS];
	struct anvil_request request;
	anvil_gfd_load(anvil_own_slot(cursor), word);
	anvil_gfd_decode(word, &request);
	return request;
}

/* Adds the descriptors that have arrived, and returns their lanes. From one that is refused on, none has an op. */
ANVIL_INLINE anvil_lanes anvil_batch_grow(struct anvil_cursor *cursor, struct anvil_batch *batch)
{
	const struct anvil_pump_source *source = &cursor->source;
	anvil_lanes wave = anvil_whole_wave();
	uint32_t failed = anvil_load32(source->failed), produced = anvil_load32((const uint32_t *)source->produced);
	struct anvil_dev_mapping here = anvil_read_mapping(cursor->local), there = anvil_read_mapping(cursor->remote);
	uint64_t word[ANVIL_GFD_USED_WORDS];
	bool ready = anvil_gfd_load(anvil_own_slot(cursor), word) && anvil_lane() < source->size && !failed;
	bool held = anvil_lane() < batch->count;
	cursor->limit = anvil_shuffle32(wave, produced, 0);
	anvil_lanes arrivals = anvil_lanes_before(~anvil_ballot(wave, ready | held)) & anvil_ballot(wave, !held);
	if (!arrivals)
		return 0;

	struct anvil_op op;
	if (!anvil_resolve_puts(cursor, word, anvil_among(arrivals), here, there, &op))
		anvil_resolve_descriptors(cursor, word, anvil_among(arrivals), &op);
	if (anvil_among(arrivals)) {
		batch->op = op;
		batch->taken = anvil_clock();
	}
	batch->count += anvil_count_lanes(arrivals);
	return arrivals;
}

/* Takes the first checksums of those that have a source. Returns whether any has. */
ANVIL_INLINE bool anvil_batch_watch(const struct anvil_cursor *cursor, struct anvil_batch *batch, anvil_lanes arrivals)
{
	anvil_lanes wave = anvil_whole_wave();
	anvil_lanes sources = anvil_ballot(wave, batch->op.bytes && !batch->op.is_value) & arrivals;
	anvil_lanes longer = anvil_ballot(wave, batch->op.bytes > 8 * ANVIL_CHECKSUM_WORDS) & sources;
	batch->watched |= sources;
	batch->thorough |= anvil_count_lanes(longer) <= ANVIL_THOROUGH_ARRIVALS ? longer : 0;
	uint32_t checksum = anvil_checksum(&batch->op, sources, batch->thorough);
	if (anvil_among(sources)) {
		batch->checksum = checksum;
		/* This lets a put of the device library return. As the mark depends on the loads, it follows them. */
		anvil_store32((uint32_t *)&anvil_own_slot(cursor)->word[7] + 1, checksum | 1);
	}
	return sources;
}

/* Gathers descriptors until no source, or with a `delay` no descriptor at all, has come for a while. */
ANVIL_INLINE struct anvil_batch anvil_gather(struct anvil_cursor *cursor, bool checks, uint32_t delay)
{
	struct anvil_batch batch = {0, 0, 0, anvil_empty_op(), 0, 0};
	uint64_t deadline = 0;
	do {
		anvil_lanes arrivals = anvil_batch_grow(cursor, &batch);
		if (!arrivals)
			anvil_relax();
		else if ((checks && anvil_batch_watch(cursor, &batch, arrivals)) || delay)
			deadline = anvil_clock() + ANVIL_HOLD_NS + delay;
	} while (anvil_ballot(anvil_whole_wave(), anvil_clock() < deadline));
	return batch;
}

/* Refuses the first put whose source has changed, and all behind it. */
ANVIL_INLINE void anvil_batch_verify(const struct anvil_cursor *cursor, struct anvil_batch *batch)
{
	anvil_lanes wave = anvil_whole_wave();
	uint32_t checksum = anvil_checksum(&batch->op, batch->watched, batch->thorough);
	anvil_lanes changed = anvil_ballot(wave, checksum != batch->checksum) & batch->watched;
	if (!changed)
		return;
	/* What a get reads is its peer's business. */
	struct anvil_request request = anvil_own_request(cursor);
	changed &= anvil_ballot(wave, request.verb == ANVIL_VERB_PUT);
	if (changed && anvil_lane() == anvil_first_lane(changed))
		anvil_raise(cursor->view.context, ANVIL_DEV_SOURCE_CHANGED, cursor->view.peer, request.local,
			    request.local_offset, request.bytes, 0);
	batch->watched &= anvil_lanes_before(changed);
	if (!anvil_among(anvil_lanes_before(changed)))
		anvil_op_cancel(&batch->op);
}

/* One of `lanes`, and all the later ones of them. */
ANVIL_INLINE anvil_lanes anvil_random_tail(anvil_lanes lanes, uint32_t random)
{
	for (uint32_t skip = (random & 0xFF) * anvil_count_lanes(lanes) >> 8; skip; skip--)
		lanes &= lanes - 1;
	return lanes;
}

/* Lanes whose weak signals overtake at least one put. A signal by address has its put in an earlier descriptor. */
ANVIL_INLINE anvil_lanes anvil_choose_overtakers(const struct anvil_cursor *cursor, const struct anvil_op *op,
						 uint32_t random)
{
	anvil_lanes wave = anvil_whole_wave(), moves = anvil_ballot(wave, op->bytes);
	if (ANVIL_FIXED(anvil_debug_params_of(cursor)->weak_is_strong) ||
	    anvil_ballot(wave, op->bytes == ANVIL_NCCL_CHUNK_BYTES))
		return 0;
	uint32_t flags = anvil_own_request(cursor).action.flags & (ANVIL_ACTION_WEAK | ANVIL_ACTION_AT_ADDRESS);
	anvil_lanes weak = anvil_ballot(wave, op->signal && flags == ANVIL_ACTION_WEAK);
	return anvil_random_tail(weak & ~(moves ^ (moves - 1)), random);
}

ANVIL_INLINE void anvil_pause(uint32_t duration)
{
	for (uint64_t end = anvil_clock() + duration; anvil_ballot(anvil_whole_wave(), anvil_clock() < end);)
		anvil_sleep_briefly();
}

enum anvil_stage {
	ANVIL_STAGE_OVERTAKERS, /* weak signals, with their own data */
	ANVIL_STAGE_DATA,	/* some or all of the other data */
	ANVIL_STAGE_REST,	/* in ring order */
};

/*
 * Sources are compared before anything is delivered, as a peer that sees data may answer, and so free them. Long
 * copies are compared again before their signals. `random` is 0 without shuffling.
 */
ANVIL_INLINE void anvil_batch_run(const struct anvil_workers *workers, const struct anvil_cursor *cursor,
				  struct anvil_batch *batch, uint32_t random)
{
	anvil_lanes wave = anvil_whole_wave(), unmoved = anvil_ballot(wave, batch->op.bytes);
	anvil_lanes overtakers = random ? anvil_choose_overtakers(cursor, &batch->op, random) : 0;
	anvil_lanes lengthy = anvil_ballot(wave, batch->op.bytes >= ANVIL_WATCHED_COPY_BYTES) & batch->watched;
	anvil_lanes rest = unmoved & ~overtakers;
	anvil_lanes early = lengthy ? rest : random ? anvil_random_tail(rest & (rest - 1), random >> 8) : 0;
#pragma GCC unroll 1
	for (int stage = ANVIL_STAGE_OVERTAKERS; stage <= ANVIL_STAGE_REST; stage++) {
		if (batch->watched && stage != ANVIL_STAGE_DATA) {
			anvil_batch_verify(cursor, batch);
			batch->watched &= lengthy & ~overtakers;
		}
		bool last = stage == ANVIL_STAGE_REST;
		anvil_lanes now = last ? wave : stage == ANVIL_STAGE_DATA ? early : overtakers;
		if (!now)
			continue;
		struct anvil_op part = batch->op;
		part.bytes = anvil_among(now & unmoved) ? part.bytes : 0;
		part.is_value &= part.bytes != 0;
		part.signal = stage != ANVIL_STAGE_DATA && anvil_among(overtakers) != last ? part.signal : 0;
		part.counter = last ? part.counter : 0;
		anvil_execute(workers, &part);
		unmoved &= ~now;
		if (random && unmoved)
			anvil_pause(3 * ANVIL_HOLD_NS + (random >> 24) * (3 * ANVIL_HOLD_NS) / 256);
	}
}

/* The windows of an op that was refused may be anything. */
ANVIL_INLINE uint32_t anvil_serial_of(const struct anvil_dev_window *window, bool discarded)
{
	return (uint32_t)anvil_load64(&ANVIL_OR_ZEROS(discarded ? NULL : window)->serial);
}

ANVIL_INLINE void anvil_batch_record(const struct anvil_cursor *cursor, const struct anvil_batch *batch)
{
	const struct anvil_debug_params *debug = anvil_debug_params_of(cursor);
	const struct anvil_op *op = &batch->op;
	uint64_t completed = anvil_clock(), room = ANVIL_FIXED(debug->journal_entries);
	uint64_t first = anvil_lane() ? 0 : anvil_fetch_add64(ANVIL_FIXED(debug->journaled), batch->count);
	uint64_t number = anvil_shuffle64(anvil_whole_wave(), first, 0) + anvil_lane();
	if (anvil_lane() >= batch->count || anvil_lane() + room < batch->count)
		return;
	struct anvil_request request = anvil_own_request(cursor);
	const struct anvil_action *action = &request.action;
	bool empty = !(op->bytes | op->signal | op->counter);
	struct anvil_trace_event event = {.taken = batch->taken,
					  .completed = completed,
					  .bytes = request.bytes,
					  .local_offset = request.local_offset,
					  .remote_offset = request.remote_offset,
					  .signal = action->signal,
					  .operand = action->operand,
					  .local_window = anvil_serial_of(request.local, empty),
					  .remote_window = anvil_serial_of(request.remote, empty),
					  .signal_window = anvil_serial_of(action->window, empty),
					  .counter = action->counter,
					  .context = (uint16_t)(cursor->view.context - ANVIL_FIXED(debug->contexts)),
					  .peer = (uint16_t)cursor->view.peer,
					  .flags = action->flags,
					  .verb = (uint8_t)request.verb,
					  .discarded = empty && anvil_load32(cursor->source.failed)};
	anvil_journal_write(ANVIL_FIXED(debug->journal) + number % room, number, &event);
}

/* The same for each run with one seed, as far as batches start at the same places. Never 0, unless the seed is. */
ANVIL_INLINE uint32_t anvil_batch_random(const struct anvil_cursor *cursor)
{
	const struct anvil_dev_context *context = cursor->view.context;
	uint64_t seed = ANVIL_FIXED(anvil_debug_params_of(cursor)->seed);
	uint64_t ring = ANVIL_FIXED(context->signal_offset) << 32 | ANVIL_FIXED(context->rank) << 16 |
			(uint32_t)cursor->view.peer;
	return seed ? (uint32_t)anvil_mix(anvil_mix(anvil_mix(0, seed), ring), (uint32_t)cursor->position) | 1 : 0;
}

/* One round on a descriptor ring. Returns how many slots it took. */
ANVIL_INLINE uint32_t anvil_serve_debugging(const struct anvil_workers *workers, struct anvil_cursor *cursor)
{
	uint32_t random = anvil_batch_random(cursor);
	uint32_t delay = random ? ANVIL_HOLD_NS / 2 + (random >> 16 & 0xFF) * (6 * ANVIL_HOLD_NS) / 256 : 0;
	struct anvil_batch batch =
		anvil_gather(cursor, ANVIL_FIXED(cursor->view.context->flags) & ANVIL_CONTEXT_CHECK, delay);
	if (!batch.count)
		return 0;
	anvil_batch_run(workers, cursor, &batch, random);
	if (ANVIL_FIXED(anvil_debug_params_of(cursor)->journal))
		anvil_batch_record(cursor, &batch);
	if (anvil_lane() < batch.count)
		anvil_gfd_clear(anvil_own_slot(cursor));
	anvil_wave_sync(anvil_whole_wave());
	cursor->position = (uint32_t)cursor->position + batch.count;
	return batch.count;
}

#endif
