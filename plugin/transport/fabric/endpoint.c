#include "plugin/transport/fabric/endpoint.h"

#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/transport/fabric/memory.h"
#include "plugin/transport/fabric/provider.h"
#include "plugin/util/environment.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

/* FI_OPT_ names that older headers lack. A provider that does not know one says FI_ENOPROTOOPT. */
enum {
	OPT_CUDA_API_PERMITTED = 10,
	OPT_SHARED_MEMORY_PERMITTED = 11,
	OPT_MAX_MSG_SIZE = 12,
	OPT_MAX_RMA_SIZE = 14,
};

/* EFA's two protocols have one provider's name, and cannot talk to each other. */
const char *anvil_endpoint_provider(const struct anvil_endpoint *endpoint)
{
	const struct fi_fabric_attr *fabric = endpoint->info->fabric_attr;
	return fabric->name && !strcmp(fabric->name, "efa-direct") ? fabric->name : fabric->prov_name;
}

static const char *describe(const struct anvil_endpoint *endpoint, long code)
{
	return endpoint->library.strerror((int)-code);
}

int anvil_endpoint_fail(const struct anvil_endpoint *endpoint, long code, const char *detail, const char *action,
			int peer)
{
	return anvil_fail_quietly(
		-EIO,
		"libfabric's %s provider cannot %s rank %d: %s%s%s. See that rank's log, and check the "
		"network; FI_LOG_LEVEL=warn tells more.",
		anvil_endpoint_provider(endpoint), action, peer, describe(endpoint, code), detail ? ", " : "",
		detail ? detail : "");
}

static int create_ep(void *argument)
{
	struct anvil_endpoint *endpoint = argument;
	return fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep, NULL);
}

static int open_ep(struct anvil_endpoint *endpoint)
{
	const char *provider = endpoint->info->fabric_attr->prov_name;
	/* With FI_HMEM, ofi_rxm does no more than pin its buffers, by the GPU's driver on the data path. */
	if (strstr(provider, ";ofi_rxm"))
		anvil_provider_drop_hmem(endpoint->info);
	if (strcmp(provider, "verbs;ofi_rxm") != 0)
		return create_ep(endpoint);
	/*
	 * Up to libfabric 2.6, ofi_rxm posts a buffer to a freed endpoint if a message arrives as its connection
	 * closes. A shared receive queue outlives the connections. But verbs loses the CQ data of writes on one, so the
	 * process's other endpoints must not get it.
	 */
	return anvil_environment_default_during("FI_OFI_RXM_USE_SRX", "1", create_ep, endpoint);
}

static int forbid(struct anvil_endpoint *endpoint, int option)
{
	const bool permitted = false;
	return fi_setopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, option, &permitted, sizeof(permitted));
}

/* A provider that can reach a GPU only by calling its driver says so here. Its shared memory would call it too. */
static void keep_out_of_driver(struct anvil_endpoint *endpoint)
{
	if (endpoint->info->fabric_attr->api_version < FI_VERSION(1, 18))
		return;
	forbid(endpoint, OPT_SHARED_MEMORY_PERMITTED);
	const int code = endpoint->device_kind == FI_HMEM_CUDA ? forbid(endpoint, OPT_CUDA_API_PERMITTED) : 0;
	if (code && code != -FI_ENOPROTOOPT && code != -FI_ENOSYS)
		endpoint->device_kind = FI_HMEM_SYSTEM;
}

/* max_msg_size is only the largest of an endpoint's limits. */
static uint64_t limit_of(struct anvil_endpoint *endpoint, int option)
{
	size_t limit, bytes = sizeof(limit);
	if (fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, option, &limit, &bytes))
		return endpoint->info->ep_attr->max_msg_size;
	return limit;
}

/* Returns the name of the call that failed with *code, or NULL. */
static const char *open_objects(struct anvil_endpoint *endpoint, int nranks, size_t completions, int *code)
{
	struct fi_av_attr av = {.type = endpoint->info->domain_attr->av_type, .count = (size_t)nranks};
	struct fi_cq_attr cq = {.size = completions, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_NONE};
	struct anvil_address_card *card = &endpoint->cards[endpoint->rank];
	size_t bytes = sizeof(card->address);
	if ((*code = endpoint->library.fabric(endpoint->info->fabric_attr, &endpoint->fabric, NULL)))
		return "fi_fabric";
	if ((*code = fi_domain(endpoint->fabric, endpoint->info, &endpoint->domain, NULL)))
		return "fi_domain";
	if ((*code = fi_av_open(endpoint->domain, &av, &endpoint->av, NULL)))
		return "fi_av_open";
	if ((*code = fi_cq_open(endpoint->domain, &cq, &endpoint->cq, NULL)))
		return "fi_cq_open";
	if ((*code = open_ep(endpoint)))
		return "fi_endpoint";
	keep_out_of_driver(endpoint);
	if ((*code = fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0)) ||
	    (*code = fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV)))
		return "fi_ep_bind";
	if ((*code = fi_enable(endpoint->ep)))
		return "fi_enable";
	if ((*code = fi_getname(&endpoint->ep->fid, card->address, &bytes)))
		return "fi_getname";
	card->bytes = (uint32_t)bytes;
	card->max_message = limit_of(endpoint, OPT_MAX_MSG_SIZE);
	card->max_read = limit_of(endpoint, OPT_MAX_RMA_SIZE);
	card->format = endpoint->info->addr_format;
	snprintf(card->provider, sizeof(card->provider), "%s", anvil_endpoint_provider(endpoint));
	return NULL;
}

