/*
 * A libfabric to load in place of the real one, which it wraps. It poses as an RDMA provider with all the liberties
 * and demands of one: it starts sends and reads late and in any order, refuses some at first, wants local memory
 * registered, chooses keys, addresses memory virtually, and offers FI_HMEM. Bytes still go over loopback TCP.
 * A test can give it the habits of real providers too: see unruly_provider.h.
 */
#include <rdma/fi_cm.h>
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
#define REAL_API FI_VERSION(1, 11)
#define MAX_HELD 64
#define MAX_DELAYED 256
#define MAX_CACHED 16
#define OFI_MR_NOCACHE (1ULL << 60)

/* The FI_OPT_ names of later headers. */
enum {
	OPT_CUDA_API_PERMITTED = 10,
	OPT_MAX_MSG_SIZE = 12,
	OPT_MAX_RMA_SIZE = 14,
};

/* The descriptor, and the context, of a registration. */
struct region {
	struct fi_ops fid, *real_fid;
	struct wrapper *wrapper;
	char *start, *end;
	uint64_t key;
	bool on_device, bound, enabled;
	char *old_pages; /* where reads land if the registration is stale; or null */
};

struct held {
	bool is_read;
	char *buffer;
	struct region *region;
	void *context;
	size_t bytes;
	fi_addr_t peer;
	uint64_t address, key;
};

/* Bytes on their way from the card to a GPU. */
struct delayed {
	struct held read;
	char *bytes;
	bool complete;
};

/* One per fabric, and the context of each of its objects. */
struct wrapper {
	struct fi_ops fid, *real_fid, ep_fid, *real_ep_fid;
	struct fi_ops_ep options, *real_options;
	struct fi_ops_av av, *real_av;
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
	struct delayed delayed[MAX_DELAYED];
	size_t n_delayed;
	struct iovec cached[MAX_CACHED];
	size_t n_cached;
	struct fi_cq_err_entry failure;
	fi_addr_t self;
	unsigned bound;
};

#define WRAP(wrapper, table, pointer, slot, function)                                                            \
	((wrapper)->real_##table = (pointer), (wrapper)->table = *(pointer), (wrapper)->table.slot = (function), \
	 (pointer) = &(wrapper)->table)

struct unruly unruly;

static ssize_t hold(struct fid_ep *ep, struct held operation)
{
	struct wrapper *wrapper = ep->fid.context;
	const struct region *region = operation.region;
	if (!region || !region->enabled || operation.buffer < region->start ||
	    operation.buffer + operation.bytes > region->end)
		return -FI_EINVAL;
	if (wrapper->count == MAX_HELD || !test_random_below(&wrapper->random, 8))
		return -FI_EAGAIN;
	wrapper->held[wrapper->count++] = operation;
	return 0;
}

static ssize_t hold_send(struct fid_ep *ep, const void *buffer, size_t bytes, void *descriptor, fi_addr_t peer,
			 void *context)
{
	return hold(ep, (struct held){false, (char *)buffer, descriptor, context, bytes, peer, 0, 0});
}

static ssize_t hold_read(struct fid_ep *ep, void *buffer, size_t bytes, void *descriptor, fi_addr_t peer,
			 uint64_t address, uint64_t key, void *context)
{
	return hold(ep, (struct held){true, buffer, descriptor, context, bytes, peer, address, key});
}

static int error_of(const struct held *it)
{
	const size_t limit = it->is_read ? unruly.habits.max_read : unruly.habits.max_message;
	if (limit && it->bytes > limit)
		return FI_EMSGSIZE;
	return it->is_read ? unruly.habits.read_error : unruly.habits.send_error;
}

static void flush_writes(struct wrapper *wrapper)
{
	for (size_t i = wrapper->n_delayed; i--;) {
		struct delayed *delayed = &wrapper->delayed[i];
		if (!delayed->complete)
			continue;
		memcpy(delayed->read.buffer, delayed->bytes, delayed->read.bytes);
		free(delayed->bytes);
		*delayed = wrapper->delayed[--wrapper->n_delayed];
	}
	unruly.flushes++;
}

