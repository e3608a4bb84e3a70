/* Gives every table with data calls the form of version 13, so that one mock host drives them all. */
#ifndef ANVIL_TESTS_PROXY_RMA_HOST_H
#define ANVIL_TESTS_PROXY_RMA_HOST_H

#include "tests/support/host.h"

/* Like test_host_open(), with test_logger(). */
struct test_host test_rma_open(struct test_rank *self, const char *symbol);

#endif
