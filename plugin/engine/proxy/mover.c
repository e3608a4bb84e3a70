#include "plugin/engine/proxy/mover.h"

#include "devicelib/ring.h"
#include "plugin/util/system.h"

_Static_assert(ANVIL_PIECE_BYTES <= ANVIL_SDMA_SAFE_COPY_BYTES, "a piece takes one packet");
_Static_assert((ANVIL_BATCH_PACKETS + 1) * ANVIL_SDMA_SLOT_BYTES < ANVIL_RING_MIN_BYTES, "a batch fits any ring");

/*
 * A submission costs cache misses on lines that a GPU is polling. So an idle ring gets packets at once, but one with
 * this many batches in it gets at most one more in this time.
 */
#define EAGER_BATCHES 3
#define GATHER_FOR (3 * ANVIL_US)

static bool has_room(const struct anvil_mover *mover)
{
	return mover->posted - mover->submitted < ANVIL_BATCH_PACKETS &&
	       mover->chores_added - mover->chores_done < ANVIL_CHORES;
}

static uint64_t post(struct anvil_mover *mover, struct anvil_sdma_slot packet)
{
	mover->packets[mover->posted - mover->submitted] = packet;
	return ++mover->posted;
}

static uint64_t post_copy(struct anvil_mover *mover, const char *to, const char *from, uint64_t bytes)
{
	return post(mover, anvil_packet_copy((uint64_t)to, (uint64_t)from, (uint32_t)bytes));
}

static void add_chore(struct anvil_mover *mover, char *staged, char *to, size_t bytes)
{
	mover->chores[mover->chores_added++ % ANVIL_CHORES] = (struct anvil_chore){mover->posted, staged, to, bytes};
}

bool anvil_mover_unload(struct anvil_mover *mover, char *to, char *staged, size_t bytes, uint64_t *goal)
{
	if (!has_room(mover))
		return false;
	*goal = post_copy(mover, to, staged, bytes);
	add_chore(mover, staged, NULL, 0);
	return true;
}

/* One side is the CPU's alone, the other the ring's. */
static uint64_t copy_through_staging(struct anvil_mover *mover, struct anvil_memory to, struct anvil_memory from,
				     uint64_t bytes, uint64_t *goal)
{
	char *staged = anvil_staging_take(mover->staging, bytes);
	if (!staged)
		return 0;
	if (from.reach.cpu) {
		memcpy(staged, from.address, bytes);
		anvil_mover_unload(mover, to.address, staged, bytes, goal);
	} else {
		*goal = post_copy(mover, staged, from.address, bytes);
		add_chore(mover, staged, to.address, bytes);
	}
	return bytes;
}

uint64_t anvil_mover_copy(struct anvil_mover *mover, struct anvil_memory to, struct anvil_memory from, uint64_t bytes,
			  uint64_t *goal)
{
	uint64_t piece = ANVIL_MIN(bytes, ANVIL_PIECE_BYTES);
	if (to.reach.cpu && from.reach.cpu) {
		memmove(to.address, from.address, piece);
		return piece;
	}
	if (!has_room(mover))
		return 0;
	if (from.reach.cpu && anvil_packet_can_write((uint64_t)to.address, bytes)) {
		uint64_t value = 0;
		memcpy(&value, from.address, bytes);
		*goal = post(mover, anvil_packet_write((uint64_t)to.address, value, (uint32_t)bytes));
		return bytes;
	}
	if (!to.reach.engine || !from.reach.engine)
		return copy_through_staging(mover, to, from, piece, goal);
	bytes = ANVIL_MIN(bytes, mover->queue->ring.max_copy);
	*goal = post_copy(mover, to.address, from.address, bytes);
	return bytes;
}

static bool on_hardware(const struct anvil_mover *mover)
{
	return mover->queue->ring.flags & ANVIL_RING_HARDWARE;
}

