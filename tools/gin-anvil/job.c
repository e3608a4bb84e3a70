#include "job.h"

#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "plugin/platform/platform.h"
#include "plugin/util/log.h"
#include "plugin/util/wait.h"
#include "vendor.h"

#define CHUNK_BYTES 1024
#define WATCH_INTERVAL (20 * ANVIL_MS)
#define FIRST_PROGRESS ANVIL_SECOND
#define PROGRESS_INTERVAL (3 * ANVIL_SECOND)
#define EXPLAIN_SECONDS 5

/* Shared by all ranks. */
struct meeting {
	_Atomic uint64_t barriers_entered[MAX_RANKS];
	_Atomic bool stalled, broken;
	_Atomic uint64_t watched_at; /* when any process last looked at its deadlines */
	char piece[MAX_RANKS][CHUNK_BYTES];
};

struct rank_thread {
	struct rank rank;
	struct meeting *meeting;
	bool (*body)(struct rank *rank);
	pthread_t id;
	_Atomic bool at_barrier, done, shows_progress;
	bool passed;

	pthread_mutex_t lock; /* guards the rest */
	char doing[128];
	uint64_t since;
	void (*explain)(void *argument);
	void *explain_argument;
};

static struct rank_thread *thread_of(struct rank *rank)
{
	return ANVIL_CONTAINER_OF(rank, struct rank_thread, rank);
}

/* Exit handlers of GPU runtimes would wait for kernels that never end. */
void rank_give_up(void)
{
	fflush(stdout);
	_exit(STATUS_FAILED);
}

static _Noreturn void fail_system_call(const char *what, int error)
{
	fprintf(stderr, "gin-anvil: cannot %s: %s. Use fewer ranks, or raise the limits (ulimit -u, -v).\n", what,
		strerror(error));
	rank_give_up();
}

void *job_shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		fail_system_call("map memory", errno);
	return memory;
}

