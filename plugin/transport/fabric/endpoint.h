/* A rank's libfabric objects, and the addresses of its peers. A provider connects to a peer at its first use. */
#ifndef ANVIL_TRANSPORT_FABRIC_ENDPOINT_H
#define ANVIL_TRANSPORT_FABRIC_ENDPOINT_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <sys/queue.h>

#include "plugin/transport/fabric/library.h"
#include "plugin/transport/transport.h"

struct anvil_address_card {
	char provider[32];
	uint32_t format, bytes;
	uint64_t max_message, max_read;
	unsigned char address[88];
};

struct anvil_endpoint {
	int rank;
	struct anvil_libfabric library;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	LIST_HEAD(, anvil_mr) mrs;

	struct anvil_device *device;
	enum fi_hmem_iface device_kind; /* FI_HMEM_SYSTEM unless the provider reaches this rank's GPU */
	size_t max_message, max_read;	/* the least of all ranks, once they are introduced */

	struct anvil_address_card *cards; /* [nranks] */
	fi_addr_t *addresses;		  /* [nranks]; FI_ADDR_NOTAVAIL before the first use */
};

/* Local; logs a failure. Start from zeros, and close it whatever this returns. */
int anvil_endpoint_open(struct anvil_endpoint *endpoint, const struct anvil_transport_config *config,
			size_t completions);
/* Collective: fails on all ranks if `status` is an error on one. */
int anvil_endpoint_introduce(struct anvil_endpoint *endpoint, const struct anvil_transport_config *config, int status);
/* Also ends its transfers and its registrations. */
void anvil_endpoint_close(struct anvil_endpoint *endpoint);

/* Fails quietly. */
int anvil_endpoint_resolve(struct anvil_endpoint *endpoint, int peer);

const char *anvil_endpoint_provider(const struct anvil_endpoint *endpoint);

static inline bool anvil_endpoint_needs(const struct anvil_endpoint *endpoint, int mr_mode)
{
	return endpoint->info->domain_attr->mr_mode & mr_mode;
}

/*
 * `code` is a negative error of libfabric's, and `detail` the provider's own words or null. Notes it quietly, and
 * returns an errno other than -EAGAIN.
 */
int anvil_endpoint_fail(const struct anvil_endpoint *endpoint, long code, const char *detail, const char *action,
			int peer);

#endif
