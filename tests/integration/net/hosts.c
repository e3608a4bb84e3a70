#include "hosts.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/check.h"

static int namespaces[2];

void host_enter(int host)
{
	CHECK_OK(setns(namespaces[host], CLONE_NEWNET));
}

bool run_on_host(int host, const char *command)
{
	char line[512];
	snprintf(line, sizeof(line), "PATH=$PATH:/usr/sbin:/sbin; %s", command);
	pid_t child = fork();
	if (!child) {
		if (!setns(namespaces[host], CLONE_NEWNET))
			execlp("sh", "sh", "-ec", line, NULL);
		_exit(EXIT_FAILURE);
	}
	int status;
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

bool hosts_create(void)
{
	for (int host = 0; host < 2; host++) {
		/* Not closed on exec: ip is given one by its number. */
		if (unshare(CLONE_NEWNET) || (namespaces[host] = open("/proc/self/ns/net", O_RDONLY)) < 0) {
			printf("cannot make a network namespace: %s\n", strerror(errno));
			return false;
		}
	}
	char command[256];
	snprintf(command, sizeof(command),
		 "ip link add link0 type veth peer name link1; ip link set link1 netns /proc/self/fd/%d;"
		 "ip address add 10.0.0.1/24 dev link0; ip link set link0 up; ip link set lo up",
		 namespaces[1]);
	/* An interface is running only a moment after both ends are up. */
	if (run_on_host(0, command) &&
	    run_on_host(1, "ip address add 10.0.0.2/24 dev link1; ip link set link1 up; ip link set lo up") &&
	    run_on_host(0, "until ip link show link0 | grep -q 'state UP'; do sleep 0.02; done") &&
	    run_on_host(1, "until ip link show link1 | grep -q 'state UP'; do sleep 0.02; done"))
		return true;
	printf("cannot join two namespaces: that needs iproute2 and veth\n");
	return false;
}
