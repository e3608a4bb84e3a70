/* What a program will load, as far as the dynamic loader can tell before it runs. */
#ifndef ANVIL_TOOLS_RUN_LINKED_H
#define ANVIL_TOOLS_RUN_LINKED_H

#include <limits.h>
#include <stdbool.h>

struct linked {
	bool missing;		/* there is no such program */
	char library[PATH_MAX]; /* its NCCL or RCCL, linked or preloaded; empty if there is none */
	bool rccl;
	int release;		  /* as ncclGetVersion() gives it; 0 if the library could not be asked */
	bool lacks_shared_cudart; /* it links NCCL itself, and not libcudart.so */
};

/* Looks `program` up in PATH as a shell does. It is not run. */
void linked_find(const char *program, struct linked *out);

#endif
