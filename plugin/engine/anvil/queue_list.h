/* The copy rings that a communicator holds, which queues.c lists and queue_watch.c looks at. */
#ifndef ANVIL_ENGINE_ANVIL_QUEUE_LIST_H
#define ANVIL_ENGINE_ANVIL_QUEUE_LIST_H

#include "plugin/engine/anvil/queues.h"
#include "plugin/util/wait.h"

struct anvil_held_queue {
	struct anvil_queue *queue;
	int peer;
	unsigned channel;
	bool for_kernels;
	bool lost;
	struct anvil_progress progress; /* the monitor's */
};

struct anvil_queues {
	struct anvil_comm_state *comm;
	size_t count;
	struct anvil_held_queue held[];
};

#endif
