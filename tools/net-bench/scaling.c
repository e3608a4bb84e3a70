/* What it costs a rank to join a job, each rank being a process and a host of its own. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "plugin/util/system.h"
#include "tools/net-bench/bench.h"

/* Resident memory, without the pages of files, which ranks share. */
static double own_kib(void)
{
	long resident, of_files;
	FILE *file = fopen("/proc/self/statm", "r");
	if (!file || fscanf(file, "%*d %ld %ld", &resident, &of_files) != 2)
		errx(EXIT_FAILURE, "cannot read /proc/self/statm");
	fclose(file);
	return (double)((resident - of_files) * sysconf(_SC_PAGESIZE)) / 1024;
}

/* From init to a context with two windows. */
static _Noreturn void join(struct meeting *meeting, int rank)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	const double kib = own_kib();
	pthread_barrier_wait(&meeting->barrier);
	const uint64_t start = anvil_now();
	void *side = plugin_contender.open(meeting, rank, 4096, false);
	meeting->seconds[rank] = (double)(anvil_now() - start) / ANVIL_SECOND;
	meeting->cpu_seconds[rank] = (double)clock() / CLOCKS_PER_SEC;
	meeting->kib[rank] = own_kib() - kib;
	pthread_barrier_wait(&meeting->barrier);
	plugin_contender.close(side);
	_exit(EXIT_SUCCESS);
}

static double largest(const double *values, int count)
{
	double most = 0;
	for (int i = 0; i < count; i++)
		most = ANVIL_MAX(most, values[i]);
	return most;
}

static struct meeting *run_job(int nranks)
{
	struct meeting *meeting = meeting_create(nranks);
	for (int rank = 0; rank < nranks; rank++) {
		pid_t child = fork();
		if (child < 0)
			err(EXIT_FAILURE, "fork");
		if (!child)
			join(meeting, rank);
	}
	for (int left = nranks, status; left; left--)
		if (wait(&status) < 0 || status)
			errx(EXIT_FAILURE, "a rank of %d failed", nranks);
	return meeting;
}

static void print_row(const char *name, double scale, const double *of_few, const double *of_many)
{
	const double few = scale * largest(of_few, 8), many = scale * largest(of_many, MAX_RANKS);
	printf("%-36s %10.0f %10.0f %7.2fx   at most 10x\n", name, few, many, many / few);
}

void measure_scaling(void)
{
	const struct meeting *few = run_job(8), *many = run_job(MAX_RANKS);
	printf("%-36s %10s %10s %8s   target\n", "The costliest rank of", "8", "80", "ratio");
	print_row("time to connect (ms)", 1e3, few->seconds, many->seconds);
	print_row("CPU time to connect (ms)", 1e3, few->cpu_seconds, many->cpu_seconds);
	print_row("memory (KiB)", 1, few->kib, many->kib);
}
