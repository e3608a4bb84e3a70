#include "plugin/platform/hip/topology.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/platform/hip/kfd_abi.h"
#include "plugin/util/log.h"

/* A sysfs file, behind a newline so that every line starts with one. */
struct text {
	char bytes[4096 + 2];
};

static int read_text(unsigned node, const char *file, struct text *out)
{
	char path[128];
	snprintf(path, sizeof(path), ANVIL_KFD_NODES_PATH "/%u/%s", node, file);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	ssize_t length = read(fd, out->bytes + 1, sizeof(out->bytes) - 2);
	close(fd);
	if (length < 0)
		return -EIO;
	out->bytes[0] = '\n';
	out->bytes[length + 1] = '\0';
	return 0;
}

/* The value on the line `name value`; 0 if there is none. */
static uint64_t property(const struct text *text, const char *name)
{
	char key[64];
	int length = snprintf(key, sizeof(key), "\n%s ", name);
	const char *line = strstr(text->bytes, key);
	return line ? strtoull(line + length, NULL, 10) : 0;
}

struct anvil_device_id anvil_kfd_pci_address(uint32_t domain, uint32_t location)
{
	struct anvil_device_id id = {0};
	snprintf(id.text, sizeof(id.text), "%04x:%02x:%02x.%x", domain, location >> 8 & 0xFF, location >> 3 & 31,
		 location & 7);
	return id;
}

static bool is_at(const struct text *properties, const struct anvil_device_id *pci_address)
{
	struct anvil_device_id id = anvil_kfd_pci_address((uint32_t)property(properties, "domain"),
							  (uint32_t)property(properties, "location_id"));
	return property(properties, "simd_count") && !strncasecmp(id.text, pci_address->text, sizeof(id.text));
}

int anvil_kfd_node_find(const struct anvil_device_id *pci_address, struct anvil_kfd_node *out)
{
	struct text properties = {{0}}, gpu_id = {{0}};
	for (unsigned index = 0;; index++) {
		int err = read_text(index, "properties", &properties);
		/* A GPU that a container's device list leaves out is listed, but cannot be read. */
		if (err == -EIO || err == -EPERM)
			continue;
		if (err)
			break;
		if (!is_at(&properties, pci_address) || read_text(index, "gpu_id", &gpu_id))
			continue;
		*out = (struct anvil_kfd_node){
			.index = index,
			.gpu_id = (uint32_t)strtoul(gpu_id.bytes, NULL, 10),
			.gfx = (uint32_t)property(&properties, "gfx_target_version"),
			.render_minor = (uint32_t)property(&properties, "drm_render_minor"),
			.engines = (uint32_t)property(&properties, "num_sdma_engines"),
			.xgmi_engines = (uint32_t)property(&properties, "num_sdma_xgmi_engines"),
			.queues_per_engine = (uint32_t)property(&properties, "num_sdma_queues_per_engine"),
			.hive = property(&properties, "hive_id"),
		};
		snprintf(out->target, sizeof(out->target), "gfx%u%x%x", out->gfx / 10000, out->gfx / 100 % 100,
			 out->gfx % 100);
		return 0;
	}
	return anvil_fail_quietly(-ENODEV,
				  "GPU %.31s is not readable in " ANVIL_KFD_NODES_PATH
				  ". Give a container the /dev/dri/renderD* of every GPU of the job.",
				  pci_address->text);
}

int anvil_kfd_route_find(const struct anvil_kfd_node *from, const struct anvil_device_id *to,
			 struct anvil_kfd_route *out)
{
	struct anvil_kfd_node peer;
	int err = anvil_kfd_node_find(to, &peer);
	if (err)
		return err;
	/* GPUs of one hive may be two hops apart, and then have no link of their own. */
	*out = (struct anvil_kfd_route){peer.index, peer.index != from->index && from->hive && peer.hive == from->hive,
					0};
	struct text link = {{0}};
	for (unsigned index = 0; !err || err == -EIO || err == -EPERM; index++) {
		char file[48];
		snprintf(file, sizeof(file), "io_links/%u/properties", index);
		err = read_text(from->index, file, &link);
		if (!err && property(&link, "node_to") == peer.index &&
		    property(&link, "type") == ANVIL_KFD_LINK_XGMI) {
			out->xgmi = true;
			out->engine_mask = (uint32_t)property(&link, "recommended_sdma_engine_id_mask");
			break;
		}
	}
	return 0;
}