static ssize_t start_read(struct wrapper *wrapper, const struct held *it)
{
	const bool delays = unruly.habits.delays_gpu_writes && it->region->on_device;
	char *to = delays ? malloc(it->bytes) : it->region->old_pages ? it->region->old_pages : it->buffer;
	ssize_t code =
		wrapper->real_rma->read(wrapper->ep, to, it->bytes, NULL, it->peer, it->address, it->key, it->context);
	if (delays && code)
		free(to);
	else if (delays)
		wrapper->delayed[wrapper->n_delayed++] = (struct delayed){*it, to, false};
	else if (!code && it->peer == wrapper->self)
		flush_writes(wrapper);
	return code;
}

static ssize_t start(struct wrapper *wrapper, const struct held *it)
{
	if (error_of(it)) {
		wrapper->failure =
			(struct fi_cq_err_entry){.op_context = it->context, .err = error_of(it), .prov_errno = 1};
		return 0;
	}
	if (it->is_read)
		return start_read(wrapper, it);
	return wrapper->real_msg->send(wrapper->ep, it->buffer, it->bytes, NULL, it->peer, it->context);
}

static ssize_t release_and_poll(struct fid_cq *cq, void *entries, size_t count)
{
	struct wrapper *wrapper = cq->fid.context;
	while (wrapper->count && !wrapper->failure.err && test_random_below(&wrapper->random, 2)) {
		struct held *it = &wrapper->held[test_random_below(&wrapper->random, wrapper->count)];
		if (start(wrapper, it) != -FI_EAGAIN)
			*it = wrapper->held[--wrapper->count];
	}
	if (wrapper->failure.err)
		return -FI_EAVAIL;
	const ssize_t completed = wrapper->real_cq->read(cq, entries, count);
	for (ssize_t i = 0; i < completed; i++)
		for (size_t j = 0; j < wrapper->n_delayed; j++)
			wrapper->delayed[j].complete |=
				wrapper->delayed[j].read.context == ((struct fi_cq_msg_entry *)entries)[i].op_context;
	return completed;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *out, uint64_t flags)
{
	struct wrapper *wrapper = cq->fid.context;
	if (!wrapper->failure.err)
		return wrapper->real_cq->readerr(cq, out, flags);
	*out = wrapper->failure;
	wrapper->failure.err = 0;
	return 1;
}

static const char *explain(struct fid_cq *cq, int code, const void *data, char *buffer, size_t bytes)
{
	(void)cq, (void)code, (void)data;
	snprintf(buffer, bytes, "the card's own words");
	return buffer;
}

static int bind_region(struct fid *fid, struct fid *ep, uint64_t flags)
{
	struct region *region = fid->context;
	if (flags || ep != &region->wrapper->ep->fid)
		return -FI_EINVAL;
	region->bound = true;
	region->wrapper->bound++;
	return 0;
}

static int enable_region(struct fid *fid, int command, void *argument)
{
	(void)argument;
	struct region *region = fid->context;
	if (command != FI_ENABLE || !region->bound)
		return -FI_EINVAL;
	region->enabled = true;
	((struct fid_mr *)fid)->key = region->key;
	return 0;
}

static int close_region(struct fid *fid)
{
	struct region *region = fid->context;
	region->wrapper->bound -= region->bound;
	unruly.open_registrations--;
	int code = region->real_fid->close(fid);
	free(region->old_pages);
	free(region);
	return code;
}

static bool is_verbs(void)
{
	return unruly.habits.caches_as && !strcmp(unruly.habits.caches_as, "verbs");
}

