/* From init to finalize: the GIN tables' calls that need no window and no context. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "abi/nccl_rma.h"
#include "mappings.h"
#include "tests/support/host.h"
#include "tests/support/leaks.h"

static void check_init_refused(void)
{
	struct test_host host = test_host_load(host_table);
	CHECK_EQ(host.table.init(&host.instance, 0, NULL), ncclInternalError);
	CHECK(!host.instance);
	CHECK_EQ(host.table.init(&host.instance, 0, test_logger), ncclInternalError);
	CHECK(!host.instance);
}

static void init_refuses_another_type_body(struct test_rank *self)
{
	(void)self;
	check_init_refused();
	CHECK_EQ(test_warning_count("NCCL_GIN_TYPE=4"), 1);
	CHECK_WARNED("2");
	CHECK_WARNED("3");
	CHECK_WARNED("5");
}
HOST_TEST(init_refuses_another_type, 1, "NCCL_GIN_TYPE=4")

static void init_fails_without_a_copy_engine_body(struct test_rank *self)
{
	(void)self;
	check_init_refused();
	CHECK_EQ(test_warning_count("no usable copy engine"), 1);
}
HOST_TEST(init_fails_without_a_copy_engine, 1, "FAULT=probe")

static void auto_never_picks_the_cpu_body(struct test_rank *self)
{
	(void)self;
	struct test_host host = test_host_load(host_table);
	if (host.table.init(&host.instance, 0, test_logger) != ncclSuccess) {
		CHECK_WARNED("NCCL_GIN_ANVIL_PLATFORM=cpu");
		return;
	}
	/* Then this machine must have a GPU. */
	CHECK(!access("/dev/nvidiactl", F_OK) || !access("/dev/kfd", F_OK) || !access("/dev/dxg", F_OK));
	test_host_close(&host);
}

TEST(auto_never_picks_the_cpu)
{
	host_table = GIN_V13;
	/* A GPU's driver keeps threads and descriptors. */
	test_run_ranks((struct test_job){.may_leak = true, .settings = "PLATFORM=auto"}, auto_never_picks_the_cpu_body);
}

static void the_device_is_listed_before_init_body(struct test_rank *self)
{
	(void)self;
	struct test_host host = test_host_load(host_table);
	int count = 0;
	CHECK_OK(host.table.devices(&count));
	CHECK_EQ(count, 1);
	struct nccl_net_properties properties;
	memset(&properties, 0xFF, sizeof(properties));
	CHECK_OK(host.table.getProperties(0, &properties));
	CHECK(!strcmp(host.table.name, "gin-anvil-sdma"));
	CHECK(!strcmp(properties.name, "gin-anvil-sdma"));
	CHECK_EQ(properties.netDeviceType, ANVIL_TYPE);
	CHECK_EQ(properties.netDeviceVersion, 115);
	/* Without the last, NCCL refuses a window that spans allocations. */
	CHECK_EQ(properties.ptrSupport, NCCL_POINTER_HOST | NCCL_POINTER_DEVICE | NCCL_POINTER_DMABUF);
	if (host.v14) {
		struct nccl_gin_properties_v14 gin = {0};
		CHECK_OK(host.v14->getGinProperties(&gin));
		CHECK(gin.supportsStrongSignals && gin.supportsVASignals);
	}
}
HOST_TEST(the_device_is_listed_before_init, 1, NULL)

static void any_device_index_but_a_negative_one_is_taken_body(struct test_rank *self)
{
	struct test_host host = test_host_load(host_table);
	CHECK_OK(host.table.init(&host.instance, 0, test_logger));
	char handle[NCCL_LISTEN_HANDLE_BYTES] = {0};
	void *listener = UNTOUCHED;
	struct nccl_net_properties properties;
	CHECK_EQ(host.table.listen(host.instance, -1, handle, &listener), ncclInvalidArgument);
	CHECK_WARNED("device -1");
	CHECK(listener == UNTOUCHED);
	CHECK_FILLED(handle, 0, sizeof(handle));
	CHECK_EQ(host.table.getProperties(-2, &properties), ncclInvalidArgument);
	CHECK_WARNED("device -2");
	/* Another back end's index. */
	CHECK_OK(host.table.getProperties(7, &properties));
	CHECK_OK(host.table.listen(host.instance, 7, handle, &listener));
	CHECK_OK(host.table.closeListen(listener));
	CHECK_OK(test_host_connect(&host, self));
	test_host_close(&host);
}
HOST_TEST(any_device_index_but_a_negative_one_is_taken, 1, NULL)

