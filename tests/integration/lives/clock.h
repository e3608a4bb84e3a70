/* The monotonic clock of a program that links clock.c, and of the library in it: a test can make minutes pass. */
#ifndef ANVIL_TESTS_LIVES_CLOCK_H
#define ANVIL_TESTS_LIVES_CLOCK_H

#include "tests/support/check.h"

/* A sanitizer has its own stand-ins for the clock's calls. */
#define CLOCK_BENDS (!TEST_SANITIZED)

/* In the test's own process, before the ranks are forked. */
void clock_share(void);
/* For all of those processes at once. */
void clock_jump(unsigned seconds);
/* For this process, before it has threads. */
void clock_speed_up(unsigned factor);
double clock_true_seconds(void);

#endif
