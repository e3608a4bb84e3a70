/* A mock of NCCL: opens the shipped library, which ANVIL_TEST_PLUGIN names, and drives its tables as NCCL does. */
#ifndef ANVIL_TESTS_SUPPORT_HOST_H
#define ANVIL_TESTS_SUPPORT_HOST_H

#include "abi/nccl_plugin.h"
#include "tests/support/log.h"
#include "tests/support/ranks.h"

/* A table or a function of the shipped library; fails if there is none. */
void *test_plugin_symbol(const char *name);
#define TEST_PLUGIN_FUNCTION(name) ((__typeof__(name) *)test_plugin_symbol(#name))

struct test_host {
	/* The slots that the versions share. For v14, createContext and the data calls are null here. */
	struct nccl_gin_v13 table;
	const struct nccl_gin_v14 *v14; /* or null */
	void *instance;
	void *comm;
};

struct test_host_context {
	void *context;
	struct nccl_device_handle *device;
};

struct test_host_window {
	void *mhandle;
	void *gin_handle;
};

/* `symbol` is ncclGinPlugin_v14, or a table with the layout of ncclGinPlugin_v13. Calls nothing. */
struct test_host test_host_load(const char *symbol);

/* Collective: listen, exchange the handles, connect, closeListen. Returns what connect did. */
ncclResult_t test_host_connect(struct test_host *host, struct test_rank *self);

/* Load, init and connect, which must all succeed. The logger may be null. */
struct test_host test_host_open(struct test_rank *self, const char *symbol, nccl_logger_fn logger);

/* closeColl, if it is connected, and finalize. */
void test_host_close(struct test_host *host);

/* A v13 table gets the first part of `config`. */
ncclResult_t test_host_create_context(const struct test_host *host, struct nccl_gin_config_v14 config,
				      struct test_host_context *out);
ncclResult_t test_host_register(const struct test_host *host, void *data, size_t size, struct test_host_window *out);
bool test_host_has_error(const struct test_host *host, const struct test_host_context *context);

#endif
