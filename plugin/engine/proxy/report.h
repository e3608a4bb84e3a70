/* The proxy engine's part of the hang report. */
#ifndef ANVIL_ENGINE_PROXY_REPORT_H
#define ANVIL_ENGINE_PROXY_REPORT_H

#include "plugin/engine/hang/report.h"
#include "plugin/engine/proxy/proxy.h"

/* If the engine's lock cannot be had, says that instead. */
void anvil_proxy_report(struct anvil_proxy *proxy, struct anvil_hang *hang);

#endif
