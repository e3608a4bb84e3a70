/* Puts a refused operation into words, whoever has refused it: a kernel, the pump or the proxy engine. */
#ifndef ANVIL_ENGINE_REFUSAL_H
#define ANVIL_ENGINE_REFUSAL_H

#include "plugin/engine/comm_state.h"

/* Fails quietly with -EINVAL, and says what `asker` has asked for and the remedy. */
int anvil_refuse(const char *asker, int rank, const struct anvil_dev_report *report);
/* Makes any report of a context's the error. */
void anvil_report_fail(struct anvil_sticky_error *error, int rank, uint32_t context,
		       const struct anvil_dev_report *report);

#endif