static enum fi_hmem_iface kind_of_device(const struct anvil_transport_config *config)
{
	if (!config->settings->net_direct || !config->device)
		return FI_HMEM_SYSTEM;
	if (!strcmp(config->device->platform->name, "cuda"))
		return FI_HMEM_CUDA;
	return strcmp(config->device->platform->name, "hip") ? FI_HMEM_SYSTEM : FI_HMEM_ROCR;
}

static int local_rank_of(const struct anvil_transport_config *config)
{
	int local_rank = 0;
	for (int peer = 0; peer < config->rank; peer++)
		local_rank += anvil_bootstrap_same_machine(config->bootstrap, peer);
	return local_rank;
}

int anvil_endpoint_open(struct anvil_endpoint *endpoint, const struct anvil_transport_config *config,
			size_t completions)
{
	const int rank = endpoint->rank = config->rank;
	endpoint->cards = calloc((size_t)config->nranks, sizeof(*endpoint->cards));
	endpoint->addresses = calloc((size_t)config->nranks, sizeof(*endpoint->addresses));
	if (!endpoint->cards || !endpoint->addresses)
		return anvil_fail(-ENOMEM, "rank %d: no host memory for the addresses of its peers.", rank);
	for (int peer = 0; peer < config->nranks; peer++)
		endpoint->addresses[peer] = FI_ADDR_NOTAVAIL;

	const enum fi_hmem_iface kind = kind_of_device(config);
	const struct anvil_provider_request request = {.rank = rank,
						       .local_rank = local_rank_of(config),
						       .gpu = config->device ? config->device->id.text : NULL,
						       .device_memory = kind != FI_HMEM_SYSTEM};
	int err = anvil_libfabric_load(rank, &endpoint->library);
	if (!err)
		err = anvil_provider_choose(&endpoint->library, &request, &endpoint->info);
	if (err)
		return err;
	endpoint->device_kind = endpoint->info->caps & FI_HMEM ? kind : FI_HMEM_SYSTEM;
	endpoint->device = config->device;

	const char *call = open_objects(endpoint, config->nranks, completions, &err);
	if (call)
		return anvil_fail(
			-EIO,
			"rank %d: %s failed in libfabric's %s provider: %s. FI_LOG_LEVEL=warn tells more, and "
			"FI_PROVIDER chooses another.",
			rank, call, anvil_endpoint_provider(endpoint), describe(endpoint, err));
	anvil_info("rank %d reaches other hosts with libfabric's %s provider on %s; GPU memory is %s", rank,
		   anvil_endpoint_provider(endpoint), endpoint->info->domain_attr->name,
		   endpoint->device_kind == FI_HMEM_SYSTEM ? "staged" : "read directly");
	return 0;
}

int anvil_endpoint_introduce(struct anvil_endpoint *endpoint, const struct anvil_transport_config *config, int status)
{
	const char *step = "opening the network";
	if (status)
		return anvil_bootstrap_agree(config->bootstrap, step, status);
	const struct anvil_address_card own = endpoint->cards[config->rank];
	int err = anvil_bootstrap_allgather(config->bootstrap, step, 0, &own, endpoint->cards, sizeof(own));
	endpoint->max_message = endpoint->max_read = SIZE_MAX;
	/* If any two differ, every rank finds one that differs from its own. */
	for (int peer = 0; !err && peer < config->nranks; peer++) {
		struct anvil_address_card *card = &endpoint->cards[peer];
		card->provider[sizeof(card->provider) - 1] = '\0';
		card->address[sizeof(card->address) - 1] = 0;
		endpoint->max_message = ANVIL_MIN(endpoint->max_message, card->max_message);
		endpoint->max_read = ANVIL_MIN(endpoint->max_read, card->max_read);
		if (strcmp(card->provider, own.provider) != 0 || card->format != own.format)
			err = anvil_fail(
				-EPROTO,
				"rank %d uses libfabric's %s provider (address format %u), but rank %d uses %s "
				"(%u). Install the same libfabric, and set the same FI_PROVIDER and "
				"NCCL_SOCKET_FAMILY, on all hosts.",
				config->rank, own.provider, own.format, peer, card->provider, card->format);
	}
	return err;
}

#define CLOSE(object) ((object) ? (void)fi_close(&(object)->fid) : (void)0, (object) = NULL)

void anvil_endpoint_close(struct anvil_endpoint *endpoint)
{
	/* Transfers end before their registrations, unless those are bound to the endpoint and so hold it open. */
	if (endpoint->ep && !anvil_endpoint_needs(endpoint, FI_MR_ENDPOINT))
		CLOSE(endpoint->ep);
	while (!LIST_EMPTY(&endpoint->mrs))
		anvil_mr_close(endpoint, LIST_FIRST(&endpoint->mrs));
	CLOSE(endpoint->ep);
	CLOSE(endpoint->cq);
	CLOSE(endpoint->av);
	CLOSE(endpoint->domain);
	CLOSE(endpoint->fabric);
	if (endpoint->info)
		endpoint->library.freeinfo(endpoint->info);
	free(endpoint->addresses);
	free(endpoint->cards);
}

int anvil_endpoint_resolve(struct anvil_endpoint *endpoint, int peer)
{
	if (endpoint->addresses[peer] != FI_ADDR_NOTAVAIL)
		return 0;
	int inserted =
		fi_av_insert(endpoint->av, endpoint->cards[peer].address, 1, &endpoint->addresses[peer], 0, NULL);
	if (inserted == 1)
		return 0;
	return anvil_endpoint_fail(endpoint, inserted < 0 ? inserted : -FI_EINVAL, NULL, "use the address of", peer);
}
