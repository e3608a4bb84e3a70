#include "producer.h"

#include "devicelib/kernel/ring.h"
#include "plugin/util/system.h"

_Static_assert(ANVIL_CHUNK_BYTES <= ANVIL_SDMA_SAFE_COPY_BYTES, "a chunk takes one packet");
_Static_assert((ANVIL_BATCH_PACKETS + 1) * ANVIL_SDMA_SLOT_BYTES < ANVIL_RING_MIN_BYTES, "a batch fits any ring");

/*
 * A submission costs cache misses on lines that a GPU is polling. So an idle ring gets packets at once, but one with
 * this many batches in it gets at most one more in this time.
 */
#define EAGER_BATCHES 3
#define GATHER_FOR (3 * ANVIL_US)

#define STAGING_ALIGNMENT 64

char *anvil_staging_take(struct anvil_staging *staging, size_t bytes)
{
	if (!staging->takers[staging->current] || staging->used + bytes > ANVIL_CHUNK_BYTES) {
		unsigned segment = 0;
		while (segment < ANVIL_STAGING_SEGMENTS && staging->takers[segment])
			segment++;
		if (segment == ANVIL_STAGING_SEGMENTS)
			return NULL;
		staging->current = segment;
		staging->used = 0;
		staging->busy++;
	}
	char *taken = staging->base + (size_t)staging->current * ANVIL_CHUNK_BYTES + staging->used;
	staging->used += anvil_round_up(bytes, STAGING_ALIGNMENT);
	staging->takers[staging->current]++;
	return taken;
}

void anvil_staging_give(struct anvil_staging *staging, const char *taken)
{
	if (!--staging->takers[(size_t)(taken - staging->base) / ANVIL_CHUNK_BYTES])
		staging->busy--;
}

static bool has_room(const struct anvil_producer *producer)
{
	return producer->posted - producer->submitted < ANVIL_BATCH_PACKETS &&
	       producer->completions_added - producer->completions_done < ANVIL_COMPLETIONS;
}

static uint64_t post(struct anvil_producer *producer, struct anvil_sdma_slot packet)
{
	producer->packets[producer->posted - producer->submitted] = packet;
	return ++producer->posted;
}

static uint64_t post_copy(struct anvil_producer *producer, const char *to, const char *from, uint64_t bytes)
{
	return post(producer, anvil_packet_copy((uint64_t)to, (uint64_t)from, (uint32_t)bytes));
}

static void add_completion(struct anvil_producer *producer, char *staged, char *to, size_t bytes)
{
	producer->completions[producer->completions_added++ % ANVIL_COMPLETIONS] =
		(struct anvil_completion){producer->posted, staged, to, bytes};
}

bool anvil_producer_unload(struct anvil_producer *producer, char *to, char *staged, size_t bytes, uint64_t *goal)
{
	if (!has_room(producer))
		return false;
	*goal = post_copy(producer, to, staged, bytes);
	add_completion(producer, staged, NULL, 0);
	return true;
}

/* One side is the CPU's alone, the other the ring's. */
static uint64_t copy_through_staging(struct anvil_producer *producer, struct anvil_memory to, struct anvil_memory from,
				     uint64_t bytes, uint64_t *goal)
{
	char *staged = anvil_staging_take(producer->staging, bytes);
	if (!staged)
		return 0;
	if (from.reach.cpu) {
		memcpy(staged, from.address, bytes);
		anvil_producer_unload(producer, to.address, staged, bytes, goal);
	} else {
		*goal = post_copy(producer, staged, from.address, bytes);
		add_completion(producer, staged, to.address, bytes);
	}
	return bytes;
}

uint64_t anvil_producer_copy(struct anvil_producer *producer, struct anvil_memory to, struct anvil_memory from,
			     uint64_t bytes, uint64_t *goal)
{
	uint64_t chunk = ANVIL_MIN(bytes, ANVIL_CHUNK_BYTES);
	if (to.reach.cpu && from.reach.cpu) {
		memmove(to.address, from.address, chunk);
		return chunk;
	}
	if (!has_room(producer))
		return 0;
	if (from.reach.cpu && anvil_packet_can_write((uint64_t)to.address, bytes)) {
		uint64_t value = 0;
		memcpy(&value, from.address, bytes);
		*goal = post(producer, anvil_packet_write((uint64_t)to.address, value, (uint32_t)bytes));
		return bytes;
	}
	if (!to.reach.engine || !from.reach.engine)
		return copy_through_staging(producer, to, from, chunk, goal);
	bytes = ANVIL_MIN(bytes, producer->queue->ring.max_copy);
	*goal = post_copy(producer, to.address, from.address, bytes);
	return bytes;
}

static bool on_hardware(const struct anvil_producer *producer)
{
	return producer->queue->ring.flags & ANVIL_RING_HARDWARE;
}

