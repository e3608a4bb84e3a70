/* KFD's description of GPUs and their links, from sysfs. */
#ifndef ANVIL_PLATFORM_HIP_TOPOLOGY_H
#define ANVIL_PLATFORM_HIP_TOPOLOGY_H

#include "plugin/platform/platform.h"

struct anvil_kfd_node {
	unsigned index; /* in sysfs; no relation to HIP's ordinal */
	uint32_t gpu_id, gfx, render_minor;
	char target[16];				   /* `gfx` as compilers spell it */
	uint32_t engines, xgmi_engines, queues_per_engine; /* SDMA; the xGMI engines are numbered after the others */
	uint64_t hive;					   /* GPUs joined by xGMI share it; 0 if there are none */
};

/* The way from one GPU to another, or to itself. */
struct anvil_kfd_route {
	unsigned to;
	bool xgmi;
	uint32_t engine_mask; /* the SDMA engines that KFD recommends; 0 if it names none */
};

struct anvil_device_id anvil_kfd_pci_address(uint32_t domain, uint32_t location);

/* Both fail quietly. */
int anvil_kfd_node_find(const struct anvil_device_id *pci_address, struct anvil_kfd_node *out);
int anvil_kfd_route_find(const struct anvil_kfd_node *from, const struct anvil_device_id *to,
			 struct anvil_kfd_route *out);

#endif
