#include "tests/support/host.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "include/anvil/anvil.h"

void *test_plugin_symbol(const char *name)
{
	/* Without it, the program must be linked against the library. */
	void *library = dlopen(getenv("ANVIL_TEST_PLUGIN"), RTLD_NOW | RTLD_LOCAL);
	void *symbol = library ? dlsym(library, name) : NULL;
	if (!symbol)
		FAIL("%s. Set ANVIL_TEST_PLUGIN to the library's path, as `meson test` does", dlerror());
	return symbol;
}

struct test_host test_host_load(const char *symbol)
{
	if (strcmp(symbol, "ncclGinPlugin_v14") != 0)
		return (struct test_host){.table = *(const struct nccl_gin_v13 *)test_plugin_symbol(symbol)};
	const struct nccl_gin_v14 *v14 = test_plugin_symbol(symbol);
	return (struct test_host){.v14 = v14,
				  .table = {.name = v14->name,
					    .init = v14->init,
					    .devices = v14->devices,
					    .getProperties = v14->getProperties,
					    .listen = v14->listen,
					    .connect = v14->connect,
					    .regMrSym = v14->regMrSym,
					    .regMrSymDmaBuf = v14->regMrSymDmaBuf,
					    .deregMrSym = v14->deregMrSym,
					    .destroyContext = v14->destroyContext,
					    .closeColl = v14->closeColl,
					    .closeListen = v14->closeListen,
					    .ginProgress = v14->ginProgress,
					    .queryLastError = v14->queryLastError,
					    .finalize = v14->finalize}};
}

ncclResult_t test_host_connect(struct test_host *host, struct test_rank *self)
{
	char mine[NCCL_LISTEN_HANDLE_BYTES] = {0}, all[self->nranks][NCCL_LISTEN_HANDLE_BYTES];
	void *listener = NULL, *handles[self->nranks];
	CHECK_OK(host->table.listen(host->instance, 0, mine, &listener));
	test_allgather(self, mine, all, sizeof(mine));
	for (int peer = 0; peer < self->nranks; peer++)
		handles[peer] = all[peer];
	ncclResult_t result =
		host->table.connect(host->instance, handles, self->nranks, self->rank, listener, &host->comm);
	CHECK_OK(host->table.closeListen(listener));
	return result;
}

struct test_host test_host_open(struct test_rank *self, const char *symbol, nccl_logger_fn logger)
{
	struct test_host host = test_host_load(symbol);
	CHECK_OK(host.table.init(&host.instance, 0, logger));
	CHECK_OK(test_host_connect(&host, self));
	CHECK(host.comm);
	return host;
}

void test_host_close(struct test_host *host)
{
	if (host->comm)
		CHECK_OK(host->table.closeColl(host->comm));
	CHECK_OK(host->table.finalize(host->instance));
	host->comm = host->instance = NULL;
}

ncclResult_t test_host_create_context(const struct test_host *host, struct nccl_gin_config_v14 config,
				      struct test_host_context *out)
{
	if (host->v14)
		return host->v14->createContext(host->comm, &config, &out->context, &out->device);
	return host->table.createContext(host->comm, &config.v13, &out->context, &out->device);
}

ncclResult_t test_host_register(const struct test_host *host, void *data, size_t size, struct test_host_window *out)
{
	ncclResult_t result = host->table.regMrSym(host->comm, data, size, 0, 0, &out->mhandle, &out->gin_handle);
	if (result == ncclSuccess)
		test_ordered_by_peers(data, size);
	return result;
}

bool test_host_has_error(const struct test_host *host, const struct test_host_context *context)
{
	bool has_error = false;
	CHECK_OK(host->table.queryLastError(context->context, &has_error));
	return has_error;
}

const char *host_table;

void host_run(int nranks, const char *settings, void (*body)(struct test_rank *self))
{
	char all[256];
	snprintf(all, sizeof(all), "NCCL_GIN_TYPE=%d %s", ANVIL_TYPE, settings ? settings : "");
	for (int version = 13; version <= 14; version++) {
		host_table = version == 13 ? GIN_V13 : GIN_V14;
		test_run_ranks((struct test_job){nranks, 1, .settings = all}, body);
	}
}

struct host_memory host_memory_alloc(size_t size)
{
	const struct anvil_comm_config alone = {.size = sizeof(alone), .nranks = 1};
	struct host_memory memory;
	CHECK_OK(TEST_PLUGIN_FUNCTION(anvil_comm_create)(&alone, &memory.owner));
	CHECK_OK(TEST_PLUGIN_FUNCTION(anvil_mem_alloc)(memory.owner, size, (void **)&memory.bytes));
	return memory;
}

void host_memory_free(struct host_memory *memory)
{
	TEST_PLUGIN_FUNCTION(anvil_comm_destroy)(memory->owner);
}

struct nccl_gin_config_v14 host_config(int signals, int counters)
{
	return (struct nccl_gin_config_v14){.v13 = {.nSignals = signals, .nCounters = counters}};
}

struct test_host_context host_context(const struct test_host *host, int signals, int counters)
{
	struct test_host_context context = {0};
	CHECK_OK(test_host_create_context(host, host_config(signals, counters), &context));
	CHECK(context.context && context.device);
	return context;
}

struct test_host_window host_window(const struct test_host *host, void *data, size_t size)
{
	struct test_host_window window = {0};
	CHECK_OK(test_host_register(host, data, size, &window));
	CHECK(window.mhandle && window.gin_handle);
	return window;
}
