/* Memory that other ranks can map: a memfd. Ranks of one process share one mapping of it, and count references. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plugin/platform/cpu/cpu.h"
#include "plugin/util/log.h"
#include "plugin/util/process.h"
#include "plugin/util/system.h"

struct allocation {
	char *address;
	size_t size;
	int fd;
	unsigned references;
	struct allocation *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

/* Takes a reference to the allocation that holds the range. */
static struct allocation *retain(const char *address, size_t size)
{
	pthread_mutex_lock(&lock);
	struct allocation *found = allocations;
	while (found && ((uintptr_t)address - (uintptr_t)found->address >= found->size ||
			 size > (size_t)(found->address + found->size - address)))
		found = found->next;
	if (found)
		found->references++;
	pthread_mutex_unlock(&lock);
	return found;
}

static void release(const void *address)
{
	pthread_mutex_lock(&lock);
	struct allocation *found = allocations;
	while (found->address != address)
		found = found->next;
	if (!--found->references) {
		ANVIL_UNLINK(allocations, found);
		munmap(found->address, found->size);
		close(found->fd);
		free(found);
	}
	pthread_mutex_unlock(&lock);
}

static int out_of_memory(size_t size, int error)
{
	return anvil_fail(-ENOMEM, "cannot allocate %zu bytes: %s. Ask for less, or raise the limits (ulimit -v, -n).",
			  size, strerror(error));
}

int anvil_cpu_alloc(struct anvil_device *device, size_t size, enum anvil_memory_kind kind, void **out)
{
	(void)device;
	if (kind == ANVIL_MEMORY_HOST) {
		void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (address == MAP_FAILED)
			return out_of_memory(size, errno);
		*out = address;
		return 0;
	}
	int fd = anvil_memory_file("gin-anvil", size);
	if (fd < 0)
		return anvil_fail(-ENOMEM, "cannot allocate %zu bytes: %s", size, anvil_error_message());
	struct allocation *allocation = malloc(sizeof(*allocation));
	void *address = allocation ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
	if (address == MAP_FAILED) {
		int error = errno;
		close(fd);
		free(allocation);
		return out_of_memory(size, error);
	}
	pthread_mutex_lock(&lock);
	*allocation = (struct allocation){address, size, fd, 1, allocations};
	allocations = allocation;
	pthread_mutex_unlock(&lock);
	*out = address;
	return 0;
}

void anvil_cpu_free(struct anvil_device *device, void *address, size_t size, enum anvil_memory_kind kind)
{
	(void)device;
	if (kind == ANVIL_MEMORY_HOST)
		munmap(address, size);
	else
		release(address);
}

int anvil_cpu_copy(struct anvil_device *device, void *dst, const void *src, size_t size)
{
	(void)device;
	anvil_host_copy(dst, src, size);
	return 0;
}

void anvil_cpu_reach(struct anvil_device *device, const void *address, size_t size, struct anvil_reach *out)
{
	(void)device;
	bool mapped = anvil_host_range_mapped(address, size);
	*out = (struct anvil_reach){.cpu = mapped, .engine = mapped};
}

int anvil_cpu_export(struct anvil_device *device, const void *address, size_t size, struct anvil_export *out)
{
	(void)device;
	struct allocation *allocation = retain(address, size);
	if (!allocation)
		return anvil_fail_quietly(-ENOTSUP, "it is not from anvil_mem_alloc()");
	*out = (struct anvil_export){.nfds = 1, .fds = {allocation->fd}};
	out->record.offset = (uint64_t)((const char *)address - allocation->address);
	out->record.segments = 1;
	out->record.segment[0] = (struct anvil_export_segment){allocation->size, (uint64_t)allocation->address,
							       anvil_file_identity(allocation->fd)};
	return 0;
}

void anvil_cpu_export_release(struct anvil_device *device, struct anvil_export *exported)
{
	(void)device;
	release((void *)exported->record.segment[0].token);
}

int anvil_cpu_import(struct anvil_device *device, const struct anvil_import_source *source, struct anvil_import *out)
{
	(void)device;
	const struct anvil_export_segment *segment = &source->record->segment[0];
	char *base = (char *)segment->token;
	struct stat file;
	if (source->same_process
		    ? !retain(base, segment->size)
		    : source->nfds != 1 || fstat(source->fds[0], &file) || (uint64_t)file.st_size != segment->size)
		return anvil_fail_quietly(-EPROTO, "the peer's memory is not what it announced");
	if (!source->same_process)
		base = mmap(NULL, segment->size, PROT_READ | PROT_WRITE, MAP_SHARED, source->fds[0], 0);
	if (base == MAP_FAILED)
		return anvil_fail_quietly(-ENOMEM, "mmap: %s; check ulimit -v and vm.max_map_count", strerror(errno));
	*out = (struct anvil_import){(uint64_t)base + source->record->offset, base, segment->size,
				     source->same_process};
	return 0;
}

void anvil_cpu_import_release(struct anvil_device *device, struct anvil_import *imported)
{
	(void)device;
	if (imported->token)
		release(imported->base);
	else
		munmap(imported->base, imported->size);
}
