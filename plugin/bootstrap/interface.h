/* The network interface that traffic between hosts uses, chosen as NCCL chooses its own. */
#ifndef ANVIL_BOOTSTRAP_INTERFACE_H
#define ANVIL_BOOTSTRAP_INTERFACE_H

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>

union anvil_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct anvil_interface {
	char name[IF_NAMESIZE];
	union anvil_address address; /* with port 0 */
	char text[INET6_ADDRSTRLEN]; /* the address, numeric */
};

static inline socklen_t anvil_address_bytes(const union anvil_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

/*
 * Follows NCCL_SOCKET_IFNAME, NCCL_SOCKET_FAMILY and NCCL_COMM_ID. Returns -ENODEV if no interface fits. It logs
 * nothing, as one host needs none, but leaves the reason in anvil_error_message().
 */
int anvil_interface_choose(struct anvil_interface *out);

/* The choice itself. `names` is a value of NCCL_SOCKET_IFNAME or empty; `family` may be AF_UNSPEC, and `root` null. */
const struct ifaddrs *anvil_interface_pick(const struct ifaddrs *all, const char *names, int family,
					   const union anvil_address *root);

/* NCCL's lists of prefixes. A leading ^ turns one round, and a leading = (after any ^) asks for whole names. */
bool anvil_name_matches(const char *name, const char *names);

#endif
