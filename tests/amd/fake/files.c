/* Stands in front of the C library for /dev/kfd, the render nodes and KFD's sysfs. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "tests/amd/fake/driver.h"

#define NODES "/sys/devices/virtual/kfd/kfd/topology/nodes/"
#define RENDER "/dev/dri/renderD"

static int (*libc_open)(const char *, int, ...);
static int (*libc_ioctl)(int, unsigned long, ...);
static void *(*libc_mmap)(void *, size_t, int, int, int, off_t);

/* Other libraries' constructors may come before this one. */
__attribute__((constructor)) static void find_libc(void)
{
	if (libc_mmap)
		return;
	libc_open = dlsym(RTLD_NEXT, "open64");
	libc_ioctl = dlsym(RTLD_NEXT, "ioctl");
	libc_mmap = dlsym(RTLD_NEXT, "mmap64");
}

int fake_file_create(const char *kind, unsigned number, size_t size)
{
	char name[48];
	snprintf(name, sizeof(name), "fake-%s:%u", kind, number);
	int fd = memfd_create(name, MFD_CLOEXEC);
	if (fd >= 0 && ftruncate(fd, (off_t)size)) {
		close(fd);
		return -1;
	}
	return fd;
}

int fake_file_number(int fd, const char *kind)
{
	char link[32], target[80] = "", prefix[48];
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	int length = snprintf(prefix, sizeof(prefix), "/memfd:fake-%s:", kind);
	if (readlink(link, target, sizeof(target) - 1) < 0 || strncmp(target, prefix, (size_t)length) != 0)
		return -1;
	return (int)strtol(target + length, NULL, 10);
}

static int refuse(int error)
{
	errno = error;
	return -1;
}

static int open_sysfs(const char *path)
{
	char text[1024] = "";
	FILE *out = fmemopen(text, sizeof(text), "w");
	REQUIRE(out);
	bool exists = fake_sysfs_read(path, out);
	fclose(out);
	if (!exists)
		return refuse(ENOENT);
	int fd = fake_file_create("sysfs", 0, 0);
	REQUIRE(fd < 0 || pwrite(fd, text, strlen(text), 0) > 0);
	return fd;
}

static int open_device(const char *kind, unsigned gpu, int flags, const char *denial)
{
	REQUIRE((flags & O_ACCMODE) == O_RDWR);
	if (gpu >= fake_machine()->gpus || fake_is_broken("kfd-missing"))
		return refuse(ENOENT);
	return fake_is_broken(denial) ? refuse(EACCES) : fake_file_create(kind, gpu, 0);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
FAKE_EXPORT int open(const char *path, int flags, ...)
{
	if (!strcmp(path, "/dev/kfd"))
		return open_device("kfd", 0, flags, "kfd-denied");
	if (!strncmp(path, RENDER, strlen(RENDER)))
		return open_device("render",
				   (unsigned)strtoul(path + strlen(RENDER), NULL, 10) - FAKE_FIRST_RENDER_MINOR, flags,
				   "render-denied");
	if (!strncmp(path, NODES, strlen(NODES)))
		return open_sysfs(path + strlen(NODES));
	va_list args;
	va_start(args, flags);
	mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0;
	va_end(args);
	find_libc();
	return libc_open(path, flags, mode);
}

FAKE_EXPORT int access(const char *path, int mode)
{
	if (strcmp(path, "/dev/kfd") != 0)
		return faccessat(AT_FDCWD, path, mode, 0);
	return fake_is_broken("kfd-missing") ? refuse(ENOENT) : 0;
}

FAKE_EXPORT int ioctl(int fd, unsigned long request, ...)
{
	va_list args;
	va_start(args, request);
	void *argument = va_arg(args, void *);
	va_end(args);
	find_libc();
	if (fake_file_number(fd, "kfd") < 0)
		return libc_ioctl(fd, request, argument);
	int error = fake_kfd_ioctl(request, argument);
	return error ? refuse(error) : 0;
}

FAKE_EXPORT void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	/* The driver's offsets are never 0. */
	if (fd >= 0 && offset) {
		int error = 0, gpu = fake_file_number(fd, "rocr-render"), device = fd;
		if (gpu >= 0)
			error = fake_kfd_mmap_buffer((unsigned)gpu, address, size, (uint64_t)offset, &fd);
		else if (fake_file_number(fd, "kfd") >= 0)
			error = fake_kfd_mmap_doorbells(address, size, (uint64_t)offset, &fd);
		else if (fake_file_number(fd, "render") >= 0)
			error = EACCES;
		if (error) {
			errno = error;
			return MAP_FAILED;
		}
		if (fd != device) {
			REQUIRE(flags & MAP_SHARED);
			offset = 0;
		}
	}
	find_libc();
	return libc_mmap(address, size, protection, flags, fd, offset);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
