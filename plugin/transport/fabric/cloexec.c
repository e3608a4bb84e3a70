#include "plugin/transport/fabric/cloexec.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "plugin/util/system.h"

/* A new descriptor gets the lowest number that is free, so none lies beyond a long run of free ones. */
#define MAX_GAP 64

/* The first after `fd`, or -1. */
static int next_inheritable(int fd)
{
	for (int gap = 0; gap < MAX_GAP;) {
		int flags = fcntl(++fd, F_GETFD);
		if (flags >= 0 && !(flags & FD_CLOEXEC))
			return fd;
		gap = flags < 0 ? gap + 1 : 0;
	}
	return -1;
}

void anvil_cloexec_begin(struct anvil_inheritable *before)
{
	before->count = 0;
	for (int fd = next_inheritable(-1); fd >= 0 && before->count < ANVIL_COUNT_OF(before->fds);
	     fd = next_inheritable(fd))
		before->fds[before->count++] = fd;
}

/* Sockets, and the likes of epoll, which have no type. A file or a pipe is another thread's. */
static bool may_be_libfabrics(int fd)
{
	struct stat status;
	/* Not fstat(): ThreadSanitizer takes that for a use of what may be another thread's descriptor. */
	return !fstatat(fd, "", &status, AT_EMPTY_PATH) && (S_ISSOCK(status.st_mode) || !(status.st_mode & S_IFMT));
}

void anvil_cloexec_end(const struct anvil_inheritable *before)
{
	if (before->count == ANVIL_COUNT_OF(before->fds))
		return;
	size_t old = 0;
	for (int fd = next_inheritable(-1); fd >= 0; fd = next_inheritable(fd)) {
		while (old < before->count && before->fds[old] < fd)
			old++;
		if ((old == before->count || before->fds[old] != fd) && may_be_libfabrics(fd))
			fcntl(fd, F_SETFD, FD_CLOEXEC);
	}
}

static bool has_address(int fd, __typeof__(getsockname) *get_name, const struct anvil_address_card *card)
{
	struct sockaddr_storage address = {0};
	socklen_t bytes = sizeof(address);
	return !get_name(fd, (struct sockaddr *)&address, &bytes) && bytes == card->bytes &&
	       bytes <= sizeof(card->address) && !memcmp(&address, card->address, bytes);
}

void anvil_cloexec_connections(const struct anvil_endpoint *endpoint, int peer)
{
	for (int fd = next_inheritable(-1); fd >= 0; fd = next_inheritable(fd))
		if (has_address(fd, getsockname, &endpoint->cards[endpoint->rank]) ||
		    has_address(fd, getpeername, &endpoint->cards[peer]))
			fcntl(fd, F_SETFD, FD_CLOEXEC);
}
