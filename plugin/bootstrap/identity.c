#include "plugin/bootstrap/identity.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plugin/util/system.h"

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

static uint64_t process_identity(void)
{
	pid_t pid = getpid();
	return hash_namespace(anvil_hash(ANVIL_HASH_SEED, &pid, sizeof(pid)), "/proc/self/ns/pid");
}

int anvil_handle_identify(struct anvil_handle *handle)
{
	char host_name[256] = "";
	if (getrandom(handle->secret, sizeof(handle->secret), 0) < 0 ||
	    getrandom(&handle->socket_name, sizeof(handle->socket_name), 0) < 0 ||
	    gethostname(host_name, sizeof(host_name) - 1))
		return -errno;
	handle->socket_name |= 1;
	handle->host = host_identity(host_name);
	handle->process = process_identity();
	memcpy(handle->host_name, host_name, sizeof(handle->host_name) - 1);
	return 0;
}
