/* A table by size in the columns of nccl-tests, for `gin-anvil bench` and coll-bench. */
#ifndef ANVIL_TOOLS_FIGURES_H
#define ANVIL_TOOLS_FIGURES_H

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Fewer have no 99th percentile but their maximum. */
#define MIN_SAMPLES 100

/* Of operations that were timed one by one, in microseconds. With no samples, both are NaN. */
struct spread {
	double median, p99;
	uint32_t samples;
};

/* One way of moving one size. */
struct figures {
	double time;	     /* microseconds an operation, back to back */
	double algbw, busbw; /* GB/s */
	uint64_t wrong;	     /* elements */
	struct spread spread;
};

static inline int compare_doubles(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The least sample that `percent` of them do not exceed. Sorts them. */
static inline double percentile(double *samples, uint32_t count, uint32_t percent)
{
	qsort(samples, count, sizeof(*samples), compare_doubles);
	return count ? samples[(count * percent + 99) / 100 - 1] : NAN;
}

static inline struct spread spread_of(double *samples, uint32_t count)
{
	struct spread spread = {percentile(samples, count, 50), percentile(samples, count, 99), count};
	return spread;
}

/* `timed` says what the median and the percentile are of. */
static inline void print_figures_header(const char *ours, const char *baseline, const char *timed)
{
	printf("#%28s  %-29s  %-16s  %-29s  %s\n", "", ours, timed, baseline, timed);
	printf("#%10s %10s %6s", "size", "count", "type");
	for (int side = 0; side < 2; side++)
		printf("  %7s %7s %6s %6s  %8s %7s", "time", "algbw", "busbw", "#wrong", "median", "p99");
	printf("\n#%10s %10s %6s", "(B)", "(elements)", "");
	for (int side = 0; side < 2; side++)
		printf("  %7s %7s %6s %6s  %8s %7s", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(us)");
	printf("\n");
}

static inline void print_figure(int width, double number)
{
	if (isfinite(number))
		printf(" %*.*f", width, number >= 1000 ? 0 : number >= 100 ? 1 : number >= 1 ? 2 : 3, number);
	else
		printf(" %*s", width, "N/A");
}

static inline void print_figures(uint64_t bytes, uint64_t count, const char *type, const struct figures sides[2])
{
	printf("%11" PRIu64 " %10" PRIu64 " %6s", bytes, count, type);
	for (const struct figures *side = sides; side < sides + 2; side++) {
		print_figure(8, side->time);
		print_figure(7, side->algbw);
		print_figure(6, side->busbw);
		printf(" %6" PRIu64, side->wrong);
		print_figure(9, side->spread.median);
		print_figure(7, side->spread.p99);
	}
	printf("\n");
}

#endif
