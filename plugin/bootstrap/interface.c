#include "plugin/bootstrap/interface.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "plugin/util/log.h"
#include "plugin/util/settings.h"
#include "plugin/util/system.h"

/* `names` is a list of prefixes. A leading ^ turns it round, and a leading = (after any ^) asks for whole names. */
static bool name_matches(const char *name, const char *names)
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
		if (!usable(entry, family) || !name_matches(entry->ifa_name, names))
			continue;
		if (!link_local(entry))
			return entry;
		if (!last_resort)
			last_resort = entry;
	}
	return last_resort;
}

const struct ifaddrs *anvil_interface_pick(const struct ifaddrs *all, const char *names, int family)
{
	static const char *const preferences[] = {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"};
	if (*names)
		return first_match(all, names, family);
	const struct ifaddrs *found = NULL;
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

	struct ifaddrs *all;
	if (getifaddrs(&all))
		return anvil_fail_quietly(-ENODEV, "cannot list the network interfaces: %s.", strerror(errno));
	const struct ifaddrs *found = anvil_interface_pick(all, names, family);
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
