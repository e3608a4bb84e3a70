/*
 * A descriptor whose closing tells peers that this process has ended. A forked child, such as a data loader, would
 * keep it open and hide the death, so in the child it is closed at once and reads as -1.
 */
#ifndef ANVIL_BOOTSTRAP_LIFELINE_H
#define ANVIL_BOOTSTRAP_LIFELINE_H

#include <sys/queue.h>

struct anvil_lifeline {
	int fd; /* -1 unless held */
	LIST_ENTRY(anvil_lifeline) entry;
};

/* Takes over `fd`. The lifeline must not move until it is dropped. */
void anvil_lifeline_hold(struct anvil_lifeline *lifeline, int fd);
void anvil_lifeline_drop(struct anvil_lifeline *lifeline);

#endif
