/* createContext and destroyContext. */
#include <string.h>

#include "mappings.h"
#include "tests/support/host.h"
#include "tests/support/leaks.h"

static void destroy(const struct test_host *host, const struct test_host_context *context)
{
	CHECK(!test_host_has_error(host, context));
	CHECK_OK(host->table.destroyContext(context->context));
}

/* Reads the device handle as a program that knows no better would, with no help from the device library. */
static struct anvil_dev_context copy_back(const struct test_host_context *context)
{
	struct anvil_dev_context copy;
	CHECK(context->device->size >= sizeof(copy));
	memcpy(&copy, context->device->handle, sizeof(copy));
	return copy;
}

static void a_context_needs_queue_handles_body(struct test_rank *self)
{
	test_set("FAULT", "queue_handles");
	struct test_host host = test_host_open(self, host_table, NULL);
	host_check_context_refused(&host, host_config(0, 0), ncclSystemError);
	test_host_close(&host);

	test_set("FAULT", NULL);
	host = test_host_open(self, host_table, NULL);
	struct test_host_context context = host_context(&host, 0, 0);
	destroy(&host, &context);
	test_host_close(&host);
}
HOST_TEST(a_context_needs_queue_handles, 1, NULL)

static void settings_reach_the_device_context_body(struct test_rank *self)
{
	struct host_memory memory = host_memory_alloc(1024);
	struct test_host host = test_host_open(self, host_table, NULL);
	struct test_host_window window = host_window(&host, memory.bytes, 1024);
	struct test_host_context context = host_context(&host, 2, 1);
	CHECK_EQ(context.device->netDeviceType, ANVIL_TYPE);
	struct anvil_dev_context copy = copy_back(&context);
	CHECK_EQ(copy.magic, ANVIL_CONTEXT_MAGIC);
	CHECK(copy.magic != 0xA6E17111); /* RCCL's, whose layout is another */
	CHECK_EQ(copy.threshold, 256);
	CHECK(copy.flags & ANVIL_CONTEXT_FUSED_SIGNAL);
	CHECK(copy.counters);
	CHECK_EQ(copy.counters[0], 0);

	const struct anvil_dev_context *dev = host_dev(&context, 0);
	const uint64_t *wptr = copy.queues[0].wptr, idle = *wptr;
	memset(memory.bytes, 0x11, 512);
	for (uint64_t bytes = 256; bytes <= 257; bytes++) {
		CHECK_OK(anvil_dev_put(dev, ANVIL_THREAD, 0, window.gin_handle, 512, window.gin_handle, 0, bytes,
				       anvil_no_action()));
		CHECK_EQ(*wptr != idle, bytes == 257);
		CHECK_OK(anvil_dev_flush(dev, ANVIL_THREAD));
		CHECK_FILLED(memory.bytes + 512, 0x11, bytes);
		CHECK_EQ(memory.bytes[512 + bytes], 0);
	}
	destroy(&host, &context);
	CHECK_OK(host.table.deregMrSym(host.comm, window.mhandle));
	test_host_close(&host);
	host_memory_free(&memory);
}
HOST_TEST(settings_reach_the_device_context, 1, "SDMA_THRESHOLD=256 SDMA_FUSED_SIGNAL=1")

static ncclResult_t create_raw(const struct test_host *host, void *comm, struct nccl_gin_config_v14 *config,
			       void **context, struct nccl_device_handle **device)
{
	if (host->v14)
		return host->v14->createContext(comm, config, context, device);
	return host->table.createContext(comm, config ? &config->v13 : NULL, context, device);
}

static void bad_arguments_create_no_context_body(struct test_rank *self)
{
	struct test_host host = test_host_open(self, host_table, NULL);
	struct test_resources before = test_resources();
	long mapped = test_mapped_bytes();
	struct nccl_gin_config_v14 config = host_config(1, 1);
	struct test_host_context out = {UNTOUCHED, UNTOUCHED};
	CHECK_EQ(create_raw(&host, NULL, &config, &out.context, &out.device), ncclInvalidArgument);
	CHECK_EQ(create_raw(&host, host.comm, NULL, &out.context, &out.device), ncclInvalidArgument);
	CHECK_EQ(create_raw(&host, host.comm, &config, NULL, &out.device), ncclInvalidArgument);
	CHECK_EQ(create_raw(&host, host.comm, &config, &out.context, NULL), ncclInvalidArgument);
	CHECK(out.context == UNTOUCHED && out.device == UNTOUCHED);
	config.v13.nContexts = -1;
	host_check_context_refused(&host, config, ncclInvalidArgument);
	host_check_context_refused(&host, host_config(-1, 0), ncclInvalidArgument);
	host_check_context_refused(&host, host_config(0, -1), ncclInvalidArgument);
	CHECK_NO_LEAKS(before);
	CHECK_EQ(test_mapped_bytes(), mapped);
	test_host_close(&host);
}
HOST_TEST(bad_arguments_create_no_context, 1, NULL)