pid_t job_fork(void)
{
	/* Were it ignored, as a launcher may leave it, exit statuses would be lost. */
	signal(SIGCHLD, SIG_DFL);
	fflush(NULL);
	pid_t pid = fork();
	if (pid < 0)
		fail_system_call("start a process", errno);
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

enum exit_status job_flush_output(enum exit_status status)
{
	if (!fflush(stdout) && !ferror(stdout))
		return status;
	fprintf(stderr, "gin-anvil: the output could not be written in full\n");
	return STATUS_FAILED;
}

void rank_barrier(struct rank *rank)
{
	struct rank_thread *thread = thread_of(rank);
	_Atomic uint64_t *entered = thread->meeting->barriers_entered;
	uint64_t round = ++entered[rank->index], start = anvil_now();
	thread->at_barrier = true;
	for (int peer = 0; peer < rank->count; peer++)
		while (entered[peer] < round)
			anvil_backoff(start);
	thread->at_barrier = false;
}

int rank_gather(void *self, const void *mine, void *all, size_t bytes)
{
	struct rank *rank = self;
	struct meeting *meeting = thread_of(rank)->meeting;
	for (size_t at = 0; at < bytes; at += CHUNK_BYTES) {
		size_t size = ANVIL_MIN(bytes - at, CHUNK_BYTES);
		memcpy(meeting->piece[rank->index], (const char *)mine + at, size);
		rank_barrier(rank);
		for (int peer = 0; peer < rank->count; peer++)
			memcpy((char *)all + (size_t)peer * bytes + at, meeting->piece[peer], size);
		rank_barrier(rank);
	}
	return 0;
}

uint64_t rank_max(struct rank *rank, uint64_t mine)
{
	uint64_t all[MAX_RANKS] = {0}, max = 0;
	rank_gather(rank, &mine, all, sizeof(mine));
	for (int peer = 0; peer < rank->count; peer++)
		max = ANVIL_MAX(max, all[peer]);
	return max;
}

uint64_t rank_sum(struct rank *rank, uint64_t mine)
{
	uint64_t all[MAX_RANKS] = {0}, sum = 0;
	rank_gather(rank, &mine, all, sizeof(mine));
	for (int peer = 0; peer < rank->count; peer++)
		sum += all[peer];
	return sum;
}

void rank_doing(struct rank *rank, const char *format, ...)
{
	struct rank_thread *thread = thread_of(rank);
	va_list arguments;
	va_start(arguments, format);
	pthread_mutex_lock(&thread->lock);
	vsnprintf(thread->doing, sizeof(thread->doing), format, arguments);
	thread->since = anvil_now();
	pthread_mutex_unlock(&thread->lock);
	va_end(arguments);
}

void rank_show_progress(struct rank *rank, bool show)
{
	thread_of(rank)->shows_progress = show;
}

void rank_on_stall(struct rank *rank, void (*explain)(void *argument), void *argument)
{
	struct rank_thread *thread = thread_of(rank);
	pthread_mutex_lock(&thread->lock);
	thread->explain = explain;
	thread->explain_argument = argument;
	pthread_mutex_unlock(&thread->lock);
}

void rank_report(struct rank *rank, const char *format, ...)
{
	char message[2 * ANVIL_MESSAGE_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	fprintf(stderr, "gin-anvil: rank %d, %s: %s\n", rank->index, thread_of(rank)->doing, message);
}

static void *run_rank(void *argument)
{
	struct rank_thread *thread = argument;
	const struct job *job = thread->rank.job;
	if (job->platform->probe() || vendor_use_device(job->platform, thread->rank.index % job->devices))
		rank_fail(&thread->rank, "%s", anvil_error_message());
	thread->passed = thread->body(&thread->rank);
	thread->done = true;
	return NULL;
}

static bool overdue(struct rank_thread *thread)
{
	pthread_mutex_lock(&thread->lock);
	bool late = !thread->done && anvil_now() - thread->since > thread->rank.job->options.deadline;
	pthread_mutex_unlock(&thread->lock);
	return late;
}

static void show_progress(struct rank_thread *threads, int count, uint64_t elapsed)
{
	for (struct rank_thread *thread = threads; thread < threads + count; thread++) {
		pthread_mutex_lock(&thread->lock);
		if (thread->shows_progress && !thread->done)
			fprintf(stderr, "gin-anvil: %.0f s: %s\n", (double)elapsed / ANVIL_SECOND, thread->doing);
		pthread_mutex_unlock(&thread->lock);
	}
}

static void end_explanation(int signal_number)
{
	(void)signal_number;
	_exit(STATUS_FAILED);
}

static _Noreturn void explain_stall(struct rank_thread *threads, int count)
{
	/* Explaining reads the GPU's memory, and a driver that is stuck may not answer. */
	signal(SIGALRM, end_explanation);
	alarm(EXPLAIN_SECONDS);
	if (!atomic_exchange(&threads->meeting->stalled, true))
		fprintf(stderr, "gin-anvil: no progress for %g s; --deadline sets that time\n",
			(double)threads->rank.job->options.deadline / ANVIL_SECOND);
	for (struct rank_thread *thread = threads; thread < threads + count; thread++) {
		pthread_mutex_lock(&thread->lock);
		rank_report(&thread->rank, "%s",
			    thread->done	 ? "has finished"
			    : thread->at_barrier ? "waits for the other ranks"
						 : "hung");
	}
	for (struct rank_thread *thread = threads; thread < threads + count; thread++)
		if (thread->explain)
			thread->explain(thread->explain_argument);
	rank_give_up();
}

/* Runs some ranks in this process, and watches them. */
static enum exit_status run_threads(const struct job *job, struct meeting *meeting, int first, int count,
				    bool (*body)(struct rank *rank))
{
	struct rank_thread threads[MAX_RANKS];
	for (int i = 0; i < count; i++) {
		threads[i] = (struct rank_thread){.rank = {job, first + i, job->nranks},
						  .meeting = meeting,
						  .body = body,
						  .lock = PTHREAD_MUTEX_INITIALIZER,
						  .doing = "starting",
						  .since = anvil_now()};
		int error = pthread_create(&threads[i].id, NULL, run_rank, &threads[i]);
		if (error)
			fail_system_call("start a thread", error);
	}
	uint64_t start = anvil_now(), next_progress = FIRST_PROGRESS;
	for (bool running = true; running;) {
		anvil_sleep(WATCH_INTERVAL);
		meeting->watched_at = anvil_now();
		uint64_t elapsed = anvil_now() - start;
		if (elapsed >= next_progress) {
			show_progress(threads, count, elapsed);
			next_progress = elapsed + PROGRESS_INTERVAL;
		}
		bool broken = meeting->broken, stalled = meeting->stalled;
		running = false;
		for (int i = 0; i < count; i++) {
			running |= !threads[i].done;
			stalled |= overdue(&threads[i]);
		}
		if (running && stalled)
			explain_stall(threads, count);
		if (running && broken)
			rank_give_up();
	}
	bool passed = true;
	for (int i = 0; i < count; i++) {
		pthread_join(threads[i].id, NULL);
		passed &= threads[i].passed;
	}
	return passed ? STATUS_PASSED : STATUS_FAILED;
}

/* Forgets each process that has ended. Returns how many are left. */
static int reap(struct meeting *meeting, pid_t *pids, int count)
{
	int left = 0;
	for (int rank = 0, status; rank < count; rank++) {
		pid_t ended = pids[rank] ? waitpid(pids[rank], &status, WNOHANG) : 0;
		if (ended < 0)
			fail_system_call("wait for a process", errno);
		if (ended && WIFSIGNALED(status))
			fprintf(stderr, "gin-anvil: the process of rank %d was ended by a signal: %s\n", rank,
				strsignal(WTERMSIG(status)));
		if (ended && status)
			meeting->broken = true;
		pids[rank] = ended ? 0 : pids[rank];
		left += pids[rank] != 0;
	}
	return left;
}

enum exit_status job_run(const struct job *job, bool (*body)(struct rank *rank))
{
	struct meeting *meeting = job_shared_memory(sizeof(*meeting));
	if (!job->options.processes)
		return run_threads(job, meeting, 0, job->nranks, body);

	pid_t pids[MAX_RANKS];
	for (int rank = 0; rank < job->nranks; rank++)
		if (!(pids[rank] = job_fork()))
			exit(job_flush_output(run_threads(job, meeting, rank, 1, body)));
	/* A process that is stopped, or stuck in exit(), does not watch its own deadline. */
	for (uint64_t seen = 0, unwatched = 0; reap(meeting, pids, job->nranks); anvil_sleep(WATCH_INTERVAL)) {
		/* Counted, not timed, so that a job which is suspended whole can go on. */
		unwatched = meeting->watched_at == seen ? unwatched + WATCH_INTERVAL : 0;
		seen = meeting->watched_at;
		if (unwatched < (EXPLAIN_SECONDS + 1) * ANVIL_SECOND + (meeting->broken ? 0 : job->options.deadline))
			continue;
		for (int rank = 0; rank < job->nranks; rank++)
			if (pids[rank])
				fprintf(stderr,
					"gin-anvil: the process of rank %d is stopped or stuck, and is killed\n", rank);
		return STATUS_FAILED; /* its end kills them */
	}
	return meeting->broken ? STATUS_FAILED : STATUS_PASSED;
}
