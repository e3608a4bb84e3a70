/* What the engines know of a communicator: its ranks, its device, its windows and its sticky error. */
#ifndef ANVIL_ENGINE_COMM_STATE_H
#define ANVIL_ENGINE_COMM_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "plugin/bootstrap/bootstrap.h"
#include "plugin/engine/trace_buffer.h"
#include "plugin/platform/platform.h"
#include "plugin/util/log.h"
#include "plugin/util/wait.h"

/*
 * How far a queue had been filled when a peer deregistered a window. What lies before that may hold the window's
 * addresses. What comes later does not, and waiting for it too might never end.
 */
struct anvil_recall {
	uint64_t serial; /* the window's */
	uint64_t goal;
};

struct anvil_peer {
	enum anvil_locality locality;
	bool copied;	  /* copy rings here reach its device's memory */
	bool mapped;	  /* atomics reach it too, and so kernels may; for this rank, see anvil_bypass_open() */
	uint64_t process; /* its token */
	struct anvil_device_id device;
	struct anvil_recall recall; /* of the proxy engine's packets to it */
	atomic_bool warned_of_stall;
};

/* A registered window. While it is in the communicator's table, only a peer's base changes: to 0, if that deregisters.
 */
struct anvil_window_state {
	uint64_t serial; /* the same on every rank, and never used again */
	char *address;
	size_t size;
	struct anvil_reach reach;
	const struct anvil_dev_window *handle; /* in device memory; what descriptors name it by */
	uint32_t entry;			       /* in the IPC table, if it has a handle */
	struct anvil_dev_mapping *peers;       /* [nranks], as engines here see them; a size is always filled in */
	uint64_t *copy_bases; /* [nranks] or null: the bases of the peers that are copied to, but not mapped */
	struct anvil_mr *mr;  /* its registration with the network; without one it is staged */
	/* The position of the last collective whose stream copies to or from a peer's part; or 0. */
	_Atomic uint64_t streamed;
	_Atomic bool retired; /* it has left the table, and only `serial` and `handle` still hold */
};

static inline uint64_t anvil_window_base(const struct anvil_window_state *window, int peer)
{
	return __atomic_load_n(&window->peers[peer].base, __ATOMIC_RELAXED);
}

/* The first error of a communicator or of a context. It stays. */
struct anvil_sticky_error {
	_Atomic int code;
	atomic_bool claimed;
	char message[ANVIL_MESSAGE_BYTES];
};

struct anvil_comm_state;
struct anvil_context_group;
struct anvil_held_queue;
struct anvil_proxy_snapshot;

/* How the engines tell the layer above of a failure, while what it has left unfinished is still there. */
struct anvil_observer {
	void (*group_failed)(const struct anvil_context_group *group);
	void (*ring_failed)(struct anvil_comm_state *comm, const struct anvil_held_queue *ring);
	/* Called with the proxy engine's lock. */
	void (*proxy_failed)(struct anvil_comm_state *comm, const struct anvil_proxy_snapshot *snapshot);
};

struct anvil_comm_state {
	int rank, nranks;
	struct anvil_settings settings;
	struct anvil_device *device;
	struct anvil_bootstrap *bootstrap;
	struct anvil_peer *peers;
	bool all_mapped;
	enum anvil_tier tier;
	struct anvil_sticky_error error; /* fails every context */
	atomic_bool failed_by_peer;	 /* that error is the news of another rank's death or failure */
	struct anvil_trace *trace;	 /* or null */
	const struct anvil_observer *observer;

	/* Readers share it: the proxy engine must not wait for a hang report that waits for the driver. */
	pthread_rwlock_t windows_lock;
	void *windows_by_serial, *windows_by_handle;
	struct anvil_quarantine *quarantine; /* in checking mode, from the first deregistration */
};

bool anvil_comm_spans_hosts(const struct anvil_comm_state *comm);
/* anvil_progress_poll() for a ring or a link, whose progress a peer that waits for this rank may ask about. */
void anvil_comm_poll_progress(const struct anvil_comm_state *comm, struct anvil_progress *progress, uint64_t tick,
			      bool waits, uint64_t mark);

/* From now on, `hook` gets the message of each first error in this process, before anyone else can see the error. */
void anvil_sticky_set_hook(void (*hook)(const char *message));
/* Records and logs the error, if it is the first. Returns the one that stays. Any thread. */
int anvil_sticky_fail(struct anvil_sticky_error *error, int code, const char *format, ...) ANVIL_PRINTF(3);
/* Returns 0, or the error, which becomes this thread's last. */
int anvil_sticky_check(const struct anvil_sticky_error *error);

/* The fault point of an allocation from the platform: 0, or the error that a test asks for. */
int anvil_comm_alloc_fault(const struct anvil_comm_state *comm, size_t size);
/* The platform's alloc, behind that. */
int anvil_comm_alloc(struct anvil_comm_state *comm, size_t size, enum anvil_memory_kind kind, char **out);

/* windows.c */

int anvil_window_insert(struct anvil_comm_state *comm, struct anvil_window_state *window);
void anvil_window_remove(struct anvil_comm_state *comm, struct anvil_window_state *window);

/* Null if there is none. A window is freed only after its removal and anvil_proxy_forget_window(). */
struct anvil_window_state *anvil_window_by_serial(struct anvil_comm_state *comm, uint64_t serial);
struct anvil_window_state *anvil_window_by_handle(struct anvil_comm_state *comm, uint64_t handle);

/*
 * The peer has deregistered its part, so what is meant for it from now on goes to its proxy engine, which drops it.
 * Returns whether this rank still has the window. Any thread.
 * If it has, *streamed is the window's.
 */
bool anvil_window_revoke(struct anvil_comm_state *comm, uint64_t serial, int peer, uint64_t *streamed);

/* That peer is told that a window is free, although a stalled engine holds work for it. Any thread. */
void anvil_window_warn_of_stall(struct anvil_comm_state *comm, int peer);

/* Frees the memory that holds a removed window. Checking mode keeps the latest, to name them if they are used again. */
void anvil_window_retire(struct anvil_comm_state *comm, const struct anvil_window_state *window, void *memory);
/* The serial of a window that is kept so, or 0. */
uint64_t anvil_window_retired_serial(struct anvil_comm_state *comm, uint64_t handle);
void anvil_window_free_quarantine(struct anvil_comm_state *comm);

#endif
