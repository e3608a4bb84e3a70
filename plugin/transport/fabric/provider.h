/* Which of libfabric's providers, and which of its devices, a rank uses. */
#ifndef ANVIL_TRANSPORT_FABRIC_PROVIDER_H
#define ANVIL_TRANSPORT_FABRIC_PROVIDER_H

#include <stdbool.h>

#include "plugin/transport/fabric/library.h"

/*
 * An RDMA network if there is one, with FI_HMEM if that is wanted and offered; otherwise TCP on the interface that
 * NCCL_SOCKET_IFNAME chooses. libfabric's own FI_PROVIDER narrows the choice. Logs a failure. Free *out with freeinfo.
 */
int anvil_provider_choose(const struct anvil_libfabric *library, int rank, bool device_memory, struct fi_info **out);

#endif
