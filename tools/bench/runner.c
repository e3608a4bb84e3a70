#include "tools/bench/runner.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "plugin/util/system.h"

#define MAX_SIZE_ROWS 256

/* Shared between processes, as rank 0 of each job goes on where the last one stopped. */
static struct report {
	struct options options;
	struct json json;
	unsigned rows, n_sizes;
	bool rows_ended;
	struct size_row sizes[MAX_SIZE_ROWS];
} *report;

static int compare_doubles(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

struct spread spread_of(double *samples, size_t count)
{
	if (!count)
		return (struct spread){NAN, NAN, 0};
	qsort(samples, count, sizeof(*samples), compare_doubles);
	return (struct spread){samples[(count - 1) / 2], samples[(count * 99 - 1) / 100], (uint32_t)count};
}

struct spread spread_of_slowest(struct rank *rank, double *samples, size_t count)
{
	double *all = calloc((size_t)rank->count * count, sizeof(*all));
	if (!all)
		rank_fail(rank, "no host memory");
	rank_gather(rank, samples, all, count * sizeof(*all));
	for (size_t i = 0; i < (size_t)rank->count * count; i++)
		samples[i % count] = ANVIL_MAX(samples[i % count], all[i]);
	free(all);
	return spread_of(samples, count);
}

struct spread one_sample(double value)
{
	return (struct spread){value, NAN, 1};
}

struct spread rate_of(struct spread times, double work)
{
	return (struct spread){work / times.median, work / times.p99, times.samples};
}

double process_cpu_seconds(void)
{
	return (double)clock() / CLOCKS_PER_SEC;
}

struct text size_text(uint64_t bytes)
{
	static const char *const units[] = {"B", "KiB", "MiB"};
	struct text text = {""};
	size_t unit = 0;
	for (; bytes && bytes % 1024 == 0 && unit + 1 < ANVIL_COUNT_OF(units); unit++)
		bytes /= 1024;
	if (bytes)
		snprintf(text.at, sizeof(text.at), "%" PRIu64 " %s", bytes, units[unit]);
	return text;
}

struct text number_text(double number, const char *suffix)
{
	struct text text = {"-"};
	int decimals = (number < 1000) + (number < 100) + (number < 0.1);
	if (isfinite(number))
		snprintf(text.at, sizeof(text.at), "%.*f%s", decimals, number, suffix);
	return text;
}

void bench_begin(const struct options *options)
{
	report = launch_shared(sizeof(*report));
	report->options = *options;
}

void bench_run_case(struct rank *rank, const struct bench_case *chosen, void *state)
{
	if (!options_select(&report->options, chosen->part.name))
		return;
	rank_allow(rank, report->options.deadline);
	rank_doing(rank, "benchmark %s", chosen->part.name);
	chosen->run(state);
}

void bench_heading(const char *format, ...)
{
	if (report->options.json || report->rows)
		return;
	char line[512];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	puts(line);
}

struct json *bench_facts(void)
{
	if (!report->options.json || report->rows)
		return NULL;
	if (!report->json.depth) {
		json_open(&report->json, NULL, '{');
		json_text(&report->json, "version", ANVIL_TOOL_VERSION);
	}
	return &report->json;
}

static void write_trips(struct json *json, const char *key, const struct spread *trips)
{
	json_open(json, key, '{');
	json_number(json, "median_us", trips->median);
	json_number(json, "p99_us", trips->p99);
	json_number(json, "samples", trips->samples);
	json_close(json, '}');
}

static void write_row(struct json *json, const struct row *row, struct spread baseline)
{
	json_open(json, NULL, '{');
	json_text(json, "name", row->name);
	json_text(json, "title", row->title);
	json_number(json, "bytes", (double)row->bytes);
	json_text(json, "unit", row->unit);
	json_number(json, "value", row->value.median);
	json_number(json, "p99", row->value.p99);
	json_number(json, "samples", row->value.samples);
	json_text(json, "baseline_title", row->baseline_title);
	json_number(json, "baseline", baseline.median);
	json_number(json, "baseline_p99", baseline.p99);
	json_number(json, "ratio", row->value.median / baseline.median);
	if (row->trips.samples) {
		write_trips(json, "round_trip", &row->trips);
		write_trips(json, "baseline_round_trip", &row->baseline_trips);
	}
	json_close(json, '}');
}

static void print_row(const char *title, uint64_t bytes, const char *unit, struct spread value, struct spread baseline,
		      const char *baseline_title)
{
	printf("%-44s %7s %9s %8s %-4s %9s %8s %7s  %s\n", title, size_text(bytes).at, number_text(value.median, "").at,
	       number_text(value.p99, "").at, unit, number_text(baseline.median, "").at,
	       number_text(baseline.p99, "").at, number_text(value.median / baseline.median, "x").at,
	       baseline_title ? baseline_title : "");
}

void bench_row(struct rank *rank, const struct row *row)
{
	if (rank->index)
		return;
	struct spread baseline = row->baseline_title ? row->baseline : spread_of(NULL, 0);
	if (report->options.json) {
		if (!report->rows)
			json_open(bench_facts(), "results", '[');
		write_row(&report->json, row, baseline);
	} else {
		/* Rows show the progress themselves, and other lines would break up the table. */
		rank_show_progress(rank, false);
		if (!report->rows)
			printf("\n%-44s %7s %9s %8s %-4s %9s %8s %7s\n", "", "size", "gin-anvil", "p99", "", "baseline",
			       "p99", "ratio");
		print_row(row->title, row->bytes, row->unit, row->value, baseline, row->baseline_title);
		if (row->trips.samples)
			print_row("  timed one by one", 0, "us", row->trips, row->baseline_trips, NULL);
	}
	report->rows++;
	fflush(stdout);
}

void bench_size(struct rank *rank, const struct size_row *row)
{
	if (rank->index)
		return;
	if (report->n_sizes == MAX_SIZE_ROWS)
		rank_fail(rank, "a report has at most %d rows by size", MAX_SIZE_ROWS);
	report->sizes[report->n_sizes++] = *row;
}

static void write_figures(struct json *json, const char *key, const struct figures *figures)
{
	json_open(json, key, '{');
	json_number(json, "time_us", figures->time);
	json_number(json, "algbw_gbps", figures->algbw);
	json_number(json, "busbw_gbps", figures->busbw);
	json_number(json, "wrong", (double)figures->wrong);
	write_trips(json, "round_trip", &figures->spread);
	json_close(json, '}');
}

static void write_size(struct json *json, const struct size_row *row)
{
	json_open(json, NULL, '{');
	json_number(json, "bytes", (double)row->bytes);
	json_number(json, "count", (double)row->count);
	json_text(json, "type", row->table->type);
	write_figures(json, row->table->name, &row->ours);
	write_figures(json, "baseline", &row->baseline);
	json_close(json, '}');
}

static void print_size_heading(const struct size_table *table)
{
	printf("\n#%28s  %-29s  %16s  %-29s  %16s\n", "", table->ours, table->timed, table->baseline, table->timed);
	printf("#%10s %10s %6s", "size", "count", "type");
	for (int side = 0; side < 2; side++)
		printf("  %7s %7s %6s %6s  %8s %7s", "time", "algbw", "busbw", "#wrong", "median", "p99");
	printf("\n#%10s %10s %6s", "(B)", "(elements)", "");
	for (int side = 0; side < 2; side++)
		printf("  %7s %7s %6s %6s  %8s %7s", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(us)");
	printf("\n");
}

static void print_figures(const struct figures *side)
{
	printf(" %8s %7s %6s %6" PRIu64 " %9s %7s", number_text(side->time, "").at, number_text(side->algbw, "").at,
	       number_text(side->busbw, "").at, side->wrong, number_text(side->spread.median, "").at,
	       number_text(side->spread.p99, "").at);
}

struct json *bench_end_rows(void)
{
	struct json *json = report->options.json ? &report->json : NULL;
	report->rows_ended = true;
	if (json && !report->rows)
		json_open(bench_facts(), "results", '[');
	if (json) {
		json_close(json, ']');
		json_open(json, "sizes", '[');
	}
	for (const struct size_row *row = report->sizes; row < report->sizes + report->n_sizes; row++) {
		if (json) {
			write_size(json, row);
			continue;
		}
		if (row == report->sizes || row->table != row[-1].table)
			print_size_heading(row->table);
		printf("%11" PRIu64 " %10" PRIu64 " %6s", row->bytes, row->count, row->table->type);
		print_figures(&row->ours);
		print_figures(&row->baseline);
		printf("\n");
	}
	if (json)
		json_close(json, ']');
	return json;
}

enum exit_status bench_end(enum exit_status status)
{
	if (status != STATUS_PASSED && status != STATUS_FAILED)
		return status;
	if (!report->rows_ended)
		bench_end_rows();
	if (report->options.json) {
		json_bool(&report->json, "data_correct", !status);
		json_close(&report->json, '}');
	} else {
		printf("\n%s\n", status ? "FAILED: some data was wrong, or a case did not finish."
					: "All data was checked and is right.");
	}
	return status;
}
