#include "plugin/bootstrap/listener.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "plugin/bootstrap/keepalive.h"
#include "plugin/util/fault.h"
#include "plugin/util/process.h"
#include "plugin/util/system.h"

enum {
	UNIX_SOCKET,
	TCP_SOCKET,
};

#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

static uint64_t hash_namespace(uint64_t hash, const char *path)
{
	struct stat status;
	return stat(path, &status) ? hash : anvil_hash(hash, &status.st_ino, sizeof(status.st_ino));
}

/*
 * Abstract sockets, and so descriptors and memory, reach as far as one network namespace of one running kernel.
 * Where NCCL sees two hosts, by name or by NCCL_HOSTID, so do we.
 */
static uint64_t host_identity(const char *host_name)
{
	char boot_id[40] = "";
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	ssize_t length = 0;
	if (fd >= 0) {
		length = read(fd, boot_id, sizeof(boot_id));
		close(fd);
	}
	const char *given = getenv("NCCL_HOSTID");
	const char *name = given ? given : host_name;
	uint64_t hash = anvil_hash(ANVIL_HASH_SEED, boot_id, (size_t)ANVIL_MAX(length, 0));
	return hash_namespace(anvil_hash(hash, name, strlen(name)), "/proc/thread-self/ns/net");
}

static int identify(struct anvil_handle *handle)
{
	char host_name[256] = "";
	if (getrandom(handle->secret, sizeof(handle->secret), 0) < 0 ||
	    getrandom(&handle->socket_name, sizeof(handle->socket_name), 0) < 0 ||
	    gethostname(host_name, sizeof(host_name) - 1))
		return -errno;
	handle->socket_name |= 1;
	handle->host = host_identity(host_name);
	handle->process = anvil_process_token();
	memcpy(handle->host_name, host_name, sizeof(handle->host_name) - 1);
	return 0;
}

static socklen_t unix_address(const struct anvil_handle *handle, struct sockaddr_un *out)
{
	*out = (struct sockaddr_un){.sun_family = AF_UNIX};
	int length =
		snprintf(out->sun_path + 1, sizeof(out->sun_path) - 1, "gin-anvil-%016" PRIx64, handle->socket_name);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static union anvil_address tcp_address(const struct anvil_handle *handle, const struct anvil_interface *from)
{
	union anvil_address address;
	if (handle->ip_version == 4) {
		address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((uint16_t)handle->port)};
		memcpy(&address.v4.sin_addr, handle->ip, sizeof(address.v4.sin_addr));
		return address;
	}
	address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)handle->port)};
	memcpy(&address.v6.sin6_addr, handle->ip, sizeof(address.v6.sin6_addr));
	/* A scope means something only on the host that uses it. */
	if (IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr))
		address.v6.sin6_scope_id = if_nametoindex(from->name);
	return address;
}

void anvil_handle_describe(const struct anvil_handle *handle, char *out, size_t size)
{
	char ip[INET6_ADDRSTRLEN];
	inet_ntop(handle->ip_version == 4 ? AF_INET : AF_INET6, handle->ip, ip, sizeof(ip));
	snprintf(out, size, "%s port %" PRIu32, ip, handle->port);
}

static int open_socket(int family, int rank)
{
	if (anvil_fault("socket", rank))
		return -EMFILE;
	anvil_cover_standard_fds();
	int fd = socket(family, SOCK_STREAM | SOCKET_FLAGS, 0);
	return fd < 0 ? -errno : fd;
}

static int close_and_fail(int fd, int err)
{
	close(fd);
	return err;
}

static int listen_at(const void *address, socklen_t bytes)
{
	int fd = open_socket(((const struct sockaddr *)address)->sa_family, ANVIL_ANY_RANK);
	if (fd >= 0 && (bind(fd, (const struct sockaddr *)address, bytes) || listen(fd, SOMAXCONN)))
		return close_and_fail(fd, -errno);
	return fd;
}

