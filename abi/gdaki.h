/*
 * What NCCL's GDAKI kernels take for an mlx5 network card: a queue pair for each context and peer, its work requests
 * (WQEs), its completion entries (CQEs) and its doorbell. Members that no kernel reads are left unnamed.
 */
#ifndef ANVIL_ABI_GDAKI_H
#define ANVIL_ABI_GDAKI_H

#include "layout.h"

#define ANVIL_GDAKI_DEVICE_VERSION 200

enum anvil_wqe_opcode {
	ANVIL_WQE_NOP = 0x00, /* an empty put */
	ANVIL_WQE_WRITE = 0x08,
	ANVIL_WQE_WAIT = 0x0F, /* on a companion: for a request of its main queue pair */
	ANVIL_WQE_READ = 0x10,
	ANVIL_WQE_FETCH_ADD = 0x12,
	ANVIL_WQE_DUMP = 0x23, /* a flush after gets */
};

/* In the byte count of a write whose data follows the count. */
#define ANVIL_WQE_INLINE 0x80000000u

/*
 * Numbers are big-endian, but keys pass through as they are. By byte offset:
 *   1 index (16 bits)    3 opcode
 *   16 remote offset     24 remote key; of a wait, the index that it awaits (32 bits)
 *   32 byte count        36 local key, or the inline data     40 local offset
 *   32 and again 40      the operand of a fetch-add, whose result nobody reads
 */
#define ANVIL_WQE_WORDS 8
#define ANVIL_WQE_USED_WORDS 6
struct anvil_wqe {
	uint64_t word[ANVIL_WQE_WORDS];
} __attribute__((aligned(16)));
ANVIL_ASSERT_SIZE(anvil_wqe, 64);

/* Our keys. The sender resolves them, so a window has the same one for every peer: its entry in the IPC table. */
#define ANVIL_KEY_WINDOW 0xA7570000u
#define ANVIL_KEY_ENTRY_MASK 0xFFFFu
#define ANVIL_KEY_SIGNALS 0xA7530000u /* of the queue pair's context, as are the counters */
#define ANVIL_KEY_COUNTERS 0xA7430000u

/* Kernels read only the last word of a CQE, so those of this many queues can share the same memory. */
#define ANVIL_CQE_BYTES 64u
#define ANVIL_CQE_WORD 15u
#define ANVIL_CQS_INTERLEAVED 16u

/*
 * The kind of doorbell that kernels only ever raise, to their last index, even for aggregated requests. Those
 * that share a queue pair by block, or with nobody, release a request and its source by nothing else. Of the other
 * kinds, one lets an older store overwrite a newer, and one takes a lock, which allows a million requests a second.
 */
#define ANVIL_QP_RINGS_BY_MAXIMUM 1
#define ANVIL_QP_MAX_DEPTH 32768u

/* doca_gpu_dev_verbs_qp. Indices count requests, and do not wrap. */
struct anvil_qp {
	uint64_t reserved;
	uint64_t ready; /* in order, before the doorbell */
	uint32_t unused_control[11];
	uint16_t depth, mask;
	struct anvil_wqe *slots;
	uint64_t unused_record;
	uint64_t *doorbell;
	uint64_t unused_gap[9];

	uint32_t *cqes;
	uint32_t unused_cq_number;
	uint32_t cq_depth; /* a power of two; an entry's low bit tells odd laps from even ones */
	uint64_t unused_cq_record;
	uint64_t
		polled; /* all before it are complete. Kernels raise it, and one that shares with nobody may lower it */
	uint64_t unused_cq[4];

	/* Ours, in bytes that NCCL reserves. */
	uint64_t completed;	     /* where the device serves the queue pair */
	const struct anvil_qp *main; /* of a companion */
	uint64_t rung;		     /* the doorbell, where the device serves the queue pair */
	uint64_t unused_end[5];

	int32_t doorbell_kind;
	int32_t unused_memory_kind;
};
ANVIL_ASSERT_OFFSET(anvil_qp, depth, 60);
ANVIL_ASSERT_OFFSET(anvil_qp, cqes, 160);
ANVIL_ASSERT_OFFSET(anvil_qp, completed, 224);
ANVIL_ASSERT_SIZE(anvil_qp, 296);

/* Cell i is at offset 8 * (i + first) under keys[peer]. */
struct anvil_gdaki_cells {
	uint64_t *cells;
	const uint32_t *keys;
	uint32_t unused_key;
	uint32_t first;
};

/* ncclGinGdakiGPUContext. Each layout version uses a prefix of it, and indexes an array of those by context. */
struct anvil_gdaki_view {
	struct anvil_qp *queue_pairs, *companions; /* by peer */
	struct anvil_gdaki_cells counters, signals;
	uint64_t tag; /* ANVIL_GDAKI_TAG: a key that we do not read, use_mcst (off), and padding */
	uint64_t *last_issued_get, *last_visible_get;
};

enum anvil_gdaki_view_size {
	ANVIL_GDAKI_VIEW_SIZE_1 = 72,
	ANVIL_GDAKI_VIEW_SIZE_2 = 88,
};
ANVIL_ASSERT_OFFSET(anvil_gdaki_view, signals, 40);
ANVIL_ASSERT_OFFSET(anvil_gdaki_view, last_issued_get, ANVIL_GDAKI_VIEW_SIZE_1);
ANVIL_ASSERT_SIZE(anvil_gdaki_view, ANVIL_GDAKI_VIEW_SIZE_2);

/* Our views carry this + the context count; a card's have zeros in the padding. See ANVIL_VIEW_ROOM. */
#define ANVIL_GDAKI_TAG 0xA7B1C500A7B10000ull

/* ncclGinGdakiMemHandle. Ours lies right before the window's record. */
struct anvil_gdaki_window {
	const uint32_t *keys; /* by peer */
	uint32_t local_key;
	uint32_t unused[5];
};
ANVIL_ASSERT_SIZE(anvil_gdaki_window, 32);

#endif
