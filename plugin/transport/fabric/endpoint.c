#include "plugin/transport/fabric/endpoint.h"

#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "plugin/transport/fabric/provider.h"
#include "plugin/util/log.h"

static const char *provider_name(const struct anvil_endpoint *endpoint)
{
	return endpoint->info->fabric_attr->prov_name;
}

static const char *describe(const struct anvil_endpoint *endpoint, long code)
{
	return endpoint->library.strerror((int)-code);
}

int anvil_endpoint_fail(const struct anvil_endpoint *endpoint, long code, const char *action, int peer)
{
	return anvil_fail_quietly(-EIO,
				  "libfabric's %s provider cannot %s rank %d: %s. See that rank's log, and check the "
				  "network; FI_LOG_LEVEL=warn tells more.",
				  provider_name(endpoint), action, peer, describe(endpoint, code));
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
	if ((*code = fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep, NULL)))
		return "fi_endpoint";
	if ((*code = fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0)) ||
	    (*code = fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV)))
		return "fi_ep_bind";
	if ((*code = fi_enable(endpoint->ep)))
		return "fi_enable";
	if ((*code = fi_getname(&endpoint->ep->fid, card->address, &bytes)))
		return "fi_getname";
	card->bytes = (uint32_t)bytes;
	card->format = endpoint->info->addr_format;
	snprintf(card->provider, sizeof(card->provider), "%s", provider_name(endpoint));
	return NULL;
}

static enum fi_hmem_iface kind_of_device(const struct anvil_transport_config *config)
{
	if (!config->settings->net_direct || !config->platform)
		return FI_HMEM_SYSTEM;
	if (!strcmp(config->platform, "cuda"))
		return FI_HMEM_CUDA;
	return strcmp(config->platform, "hip") ? FI_HMEM_SYSTEM : FI_HMEM_ROCR;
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
	int err = anvil_libfabric_load(rank, &endpoint->library);
	if (!err)
		err = anvil_provider_choose(&endpoint->library, rank, kind != FI_HMEM_SYSTEM, &endpoint->info);
	if (err)
		return err;
	endpoint->device_kind = endpoint->info->caps & FI_HMEM ? kind : FI_HMEM_SYSTEM;
	endpoint->device_ordinal = config->device_ordinal;

	const char *call = open_objects(endpoint, config->nranks, completions, &err);
	if (call)
		return anvil_fail(
			-EIO,
			"rank %d: %s failed in libfabric's %s provider: %s. FI_LOG_LEVEL=warn tells more, and "
			"FI_PROVIDER chooses another.",
			rank, call, provider_name(endpoint), describe(endpoint, err));
	anvil_info("rank %d reaches other hosts with libfabric's %s provider on %s; GPU memory is %s", rank,
		   provider_name(endpoint), endpoint->info->domain_attr->name,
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
	/* If any two differ, every rank finds one that differs from its own. */
	for (int peer = 0; !err && peer < config->nranks; peer++) {
		struct anvil_address_card *card = &endpoint->cards[peer];
		card->provider[sizeof(card->provider) - 1] = '\0';
		card->address[sizeof(card->address) - 1] = 0;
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

void anvil_endpoint_stop(struct anvil_endpoint *endpoint)
{
	CLOSE(endpoint->ep);
}

void anvil_endpoint_close(struct anvil_endpoint *endpoint)
{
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
	return anvil_endpoint_fail(endpoint, inserted < 0 ? inserted : -FI_EINVAL, "use the address of", peer);
}

static int register_span(struct anvil_endpoint *endpoint, struct anvil_span span, uint64_t access, struct fid_mr **out)
{
	const struct iovec range = {span.address, span.bytes};
	struct fi_mr_attr attributes = {.mr_iov = &range, .iov_count = 1, .access = access};
	if (span.on_device) {
		attributes.iface = endpoint->device_kind;
		attributes.device.cuda = endpoint->device_ordinal;
	}
	/* The key is all that keeps a stranger from reading a rendezvous. */
	const size_t key_bytes = endpoint->info->domain_attr->mr_key_size;
	if (getrandom(&attributes.requested_key, key_bytes < sizeof(uint64_t) ? key_bytes : sizeof(uint64_t), 0) < 0)
		return -errno;
	int code = fi_mr_regattr(endpoint->domain, &attributes, 0, out);
	if (code || !anvil_endpoint_needs(endpoint, FI_MR_ENDPOINT))
		return code;
	if ((code = fi_mr_bind(*out, &endpoint->ep->fid, 0)) || (code = fi_mr_enable(*out)))
		CLOSE(*out);
	return code;
}

int anvil_endpoint_register(struct anvil_endpoint *endpoint, struct anvil_span span, uint64_t access,
			    struct fid_mr **out)
{
	int code = register_span(endpoint, span, access, out);
	if (!code)
		return 0;
	if (code == -FI_ENOKEY)
		return anvil_fail_quietly(-EAGAIN, "libfabric's %s provider has no free key.", provider_name(endpoint));
	return anvil_fail_quietly(-EIO, "libfabric's %s provider cannot register %zu bytes: %s. %s",
				  provider_name(endpoint), span.bytes, describe(endpoint, code),
				  span.on_device ? "Set " ANVIL_SETTING_PREFIX "NET_DIRECT=off to stage GPU memory."
						 : "Check the limit on locked memory (ulimit -l).");
}
