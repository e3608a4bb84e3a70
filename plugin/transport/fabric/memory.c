#include "plugin/transport/fabric/memory.h"

#include <stdlib.h>
#include <sys/random.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

/* Keys that we choose may collide, where they are short. */
#define KEY_ATTEMPTS 8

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

static int register_range(struct anvil_endpoint *endpoint, struct fi_mr_attr *attributes, struct fid_mr **out)
{
	/* The key is all that keeps a stranger from reading the memory. */
	const size_t key_bytes = ANVIL_MIN(endpoint->info->domain_attr->mr_key_size, sizeof(uint64_t));
	int code = -FI_ENOKEY;
	for (int attempt = 0; attempt < KEY_ATTEMPTS && code == -FI_ENOKEY; attempt++) {
		if (getrandom(&attributes->requested_key, key_bytes, 0) < 0)
			return -FI_EIO;
		code = fi_mr_regattr(endpoint->domain, attributes, 0, out);
	}
	if (code || !anvil_endpoint_needs(endpoint, FI_MR_ENDPOINT))
		return code;
	if ((code = fi_mr_bind(*out, &endpoint->ep->fid, 0)) || (code = fi_mr_enable(*out)))
		fi_close(&(*out)->fid);
	return code;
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
	const int code = register_range(endpoint, &attributes, &mr->fid);
	leave(endpoint, on_device, entered);
	if (code) {
		free(mr);
		return anvil_fail_quietly(
			-EIO, "libfabric's %s provider cannot register %zu bytes of %s memory: %s. %s",
			anvil_endpoint_provider(endpoint), bytes, on_device ? "GPU" : "host",
			endpoint->library.strerror(-code),
			on_device ? "That takes a libfabric built for this GPU, and dma-buf or a peer-memory module."
				  : "Check the limit on locked memory (ulimit -l).");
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
