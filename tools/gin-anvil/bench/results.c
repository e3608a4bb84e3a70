#include "results.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Data is checked, and counted, in words. */
#define ELEMENT_TYPE "uint64"

static const struct {
	const char *name, *title;
} series_names[SERIES_COUNT] = {{"thread_trip_us", "thread, us a trip"},
				{"block_trip_us", "block, us a trip"},
				{"thread_rate_gbps", "threads, GB/s"},
				{"block_rate_gbps", "block, GB/s"}};

struct text {
	char at[32];
};

static struct text size_text(uint64_t bytes)
{
	struct text text = {""};
	if (bytes >= MIB)
		snprintf(text.at, sizeof(text.at), "%llu MiB", bytes / MIB);
	else if (bytes >= KIB)
		snprintf(text.at, sizeof(text.at), "%llu KiB", bytes / KIB);
	else if (bytes)
		snprintf(text.at, sizeof(text.at), "%" PRIu64 " B", bytes);
	return text;
}

static struct text number_text(double number, const char *suffix)
{
	struct text text = {"-"};
	if (isfinite(number))
		snprintf(text.at, sizeof(text.at), "%.*f%s",
			 number >= 1000	 ? 0
			 : number >= 100 ? 1
					 : 2,
			 number, suffix);
	return text;
}

static bool prints(const struct results *results)
{
	return !results->session->rank->index;
}

static bool as_json(const struct results *results)
{
	return results->session->job->options.json;
}

void results_begin(struct results *results, const struct session *session)
{
	*results = (struct results){.session = session};
	const struct job *job = session->job;
	if (!prints(results))
		return;
	if (!as_json(results)) {
		char shape[64];
		job_describe(job, shape, sizeof(shape));
		printf("%s, through %s\n%s; threshold %u bytes\n", shape, session->host_name,
		       session->device->description, session->first_context.threshold);
		if (job->on_gpu && job->options.processes && job->devices < job->nranks)
			printf("Processes take turns on a GPU, so these figures show the length of a turn.\n");
		return;
	}
	struct json *json = &results->json;
	json_open(json, NULL, '{');
	json_text(json, "version", ANVIL_TOOL_VERSION);
	json_text(json, "host", session->host_name);
	json_text(json, "platform", job->platform->name);
	json_text(json, "device", session->device->description);
	json_number(json, "devices", job->devices);
	json_number(json, "ranks", job->nranks);
	json_bool(json, "processes", job->options.processes);
	json_number(json, "threshold", session->first_context.threshold);
	json_open(json, "results", '[');
}

static void write_spread(struct json *json, const char *key, const struct spread *spread)
{
	json_open(json, key, '{');
	json_number(json, "median_us", spread->median);
	json_number(json, "p99_us", spread->p99);
	json_number(json, "samples", spread->samples);
	json_close(json, '}');
}

static void print_pair(const char *title, uint64_t bytes, double value, const char *unit, double baseline)
{
	printf("%-36s %7s %9s %-5s %9s %7s", title, size_text(bytes).at, number_text(value, "").at, unit,
	       number_text(baseline, "").at, number_text(value / baseline, "x").at);
}

void results_add(struct results *results, struct row row)
{
	if (!prints(results))
		return;
	row.baseline = row.baseline_title ? row.baseline : NAN;
	bool relative = row.bound >= RATIO_AT_MOST, upper = row.bound == AT_MOST || row.bound == RATIO_AT_MOST;
	double ratio = row.value / row.baseline, judged = relative ? ratio : row.value;
	bool has_target = row.bound != NO_TARGET && isfinite(judged);
	bool met = upper ? judged <= row.limit : judged >= row.limit;
	char target[32];
	snprintf(target, sizeof(target), "%s %g%s", upper ? "<=" : ">=", row.limit, relative ? "x" : "");

	if (as_json(results)) {
		struct json *json = &results->json;
		json_open(json, NULL, '{');
		json_text(json, "name", row.name);
		json_text(json, "title", row.title);
		json_number(json, "bytes", (double)row.bytes);
		json_text(json, "unit", row.unit);
		json_number(json, "value", row.value);
		json_text(json, "baseline_title", row.baseline_title);
		json_number(json, "baseline", row.baseline);
		json_number(json, "ratio", ratio);
		if (has_target) {
			json_text(json, "target", target);
			json_bool(json, "met", met);
		}
		if (row.spread.samples) {
			write_spread(json, "round_trip", &row.spread);
			write_spread(json, "baseline_round_trip", &row.baseline_spread);
		}
		json_close(json, '}');
		return;
	}
	if (!results->rows++)
		printf("\n%-36s %7s %9s %-5s %9s %7s  %s\n", "", "size", "gin-anvil", "", "by hand", "ratio", "target");
	print_pair(row.title, row.bytes, row.value, row.unit, row.baseline);
	if (has_target)
		printf("  %-8s %s", target, met ? "met" : "MISSED");
	if (row.spread.samples) {
		printf("\n");
		print_pair("  median", 0, row.spread.median, "us", row.baseline_spread.median);
		printf("\n");
		print_pair("  99th percentile", 0, row.spread.p99, "us", row.baseline_spread.p99);
	}
	printf("\n");
}

