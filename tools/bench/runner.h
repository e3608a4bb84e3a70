/*
 * What all benchmarks share: cases chosen by name, one way to sum up samples, and one report, as tables or as JSON.
 * Every rank may call the functions that take a rank; only rank 0 prints.
 */
#ifndef ANVIL_TOOLS_BENCH_RUNNER_H
#define ANVIL_TOOLS_BENCH_RUNNER_H

#include <math.h>

#include "tools/cli/cli.h"
#include "tools/cli/json.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Fewer have no 99th percentile but their maximum. */
#define MIN_SAMPLES 100

/* With no samples, both figures are NaN. */
struct spread {
	double median, p99;
	uint32_t samples;
};

/* Each figure is the least sample that so many of them do not exceed. Sorts the samples. */
struct spread spread_of(double *samples, size_t count);
/* Collective. Each sample becomes the largest that any rank has in its place. */
struct spread spread_of_slowest(struct rank *rank, double *samples, size_t count);
struct spread one_sample(double value);
/* Turns times into `work / time`, so that the 99th percentile is still the slow end. */
struct spread rate_of(struct spread times, double work);

struct row {
	const char *name, *title, *unit;
	uint64_t bytes; /* of each operation, or 0 */
	struct spread value;
	const char *baseline_title; /* or null */
	struct spread baseline;
	/* Where a sample above is the mean of many round trips: those timed one by one, in microseconds. */
	struct spread trips, baseline_trips;
};

/* A table in the columns of nccl-tests. */
struct size_table {
	const char *name; /* of our side in JSON */
	const char *ours, *baseline, *timed, *type;
};

struct figures {
	double time;	      /* microseconds an operation, back to back */
	double algbw, busbw;  /* GB/s */
	uint64_t wrong;	      /* elements */
	struct spread spread; /* of what the table calls `timed` */
};

struct size_row {
	const struct size_table *table;
	uint64_t bytes, count;
	struct figures ours, baseline;
};

struct bench_case {
	struct part part;
	void (*run)(void *state);
	const char *settings; /* of the job that it needs, where a benchmark runs several */
};

/* Before any rank starts. One report may span several jobs. */
void bench_begin(const struct options *options);
/* Runs a case if --only selects it. */
void bench_run_case(struct rank *rank, const struct bench_case *chosen, void *state);
/* A line above the tables. Does nothing for JSON, nor once there are rows. */
void bench_heading(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The writer of the top object's members, before the first row; otherwise null, as for tables. */
struct json *bench_facts(void);

void bench_row(struct rank *rank, const struct row *row);
void bench_size(struct rank *rank, const struct size_row *row);
/* Once, after the last row. Returns the writer of further members, or null. */
struct json *bench_end_rows(void);
enum exit_status bench_end(enum exit_status status);

struct text {
	char at[32];
};
struct text size_text(uint64_t bytes);
struct text number_text(double number, const char *suffix);

/* Of all threads of this process. */
double process_cpu_seconds(void);

#ifdef __cplusplus
}
#endif

#endif
