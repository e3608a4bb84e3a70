/* Counts the library's private mappings too, which /proc cannot tell from those that the C library keeps. */
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mappings.h"
#include "tests/support/check.h"

static _Atomic long mapped;

long test_mapped_bytes(void)
{
	return mapped;
}

#if !TEST_SANITIZED
static long in_whole_pages(size_t size)
{
	long page = sysconf(_SC_PAGESIZE);
	return ((long)size + page - 1) / page * page;
}

/* Meson builds with 64-bit file offsets, so this and the library's calls are both named mmap64. */
void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	__typeof__(mmap) *next = dlsym(RTLD_NEXT, "mmap64"); /* a fake driver's, or the C library's */
	void *result = next(address, size, protection, flags, fd, offset);
	if (result != MAP_FAILED && !(flags & MAP_FIXED))
		mapped += in_whole_pages(size);
	return result;
}

int munmap(void *address, size_t size)
{
	int result = (int)syscall(SYS_munmap, address, size);
	if (!result)
		mapped -= in_whole_pages(size);
	return result;
}
#endif
