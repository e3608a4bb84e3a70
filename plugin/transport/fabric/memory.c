#include "plugin/transport/fabric/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

/* Keys that we choose may collide, where they are short. */
#define KEY_ATTEMPTS 8
/* From libfabric's own ofi_util.h, 1.11 to 2.6. Only verbs gets it, as the bit means other things to other providers.
 */
#define OFI_MR_NOCACHE (1ULL << 60)

/* libfabric calls the GPU's driver, and manages no context. */
static int enter(const struct anvil_endpoint *endpoint, bool on_device)
{
	struct anvil_device *device = endpoint->device;
	return on_device && device->platform->enter ? device->platform->enter(device) : 0;
}

static void leave(const struct anvil_endpoint *endpoint, bool on_device, int entered)
{
	if (on_device && endpoint->device->platform->leave)
		endpoint->device->platform->leave(entered);
}

static int register_range(struct anvil_endpoint *endpoint, struct fi_mr_attr *attributes, uint64_t flags,
			  struct fid_mr **out)
{
	/* The key is all that keeps a stranger from reading the memory. */
	const size_t key_bytes = ANVIL_MIN(endpoint->info->domain_attr->mr_key_size, sizeof(uint64_t));
	int code = -FI_ENOKEY;
	for (int attempt = 0; attempt < KEY_ATTEMPTS && code == -FI_ENOKEY; attempt++) {
		if (getrandom(&attributes->requested_key, key_bytes, 0) < 0)
			return -FI_EIO;
		code = fi_mr_regattr(endpoint->domain, attributes, flags, out);
	}
	if (code || !anvil_endpoint_needs(endpoint, FI_MR_ENDPOINT))
		return code;
	if ((code = fi_mr_bind(*out, &endpoint->ep->fid, 0)) || (code = fi_mr_enable(*out)))
		fi_close(&(*out)->fid);
	return code;
}

static bool provider_is(const struct anvil_endpoint *endpoint, const char *name)
{
	return !strncmp(anvil_endpoint_provider(endpoint), name, strlen(name));
}

static bool is_pieced(const struct anvil_endpoint *endpoint, const struct iovec *range)
{
	struct anvil_reach reach;
	endpoint->device->platform->reach(endpoint->device, range->iov_base, range->iov_len, &reach);
	return reach.pieced;
}

/*
 * A cache may answer with the pages that an address had before. verbs can be told to pass its cache by, but then takes
 * a GPU's memory only through a peer-memory module. cxi cannot, and efa has no cache for us. That of a GPU checks only
 * the allocation at the start of a range, so a range of several must stay out of it: *kept_out says so.
 */
static int register_fresh(struct anvil_endpoint *endpoint, struct fi_mr_attr *attributes, struct fid_mr **out,
			  bool *kept_out)
{
	const bool on_device = attributes->iface != FI_HMEM_SYSTEM, verbs = provider_is(endpoint, "verbs");
	if (verbs) {
		const int code = register_range(endpoint, attributes, OFI_MR_NOCACHE, out);
		if (!code || !on_device)
			return code;
	}
	*kept_out = on_device && endpoint->library.may_cache && (verbs || provider_is(endpoint, "cxi")) &&
		    is_pieced(endpoint, attributes->mr_iov);
	return *kept_out ? -FI_EOPNOTSUPP : register_range(endpoint, attributes, 0, out);
}

static const char *remedy(bool on_device, bool kept_out)
{
	if (kept_out)
		return "Its cache is on, and cannot watch several allocations. Set FI_MR_CACHE_MAX_COUNT=0 for the job.";
	return on_device ? "That takes a libfabric built for this GPU, and dma-buf or a peer-memory module."
			 : "Check the limit on locked memory (ulimit -l).";
}

int anvil_mr_open(struct anvil_endpoint *endpoint, void *address, size_t bytes, bool on_device, uint64_t access,
		  struct anvil_mr **out)
{
	if (on_device && endpoint->device_kind == FI_HMEM_SYSTEM)
		return anvil_fail_quietly(-ENOTSUP, "the network does not reach this GPU's memory.");
	struct anvil_mr *mr = calloc(1, sizeof(*mr));
	if (!mr)
		return anvil_fail_quietly(-ENOMEM, "no host memory to list a registration.");
	const struct iovec range = {address, bytes};
	struct fi_mr_attr attributes = {.mr_iov = &range, .iov_count = 1, .access = access};
	if (on_device) {
		attributes.iface = endpoint->device_kind;
		attributes.device.cuda = endpoint->device->ordinal;
	}
	const int entered = enter(endpoint, on_device);
	bool kept_out = false;
	const int code = register_fresh(endpoint, &attributes, &mr->fid, &kept_out);
	leave(endpoint, on_device, entered);
	if (code) {
		free(mr);
		return anvil_fail_quietly(-EIO,
					  "libfabric's %s provider cannot register %zu bytes of %s memory: %s. %s",
					  anvil_endpoint_provider(endpoint), bytes, on_device ? "GPU" : "host",
					  endpoint->library.strerror(-code), remedy(on_device, kept_out));
	}
	mr->descriptor = fi_mr_desc(mr->fid);
	mr->key = fi_mr_key(mr->fid);
	mr->origin = anvil_endpoint_needs(endpoint, FI_MR_VIRT_ADDR) ? 0 : (uintptr_t)address;
	mr->on_device = on_device;
	LIST_INSERT_HEAD(&endpoint->mrs, mr, node);
	*out = mr;
	return 0;
}

void anvil_mr_close(struct anvil_endpoint *endpoint, struct anvil_mr *mr)
{
	const int entered = enter(endpoint, mr->on_device);
	fi_close(&mr->fid->fid);
	leave(endpoint, mr->on_device, entered);
	LIST_REMOVE(mr, node);
	free(mr);
}
