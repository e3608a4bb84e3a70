/*
 * Runs a function as the ranks of a job on this host, as threads, as processes or as both, under a watchdog. Ranks wait
 * for each other, so one that fails or hangs ends the whole job. It says why on stderr.
 */
#ifndef ANVIL_TOOLS_LAUNCH_LAUNCH_H
#define ANVIL_TOOLS_LAUNCH_LAUNCH_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LAUNCH_MAX_RANKS 256

enum exit_status {
	STATUS_PASSED = 0,
	STATUS_FAILED = 1,
	STATUS_USAGE = 2,
	STATUS_NO_PLATFORM = 77, /* what test runners take for a skip */
	STATUS_CANNOT_RUN = 126, /* these two are a shell's */
	STATUS_NOT_FOUND = 127,
};

struct rank {
	int index, count;
	void *arg;
};

struct launch {
	int nranks;
	int per_process; /* ranks that are threads of one process; 0 means all */
	bool in_place;	 /* all are threads of the caller's process, which then ends if the job does not finish */
	bool as_hosts;	 /* each process poses as a host of its own */

	double seconds;	    /* for each step of a rank: see rank_doing() */
	const char *remedy; /* for a step that takes longer, or null */

	/* NAME=VALUE words for the ranks' environment, separated by spaces, or null. */
	const char *settings;
	const char *prefix; /* for those names that do not start with NCCL_, or null */

	bool (*body)(struct rank *rank); /* returns whether it passed */
	/* Each process calls these, unless they are null, before its first rank starts and after its last has ended. */
	void (*enter)(void *arg), (*leave)(void *arg);
	void *arg; /* each process has its own copy of what this points to, unless that is launch_shared() */
};

/* The caller must have no other thread. Returns STATUS_NO_PLATFORM if a process exits with that. */
enum exit_status launch_run(const struct launch *launch);

/* Zeroed memory that the caller shares with the processes of later jobs. Release it with munmap(). */
void *launch_shared(size_t size);
/* As fork(), for a child that ends with this process. */
pid_t launch_fork(void);
/* Seconds, on a clock that all ranks share. */
double launch_now(void);
/* Returns `status`, unless stdout could not be written. */
enum exit_status launch_flush(enum exit_status status);

void rank_barrier(struct rank *rank);
/* An anvil_allgather_fn. */
int rank_gather(void *rank, const void *mine, void *all, size_t bytes);
uint64_t rank_max(struct rank *rank, uint64_t mine);
uint64_t rank_sum(struct rank *rank, uint64_t mine);

/* Names the rank's next step, and starts its deadline afresh. */
void rank_doing(struct rank *rank, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Sets the time for each step from now on. */
void rank_allow(struct rank *rank, double seconds);
/* Whether the step's name goes to stderr every few seconds. */
void rank_show_progress(struct rank *rank, bool show);
/* Sets what another thread of its process calls, before the job ends, if a deadline passes. Accepts null. */
void rank_on_stall(struct rank *rank, void (*explain)(void *argument), void *argument);

/* Prints a line on stderr, behind the rank and its step. */
void rank_report(struct rank *rank, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Ends the job as failed. */
__attribute__((noreturn)) void rank_give_up(void);
#define rank_fail(rank, ...) (rank_report(rank, __VA_ARGS__), rank_give_up())

/*
 * Sends the rank's process a signal, from any of its threads. Its end does not fail the job, and barriers go on without
 * its ranks. After SIGSTOP, another rank must kill it.
 */
__attribute__((noreturn)) void rank_die(struct rank *rank, int signal_number);

#ifdef __cplusplus
}
#endif

#endif
