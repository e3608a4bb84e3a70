/* How long something has stood still, from looks at it. */
#ifndef ANVIL_ENGINE_HANG_PROGRESS_H
#define ANVIL_ENGINE_HANG_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct anvil_progress {
	uint64_t mark;
	uint64_t still_for;
	bool waited;   /* at the last look */
	bool reported; /* since it last moved */
};

/* `tick` has passed since the last look. `mark` is anything that changes when there is progress. */
static inline void anvil_progress_poll(struct anvil_progress *progress, uint64_t tick, bool waits, uint64_t mark)
{
	if (waits && progress->waited && mark == progress->mark)
		progress->still_for += tick;
	else
		*progress = (struct anvil_progress){.mark = mark, .waited = waits};
}

#endif
