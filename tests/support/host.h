/* A mock of NCCL: opens the shipped library, which ANVIL_TEST_PLUGIN names, and drives its tables as NCCL does. */
#ifndef ANVIL_TESTS_SUPPORT_HOST_H
#define ANVIL_TESTS_SUPPORT_HOST_H

#include "abi/nccl_plugin.h"
#include "include/anvil/device.h"
#include "tests/support/log.h"
#include "tests/support/ranks.h"

#define GIN_V13 "ncclGinPlugin_v13"
#define GIN_V14 "ncclGinPlugin_v14"
#define ANVIL_TYPE 5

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

/* The same for an RMA table of any version, with test_logger(). Its data calls take the form of version 13. */
struct test_host test_rma_open(struct test_rank *self, const char *symbol);

/* closeColl, if it is connected, and finalize. */
void test_host_close(struct test_host *host);

/* A v13 table gets the first part of `config`. */
ncclResult_t test_host_create_context(const struct test_host *host, struct nccl_gin_config_v14 config,
				      struct test_host_context *out);
ncclResult_t test_host_register(const struct test_host *host, void *data, size_t size, struct test_host_window *out);
bool test_host_has_error(const struct test_host *host, const struct test_host_context *context);

/* The table of the job that host_run() is running. */
extern const char *host_table;

/* Runs the job once for each GIN table, with NCCL_GIN_TYPE=5. Each rank is a process, so it may change settings. */
void host_run(int nranks, const char *settings, void (*body)(struct test_rank *self));

/* A cmocka test that runs the function `name##_body` so. */
#define HOST_TEST(name, nranks, settings)                \
	TEST(name)                                       \
	{                                                \
		host_run(nranks, settings, name##_body); \
	}

/* Zeroed memory that other processes can map, as ncclMemAlloc() gives. */
struct host_memory {
	uint8_t *bytes;
	struct anvil_comm *owner;
};
struct host_memory host_memory_alloc(size_t size);
void host_memory_free(struct host_memory *memory);

struct nccl_gin_config_v14 host_config(int signals, int counters);

/* These must succeed. */
struct test_host_context host_context(const struct test_host *host, int signals, int counters);
struct test_host_window host_window(const struct test_host *host, void *data, size_t size);
const struct anvil_dev_context *host_dev(const struct test_host_context *context, uint32_t index);

/* Collective. createContext must return `result` and leave its outputs alone. */
void host_check_context_refused(const struct test_host *host, struct nccl_gin_config_v14 config, ncclResult_t result);

/* Collective. Each rank puts the first half of the window into the next rank's second half, and adds to signal 0. */
void host_check_put(struct test_rank *self, const struct anvil_dev_context *dev, const struct test_host_window *window,
		    uint8_t *bytes, size_t size);

/* Collective. The same through iputSignal. The window's words are a signal, 1 + the rank, and a destination. */
void host_check_hosted_put(struct test_rank *self, const struct test_host *host, void *context, void *mhandle,
			   const uint64_t words[3]);

/* Collective. Makes a window and a context, checks a put through them, and destroys them. */
void host_check_connection(struct test_rank *self, const struct test_host *host);

#endif