static int listen_on_this_host(struct anvil_listener *listener)
{
	struct sockaddr_un address;
	int fd = listen_at(&address, unix_address(&listener->handle, &address));
	if (fd < 0)
		return fd;
	anvil_lifeline_hold(&listener->sockets[UNIX_SOCKET], fd);
	return 0;
}

static void tune_tcp(int fd, uint64_t timeout)
{
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	anvil_keepalive_start(fd, timeout);
}

/* Having no address is no error until a peer turns out to be on another host. */
static int listen_for_other_hosts(struct anvil_listener *listener)
{
	if (anvil_interface_choose(&listener->interface)) {
		anvil_info("only ranks of this host can connect: %s", anvil_error_message());
		return 0;
	}
	union anvil_address address = listener->interface.address;
	socklen_t bytes = anvil_address_bytes(&address);
	int fd = listen_at(&address, bytes);
	if (fd == -EADDRNOTAVAIL || fd == -EADDRINUSE || fd == -EACCES || fd == -EPERM) {
		anvil_info("only ranks of this host can connect: cannot listen on %s: %s.", listener->interface.text,
			   strerror(-fd));
		return 0;
	}
	if (fd < 0)
		return fd;
	anvil_lifeline_hold(&listener->sockets[TCP_SOCKET], fd);
	/* A rank that is stopped accepts nobody, but its kernel must show life to those who dial it. */
	anvil_keepalive_start(fd, listener->timeout);
	if (getsockname(fd, &address.any, &bytes))
		return -errno;

	struct anvil_handle *handle = &listener->handle;
	if (address.any.sa_family == AF_INET) {
		handle->ip_version = 4;
		handle->port = ntohs(address.v4.sin_port);
		memcpy(handle->ip, &address.v4.sin_addr, sizeof(address.v4.sin_addr));
	} else {
		handle->ip_version = 6;
		handle->port = ntohs(address.v6.sin6_port);
		memcpy(handle->ip, &address.v6.sin6_addr, sizeof(address.v6.sin6_addr));
	}
	return 0;
}

int anvil_listener_open(const struct anvil_settings *settings, void *handle, struct anvil_listener **out)
{
	struct anvil_listener *listener = calloc(1, sizeof(*listener));
	if (!listener)
		return anvil_fail(-ENOMEM, "no host memory for a listener.");
	listener->timeout = settings->timeout;
	listener->rank_timeout = settings->rank_timeout;
	listener->users = 1;
	listener->sockets[UNIX_SOCKET].fd = listener->sockets[TCP_SOCKET].fd = -1;
	anvil_hold_standard_fds();

	int err = identify(&listener->handle);
	if (settings->force_net)
		listener->handle.socket_name = 0;
	else if (!err)
		err = listen_on_this_host(listener);
	if (!err)
		err = listen_for_other_hosts(listener);
	if (err) {
		anvil_listener_close(listener);
		return anvil_fail(err, "cannot listen for other ranks: %s. Check the limit on open files (ulimit -n).",
				  strerror(-err));
	}
	anvil_handle_seal(&listener->handle);
	memcpy(handle, &listener->handle, ANVIL_HANDLE_BYTES);
	*out = listener;
	return 0;
}

static void stop_listening(struct anvil_listener *listener)
{
	for (size_t i = 0; i < ANVIL_LISTENING_SOCKETS; i++)
		anvil_lifeline_drop(&listener->sockets[i]);
	anvil_listener_drop_callers(listener);
}

void anvil_listener_close(struct anvil_listener *listener)
{
	if (!listener || --listener->users)
		return;
	stop_listening(listener);
	free(listener);
	anvil_release_standard_fds();
}

void anvil_listener_keep(struct anvil_listener *listener, bool for_other_hosts)
{
	listener->users++;
	listener->kept = true;
	/* A peer that is dropped here dials again. */
	anvil_listener_drop_callers(listener);
	if (!for_other_hosts)
		anvil_lifeline_drop(&listener->sockets[TCP_SOCKET]);
}

