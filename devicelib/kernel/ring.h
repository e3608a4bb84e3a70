/*
 * The producer's side of a copy ring, for kernels and for the proxy engine. Rings are shared between contexts, so a
 * reservation is always published: only the ring's own failure ends these waits.
 */
#ifndef ANVIL_DEVICELIB_KERNEL_RING_H
#define ANVIL_DEVICELIB_KERNEL_RING_H

#include "../common/packet.h"

/* However busy the producers are, the doorbell rings once in this many bytes. */
#define ANVIL_DOORBELL_BATCH 2048u

ANVIL_INLINE bool anvil_ring_failed(const struct anvil_ring *ring)
{
	return anvil_load32(&ANVIL_FIXED(ring->control)->failed);
}

ANVIL_INLINE bool anvil_ring_has_room(const struct anvil_ring *ring, uint64_t cached_rptr, uint64_t end)
{
	uint32_t size = ANVIL_FIXED(ring->size);
	if (end - cached_rptr < size)
		return true;
	/* Pairs with the engine's store of rptr, or a slot could be overwritten before the engine has read it. */
	uint64_t rptr = anvil_acquire64(ANVIL_FIXED(ring->rptr));
	anvil_store64(&ANVIL_FIXED(ring->control)->rptr_cache, rptr);
	return end - rptr < size;
}

/* Whether a later producer, which needs no room to be made, will ring the doorbell for [start, end) too. */
ANVIL_INLINE bool anvil_ring_doorbell_follows(const struct anvil_ring *ring, uint64_t start, uint64_t end)
{
	struct anvil_ring_control *control = ANVIL_FIXED(ring->control);
	uint64_t reserved = anvil_load64(&control->reserved);
	return reserved != end && reserved - anvil_load64(&control->rptr_cache) < ANVIL_FIXED(ring->size) &&
	       (start ^ end) < ANVIL_DOORBELL_BATCH;
}

/* What publishing needs. It is read before the release, which empties an NVIDIA GPU's L1. */
struct anvil_ring_registers {
	uint64_t *published, *doorbell;
};

ANVIL_INLINE struct anvil_ring_registers anvil_ring_read_registers(const struct anvil_ring *ring)
{
	struct anvil_ring_registers registers = {ANVIL_FIXED(ring->published), ANVIL_FIXED(ring->doorbell)};
	ANVIL_KEEP(registers.published);
	ANVIL_KEEP(registers.doorbell);
	return registers;
}

/* Hands [start, end) to the engine. The packets are written and released, and it is this producer's turn. */
ANVIL_INLINE void anvil_ring_publish(const struct anvil_ring *ring, struct anvil_ring_registers registers,
				     uint64_t start, uint64_t end)
{
#ifndef ANVIL_ARCH_NVPTX
	if (registers.doorbell && !anvil_ring_doorbell_follows(ring, start, end)) {
		anvil_store64(ANVIL_FIXED(ring->wptr), end);
		/* Pairs with the engine's read of wptr at the doorbell, or these packets would be left waiting. */
		anvil_order_io();
		anvil_store64(registers.doorbell, end);
		/* Pairs with the next producer's load of `published`, or its doorbell could overtake this one. */
		anvil_order_io();
	}
#endif
	/* An add, not a store: it carries the earlier producers' releases on to whoever reads the sum. */
	anvil_add64(registers.published, end - start);
#ifdef ANVIL_ARCH_NVPTX
	/* It only calls the pump, and needs no order: see anvil_source_answer(). */
	(void)ring;
	if (registers.doorbell)
		anvil_store64(registers.doorbell, end);
#endif
}

/* Where one lane's packets lie in the reservation that it shares, in slots. */
struct anvil_placement {
	uint32_t data, signal, counter, total;
};

