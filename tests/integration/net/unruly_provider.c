/*
 * A libfabric to load in place of the real one, which it wraps. It poses as an RDMA provider with all the liberties
 * and demands of one: it starts sends and reads late and in any order, refuses some at first, wants local memory
 * registered, chooses keys, addresses memory virtually, and offers FI_HMEM. Bytes still go over loopback TCP.
 */
#include <dlfcn.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/random.h"
#include "unruly_provider.h"

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define PREFIX "unruly-"
#define MAX_HELD 64

struct held {
	bool is_read;
	void *buffer, *descriptor, *context;
	size_t bytes;
	fi_addr_t peer;
	uint64_t address, key;
};

/* One per fabric, and the context of each of its objects. */
struct wrapper {
	struct fi_ops fid, *real_fid;
	struct fi_ops_fabric fabric, *real_fabric;
	struct fi_ops_domain domain, *real_domain;
	struct fi_ops_mr mr, *real_mr;
	struct fi_ops_cq cq, *real_cq;
	struct fi_ops_msg msg, *real_msg;
	struct fi_ops_rma rma, *real_rma;

	struct fid_ep *ep;
	uint64_t random;
	struct held held[MAX_HELD];
	size_t count;
};

#define WRAP(wrapper, table, pointer, slot, function)                                                            \
	((wrapper)->real_##table = (pointer), (wrapper)->table = *(pointer), (wrapper)->table.slot = (function), \
	 (pointer) = &(wrapper)->table)

_Atomic unsigned unruly_device_registrations;

static ssize_t hold(struct fid_ep *ep, struct held operation)
{
	struct wrapper *wrapper = ep->fid.context;
	if (!operation.descriptor)
		return -FI_EINVAL;
	if (wrapper->count == MAX_HELD || !test_random_below(&wrapper->random, 8))
		return -FI_EAGAIN;
	wrapper->held[wrapper->count++] = operation;
	return 0;
}

static ssize_t hold_send(struct fid_ep *ep, const void *buffer, size_t bytes, void *descriptor, fi_addr_t peer,
			 void *context)
{
	return hold(ep, (struct held){false, (void *)buffer, descriptor, context, bytes, peer, 0, 0});
}

static ssize_t hold_read(struct fid_ep *ep, void *buffer, size_t bytes, void *descriptor, fi_addr_t peer,
			 uint64_t address, uint64_t key, void *context)
{
	return hold(ep, (struct held){true, buffer, descriptor, context, bytes, peer, address, key});
}

static ssize_t release_and_poll(struct fid_cq *cq, void *entries, size_t count)
{
	struct wrapper *wrapper = cq->fid.context;
	while (wrapper->count && test_random_below(&wrapper->random, 2)) {
		struct held *it = &wrapper->held[test_random_below(&wrapper->random, wrapper->count)];
		ssize_t code = it->is_read ? wrapper->real_rma->read(wrapper->ep, it->buffer, it->bytes, NULL, it->peer,
								     it->address, it->key, it->context)
					   : wrapper->real_msg->send(wrapper->ep, it->buffer, it->bytes, NULL, it->peer,
								     it->context);
		if (code != -FI_EAGAIN)
			*it = wrapper->held[--wrapper->count];
	}
	return wrapper->real_cq->read(cq, entries, count);
}

static int register_memory(struct fid *domain, const struct fi_mr_attr *attributes, uint64_t flags, struct fid_mr **out)
{
	struct wrapper *wrapper = domain->context;
	struct fi_mr_attr on_host = *attributes;
	on_host.iface = FI_HMEM_SYSTEM;
	unruly_device_registrations += attributes->iface == FI_HMEM_CUDA && attributes->device.cuda == UNRULY_DEVICE;
	int code = wrapper->real_mr->regattr(domain, &on_host, flags, out);
	if (!code)
		(*out)->mem_desc = *out;
	return code;
}

