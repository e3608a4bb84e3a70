#include "rig.h"

#include <stdio.h>
#include <stdlib.h>

#include "anvil/device.h"
#include "devicelib/common/descriptor.h"
#include "include/anvil/anvil.h"

const char *rig_table;

void rig_run(int nranks, const char *settings, void (*body)(struct test_rank *self))
{
	char all[256];
	snprintf(all, sizeof(all), "NCCL_GIN_TYPE=%d %s", ANVIL_TYPE, settings ? settings : "");
	for (int version = 13; version <= 14; version++) {
		rig_table = version == 13 ? GIN_V13 : GIN_V14;
		test_run_ranks((struct test_job){nranks, 1, .settings = all}, body);
	}
}

struct rig_memory rig_memory_alloc(size_t size)
{
	const struct anvil_comm_config alone = {.size = sizeof(alone), .nranks = 1};
	struct rig_memory memory;
	CHECK_OK(TEST_PLUGIN_FUNCTION(anvil_comm_create)(&alone, &memory.owner));
	CHECK_OK(TEST_PLUGIN_FUNCTION(anvil_mem_alloc)(memory.owner, size, (void **)&memory.bytes));
	return memory;
}

void rig_memory_free(struct rig_memory *memory)
{
	TEST_PLUGIN_FUNCTION(anvil_comm_destroy)(memory->owner);
}

struct nccl_gin_config_v14 rig_config(int signals, int counters)
{
	return (struct nccl_gin_config_v14){.v13 = {.nSignals = signals, .nCounters = counters}};
}

struct test_host_context rig_context(const struct test_host *host, int signals, int counters)
{
	struct test_host_context context = {0};
	CHECK_OK(test_host_create_context(host, rig_config(signals, counters), &context));
	CHECK(context.context && context.device);
	return context;
}

struct test_host_window rig_window(const struct test_host *host, void *data, size_t size)
{
	struct test_host_window window = {0};
	CHECK_OK(test_host_register(host, data, size, &window));
	CHECK(window.mhandle && window.gin_handle);
	return window;
}

const struct anvil_dev_context *rig_dev(const struct test_host_context *context, uint32_t index)
{
	const struct anvil_dev_context *dev = anvil_dev_context_of(context->device->handle, index);
	CHECK(dev);
	return dev;
}

void rig_check_context_refused(const struct test_host *host, struct nccl_gin_config_v14 config, ncclResult_t result)
{
	struct test_host_context context = {UNTOUCHED, UNTOUCHED};
	CHECK_EQ(test_host_create_context(host, config, &context), result);
	CHECK(context.context == UNTOUCHED && context.device == UNTOUCHED);
}

void rig_check_put(struct test_rank *self, const struct anvil_dev_context *dev, const struct test_host_window *window,
		   uint8_t *bytes, size_t size)
{
	size_t half = size / 2;
	int next = (self->rank + 1) % self->nranks, previous = (self->rank + self->nranks - 1) % self->nranks;
	uint64_t signal = anvil_dev_signal_read(dev, 0);
	memset(bytes, 0x10 + self->rank, half);
	memset(bytes + half, 0, half);
	test_barrier(self);
	CHECK_OK(anvil_dev_put(dev, ANVIL_THREAD, next, window->gin_handle, half, window->gin_handle, 0, half,
			       anvil_signal_inc(0)));
	CHECK_OK(anvil_dev_signal_wait(dev, ANVIL_THREAD, 0, signal + 1));
	CHECK_FILLED(bytes + half, 0x10 + previous, half);
	CHECK_OK(anvil_dev_flush(dev, ANVIL_THREAD));
	test_barrier(self);
}

void rig_check_hosted_put(struct test_rank *self, const struct test_host *host, void *context, void *mhandle,
			  const uint64_t words[3])
{
	int next = (self->rank + 1) % self->nranks, previous = (self->rank + self->nranks - 1) % self->nranks, done = 0;
	void *request;
	CHECK_OK(host->table.iputSignal(context, 0, 8, mhandle, 8, 16, mhandle, next, 0, mhandle, 5, NCCL_SIGNAL_ADD,
					&request));
	CHECK_EVENTUALLY(host->table.test(host->comm, request, &done) || done);
	CHECK(done);
	CHECK_EVENTUALLY(!host->table.ginProgress(context) && __atomic_load_n(&words[0], __ATOMIC_ACQUIRE) == 5);
	CHECK_EQ(words[2], 1 + previous);
	test_barrier(self);
}

void rig_check_connection(struct test_rank *self, const struct test_host *host)
{
	uint8_t bytes[4096];
	struct test_host_window window = rig_window(host, bytes, sizeof(bytes));
	struct test_host_context context = rig_context(host, 1, 0);
	rig_check_put(self, rig_dev(&context, 0), &window, bytes, sizeof(bytes));
	CHECK(!test_host_has_error(host, &context));
	CHECK_OK(host->table.destroyContext(context.context));
	CHECK_OK(host->table.deregMrSym(host->comm, window.mhandle));
}

const struct anvil_proxy_view *rig_view(const struct rig_stock_kernel *kernel, uint32_t context)
{
	return (const void *)((const char *)kernel->handle + context * kernel->view_bytes);
}

void rig_stock_put(const struct rig_stock_kernel *kernel, uint32_t context, int peer, const void *gin_handle,
		   uint64_t dst_offset, uint64_t src_offset, uint64_t bytes, uint32_t signal)
{
	const struct anvil_request put = {ANVIL_VERB_PUT, gin_handle, gin_handle, src_offset,
					  dst_offset,	  bytes,      0,	  anvil_signal_inc(signal)};
	struct anvil_gfd gfd = anvil_gfd_build(kernel->gfd_version, ANVIL_GFD_PUT | ANVIL_GFD_SIGNAL_INC, &put);
	const struct anvil_gfd_rings *rings = &rig_view(kernel, context)->rings;
	uint32_t ticket = __atomic_fetch_add(&rings->produced[peer], 1, __ATOMIC_RELAXED);
	CHECK_EVENTUALLY(ticket - __atomic_load_n(&rings->consumed[peer], __ATOMIC_ACQUIRE) < rings->depth);
	struct anvil_gfd *slot = &rings->slots[(size_t)peer * rings->depth + ticket % rings->depth];
	for (int word = 0; word < ANVIL_GFD_WORDS; word++)
		__atomic_store_n(&slot->word[word], gfd.word[word], __ATOMIC_RELEASE);
}
