/* NCCL_GIN_ANVIL_TRACE: adds each rank's latest operations to a file that all ranks share. */
#ifndef ANVIL_DIAG_TRACE_H
#define ANVIL_DIAG_TRACE_H

#include "plugin/engine/trace_buffer.h"
#include "plugin/util/settings.h"

/* Null if no trace is asked for, or, after a warning, if there can be none. Call it before the last exchange. */
struct anvil_trace *anvil_trace_open(int rank, int nranks, const struct anvil_settings *settings);
/* Saves it, after the engines' end. Accepts null. */
void anvil_trace_close(struct anvil_trace *trace);

/*
 * Saves what is new in every trace of this process, and marks the moment with `reason`. Any thread. It waits only
 * briefly for a file that another rank is writing, and then leaves the events for the next save.
 */
void anvil_trace_save_all(const char *reason);

#endif
