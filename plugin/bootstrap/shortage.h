/*
 * A rank that lacks the memory to speak cannot say so either: its peers would wait for the timeout, or take a call for
 * done that failed here. So the bootstrap, alone in the library, waits a moment for memory before it gives up.
 */
#ifndef ANVIL_BOOTSTRAP_SHORTAGE_H
#define ANVIL_BOOTSTRAP_SHORTAGE_H

#include <stdbool.h>
#include <stddef.h>

/* After a failed call: pauses and returns true if errno tells of a shortage, until `*tries`, from 0, is too many. */
bool anvil_shortage_may_pass(unsigned *tries);

/* realloc(), tried for as long. */
void *anvil_realloc_retrying(void *memory, size_t bytes);

#endif