void anvil_listener_let_go(struct anvil_listener *listener)
{
	stop_listening(listener);
	anvil_listener_close(listener);
}

static int connect_to(const void *address, socklen_t bytes, int rank)
{
	int fd = open_socket(((const struct sockaddr *)address)->sa_family, rank);
	if (fd < 0)
		return fd;
	if (anvil_fault("socket", rank))
		return close_and_fail(fd, -ENOBUFS);
	if (connect(fd, (const struct sockaddr *)address, bytes) && errno != EINPROGRESS)
		return close_and_fail(fd, -errno);
	return fd;
}

int anvil_listener_dial(const struct anvil_listener *listener, const struct anvil_handle *peer, bool same_host,
			int rank)
{
	if (same_host) {
		struct sockaddr_un address;
		return connect_to(&address, unix_address(peer, &address), rank);
	}
	union anvil_address address = tcp_address(peer, &listener->interface);
	int fd = connect_to(&address, anvil_address_bytes(&address), rank);
	if (fd >= 0)
		tune_tcp(fd, listener->timeout);
	return fd;
}

size_t anvil_listener_polls(const struct anvil_listener *listener, struct pollfd *out)
{
	size_t count = 0;
	for (size_t i = 0; i < ANVIL_LISTENING_SOCKETS; i++)
		if (listener->sockets[i].fd >= 0)
			out[count++] = (struct pollfd){.fd = listener->sockets[i].fd, .events = POLLIN};
	for (size_t i = 0; i < listener->ncallers; i++)
		out[count++] = (struct pollfd){.fd = listener->callers[i].fd, .events = POLLIN};
	return count;
}

static int remove_caller(struct anvil_listener *listener, size_t index)
{
	struct anvil_caller *caller = &listener->callers[index];
	int fd = caller->fd;
	memmove(caller, caller + 1, (--listener->ncallers - index) * sizeof(*caller));
	return fd;
}

void anvil_listener_drop_callers(struct anvil_listener *listener)
{
	while (listener->ncallers)
		close(remove_caller(listener, 0));
}

static int accept_caller(struct anvil_listener *listener, size_t kind, int rank)
{
	struct pollfd waiting = {.fd = listener->sockets[kind].fd, .events = POLLIN};
	if (poll(&waiting, 1, 0) <= 0)
		return 0;
	if (anvil_fault("socket", rank))
		return -EMFILE;
	anvil_cover_standard_fds();
	int fd = accept4(waiting.fd, NULL, NULL, SOCKET_FLAGS);
	/* Any other error is the caller's, who may be a stranger. */
	if (fd < 0)
		return errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM ? -errno : 0;
	if (kind == TCP_SOCKET)
		tune_tcp(fd, listener->timeout);
	if (listener->ncallers == ANVIL_MAX_CALLERS)
		close(remove_caller(listener, 0));
	listener->callers[listener->ncallers++] = (struct anvil_caller){.fd = fd};
	return 0;
}

int anvil_listener_admit(struct anvil_listener *listener, int rank, struct anvil_hello *hello)
{
	for (size_t kind = 0; kind < ANVIL_LISTENING_SOCKETS; kind++) {
		int err = accept_caller(listener, kind, rank);
		if (err)
			return err;
	}
	for (size_t i = listener->ncallers; i--;) {
		struct anvil_caller *caller = &listener->callers[i];
		ssize_t received = recv(caller->fd, caller->greeting + caller->received,
					ANVIL_GREETING_BYTES - caller->received, 0);
		if (received < 0 && (errno == EAGAIN || errno == ENOMEM || errno == ENOBUFS))
			continue;
		if (received > 0 && (caller->received += (size_t)received) < ANVIL_GREETING_BYTES)
			continue;
		if (received > 0 && anvil_greeting_parse(caller->greeting, listener->handle.secret, hello))
			return remove_caller(listener, i);
		close(remove_caller(listener, i));
	}
	return -EAGAIN;
}