/* Unless fused, a wave's copies come first and its adds after them, which lets an engine overlap the copies. */
ANVIL_INLINE struct anvil_placement anvil_ring_place(anvil_lanes active, anvil_lanes sharing, const struct anvil_op *op,
						     bool fused)
{
	anvil_lanes data = anvil_ballot(active, op->bytes) & sharing;
	anvil_lanes signals = anvil_ballot(active, op->signal) & sharing;
	anvil_lanes counters = anvil_ballot(active, op->counter) & sharing;
	uint32_t before_counters = anvil_count_lanes(data) + anvil_count_lanes(signals);
	struct anvil_placement place = {anvil_count_below(data), anvil_count_lanes(data) + anvil_count_below(signals),
					before_counters + anvil_count_below(counters),
					before_counters + anvil_count_lanes(counters)};
	if (!(anvil_ballot(active, !fused) & sharing)) {
		place.data += anvil_count_below(signals);
		place.signal = place.data + (op->bytes != 0);
	}
	return place;
}

ANVIL_INLINE uint64_t *anvil_ring_slot(const struct anvil_ring *ring, uint64_t start, uint32_t index)
{
	return anvil_slot_at(ANVIL_FIXED(ring->slots), ANVIL_FIXED(ring->size), start + index * ANVIL_SDMA_SLOT_BYTES);
}

ANVIL_INLINE void anvil_ring_write(const struct anvil_ring *ring, uint64_t start, const struct anvil_placement *place,
				   const struct anvil_op *op)
{
	if (op->bytes)
		anvil_slot_store(anvil_ring_slot(ring, start, place->data),
				 op->is_value ? anvil_packet_write(op->dst, op->src, (uint32_t)op->bytes)
					      : anvil_packet_copy(op->dst, op->src, (uint32_t)op->bytes));
	if (op->signal) {
		uint64_t signal = op->signal, operand = op->operand;
		ANVIL_NO_HOISTING(signal);
		ANVIL_NO_HOISTING(operand);
		struct anvil_sdma_slot add = anvil_packet_add(signal, operand);
		if (op->after_signals && !(ANVIL_FIXED(ring->flags) & ANVIL_RING_HARDWARE))
			add.dword[ANVIL_SDMA_AFTER_ATOMICS_DWORD] = ANVIL_SDMA_AFTER_ATOMICS;
		anvil_slot_store(anvil_ring_slot(ring, start, place->signal), add);
	}
	if (op->counter)
		anvil_slot_store(anvil_ring_slot(ring, start, place->counter), anvil_packet_add(op->counter, 1));
}

/* Pairs with the engine's load of `published` or wptr: it must then find the packets, and the source data. */
ANVIL_INLINE void anvil_ring_release(const struct anvil_ring *ring)
{
	anvil_release(ANVIL_FIXED(ring->flags) & ANVIL_RING_HARDWARE ? ANVIL_SCOPE_SYSTEM : ANVIL_SCOPE_DEVICE);
}

/* For a lane that calls alone, and so has nothing to vote on. */
ANVIL_INLINE bool anvil_ring_submit_alone(const struct anvil_ring *ring, const struct anvil_op *op, uint64_t *end)
{
	struct anvil_ring_control *control = ANVIL_FIXED(ring->control);
	struct anvil_ring_registers registers = anvil_ring_read_registers(ring);
	uint32_t before_signal = op->bytes != 0, before_counter = before_signal + (op->signal != 0);
	struct anvil_placement place = {0, before_signal, before_counter, before_counter + (op->counter != 0)};

	uint64_t start = anvil_fetch_add64(&control->reserved, place.total * ANVIL_SDMA_SLOT_BYTES);
	uint64_t cached_rptr = anvil_load64(&control->rptr_cache), published = anvil_load64(registers.published);
	bool failed = anvil_ring_failed(ring);
	*end = start + place.total * ANVIL_SDMA_SLOT_BYTES;
	while (ANVIL_UNLIKELY(!failed && !anvil_ring_has_room(ring, cached_rptr, *end))) {
		anvil_relax();
		failed = anvil_ring_failed(ring);
	}
	if (ANVIL_UNLIKELY(failed))
		return false;

	anvil_ring_write(ring, start, &place, op);
	anvil_ring_release(ring);
	for (; ANVIL_UNLIKELY(published != start); published = anvil_load64(registers.published)) {
		if (anvil_ring_failed(ring))
			return false;
		anvil_relax();
	}
	anvil_ring_publish(ring, registers, start, *end);
	return true;
}

/*
 * For lanes that all have the same ring. They hold no place in any other, so they may wait as one. Except on AMD they
 * must: an H100 was seen to leave behind for good a leader that spun alone.
 */
