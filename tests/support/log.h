/* A logger of NCCL's type that keeps what this process logs. Warnings are also printed. */
#ifndef ANVIL_TESTS_SUPPORT_LOG_H
#define ANVIL_TESTS_SUPPORT_LOG_H

#include "abi/nccl_plugin.h"
#include "tests/support/check.h"

void test_logger(int level, unsigned long subsystems, const char *file, int line, const char *format, ...);

/* How many messages, or how many warnings, hold `part`. */
int test_log_count(const char *part);
int test_warning_count(const char *part);
/* Whether the latest warning, which ncclGetLastError() would return, holds `part`. */
bool test_last_warning_has(const char *part);
void test_log_clear(void);

#define CHECK_WARNED(part) (test_warning_count(part) ? (void)0 : FAIL("no warning holds \"%s\"", part))

enum test_vendor {
	TEST_NCCL,
	TEST_RCCL,
};

/*
 * The same logger, but in a library with that vendor's file name whose ncclGetVersion() gives `version`, such as
 * 23007. The plugin takes test_logger() itself for an unknown host.
 */
nccl_logger_fn test_logger_of_release(enum test_vendor vendor, int version);

#endif