/* Lists the range if it is new. cxi ignores the flag. */
static bool hits_cache(struct wrapper *wrapper, const struct iovec *range, uint64_t flags)
{
	if (!unruly.habits.caches_as || (is_verbs() && flags & OFI_MR_NOCACHE))
		return false;
	for (size_t i = 0; i < wrapper->n_cached; i++)
		if (wrapper->cached[i].iov_base == range->iov_base && wrapper->cached[i].iov_len >= range->iov_len)
			return true;
	if (wrapper->n_cached < MAX_CACHED)
		wrapper->cached[wrapper->n_cached++] = *range;
	return false;
}

static int refusal_of(const struct fi_mr_attr *attributes, uint64_t flags)
{
	const struct unruly_habits *habits = &unruly.habits;
	/* As efa does from libfabric 2.5 on. */
	if (flags && !habits->caches_as)
		return -FI_EBADFLAGS;
	if (attributes->iface == FI_HMEM_SYSTEM)
		return habits->max_locked && attributes->mr_iov->iov_len > habits->max_locked ? -FI_ENOMEM : 0;
	if (habits->needs_dmabuf && flags & OFI_MR_NOCACHE)
		return -EFAULT;
	if (habits->lacks_cuda)
		return -FI_ENOSYS;
	return habits->has_context && !habits->has_context() ? -FI_EIO : 0;
}

static int register_memory(struct fid *domain, const struct fi_mr_attr *attributes, uint64_t flags, struct fid_mr **out)
{
	struct wrapper *wrapper = domain->context;
	struct fi_mr_attr on_host = *attributes;
	on_host.iface = FI_HMEM_SYSTEM;
	int code = refusal_of(attributes, flags);
	if (code || (code = wrapper->real_mr->regattr(domain, &on_host, 0, out)))
		return code;
	struct region *region = malloc(sizeof(*region));
	*region = (struct region){.wrapper = wrapper,
				  .start = attributes->mr_iov->iov_base,
				  .end = (char *)attributes->mr_iov->iov_base + attributes->mr_iov->iov_len,
				  .key = (*out)->key,
				  .on_device = attributes->iface != FI_HMEM_SYSTEM,
				  .enabled = !unruly.habits.binds_memory};
	if (hits_cache(wrapper, attributes->mr_iov, flags) && unruly.habits.misses_remaps)
		region->old_pages = malloc(attributes->mr_iov->iov_len);
	WRAP(region, fid, (*out)->fid.ops, close, close_region);
	region->fid.bind = bind_region;
	region->fid.control = enable_region;
	(*out)->mem_desc = (*out)->fid.context = region;
	if (!region->enabled)
		(*out)->key = FI_KEY_NOTAVAIL;
	unruly.registrations++;
	unruly.open_registrations++;
	if (region->on_device) {
		unruly.device_registrations++;
		unruly.last_device = attributes->device.cuda;
	}
	return 0;
}

static int get_option(struct fid *ep, int level, int name, void *value, size_t *bytes)
{
	(void)ep, (void)level;
	const size_t limit = name == OPT_MAX_MSG_SIZE	? unruly.habits.max_message
			     : name == OPT_MAX_RMA_SIZE ? unruly.habits.max_read
							: 0;
	if (!limit)
		return -FI_ENOPROTOOPT;
	*(size_t *)value = limit;
	*bytes = sizeof(limit);
	return 0;
}

static int set_option(struct fid *ep, int level, int name, const void *value, size_t bytes)
{
	(void)ep, (void)level, (void)value, (void)bytes;
	if (name != OPT_CUDA_API_PERMITTED)
		return -FI_ENOPROTOOPT;
	return unruly.habits.needs_driver ? -FI_EOPNOTSUPP : 0;
}

static int close_endpoint(struct fid *ep)
{
	struct wrapper *wrapper = ep->context;
	if (wrapper->bound)
		return -FI_EBUSY;
	unruly.open_endpoints--;
	return wrapper->real_ep_fid->close(ep);
}

