/* Asks another process for its hang report. */
#ifndef ANVIL_TOOLS_COMMAND_DEBUG_PROCESS_H
#define ANVIL_TOOLS_COMMAND_DEBUG_PROCESS_H

#include "plugin/diag/status.h"

/* Gives the file of plugin/diag/status.h, for the caller to close. Fails quietly, with the cause and the remedy. */
int process_ask(long pid, const struct anvil_status_question *question, uint64_t deadline, int *file,
		uint64_t *dump_bytes);

#endif