/* The fault is the last rank's. */
static void check_connect_fails(struct test_rank *self, const char *fault)
{
	struct test_host host = test_host_load(host_table);
	CHECK_OK(host.table.init(&host.instance, 0, NULL));
	struct test_resources before = test_resources();
	long mapped = test_mapped_bytes();
	if (self->rank == self->nranks - 1)
		test_set("FAULT", "%s", fault);
	CHECK_EQ(test_host_connect(&host, self), ncclSystemError);
	CHECK(!host.comm);
	CHECK_NO_LEAKS(before);
	CHECK_EQ(test_mapped_bytes(), mapped);

	test_set("FAULT", NULL);
	CHECK_OK(test_host_connect(&host, self));
	host_check_connection(self, &host);
	test_host_close(&host);
}

static void fail_the_exchange(struct test_rank *self)
{
	check_connect_fails(self, "exchange");
}

TEST(connect_fails_with_its_exchange)
{
	host_run(1, NULL, fail_the_exchange);
	host_run(3, NULL, fail_the_exchange);
}

static void fail_a_queue(struct test_rank *self)
{
	check_connect_fails(self, "queue");
	/* A platform with lower tiers survives one failure. */
	const char *platform = getenv("NCCL_GIN_ANVIL_PLATFORM");
	if (platform && !strcmp(platform, "cpu"))
		check_connect_fails(self, "queue:3");
}

TEST(connect_fails_with_a_queue)
{
	host_run(1, "SDMA_NUM_CHANNELS=4", fail_a_queue);
	host_run(3, "SDMA_NUM_CHANNELS=4", fail_a_queue);
}

static void connect_and_close(struct test_rank *self)
{
	struct test_host host = test_host_open(self, host_table, NULL);
	test_host_close(&host);
}

TEST(a_connection_opens_and_closes)
{
	host_run(1, NULL, connect_and_close);
	host_run(3, NULL, connect_and_close);
}

static void connect_refuses_bad_ranks_body(struct test_rank *self)
{
	(void)self;
	struct test_host host = test_host_load(host_table);
	CHECK_OK(host.table.init(&host.instance, 0, test_logger));
	char handle[NCCL_LISTEN_HANDLE_BYTES];
	void *listener, *handles[] = {handle}, *comm = UNTOUCHED;
	CHECK_OK(host.table.listen(host.instance, 0, handle, &listener));
	CHECK_EQ(host.table.connect(host.instance, handles, 4097, 0, listener, &comm), ncclInvalidArgument);
	CHECK_WARNED("4096");
	CHECK_EQ(host.table.connect(host.instance, handles, 0, 0, listener, &comm), ncclInvalidArgument);
	CHECK_EQ(host.table.connect(host.instance, handles, 1, 1, listener, &comm), ncclInvalidArgument);
	CHECK_EQ(host.table.connect(host.instance, handles, 1, -1, listener, &comm), ncclInvalidArgument);
	CHECK_EQ(host.table.connect(host.instance, NULL, 1, 0, listener, &comm), ncclInvalidArgument);
	CHECK_EQ(host.table.connect(host.instance, handles, 1, 0, NULL, &comm), ncclInvalidArgument);
	CHECK(comm == UNTOUCHED);
	CHECK_OK(host.table.closeListen(listener));
	test_host_close(&host);
}
HOST_TEST(connect_refuses_bad_ranks, 1, NULL)

