/* Allocations, and who can reach a range. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/platform/hip/hip.h"
#include "plugin/util/system.h"

struct anvil_hip_stamped {
	void *address;
	struct anvil_hip_stamp stamp;
	struct anvil_hip_stamped *next;
};

/* A gfx950 caches host memory that is merely coherent, and may keep a descriptor there until the kernel ends. */
int anvil_hip_alloc_pinned(size_t size, void **out)
{
	/* Uncached implies coherent, and HIP refuses the two flags together. */
	unsigned kind =
		anvil_hip.version >= ANVIL_HIP_VERSION(7, 0) ? ANVIL_HIP_HOST_UNCACHED : ANVIL_HIP_HOST_COHERENT;
	int err = ANVIL_HIP(hipHostMalloc, out, size, ANVIL_HIP_HOST_PORTABLE | ANVIL_HIP_HOST_MAPPED | kind);
	if (err)
		*out = NULL;
	else
		memset(*out, 0, size);
	return err;
}

static int add_stamp(struct anvil_hip_device *hip, char *address, size_t offset)
{
	struct anvil_hip_stamped *stamped = malloc(sizeof(*stamped));
	if (!stamped)
		return anvil_fail_quietly(-ENOMEM, "no host memory to list it");
	*stamped = (struct anvil_hip_stamped){
		address, {offset, (anvil_now() << 24 | (uint64_t)getpid()) ^ (uint64_t)address}, NULL};
	int err = anvil_hip_transfer(hip, address + offset, &stamped->stamp.value, sizeof(stamped->stamp.value));
	if (err) {
		free(stamped);
		return err;
	}
	pthread_mutex_lock(&hip->lock);
	stamped->next = hip->stamped;
	hip->stamped = stamped;
	pthread_mutex_unlock(&hip->lock);
	return 0;
}

static struct anvil_hip_stamped *find_stamped(const struct anvil_hip_device *hip, const void *address)
{
	struct anvil_hip_stamped *stamped = hip->stamped;
	while (stamped && stamped->address != address)
		stamped = stamped->next;
	return stamped;
}

struct anvil_hip_stamp anvil_hip_stamp_of(struct anvil_hip_device *hip, const void *allocation)
{
	pthread_mutex_lock(&hip->lock);
	const struct anvil_hip_stamped *stamped = find_stamped(hip, allocation);
	struct anvil_hip_stamp stamp = stamped ? stamped->stamp : (struct anvil_hip_stamp){0, 0};
	pthread_mutex_unlock(&hip->lock);
	return stamp;
}

static void forget_stamp(struct anvil_hip_device *hip, const void *address)
{
	pthread_mutex_lock(&hip->lock);
	struct anvil_hip_stamped *stamped = find_stamped(hip, address);
	if (stamped)
		ANVIL_UNLINK(hip->stamped, stamped);
	pthread_mutex_unlock(&hip->lock);
	free(stamped);
}

/* HIP promises that a running kernel sees what others write only in memory that is uncached. */
static int alloc_on_device(struct anvil_hip_device *hip, size_t size, enum anvil_memory_kind kind, void **out)
{
	bool shared = kind != ANVIL_MEMORY_TABLES;
	int err = ANVIL_HIP(hipExtMallocWithFlags, out, shared ? size + sizeof(uint64_t) : size,
			    shared ? ANVIL_HIP_MALLOC_UNCACHED : ANVIL_HIP_MALLOC_DEFAULT);
	if (!err && ((err = anvil_hip_zero(hip, *out, size)) || (shared && (err = add_stamp(hip, *out, size)))))
		anvil_freer_add(&hip->freer, *out, kind);
	return err;
}

static int alloc_once(struct anvil_hip_device *hip, size_t size, enum anvil_memory_kind kind, void **out)
{
	return kind == ANVIL_MEMORY_HOST ? anvil_hip_alloc_pinned(size, out) : alloc_on_device(hip, size, kind, out);
}

int anvil_hip_alloc(struct anvil_device *device, size_t size, enum anvil_memory_kind kind, void **out)
{
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	void *address;
	bool freeing = hip->freer.busy;
	int err = alloc_once(hip, size, kind, &address);
	if (err == -ENOMEM && freeing && anvil_freer_wait(&hip->freer, device->settings.timeout))
		err = alloc_once(hip, size, kind, &address);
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
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	forget_stamp(hip, address);
	anvil_freer_add(&hip->freer, address, kind);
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

/* HIP gives no bounds for memory from hipHostRegister(), or straight from ROCr. */
static bool find_allocation(const void *address, char **base, size_t *length)
{
	return !ANVIL_HIP(hipMemGetAddressRange, (void **)base, length, (void *)address) && *base &&
	       *length != SIZE_MAX;
}

/* Its allocations must follow each other without a gap. */
bool anvil_hip_on_this_device(const struct anvil_hip_device *hip, const void *start, size_t size)
{
	const char *address = start;
	for (size_t done = 0; done < size;) {
		struct anvil_hip_pointer_attributes attributes = attributes_of(address + done);
		char *base;
		size_t length;
		if (attributes.type != ANVIL_HIP_MEMORY_DEVICE || attributes.device != hip->base.ordinal ||
		    !find_allocation(address + done, &base, &length))
			return false;
		done = (size_t)(base + length - address);
	}
	return true;
}

static bool covers_stamp(struct anvil_hip_device *hip, const char *address, size_t size)
{
	char *base;
	size_t length;
	if (!find_allocation(address, &base, &length))
		return false;
	struct anvil_hip_stamp stamp = anvil_hip_stamp_of(hip, base);
	return stamp.offset && (size_t)(address - base) + size > stamp.offset;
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
	return pinned_in_place(address) && find_allocation(address, &base, &length) &&
	       size <= length - (size_t)(address - base);
}

void anvil_hip_reach(struct anvil_device *device, const void *address, size_t size, struct anvil_reach *out)
{
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	if (anvil_hip_on_device(address)) {
		*out = (struct anvil_reach){.engine = anvil_hip_on_this_device(hip, address, size) &&
						      !covers_stamp(hip, address, size)};
	} else {
		bool mapped = anvil_host_range_mapped(address, size);
		*out = (struct anvil_reach){.cpu = mapped, .engine = mapped && pinned(address, size)};
	}
	anvil_hip_leave(scope);
}
