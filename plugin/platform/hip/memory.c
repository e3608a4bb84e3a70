/* Allocations, and who can reach a range. */
#include <string.h>

#include "plugin/platform/hip/hip.h"
#include "plugin/util/system.h"

static int alloc_on_device(struct anvil_hip_device *hip, size_t size, unsigned flags, void **out)
{
	void *address;
	int err = ANVIL_HIP(hipExtMallocWithFlags, &address, size, flags);
	if (err)
		return err;
	err = ANVIL_HIP(hipMemsetAsync, address, 0, size, hip->copy_stream);
	if (err || (err = anvil_hip_stream_wait_for(hip->copy_stream, hip->base.settings.timeout)))
		anvil_hip.hipFree(address);
	else
		*out = address;
	return err;
}

int anvil_hip_alloc(struct anvil_device *device, size_t size, enum anvil_memory_kind kind, void **out)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	void *address;
	int err;
	if (kind == ANVIL_MEMORY_HOST) {
		err = ANVIL_HIP(hipHostMalloc, &address, size,
				ANVIL_HIP_HOST_PORTABLE | ANVIL_HIP_HOST_MAPPED | ANVIL_HIP_HOST_COHERENT);
		if (!err)
			memset(address, 0, size);
	} else {
		err = alloc_on_device(
			anvil_hip_device_of(device), size,
			kind == ANVIL_MEMORY_SIGNALS ? ANVIL_HIP_MALLOC_UNCACHED : ANVIL_HIP_MALLOC_DEFAULT, &address);
	}
	anvil_hip_leave(scope);
	if (err)
		return anvil_fail(err,
				  "GPU %s: cannot allocate %zu bytes of %s memory: %s. Ask for less, or free some.",
				  device->id.text, size, kind == ANVIL_MEMORY_HOST ? "pinned host" : "device",
				  anvil_error_message());
	*out = address;
	return 0;
}

void anvil_hip_free(struct anvil_device *device, void *address, size_t size, enum anvil_memory_kind kind)
{
	(void)size;
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	if (kind == ANVIL_MEMORY_HOST ? ANVIL_HIP(hipHostFree, address) : ANVIL_HIP(hipFree, address))
		anvil_warn("GPU %s: %s", device->id.text, anvil_error_message());
	anvil_hip_leave(scope);
}

static struct anvil_hip_pointer_attributes attributes_of(const void *address)
{
	struct anvil_hip_pointer_attributes attributes;
	if (ANVIL_HIP(hipPointerGetAttributes, &attributes, address))
		attributes = (struct anvil_hip_pointer_attributes){.type = ANVIL_HIP_MEMORY_UNREGISTERED};
	return attributes;
}

bool anvil_hip_on_device(const void *address)
{
	return attributes_of(address).type == ANVIL_HIP_MEMORY_DEVICE;
}

/* Whether allocations of this GPU follow each other without a gap through the whole range. */
static bool covered(int ordinal, const char *address, size_t size)
{
	for (size_t done = 0; done < size;) {
		struct anvil_hip_pointer_attributes attributes = attributes_of(address + done);
		char *base;
		size_t length;
		if (attributes.type != ANVIL_HIP_MEMORY_DEVICE || attributes.device != ordinal ||
		    ANVIL_HIP(hipMemGetAddressRange, (void **)&base, &length, (void *)(address + done)))
			return false;
		done = (size_t)(base + length - address);
	}
	return true;
}

/* hipHostRegister() may give the GPU another address than the CPU's. */
static bool pinned_in_place(const char *address)
{
	struct anvil_hip_pointer_attributes attributes = attributes_of(address);
	return attributes.type == ANVIL_HIP_MEMORY_HOST && attributes.device_pointer == address;
}

static bool pinned(const char *address, size_t size)
{
	char *base;
	size_t length;
	return pinned_in_place(address) &&
	       !ANVIL_HIP(hipMemGetAddressRange, (void **)&base, &length, (void *)address) &&
	       size <= length - (size_t)(address - base);
}

void anvil_hip_reach(struct anvil_device *device, const void *address, size_t size, struct anvil_reach *out)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	if (anvil_hip_on_device(address)) {
		*out = (struct anvil_reach){.engine = covered(device->ordinal, address, size)};
	} else {
		bool mapped = anvil_host_range_mapped(address, size);
		*out = (struct anvil_reach){.cpu = mapped, .engine = mapped && pinned(address, size)};
	}
	anvil_hip_leave(scope);
}
