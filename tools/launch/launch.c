#include "tools/launch/launch.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PROGRAM program_invocation_short_name
#define CHUNK_BYTES 4096
#define STEP_BYTES 128
#define EXPLAIN_SECONDS 5
#define FIRST_PROGRESS_SECONDS 1
#define PROGRESS_SECONDS 3

enum rank_state {
	RANK_RUNNING,
	RANK_AT_BARRIER,
	RANK_FINISHED,
};

/* Shared by the ranks and the watchdog. It has no lock, as any process may be stopped or killed at any time. */
struct shared {
	_Atomic uint32_t wakeups; /* the futex of barriers */
	_Atomic bool stalled;
	struct slot {
		_Atomic uint64_t barriers, steps;
		_Atomic double seconds;
		_Atomic enum rank_state state;
		_Atomic bool dead, shows_progress;
		_Atomic char step[STEP_BYTES];
		sem_t events; /* in a process's first slot: one of its ranks has finished, or the job has stalled */
		char chunk[CHUNK_BYTES];
	} slots[];
};

struct job {
	struct launch launch;
	struct shared *shared;

	/* The watchdog's. */
	pid_t pids[LAUNCH_MAX_RANKS]; /* by first rank; 0 once reaped */
	uint64_t steps_seen[LAUNCH_MAX_RANKS];
	double waited[LAUNCH_MAX_RANKS], elapsed, next_progress;
};

struct rank_thread {
	struct rank rank; /* first, for thread_of() */
	const struct job *job;
	struct slot *slot, *first_slot;
	pthread_t id;
	bool passed;

	pthread_mutex_t lock; /* guards the rest */
	void (*explain)(void *argument);
	void *explain_argument;
};

static struct rank_thread *thread_of(struct rank *rank)
{
	return (struct rank_thread *)rank;
}

/* Exit handlers of GPU runtimes would wait for kernels that never end. */
void rank_give_up(void)
{
	fflush(stdout);
	_exit(STATUS_FAILED);
}

static _Noreturn void fail_system_call(const char *what, int error)
{
	fprintf(stderr, "%s: cannot %s: %s. Use fewer ranks, or raise the limits (ulimit -u, -v).\n", PROGRAM, what,
		strerror(error));
	rank_give_up();
}

void *launch_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		fail_system_call("map memory", errno);
	return memory;
}

