/* Traffic through the mock host, checked. Link cpu_archive_dep. */
#include "tests/support/host.h"

#include <string.h>

const struct anvil_dev_context *host_dev(const struct test_host_context *context, uint32_t index)
{
	const struct anvil_dev_context *dev = anvil_dev_context_of(context->device->handle, index);
	CHECK(dev);
	return dev;
}

void host_check_context_refused(const struct test_host *host, struct nccl_gin_config_v14 config, ncclResult_t result)
{
	struct test_host_context context = {UNTOUCHED, UNTOUCHED};
	CHECK_EQ(test_host_create_context(host, config, &context), result);
	CHECK(context.context == UNTOUCHED && context.device == UNTOUCHED);
}

void host_check_put(struct test_rank *self, const struct anvil_dev_context *dev, const struct test_host_window *window,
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

void host_check_hosted_put(struct test_rank *self, const struct test_host *host, void *context, void *mhandle,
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

void host_check_connection(struct test_rank *self, const struct test_host *host)
{
	uint8_t bytes[4096];
	struct test_host_window window = host_window(host, bytes, sizeof(bytes));
	struct test_host_context context = host_context(host, 1, 0);
	host_check_put(self, host_dev(&context, 0), &window, bytes, sizeof(bytes));
	CHECK(!test_host_has_error(host, &context));
	CHECK_OK(host->table.destroyContext(context.context));
	CHECK_OK(host->table.deregMrSym(host->comm, window.mhandle));
}
