/* libfabric, opened at run time: a job on one host does not need it. The rest of its API is inline. */
#ifndef ANVIL_TRANSPORT_FABRIC_LIBRARY_H
#define ANVIL_TRANSPORT_FABRIC_LIBRARY_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>

struct anvil_libfabric {
	__typeof__(fi_version) *version;
	__typeof__(fi_getinfo) *getinfo;
	__typeof__(fi_dupinfo) *dupinfo;
	__typeof__(fi_freeinfo) *freeinfo;
	__typeof__(fi_fabric) *fabric;
	__typeof__(fi_strerror) *strerror;
	bool may_cache; /* registrations */
};

/* Logs a failure. The library stays loaded, as its providers cannot all be unloaded safely. */
int anvil_libfabric_load(int rank, struct anvil_libfabric *out);

#endif
