#include "clock.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/ranks.h"

#define SECOND 1000000000LL

static _Atomic int64_t own_offset, *offset = &own_offset;
static int64_t speed = 1, sped_up_at;

static int64_t nanoseconds(const struct timespec *time)
{
	return time->tv_sec * SECOND + time->tv_nsec;
}

static int64_t true_now(void)
{
	struct timespec now;
	syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	return nanoseconds(&now);
}

void clock_share(void)
{
	if (offset == &own_offset)
		offset = test_shared(sizeof(*offset));
}

void clock_jump(unsigned seconds)
{
	*offset += seconds * SECOND;
}

void clock_speed_up(unsigned factor)
{
	sped_up_at = true_now();
	speed = factor;
}

double clock_true_seconds(void)
{
	return (double)true_now() / SECOND;
}

#if CLOCK_BENDS
static int (*true_clock_gettime)(clockid_t clock, struct timespec *time);
static int (*true_clockwait)(pthread_cond_t *cond, pthread_mutex_t *lock, clockid_t clock, const struct timespec *time);

__attribute__((constructor)) static void find_true_calls(void)
{
	*(void **)&true_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
	*(void **)&true_clockwait = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
}

static struct timespec time_of(int64_t time)
{
	return (struct timespec){time / SECOND, time % SECOND};
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	int result =
		true_clock_gettime ? true_clock_gettime(clock, time) : (int)syscall(SYS_clock_gettime, clock, time);
	if (clock == CLOCK_MONOTONIC)
		*time = time_of((nanoseconds(time) - sped_up_at) * speed + sped_up_at + *offset);
	return result;
}

int pthread_cond_clockwait(pthread_cond_t *cond, pthread_mutex_t *lock, clockid_t clock, const struct timespec *time)
{
	struct timespec deadline = time_of((nanoseconds(time) - *offset - sped_up_at) / speed + sped_up_at);
	return true_clockwait(cond, lock, clock, clock == CLOCK_MONOTONIC ? &deadline : time);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
#endif