ANVIL_INLINE bool anvil_ring_submit_as_one(anvil_lanes active, const struct anvil_ring *ring, const struct anvil_op *op,
					   bool fused, uint64_t *end)
{
	struct anvil_ring_control *control = ANVIL_FIXED(ring->control);
	struct anvil_ring_registers registers = anvil_ring_read_registers(ring);
	bool leads = !anvil_count_below(active);
#ifdef ANVIL_ARCH_AMDGCN
	bool polls = leads;
#else
	bool polls = true;
#endif
	struct anvil_placement place = anvil_ring_place(active, active, op, fused);

	uint64_t start = 0, cached_rptr = 0, published = 0;
	bool failed = false;
	if (leads)
		start = anvil_fetch_add64(&control->reserved, place.total * ANVIL_SDMA_SLOT_BYTES);
	if (polls) {
		cached_rptr = anvil_load64(&control->rptr_cache);
		published = anvil_load64(registers.published);
		failed = anvil_ring_failed(ring);
	}
	start = anvil_broadcast64(active, start);
	*end = start + place.total * ANVIL_SDMA_SLOT_BYTES;
	while (polls && !failed && !anvil_ring_has_room(ring, cached_rptr, *end)) {
		anvil_relax();
		failed = anvil_ring_failed(ring);
	}
	if (anvil_ballot(active, failed))
		return false;
#ifdef ANVIL_ARCH_AMDGCN
	published = anvil_broadcast64(active, published);
#endif

	anvil_ring_write(ring, start, &place, op);
	anvil_wave_sync(active);
	if (polls) {
		anvil_ring_release(ring);
		while (!anvil_reached64(published, start) && !(failed = anvil_ring_failed(ring))) {
			anvil_relax();
			published = anvil_load64(registers.published);
		}
		if (leads && !failed)
			anvil_ring_publish(ring, registers, start, *end);
	}
	anvil_wave_sync(active);
	return !anvil_ballot(active, failed);
}

/* For lanes with any mix of rings, all served at once. */
ANVIL_INLINE bool anvil_ring_submit_mixed(const struct anvil_ring *ring, const struct anvil_op *op, bool fused,
					  uint64_t *end)
{
	struct anvil_ring_control *control = ANVIL_FIXED(ring->control);
	struct anvil_ring_registers registers = anvil_ring_read_registers(ring);
	anvil_lanes active = anvil_active_lanes(); /* the caller's would cost both ways a test before each vote */
	anvil_lanes sharing = anvil_match(active, (uint64_t)control);
	uint32_t leader = anvil_first_lane(sharing);
	bool leads = anvil_lane() == leader;
	struct anvil_placement place = anvil_ring_place(active, sharing, op, fused);

	uint64_t start = 0, cached_rptr = 0, published = 0;
	bool failed = false;
	if (leads) {
		/* All four are in flight at once; with no other producer, nothing more needs to be read. */
		start = anvil_fetch_add64(&control->reserved, place.total * ANVIL_SDMA_SLOT_BYTES);
		cached_rptr = anvil_load64(&control->rptr_cache);
		published = anvil_load64(registers.published);
		failed = anvil_ring_failed(ring);
	}
	start = anvil_shuffle64(active, start, leader);
	*end = start + place.total * ANVIL_SDMA_SLOT_BYTES;

	/*
	 * No step waits, and all lanes stay until all are done. Lanes run in lock step, so one that waited for its
	 * ring would hold back another whose turn on a second ring a second wave is waiting for.
	 */
	bool written = false, pending = leads;
	for (;;) {
		bool room = pending && !written && !failed && anvil_ring_has_room(ring, cached_rptr, *end);
		room = anvil_ballot(active, room) & sharing;
		if (room)
			anvil_ring_write(ring, start, &place, op);
		anvil_wave_sync(active);
		if (room && leads)
			anvil_ring_release(ring);
		written |= room;
		if (pending && written && published == start) {
			anvil_ring_publish(ring, registers, start, *end);
			pending = failed = false;
		}
		pending &= !failed;
		if (!anvil_ballot(active, pending))
			break;
		anvil_relax();
		if (pending) {
			published = anvil_load64(registers.published);
			failed = anvil_ring_failed(ring);
		}
	}
	anvil_wave_sync(active);
	return !(anvil_ballot(active, failed) & sharing);
}

