/* Carries out a batch of ops, one to a lane, in ring order. The CPU engine is a wave of one lane with no workers. */
#ifndef ANVIL_DEVICELIB_PUMP_EXECUTOR_H
#define ANVIL_DEVICELIB_PUMP_EXECUTOR_H

#include "shared_copy.h"

/* What one lane moves with one round of loads. */
#define ANVIL_LANE_BYTES (16u * ANVIL_COPY_DEPTH)
/* Beyond this many rounds it pays to call the workers. */
#define ANVIL_SOLO_ROUNDS 16u
/* A signal is not kept waiting for a later copy of this size. */
#define ANVIL_LONG_COPY_BYTES (2u << 20)

/* The lane of the n-th of `lanes`, or this lane if there are not so many. */
ANVIL_INLINE uint32_t anvil_nth_lane(anvil_lanes lanes, uint32_t n)
{
	for (; n; n--)
		lanes &= lanes - 1;
	return lanes ? anvil_first_lane(lanes) : anvil_lane();
}

/* Runs a copy per lane, of `bytes` that may be 0. The wave splits into as many equal sub-waves as there are copies. */
ANVIL_INLINE void anvil_copy_in_subwaves(const struct anvil_workers *workers, uint64_t dst, uint64_t src,
					 uint64_t bytes, anvil_lanes copies)
{
	anvil_lanes wave = anvil_whole_wave();
	uint32_t count = anvil_count_lanes(copies), shift = anvil_count_lanes(anvil_wave_size() - 1);
	while (count << shift > anvil_wave_size())
		shift--;
	uint32_t threads = 1u << shift;
	if (workers && anvil_ballot(wave, bytes > ANVIL_SOLO_ROUNDS * ANVIL_LANE_BYTES * threads)) {
		anvil_job_run(workers, dst, src, bytes);
		return;
	}
	if (threads > 1) {
		uint32_t mine = anvil_lane() >> shift, from = anvil_nth_lane(copies, mine);
		dst = anvil_shuffle64(wave, dst, from);
		src = anvil_shuffle64(wave, src, from);
		bytes = anvil_shuffle32(wave, (uint32_t)bytes, from);
		bytes = mine < count ? bytes : 0;
	}
	if (bytes)
		anvil_copy(dst, src, (uint32_t)bytes, anvil_lane() & (threads - 1), threads);
}

/* The lanes of `todo` before the first that `waits` and comes after an add. */
ANVIL_INLINE anvil_lanes anvil_next_run(anvil_lanes todo, anvil_lanes adds, anvil_lanes waits)
{
	return todo & anvil_lanes_before(waits & todo & ~(adds ^ (adds - 1)));
}

/*
 * One fence serves them all: an SM's fences at system scope take turns. A signal that must follow earlier ones waits
 * for their results instead, which rests on a dependency that PTX's model does not promise. On an H200 that takes 304
 * cycles a signal, and a fence 1052.
 */
ANVIL_INLINE void anvil_execute_adds(const struct anvil_op *op, anvil_lanes adds)
{
	anvil_lanes wave = anvil_whole_wave();
	bool mine = anvil_among(adds);
	anvil_lanes ordered = anvil_ballot(wave, mine & op->after_signals) & (adds & (adds - 1));
	anvil_wave_sync(wave);
	/* Pairs with the acquire in a wait for the signal. */
	if (mine)
		anvil_release(ANVIL_SCOPE_SYSTEM);
	while (ANVIL_UNLIKELY(ordered)) {
		/* Adds to one word need no order among themselves. */
		uint64_t first = anvil_shuffle64(wave, op->signal, anvil_first_lane(adds));
		anvil_lanes elsewhere = anvil_ballot(wave, op->signal && op->signal != first) & adds;
		anvil_lanes run = anvil_next_run(adds, adds, ordered & ~anvil_lanes_before(elsewhere));
		if (run == adds)
			break;
		bool now = anvil_among(run);
		uint64_t before = now && op->signal ? anvil_add64_and_see((uint64_t *)op->signal, op->operand) : 0;
		/* The next round's adds depend on the vote, or the assembler would drop it and the result. */
		uint32_t none = anvil_count_lanes(anvil_ballot(wave, before) & ~run);
		ordered += none;
		adds &= ~run;
	}
	if (anvil_among(adds) && op->signal)
		anvil_add64((uint64_t *)op->signal, op->operand);
	if (mine && op->counter)
		anvil_add64((uint64_t *)op->counter, 1);
}

