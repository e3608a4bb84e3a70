/* Times a load on pairs of ranks, and checks what it left. Every call is collective. */
#ifndef ANVIL_TOOLS_MEASURE_H
#define ANVIL_TOOLS_MEASURE_H

#include "load.h"
#include "tools/gin-anvil/figures.h"
#include "tools/gin-anvil/session.h"

/* The order of the benchmark's kernels in the session. */
enum bench_kernel {
	KERNEL_ROUND_TRIPS,
	KERNEL_TRIPS_BY_GRID,
	KERNEL_STREAM_OF_PUTS,
	KERNEL_STREAM_OF_BOUND_PUTS,
	KERNEL_STREAM_BY_HAND,
};

struct meter {
	struct session *session;
	uint64_t arrivals[2]; /* of LIBRARY_SIGNAL and HAND_SIGNAL */
	bool pairs_mapped;    /* without which nothing can be written by hand */
};

/* A round is a trip there and back or, in a stream, a put by each caller. */
struct load {
	enum method method;
	bool stream;
	bool first_pair_only, one_way;
	bool cold;				 /* no warm-up */
	bool stamped;				 /* each trip is timed; see measure_spread() */
	const struct anvil_dev_context *context; /* null: the one that the host made */
	uint64_t bytes;				 /* a power of two */
	uint32_t threads, blocks;		 /* 0 means 1 */
};

struct meter meter_start(struct session *session);

/* Nanoseconds a round in the slowest pair: the median of `samples` runs. NaN if the load cannot run here. */
double measure(struct meter *meter, const struct load *load, unsigned samples);

/* Times round trips one by one, in a run of their own. Each figure is that of the slowest pair. */
struct spread measure_spread(struct meter *meter, struct load load);

/* One run, in two steps. Returns its nanoseconds. */
void measure_prepare(struct meter *meter, const struct load *load, uint32_t rounds);
uint64_t measure_run(struct meter *meter, const struct load *load, uint32_t rounds);

#endif
