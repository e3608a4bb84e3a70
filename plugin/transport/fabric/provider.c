#include "plugin/transport/fabric/provider.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/bootstrap/interface.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define API_VERSION FI_VERSION(1, 11)

/* Worst first. */
enum merit {
	ONE_HOST,
	OTHER_SOCKETS,
	LAYERED_TCP, /* some 70 MB a rank, and 20 ms a connection */
	PLAIN_TCP,
	RDMA,
};

/* libfabric 1.17 has plain TCP under the name "net"; from 1.18 on, that is "tcp". */
static enum merit merit_of(const struct fi_info *info)
{
	static const struct {
		const char *prefix;
		enum merit merit;
	} known[] = {{"shm", ONE_HOST},	    {"sm2", ONE_HOST},	   {"udp", OTHER_SOCKETS}, {"sockets", OTHER_SOCKETS},
		     {"tcp;", LAYERED_TCP}, {"net;", LAYERED_TCP}, {"tcp", PLAIN_TCP},	   {"net", PLAIN_TCP}};
	const char *name = info->fabric_attr->prov_name;
	for (size_t i = 0; i < ANVIL_COUNT_OF(known); i++)
		if (!strncmp(name, known[i].prefix, strlen(known[i].prefix)))
			return known[i].merit;
	/* This one also claims Ethernet ports, which it serves with sockets. */
	return !strcmp(name, "psm3") && !getenv("FI_PROVIDER") ? ONE_HOST : RDMA;
}

/* Asks for no order, and accepts every way of registering memory. */
static struct fi_info *make_hints(const struct anvil_libfabric *library)
{
	struct fi_info *hints = library->dupinfo(NULL);
	if (!hints)
		return NULL;
	hints->caps = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_READ | FI_REMOTE_READ | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;
	return hints;
}

/* The first of the best that have at least that merit, or NULL. With an address, it listens there. */
static struct fi_info *find(const struct anvil_libfabric *library, const struct fi_info *hints, const char *address,
			    enum merit least)
{
	struct fi_info *all, *best = NULL;
	if (library->getinfo(API_VERSION, address, NULL, address ? FI_SOURCE : 0, hints, &all))
		return NULL;
	for (struct fi_info *info = all; info; info = info->next)
		if (merit_of(info) >= least && (!best || merit_of(info) > merit_of(best)))
			best = info;
	best = best ? library->dupinfo(best) : NULL;
	library->freeinfo(all);
	return best;
}

static int find_sockets(const struct anvil_libfabric *library, int rank, struct fi_info *hints, struct fi_info **out)
{
	struct anvil_interface interface;
	int err = anvil_interface_choose(&interface);
	if (err)
		return anvil_fail(err, "rank %d: %s", rank, anvil_error_message());
	hints->addr_format = interface.address.any.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	*out = find(library, hints, interface.text, OTHER_SOCKETS);
	if (!*out)
		return anvil_fail(
			-ENODEV,
			"rank %d: libfabric has no provider of reliable messages and reads for %s (%s). Check "
			"FI_PROVIDER and NCCL_SOCKET_IFNAME; FI_LOG_LEVEL=info tells more.",
			rank, interface.name, interface.text);
	return 0;
}

int anvil_provider_choose(const struct anvil_libfabric *library, int rank, bool device_memory, struct fi_info **out)
{
	struct fi_info *hints = make_hints(library), *found = NULL;
	if (!hints)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to open the network.", rank);
	if (device_memory) {
		hints->caps |= FI_HMEM;
		found = find(library, hints, NULL, RDMA);
		hints->caps &= ~FI_HMEM;
	}
	if (!found)
		found = find(library, hints, NULL, RDMA);
	int err = found ? 0 : find_sockets(library, rank, hints, &found);
	library->freeinfo(hints);
	if (!err)
		*out = found;
	return err;
}