/* The usual batch, with few branches: aligned words, and at most two aligned copies. Returns false if it is not. */
ANVIL_INLINE bool anvil_execute_usual(const struct anvil_op *op)
{
	anvil_lanes wave = anvil_whole_wave();
	uint32_t unaligned = (uint32_t)op->dst | (op->is_value ? 0 : (uint32_t)op->src) | (uint32_t)op->bytes;
	bool word = (op->bytes == 8) & !(unaligned & 7), other = (op->bytes != 0) & !word;
	bool odd = other & (op->is_value | ((unaligned & 15) != 0) |
			    (op->bytes > ANVIL_SOLO_ROUNDS * ANVIL_LANE_BYTES * anvil_wave_size()));
	anvil_lanes copies = anvil_ballot(wave, other), third = copies & (copies - 1);
	if (anvil_ballot(wave, odd) | (third & (third - 1)))
		return false;

	struct anvil_data data = {op->src, 0};
	if (word & !op->is_value)
		data = anvil_data_load(op->src, 8);
	if (word)
		anvil_data_store(op->dst, 8, data);
	for (; copies; copies &= copies - 1) {
		uint32_t from = anvil_first_lane(copies);
		uint64_t dst = anvil_shuffle64(wave, op->dst, from), src = anvil_shuffle64(wave, op->src, from);
		anvil_copy_deeply(dst, src, anvil_shuffle32(wave, (uint32_t)op->bytes, from), anvil_lane(),
				  anvil_wave_size());
	}
	anvil_lanes adds = anvil_ballot(wave, op->signal | op->counter);
	if (adds)
		anvil_execute_adds(op, adds);
	anvil_wave_sync(wave);
	return true;
}

/* A lane with nothing to do has an empty op. Later copies may pass earlier adds, but no add passes a copy. */
ANVIL_INLINE void anvil_execute_any(const struct anvil_workers *workers, const struct anvil_op *op)
{
	anvil_lanes wave = anvil_whole_wave();
	anvil_lanes adds = anvil_ballot(wave, op->signal | op->counter);
	for (anvil_lanes todo = wave; todo;) {
		anvil_lanes run =
			anvil_next_run(todo, adds & todo, anvil_ballot(wave, op->bytes >= ANVIL_LONG_COPY_BYTES));
		bool mine = anvil_among(run);
		uint64_t bytes = mine && !op->is_value ? op->bytes : 0;
		if (mine && op->is_value)
			anvil_store_value(op->dst, op->src, (uint32_t)op->bytes);

		/* Small copies go apart from large ones, whose sub-waves they would only thin out. */
		for (anvil_lanes copies = anvil_ballot(wave, bytes); copies;) {
			anvil_lanes small = anvil_ballot(wave, bytes <= ANVIL_LANE_BYTES) & copies;
			anvil_lanes now = small ? small : copies;
			anvil_copy_in_subwaves(workers, op->dst, op->src, anvil_among(now) ? bytes : 0, now);
			copies &= ~now;
		}
		anvil_execute_adds(op, adds & run);
		todo &= ~run;
	}
	anvil_wave_sync(wave);
}

/* For an engine that has no workers. */
ANVIL_INLINE void anvil_execute(const struct anvil_op *op)
{
	if (!anvil_execute_usual(op))
		anvil_execute_any(NULL, op);
}

#endif
