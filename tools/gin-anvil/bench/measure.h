/* Times a load on pairs of ranks, and checks what it left. Every call is collective. */
#ifndef ANVIL_TOOLS_MEASURE_H
#define ANVIL_TOOLS_MEASURE_H

#include "load.h"
#include "tools/bench/runner.h"
#include "tools/gin-anvil/session.h"

/* The order of the benchmark's kernels in the session. */
enum bench_kernel {
	KERNEL_ROUND_TRIPS,
	KERNEL_TRIPS_BY_GRID,
	KERNEL_STREAM_OF_PUTS,
	KERNEL_STREAM_OF_BOUND_PUTS,
	KERNEL_STREAM_BY_HAND,
};

enum series {
	THREAD_TRIP,
	BLOCK_TRIP,
	THREAD_RATE,
	BLOCK_RATE,
	SERIES_COUNT,
};

struct sweep {
	unsigned sizes;
	struct sweep_point {
		uint64_t bytes;
		double us[SERIES_COUNT][2]; /* a trip or a put, by PATH_DIRECT and PATH_QUEUED */
	} points[24];			    /* powers of two, from 8 bytes to 64 MiB */
};

struct meter {
	struct session *session;
	uint64_t arrivals[2]; /* of LIBRARY_SIGNAL and HAND_SIGNAL */
	bool pairs_mapped;    /* without which nothing can be written by hand */
	struct sweep sweep;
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

static inline uint64_t long_put_bytes(const struct plan *plan)
{
	return plan->on_gpu ? 64 * MIB : 4 * MIB;
}

static inline uint32_t block_threads(const struct meter *meter, uint32_t on_gpu)
{
	return meter->session->plan->on_gpu ? on_gpu : 2;
}

/* Microseconds a round in the slowest pair, over `samples` runs. Has no samples if the load cannot run here. */
struct spread measure(struct meter *meter, const struct load *load, unsigned samples);

/* Times round trips one by one, in a run of their own. Each figure is that of the slowest pair. */
struct spread measure_spread(struct meter *meter, struct load load);

/* One run, in two steps. Returns its nanoseconds. */
void measure_prepare(struct meter *meter, const struct load *load, uint32_t rounds);
uint64_t measure_run(struct meter *meter, const struct load *load, uint32_t rounds);

/* sweep.c. The state is a struct meter. */
void sweep_measure(void *state);
void sweep_print(const struct sweep *sweep);
void sweep_write(struct json *json, const struct sweep *sweep);

#endif
