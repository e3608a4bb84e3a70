/* The proxy engine's part of the hang report. */
#ifndef ANVIL_DIAG_HANG_QUEUES_H
#define ANVIL_DIAG_HANG_QUEUES_H

#include "plugin/diag/hang.h"
#include "plugin/engine/proxy/proxy.h"

/* If the engine's lock cannot be had, says that instead. */
void anvil_proxy_report(struct anvil_proxy *proxy, struct anvil_hang *hang);

#endif
