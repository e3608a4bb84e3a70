#include "plugin/transport/fabric/pci.h"

#include <ctype.h>
#include <glob.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long read_number(const char *device, const char *attribute)
{
	char path[PATH_MAX + 16], text[32];
	snprintf(path, sizeof(path), "%s/%s", device, attribute);
	FILE *file = fopen(path, "re");
	if (!file)
		return -1;
	long number = fgets(text, sizeof(text), file) ? strtol(text, NULL, 0) : -1;
	fclose(file);
	return number;
}

static void follow(const char *link, struct anvil_pci_place *out)
{
	if (realpath(link, out->path))
		out->numa_node = read_number(out->path, "numa_node");
	else
		*out = (struct anvil_pci_place){.numa_node = -1};
}

void anvil_pci_locate(const char *sysfs, const char *address, struct anvil_pci_place *out)
{
	char link[PATH_MAX];
	snprintf(link, sizeof(link), "%s/bus/pci/devices/%s", sysfs, address);
	for (char *at = strrchr(link, '/'); *at; at++)
		*at = (char)tolower((unsigned char)*at);
	follow(link, out);
}

void anvil_pci_locate_rdma_device(const char *sysfs, const char *name, struct anvil_pci_place *out)
{
	char link[PATH_MAX];
	snprintf(link, sizeof(link), "%s/class/infiniband/%s/device", sysfs, name);
	follow(link, out);
}

int anvil_pci_closeness(const struct anvil_pci_place *a, const struct anvil_pci_place *b)
{
	const char *host_bridge = strstr(a->path, "/devices/pci");
	const size_t start = host_bridge ? (size_t)(host_bridge - a->path) + strlen("/devices/") : SIZE_MAX;
	int shared = 0;
	for (size_t i = 0; a->path[i] && a->path[i] == b->path[i]; i++)
		shared += i >= start && a->path[i] == '/';
	if (!shared && a->numa_node >= 0 && b->numa_node >= 0 && a->numa_node != b->numa_node)
		return ANVIL_PCI_OTHER_SOCKET;
	return shared;
}

static long model_of(const char *device)
{
	return read_number(device, "vendor") * 0x10000 + read_number(device, "device");
}

unsigned anvil_pci_index_in_model(const char *sysfs, const struct anvil_pci_place *place)
{
	char pattern[PATH_MAX], path[PATH_MAX];
	snprintf(pattern, sizeof(pattern), "%s/bus/pci/devices/*", sysfs);
	glob_t devices;
	if (glob(pattern, GLOB_NOSORT, NULL, &devices))
		return 0;
	const long model = model_of(place->path);
	unsigned index = 0;
	for (size_t i = 0; i < devices.gl_pathc; i++)
		index +=
			realpath(devices.gl_pathv[i], path) && strcmp(path, place->path) < 0 && model_of(path) == model;
	globfree(&devices);
	return index;
}