bool anvil_mover_add(struct anvil_mover *mover, struct anvil_memory cell, uint64_t operand, bool after_adds,
		     uint64_t *goal)
{
	if (cell.reach.cpu) {
		anvil_add64((uint64_t *)cell.address, operand);
		return true;
	}
	if (!has_room(mover))
		return false;
	struct anvil_sdma_slot packet = anvil_packet_add((uint64_t)cell.address, operand);
	if (after_adds && !on_hardware(mover))
		packet.dword[ANVIL_SDMA_AFTER_ATOMICS_DWORD] = ANVIL_SDMA_AFTER_ATOMICS;
	*goal = post(mover, packet);
	return true;
}

/* Unlike a kernel, which may wait for room, this reserves only what is free. */
static bool reserve(const struct anvil_ring *ring, uint64_t bytes, uint64_t *start)
{
	struct anvil_ring_control *control = ring->control;
	do {
		*start = anvil_load64(&control->reserved);
		if (!anvil_ring_has_room(ring, anvil_load64(&control->rptr_cache), *start + bytes))
			return false;
	} while (anvil_cas64(&control->reserved, *start, *start + bytes) != *start);
	return true;
}

static bool batch_due(struct anvil_mover *mover)
{
	uint64_t in_ring = mover->batches_submitted - mover->batches_done;
	if (in_ring < EAGER_BATCHES || in_ring == ANVIL_BATCHES)
		return in_ring < EAGER_BATCHES;
	uint64_t now = anvil_now();
	if (now < mover->gather_until && has_room(mover))
		return false;
	mover->gather_until = now + GATHER_FOR;
	return true;
}

bool anvil_mover_submit(struct anvil_mover *mover)
{
	uint32_t count = (uint32_t)(mover->posted - mover->submitted);
	if (!count || mover->failed || !batch_due(mover))
		return false;
	const struct anvil_ring *ring = &mover->queue->ring;
	if (on_hardware(mover))
		mover->packets[count++] = anvil_packet_add((uint64_t)mover->marks, 1);
	uint64_t start, bytes = count * ANVIL_SDMA_SLOT_BYTES;
	if (!reserve(ring, bytes, &start))
		return false;
	for (uint32_t i = 0; i < count; i++)
		anvil_slot_store(anvil_ring_slot(ring, start, i), mover->packets[i]);

	/* Earlier reservations had room too, so their threads are about to publish. */
	while (anvil_load64(ring->published) != start) {
		if (anvil_ring_failed(ring))
			return false;
		anvil_relax();
	}
	anvil_ring_publish(ring, anvil_ring_read_outlet(ring), start, start + bytes);
	mover->queue->device->platform->queue_wake(mover->queue);
	mover->submitted = mover->posted;
	mover->batches[mover->batches_submitted++ % ANVIL_BATCHES] = (struct anvil_batch){mover->posted, start + bytes};
	return true;
}

static void do_chores(struct anvil_mover *mover)
{
	for (; mover->chores_done != mover->chores_added; mover->chores_done++) {
		const struct anvil_chore *chore = &mover->chores[mover->chores_done % ANVIL_CHORES];
		if (chore->packet > mover->done)
			return;
		if (chore->to)
			memcpy(chore->to, chore->staged, chore->bytes);
		anvil_staging_give(mover->staging, chore->staged);
	}
}

bool anvil_mover_reap(struct anvil_mover *mover)
{
	if (mover->batches_done == mover->batches_submitted || mover->failed)
		return false;
	const struct anvil_ring *ring = &mover->queue->ring;
	uint64_t batches = mover->batches_done;
	if (on_hardware(mover)) {
		batches = anvil_acquire64(mover->marks);
	} else {
		uint64_t rptr = anvil_acquire64(ring->rptr);
		while (batches != mover->batches_submitted &&
		       anvil_reached64(rptr, mover->batches[batches % ANVIL_BATCHES].end))
			batches++;
	}
	/* A failed ring discards its packets, which looks like completion. */
	if (batches == mover->batches_done || anvil_ring_failed(ring))
		return false;
	mover->batches_done = batches;
	mover->done = mover->batches[(batches - 1) % ANVIL_BATCHES].last_packet;
	do_chores(mover);
	return true;
}

void anvil_mover_cancel(struct anvil_mover *mover)
{
	mover->posted = mover->submitted;
}
