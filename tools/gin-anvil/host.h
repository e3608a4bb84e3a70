/*
 * Where a rank's contexts and windows come from: gin-anvil's own host API (host_api.c) or NCCL (host_nccl.cu).
 * A program links one of the two. Calls are collective, but for the last two, and end the job if they fail.
 */
#ifndef ANVIL_TOOLS_HOST_H
#define ANVIL_TOOLS_HOST_H

#include "abi/context.h"
#include "command.h"

#ifdef __cplusplus
extern "C" {
#endif

#define HOST_CONTEXTS 4
#define HOST_SIGNALS 8
#define HOST_COUNTERS 4

struct host;

struct window {
	const struct anvil_dev_window *device;
	uint64_t base; /* the offset of its first byte in `device` */
	void *address, *handle;
};

/* Sets up all that is not the plugin's, so that what the plugin takes can be measured. */
struct host *host_open(struct rank *rank, char *description, size_t size);
void host_connect(struct host *host, const struct anvil_dev_context *contexts[HOST_CONTEXTS]);
void host_close(struct host *host);

struct window host_window_create(struct host *host, size_t size);
void host_window_destroy(struct host *host, const struct window *window);

/* The first error that the plugin has reported for this rank, or null. */
const char *host_error(struct host *host);
/* Ends the waits of this rank's kernels, where the host can. May come from another thread. */
void host_abort(struct host *host);

#ifdef __cplusplus
}
#endif

#endif
