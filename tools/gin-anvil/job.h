/*
 * A job on this host: ranks as threads or as processes, under a deadline. Ranks wait for each other inside kernels,
 * so one that cannot go on ends the whole job, and functions here and in session.h return no errors.
 */
#ifndef ANVIL_TOOLS_JOB_H
#define ANVIL_TOOLS_JOB_H

#include <sys/types.h>

#include "plugin/util/settings.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MAX_RANKS 64

enum exit_status {
	STATUS_PASSED = 0,
	STATUS_FAILED = 1,
	STATUS_USAGE = 2,
	STATUS_NO_PLATFORM = 77, /* what test runners take for a skip */
	STATUS_CANNOT_RUN = 126, /* these two are a shell's */
	STATUS_NOT_FOUND = 127,
};

struct options {
	int nranks; /* 0: a rank per GPU, and at least two */
	bool processes, json, markdown;
	const char *only;	   /* names separated by commas, or null */
	uint64_t deadline;	   /* for any one thing that a rank does */
	uint64_t operations, seed; /* 0 if not given */
};

struct job {
	struct options options;
	struct anvil_settings settings;
	const struct anvil_platform *platform;
	int devices, nranks;
	bool on_gpu;
	void *shared; /* the command's own */
};

struct rank {
	const struct job *job;
	int index, count;
};

/* Chooses the platform. If none is usable, returns false with the reason in anvil_error_message(). */
bool job_plan(const struct options *options, struct job *job);
/* Runs `body` for every rank, on that rank's GPU. It returns whether it passed. */
enum exit_status job_run(const struct job *job, bool (*body)(struct rank *rank));
/* Zeroed memory that all ranks share, even as processes. It lasts as long as the program. */
void *job_shared_memory(size_t size);
/* As fork(), for a child that ends with this process. */
pid_t job_fork(void);
/* Returns `status`, unless the output could not be written. */
enum exit_status job_flush_output(enum exit_status status);
bool job_selects(const struct job *job, const char *name);
/* "2 ranks as threads on 1 GPU" */
void job_describe(const struct job *job, char *out, size_t size);

void rank_barrier(struct rank *rank);
/* An anvil_allgather_fn. */
int rank_gather(void *rank, const void *mine, void *all, size_t bytes);
uint64_t rank_max(struct rank *rank, uint64_t mine);
uint64_t rank_sum(struct rank *rank, uint64_t mine);

/* Names what the rank does next, and starts its deadline afresh. */
void rank_doing(struct rank *rank, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Whether that name goes to stderr every few seconds. */
void rank_show_progress(struct rank *rank, bool show);
/* Sets what another thread calls, before the job ends, if a deadline passes. Accepts null. */
void rank_on_stall(struct rank *rank, void (*explain)(void *argument), void *argument);
void rank_report(struct rank *rank, const char *format, ...) __attribute__((format(printf, 2, 3)));
__attribute__((noreturn)) void rank_give_up(void);

#define rank_fail(rank, ...) (rank_report(rank, __VA_ARGS__), rank_give_up())

#ifdef __cplusplus
}
#endif

#endif
