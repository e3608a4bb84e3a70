/* Where devices sit on the host's PCI tree, by sysfs. `sysfs` is its root: "/sys". */
#ifndef ANVIL_TRANSPORT_FABRIC_PCI_H
#define ANVIL_TRANSPORT_FABRIC_PCI_H

#include <limits.h>
#include <stdbool.h>

#define ANVIL_PCI_OTHER_SOCKET (-1)

struct anvil_pci_place {
	char path[PATH_MAX]; /* through all its bridges; empty if it is not known */
	long numa_node;	     /* negative if it is not known */
};

/* By an address such as 0000:3B:00.0, in either case. */
void anvil_pci_locate(const char *sysfs, const char *address, struct anvil_pci_place *out);
/* By a name such as mlx5_0. */
void anvil_pci_locate_rdma_device(const char *sysfs, const char *name, struct anvil_pci_place *out);

/* How many bridges two devices share, the host bridge included, or ANVIL_PCI_OTHER_SOCKET. 0 if it is not known. */
int anvil_pci_closeness(const struct anvil_pci_place *a, const struct anvil_pci_place *b);

/* How many devices of the same model precede this one on the tree, whichever of them this process may use. */
unsigned anvil_pci_index_in_model(const char *sysfs, const struct anvil_pci_place *place);

#endif
