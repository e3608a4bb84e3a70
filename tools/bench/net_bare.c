/* The baseline: one fi_write per put, with CQ data as its signal, on the provider that the plugin chooses. */
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/transport/fabric/provider.h"
#include "tools/bench/net.h"

#define MUST(call) must(side, #call, call)

char bare_provider[64];

struct card {
	uint64_t target, key;
	char address[112];
};

struct bare {
	struct anvil_libfabric library;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_mr *mr;
	fi_addr_t peer;
	struct card card; /* the peer's */
	char *window;
	size_t bytes;
	uint64_t incomplete, signals;
};

static void must(const struct bare *side, const char *call, long code)
{
	if (code < 0)
		errx(EXIT_FAILURE, "%s: %s", call, side->library.strerror((int)-code));
}

static void choose_provider(struct bare *side, int rank)
{
	struct fi_info *hints;
	if (anvil_libfabric_load(rank, &side->library) ||
	    anvil_provider_choose(&side->library, &(struct anvil_provider_request){.rank = rank}, &hints))
		exit(EXIT_FAILURE);
	hints->caps |= FI_WRITE | FI_REMOTE_WRITE;
	hints->tx_attr->caps |= FI_WRITE;
	hints->rx_attr->caps |= FI_REMOTE_WRITE;
	hints->tx_attr->msg_order = FI_ORDER_RMA_WAW; /* so that one signal covers the puts before it */
	hints->mode = hints->tx_attr->mode = hints->rx_attr->mode = 0;
	MUST(side->library.getinfo(hints->fabric_attr->api_version, NULL, NULL, 0, hints, &side->info));
	if (!rank)
		snprintf(bare_provider, sizeof(bare_provider), "%s", side->info->fabric_attr->prov_name);
	if (strcmp(hints->fabric_attr->prov_name, side->info->fabric_attr->prov_name) != 0)
		errx(EXIT_FAILURE, "provider %s has no ordered writes to compare with", hints->fabric_attr->prov_name);
	side->library.freeinfo(hints);
}

static void *bare_open(struct rank *rank, size_t bytes, bool on_gpu)
{
	(void)on_gpu;
	struct bare *side = calloc(1, sizeof(*side));
	if (!side || !(side->window = calloc(2, bytes)))
		errx(EXIT_FAILURE, "out of memory");
	side->bytes = bytes;
	choose_provider(side, rank->index);
	MUST(side->library.fabric(side->info->fabric_attr, &side->fabric, NULL));
	MUST(fi_domain(side->fabric, side->info, &side->domain, NULL));
	MUST(fi_av_open(side->domain, &(struct fi_av_attr){.count = 2}, &side->av, NULL));
	MUST(fi_cq_open(side->domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_DATA}, &side->cq, NULL));
	MUST(fi_endpoint(side->domain, side->info, &side->ep, NULL));
	MUST(fi_ep_bind(side->ep, &side->av->fid, 0));
	MUST(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(side->ep));
	MUST(fi_mr_reg(side->domain, side->window, 2 * bytes, FI_WRITE | FI_REMOTE_WRITE, 0, 1, 0, &side->mr, NULL));

	const bool by_address = side->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
	struct card card = {.target = (by_address ? (uintptr_t)side->window : 0) + bytes, .key = fi_mr_key(side->mr)};
	MUST(fi_getname(&side->ep->fid, card.address, &(size_t){sizeof(card.address)}));
	struct card cards[2];
	rank_gather(rank, &card, cards, sizeof(card));
	side->card = cards[!rank->index];
	MUST(fi_av_insert(side->av, side->card.address, 1, &side->peer, 0, NULL));
	return side;
}

static void bare_close(void *opaque)
{
	struct bare *side = opaque;
	fi_close(&side->ep->fid);
	fi_close(&side->mr->fid);
	fi_close(&side->cq->fid);
	fi_close(&side->av->fid);
	fi_close(&side->domain->fid);
	fi_close(&side->fabric->fid);
	side->library.freeinfo(side->info);
	free(side->window);
	free(side);
}

static void bare_write_source(void *opaque, const void *data, size_t bytes)
{
	memcpy(((struct bare *)opaque)->window, data, bytes);
}

static void bare_read_target(void *opaque, void *data, size_t bytes)
{
	struct bare *side = opaque;
	memcpy(data, side->window + side->bytes, bytes);
}

static uint64_t bare_poll(void *opaque)
{
	struct bare *side = opaque;
	struct fi_cq_data_entry entries[16];
	ssize_t count = fi_cq_read(side->cq, entries, 16);
	if (count != -FI_EAGAIN)
		must(side, "fi_cq_read", count);
	for (ssize_t i = 0; i < count; i++) {
		if (entries[i].flags & FI_REMOTE_WRITE)
			side->signals++;
		else
			side->incomplete--;
	}
	return side->signals;
}

static ssize_t post(struct bare *side, size_t offset, size_t bytes, bool signal)
{
	const char *source = side->window + offset;
	const uint64_t target = side->card.target + offset, key = side->card.key;
	if (signal && bytes <= side->info->tx_attr->inject_size)
		return fi_inject_writedata(side->ep, source, bytes, 0, side->peer, target, key);
	void *descriptor = fi_mr_desc(side->mr);
	ssize_t code = signal ? fi_writedata(side->ep, source, bytes, descriptor, 0, side->peer, target, key, NULL)
			      : fi_write(side->ep, source, bytes, descriptor, side->peer, target, key, NULL);
	side->incomplete += !code;
	return code;
}

static void bare_put(void *opaque, size_t offset, size_t bytes, bool signal, unsigned depth)
{
	struct bare *side = opaque;
	ssize_t code = 0;
	while (side->incomplete >= depth || (code = post(side, offset, bytes, signal)) == -FI_EAGAIN)
		bare_poll(side);
	must(side, "fi_write", code);
}

static bool bare_idle(void *opaque)
{
	return !((struct bare *)opaque)->incomplete;
}

const struct contender bare_contender = {bare_open, bare_close, bare_write_source, bare_read_target,
					 bare_put,  bare_poll,	bare_idle};
