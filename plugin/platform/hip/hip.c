#include "plugin/platform/hip/hip.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/platform/hip/queue.h"
#include "plugin/platform/stream.h"

/* AMD publishes a crossover of 128 to 1024 bytes for MI355X; a lone thread copies only 32 at a time. */
#define DEFAULT_THRESHOLD 256
/* Up to this much for each peer, RCCL's own all-to-all stores rather than use SDMA. */
#define DEFAULT_COLL_THRESHOLD (8u << 20)

static int pci_address(int ordinal, struct anvil_device_id *out)
{
	*out = (struct anvil_device_id){0};
	int err = ANVIL_HIP(hipDeviceGetPCIBusId, out->text, sizeof(out->text), ordinal);
	for (char *letter = out->text; *letter; letter++)
		*letter = (char)tolower(*letter);
	return err;
}

/* By PCI address: HIP_VISIBLE_DEVICES changes the ordinals, and KFD's numbers stay. */
static int find_node(const struct anvil_device_id *id, struct anvil_kfd_node *node)
{
	int err = anvil_kfd_node_find(id, node);
	if (err || node->gfx == ANVIL_GFX90A || node->gfx == ANVIL_GFX942 || node->gfx == ANVIL_GFX950)
		return err;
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
	do {
		if (!(err = pci_address(--ordinal, &id)) && !(err = find_node(&id, &node)))
			err = anvil_hip_builtins_check(&node);
	} while (err && ordinal > 0);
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

/* By the owner of its memory, as HIP before 6.2 gives all partitions of a GPU the first one's address. */
static int identify(struct anvil_hip_device *hip)
{
	struct anvil_hsa_pointer_info info = {.size = sizeof(info)};
	uint32_t domain, location;
	int err;
	if ((err = ANVIL_HSA(hsa_amd_pointer_info, hip->cached_line, &info, NULL, NULL, NULL)) ||
	    (err = ANVIL_HSA(hsa_agent_get_info, info.owner, ANVIL_HSA_AGENT_DOMAIN, &domain)) ||
	    (err = ANVIL_HSA(hsa_agent_get_info, info.owner, ANVIL_HSA_AGENT_LOCATION, &location)))
		return err;
	hip->agent = info.owner;
	hip->base.id = anvil_kfd_pci_address(domain, location);
	return find_node(&hip->base.id, &hip->node);
}

static void record(struct anvil_hip_option *option, int err)
{
	option->error = err;
	snprintf(option->reason, sizeof(option->reason), "%s", err ? anvil_error_message() : "");
}

void anvil_hip_start_sdma(struct anvil_hip_device *hip)
{
	pthread_mutex_lock(&hip->start_lock);
	if (!hip->started)
		record(&hip->has_sdma, anvil_sdma_open(hip));
	hip->started = true;
	pthread_mutex_unlock(&hip->start_lock);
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

static int fill_in(struct anvil_hip_device *hip)
{
	int err;
	if ((err = ANVIL_HIP(hipExtMallocWithFlags, (void **)&hip->cached_line, sizeof(*hip->cached_line),
			     ANVIL_HIP_MALLOC_DEFAULT)) ||
	    (err = identify(hip)) || (err = anvil_hip_alloc_pinned(ANVIL_HIP_BOUNCE_BYTES, (void **)&hip->bounce)))
		return err;
	hip->base.gfx = hip->node.gfx;
	/* Only a kernel can show that SDMA leaves no stale lines, or copy in its place: HIP's copies use SDMA too. */
	if ((err = anvil_hip_builtins_load(hip)))
		return anvil_fail_quietly(
			err,
			"the built-in kernels do not load, and SDMA is not safe without them: %s. If the GPU is out of memory or queues, run fewer processes on it.",
			anvil_error_message());
	record(&hip->has_kfd, anvil_kfd_open(&hip->node, &hip->kfd));
	describe(hip);
	return 0;
}

static void close_device(struct anvil_device *device)
{
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	if (hip->own_queue)
		anvil_sdma_queue_destroy(hip->own_queue);
	if (hip->module)
		anvil_hip_builtins_unload(hip);
	anvil_sdma_free_retired(hip);
	anvil_freer_close(&hip->freer);
	if (!hip->has_kfd.error)
		anvil_kfd_close(&hip->kfd);
	if (hip->bounce)
		ANVIL_HIP(hipHostFree, hip->bounce);
	if (hip->cached_line)
		ANVIL_HIP(hipFree, hip->cached_line);
	anvil_hip_leave(scope);
	free(hip);
}

static int open_device(int ordinal, const struct anvil_settings *settings, struct anvil_device **out)
{
	struct anvil_hip_device *hip = malloc(sizeof(*hip));
	if (!hip)
		return anvil_fail(-ENOMEM, "no host memory for GPU %d", ordinal);
	*hip = (struct anvil_hip_device){.base = {.ordinal = ordinal,
						  .default_threshold = DEFAULT_THRESHOLD,
						  .threshold_per_thread = true,
						  .default_coll_threshold = DEFAULT_COLL_THRESHOLD,
						  .prefers_coll_rings = true,
						  .settings = *settings},
					 .has_kfd.error = -ENODEV,
					 .freer = {.device = &hip->base, .lock = PTHREAD_MUTEX_INITIALIZER},
					 .start_lock = PTHREAD_MUTEX_INITIALIZER,
					 .copy_lock = PTHREAD_MUTEX_INITIALIZER,
					 .lock = PTHREAD_MUTEX_INITIALIZER};
	struct anvil_hip_scope scope = anvil_hip_enter(ordinal);
	int err = fill_in(hip);
	anvil_hip_leave(scope);
	if (err) {
		anvil_log_error("cannot use GPU %d: %s", ordinal, anvil_error_message());
		close_device(&hip->base);
		return err;
	}
	*out = &hip->base;
	return 0;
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
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	anvil_hip_start_sdma(hip);
	/* A partition has two engines for all its peers, so more queues would only run out. */
	bool one_for_all = hip->has_sdma.error || !hip->node.xgmi_engines || !request->peer_device;
	unsigned domain = 0, bus = 0, slot = 0, function = 0;
	/* NOLINTNEXTLINE(cert-err34-c): a malformed address is refused when the queue is made */
	sscanf((one_for_all ? &device->id : request->peer_device)->text, "%8x:%2x:%2x.%1x", &domain, &bus, &slot,
	       &function);
	return (uint64_t)domain << 32 | bus << 24 | slot << 16 | function << 12 | request->channel << 2 |
	       (request->host_producer ? 1 : 2);
}

static int queue_create(struct anvil_device *device, const struct anvil_queue_request *request,
			struct anvil_queue **out)
{
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	int err = anvil_hip_require(&hip->has_sdma);
	if (!err)
		err = anvil_sdma_queue_create(hip, request, out);
	if (err && request->host_producer)
		err = anvil_copier_create(hip, anvil_error_message(), out);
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
	.may_lack_rings = true,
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
