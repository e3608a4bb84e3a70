/* Which of libfabric's providers, and which of its cards, a rank uses. */
#ifndef ANVIL_TRANSPORT_FABRIC_PROVIDER_H
#define ANVIL_TRANSPORT_FABRIC_PROVIDER_H

#include <stdbool.h>

#include "plugin/transport/fabric/library.h"

struct anvil_provider_request {
	int rank;
	int local_rank;	    /* spreads ranks over the cards if their GPU is not on the PCI tree */
	const char *gpu;    /* its PCI address, or null */
	bool device_memory; /* FI_HMEM is wanted */
	const char *sysfs;  /* null for /sys */
};

/*
 * An RDMA network if there is one, on the card nearest the GPU that NCCL_IB_HCA allows; otherwise TCP on the interface
 * that NCCL would choose. libfabric's own FI_PROVIDER narrows the choice. *out has FI_HMEM if that is wanted, offered,
 * and the card is on the GPU's socket. Logs a failure. Free *out with freeinfo.
 */
int anvil_provider_choose(const struct anvil_libfabric *library, const struct anvil_provider_request *request,
			  struct fi_info **out);

static inline void anvil_provider_drop_hmem(struct fi_info *info)
{
	info->caps &= ~FI_HMEM;
	info->tx_attr->caps &= ~FI_HMEM;
	info->rx_attr->caps &= ~FI_HMEM;
}

#endif
