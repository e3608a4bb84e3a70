#include "tests/support/release.h"

static _Atomic int posed_version;
static _Atomic(test_log_sink) log_sink;

static void logger(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
{
	(void)subsystems, (void)file, (void)line;
	va_list args;
	va_start(args, format);
	test_log_sink sink = log_sink;
	sink(level, format, args);
	va_end(args);
}

nccl_logger_fn test_release_pose(int version, test_log_sink sink)
{
	posed_version = version;
	log_sink = sink;
	return logger;
}

ncclResult_t ncclGetVersion(int *version)
{
	*version = posed_version;
	return ncclSuccess;
}