pid_t launch_fork(void)
{
	/* Were it ignored, as the program's parent may leave it, exit statuses would be lost. */
	signal(SIGCHLD, SIG_DFL);
	fflush(NULL);
	pid_t pid = fork();
	if (pid < 0)
		fail_system_call("start a process", errno);
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

double launch_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

enum exit_status launch_flush(enum exit_status status)
{
	if (!fflush(stdout) && !ferror(stdout))
		return status;
	fprintf(stderr, "%s: the output could not be written in full\n", PROGRAM);
	return STATUS_FAILED;
}

static bool all_entered(const struct job *job, uint64_t round)
{
	for (const struct slot *slot = job->shared->slots; slot < job->shared->slots + job->launch.nranks; slot++)
		if (slot->barriers < round && !slot->dead)
			return false;
	return true;
}

static void wake_barrier(struct shared *shared)
{
	shared->wakeups++;
	syscall(SYS_futex, &shared->wakeups, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void rank_barrier(struct rank *rank)
{
	struct rank_thread *thread = thread_of(rank);
	struct shared *shared = thread->job->shared;
	uint64_t round = ++thread->slot->barriers;
	if (all_entered(thread->job, round)) {
		wake_barrier(shared);
		return;
	}
	thread->slot->state = RANK_AT_BARRIER;
	for (uint32_t seen = shared->wakeups; !all_entered(thread->job, round); seen = shared->wakeups)
		syscall(SYS_futex, &shared->wakeups, FUTEX_WAIT, seen, NULL, NULL, 0);
	thread->slot->state = RANK_RUNNING;
}

int rank_gather(void *self, const void *mine, void *all, size_t bytes)
{
	struct rank *rank = self;
	struct slot *slots = thread_of(rank)->job->shared->slots;
	for (size_t at = 0; at < bytes; at += CHUNK_BYTES) {
		size_t size = MIN(bytes - at, CHUNK_BYTES);
		memcpy(slots[rank->index].chunk, (const char *)mine + at, size);
		rank_barrier(rank);
		for (int peer = 0; peer < rank->count; peer++)
			memcpy((char *)all + (size_t)peer * bytes + at, slots[peer].chunk, size);
		rank_barrier(rank);
	}
	return 0;
}

uint64_t rank_max(struct rank *rank, uint64_t mine)
{
	uint64_t all[LAUNCH_MAX_RANKS] = {0}, max = 0;
	rank_gather(rank, &mine, all, sizeof(mine));
	for (int peer = 0; peer < rank->count; peer++)
		max = MAX(max, all[peer]);
	return max;
}

uint64_t rank_sum(struct rank *rank, uint64_t mine)
{
	uint64_t all[LAUNCH_MAX_RANKS] = {0}, sum = 0;
	rank_gather(rank, &mine, all, sizeof(mine));
	for (int peer = 0; peer < rank->count; peer++)
		sum += all[peer];
	return sum;
}

static void start_step(struct slot *slot, const char *name)
{
	size_t length = strlen(name);
	for (size_t i = 0; i <= length; i++)
		slot->step[i] = name[i];
	slot->steps++;
}

static const char *step_of(const struct slot *slot, char name[STEP_BYTES])
{
	for (size_t i = 0; i < STEP_BYTES; i++)
		name[i] = slot->step[i];
	return name;
}

void rank_doing(struct rank *rank, const char *format, ...)
{
	char name[STEP_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(name, sizeof(name), format, arguments);
	va_end(arguments);
	start_step(thread_of(rank)->slot, name);
}

void rank_allow(struct rank *rank, double seconds)
{
	thread_of(rank)->slot->steps++;
	thread_of(rank)->slot->seconds = seconds;
}

void rank_show_progress(struct rank *rank, bool show)
{
	thread_of(rank)->slot->shows_progress = show;
}

void rank_on_stall(struct rank *rank, void (*explain)(void *argument), void *argument)
{
	struct rank_thread *thread = thread_of(rank);
	pthread_mutex_lock(&thread->lock);
	thread->explain = explain;
	thread->explain_argument = argument;
	pthread_mutex_unlock(&thread->lock);
}

static void report(const struct job *job, int rank, const char *message)
{
	char step[STEP_BYTES];
	fprintf(stderr, "%s: rank %d, %s: %s\n", PROGRAM, rank, step_of(&job->shared->slots[rank], step), message);
}

void rank_report(struct rank *rank, const char *format, ...)
{
	char message[2048];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	report(thread_of(rank)->job, rank->index, message);
}

static int first_in_process(const struct job *job, int rank)
{
	return rank - rank % job->launch.per_process;
}

static int ranks_in_process(const struct job *job, int first)
{
	return MIN(job->launch.per_process, job->launch.nranks - first);
}

void rank_die(struct rank *rank, int signal_number)
{
	struct rank_thread *thread = thread_of(rank);
	rank_allow(rank, thread->job->launch.seconds);
	for (int i = 0; i < ranks_in_process(thread->job, first_in_process(thread->job, rank->index)); i++)
		thread->first_slot[i].dead = true;
	wake_barrier(thread->job->shared);
	raise(signal_number);
	abort();
}

static void report_stall(const struct job *job, double seconds)
{
	static const char *const states[] = {"hung", "waits for the other ranks", "has finished"};
	const char *remedy = job->launch.remedy;
	fprintf(stderr, "%s: no progress for %g s%s%s\n", PROGRAM, seconds, remedy ? "; " : "", remedy ? remedy : "");
	for (int rank = 0; rank < job->launch.nranks; rank++) {
		/* As a subscript, GCC 12 would not read it atomically. */
		enum rank_state state = job->shared->slots[rank].state;
		report(job, rank, job->shared->slots[rank].dead ? "has died" : states[state]);
	}
	job->shared->stalled = true;
	for (int first = 0; first < job->launch.nranks; first += job->launch.per_process)
		sem_post(&job->shared->slots[first].events);
}

/* One turn of the watchdog. It counts its pauses rather than read a clock, so a job can be suspended whole. */
static void watch(struct job *job)
{
	double pause = MIN(MAX(job->elapsed / 16, 0.001), 0.02);
	usleep((useconds_t)(pause * 1e6));
	job->elapsed += pause;
	bool progress_due = job->elapsed >= job->next_progress;
	if (progress_due)
		job->next_progress += PROGRESS_SECONDS;

	for (int rank = 0; rank < job->launch.nranks && !job->shared->stalled; rank++) {
		const struct slot *slot = &job->shared->slots[rank];
		if (slot->state == RANK_FINISHED || !job->pids[first_in_process(job, rank)])
			continue;
		char step[STEP_BYTES];
		if (progress_due && slot->shows_progress)
			fprintf(stderr, "%s: %.0f s: %s\n", PROGRAM, job->elapsed, step_of(slot, step));
		/* Read before the steps, which rank_allow() raises first. */
		double seconds = slot->seconds;
		uint64_t steps = slot->steps;
		job->waited[rank] = steps == job->steps_seen[rank] ? job->waited[rank] + pause : 0;
		job->steps_seen[rank] = steps;
		if (job->waited[rank] > seconds)
			report_stall(job, seconds);
	}
}

static void *run_rank(void *argument)
{
	struct rank_thread *thread = argument;
	thread->passed = thread->job->launch.body(&thread->rank);
	thread->slot->state = RANK_FINISHED;
	sem_post(&thread->first_slot->events);
	return NULL;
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
	for (struct rank_thread *thread = threads; thread < threads + count; thread++) {
		pthread_mutex_lock(&thread->lock);
		if (thread->explain)
			thread->explain(thread->explain_argument);
	}
	rank_give_up();
}

static void apply_settings(const struct launch *launch)
{
	const char *rest = launch->settings ? launch->settings : "";
	char word[PATH_MAX], name[128];
	for (int used; sscanf(rest, "%4095s%n", word, &used) == 1; rest += used) {
		char *value = strchr(word, '=');
		if (!value) {
			fprintf(stderr, "%s: a job's settings are NAME=VALUE words, not '%s'\n", PROGRAM, word);
			rank_give_up();
		}
		bool is_short = launch->prefix && strncmp(word, "NCCL_", strlen("NCCL_")) != 0;
		snprintf(name, sizeof(name), "%s%.*s", is_short ? launch->prefix : "", (int)(value - word), word);
		setenv(name, value + 1, true);
	}
}

static void pose_as_host(void)
{
	char name[32];
	snprintf(name, sizeof(name), "gin-anvil-%d", (int)getpid());
	setenv("NCCL_HOSTID", name, true);
}

/* Runs the ranks of one process. Its own thread sleeps meanwhile, unless it is the watchdog. */
static enum exit_status run_process(struct job *job, int first)
{
	const struct launch *launch = &job->launch;
	struct slot *slots = job->shared->slots + first;
	apply_settings(launch);
	if (launch->as_hosts)
		pose_as_host();
	if (launch->enter)
		launch->enter(launch->arg);

	struct rank_thread threads[LAUNCH_MAX_RANKS];
	int count = ranks_in_process(job, first);
	for (int i = 0; i < count; i++) {
		threads[i] = (struct rank_thread){.rank = {first + i, launch->nranks, launch->arg},
						  .job = job,
						  .slot = slots + i,
						  .first_slot = slots,
						  .lock = PTHREAD_MUTEX_INITIALIZER};
		int error = pthread_create(&threads[i].id, NULL, run_rank, &threads[i]);
		if (error)
			fail_system_call("start a thread", error);
	}
	for (int running = count; running;) {
		if (launch->in_place)
			watch(job);
		running -= !(launch->in_place ? sem_trywait : sem_wait)(&slots->events);
		if (job->shared->stalled)
			explain_stall(threads, count);
	}

	start_step(slots, "exiting");
	slots->state = RANK_RUNNING;
	bool passed = true;
	for (int i = 0; i < count; i++) {
		pthread_join(threads[i].id, NULL);
		passed &= threads[i].passed;
	}
	if (launch->leave)
		launch->leave(launch->arg);
	return passed ? STATUS_PASSED : STATUS_FAILED;
}

/* Forgets each process that has ended, and sets `result` if that fails the job. Returns how many are left. */
static int reap(struct job *job, enum exit_status *result)
{
	int left = 0;
	for (int first = 0, status; first < job->launch.nranks; first += job->launch.per_process) {
		pid_t ended = job->pids[first] ? waitpid(job->pids[first], &status, WNOHANG) : 0;
		if (ended < 0)
			fail_system_call("wait for a process", errno);
		if (ended)
			job->pids[first] = 0;
		left += job->pids[first] != 0;
		if (!ended || !status || job->shared->slots[first].dead)
			continue;

		char step[STEP_BYTES];
		int code = WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_FAILED;
		*result = code == STATUS_NO_PLATFORM ? STATUS_NO_PLATFORM : STATUS_FAILED;
		if (WIFSIGNALED(status))
			fprintf(stderr, "%s: the process of rank %d was ended by a signal: %s (%s)\n", PROGRAM, first,
				strsignal(WTERMSIG(status)), step_of(&job->shared->slots[first], step));
		else if (code != (int)*result)
			fprintf(stderr, "%s: the process of rank %d ended with status %d\n", PROGRAM, first, code);
	}
	return left;
}

static enum exit_status run_children(struct job *job)
{
	for (int first = 0; first < job->launch.nranks; first += job->launch.per_process) {
		job->pids[first] = launch_fork();
		if (!job->pids[first])
			exit(launch_flush(run_process(job, first)));
	}
	enum exit_status result = STATUS_PASSED;
	while (!job->shared->stalled && reap(job, &result) && !result)
		watch(job);
	bool stalled = job->shared->stalled;
	for (double end = job->elapsed + EXPLAIN_SECONDS; stalled && job->elapsed < end && reap(job, &result);)
		watch(job);

	for (int first = 0; first < job->launch.nranks; first++) {
		if (job->pids[first] && stalled)
			fprintf(stderr, "%s: the process of rank %d is stopped or stuck, and is killed\n", PROGRAM,
				first);
		if (job->pids[first])
			kill(job->pids[first], SIGKILL);
	}
	for (int first = 0; first < job->launch.nranks; first++)
		if (job->pids[first])
			waitpid(job->pids[first], NULL, 0);
	return stalled ? STATUS_FAILED : result;
}

enum exit_status launch_run(const struct launch *launch)
{
	if (launch->nranks < 1 || launch->nranks > LAUNCH_MAX_RANKS) {
		fprintf(stderr, "%s: a job has 1 to %d ranks, not %d\n", PROGRAM, LAUNCH_MAX_RANKS, launch->nranks);
		return STATUS_USAGE;
	}
	size_t size = sizeof(struct shared) + (size_t)launch->nranks * sizeof(struct slot);
	struct job job = {.launch = *launch, .shared = launch_shared(size), .next_progress = FIRST_PROGRESS_SECONDS};
	if (!launch->per_process || launch->in_place)
		job.launch.per_process = launch->nranks;
	for (struct slot *slot = job.shared->slots; slot < job.shared->slots + launch->nranks; slot++) {
		slot->seconds = launch->seconds;
		start_step(slot, "starting");
		sem_init(&slot->events, true, 0);
	}
	job.pids[0] = getpid();
	enum exit_status result = launch->in_place ? run_process(&job, 0) : run_children(&job);
	munmap(job.shared, size);
	return result;
}
