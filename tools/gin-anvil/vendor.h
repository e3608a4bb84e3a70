/* What an application asks of a GPU's runtime and the plugin never does. The platform must have been probed. */
#ifndef ANVIL_TOOLS_VENDOR_H
#define ANVIL_TOOLS_VENDOR_H

#include "plugin/platform/platform.h"

/* At least 1. */
int vendor_count_devices(const struct anvil_platform *platform);
/* Makes a GPU the calling thread's current one, which the functions below ask. Fails quietly. */
int vendor_use_device(const struct anvil_platform *platform, int ordinal);
/* 0 if that is not known. */
uint64_t vendor_free_memory(const struct anvil_platform *platform);
/* Waits for every kernel of this process. Returns false if it cannot. */
bool vendor_wait_for_device(const struct anvil_platform *platform);

#endif