void results_add_size(struct results *results, const struct size_row *row)
{
	results->sizes[results->n_sizes++] = *row;
	if (!prints(results) || as_json(results))
		return;
	if (results->n_sizes == 1) {
		printf("\n");
		print_figures_header("gin-anvil: puts, back to back", "by hand: copies, back to back",
				     "      round trip");
	}
	print_figures(row->bytes, row->bytes / sizeof(uint64_t), ELEMENT_TYPE, row->sides);
}

static void write_figures(struct json *json, const char *key, const struct figures *figures)
{
	json_open(json, key, '{');
	json_number(json, "time_us", figures->time);
	json_number(json, "algbw_gbps", figures->algbw);
	json_number(json, "busbw_gbps", figures->busbw);
	json_number(json, "wrong", (double)figures->wrong);
	write_spread(json, "round_trip", &figures->spread);
	json_close(json, '}');
}

static void write_sizes(struct json *json, const struct size_row *rows, unsigned count)
{
	json_open(json, "sizes", '[');
	for (const struct size_row *row = rows; row < rows + count; row++) {
		json_open(json, NULL, '{');
		json_number(json, "bytes", (double)row->bytes);
		json_number(json, "count", (double)row->bytes / sizeof(uint64_t));
		json_text(json, "type", ELEMENT_TYPE);
		write_figures(json, "put", &row->sides[LIBRARY]);
		write_figures(json, "baseline", &row->sides[BY_HAND]);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static double figure(const struct sweep_point *point, enum series series, enum path path)
{
	double nanoseconds = point->nanoseconds[series][path];
	return series <= BLOCK_TRIP ? nanoseconds / 1000 : (double)point->bytes / nanoseconds;
}

/* The threshold that loses least over the sweep, by the product of its slowdowns; one noisy size does not move it. */
static uint64_t crossover(const struct sweep *sweep, enum series series)
{
	uint64_t best = 0;
	double gain = 1, best_gain = 1;
	for (const struct sweep_point *point = sweep->points; point < sweep->points + sweep->sizes; point++) {
		gain *= point->nanoseconds[series][PATH_QUEUED] / point->nanoseconds[series][PATH_DIRECT];
		if (gain > best_gain) {
			best_gain = gain;
			best = point->bytes;
		}
	}
	return best;
}

static void print_sweep(const struct sweep *sweep)
{
	printf("\n%9s", "");
	for (int series = 0; series < SERIES_COUNT; series++)
		printf("  %19s", series_names[series].title);
	printf("\n%9s", "size");
	for (int series = 0; series < SERIES_COUNT; series++)
		printf("  %9s %9s", "direct", "queued");
	for (const struct sweep_point *point = sweep->points; point < sweep->points + sweep->sizes; point++) {
		printf("\n%9s", size_text(point->bytes).at);
		for (int series = 0; series < SERIES_COUNT; series++)
			printf("  %9s %9s", number_text(figure(point, series, PATH_DIRECT), "").at,
			       number_text(figure(point, series, PATH_QUEUED), "").at);
	}
	printf("\n%9s", "crossover");
	for (int series = 0; series < SERIES_COUNT; series++)
		printf("  %19s", crossover(sweep, series) ? size_text(crossover(sweep, series)).at : "0 B");
	printf("\n");
}

static void write_sweep(struct json *json, const struct sweep *sweep)
{
	json_open(json, "sweep", '[');
	for (int series = 0; sweep->sizes && series < SERIES_COUNT; series++) {
		json_open(json, NULL, '{');
		json_text(json, "name", series_names[series].name);
		json_number(json, "crossover", (double)crossover(sweep, series));
		json_open(json, "points", '[');
		for (const struct sweep_point *point = sweep->points; point < sweep->points + sweep->sizes; point++) {
			json_open(json, NULL, '{');
			json_number(json, "bytes", (double)point->bytes);
			json_number(json, "direct", figure(point, series, PATH_DIRECT));
			json_number(json, "queued", figure(point, series, PATH_QUEUED));
			json_close(json, '}');
		}
		json_close(json, ']');
		json_close(json, '}');
	}
	json_close(json, ']');
}

void results_end(struct results *results, bool data_correct)
{
	if (!prints(results))
		return;
	if (as_json(results)) {
		json_close(&results->json, ']');
		write_sizes(&results->json, results->sizes, results->n_sizes);
		write_sweep(&results->json, &results->sweep);
		json_bool(&results->json, "data_correct", data_correct);
		json_close(&results->json, '}');
		return;
	}
	if (results->sweep.sizes)
		print_sweep(&results->sweep);
	printf("\n%s\n", data_correct ? "All data was checked and is right." : "FAILED: some data was wrong.");
}
