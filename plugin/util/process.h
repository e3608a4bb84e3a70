/* The state of the process, which is the application's: its forks, its standard descriptors and its limits. */
#ifndef ANVIL_UTIL_PROCESS_H
#define ANVIL_UTIL_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Random, never 0, and another in a forked child. A process id would repeat in each PID namespace. */
uint64_t anvil_process_token(void);

/*
 * If descriptor 0, 1 or 2 is closed, the next socket or memory file gets its number, and with it all that is printed.
 * So from a hold to its release, each that is closed has a placeholder, on which reads and writes fail as before.
 */
void anvil_hold_standard_fds(void);
void anvil_release_standard_fds(void);
/* During a hold, before making descriptors: the application may have closed one since. */
void anvil_cover_standard_fds(void);

/* Whether the process is at its limit on open files. */
bool anvil_out_of_fds(void);

/* Returns the descriptor of a memory file of that size, or fails quietly, naming the limit that is in the way. */
int anvil_memory_file(const char *name, size_t size);

#endif
