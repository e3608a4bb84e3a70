/* What gives the drop-in header to programs that run nvcc as they go. */
#ifndef ANVIL_TOOLS_RUN_JIT_H
#define ANVIL_TOOLS_RUN_JIT_H

#include <stdbool.h>

/* Below the folder of the headers. */
#define JIT_FOLDER "anvil/jit"

/* Calls `set` for each variable. Returns false if there is no memory. */
bool jit_set_variables(const char *headers, void (*set)(const void *arg, const char *name, const char *value),
		       const void *arg);

#endif