static void a_bad_configuration_on_one_rank_fails_on_all_body(struct test_rank *self)
{
	struct test_host host = test_host_open(self, host_table, test_logger);
	host_check_context_refused(&host, host_config(self->rank == 1 ? -1 : 1, 0), ncclInvalidArgument);
	CHECK_WARNED("rank 1");
	/* Counts that differ would put a peer's signals at another place than its kernels expect. */
	host_check_context_refused(&host, host_config(self->rank == 2 ? 500 : 1, 0), ncclInvalidArgument);

	struct nccl_gin_config_v14 config = host_config(1, 0);
	struct test_host_context out = {UNTOUCHED, UNTOUCHED};
	CHECK_EQ(create_raw(&host, host.comm, self->rank ? &config : NULL, &out.context, &out.device),
		 ncclInvalidArgument);
	host_check_connection(self, &host);
	test_host_close(&host);
}
HOST_TEST(a_bad_configuration_on_one_rank_fails_on_all, 3, NULL)

static void too_many_signals_harm_no_other_context_body(struct test_rank *self)
{
	struct test_host host = test_host_open(self, host_table, NULL);
	struct test_host_context first = host_context(&host, 1, 0), second = host_context(&host, 1, 0);
	host_check_context_refused(&host, host_config((1 << 24) + 1, 0), ncclInvalidArgument);

	const struct anvil_dev_context *one = host_dev(&first, 0), *other = host_dev(&second, 0);
	CHECK(anvil_dev_signal_pointer(one, 0) != anvil_dev_signal_pointer(other, 0));
	CHECK_OK(anvil_dev_signal(one, ANVIL_THREAD, 0, anvil_signal_add(0, 3)));
	CHECK_OK(anvil_dev_signal(other, ANVIL_THREAD, 0, anvil_signal_add(0, 40)));
	CHECK_OK(anvil_dev_signal_wait(one, ANVIL_THREAD, 0, 3));
	CHECK_OK(anvil_dev_signal_wait(other, ANVIL_THREAD, 0, 40));
	CHECK_EQ(anvil_dev_signal_read(one, 0), 3);
	destroy(&host, &first);
	CHECK_EQ(anvil_dev_signal_read(other, 0), 40);
	destroy(&host, &second);
	test_host_close(&host);
}
HOST_TEST(too_many_signals_harm_no_other_context, 1, NULL)

static void signals_are_ready_with_the_context_body(struct test_rank *self)
{
	struct test_host host = test_host_open(self, host_table, NULL);
	struct test_host_context context = host_context(&host, 2, 0);
	const uint64_t *signals = copy_back(&context).signals;
	CHECK(signals);
	CHECK_FILLED(signals, 0, 2 * sizeof(*signals));
	test_barrier(self);
	if (self->rank) {
		CHECK_OK(anvil_dev_signal(host_dev(&context, 0), ANVIL_THREAD, 0, anvil_signal_inc(1)));
	} else {
		CHECK_OK(anvil_dev_signal_wait(host_dev(&context, 0), ANVIL_THREAD, 1, 1));
	}
	test_barrier(self);
	CHECK_EQ(signals[0], 0);
	CHECK_EQ(signals[1], !self->rank);
	destroy(&host, &context);
	test_host_close(&host);
}
HOST_TEST(signals_are_ready_with_the_context, 2, NULL)

static void fail_to_share_signals(struct test_rank *self)
{
	struct test_host host = test_host_open(self, host_table, NULL);
	static const char *const faults[] = {"export", "map"};
	for (int i = 0; i < 2; i++) {
		struct test_resources before = test_resources();
		long mapped = test_mapped_bytes();
		if (self->rank == self->nranks - 1)
			test_set("FAULT", "%s", faults[i]);
		host_check_context_refused(&host, host_config(1, 0), ncclSystemError);
		test_set("FAULT", NULL);
		CHECK_NO_LEAKS(before);
		CHECK_EQ(test_mapped_bytes(), mapped);
	}
	host_check_connection(self, &host);
	test_host_close(&host);
}

TEST(signals_that_cannot_be_shared_fail_the_context)
{
	host_run(1, NULL, fail_to_share_signals);
	host_run(3, NULL, fail_to_share_signals);
}

/* NCCL does so when a communicator is aborted. */
static void close_coll_takes_live_objects_with_it_body(struct test_rank *self)
{
	uint8_t bytes[512];
	struct test_host host = test_host_open(self, host_table, NULL);
	struct test_host_window window = host_window(&host, bytes, sizeof(bytes));
	struct test_host_context context = host_context(&host, 1, 1);
	host_context(&host, 2, 0);
	host_check_put(self, host_dev(&context, 0), &window, bytes, sizeof(bytes));
	test_host_close(&host);
}
HOST_TEST(close_coll_takes_live_objects_with_it, 2, NULL)

TEST_MAIN(cmocka_unit_test(a_context_needs_queue_handles), cmocka_unit_test(settings_reach_the_device_context),
	  cmocka_unit_test(bad_arguments_create_no_context),
	  cmocka_unit_test(a_bad_configuration_on_one_rank_fails_on_all),
	  cmocka_unit_test(too_many_signals_harm_no_other_context),
	  cmocka_unit_test(signals_are_ready_with_the_context),
	  cmocka_unit_test(signals_that_cannot_be_shared_fail_the_context),
	  cmocka_unit_test(close_coll_takes_live_objects_with_it))
