#include "plugin/platform/hip/hip.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/platform/hip/queue.h"
#include "plugin/platform/stream.h"

/* AMD publishes a crossover of 128 to 1024 bytes for MI355X; a lone thread copies only 32 at a time. */
#define DEFAULT_THRESHOLD 256

static int pci_address(int ordinal, struct anvil_device_id *out)
{
	*out = (struct anvil_device_id){0};
	int err = ANVIL_HIP(hipDeviceGetPCIBusId, out->text, sizeof(out->text), ordinal);
	for (char *letter = out->text; *letter; letter++)
		*letter = (char)tolower(*letter);
	return err;
}

/* By PCI address: HIP_VISIBLE_DEVICES changes the ordinals, and KFD's numbers stay. */
static int identify(int ordinal, struct anvil_device_id *id, struct anvil_kfd_node *node)
{
	int err = pci_address(ordinal, id);
	if (err || (err = anvil_kfd_node_find(id, node)))
		return err;
	if (node->gfx == ANVIL_GFX90A || node->gfx == ANVIL_GFX942 || node->gfx == ANVIL_GFX950)
		return 0;
	return anvil_fail_quietly(-ENOTSUP, "GPU %s is a %s. Use an MI200, MI300 or MI350 (gfx90a, gfx942, gfx950).",
				  id->text, node->target);
}

static int count_devices(void)
{
	int count = 0;
	anvil_hip.hipGetDeviceCount(&count);
	return count;
}

/* A host with another vendor's GPUs may have an integrated Radeon too. */
static int probe(void)
{
	int err = anvil_hip_load();
	if (err)
		return err;
	struct anvil_device_id id;
	struct anvil_kfd_node node;
	int ordinal = count_devices();
	do
		err = identify(--ordinal, &id, &node);
	while (err && ordinal > 0);
	return err;
}

static int current_device(void)
{
	int ordinal = 0;
	anvil_hip.hipGetDevice(&ordinal);
	return ordinal;
}

static int use_device(int ordinal)
{
	return ANVIL_HIP(hipSetDevice, ordinal);
}

static uint64_t free_memory(void)
{
	size_t available, total;
	return ANVIL_HIP(hipMemGetInfo, &available, &total) ? 0 : available;
}

static int wait_for_device(void)
{
	return anvil_hip_check(anvil_hip.hipDeviceSynchronize(), "hipDeviceSynchronize");
}

/* A queue on the wrong partition would pass its proof, and then fault on the first window. */
static int open_kfd(struct anvil_hip_device *hip, int ordinal)
{
	struct anvil_device_id id;
	for (int other = 0; other < count_devices(); other++)
		if (other != ordinal && !pci_address(other, &id) && !strcmp(id.text, hip->base.id.text))
			return anvil_fail_quietly(-ENOTSUP,
						  "HIP gives GPUs %d and %d one PCI address; set the partition mode to "
						  "SPX, or install a newer ROCm",
						  ordinal, other);
	return anvil_kfd_open(&hip->node, &hip->kfd);
}

static void record(struct anvil_hip_option *option, int err)
{
	option->error = err;
	snprintf(option->reason, sizeof(option->reason), "%s", err ? anvil_error_message() : "");
}

static void describe(struct anvil_hip_device *hip)
{
	const struct anvil_kfd_node *node = &hip->node;
	char driver[64] = "KFD unusable";
	if (!hip->has_kfd.error)
		snprintf(driver, sizeof(driver), "KFD 1.%u, SDMA firmware %u", hip->kfd.minor_version,
			 hip->kfd.sdma_firmware);
	snprintf(hip->base.description, sizeof(hip->base.description),
		 "%.32s (%.8s), HIP %hhu.%hhu, %.40s, %hhu+%hhu SDMA engines of %hhu queues",
		 hip->kfd.model ? hip->kfd.model : "AMD GPU", node->target,
		 (uint8_t)(anvil_hip.version / ANVIL_HIP_VERSION(1, 0)),
		 (uint8_t)(anvil_hip.version / ANVIL_HIP_VERSION(0, 1) % 100), driver, (uint8_t)node->engines,
		 (uint8_t)node->xgmi_engines, (uint8_t)node->queues_per_engine);
}

static int open_device(int ordinal, const struct anvil_settings *settings, struct anvil_device **out)
{
	struct anvil_hip_device *hip = malloc(sizeof(*hip));
	if (!hip)
		return anvil_fail(-ENOMEM, "no host memory for GPU %d", ordinal);
	*hip = (struct anvil_hip_device){
		.base = {.ordinal = ordinal, .default_threshold = DEFAULT_THRESHOLD, .settings = *settings},
		.lock = PTHREAD_MUTEX_INITIALIZER};
	struct anvil_hip_scope scope = anvil_hip_enter(ordinal);
	int err = identify(ordinal, &hip->base.id, &hip->node);
	if (!err && !(err = anvil_hip_private_stream(&hip->copy_stream))) {
		hip->base.gfx = hip->node.gfx;
		record(&hip->has_kfd, open_kfd(hip, ordinal));
		record(&hip->has_kernels, anvil_hip_builtins_load(hip));
		describe(hip);
	}
	anvil_hip_leave(scope);
	if (err) {
		free(hip);
		return anvil_fail(err, "cannot use GPU %d: %s", ordinal, anvil_error_message());
	}
	*out = &hip->base;
	return 0;
}

