#include "plugin/bootstrap/interface.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "plugin/util/log.h"
#include "plugin/util/settings.h"
#include "plugin/util/system.h"

bool anvil_name_matches(const char *name, const char *names)
{
	bool excluded = *names == '^';
	names += excluded;
	bool whole = *names == '=';
	names += whole;
	while (*(names += strspn(names, ", "))) {
		/* NCCL takes what follows a colon for a port, and ignores it. */
		size_t length = strcspn(names, ":, ");
		if (!strncmp(name, names, length) && (!whole || !name[length]))
			return !excluded;
		names += strcspn(names, ", ");
	}
	return excluded;
}

static bool usable(const struct ifaddrs *entry, int family)
{
	if (!entry->ifa_addr || !(entry->ifa_flags & IFF_RUNNING))
		return false;
	int found = entry->ifa_addr->sa_family;
	return family == AF_UNSPEC ? found == AF_INET || found == AF_INET6 : found == family;
}

static bool link_local(const struct ifaddrs *entry)
{
	return entry->ifa_addr->sa_family == AF_INET6 &&
	       IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_addr);
}

static const struct ifaddrs *first_match(const struct ifaddrs *all, const char *names, int family)
{
	const struct ifaddrs *last_resort = NULL;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (!usable(entry, family) || !anvil_name_matches(entry->ifa_name, names))
			continue;
		if (!link_local(entry))
			return entry;
		if (!last_resort)
			last_resort = entry;
	}
	return last_resort;
}

static bool in_subnet(const struct ifaddrs *entry, const union anvil_address *address)
{
	const bool v4 = address->any.sa_family == AF_INET;
	const size_t start = v4 ? offsetof(struct sockaddr_in, sin_addr) : offsetof(struct sockaddr_in6, sin6_addr);
	const size_t end = start + (v4 ? sizeof(struct in_addr) : sizeof(struct in6_addr));
	const unsigned char *ours = (const void *)entry->ifa_addr, *mask = (const void *)entry->ifa_netmask;
	const unsigned char *theirs = (const void *)address;
	if (!mask || !usable(entry, address->any.sa_family))
		return false;
	for (size_t i = start; i < end; i++)
		if ((ours[i] ^ theirs[i]) & mask[i])
			return false;
	return v4 || ((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_scope_id == address->v6.sin6_scope_id;
}

/* In the order of NCCL's own sockets for data. */
const struct ifaddrs *anvil_interface_pick(const struct ifaddrs *all, const char *names, int family,
					   const union anvil_address *root)
{
	static const char *const preferences[] = {"^docker,lo,virbr", "docker", "lo", "virbr"};
	if (*names)
		return first_match(all, names, family);
	const struct ifaddrs *found = first_match(all, "ib", family);
	for (const struct ifaddrs *entry = all; root && !found && entry; entry = entry->ifa_next)
		if (in_subnet(entry, root))
			found = entry;
	for (size_t i = 0; !found && i < ANVIL_COUNT_OF(preferences); i++)
		found = first_match(all, preferences[i], family);
	return found;
}

static void read_variable(const char *name, char *out, size_t size)
{
	const char *text = getenv(name);
	if (!text || !anvil_trim(text, out, size))
		snprintf(out, size, "%s", text ? text : "");
}

/* NCCL_COMM_ID is HOST:PORT or [IPV6]:PORT. */
static bool read_root(int family, union anvil_address *out)
{
	char text[NI_MAXHOST], *host = text;
	read_variable("NCCL_COMM_ID", text, sizeof(text));
	const bool bracketed = *host == '[';
	host += bracketed;
	host[strcspn(host, bracketed ? "]" : ":")] = '\0';
	struct addrinfo *found;
	if (!*host ||
	    getaddrinfo(host, NULL, &(struct addrinfo){.ai_family = family, .ai_socktype = SOCK_STREAM}, &found))
		return false;
	memcpy(out, found->ai_addr, ANVIL_MIN(found->ai_addrlen, sizeof(*out)));
	freeaddrinfo(found);
	return true;
}

static void describe(const struct ifaddrs *entry, struct anvil_interface *out)
{
	*out = (struct anvil_interface){.address.any.sa_family = entry->ifa_addr->sa_family};
	snprintf(out->name, sizeof(out->name), "%s", entry->ifa_name);
	memcpy(&out->address, entry->ifa_addr, anvil_address_bytes(&out->address));
	if (out->address.any.sa_family == AF_INET)
		inet_ntop(AF_INET, &out->address.v4.sin_addr, out->text, sizeof(out->text));
	else
		inet_ntop(AF_INET6, &out->address.v6.sin6_addr, out->text, sizeof(out->text));
}

int anvil_interface_choose(struct anvil_interface *out)
{
	char names[1024], family_name[16];
	read_variable("NCCL_SOCKET_IFNAME", names, sizeof(names));
	read_variable("NCCL_SOCKET_FAMILY", family_name, sizeof(family_name));
	int family = AF_UNSPEC;
	if (!strcasecmp(family_name, "AF_INET"))
		family = AF_INET;
	else if (!strcasecmp(family_name, "AF_INET6"))
		family = AF_INET6;

	union anvil_address root;
	const bool has_root = !*names && read_root(family, &root);

	struct ifaddrs *all;
	if (getifaddrs(&all))
		return anvil_fail_quietly(-ENODEV, "cannot list the network interfaces: %s.", strerror(errno));
	const struct ifaddrs *found = anvil_interface_pick(all, names, family, has_root ? &root : NULL);
	if (found)
		describe(found, out);
	freeifaddrs(all);
	if (!found)
		return anvil_fail_quietly(-ENODEV,
					  "no running network interface fits NCCL_SOCKET_IFNAME='%s' and "
					  "NCCL_SOCKET_FAMILY='%s'. `ip address` lists them.",
					  names, family_name);
	return 0;
}