/* What the real provider offered. */
static struct fi_info *undisguised(const struct fi_info *info)
{
	struct fi_info *copy = fi_dupinfo(info);
	char *name = copy->fabric_attr->prov_name;
	memmove(name, name + strlen(PREFIX), strlen(name) - strlen(PREFIX) + 1);
	copy->caps &= ~FI_HMEM;
	return copy;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out, void *context)
{
	struct wrapper *wrapper = domain->fid.context;
	if (wrapper->ep) /* the real provider is making a connection */
		return wrapper->real_domain->endpoint(domain, info, out, context);
	info = undisguised(info);
	int code = wrapper->real_domain->endpoint(domain, info, out, wrapper);
	fi_freeinfo(info);
	if (code)
		return code;
	wrapper->ep = *out;
	WRAP(wrapper, msg, (*out)->msg, send, hold_send);
	WRAP(wrapper, rma, (*out)->rma, read, hold_read);
	return 0;
}

static int open_cq(struct fid_domain *domain, struct fi_cq_attr *attributes, struct fid_cq **out, void *context)
{
	(void)context;
	struct wrapper *wrapper = domain->fid.context;
	int code = wrapper->real_domain->cq_open(domain, attributes, out, wrapper);
	if (!code)
		WRAP(wrapper, cq, (*out)->ops, read, release_and_poll);
	return code;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out, void *context)
{
	(void)context;
	struct wrapper *wrapper = fabric->fid.context;
	info = undisguised(info);
	int code = wrapper->real_fabric->domain(fabric, info, out, wrapper);
	fi_freeinfo(info);
	if (code)
		return code;
	WRAP(wrapper, mr, (*out)->mr, regattr, register_memory);
	WRAP(wrapper, domain, (*out)->ops, endpoint, open_endpoint);
	wrapper->domain.cq_open = open_cq;
	return 0;
}

static int close_fabric(struct fid *fabric)
{
	struct wrapper *wrapper = fabric->context;
	int code = wrapper->real_fid->close(fabric);
	free(wrapper);
	return code;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	(void)context;
	struct wrapper *wrapper = calloc(1, sizeof(*wrapper));
	struct fi_fabric_attr real = *attr;
	real.prov_name += strlen(PREFIX);
	int code = REAL(fi_fabric)(&real, fabric, wrapper);
	if (code) {
		free(wrapper);
		return code;
	}
	WRAP(wrapper, fabric, (*fabric)->ops, domain, open_domain);
	WRAP(wrapper, fid, (*fabric)->fid.ops, close, close_fabric);
	return 0;
}

static bool is_plain_tcp(const struct fi_info *info)
{
	return !strcmp(info->fabric_attr->prov_name, "net") || !strcmp(info->fabric_attr->prov_name, "tcp");
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
	       struct fi_info **info)
{
	/* A provider also asks this of the library, and gets the real answer. */
	if (!hints || hints->ep_attr->type != FI_EP_RDM)
		return REAL(fi_getinfo)(version, node, service, flags, hints, info);
	if (hints->tx_attr->msg_order || hints->rx_attr->msg_order)
		return -FI_ENODATA;
	struct fi_info on_host = *hints, *all;
	on_host.caps &= ~FI_HMEM;
	int code = REAL(fi_getinfo)(version, "127.0.0.1", service, flags | FI_SOURCE, &on_host, &all);
	if (code)
		return code;
	const struct fi_info *plain = all;
	while (plain && !is_plain_tcp(plain))
		plain = plain->next;
	char *name;
	if (plain && asprintf(&name, PREFIX "%s", plain->fabric_attr->prov_name) > 0) {
		*info = fi_dupinfo(plain);
		free((*info)->fabric_attr->prov_name);
		(*info)->fabric_attr->prov_name = name;
		(*info)->caps |= hints->caps & FI_HMEM;
		(*info)->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	} else {
		code = -FI_ENODATA;
	}
	fi_freeinfo(all);
	return code;
}
