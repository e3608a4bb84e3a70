/* For the tests of collectives that fail. */
#ifndef ANVIL_TESTS_COLL_FAILURES_H
#define ANVIL_TESTS_COLL_FAILURES_H

#include "streams.h"

#define SIZE 4096

/*
 * Between processes, as ThreadSanitizer would object to what a released stream does to memory. In an invalid
 * collective that is allowed.
 */
static inline void on_every_path(int nranks, void (*body)(struct test_rank *self))
{
	static const char *const paths[] = {BY_STREAMS, BY_KERNEL, BY_RINGS};
	for (size_t i = 0; i < ANVIL_COUNT_OF(paths); i++)
		test_run_ranks((struct test_job){.nranks = nranks, .per_process = 1, .settings = paths[i]}, body);
}

static inline int gather(struct test_fixture *f, size_t recv_at)
{
	return anvil_all_gather(f->window.bytes, f->window.bytes + recv_at, 128, ANVIL_UINT8, f->comm, f->stream);
}

static inline void check_failure(struct test_fixture *f, const char *part)
{
	int err = anvil_stream_synchronize(f->comm, f->stream);
	CHECK(err);
	CHECK_CONTAINS(anvil_last_error(), part);
	CHECK_REFUSED(gather(f, 1024), err, part);
}

#endif
