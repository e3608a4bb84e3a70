/* A file in Chrome's trace format to which many ranks add, from any process. It is valid JSON between additions. */
#ifndef ANVIL_DIAG_TRACE_FILE_H
#define ANVIL_DIAG_TRACE_FILE_H

#include <sys/types.h>

#include "plugin/util/log.h"

struct anvil_trace_file {
	int fd;
	uint64_t origin; /* the anvil_now() of the file's time 0, modulo 2^64 */

	/* During an addition. */
	off_t end; /* of the last entry that is written */
	int error;
	size_t used;
	char pending[64 << 10];
};

/*
 * Empties the file, unless another rank has it open or this process has had it open before. Waits for other ranks'
 * additions last at most `timeout`. These return 0 or a negative errno, and log nothing.
 */
int anvil_trace_file_open(struct anvil_trace_file *file, const char *path, uint64_t timeout);
void anvil_trace_file_close(struct anvil_trace_file *file);

/* An addition is begin, any number of entries, and, if begin succeeded, end. */
int anvil_trace_file_begin(struct anvil_trace_file *file, uint64_t timeout);
void anvil_trace_file_add(struct anvil_trace_file *file, const char *format, ...) ANVIL_PRINTF(2);
int anvil_trace_file_end(struct anvil_trace_file *file);

#endif
