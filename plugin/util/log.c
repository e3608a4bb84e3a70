#include "plugin/util/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
	NCCL_LEVEL_WARN = 2,
	NCCL_LEVEL_INFO = 3,
	NCCL_SUBSYSTEMS_INIT_AND_NET = 0x11,
};

static _Atomic(nccl_logger_fn) host_logger;
static _Thread_local char last_error[ANVIL_MESSAGE_BYTES];

void anvil_log_to(nccl_logger_fn logger)
{
	host_logger = logger;
}

bool anvil_log_verbose(void)
{
	const char *level = getenv("NCCL_DEBUG");
	return level && (!strcasecmp(level, "INFO") || !strcasecmp(level, "TRACE"));
}

static void emit(int level, const char *message)
{
	/* NCCL applies NCCL_DEBUG_SUBSYS to warnings too, so its own carry every bit. */
	unsigned long subsystems = level == NCCL_LEVEL_WARN ? ~0UL : NCCL_SUBSYSTEMS_INIT_AND_NET;
	nccl_logger_fn logger = host_logger;
	if (logger)
		logger(level, subsystems, "gin-anvil", 0, "gin-anvil: %s", message);
	else if (level == NCCL_LEVEL_WARN || anvil_log_verbose())
		fprintf(stderr, "gin-anvil: %s\n", message);
}

/* Formats into a buffer of its own, so that an argument may be the last error. */
#define FORMAT_MESSAGE(message, format)                    \
	char message[ANVIL_MESSAGE_BYTES];                 \
	va_list args;                                      \
	va_start(args, format);                            \
	vsnprintf(message, sizeof(message), format, args); \
	va_end(args)

void anvil_info(const char *format, ...)
{
	FORMAT_MESSAGE(message, format);
	emit(NCCL_LEVEL_INFO, message);
}

void anvil_warn(const char *format, ...)
{
	FORMAT_MESSAGE(message, format);
	emit(NCCL_LEVEL_WARN, message);
}

void anvil_note_error(const char *format, ...)
{
	FORMAT_MESSAGE(message, format);
	memcpy(last_error, message, strlen(message) + 1);
}

void anvil_log_error(const char *format, ...)
{
	FORMAT_MESSAGE(message, format);
	memcpy(last_error, message, strlen(message) + 1);
	emit(NCCL_LEVEL_WARN, message);
}

const char *anvil_error_message(void)
{
	return last_error;
}
