/*
 * A ring as `gin-anvil status --dump` stores it: a header, `windows` names, and then `slots` slots as they lie in
 * memory. docs/hangs.md describes it for other readers. Little-endian; any change to it needs a new version.
 */
#ifndef ANVIL_DIAG_DUMP_H
#define ANVIL_DIAG_DUMP_H

#include "abi/context.h"

#define ANVIL_DUMP_MAGIC "ANVLRING"
#define ANVIL_DUMP_VERSION 1

enum anvil_dump_kind {
	ANVIL_DUMP_PACKETS = 1,	      /* a copy ring of the kernels' */
	ANVIL_DUMP_PROXY_PACKETS = 2, /* one of the proxy engine's */
	ANVIL_DUMP_DESCRIPTORS = 3,
	ANVIL_DUMP_QUEUE_PAIR = 4,
	ANVIL_DUMP_COMPANION = 5,
};

/* Entries are numbered from 0 at the ring's creation. Entry n is in slot (first_slot + n) % slots. */
struct anvil_dump_header {
	char magic[8];
	uint32_t version;
	uint32_t kind;
	uint32_t communicator; /* counts those of the process, from 1 */
	int32_t rank, peer;
	uint32_t group; /* of a context's queue: counts the communicator's context groups, from 1 */
	uint32_t index; /* its context; a copy ring's channel */
	uint32_t windows;
	uint32_t slots;
	uint32_t first_slot;
	uint64_t posted, completed;
};
ANVIL_ASSERT_SIZE(anvil_dump_header, 64);

/* What lets an address, or a window's handle, be put into words. */
struct anvil_window_name {
	uint64_t serial;
	uint64_t handle;			/* or its key, for a queue pair */
	struct anvil_dev_mapping local, remote; /* the ring's rank's part and its peer's, as the first sees them */
	/* Zero unless it is the library's own window for a group's cells: see struct anvil_context_group. */
	uint64_t signal_stride, counter_offset, counter_stride, signals;
};
ANVIL_ASSERT_SIZE(anvil_window_name, 80);

union anvil_dump_slot {
	struct anvil_gfd descriptor;
	struct anvil_sdma_slot packet;
	struct anvil_wqe request;
};

static inline size_t anvil_dump_slot_bytes(uint32_t kind)
{
	if (kind >= ANVIL_DUMP_QUEUE_PAIR)
		return sizeof(struct anvil_wqe);
	return kind == ANVIL_DUMP_DESCRIPTORS ? sizeof(struct anvil_gfd) : sizeof(struct anvil_sdma_slot);
}

/* With its header. */
static inline uint64_t anvil_dump_bytes(const struct anvil_dump_header *header)
{
	return sizeof(*header) + (uint64_t)header->windows * sizeof(struct anvil_window_name) +
	       (uint64_t)header->slots * anvil_dump_slot_bytes(header->kind);
}

#endif
