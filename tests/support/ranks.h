/*
 * Runs a function as several ranks, with an all-gather between them. Ranks always run in child processes, so a failed
 * check, a crash, a hang or a change to the environment ends with the one test. Inside, use the checks of check.h.
 */
#ifndef ANVIL_TESTS_SUPPORT_RANKS_H
#define ANVIL_TESTS_SUPPORT_RANKS_H

#include <sys/types.h>

#include "tests/support/check.h"

struct test_job {
	int nranks;	  /* 0 means 1 */
	int per_process;  /* 0: all are threads of one process; 1: a process each; 2: two threads in each, ... */
	unsigned seconds; /* the deadline; 0 means twice TEST_TIMEOUT_SECONDS */
	bool may_leak;	  /* otherwise each process must end with the descriptors, threads and mappings it began with */
	/* NAME=VALUE words, separated by spaces. A name that does not start with NCCL_ gets NCCL_GIN_ANVIL_ in front.
	 */
	const char *settings;
	void *arg; /* each process has its own copy of what this points to, unless that is test_shared() */
};

struct test_rank {
	int rank, nranks;
	void *arg;
	struct rank *launched;
};

/* Call it on the main thread, while the test program has no other. Applies test_default_environment(). */
void test_run_ranks(struct test_job job, void (*body)(struct test_rank *self));

/* An anvil_allgather_fn whose `self` is the struct test_rank. */
int test_allgather(void *self, const void *mine, void *all, size_t bytes);
void test_barrier(struct test_rank *self);

/* Kills this rank's process, which does not fail the test. Barriers go on without its ranks. */
_Noreturn void test_die(struct test_rank *self);
/* The same by another signal, from any of its threads. After SIGSTOP, another rank must kill the process. */
_Noreturn void test_die_by(struct test_rank *self, int signal_number);
/* Whether a SIGSTOP has taken effect. */
bool test_is_stopped(pid_t process);

/*
 * ThreadSanitizer cannot see an ordering that passes through another process, so in a job of several processes this
 * hides a window's bytes from it. Jobs of one process keep that check. The fixtures call it for their windows.
 */
void test_ordered_by_peers(void *bytes, size_t size);

/* Zeroed memory that the processes of later jobs share with the test. Release it with munmap(). */
void *test_shared(size_t size);

#endif
