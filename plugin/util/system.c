#include "plugin/util/system.h"

#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "plugin/util/fault.h"
#include "plugin/util/log.h"

static struct timespec to_timespec(uint64_t time)
{
	return (struct timespec){.tv_sec = (time_t)(time / ANVIL_SECOND), .tv_nsec = (long)(time % ANVIL_SECOND)};
}

uint64_t anvil_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * ANVIL_SECOND + (uint64_t)now.tv_nsec;
}

void anvil_sleep(uint64_t duration)
{
	struct timespec span = to_timespec(duration);
	nanosleep(&span, NULL);
}

void anvil_cond_wait_for(pthread_cond_t *cond, pthread_mutex_t *lock, uint64_t duration)
{
	struct timespec deadline = to_timespec(anvil_now() + duration);
	pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &deadline);
}

int anvil_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
	sigset_t all, saved;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	int err = anvil_fault("thread", ANVIL_ANY_RANK) ? EAGAIN : pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (err)
		return anvil_fail(-err, "cannot start thread %s: %s. Check the limit on processes (ulimit -u).", name,
				  strerror(err));
	pthread_setname_np(*thread, name);
	return 0;
}

bool anvil_host_range_mapped(const void *address, size_t size)
{
	uintptr_t slack = (uintptr_t)address % (uintptr_t)sysconf(_SC_PAGESIZE);
	return size < SIZE_MAX / 2 && !msync((char *)address - slack, size + slack, MS_ASYNC);
}

uint64_t anvil_file_identity(int fd)
{
	struct stat file;
	return fstat(fd, &file) ? 0 : file.st_ino;
}

/* Each word's acquire and release pair with those of the threads that store and poll it, as a GPU's copy would. */
void anvil_host_copy(void *dst, const void *src, size_t size)
{
	uintptr_t unaligned = (uintptr_t)dst | (uintptr_t)src | size;
	/* Control words are shared with kernels and engines on the CPU: these pair with their stores and loads. */
	if (size > ANVIL_CONTROL_COPY_BYTES || unaligned % 4)
		memmove(dst, src, size);
	else if (unaligned % 8)
		for (size_t i = 0; i < size / 4; i++)
			__atomic_store_n((uint32_t *)dst + i,
					 __atomic_load_n((const uint32_t *)src + i, __ATOMIC_ACQUIRE),
					 __ATOMIC_RELEASE);
	else
		for (size_t i = 0; i < size / 8; i++)
			__atomic_store_n((uint64_t *)dst + i,
					 __atomic_load_n((const uint64_t *)src + i, __ATOMIC_ACQUIRE),
					 __ATOMIC_RELEASE);
}

const char *anvil_load_symbols(void *library, const struct anvil_symbol *symbols, size_t count, void *table)
{
	for (size_t i = 0; i < count; i++) {
		void *address = dlsym(library, symbols[i].name);
		if (!address)
			return symbols[i].name;
		memcpy((char *)table + symbols[i].offset, (const void *)&address, sizeof(address));
	}
	return NULL;
}
