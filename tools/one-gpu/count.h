/* How `gin-anvil run --one-gpu` tells the shim how many GPUs to show, and which variables the user had not set. */
#ifndef ANVIL_TOOLS_ONE_GPU_COUNT_H
#define ANVIL_TOOLS_ONE_GPU_COUNT_H

#include <stdlib.h>

#define ANVIL_SHIM_GPUS_VARIABLE "ANVIL_SHIM_GPUS"
#define ANVIL_SHIM_DEFAULTS_VARIABLE "ANVIL_SHIM_DEFAULTS"
#define ANVIL_SHIM_DEFAULT_GPUS "8"
#define ANVIL_SHIM_MAX_GPUS 64

/* 0 if the text is no such number. */
static inline int anvil_shim_parse_gpus(const char *text)
{
	char *end;
	long gpus = strtol(text, &end, 10);
	return *end || gpus < 1 || gpus > ANVIL_SHIM_MAX_GPUS ? 0 : (int)gpus;
}

#endif