static int insert_address(struct fid_av *av, const void *address, size_t count, fi_addr_t *out, uint64_t flags,
			  void *context)
{
	struct wrapper *wrapper = av->fid.context;
	int inserted = wrapper->real_av->insert(av, address, count, out, flags, context);
	char own[128];
	size_t bytes = sizeof(own);
	if (!fi_getname(&wrapper->ep->fid, own, &bytes) && !memcmp(own, address, bytes))
		wrapper->self = *out;
	return inserted;
}

static int open_av(struct fid_domain *domain, struct fi_av_attr *attributes, struct fid_av **out, void *context)
{
	(void)context;
	struct wrapper *wrapper = domain->fid.context;
	int code = wrapper->real_domain->av_open(domain, attributes, out, wrapper);
	if (code)
		return code;
	(*out)->fid.context = wrapper;
	WRAP(wrapper, av, (*out)->ops, insert, insert_address);
	return 0;
}

static char *real_name(char *name)
{
	return strstr(name, PREFIX) + strlen(PREFIX);
}

/* What the real provider offered. */
static struct fi_info *undisguised(const struct fi_info *info)
{
	struct fi_info *copy = fi_dupinfo(info);
	char *name = copy->fabric_attr->prov_name;
	memmove(name, real_name(name), strlen(real_name(name)) + 1);
	copy->caps &= ~FI_HMEM;
	copy->domain_attr->mr_mode &= ~FI_MR_ENDPOINT;
	copy->fabric_attr->api_version = REAL_API;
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
	unruly.open_endpoints++;
	WRAP(wrapper, ep_fid, (*out)->fid.ops, close, close_endpoint);
	WRAP(wrapper, options, (*out)->ops, getopt, get_option);
	wrapper->options.setopt = set_option;
	WRAP(wrapper, msg, (*out)->msg, send, hold_send);
	WRAP(wrapper, rma, (*out)->rma, read, hold_read);
	return 0;
}

static int open_cq(struct fid_domain *domain, struct fi_cq_attr *attributes, struct fid_cq **out, void *context)
{
	(void)context;
	struct wrapper *wrapper = domain->fid.context;
	int code = wrapper->real_domain->cq_open(domain, attributes, out, wrapper);
	if (code)
		return code;
	WRAP(wrapper, cq, (*out)->ops, read, release_and_poll);
	wrapper->cq.readerr = read_error;
	wrapper->cq.strerror = explain;
	return 0;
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
	wrapper->domain.av_open = open_av;
	return 0;
}

static int close_fabric(struct fid *fabric)
{
	struct wrapper *wrapper = fabric->context;
	int code = wrapper->real_fid->close(fabric);
	while (wrapper->n_delayed)
		free(wrapper->delayed[--wrapper->n_delayed].bytes);
	free(wrapper);
	return code;
}

uint32_t fi_version(void)
{
	return FI_VERSION(1, 22);
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	(void)context;
	struct wrapper *wrapper = calloc(1, sizeof(*wrapper));
	struct fi_fabric_attr real = *attr;
	real.prov_name = real_name(real.prov_name);
	real.api_version = REAL_API;
	wrapper->self = FI_ADDR_NOTAVAIL;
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
	int code = REAL(fi_getinfo)(REAL_API, "127.0.0.1", service, flags | FI_SOURCE, &on_host, &all);
	if (code)
		return code;
	const struct fi_info *plain = all;
	while (plain && !is_plain_tcp(plain))
		plain = plain->next;
	char *name;
	const char *model = unruly.habits.caches_as ? unruly.habits.caches_as : "";
	if (plain && asprintf(&name, "%s" PREFIX "%s", model, plain->fabric_attr->prov_name) > 0) {
		*info = fi_dupinfo(plain);
		free((*info)->fabric_attr->prov_name);
		(*info)->fabric_attr->prov_name = name;
		(*info)->caps |= hints->caps & FI_HMEM;
		(*info)->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
						(unruly.habits.binds_memory ? FI_MR_ENDPOINT : 0);
		(*info)->fabric_attr->api_version = version;
	} else {
		code = -FI_ENODATA;
	}
	fi_freeinfo(all);
	return code;
}
