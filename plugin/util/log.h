/* Logging and errors. Functions return 0 or a negative errno, and log once, where the fault is found. */
#ifndef ANVIL_UTIL_LOG_H
#define ANVIL_UTIL_LOG_H

#include <errno.h>
#include <stdbool.h>

#include "abi/nccl_plugin.h"

#define ANVIL_MESSAGE_BYTES 512
#define ANVIL_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Sends messages to the host library's logger; with NULL, to stderr. */
void anvil_log_to(nccl_logger_fn logger);

/* Whether NCCL_DEBUG asks for INFO or more. */
bool anvil_log_verbose(void);

void anvil_info(const char *format, ...) ANVIL_PRINTF(1);
void anvil_warn(const char *format, ...) ANVIL_PRINTF(1);

/* Keeps a message as this thread's last error, without logging it: for faults that a caller may recover from. */
void anvil_note_error(const char *format, ...) ANVIL_PRINTF(1);
void anvil_log_error(const char *format, ...) ANVIL_PRINTF(1);
const char *anvil_error_message(void);

/*
 * The process is exiting, and the GPU's driver has shut down before our threads have. It ends work as any error does,
 * but is nobody's fault: it is not logged, and the peers do not hear of it.
 */
#define ANVIL_EXITING (-EOWNERDEAD)

/* Both yield `err`. The message says who, what was observed, and what to do. */
#define anvil_fail(err, ...) (anvil_log_error(__VA_ARGS__), (err))
#define anvil_fail_quietly(err, ...) (anvil_note_error(__VA_ARGS__), (err))

#endif