static void null_objects_are_accepted_body(struct test_rank *self)
{
	struct test_host host = test_host_load(host_table);
	bool has_error = true;
	CHECK_OK(host.table.deregMrSym(NULL, NULL));
	CHECK_OK(host.table.destroyContext(NULL));
	CHECK_OK(host.table.ginProgress(NULL));
	CHECK_OK(host.table.queryLastError(NULL, &has_error));
	CHECK(!has_error);

	/* On a live context the flag shows a real fault, of that context alone, and the log names it once. */
	host = test_host_open(self, host_table, test_logger);
	struct test_host_context valid = host_context(&host, 1, 0), failed = host_context(&host, 1, 0);
	CHECK(!test_host_has_error(&host, &failed));
	CHECK_EQ(anvil_dev_signal(host_dev(&failed, 0), ANVIL_THREAD, 0, anvil_signal_inc(77)), ANVIL_DEV_BAD_SIGNAL);
	CHECK(test_host_has_error(&host, &failed));
	CHECK(test_host_has_error(&host, &failed));
	CHECK(!test_host_has_error(&host, &valid));
	CHECK_OK(host.table.destroyContext(failed.context));
	CHECK_OK(host.table.destroyContext(valid.context));
	test_host_close(&host);
	CHECK_EQ(test_warning_count("77"), 1);
}
HOST_TEST(null_objects_are_accepted, 1, NULL)

static void zero_channels_mean_one_body(struct test_rank *self)
{
	for (int logged = 0; logged <= 1; logged++) {
		struct test_host host = test_host_open(self, host_table, logged ? test_logger : NULL);
		struct test_host_context context = host_context(&host, 0, 0);
		CHECK_EQ(host_dev(&context, 0)->channels, 1);
		CHECK_OK(host.table.destroyContext(context.context));
		test_host_close(&host);
	}
	CHECK_EQ(test_warning_count("NCCL_GIN_ANVIL_SDMA_NUM_CHANNELS=0 is ignored"), 1);
}
HOST_TEST(zero_channels_mean_one, 1, "SDMA_NUM_CHANNELS=0")

static void leave_nothing(struct test_rank *self)
{
	struct test_resources before = test_resources();
	long mapped = test_mapped_bytes();
	struct test_host host = test_host_open(self, host_table, NULL);
	struct test_host_context context = host_context(&host, 1, 0);
	CHECK(test_resources().shared_mappings > before.shared_mappings);
	CHECK(TEST_SANITIZED || test_mapped_bytes() > mapped);
	CHECK_OK(host.table.destroyContext(context.context));
	test_host_close(&host);
	CHECK_NO_LEAKS(before);
	CHECK_EQ(test_mapped_bytes(), mapped);
}

TEST(teardown_leaves_nothing)
{
	host_run(1, NULL, leave_nothing);
	host_run(3, "SDMA_NUM_CHANNELS=2", leave_nothing);
}

/* NCCL closes the library with its last communicator, even with no finalize after a failure, and may open it again. */
static void the_library_can_be_closed_and_opened_body(struct test_rank *self)
{
	for (int life = 0; life < 3; life++) {
		void *library = dlopen(getenv("ANVIL_TEST_PLUGIN"), RTLD_NOW | RTLD_LOCAL);
		CHECK(library);
		struct test_host host = {.table = *(const struct nccl_gin_v13 *)dlsym(library, GIN_V13)};
		CHECK_OK(host.table.init(&host.instance, 0, NULL));
		CHECK_OK(test_host_connect(&host, self));
		if (life == 1)
			CHECK_OK(dlclose(library));
		host_check_connection(self, &host);
		test_host_close(&host);
		if (life != 1)
			CHECK_OK(dlclose(library));
	}
}
HOST_TEST(the_library_can_be_closed_and_opened, 2, NULL)

struct instance {
	struct test_host host;
	struct test_host_context context;
	struct test_host_window window;
	uint8_t bytes[1024];
	pthread_t progress;
	atomic_bool stop;
};

static void *make_progress(void *argument)
{
	struct instance *instance = argument;
	while (!instance->stop) {
		CHECK_OK(instance->host.table.ginProgress(instance->context.context));
		CHECK(!test_host_has_error(&instance->host, &instance->context));
		test_sleep_us(20);
	}
	return NULL;
}

static void start_instance(struct test_rank *self, struct instance *instance)
{
	instance->host = test_host_open(self, host_table, test_logger);
	instance->window = host_window(&instance->host, instance->bytes, sizeof(instance->bytes));
	instance->context = host_context(&instance->host, 1, 0);
	CHECK_OK(pthread_create(&instance->progress, NULL, make_progress, instance));
}

static void use_instance(struct test_rank *self, struct instance *instance, uint64_t puts_so_far)
{
	const struct anvil_dev_context *dev = host_dev(&instance->context, 0);
	CHECK_EQ(anvil_dev_signal_read(dev, 0), puts_so_far);
	host_check_put(self, dev, &instance->window, instance->bytes, sizeof(instance->bytes));
}

