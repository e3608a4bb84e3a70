/* The two contenders, behind one table so that the same loops time both. Any failure ends the program. */
#ifndef ANVIL_TOOLS_BENCH_NET_H
#define ANVIL_TOOLS_BENCH_NET_H

#include <err.h>

#include "tools/launch/launch.h"

struct contender {
	/* Collective. The window holds `bytes` to put from, then as many to put to. */
	void *(*open)(struct rank *rank, size_t bytes, bool on_gpu);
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

#endif
