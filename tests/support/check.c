#include "tests/support/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static pid_t main_thread;

__attribute__((constructor)) static void remember_main_thread(void)
{
	main_thread = gettid();
}

void test_fail(const char *file, int line, const char *format, ...)
{
	char message[4096];
	va_list args;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	fprintf(stderr, "%s:%d: %s\n", file, line, message);
	if (gettid() == main_thread)
		_fail(file, line);
	_exit(EXIT_FAILURE);
}

void test_check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected)
{
	if (actual != expected)
		test_fail(file, line, "%s is %" PRId64 " (%#" PRIx64 "), not %" PRId64 " (%#" PRIx64 ")", what,
			  (int64_t)actual, actual, (int64_t)expected, expected);
}

void test_check_bytes(const char *file, int line, const char *what, const void *actual, const void *expected,
		      size_t size)
{
	const uint8_t *got = actual, *wanted = expected;
	if (!memcmp(got, wanted, size))
		return;
	size_t at = 0;
	while (at + 1 < size && got[at] == wanted[at])
		at++;
	test_fail(file, line, "byte %zu of %zu at %s is %#x, not %#x", at, size, what, got[at], wanted[at]);
}

void test_check_filled(const char *file, int line, const char *what, const void *actual, uint8_t byte, size_t size)
{
	const uint8_t *got = actual;
	if (!size || (got[0] == byte && !memcmp(got, got + 1, size - 1)))
		return;
	size_t at = 0;
	while (at + 1 < size && got[at] == byte)
		at++;
	test_fail(file, line, "byte %zu of %zu at %s is %#x, not %#x", at, size, what, got[at], byte);
}

void test_check_contains(const char *file, int line, const char *text, const char *part)
{
	if (!strstr(text, part))
		test_fail(file, line, "\"%s\" is not in \"%s\"", part, text);
}

double test_seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void test_sleep_us(unsigned microseconds)
{
	usleep(microseconds);
}

void test_set(const char *name, const char *format, ...)
{
	char variable[128], value[128];
	snprintf(variable, sizeof(variable), "NCCL_GIN_ANVIL_%s", name);
	if (!format) {
		CHECK_OK(unsetenv(variable));
		return;
	}
	va_list args;
	va_start(args, format);
	vsnprintf(value, sizeof(value), format, args);
	va_end(args);
	CHECK_OK(setenv(variable, value, true));
}

void test_default_environment(void)
{
	CHECK_OK(setenv("NCCL_GIN_ANVIL_PLATFORM", "cpu", false));
	CHECK_OK(setenv("NCCL_SOCKET_IFNAME", "lo", false));
}

/* libfabric 1.17's TCP provider loses a few hundred bytes for each endpoint and connection. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:libfabric.so\n";
}
