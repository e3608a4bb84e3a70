/* A library that the plugin takes for a release of NCCL or RCCL. */
#ifndef ANVIL_TESTS_SUPPORT_RELEASE_H
#define ANVIL_TESTS_SUPPORT_RELEASE_H

#include <stdarg.h>

#include "abi/nccl_plugin.h"

typedef void (*test_log_sink)(int level, const char *format, va_list args);

/* Returns a logger that lies in this library and passes its messages to `sink`. */
nccl_logger_fn test_release_pose(int version, test_log_sink sink);

ncclResult_t ncclGetVersion(int *version);

#endif
