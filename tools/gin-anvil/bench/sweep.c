/* Direct against queued at each size, and the threshold that follows. */
#include <stdio.h>

#include "measure.h"

#define SAMPLES 2

static const struct {
	const char *name, *title;
} series_names[SERIES_COUNT] = {{"thread_trip_us", "thread, us a trip"},
				{"block_trip_us", "block, us a trip"},
				{"thread_rate_gbps", "threads, GB/s"},
				{"block_rate_gbps", "block, GB/s"}};

static double measure_one(struct meter *meter, enum series series, enum path path, uint64_t bytes)
{
	struct load load = {.method = series == THREAD_TRIP || series == THREAD_RATE ? PUT_BY_THREAD : PUT_BY_BLOCK,
			    .stream = series >= THREAD_RATE,
			    .context = session_path(meter->session, path),
			    .bytes = bytes,
			    .threads = series == THREAD_TRIP ? 1 : block_threads(meter, TRIP_THREADS)};
	uint32_t puts = series == THREAD_RATE ? load.threads : 1;
	return measure(meter, &load, SAMPLES).median / puts;
}

void sweep_measure(void *state)
{
	struct meter *meter = state;
	struct sweep *sweep = &meter->sweep;
	uint64_t largest = long_put_bytes(meter->session->plan) / block_threads(meter, TRIP_THREADS);
	rank_show_progress(meter->session->rank, !meter->session->rank->index);
	for (uint64_t bytes = 8; bytes <= largest; bytes *= 2) {
		struct sweep_point *point = &sweep->points[sweep->sizes++];
		point->bytes = bytes;
		rank_doing(meter->session->rank, "benchmark sweep, %llu bytes", (unsigned long long)bytes);
		for (int series = 0; series < SERIES_COUNT; series++)
			for (int path = PATH_DIRECT; path <= PATH_QUEUED; path++)
				point->us[series][path] = measure_one(meter, series, path, bytes);
	}
}

static double figure(const struct sweep_point *point, enum series series, enum path path)
{
	double us = point->us[series][path];
	return series <= BLOCK_TRIP ? us : (double)point->bytes / 1000 / us;
}

/* The threshold that loses least over the sweep, by the product of its slowdowns; one noisy size does not move it. */
static uint64_t crossover(const struct sweep *sweep, enum series series)
{
	uint64_t best = 0;
	double gain = 1, best_gain = 1;
	for (const struct sweep_point *point = sweep->points; point < sweep->points + sweep->sizes; point++) {
		gain *= point->us[series][PATH_QUEUED] / point->us[series][PATH_DIRECT];
		if (gain > best_gain) {
			best_gain = gain;
			best = point->bytes;
		}
	}
	return best;
}

void sweep_print(const struct sweep *sweep)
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

void sweep_write(struct json *json, const struct sweep *sweep)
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
