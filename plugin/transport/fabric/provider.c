#include "plugin/transport/fabric/provider.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/bootstrap/interface.h"
#include "plugin/transport/fabric/pci.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define MAX_CARDS 64

/* Worst first. */
enum merit {
	UNUSABLE,
	OVER_DATAGRAMS, /* ofi_rxd, which its manual calls unfinished */
	OTHER_SOCKETS,
	LAYERED_TCP, /* some 70 MB a rank, and 20 ms a connection */
	PLAIN_TCP,
	RDMA,
};

/* Below 1.18, EFA emulates reads on its older cards. Later versions grow structures that our headers may not know. */
static uint32_t api_version(const struct anvil_libfabric *library)
{
	return library->version() >= FI_VERSION(1, 18) ? FI_VERSION(1, 18) : FI_VERSION(1, 11);
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static const char *card_name(const struct fi_info *info)
{
	const struct fi_device_attr *device = info->nic ? info->nic->device_attr : NULL;
	const char *name = device && device->name ? device->name : info->domain_attr->name;
	return name ? name : "";
}

/* verbs also lists a card by a link-local address, and by a GID, which connects only on InfiniBand. */
static bool has_usable_address(const struct fi_info *info)
{
	const union anvil_address *source = info->src_addr;
	if (source && info->addr_format == FI_SOCKADDR_IN6)
		return !IN6_IS_ADDR_LINKLOCAL(&source->v6.sin6_addr);
	const char *network = info->nic && info->nic->link_attr ? info->nic->link_attr->network_type : NULL;
	return info->addr_format != FI_SOCKADDR_IB || (network && !strcmp(network, "InfiniBand"));
}

static bool is_allowed(const struct fi_info *info)
{
	if (info->nic && info->nic->link_attr && info->nic->link_attr->state == FI_LINK_DOWN)
		return false;
	if (!starts_with(info->fabric_attr->prov_name, "verbs"))
		return true;
	const char *names = getenv("NCCL_IB_HCA");
	return has_usable_address(info) && (!names || !*names || anvil_name_matches(card_name(info), names));
}

/* libfabric 1.17 has plain TCP under the name "net"; from 1.18 on, that is "tcp". */
static enum merit merit_of(const struct fi_info *info)
{
	static const struct {
		const char *prefix;
		enum merit merit;
	} known[] = {{"shm", UNUSABLE},	    {"sm2", UNUSABLE},	{"sockets", OTHER_SOCKETS}, {"tcp;", LAYERED_TCP},
		     {"net;", LAYERED_TCP}, {"tcp", PLAIN_TCP}, {"net", PLAIN_TCP}};
	const char *name = info->fabric_attr->prov_name;
	for (size_t i = 0; i < ANVIL_COUNT_OF(known); i++)
		if (starts_with(name, known[i].prefix))
			return known[i].merit;
	/* This one also claims Ethernet ports, which it serves with sockets. */
	if (!is_allowed(info) || (!strcmp(name, "psm3") && !getenv("FI_PROVIDER")))
		return UNUSABLE;
	return strstr(name, ";ofi_rxd") ? OVER_DATAGRAMS : RDMA;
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

/* The first of the best within those merits, or NULL. */
static const struct fi_info *best_of(const struct fi_info *all, enum merit least, enum merit most)
{
	const struct fi_info *best = NULL;
	for (const struct fi_info *info = all; info; info = info->next)
		if (merit_of(info) >= least && merit_of(info) <= most && (!best || merit_of(info) > merit_of(best)))
			best = info;
	return best;
}

/* verbs gives no PCI address before libfabric 2. */
static int closeness_of(const struct fi_info *info, const char *sysfs, const struct anvil_pci_place *gpu)
{
	const struct fi_bus_attr *bus = info->nic ? info->nic->bus_attr : NULL;
	struct anvil_pci_place card;
	if (bus && bus->bus_type == FI_BUS_PCI) {
		char address[32];
		snprintf(address, sizeof(address), "%04x:%02x:%02x.%x", bus->attr.pci.domain_id, bus->attr.pci.bus_id,
			 bus->attr.pci.device_id, bus->attr.pci.function_id);
		anvil_pci_locate(sysfs, address, &card);
	} else {
		anvil_pci_locate_rdma_device(sysfs, card_name(info), &card);
	}
	return anvil_pci_closeness(gpu, &card);
}

static size_t speed_of(const struct fi_info *info)
{
	return info->nic && info->nic->link_attr ? info->nic->link_attr->speed : 0;
}

/* The cards that are nearest a GPU, and fastest among those. A card is listed once for each of its addresses. */
struct nearest {
	const struct fi_info *cards[MAX_CARDS];
	unsigned count;
	int closeness;
};

static void consider(struct nearest *nearest, const struct fi_info *info, int closeness)
{
	if (!nearest->count || closeness > nearest->closeness ||
	    (closeness == nearest->closeness && speed_of(info) > speed_of(nearest->cards[0]))) {
		*nearest = (struct nearest){{info}, 1, closeness};
		return;
	}
	if (closeness < nearest->closeness || speed_of(info) < speed_of(nearest->cards[0]))
		return;
	for (unsigned i = 0; i < nearest->count; i++)
		if (!strcmp(card_name(nearest->cards[i]), card_name(info)))
			return;
	if (nearest->count < MAX_CARDS)
		nearest->cards[nearest->count++] = info;
}

/*
 * Among the cards of `first`'s kind. Ties go by the GPU's place among the host's GPUs, not by its rank, so that ranks
 * of different communicators spread too.
 */
static const struct fi_info *nearest_card(const struct fi_info *first, const struct anvil_provider_request *request,
					  bool *on_other_socket)
{
	const char *sysfs = request->sysfs ? request->sysfs : "/sys";
	struct anvil_pci_place gpu = {.numa_node = -1};
	if (request->gpu)
		anvil_pci_locate(sysfs, request->gpu, &gpu);
	struct nearest nearest = {{first}, 1, closeness_of(first, sysfs, &gpu)};
	for (const struct fi_info *info = first->next; info; info = info->next)
		if (!strcmp(info->fabric_attr->prov_name, first->fabric_attr->prov_name) &&
		    info->addr_format == first->addr_format && is_allowed(info))
			consider(&nearest, info, closeness_of(info, sysfs, &gpu));
	*on_other_socket = nearest.closeness == ANVIL_PCI_OTHER_SOCKET;
	const unsigned turn = *gpu.path ? anvil_pci_index_in_model(sysfs, &gpu) : (unsigned)request->local_rank;
	return nearest.cards[turn % nearest.count];
}

static struct fi_info *find_rdma(const struct anvil_libfabric *library, const struct anvil_provider_request *request,
				 const struct fi_info *hints, bool *only_datagrams)
{
	struct fi_info *all, *found = NULL;
	if (library->getinfo(api_version(library), NULL, NULL, 0, hints, &all))
		return NULL;
	const struct fi_info *first = best_of(all, RDMA, RDMA);
	bool on_other_socket = false;
	if (first)
		found = library->dupinfo(nearest_card(first, request, &on_other_socket));
	/* A card's reads of a GPU are slow across sockets, where they work at all. */
	if (found && on_other_socket)
		anvil_provider_drop_hmem(found);
	for (const struct fi_info *info = all; !first && info; info = info->next)
		*only_datagrams |=
			merit_of(info) == OVER_DATAGRAMS && starts_with(info->fabric_attr->prov_name, "verbs");
	library->freeinfo(all);
	return found;
}

static int find_sockets(const struct anvil_libfabric *library, int rank, struct fi_info *hints, struct fi_info **out)
{
	struct anvil_interface interface;
	int err = anvil_interface_choose(&interface);
	if (err)
		return anvil_fail(err, "rank %d: %s", rank, anvil_error_message());
	hints->addr_format = interface.address.any.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	struct fi_info *all;
	if (!library->getinfo(api_version(library), interface.text, NULL, FI_SOURCE, hints, &all)) {
		/* verbs answers for any address, if only with an entry that does not open. */
		const struct fi_info *best = best_of(all, OVER_DATAGRAMS, PLAIN_TCP);
		*out = best ? library->dupinfo(best) : NULL;
		library->freeinfo(all);
	}
	if (!*out)
		return anvil_fail(
			-ENODEV,
			"rank %d: libfabric has no provider of reliable messages and reads for %s (%s). Check "
			"FI_PROVIDER and NCCL_SOCKET_IFNAME; FI_LOG_LEVEL=info tells more.",
			rank, interface.name, interface.text);
	return 0;
}

int anvil_provider_choose(const struct anvil_libfabric *library, const struct anvil_provider_request *request,
			  struct fi_info **out)
{
	struct fi_info *hints = make_hints(library), *found = NULL;
	if (!hints)
		return anvil_fail(-ENOMEM, "rank %d: no host memory to open the network.", request->rank);
	bool only_datagrams = false;
	if (request->device_memory) {
		hints->caps |= FI_HMEM;
		found = find_rdma(library, request, hints, &only_datagrams);
		hints->caps &= ~FI_HMEM;
	}
	if (!found)
		found = find_rdma(library, request, hints, &only_datagrams);
	if (!found && only_datagrams && !request->local_rank)
		anvil_warn(
			"rank %d: libfabric offers only datagrams on this host's RDMA cards, so they are not used. Give "
			"them IP addresses that this process can see.",
			request->rank);
	int err = found ? 0 : find_sockets(library, request->rank, hints, &found);
	library->freeinfo(hints);
	if (!err)
		*out = found;
	return err;
}
