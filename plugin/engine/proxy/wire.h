/*
 * What proxy engines say to each other, little-endian. A frame is a header and whole records. The records from one
 * rank to another form a stream, in which each advances the position by its cost.
 */
#ifndef ANVIL_ENGINE_PROXY_WIRE_H
#define ANVIL_ENGINE_PROXY_WIRE_H

#include "abi/layout.h"
#include "plugin/transport/transport.h"
#include "plugin/util/system.h"

#define ANVIL_PROXY_WIRE_VERSION 1

/* A sender stays within this much of the position that was acknowledged, which bounds what its peer must hold. */
#define ANVIL_STREAM_WINDOW (1U << 20)
/* Per peer: rendezvous that are not acknowledged, and gets that are not answered. */
#define ANVIL_MAX_RNDV 8
#define ANVIL_MAX_GETS 128

enum anvil_frame_flags {
	ANVIL_FRAME_LEFT = 1 << 0, /* the sender has closed, and drops what it has not acknowledged */
};

struct anvil_frame_header {
	uint32_t version;
	uint32_t flags;
	uint64_t position;     /* of the first record */
	uint64_t acknowledged; /* all of the opposite stream before this position has taken effect */
};
ANVIL_ASSERT_SIZE(anvil_frame_header, 24);

enum anvil_record_kind {
	ANVIL_RECORD_PUT = 1,	  /* `amount` bytes, at most a chunk */
	ANVIL_RECORD_SIGNAL = 2,  /* adds `amount`, once all earlier puts have landed */
	ANVIL_RECORD_GET = 3,	  /* asks for `amount` bytes */
	ANVIL_RECORD_REPLY = 4,	  /* the next `amount` bytes of the oldest get that is not answered */
	ANVIL_RECORD_REFUSAL = 5, /* that get's window is gone */
};

enum anvil_record_flags {
	ANVIL_RECORD_RNDV = 1 << 0,	     /* an rkey stands in place of the bytes */
	ANVIL_RECORD_AFTER_SIGNALS = 1 << 1, /* this signal follows earlier signals too */
};

/* The bytes of a put or a reply follow it, padded to 8. */
struct anvil_record {
	uint32_t kind;
	uint32_t flags;
	uint64_t window; /* serial */
	uint64_t offset;
	uint64_t amount;
};
ANVIL_ASSERT_SIZE(anvil_record, 32);

static inline bool anvil_record_has_data(const struct anvil_record *record)
{
	return record->kind == ANVIL_RECORD_PUT || record->kind == ANVIL_RECORD_REPLY;
}

static inline size_t anvil_record_bytes(const struct anvil_record *record)
{
	if (!anvil_record_has_data(record))
		return sizeof(*record);
	return sizeof(*record) +
	       (record->flags & ANVIL_RECORD_RNDV ? sizeof(struct anvil_rkey) : anvil_round_up(record->amount, 8));
}

static inline uint64_t anvil_record_cost(const struct anvil_record *record)
{
	return record->flags & ANVIL_RECORD_RNDV ? ANVIL_STREAM_WINDOW / ANVIL_MAX_RNDV : anvil_record_bytes(record);
}

#endif
