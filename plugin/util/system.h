/* What every layer needs: small macros, time, threads, host memory, and symbols of libraries opened at run time. */
#ifndef ANVIL_UTIL_SYSTEM_H
#define ANVIL_UTIL_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ANVIL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define ANVIL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define ANVIL_MAX(a, b) ((a) > (b) ? (a) : (b))

#define ANVIL_CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* Takes a node out of a list that is linked by `next`, and that holds it. */
#define ANVIL_UNLINK(head, node)                   \
	do {                                       \
		__typeof__(&(head)) at_ = &(head); \
		while (*at_ != (node))             \
			at_ = &(*at_)->next;       \
		*at_ = (node)->next;               \
	} while (0)

/* Keeps what one party writes off another's line. A GPU's lines are this long, and CPUs fetch theirs in pairs. */
#define ANVIL_CACHE_LINE 128

/* 2^64 over the golden ratio. It is odd, so multiplying by it loses nothing, and it spreads every bit upwards. */
#define ANVIL_GOLDEN_RATIO 0x9E3779B97F4A7C15ull

#if defined(__SANITIZE_THREAD__)
#define ANVIL_THREAD_SANITIZED 1
#elif defined(__has_feature)
#define ANVIL_THREAD_SANITIZED __has_feature(thread_sanitizer)
#else
#define ANVIL_THREAD_SANITIZED 0
#endif

#define ANVIL_US 1000ull
#define ANVIL_MS 1000000ull
#define ANVIL_SECOND 1000000000ull

static inline size_t anvil_round_up(size_t value, size_t multiple)
{
	return (value + multiple - 1) / multiple * multiple;
}

/* Monotonic, in nanoseconds, as are all times and durations. */
uint64_t anvil_now(void);
void anvil_sleep(uint64_t duration);

/* Waits on a default-initialised condition variable for at most `duration`. */
void anvil_cond_wait_for(pthread_cond_t *cond, pthread_mutex_t *lock, uint64_t duration);

/* Starts a thread that takes none of the application's signals. `name` has at most 15 characters. */
int anvil_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

/* Whether this process has memory at every page of the range. */
bool anvil_host_range_mapped(const void *address, size_t size);

/* The inode of an open file, or 0. */
uint64_t anvil_file_identity(int fd);

/* Aligned copies up to this size go word by word, atomically, as they may be of indices and flags that threads poll. */
#define ANVIL_CONTROL_COPY_BYTES (16U << 10)
void anvil_host_copy(void *dst, const void *src, size_t size);

/* A function to look up in a library that is opened at run time. */
struct anvil_symbol {
	const char *name;
	size_t offset; /* of its pointer in the caller's table */
};

/* Fills `table`. Returns the name of the first symbol that is missing, or NULL. */
const char *anvil_load_symbols(void *library, const struct anvil_symbol *symbols, size_t count, void *table);

#endif
