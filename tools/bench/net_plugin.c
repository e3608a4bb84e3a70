/* The plugin, through the RMA table as NCCL's proxy thread calls it. Memory comes from the public API. */
#include <stdatomic.h>
#include <stdlib.h>

#include "abi/nccl_plugin.h"
#include "include/anvil/anvil.h"
#include "tools/bench/net.h"

#define HANDLE_BYTES 128
#define MAX_DEPTH 1024
#define MUST(call) ((call) ? errx(EXIT_FAILURE, "%s: %s", #call, anvil_last_error()) : (void)0)

extern const struct nccl_gin_v13 ncclRmaPlugin_v13;
static const struct nccl_gin_v13 *const table = &ncclRmaPlugin_v13;

struct plugin {
	void *instance, *comm, *context, *window, *cell;
	uint32_t peer;
	char *memory;
	size_t bytes;
	_Atomic uint64_t signals;
	void *requests[MAX_DEPTH];
	uint64_t posted, complete;
};

static void *plugin_open(struct rank *rank, size_t bytes, bool on_gpu)
{
	struct plugin *side = calloc(1, sizeof(*side));
	if (!side)
		errx(EXIT_FAILURE, "out of memory");
	side->peer = (uint32_t)((rank->index + 1) % rank->count);
	side->bytes = bytes;

	char mine[HANDLE_BYTES] = {0}, all[LAUNCH_MAX_RANKS][HANDLE_BYTES];
	void *listener, *handles[LAUNCH_MAX_RANKS], *unused;
	for (int peer = 0; peer < rank->count; peer++)
		handles[peer] = all[peer];
	MUST(table->init(&side->instance, 0, NULL));
	MUST(table->listen(side->instance, 0, mine, &listener));
	rank_gather(rank, mine, all, sizeof(mine));
	MUST(table->connect(side->instance, handles, rank->count, rank->index, listener, &side->comm));
	MUST(table->closeListen(listener));

	MUST(anvil_mem_alloc(side->comm, 2 * bytes, (void **)&side->memory));
	MUST(table->regMrSym(side->comm, side->memory, 2 * bytes, on_gpu ? NCCL_POINTER_DEVICE : NCCL_POINTER_HOST, 0,
			     &side->window, &unused));
	MUST(table->regMrSym(side->comm, (void *)&side->signals, sizeof(side->signals), NCCL_POINTER_HOST, 0,
			     &side->cell, &unused));
	struct nccl_device_handle *device;
	MUST(table->createContext(side->comm, &(struct nccl_gin_config_v13){.nContexts = 1}, &side->context, &device));
	return side;
}

static void plugin_close(void *opaque)
{
	struct plugin *side = opaque;
	MUST(table->closeColl(side->comm));
	MUST(table->finalize(side->instance));
	free(side);
}

static void plugin_write_source(void *opaque, const void *data, size_t bytes)
{
	struct plugin *side = opaque;
	MUST(anvil_mem_copy(side->comm, side->memory, data, bytes));
}

static void plugin_read_target(void *opaque, void *data, size_t bytes)
{
	struct plugin *side = opaque;
	MUST(anvil_mem_copy(side->comm, data, side->memory + side->bytes, bytes));
}

static uint64_t plugin_poll(void *opaque)
{
	struct plugin *side = opaque;
	if (side->complete == side->posted)
		MUST(table->ginProgress(side->context));
	for (int done = true; done && side->complete < side->posted; side->complete += (uint64_t)done)
		MUST(table->test(side->comm, side->requests[side->complete % MAX_DEPTH], &done));
	return side->signals;
}

static void plugin_put(void *opaque, size_t offset, size_t bytes, bool signal, unsigned depth)
{
	struct plugin *side = opaque;
	while (side->posted - side->complete >= (depth < MAX_DEPTH ? depth : MAX_DEPTH))
		plugin_poll(side);
	void **request = &side->requests[side->posted++ % MAX_DEPTH];
	if (signal)
		MUST(table->iputSignal(side->context, 0, offset, side->window, bytes, side->bytes + offset,
				       side->window, side->peer, 0, side->cell, 1, NCCL_SIGNAL_INC, request));
	else
		MUST(table->iput(side->context, 0, offset, side->window, bytes, side->bytes + offset, side->window,
				 side->peer, request));
}

static bool plugin_idle(void *opaque)
{
	struct plugin *side = opaque;
	return side->complete == side->posted;
}

const struct contender plugin_contender = {plugin_open, plugin_close, plugin_write_source, plugin_read_target,
					   plugin_put,	plugin_poll,  plugin_idle};
