/* One rank of a soak: its communicator, its worker groups, and the launches of their kernel. Errors end the job. */
#ifndef ANVIL_TOOLS_SOAK_SITE_H
#define ANVIL_TOOLS_SOAK_SITE_H

#include "abi/context.h"
#include "tools/gin-anvil/command.h"

struct site;

/* What this rank has done so far. */
struct site_counts {
	uint64_t operations;
	uint64_t queued, descriptors; /* as the device library counted them; the rest were direct */
};

/* These three are collective. A run of no rounds checks that no signal or count has come since the last. */
struct site *site_open(struct rank *rank);
void site_run(struct site *site, uint64_t rounds);
void site_close(struct site *site);

struct site_counts site_count(struct site *site);
unsigned site_threads(const struct site *site);

#endif
