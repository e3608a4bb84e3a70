/* Ranks on the shipped library's public API, with no NCCL. */
#include <anvil/anvil.h>
#include <stdio.h>
#include <stdlib.h>

#include "device.h"
#include "host.h"

struct host {
	struct rank *rank;
	struct anvil_comm *comm;
	struct anvil_context *context;
};

struct host *host_open(struct rank *rank, char *description, size_t size)
{
	struct host *host = calloc(1, sizeof(*host));
	if (!host)
		rank_fail(rank, "no host memory");
	host->rank = rank;
	snprintf(description, size, "the host API of gin-anvil %s", anvil_version());
	return host;
}

void host_connect(struct host *host, const struct anvil_dev_context *contexts[HOST_CONTEXTS])
{
	struct anvil_comm_config comm = {.size = sizeof(comm),
					 .rank = host->rank->index,
					 .nranks = host->rank->count,
					 .allgather = rank_gather,
					 .allgather_arg = host->rank};
	rank_must(host->rank, anvil_comm_create(&comm, &host->comm));
	struct anvil_context_config context = {
		.size = sizeof(context), .contexts = HOST_CONTEXTS, .signals = HOST_SIGNALS, .counters = HOST_COUNTERS};
	rank_must(host->rank, anvil_context_create(host->comm, &context, &host->context));
	for (int i = 0; i < HOST_CONTEXTS; i++)
		contexts[i] = anvil_context_device(host->context, i);
}

void host_close(struct host *host)
{
	anvil_context_destroy(host->context);
	anvil_comm_destroy(host->comm);
	free(host);
}

struct window host_window_create(struct host *host, size_t size)
{
	void *address;
	struct anvil_window *window;
	rank_must(host->rank, anvil_mem_alloc(host->comm, size, &address));
	rank_must(host->rank, anvil_window_register(host->comm, address, size, 0, &window));
	return (struct window){anvil_window_device(window), 0, address, window};
}

void host_window_destroy(struct host *host, const struct window *window)
{
	anvil_window_deregister(window->handle);
	rank_must(host->rank, anvil_mem_free(host->comm, window->address));
}

const char *host_error(struct host *host)
{
	return anvil_context_error(host->context) ? anvil_last_error() : NULL;
}

void host_abort(struct host *host)
{
	anvil_comm_abort(host->comm);
}