static void close_device(struct anvil_device *device)
{
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	if (!hip->has_kernels.error)
		anvil_hip_builtins_unload(hip);
	if (!hip->has_kfd.error)
		anvil_kfd_close(&hip->kfd);
	ANVIL_HIP(hipStreamDestroy, hip->copy_stream);
	anvil_hip_leave(scope);
	free(hip);
}

static bool can_map(struct anvil_device *device, const struct anvil_device_id *peer)
{
	const struct anvil_kfd_node *node = &anvil_hip_device_of(device)->node;
	struct anvil_kfd_route route;
	if (anvil_kfd_route_find(node, peer, &route))
		return false;
	if (route.to == node->index || route.xgmi)
		return true;
	anvil_note_error("no xGMI link joins GPUs %s and %.31s, and PCIe does not promise atomics between them",
			 device->id.text, peer->text);
	return false;
}

/* Hardware has few queues, so all ranks and communicators of a process share those from one GPU to another. */
static uint64_t queue_key(struct anvil_device *device, const struct anvil_queue_request *request)
{
	if (request->tier == ANVIL_TIER_DRIVER_COPIES)
		return 0;
	unsigned domain = 0, bus = 0, slot = 0, function = 0;
	/* NOLINTNEXTLINE(cert-err34-c): a malformed address is refused when the queue is made */
	sscanf((request->peer_device ? request->peer_device : &device->id)->text, "%8x:%2x:%2x.%1x", &domain, &bus,
	       &slot, &function);
	return (uint64_t)domain << 32 | bus << 24 | slot << 16 | function << 12 | request->channel << 2 |
	       (request->host_producer ? 1 : 2);
}

static int queue_create(struct anvil_device *device, const struct anvil_queue_request *request,
			struct anvil_queue **out)
{
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	if (!request->host_producer && request->tier != ANVIL_TIER_KERNEL_RINGS)
		return anvil_fail_quietly(-EINVAL, "kernels have no copy rings at this tier");
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	int err = request->tier == ANVIL_TIER_DRIVER_COPIES ? anvil_copier_create(hip, out)
							    : anvil_sdma_queue_create(hip, request, out);
	anvil_hip_leave(scope);
	return err ? anvil_fail_quietly(err, "GPU %s: %s", device->id.text, anvil_error_message()) : 0;
}

static bool is_hardware(const struct anvil_queue *queue)
{
	return queue->ring.flags & ANVIL_RING_HARDWARE;
}

static void queue_destroy(struct anvil_queue *queue)
{
	struct anvil_hip_scope scope = anvil_hip_enter(queue->device->ordinal);
	(is_hardware(queue) ? anvil_sdma_queue_destroy : anvil_copier_destroy)(queue);
	anvil_hip_leave(scope);
}

static int queue_settle(struct anvil_queue *queue)
{
	struct anvil_hip_scope scope = anvil_hip_enter(queue->device->ordinal);
	int err = (is_hardware(queue) ? anvil_sdma_queue_settle : anvil_copier_settle)(queue);
	anvil_hip_leave(scope);
	return err;
}

static void queue_wake(struct anvil_queue *queue)
{
	if (!is_hardware(queue))
		anvil_copier_wake(queue);
}

const struct anvil_platform anvil_hip_platform = {
	.name = "hip",
	.engine = "SDMA hardware",
	.tiers = ANVIL_TIER_COUNT,
	.probe = probe,
	.current_device = current_device,
	.count_devices = count_devices,
	.use_device = use_device,
	.free_memory = free_memory,
	.wait_for_device = wait_for_device,
	.open = open_device,
	.close = close_device,
	.can_map = can_map,
	.alloc = anvil_hip_alloc,
	.free = anvil_hip_free,
	.copy = anvil_hip_copy,
	.reach = anvil_hip_reach,
	.export_range = anvil_hip_export,
	.export_release = anvil_hip_export_release,
	.import_range = anvil_hip_import,
	.import_release = anvil_hip_import_release,
	.queue_key = queue_key,
	.queue_create = queue_create,
	.queue_destroy = queue_destroy,
	.queue_settle = queue_settle,
	.queue_wake = queue_wake,
	.kernels = &anvil_hip_kernel_ops,
	.streams = &anvil_hip_stream_ops,
};
