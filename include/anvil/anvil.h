/*
 * gin-anvil's host API: communicators, windows and contexts without NCCL. Link with -lnccl-gin-anvil.
 *
 * Calls return 0 or a negative errno; anvil_last_error() then gives the cause and the remedy. A failed call leaves
 * nothing behind and its outputs untouched. A collective call is made by every rank, in the same order, and fails
 * on all if it fails on one. One thread at a time creates or destroys a communicator's objects; queries and
 * anvil_comm_abort() may come from any thread.
 *
 * Structs start with their size so that they can grow: set it to sizeof, and leave what you do not need zero.
 */
#ifndef ANVIL_ANVIL_H
#define ANVIL_ANVIL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The release of these headers. */
#define ANVIL_VERSION_MAJOR 0
#define ANVIL_VERSION_MINOR 1
#define ANVIL_VERSION_PATCH 0

#define ANVIL_API __attribute__((visibility("default")))

struct anvil_comm;
struct anvil_window;
struct anvil_context;

/* What kernels are given; see <anvil/device.h>. */
struct anvil_dev_context;
struct anvil_dev_window;

/* "MAJOR.MINOR.PATCH" of the library that is loaded. */
ANVIL_API const char *anvil_version(void);

/* Why this thread's last failed call failed. */
ANVIL_API const char *anvil_last_error(void);

/* Gathers `bytes` from every rank into `all`, in rank order, as MPI_Allgather does. Returns 0 on success. */
typedef int (*anvil_allgather_fn)(void *arg, const void *mine, void *all, size_t bytes);

struct anvil_comm_config {
	size_t size;
	int rank, nranks;
	anvil_allgather_fn allgather; /* called only during anvil_comm_create(); may be null for one rank */
	void *allgather_arg;
	const char *platform; /* "auto", "hip", "cuda" or "cpu"; null leaves it to NCCL_GIN_ANVIL_PLATFORM */
};

/* Collective. The rank uses the calling thread's current GPU. Ranks may be threads, processes or both. */
ANVIL_API int anvil_comm_create(const struct anvil_comm_config *config, struct anvil_comm **out);

/*
 * Local. Waits for posted work, then frees the contexts, windows and memory that remain. Accepts null. If other work
 * holds a collective back past the timeout, it warns and frees nothing. In a forked child it does nothing.
 */
ANVIL_API void anvil_comm_destroy(struct anvil_comm *comm);

/*
 * Ends every wait of this rank's host calls, and of its kernels in the device library, and tells the peers. The
 * communicator can then only be destroyed. A wait for
 * room in a stalled copy ring ends within a second, unless a healthy communicator shares the ring: then by its timeout.
 */
ANVIL_API void anvil_comm_abort(struct anvil_comm *comm);

/* 0, or the first error of the communicator or of any of its contexts. */
ANVIL_API int anvil_comm_error(struct anvil_comm *comm);

/* Collective, over host memory. With 0 bytes it is a barrier. */
ANVIL_API int anvil_comm_exchange(struct anvil_comm *comm, const void *mine, void *all, size_t bytes);

/* Strings last as long as the communicator. */
struct anvil_comm_info {
	size_t size;
	int rank, nranks;
	const char *platform;
	const char *device; /* a description for people */
	const char *engine; /* what serves the copy rings, for people */
	int device_ordinal;
	uint32_t threshold; /* the largest direct transfer */
	uint32_t channels;
	const char *nccl_obstacle; /* why NCCL would offer these ranks no GIN, with any plugin; or null */
};
ANVIL_API int anvil_comm_query(const struct anvil_comm *comm, struct anvil_comm_info *info);

enum anvil_route {
	ANVIL_ROUTE_MAPPED = 0,	       /* stores and copy rings */
	ANVIL_ROUTE_SHARED_MEMORY = 1, /* the peer's proxy engine, on this host */
	ANVIL_ROUTE_NETWORK = 2,
};

struct anvil_peer_info {
	size_t size;
	enum anvil_route route;
	const char *device; /* its PCI address */
	const char *reason; /* why it has that route, for people */
};
ANVIL_API int anvil_comm_query_peer(const struct anvil_comm *comm, int peer, struct anvil_peer_info *info);

/* Local. Zeroed device memory that peers can map; ncclMemAlloc() gives such memory too. */
ANVIL_API int anvil_mem_alloc(struct anvil_comm *comm, size_t size, void **out);
/* Deregister its windows first, any other communicator's too. Accepts null. */
ANVIL_API int anvil_mem_free(struct anvil_comm *comm, void *address);
/* Copies between host memory and such memory, and returns when that is done. It waits for no kernel. */
ANVIL_API int anvil_mem_copy(struct anvil_comm *comm, void *dst, const void *src, size_t size);

/* Collective. Sizes may differ between ranks. `flags` is 0. */
ANVIL_API int anvil_window_register(struct anvil_comm *comm, void *address, size_t size, unsigned flags,
				    struct anvil_window **out);
/* Local. Waits for this rank's posted work and collectives, and until peers can no longer write there. Accepts null. */
ANVIL_API void anvil_window_deregister(struct anvil_window *window);
/* For kernels that start after the registration. */
ANVIL_API const struct anvil_dev_window *anvil_window_device(const struct anvil_window *window);

/* Every rank gives the same counts. */
struct anvil_context_config {
	size_t size;
	int contexts; /* independent orderings, each with signals and counters of its own; 0 means 1 */
	int signals;
	int counters;
	int queue_depth; /* descriptors per peer; 0 lets the library choose */
};

/* Collective. */
ANVIL_API int anvil_context_create(struct anvil_comm *comm, const struct anvil_context_config *config,
				   struct anvil_context **out);
/* Local. Waits for posted work first. Accepts null. */
ANVIL_API void anvil_context_destroy(struct anvil_context *context);
/* For kernels. Null if there is no such index. */
ANVIL_API const struct anvil_dev_context *anvil_context_device(const struct anvil_context *context, int index);
/* 0, or the first error that its kernels, its engines or its communicator met. */
ANVIL_API int anvil_context_error(struct anvil_context *context);

#ifdef __cplusplus
}
#endif

#endif
