/*
 * What the debugging modes add to a flow. A request is held before its data moves: in checking mode between two looks
 * at its source, and in shuffle mode for a random time, in which later ones may pass it. The trace gets it at its end.
 */
#ifndef ANVIL_ENGINE_PROXY_INSPECTION_H
#define ANVIL_ENGINE_PROXY_INSPECTION_H

#include "abi/trace.h"
#include "plugin/engine/debug/patience.h"
#include "plugin/engine/proxy/look.h"

struct anvil_flow;
struct anvil_proxy_request;

enum anvil_phase {
	ANVIL_PHASE_FIRST_LOOK,
	ANVIL_PHASE_HELD,
	ANVIL_PHASE_LOOK_BEFORE, /* a peer that polls the data may answer it, so the last look comes first if it can */
	ANVIL_PHASE_MOVING,
	ANVIL_PHASE_LOOK_AFTER, /* a long copy gives a kernel time to spoil it */
	ANVIL_PHASE_PASSED,
};

struct anvil_request_inspection {
	enum anvil_phase phase;
	bool lingers, dwells; /* it is held on that patience */
	unsigned rounds;      /* it is held for, after all else */
	uint32_t waits;	      /* that kernels had begun at the first look */
	uint64_t held_since, not_before;
	uint64_t checksum;
	struct anvil_look look;
	struct anvil_trace_event event; /* the operation as it was asked for */
};

struct anvil_flow_inspection {
	uint64_t admitted;
	struct anvil_proxy_request *newest; /* of those, if it is not complete */
	struct anvil_proxy_request *unseen; /* the first whose slot is not cleared, or null */
	uint64_t after_last_piece;	    /* no weak signal passes the requests before this number */
};

struct anvil_proxy_inspection {
	/* For brief holds; and, on the CPU platform, for those that last until the kernel waits for something. */
	struct anvil_patience dwell, linger;
	uint64_t looks_booked_to;
	unsigned short random[3];
};

/* Returns whether any mode is on. */
bool anvil_inspection_start(struct anvil_proxy_inspection *inspection, const struct anvil_team *team);
/* Stands in for a flow's progress. */
bool anvil_inspection_progress(struct anvil_flow *flow);

#endif
