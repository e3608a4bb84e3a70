/* What the tests of the GIN tables share. They reach the shipped library through dlopen() alone. */
#ifndef ANVIL_TESTS_HOST_RIG_H
#define ANVIL_TESTS_HOST_RIG_H

#include "include/anvil/device.h"
#include "tests/support/host.h"

#define GIN_V13 "ncclGinPlugin_v13"
#define GIN_V14 "ncclGinPlugin_v14"
#define ANVIL_TYPE 5

/* An output that a failed call must leave alone. */
#define UNTOUCHED ((void *)0x5EED)

/* The table of the job that rig_run() is running. */
extern const char *rig_table;

/* Runs the job once for each GIN table, with NCCL_GIN_TYPE=5. Each rank is a process, so it may change settings. */
void rig_run(int nranks, const char *settings, void (*body)(struct test_rank *self));

/* A cmocka test that runs the function `name##_body` so. */
#define RIG_TEST(name, nranks, settings)                \
	TEST(name)                                      \
	{                                               \
		rig_run(nranks, settings, name##_body); \
	}

/* Zeroed memory that other processes can map, as ncclMemAlloc() gives. */
struct rig_memory {
	uint8_t *bytes;
	struct anvil_comm *owner;
};
struct rig_memory rig_memory_alloc(size_t size);
void rig_memory_free(struct rig_memory *memory);

struct nccl_gin_config_v14 rig_config(int signals, int counters);

/* These must succeed. */
struct test_host_context rig_context(const struct test_host *host, int signals, int counters);
struct test_host_window rig_window(const struct test_host *host, void *data, size_t size);
const struct anvil_dev_context *rig_dev(const struct test_host_context *context, uint32_t index);

/* Collective. createContext must return `result` and leave its outputs alone. */
void rig_check_context_refused(const struct test_host *host, struct nccl_gin_config_v14 config, ncclResult_t result);

/* Collective. Each rank puts the first half of the window into the next rank's second half, and adds to signal 0. */
void rig_check_put(struct test_rank *self, const struct anvil_dev_context *dev, const struct test_host_window *window,
		   uint8_t *bytes, size_t size);

/* Collective. The same through iputSignal. The window's words are a signal, 1 + the rank, and a destination. */
void rig_check_hosted_put(struct test_rank *self, const struct test_host *host, void *context, void *mhandle,
			  const uint64_t words[3]);

/* Collective. Makes a window and a context, checks a put through them, and destroys them. */
void rig_check_connection(struct test_rank *self, const struct test_host *host);

/* Posts a put with an increment as a stock kernel would. It knows only the view, and the size of one. */
struct rig_stock_kernel {
	const void *handle;
	size_t view_bytes;
	uint32_t gfd_version;
};
const struct anvil_proxy_view *rig_view(const struct rig_stock_kernel *kernel, uint32_t context);
void rig_stock_put(const struct rig_stock_kernel *kernel, uint32_t context, int peer, const void *gin_handle,
		   uint64_t dst_offset, uint64_t src_offset, uint64_t bytes, uint32_t signal);

/* Bytes that mmap() has given and munmap() has not taken back. Always 0 under a sanitizer, which needs those calls. */
long rig_mapped_bytes(void);

#endif