static void stop_instance(struct instance *instance)
{
	instance->stop = true;
	CHECK_OK(pthread_join(instance->progress, NULL));
	CHECK_OK(instance->host.table.destroyContext(instance->context.context));
	CHECK_OK(instance->host.table.deregMrSym(instance->host.comm, instance->window.mhandle));
	test_host_close(&instance->host);
}

static void instances_with_one_id_share_nothing_body(struct test_rank *self)
{
	for (int first = 0; first < 2; first++) {
		struct instance instances[2] = {0};
		start_instance(self, &instances[0]);
		start_instance(self, &instances[1]);
		for (uint64_t put = 0; put < 20; put++)
			use_instance(self, &instances[put % 2], put / 2);
		stop_instance(&instances[first]);
		use_instance(self, &instances[!first], 10);
		stop_instance(&instances[!first]);
	}
}
HOST_TEST(instances_with_one_id_share_nothing, 2, "SDMA_THRESHOLD=0")

static void connect_without_an_output_fails_on_all_body(struct test_rank *self)
{
	struct test_host host = test_host_load(host_table);
	CHECK_OK(host.table.init(&host.instance, 0, test_logger));
	char mine[NCCL_LISTEN_HANDLE_BYTES], all[2][NCCL_LISTEN_HANDLE_BYTES];
	void *listener, *handles[] = {all[0], all[1]}, *comm = UNTOUCHED;
	CHECK_OK(host.table.listen(host.instance, 0, mine, &listener));
	test_allgather(self, mine, all, sizeof(mine));
	ncclResult_t result =
		host.table.connect(host.instance, handles, 2, self->rank, listener, self->rank ? NULL : &comm);
	CHECK(self->rank ? result == ncclInvalidArgument : result != ncclSuccess);
	CHECK_WARNED("connect: the output is null");
	CHECK(comm == UNTOUCHED);
	CHECK_OK(host.table.closeListen(listener));
	test_host_close(&host);
}
HOST_TEST(connect_without_an_output_fails_on_all, 2, NULL)

static void check_output_missed(ncclResult_t result, const char *slot)
{
	CHECK_EQ(result, ncclInvalidArgument);
	CHECK(test_last_warning_has(slot) && test_last_warning_has("the output is null"));
}

static void a_null_output_is_named_body(struct test_rank *self)
{
	(void)self;
	struct test_host host = test_host_load(host_table);
	const struct nccl_rma_v16 *rma = test_plugin_symbol("ncclRmaPlugin_v16");
	check_output_missed(host.table.init(NULL, 0, test_logger), "init");
	CHECK_OK(host.table.init(&host.instance, 0, test_logger));
	check_output_missed(host.table.devices(NULL), "devices");
	check_output_missed(host.table.getProperties(0, NULL), "getProperties");
	check_output_missed(host.table.queryLastError(NULL, NULL), "queryLastError");
	check_output_missed(rma->getRmaProperties(NULL, NULL), "getRmaProperties");
	if (host.v14)
		check_output_missed(host.v14->getGinProperties(NULL), "getGinProperties");
	test_host_close(&host);
}
HOST_TEST(a_null_output_is_named, 1, NULL)

TEST_MAIN(cmocka_unit_test(init_refuses_another_type), cmocka_unit_test(init_fails_without_a_copy_engine),
	  cmocka_unit_test(auto_never_picks_the_cpu), cmocka_unit_test(the_device_is_listed_before_init),
	  cmocka_unit_test(any_device_index_but_a_negative_one_is_taken),
	  cmocka_unit_test(connect_fails_with_its_exchange), cmocka_unit_test(connect_fails_with_a_queue),
	  cmocka_unit_test(a_connection_opens_and_closes), cmocka_unit_test(connect_refuses_bad_ranks),
	  cmocka_unit_test(null_objects_are_accepted), cmocka_unit_test(zero_channels_mean_one),
	  cmocka_unit_test(teardown_leaves_nothing), cmocka_unit_test(the_library_can_be_closed_and_opened),
	  cmocka_unit_test(instances_with_one_id_share_nothing),
	  cmocka_unit_test(connect_without_an_output_fails_on_all), cmocka_unit_test(a_null_output_is_named))