bool anvil_producer_add(struct anvil_producer *producer, struct anvil_memory cell, uint64_t operand, bool after_adds,
			uint64_t *goal)
{
	if (cell.reach.cpu) {
		/* Pairs with the acquire of whoever waits for the cell: it then sees what the CPU has copied. */
		anvil_add64((uint64_t *)cell.address, operand);
		return true;
	}
	if (!has_room(producer))
		return false;
	struct anvil_sdma_slot packet = anvil_packet_add((uint64_t)cell.address, operand);
	if (after_adds && !on_hardware(producer))
		packet.dword[ANVIL_SDMA_AFTER_ATOMICS_DWORD] = ANVIL_SDMA_AFTER_ATOMICS;
	*goal = post(producer, packet);
	if (!cell.reach.sole_writer)
		producer->last_shared_add = *goal;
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

static bool batch_due(struct anvil_producer *producer)
{
	uint64_t in_ring = producer->batches_submitted - producer->batches_done;
	if (in_ring < EAGER_BATCHES || in_ring == ANVIL_BATCHES)
		return in_ring < EAGER_BATCHES;
	uint64_t now = anvil_now();
	if (now < producer->gather_until && has_room(producer))
		return false;
	producer->gather_until = now + GATHER_FOR;
	return true;
}

static bool is_bypassing(const struct anvil_producer *producer)
{
	return producer->bypass && producer->bypass->busy;
}

/* Only with nothing in the ring, which keeps the packets in order and the adds atomic. */
static bool may_bypass(const struct anvil_producer *producer, uint32_t count)
{
	return producer->bypass && producer->done == producer->submitted &&
	       producer->last_shared_add <= producer->submitted &&
	       anvil_bypass_suits(producer->bypass, producer->packets, count);
}

bool anvil_producer_submit(struct anvil_producer *producer)
{
	uint32_t count = (uint32_t)(producer->posted - producer->submitted);
	if (!count || producer->failed || is_bypassing(producer) || !batch_due(producer))
		return false;
	if (may_bypass(producer, count)) {
		producer->failed = anvil_bypass_start(producer->bypass, producer->packets, count);
		producer->submitted = producer->posted;
		return true;
	}
	const struct anvil_ring *ring = &producer->queue->ring;
	if (on_hardware(producer))
		producer->packets[count++] =
			anvil_packet_fence((uint64_t)producer->marks, (uint32_t)producer->batches_submitted + 1);
	uint64_t start, bytes = count * ANVIL_SDMA_SLOT_BYTES;
	if (!reserve(ring, bytes, &start))
		return false;
	for (uint32_t i = 0; i < count; i++)
		anvil_slot_store(anvil_ring_slot(ring, start, i), producer->packets[i]);

	/* Pairs with the add in their anvil_ring_publish(): earlier reservations had room, and are about to go. */
	while (anvil_load64(ring->published) != start) {
		if (anvil_ring_failed(ring))
			return false;
		anvil_relax();
	}
	anvil_ring_publish(ring, anvil_ring_read_registers(ring), start, start + bytes);
	producer->queue->device->platform->queue_wake(producer->queue);
	producer->submitted = producer->posted;
	producer->batches[producer->batches_submitted++ % ANVIL_BATCHES] =
		(struct anvil_batch){producer->posted, start + bytes};
	return true;
}

static void do_completions(struct anvil_producer *producer)
{
	for (; producer->completions_done != producer->completions_added; producer->completions_done++) {
		const struct anvil_completion *completion =
			&producer->completions[producer->completions_done % ANVIL_COMPLETIONS];
		if (completion->packet > producer->done)
			return;
		if (completion->to)
			memcpy(completion->to, completion->staged, completion->bytes);
		anvil_staging_give(producer->staging, completion->staged);
	}
}

static bool reap_bypass(struct anvil_producer *producer)
{
	int err = anvil_bypass_poll(producer->bypass);
	if (err) {
		producer->failed = err != -EAGAIN;
		return false;
	}
	producer->done = producer->submitted;
	do_completions(producer);
	return true;
}

bool anvil_producer_reap(struct anvil_producer *producer)
{
	if (is_bypassing(producer) && !producer->failed)
		return reap_bypass(producer);
	if (producer->batches_done == producer->batches_submitted || producer->failed)
		return false;
	const struct anvil_ring *ring = &producer->queue->ring;
	uint64_t batches = producer->batches_done;
	/* Both acquires pair with the engine's store behind the packets, whose bytes are then in place. */
	if (on_hardware(producer)) {
		batches += anvil_acquire32(producer->marks) - (uint32_t)batches;
	} else {
		uint64_t rptr = anvil_acquire64(ring->rptr);
		while (batches != producer->batches_submitted &&
		       anvil_reached64(rptr, producer->batches[batches % ANVIL_BATCHES].end))
			batches++;
	}
	/* A failed ring discards its packets, which looks like completion. */
	if (batches == producer->batches_done || anvil_ring_failed(ring))
		return false;
	producer->batches_done = batches;
	producer->done = producer->batches[(batches - 1) % ANVIL_BATCHES].last_packet;
	do_completions(producer);
	return true;
}

void anvil_producer_cancel(struct anvil_producer *producer)
{
	producer->posted = producer->submitted;
}
