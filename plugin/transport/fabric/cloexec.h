/* libfabric opens its sockets without close-on-exec, and does not say which they are. These find them, and set it. */
#ifndef ANVIL_TRANSPORT_FABRIC_CLOEXEC_H
#define ANVIL_TRANSPORT_FABRIC_CLOEXEC_H

#include <stddef.h>

#include "plugin/transport/fabric/endpoint.h"

/* The inheritable descriptors at one moment. A process has few. */
struct anvil_inheritable {
	size_t count;
	int fds[256];
};

/* Round the opening of an endpoint. */
void anvil_cloexec_begin(struct anvil_inheritable *before);
void anvil_cloexec_end(const struct anvil_inheritable *before);
/* After the first frame to or from a peer. */
void anvil_cloexec_connections(const struct anvil_endpoint *endpoint, int peer);

#endif
