/* The two contenders, behind one table so that the same loops time both. Any failure ends the program. */
#ifndef ANVIL_TOOLS_NET_BENCH_BENCH_H
#define ANVIL_TOOLS_NET_BENCH_BENCH_H

#include <err.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_RANKS 80
#define CARD_BYTES 128

/* Where ranks, be they threads or processes, meet. */
struct meeting {
	int nranks;
	pthread_barrier_t barrier;
	char cards[MAX_RANKS][CARD_BYTES];
	double seconds[MAX_RANKS], cpu_seconds[MAX_RANKS], kib[MAX_RANKS];
};

struct meeting *meeting_create(int nranks);

struct contender {
	/* Collective. The window holds `bytes` to put from, then as many to put to. */
	void *(*open)(struct meeting *meeting, int rank, size_t bytes, bool on_gpu);
	void (*close)(void *side);
	void (*write_source)(void *side, const void *data, size_t bytes);
	void (*read_target)(void *side, void *data, size_t bytes);
	/* To the same offset of the next rank's target, once fewer than `depth` puts are incomplete. */
	void (*put)(void *side, size_t offset, size_t bytes, bool signal, unsigned depth);
	/* Makes progress, and returns how many signals have arrived so far. */
	uint64_t (*poll)(void *side);
	bool (*idle)(void *side);
};

extern const struct contender bare_contender, plugin_contender;
extern char bare_provider[64];

/* Prints what connecting costs a rank in jobs of 8 and of 80. It forks, so call it first. */
void measure_scaling(void);

#endif
