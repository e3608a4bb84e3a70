/* SDMA 4.x packets (gfx90a, gfx942, gfx950) and the copy ring that carries them. */
#ifndef ANVIL_ABI_SDMA_H
#define ANVIL_ABI_SDMA_H

#include "layout.h"

/* First dwords. A zero dword is a whole NOP. */
#define ANVIL_SDMA_NOP 0x00000000u
#define ANVIL_SDMA_COPY 0x00000001u
#define ANVIL_SDMA_WRITE 0x00000002u
#define ANVIL_SDMA_FENCE 0x00000005u
#define ANVIL_SDMA_FILL_BYTES 0x0000000Bu
#define ANVIL_SDMA_ATOMIC_ADD64 0x5E00000Au

#define ANVIL_SDMA_COUNT_MASK 0x3FFFFFFFu
/* The largest copy that all of AMD's sources allow in one packet. */
#define ANVIL_SDMA_SAFE_COPY_BYTES 0x3FFFE0u

/*
 * Every packet is padded with NOPs to one slot. So none straddles the ring's end, one atomic add reserves room,
 * and the lanes of a software engine can each decode one packet.
 */
#define ANVIL_SDMA_SLOT_DWORDS 8
#define ANVIL_SDMA_SLOT_BYTES 32u

struct anvil_sdma_slot {
	uint32_t dword[ANVIL_SDMA_SLOT_DWORDS];
};
ANVIL_ASSERT_SIZE(anvil_sdma_slot, ANVIL_SDMA_SLOT_BYTES);

/*
 * Hardware runs atomics in order; a software engine runs neighbours at once unless this stands in the unused
 * compare field of the later one. It is never written to a hardware ring.
 */
#define ANVIL_SDMA_AFTER_ATOMICS_DWORD 5
#define ANVIL_SDMA_AFTER_ATOMICS 1u

/* A wave of 64 lanes submits up to three packets a lane at once, and a ring is never filled to the last slot. */
#define ANVIL_RING_MIN_BYTES 8192u

enum anvil_ring_flags {
	/* rptr moves when a packet is fetched, not when it is done: completion takes a mark. */
	ANVIL_RING_HARDWARE = 1 << 0,
	/* The producers are CPU threads and the engine is a kernel, so it must release at system scope. */
	ANVIL_RING_HOST_PRODUCER = 1 << 1,
};

/* Shared by a ring's producers, in memory on which they have atomics. */
struct anvil_ring_control {
	uint64_t reserved;
	uint64_t rptr_cache; /* rptr itself may be across a bus */
	uint64_t marks_posted;
	uint64_t marks_done; /* the engine adds 1 for each mark */
	uint32_t failed;     /* non-zero once the engine has stalled or met a bad packet */
	uint32_t unused[7];
};
ANVIL_ASSERT_SIZE(anvil_ring_control, 64);

/* Immutable. Positions are byte counts that wrap at 2^64; a position's place is its remainder by `size`. */
struct anvil_ring {
	struct anvil_sdma_slot *slots; /* null: there is no such queue */
	struct anvil_ring_control *control;
	uint64_t *published; /* end of the packets that are whole; producers take turns by it */
	uint64_t *rptr;
	uint64_t *wptr;	    /* with `doorbell`, null where the engine polls `published` */
	uint64_t *doorbell; /* takes the same value as wptr */
	uint32_t size;	    /* a power of two */
	uint32_t max_copy;  /* bytes in one COPY packet */
	uint32_t flags;
	uint32_t unused;
};
ANVIL_ASSERT_SIZE(anvil_ring, 64);
ANVIL_ASSERT_OFFSET(anvil_ring, published, 16);
ANVIL_ASSERT_OFFSET(anvil_ring, size, 48);

#endif
