/*
 * Checks that work on any thread and in any process. On the main thread of the test program a failure is cmocka's;
 * anywhere else it ends the process, which test_run_ranks() turns into a failure of the one test.
 */
#ifndef ANVIL_TESTS_SUPPORT_CHECK_H
#define ANVIL_TESTS_SUPPORT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* The head of a cmocka test, and of a setup or teardown function. */
#define TEST(name) static void name(void **state __attribute__((unused)))
#define TEST_HOOK(name) static int name(void **state __attribute__((unused)))

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
#define CHECK_EQ(actual, expected) \
	test_check_equal(__FILE__, __LINE__, #actual, (uint64_t)(actual), (uint64_t)(expected))
#define CHECK_OK(call) test_check_equal(__FILE__, __LINE__, #call, (uint64_t)(call), 0)
#define CHECK_BYTES(actual, expected, size) test_check_bytes(__FILE__, __LINE__, #actual, actual, expected, size)
#define CHECK_FILLED(actual, byte, size) test_check_filled(__FILE__, __LINE__, #actual, actual, byte, size)
#define CHECK_CONTAINS(text, part) test_check_contains(__FILE__, __LINE__, text, part)

/* An output that a failed call must leave alone. */
#define UNTOUCHED ((void *)0x5EED)

/* Long enough for a sanitizer on a loaded machine: only a hang reaches it. */
#define TEST_TIMEOUT_SECONDS 60

/* Polls until the condition holds. */
#define CHECK_EVENTUALLY(condition)                                            \
	for (double since_ = test_seconds(); !(condition); test_sleep_us(100)) \
		if (test_seconds() - since_ > TEST_TIMEOUT_SECONDS)            \
	FAIL("%s is still false after %d s", #condition, TEST_TIMEOUT_SECONDS)

_Noreturn void test_fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
void test_check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected);
void test_check_bytes(const char *file, int line, const char *what, const void *actual, const void *expected,
		      size_t size);
void test_check_filled(const char *file, int line, const char *what, const void *actual, uint8_t byte, size_t size);
void test_check_contains(const char *file, int line, const char *text, const char *part);

double test_seconds(void);
void test_sleep_us(unsigned microseconds);

/* Sets NCCL_GIN_ANVIL_<name>; a null format unsets it. No other thread may be reading the environment. */
void test_set(const char *name, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Chooses the CPU platform and the loopback interface, unless the environment has chosen. */
void test_default_environment(void);

/* Runs only the tests that match the program's argument, a pattern with * and ?, if it has one. */
#define TEST_MAIN(...)                                                 \
	int main(int argc, char **argv)                                \
	{                                                              \
		const struct CMUnitTest tests[] = {__VA_ARGS__};       \
		if (argc > 1)                                          \
			cmocka_set_test_filter(argv[1]);               \
		return cmocka_run_group_tests(tests, NULL, NULL) != 0; \
	}

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define TEST_SANITIZED 1
#elif defined(__has_feature)
#define TEST_SANITIZED (__has_feature(thread_sanitizer) || __has_feature(address_sanitizer))
#else
#define TEST_SANITIZED 0
#endif

#endif
