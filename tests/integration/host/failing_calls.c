/*
 * Linked round the C library in a copy of the plugin, so that every call by which it gets memory, a mapping, a
 * descriptor or a socket is a fault point, whether or not its author thought of one.
 */
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <search.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "plugin/util/fault.h"

#define FAILING(point, error, failure, type, name, parameters, arguments) \
	type __real_##name parameters;                                    \
	type __wrap_##name parameters;                                    \
	type __wrap_##name parameters                                     \
	{                                                                 \
		if (!anvil_fault(point, ANVIL_ANY_RANK))                  \
			return __real_##name arguments;                   \
		errno = error;                                            \
		return failure;                                           \
	}
#define ALLOCATING(...) FAILING("malloc", ENOMEM, NULL, __VA_ARGS__)
#define ON_SOCKET(...) FAILING("socket_call", ENOBUFS, -1, __VA_ARGS__)

ALLOCATING(void *, malloc, (size_t size), (size))
ALLOCATING(void *, calloc, (size_t count, size_t size), (count, size))
ALLOCATING(void *, realloc, (void *memory, size_t size), (memory, size))
ALLOCATING(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
ALLOCATING(char *, strdup, (const char *text), (text))
ALLOCATING(void *, tsearch, (const void *key, void **tree, comparison_fn_t compare), (key, tree, compare))

FAILING("mapping", ENOMEM, MAP_FAILED, void *, mmap64,
	(void *address, size_t size, int protection, int flags, int fd, off64_t offset),
	(address, size, protection, flags, fd, offset))
FAILING("mapping", EMFILE, -1, int, memfd_create, (const char *name, unsigned flags), (name, flags))
FAILING("mapping", EFBIG, -1, int, ftruncate64, (int fd, off64_t size), (fd, size))

ON_SOCKET(int, socket, (int family, int type, int protocol), (family, type, protocol))
ON_SOCKET(int, bind, (int fd, const void *address, socklen_t size), (fd, address, size))
ON_SOCKET(int, listen, (int fd, int backlog), (fd, backlog))
ON_SOCKET(int, connect, (int fd, const void *address, socklen_t size), (fd, address, size))
ON_SOCKET(int, accept4, (int fd, void *address, socklen_t *size, int flags), (fd, address, size, flags))
ON_SOCKET(int, getsockname, (int fd, void *address, socklen_t *size), (fd, address, size))
ON_SOCKET(int, getifaddrs, (struct ifaddrs * *out), (out))
ON_SOCKET(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags), (fd, message, flags))
ON_SOCKET(ssize_t, recvmsg, (int fd, struct msghdr *message, int flags), (fd, message, flags))
ON_SOCKET(ssize_t, recv, (int fd, void *bytes, size_t size, int flags), (fd, bytes, size, flags))

int __real_fcntl64(int fd, int command, ...), __wrap_fcntl64(int fd, int command, ...);

int __wrap_fcntl64(int fd, int command, ...)
{
	if (command == F_DUPFD_CLOEXEC && anvil_fault("duplicate", ANVIL_ANY_RANK)) {
		errno = EMFILE;
		return -1;
	}
	va_list arguments;
	va_start(arguments, command);
	void *argument = va_arg(arguments, void *);
	va_end(arguments);
	return __real_fcntl64(fd, command, argument);
}
