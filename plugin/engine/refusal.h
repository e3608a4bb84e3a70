/* Puts a kernel's error report into words. */
#ifndef ANVIL_ENGINE_REFUSAL_H
#define ANVIL_ENGINE_REFUSAL_H

#include "plugin/engine/comm_state.h"

void anvil_report_fail(struct anvil_sticky_error *error, int rank, uint32_t context,
		       const struct anvil_dev_report *report);

#endif