/*
 * Queues an op that is not empty and has at most ring->max_copy bytes. Lanes that call together on one ring share a
 * reservation and a doorbell; on AMD they all have the same. Returns false if the ring has failed; else *end is the
 * position behind the packets.
 */
ANVIL_INLINE bool anvil_ring_submit(const struct anvil_ring *ring, const struct anvil_op *op, bool fused, uint64_t *end)
{
	anvil_lanes active = anvil_active_lanes();
#ifdef ANVIL_ARCH_AMDGCN
	bool as_one = true;
#else
	if (!(active & (active - 1)))
		return anvil_ring_submit_alone(ring, op, end);
	bool as_one = !anvil_ballot(active, anvil_broadcast64(active, (uint64_t)ring) != (uint64_t)ring);
#endif
	return as_one ? anvil_ring_submit_as_one(active, ring, op, fused, end)
		      : anvil_ring_submit_mixed(ring, op, fused, end);
}

/* Uses the op up. */
ANVIL_INLINE bool anvil_ring_submit_in_parts(const struct anvil_ring *ring, struct anvil_op *op, bool fused,
					     uint64_t *end)
{
	uint32_t max_copy = ANVIL_FIXED(ring->max_copy);
	for (;;) {
		struct anvil_op part = *op;
		bool last = op->bytes <= max_copy;
		part.bytes = last ? (uint32_t)op->bytes : max_copy;
		if (!last)
			part.signal = part.counter = 0;
		if (!anvil_ring_submit(ring, &part, fused, end))
			return false;
		if (last)
			return true;
		op->dst += max_copy;
		op->src += max_copy;
		op->bytes -= max_copy;
	}
}

/* Queues an op of any size, on any ring. */
ANVIL_INLINE bool anvil_ring_post(const struct anvil_ring *ring, struct anvil_op op, bool fused, uint64_t *end)
{
#ifdef ANVIL_ARCH_AMDGCN
	/* Ring after ring, which keeps each one's pointers and positions in scalar registers. */
	bool queued = false;
	for (anvil_lanes left = anvil_active_lanes(); left;) {
		uint64_t next = anvil_broadcast64(left, (uint64_t)ring);
		bool mine = next == (uint64_t)ring;
		left &= ~anvil_ballot(left, mine);
		/* Or the compiler would use each lane's own, equal, pointer. */
		ANVIL_KEEP_UNIFORM(next);
		if (mine)
			queued = anvil_ring_submit_in_parts((const struct anvil_ring *)next, &op, fused, end);
	}
	return queued;
#else
	return anvil_ring_submit_in_parts(ring, &op, fused, end);
#endif
}

/* A word that reaches `goal` when certain packets are complete. */
struct anvil_fence_point {
	const uint64_t *word;
	uint64_t goal;
};

/*
 * The fence point of the packets before `end`, which are published. Hardware needs a mark, an add queued behind them.
 * Marks may run out of ticket order; but once more than n have run, one of them took a ticket of n or later.
 */
ANVIL_INLINE struct anvil_fence_point anvil_ring_fence_point(const struct anvil_ring *ring, uint64_t end)
{
	struct anvil_fence_point fence_point = {ANVIL_FIXED(ring->rptr), end};
	if (ANVIL_FIXED(ring->flags) & ANVIL_RING_HARDWARE) {
		struct anvil_ring_control *control = ANVIL_FIXED(ring->control);
		struct anvil_op mark = anvil_empty_op();
		mark.signal = (uint64_t)&control->marks_done;
		mark.operand = 1;
		fence_point.word = &control->marks_done;
		fence_point.goal = anvil_fetch_add64(&control->marks_posted, 1) + 1;
		anvil_ring_post(ring, mark, false, &end);
	}
	return fence_point;
}

/* Check anvil_ring_failed() after this: a failed ring's packets are discarded, which looks the same. */
ANVIL_INLINE bool anvil_fence_point_reached(struct anvil_fence_point fence_point)
{
	/* Pairs with the engine's store of rptr, or its add to the mark: the packets' bytes are then in place. */
	return anvil_reached64(anvil_acquire64(fence_point.word), fence_point.goal);
}

#endif
