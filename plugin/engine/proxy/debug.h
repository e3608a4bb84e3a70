/*
 * What the debugging modes add to a flow. A request is held before its data moves: in checking mode between two
 * checksums of its source, and in shuffle mode for a random time, in which later ones may pass it. The trace gets it at
 * its end.
 */
#ifndef ANVIL_ENGINE_PROXY_DEBUG_H
#define ANVIL_ENGINE_PROXY_DEBUG_H

#include "abi/trace.h"
#include "checksum.h"
#include "plugin/util/system.h"

struct anvil_flow;
struct anvil_proxy_request;

/*
 * Time for holding operations back. The first few are held long, which catches a small program's bug at once; from
 * then on holds take a small share of the time that passes, so that a long program is not much slower.
 */
struct anvil_hold_budget {
	uint64_t max_credit, credit;
	uint64_t counted_to;
};

struct anvil_hold_budget anvil_hold_budget_of(uint64_t max_hold);

enum anvil_phase {
	ANVIL_PHASE_FIRST_CHECKSUM,
	ANVIL_PHASE_HELD,
	ANVIL_PHASE_CHECKSUM_BEFORE, /* where it can, as a peer that polls the data may answer it */
	ANVIL_PHASE_MOVING,
	ANVIL_PHASE_CHECKSUM_AFTER, /* a long copy gives a kernel time to corrupt it */
	ANVIL_PHASE_PASSED,
};

struct anvil_request_debug {
	enum anvil_phase phase;
	bool held_long, held_briefly; /* it is held on that budget */
	unsigned rounds;	      /* it is held for, after all else */
	uint32_t waits;		      /* that kernels had begun at the first checksum */
	uint64_t held_since, not_before;
	uint64_t checksum;
	struct anvil_source_checksum source;
	struct anvil_trace_event event; /* the operation as it was asked for */
};

struct anvil_flow_debug {
	uint64_t admitted;
	struct anvil_proxy_request *newest; /* of those, if it is not complete */
	struct anvil_proxy_request *unseen; /* the first whose slot is not cleared, or null */
	uint64_t after_last_chunk;	    /* no weak signal passes the requests before this number */
};

struct anvil_proxy_debug {
	/* For brief holds; and, on the CPU platform, for those that last until the kernel waits for something. */
	struct anvil_hold_budget short_holds, long_holds;
	uint64_t checksums_booked_to;
	unsigned short random[3];
};

/* Returns whether any mode is on. */
bool anvil_debug_start(struct anvil_proxy_debug *debug, const struct anvil_comm_state *comm);
/* Stands in for a flow's progress. */
bool anvil_debug_progress(struct anvil_flow *flow);

#endif
