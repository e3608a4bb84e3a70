/*
 * Runs a function as the ranks of a real NCCL communicator, on however few GPUs there are: rank r uses GPU r modulo
 * their number. Ranks live in child processes, and the caller is their watchdog, so it must not have used CUDA.
 *
 * Ranks that are threads on one GPU deadlock if one waits for the whole device (cudaDeviceSynchronize, cudaFree, the
 * legacy stream) while another's kernel waits for it. Use the rank's stream, and a barrier before freeing memory.
 */
#ifndef ANVIL_TOOLS_LAUNCH_NCCL_H
#define ANVIL_TOOLS_LAUNCH_NCCL_H

#include <cuda_runtime_api.h>
#include <nccl.h>

#include "tools/launch/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

#define JOB_MAX_RANKS 64
#define JOB_SKIPPED STATUS_NO_PLATFORM

struct job_rank {
	int rank, nranks;
	int device;
	ncclComm_t comm;     /* a body that aborts it sets this to null */
	cudaStream_t stream; /* non-blocking */
	void *arg;
	struct rank *launched;
};

struct job {
	int nranks;
	bool processes; /* one for each rank; otherwise ranks are threads of one */
	/* NAME=VALUE words, separated by spaces, that override the environment, as it does our defaults. */
	const char *settings;
	const ncclConfig_t *config; /* or null */
	void *arg;    /* each process has its own copy of what this points to, unless that is job_shared() */
	int per_host; /* unless 0, each process has this many ranks and poses as a host, whatever `processes` is */
};

/* Returns 0, JOB_SKIPPED if there is no GPU, or 1 after printing the step in which a rank failed or ran late. */
int job_run(const struct job *job, void (*body)(struct job_rank *self));

/* Names what the rank does from now on, and gives it that long. A body starts with 60 seconds. */
void job_step(struct job_rank *self, const char *name, double seconds);

/* Kills this rank's process, which does not fail the job. Barriers go on without it. */
__attribute__((noreturn)) void job_die(struct job_rank *self);

/* An anvil_allgather_fn whose `self` is the struct job_rank. */
int job_allgather(void *self, const void *mine, void *all, size_t bytes);
void job_barrier(struct job_rank *self);

/*
 * Collective. The driver maps streams onto a few hardware queues, and a process that has made many, as NCCL does, may
 * find two ranks' streams on one. A rank's work is then stuck behind another's that waits for it. This replaces the
 * stream of each rank that cannot run while those of the lower ranks are held.
 */
void job_own_queue(struct job_rank *self);

/* Zeroed memory that the caller shares with the ranks of later jobs. */
#define job_shared launch_shared
#define job_now launch_now

/* Zeroed memory from ncclMemAlloc(), registered as a symmetric window. Both calls are collective. */
struct job_window {
	void *memory;
	ncclWindow_t window;
};
struct job_window job_window_create(struct job_rank *self, size_t size);
void job_window_destroy(struct job_rank *self, struct job_window window);

/* Prints one line and ends the job. */
__attribute__((noreturn, format(printf, 1, 2))) void job_fail(const char *format, ...);

void job_check_cuda(cudaError_t result, const char *call);
void job_check_nccl(ncclResult_t result, const char *call);
#define JOB_CUDA(call) job_check_cuda(call, #call)
#define JOB_NCCL(call) job_check_nccl(call, #call)

#ifdef __cplusplus
}
#endif

#endif
