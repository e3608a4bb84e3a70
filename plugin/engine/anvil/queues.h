/* A communicator's copy rings: those that this rank can have, and a watch on their progress. */
#ifndef ANVIL_ENGINE_ANVIL_QUEUES_H
#define ANVIL_ENGINE_ANVIL_QUEUES_H

#include "plugin/engine/comm_state.h"
#include "plugin/util/wait.h"

/* A ring that is hardware, or has failed, is settled by a call that blocks, so a recall leaves that to a thread. */
struct anvil_settler {
	struct anvil_comm_state *comm;
	pthread_t thread;
	uint64_t goal;
	bool started;
	atomic_bool ended;
};

struct anvil_held_queue {
	struct anvil_queue *queue;
	int peer;
	unsigned channel;
	bool for_kernels;
	bool lost;
	bool counted_as_failed;		/* in the queue's failed_users */
	struct anvil_progress progress; /* the monitor's */

	/* Kept by anvil_queues_recalled(). */
	struct anvil_recall recall;
	uint64_t ran_to;  /* the last goal that was met; at first no position */
	bool written_off; /* by a settler: the ring has failed, and nothing more is to be waited for */
	struct anvil_settler settler;
};

struct anvil_queues {
	struct anvil_comm_state *comm;
	size_t count;
	struct anvil_held_queue held[];
};

/* Collective. Sets comm->tier. */
int anvil_queues_create(struct anvil_comm_state *comm, bool for_kernels, struct anvil_queues **out);
/* Accepts null. */
void anvil_queues_destroy(struct anvil_queues *queues);

/* Fills [peer * channels + channel] of a zeroed array with the rings that kernels produce into. */
void anvil_queues_describe(const struct anvil_queues *queues, struct anvil_ring *rings);

/* Waits for what kernels have published. A ring that makes no progress for the timeout fails the communicator. */
void anvil_queues_drain(struct anvil_queues *queues);
/*
 * After anvil_window_revoke(): whether the packets that kernels had published to that peer by the first such call have
 * run, or never will. It does not wait. One thread at a time.
 */
bool anvil_queues_recalled(struct anvil_queues *queues, int peer, uint64_t serial);
/* Waits for the thread that such a call may have started. */
void anvil_queue_join_settler(struct anvil_held_queue *held);

/* A ring that stands still for this long is given up if every communicator that uses it has failed or was aborted. */
#define ANVIL_ABANDONED_RING_TIMEOUT (500 * ANVIL_MS)

/*
 * Only the monitor calls these two. The first is one look, `tick` after the last. If a ring has stalled, it fails the
 * communicator and returns true; the second then ends that ring's work and its producers' waits.
 */
bool anvil_queues_watch(struct anvil_queues *queues, uint64_t tick);
/* Whether that last found work in any. */
bool anvil_queues_busy(const struct anvil_queues *queues);
void anvil_queues_fail_stalled(struct anvil_queues *queues);

struct anvil_ring_snapshot {
	uint64_t published, rptr;
	uint64_t marks_posted, marks_done; /* hardware's alone, whose rptr passes packets that have yet to run */
	uint32_t failed;
};

/* Reads a ring's state into a zeroed snapshot, with the platform's copy. */
int anvil_ring_snapshot(const struct anvil_queue *queue, struct anvil_ring_snapshot *out);

static inline bool anvil_ring_holds_work(const struct anvil_ring_snapshot *ring)
{
	return (int64_t)(ring->published - ring->rptr) > 0 || ring->marks_done < ring->marks_posted;
}

#endif
