#include "plugin/util/process.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

static _Atomic uint64_t token;
static atomic_uint holds;
static atomic_uint placeholders; /* a bit per standard descriptor */

static void draw_token(void)
{
	uint64_t drawn = anvil_now();
	/* Where there is no randomness, listening fails too, and says so. */
	if (getrandom(&drawn, sizeof(drawn), 0) < 0)
		drawn += token;
	token = drawn | 1;
}

static void draw_first_token(void)
{
	draw_token();
	pthread_atfork(NULL, NULL, draw_token);
}

uint64_t anvil_process_token(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, draw_first_token);
	return token;
}

static int open_placeholder(void)
{
	return open("/", O_PATH | O_CLOEXEC);
}

void anvil_cover_standard_fds(void)
{
	int fd = open_placeholder();
	for (; fd >= 0 && fd <= STDERR_FILENO; fd = open_placeholder())
		placeholders |= 1U << fd;
	if (fd >= 0)
		close(fd);
}

void anvil_hold_standard_fds(void)
{
	holds++;
	anvil_cover_standard_fds();
}

void anvil_release_standard_fds(void)
{
	unsigned ours = --holds ? 0 : atomic_exchange(&placeholders, 0);
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		/* The application may have put a file of its own there. */
		int flags = ours >> fd & 1 ? fcntl(fd, F_GETFL) : -1;
		if (flags >= 0 && flags & O_PATH)
			close(fd);
	}
}

bool anvil_out_of_fds(void)
{
	int fd = open_placeholder();
	if (fd < 0)
		return errno == EMFILE || errno == ENFILE;
	close(fd);
	return false;
}

int anvil_memory_file(const char *name, size_t size)
{
	/* Beyond this limit ftruncate() raises SIGXFSZ, which kills. */
	struct rlimit limit;
	if (!getrlimit(RLIMIT_FSIZE, &limit) && size > limit.rlim_cur)
		return anvil_fail_quietly(-EFBIG,
					  "shared memory counts as a file, and files may have %llu bytes. Raise that "
					  "limit (ulimit -f).",
					  (unsigned long long)limit.rlim_cur);
	if (holds)
		anvil_cover_standard_fds();
	int fd = memfd_create(name, MFD_CLOEXEC);
	if (fd >= 0 && !ftruncate(fd, (off_t)size))
		return fd;
	int error = errno;
	if (fd >= 0)
		close(fd);
	return anvil_fail_quietly(-error, "%s. Ask for less, or raise the limit on open files (ulimit -n).",
				  strerror(error));
}
