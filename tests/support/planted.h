/* For wrappers of the device library that plant the fault which TEST_FAULT names. */
#ifndef ANVIL_TESTS_SUPPORT_PLANTED_H
#define ANVIL_TESTS_SUPPORT_PLANTED_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static inline bool has_fault(const char *name)
{
	const char *fault = getenv("TEST_FAULT");
	return fault && !strcmp(fault, name);
}

#endif
