#include "plugin/diag/trace_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "plugin/util/wait.h"

/* The origin is wall-clock time, which is all that hosts have in common. Every later entry starts with a comma. */
#define HEAD_TO_ORIGIN "{\"otherData\":{\"origin_unix_ns\":\""
#define HEAD HEAD_TO_ORIGIN "%" PRIu64 "\"},\"traceEvents\":[\n{\"ph\":\"M\",\"pid\":0,\"name\":\"gin-anvil\"}"
#define TAIL "\n]}\n"
#define TAIL_BYTES (sizeof(TAIL) - 1)
#define MAX_ENTRY 4096

/* Bytes of the file that stand for locks. */
enum {
	IN_USE,
	BEING_WRITTEN,
};

static int set_lock(int fd, off_t which, short type)
{
	struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = which, .l_len = 1};
	return fcntl(fd, F_OFD_SETLK, &lock) ? -errno : 0;
}

/* The holder may be a stopped process. */
static int lock_for_writing(const struct anvil_trace_file *file, uint64_t timeout)
{
	struct anvil_waiter waiter = anvil_waiter_begin(timeout);
	int err;
	do
		err = set_lock(file->fd, BEING_WRITTEN, F_WRLCK);
	while (err == -EAGAIN && anvil_waiter_pause(&waiter));
	return err;
}

static uint64_t unix_time(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * ANVIL_SECOND + (uint64_t)now.tv_nsec;
}

/* 0 if the file is no trace. */
static uint64_t read_origin(int fd)
{
	char head[sizeof(HEAD_TO_ORIGIN) + 20] = "";
	const size_t skip = strlen(HEAD_TO_ORIGIN);
	if (pread(fd, head, sizeof(head) - 1, 0) < 0 || strncmp(head, HEAD_TO_ORIGIN, skip) != 0)
		return 0;
	return strtoull(head + skip, NULL, 10);
}

/* Called with the file locked for writing. */
static int join(struct anvil_trace_file *file)
{
	/* Lets a process's communicators follow one another. A child of fork() starts afresh. */
	static _Atomic uint64_t last_origin;
	static _Atomic pid_t last_process;

	uint64_t origin = read_origin(file->fd);
	bool alone = !set_lock(file->fd, IN_USE, F_WRLCK);
	if (!origin || (alone && (origin != last_origin || getpid() != last_process))) {
		origin = unix_time();
		if (ftruncate(file->fd, 0) || dprintf(file->fd, HEAD TAIL, origin) < 0)
			return -errno;
	}
	last_origin = origin;
	last_process = getpid();
	file->origin = anvil_now() - (unix_time() - origin);
	return set_lock(file->fd, IN_USE, F_RDLCK);
}

int anvil_trace_file_open(struct anvil_trace_file *file, const char *path, uint64_t timeout)
{
	file->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
	if (file->fd < 0)
		return -errno;
	struct stat status;
	int err = fstat(file->fd, &status) || !S_ISREG(status.st_mode) ? -ESPIPE : lock_for_writing(file, timeout);
	if (err || (err = join(file)) || (err = set_lock(file->fd, BEING_WRITTEN, F_UNLCK)))
		close(file->fd);
	return err;
}

void anvil_trace_file_close(struct anvil_trace_file *file)
{
	/* A child of fork() would keep the lock. */
	set_lock(file->fd, IN_USE, F_UNLCK);
	close(file->fd);
}

int anvil_trace_file_begin(struct anvil_trace_file *file, uint64_t timeout)
{
	int err = lock_for_writing(file, timeout);
	if (err)
		return err;
	file->end = lseek(file->fd, -(off_t)TAIL_BYTES, SEEK_END);
	file->error = file->end < 0 ? -errno : 0;
	file->used = 0;
	return 0;
}

/* Each write brings its own tail, so a process that is killed between two leaves a file that opens. */
static void write_pending(struct anvil_trace_file *file)
{
	size_t bytes = file->used;
	file->used = 0;
	if (file->error)
		return;
	memcpy(file->pending + bytes, TAIL, TAIL_BYTES);
	ssize_t written = pwrite(file->fd, file->pending, bytes + TAIL_BYTES, file->end);
	if (written == (ssize_t)(bytes + TAIL_BYTES)) {
		file->end += (off_t)bytes;
		return;
	}
	file->error = written < 0 ? -errno : -ENOSPC;
	if (ftruncate(file->fd, file->end) || pwrite(file->fd, TAIL, TAIL_BYTES, file->end) < 0)
		file->error = -errno;
}

void anvil_trace_file_add(struct anvil_trace_file *file, const char *format, ...)
{
	if (sizeof(file->pending) - file->used < MAX_ENTRY + TAIL_BYTES + 2)
		write_pending(file);
	char *entry = stpcpy(file->pending + file->used, ",\n");
	va_list args;
	va_start(args, format);
	int length = vsnprintf(entry, MAX_ENTRY, format, args);
	va_end(args);
	if (length > 0 && length < MAX_ENTRY)
		file->used = (size_t)(entry + length - file->pending);
}

int anvil_trace_file_end(struct anvil_trace_file *file)
{
	write_pending(file);
	set_lock(file->fd, BEING_WRITTEN, F_UNLCK);
	return file->error;
}
