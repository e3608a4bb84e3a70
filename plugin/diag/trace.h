/* NCCL_GIN_ANVIL_TRACE: keeps a rank's latest operations, and adds them to a file that all ranks share. */
#ifndef ANVIL_DIAG_TRACE_H
#define ANVIL_DIAG_TRACE_H

#include "abi/trace.h"
#include "plugin/util/settings.h"

struct anvil_trace;

/* Null if no trace is asked for, or, after a warning, if there can be none. Call it before the last exchange. */
struct anvil_trace *anvil_trace_open(int rank, int nranks, const struct anvil_settings *settings);
/* Saves it, after its feeds are detached. Accepts null. */
void anvil_trace_close(struct anvil_trace *trace);

/* Any thread. Times are anvil_now()'s. */
void anvil_trace_record(struct anvil_trace *trace, const struct anvil_trace_event *event);
/* Counts events that were lost before they could be recorded. */
void anvil_trace_count_dropped(struct anvil_trace *trace, uint64_t count);

/* Events that a device keeps. Owners embed it. */
struct anvil_trace_feed {
	/*
	 * Records those that are new. It runs before each save, on any thread that meets an error, one call at a time;
	 * so it takes no lock of the engines, and raises no error.
	 */
	void (*collect)(struct anvil_trace_feed *feed, struct anvil_trace *trace);
	struct anvil_trace_feed *next;
};

void anvil_trace_attach(struct anvil_trace *trace, struct anvil_trace_feed *feed);
/* Collects once more. */
void anvil_trace_detach(struct anvil_trace *trace, struct anvil_trace_feed *feed);

/* Saves what is new in every trace of this process, and marks the moment with `reason`. Any thread. */
void anvil_trace_save_all(const char *reason);

#endif
