/* Registrations with an endpoint's domain. */
#ifndef ANVIL_TRANSPORT_FABRIC_MEMORY_H
#define ANVIL_TRANSPORT_FABRIC_MEMORY_H

#include "plugin/transport/fabric/endpoint.h"

struct anvil_mr {
	struct fid_mr *fid;
	void *descriptor;
	uint64_t key;
	uintptr_t origin; /* the address that a peer calls 0 */
	bool on_device;
	LIST_ENTRY(anvil_mr) node;
};

/* Fails quietly; with -ENOTSUP for a GPU's memory, if the endpoint stages all of that. */
int anvil_mr_open(struct anvil_endpoint *endpoint, void *address, size_t bytes, bool on_device, uint64_t access,
		  struct anvil_mr **out);
void anvil_mr_close(struct anvil_endpoint *endpoint, struct anvil_mr *mr);

#endif
