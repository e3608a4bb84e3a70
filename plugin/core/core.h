/* What stands behind the handles of the public API, and the calls that the layers above need beyond it. */
#ifndef ANVIL_CORE_CORE_H
#define ANVIL_CORE_CORE_H

#include <sys/queue.h>

#include "include/anvil/anvil.h"
#include "plugin/core/mappings.h"
#include "plugin/diag/monitor.h"

struct anvil_window {
	struct anvil_window_state state;
	struct anvil_comm *comm;
	bool all_mapped;	  /* by every rank, and so the same on all */
	bool internal;		  /* the library's own, which the application cannot name */
	bool offered;		  /* to the ranks of this host */
	uint64_t pin;		  /* see anvil_mem_pin() */
	uint64_t last_collective; /* the number of the last call that used it */
	size_t n_mappings;
	struct anvil_mapping **mappings;
	LIST_ENTRY(anvil_window) node;
};

struct anvil_context {
	struct anvil_comm *comm;
	struct anvil_sticky_error error;
	struct anvil_proxy_client *queue_pair_client; /* null unless the proxy engine serves some */
	struct anvil_proxy_client *client;	      /* of its descriptors, or the host's calls; may be null */
	struct anvil_context_group group;	      /* in hosted mode, only its shape */
	struct anvil_window *cells;		      /* null in hosted mode */
	struct nccl_device_handle device_handle;      /* room for the one that the tables give out */
	struct anvil_watched_group watched;
	LIST_ENTRY(anvil_context) node;
};

/* Emptied objects whose handles the host may still use. While they exist, no new object gets such an address. */
struct anvil_zombies {
	LIST_HEAD(, anvil_context) contexts;
	LIST_HEAD(, anvil_window) windows;
};

struct anvil_coll;

/* What a communicator asks of its collectives. */
struct anvil_coll_hooks {
	/* These two wait for the queued calls that may use the object. They return false if some are still queued. */
	bool (*destroy)(struct anvil_coll *coll);
	bool (*let_go)(struct anvil_coll *coll, const struct anvil_window *window);
	void (*finish)(struct anvil_coll *coll); /* waits for them all, and frees nothing */
	/* Any thread may call the rest. */
	int (*check)(struct anvil_coll *coll);
	void (*watch)(struct anvil_coll *coll);
	/* Whether the streams have got that far, for a peer that deregisters a window. */
	bool (*recalled)(struct anvil_coll *coll, int peer, uint64_t position);
};

struct anvil_comm {
	struct anvil_comm_state state;
	uint64_t process; /* the token of the one that made it */
	bool hosted;
	char **unmapped_reasons; /* [nranks]; null where the locality says it all */
	struct anvil_engine engine;
	struct anvil_proxy *proxy; /* null if the engine needs none */
	uint64_t registrations;
	_Atomic uint64_t unlisted; /* the serial of a window that is being mapped, and is in no table yet; or 0 */
	struct anvil_mappings mappings;
	struct anvil_zombies *zombies; /* if set, gets the contexts and windows that are closed, in place of free() */

	pthread_mutex_t lock; /* of the contexts' list and their groups, which the monitor reads */
	LIST_HEAD(, anvil_context) contexts;
	LIST_HEAD(, anvil_window) windows; /* without the contexts' cells */

	/* The same on every rank, and never cleared: of the application's windows, on any rank. */
	bool windows_overlap, windows_unmapped;
	void *disjoint_windows; /* a tree by address, until two overlap */

	struct anvil_coll *collectives;
	const struct anvil_coll_hooks *_Atomic coll_hooks; /* null until that is set */

	struct anvil_watched watched;

	struct {
		bool ready;
		bool dropped_work; /* a context has failed, and none has been made since */
		uint64_t barriers;
	} farewell;
	LIST_ENTRY(anvil_comm) node;
};

struct anvil_comm_request {
	const struct anvil_settings *settings;
	const struct anvil_platform *platform;
	struct anvil_listener *listener;
	void *const *handles;
	int rank, nranks;
	int status; /* an error of the caller's, which fails every rank */
	enum anvil_view view;
	bool hosted; /* the host library's proxy thread starts every operation */
};

/* Collective, from the listen handles. The rank uses the calling thread's current device. */
int anvil_comm_connect(const struct anvil_comm_request *request, struct anvil_comm **out);
/* `name` is as in struct anvil_comm_config, and overrides the settings. Fails quietly. */
int anvil_choose_platform(const char *name, struct anvil_settings *settings, const struct anvil_platform **out);
int anvil_check_ranks(int rank, int nranks);
/* Waits for what this rank has posted: for as long as that makes progress. */
void anvil_comm_drain(struct anvil_comm *comm);
/* Passes errors between kernels and host; see anvil_contexts_poll(). The caller holds the lock. */
void anvil_comm_poll(struct anvil_comm *comm);

/* Collective: finds which peers can be mapped. */
int anvil_peers_meet(struct anvil_comm *comm, int status);
void anvil_peers_free(struct anvil_comm *comm);
/* Why NCCL would offer no GIN to these ranks, or null. */
const char *anvil_peers_nccl_obstacle(const struct anvil_comm *comm);

/* leave.c */

/* Whether this is a forked child, to which the communicator's threads, links and memory do not belong. */
bool anvil_comm_inherited(const struct anvil_comm *comm);
/* Fails for such a one, and for null. */
int anvil_comm_check(const struct anvil_comm *comm, const char *call);
/* Those that are listed when the process exits take leave by themselves. */
void anvil_comm_enlist(struct anvil_comm *comm);
void anvil_comm_delist(struct anvil_comm *comm);
/* Drains it, and notes what the second will tell the peers. */
void anvil_comm_settle(struct anvil_comm *comm);
void anvil_comm_say_farewell(struct anvil_comm *comm);

/* memory.c */

void anvil_mem_free_all(struct anvil_comm *comm);
/* Keeps the allocations that a window lies in, whichever communicator's they are. */
void anvil_mem_pin(struct anvil_window *window);
void anvil_mem_unpin(const struct anvil_window *window);
/* Whether destroying the window's communicator frees all of its memory. */
bool anvil_mem_ends_with_comm(const struct anvil_window *window);

/* Collective: an internal window, which is on no list. It fails on all ranks if `status` is an error on one. */
int anvil_window_open(struct anvil_comm *comm, int status, void *address, size_t size, struct anvil_window **out);
void anvil_window_close(struct anvil_window *window);
/* Before that, if the memory lives on: returns once no peer that has mapped it will write there. */
void anvil_window_recall(const struct anvil_window *window);

/* Collective, likewise with a `status`. */
int anvil_context_open(struct anvil_comm *comm, int status, const struct anvil_context_config *config,
		       struct anvil_view_format format, struct anvil_context **out);

/* Read and write a public struct that starts with its size. The struct had `first_size` in its first release. */
int anvil_read_sized(const char *name, const void *given, void *ours, size_t our_size, size_t first_size);
int anvil_write_sized(const char *name, void *given, const void *ours, size_t our_size, size_t first_size);

#define ANVIL_SIZE_THROUGH(type, member) (offsetof(struct type, member) + sizeof(((struct type *)0)->member))

#endif
