/* Two hosts: network namespaces joined by a veth pair. Nothing outside them can be reached from them. */
#ifndef ANVIL_TESTS_NET_HOSTS_H
#define ANVIL_TESTS_NET_HOSTS_H

#include <stdbool.h>

/* Call it before any thread starts. Returns false, having said why, if the machine does not allow them. */
bool hosts_create(void);

/* Moves the calling thread, and those that it starts, to host 0 or 1. */
void host_enter(int host);

/* Runs a shell command on that host, where its end of the link is "link0" or "link1". Returns whether it succeeded. */
bool run_on_host(int host, const char *command);

#endif
