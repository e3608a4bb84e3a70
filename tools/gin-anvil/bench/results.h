/* The benchmark's figures, as a table or as JSON. Only rank 0 prints; the others may call all the same. */
#ifndef ANVIL_TOOLS_RESULTS_H
#define ANVIL_TOOLS_RESULTS_H

#include "tools/gin-anvil/figures.h"
#include "tools/gin-anvil/json.h"
#include "tools/gin-anvil/session.h"

enum bound {
	NO_TARGET,
	AT_MOST,
	AT_LEAST,
	RATIO_AT_MOST,
	RATIO_AT_LEAST,
};

struct row {
	const char *name, *title, *unit;
	uint64_t bytes; /* of each put, or 0 */
	double value;
	const char *baseline_title; /* or null */
	double baseline;
	enum bound bound;
	double limit;
	struct spread spread, baseline_spread; /* of a round trip */
};

enum series {
	THREAD_TRIP,
	BLOCK_TRIP,
	THREAD_RATE,
	BLOCK_RATE,
	SERIES_COUNT,
};

/* Powers of two, from 8 bytes to 64 MiB. */
#define MAX_SIZES 24

enum side {
	LIBRARY,
	BY_HAND,
	SIDES,
};

struct size_row {
	uint64_t bytes;
	struct figures sides[SIDES];
};

struct sweep {
	unsigned sizes;
	struct sweep_point {
		uint64_t bytes;
		double nanoseconds[SERIES_COUNT][2]; /* a trip or a put, by PATH_DIRECT and PATH_QUEUED */
	} points[MAX_SIZES];
};

struct results {
	const struct session *session;
	struct json json;
	unsigned rows, n_sizes;
	struct size_row sizes[MAX_SIZES];
	struct sweep sweep;
};

void results_begin(struct results *results, const struct session *session);
void results_add(struct results *results, struct row row);
void results_add_size(struct results *results, const struct size_row *row);
/* Prints the sweep, if there is one. */
void results_end(struct results *results, bool data_correct);

#endif
