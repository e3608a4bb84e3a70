/* Which engine, type and device handle a host gets, by its release and NCCL_GIN_TYPE; and that each then works. */
#include <stdio.h>
#include <string.h>

#include "tests/support/host.h"
#include "tests/support/stock.h"

#define CONTEXTS 3
#define PART_BYTES 200
#define NO_LOGGER (-1)
#define UNIDENTIFIED 0

enum outcome {
	REFUSED,
	GDAKI,
	VIEW,
	OWN,
	HOSTED,
	HOSTED_WITH_WARNING,
};

struct mode {
	const char *settings;
	enum test_vendor vendor;
	int release; /* or NO_LOGGER, or UNIDENTIFIED */
	enum outcome outcome;
	int type;
	size_t view_bytes;
	int backend_version; /* given to v14; 0 means the release's own */
};

static nccl_logger_fn logger_of(const struct mode *mode)
{
	if (mode->release > 0)
		return test_logger_of_release(mode->vendor, mode->release);
	return mode->release == NO_LOGGER ? NULL : test_logger;
}

static struct nccl_gin_config_v14 config_of(const struct mode *mode)
{
	int own = mode->release < 23005 ? 1 : 2;
	return (struct nccl_gin_config_v14){.v13 = {.nSignals = 4, .nCounters = 2, .nContexts = CONTEXTS},
					    .backendVersion = mode->backend_version ? mode->backend_version : own,
					    .rankStride = 1};
}

/* A stock kernel and a recompiled one must see the same cells, and agree on what a reset does. */
static void check_view(const struct stock_kernel *kernel, uint32_t index, const struct anvil_dev_context *dev)
{
	const struct anvil_proxy_view *view = stock_view(kernel, index);
	CHECK(view->signals == anvil_dev_signal_pointer(dev, 0));
	CHECK(view->counters == anvil_dev_counter_pointer(dev, 0));
	CHECK_EQ(dev->gfd_version, kernel->gfd_version | ANVIL_GFD_FROM_LIBRARY);
	CHECK_EQ(view->signals[3], 1);
	CHECK_OK(anvil_dev_signal_reset(dev, 3));
	CHECK_EQ(anvil_dev_signal_read(dev, 3), 0);
	if (kernel->view_bytes == 48) {
		CHECK_EQ(view->signals[3], 0);
		return;
	}
	CHECK_EQ(view->signals[3], 1);
	CHECK_EQ(view->signal_baselines[3], 1);
	CHECK(view->last_issued_get && view->last_visible_get && view->last_issued_get != view->last_visible_get);
	CHECK_EQ(view->last_issued_get[1], view->last_visible_get[1]);
	if (kernel->view_bytes == 80)
		CHECK(!view->flushes_all_puts_on_any_signal);
}

static void run_stock_kernel(struct test_rank *self, const struct mode *mode, const struct test_host_context *context,
			     const struct test_host_window *window, uint8_t *bytes)
{
	const struct stock_kernel kernel = {context->device->handle, mode->view_bytes, mode->view_bytes == 48 ? 1 : 2};
	CHECK_EQ(context->device->netDeviceType, NCCL_GIN_PROXY);
	CHECK_EQ(context->device->netDeviceVersion, NCCL_GIN_PROXY_DEVICE_VERSION);
	memset(bytes, 0x30 + self->rank, PART_BYTES);
	for (uint32_t index = 0; index < CONTEXTS; index++) {
		size_t offset = (1 + index) * PART_BYTES;
		stock_put(&kernel, index, !self->rank, window->gin_handle, offset, 0, PART_BYTES, 3);
		CHECK_EVENTUALLY(__atomic_load_n(&stock_view(&kernel, index)->signals[3], __ATOMIC_ACQUIRE));
		CHECK_FILLED(bytes + offset, 0x30 + !self->rank, PART_BYTES);
		check_view(&kernel, index, host_dev(context, index));
		CHECK_OK(anvil_dev_flush(host_dev(context, index), ANVIL_THREAD));
		const struct anvil_gfd_rings *rings = &stock_view(&kernel, index)->rings;
		CHECK_EVENTUALLY(__atomic_load_n(&rings->consumed[!self->rank], __ATOMIC_ACQUIRE) ==
				 rings->produced[!self->rank]);
	}
	test_barrier(self);
}

static void run_gdaki_kernel(struct test_rank *self, const struct mode *mode, const struct test_host_context *context,
			     const struct test_host_window *window, uint8_t *bytes)
{
	const struct stock_kernel kernel = {context->device->handle, mode->view_bytes, 0};
	CHECK_EQ(context->device->netDeviceType, NCCL_GIN_KERNEL_INITIATED);
	CHECK_EQ(context->device->netDeviceVersion, 200);
	memset(bytes, 0x30 + self->rank, PART_BYTES);
	for (uint32_t index = 0; index < CONTEXTS; index++) {
		const struct anvil_gdaki_view *view = stock_gdaki_view(&kernel, index);
		size_t offset = (1 + index) * PART_BYTES;
		stock_put(&kernel, index, !self->rank, window->gin_handle, offset, 0, PART_BYTES, 3);
		CHECK_EVENTUALLY(__atomic_load_n(&view->signals.cells[3], __ATOMIC_ACQUIRE));
		CHECK_FILLED(bytes + offset, 0x30 + !self->rank, PART_BYTES);
		/* A stock kernel and a rebuilt one see the same cells, and a reset zeroes them. */
		CHECK(view->counters.cells == anvil_dev_counter_pointer(host_dev(context, index), 0));
		CHECK_OK(anvil_dev_signal_reset(host_dev(context, index), 3));
		CHECK_EQ(view->signals.cells[3], 0);
		CHECK(mode->view_bytes == 72 || (!view->last_issued_get[1] && !view->last_visible_get[1]));
		stock_gdaki_flush(view, !self->rank);
	}
	test_barrier(self);
}

static void use_anvil_engine(struct test_rank *self, const struct mode *mode, const struct test_host *host)
{
	struct host_memory memory = host_memory_alloc((1 + CONTEXTS) * PART_BYTES);
	struct test_host_window window = host_window(host, memory.bytes, (1 + CONTEXTS) * PART_BYTES);
	struct test_host_context context;
	CHECK_OK(test_host_create_context(host, config_of(mode), &context));
	CHECK(!anvil_dev_context_of(context.device->handle, CONTEXTS));
	struct test_host_window record = window;
	if (mode->outcome == GDAKI) {
		run_gdaki_kernel(self, mode, &context, &window, memory.bytes);
		record.gin_handle = (struct anvil_gdaki_window *)window.gin_handle + 1;
	} else if (mode->outcome == VIEW) {
		run_stock_kernel(self, mode, &context, &window, memory.bytes);
	} else {
		CHECK_EQ(context.device->netDeviceType, ANVIL_TYPE);
		CHECK_EQ(context.device->netDeviceVersion, NCCL_GIN_ANVIL_DEVICE_VERSION);
		CHECK(context.device->handle == host_dev(&context, 0));
	}
	host_check_put(self, host_dev(&context, CONTEXTS - 1), &record, memory.bytes, (1 + CONTEXTS) * PART_BYTES);
	CHECK(!test_host_has_error(host, &context));
	CHECK_OK(host->table.destroyContext(context.context));
	CHECK_OK(host->table.deregMrSym(host->comm, window.mhandle));
	host_memory_free(&memory);
}

static void use_proxy_engine(struct test_rank *self, const struct mode *mode, const struct test_host *host)
{
	uint64_t words[3] = {0, 1 + self->rank, 0};
	struct test_host_window window = host_window(host, words, sizeof(words));
	struct nccl_gin_config_v14 config = config_of(mode);
	void *context;
	/* NCCL 2.30.4 asks for no device handle. */
	CHECK_OK(host->table.createContext(host->comm, &config.v13, &context, NULL));
	host_check_hosted_put(self, host, context, window.mhandle, words);
	CHECK_OK(host->table.destroyContext(context));
	CHECK_OK(host->table.deregMrSym(host->comm, window.mhandle));
}

static void check_mode(struct test_rank *self)
{
	const struct mode *mode = self->arg;
	struct test_host host = test_host_load(host_table);
	ncclResult_t result = host.table.init(&host.instance, 0, logger_of(mode));
	if (mode->outcome == REFUSED) {
		CHECK_EQ(result, ncclInternalError);
		CHECK(!host.instance);
		CHECK_EQ(test_warning_count("NCCL_GIN_TYPE"), 1);
		return;
	}
	CHECK_OK(result);
	struct nccl_net_properties properties;
	CHECK_OK(host.table.getProperties(0, &properties));
	CHECK_EQ(properties.netDeviceType, mode->type);
	if (mode->outcome == OWN)
		CHECK_EQ(properties.netDeviceVersion, NCCL_GIN_ANVIL_DEVICE_VERSION);

	CHECK_OK(test_host_connect(&host, self));
	if (mode->outcome < HOSTED)
		use_anvil_engine(self, mode, &host);
	else if (!host.v14) /* which has no data calls */
		use_proxy_engine(self, mode, &host);
	test_host_close(&host);
	CHECK_EQ(test_warning_count(""), mode->outcome == HOSTED_WITH_WARNING);
	CHECK_EQ(test_warning_count("NCCL_RMA_PLUGIN=anvil"), mode->outcome == HOSTED_WITH_WARNING);
	CHECK_EQ(test_warning_count("NCCL_GIN_TYPE=2"),
		 mode->outcome == HOSTED_WITH_WARNING && mode->vendor == TEST_RCCL);
}

static void check_mode_of_table(const char *table, struct mode mode)
{
	printf("%s, vendor %d, release %d, %s\n", table, mode.vendor, mode.release, mode.settings);
	host_table = table;
	test_run_ranks((struct test_job){2, 1, .settings = mode.settings, .arg = &mode}, check_mode);
}

static void check_both_tables(struct mode mode)
{
	check_mode_of_table(GIN_V13, mode);
	check_mode_of_table(GIN_V14, mode);
}

TEST(every_release_of_nccl_gets_gdakis_view)
{
	static const int layouts[][2] = {{23004, 72}, {23007, 88}, {23100, 88}, {23206, 88}, {30000, 88}};
	for (size_t i = 0; i < sizeof(layouts) / sizeof(layouts[0]); i++)
		check_both_tables((struct mode){"", TEST_NCCL, layouts[i][0], GDAKI, 3, .view_bytes = layouts[i][1]});
	check_both_tables((struct mode){"NCCL_GIN_TYPE=3", TEST_NCCL, 23300, GDAKI, 3, .view_bytes = 88});
	check_both_tables((struct mode){"FIRST_INDEX=4294967295", TEST_NCCL, 23203, GDAKI, 3, .view_bytes = 88});
}

TEST(known_releases_of_rccl_get_their_own_view)
{
	static const int layouts[][2] = {{23004, 48}, {23005, 72}, {23007, 72}, {23200, 80}, {23203, 80}};
	for (size_t i = 0; i < sizeof(layouts) / sizeof(layouts[0]); i++)
		check_both_tables((struct mode){"", TEST_RCCL, layouts[i][0], VIEW, 3, .view_bytes = layouts[i][1]});
	/* Indices that start just short of their wrap must leave a stock kernel's own indices consistent. */
	check_both_tables((struct mode){"FIRST_INDEX=4294967295", TEST_RCCL, 23203, VIEW, 3, .view_bytes = 80});
}

TEST(the_number_of_rccls_own_anvil_is_refused)
{
	check_both_tables((struct mode){"NCCL_GIN_TYPE=5", TEST_RCCL, 23004, .outcome = REFUSED});
	check_both_tables((struct mode){"NCCL_GIN_TYPE=6", TEST_RCCL, 23007, .outcome = REFUSED});
}

TEST(old_kernels_get_the_old_view)
{
	check_mode_of_table(GIN_V14, (struct mode){"", TEST_RCCL, 23007, VIEW, 3, 48, .backend_version = 1});
	check_mode_of_table(GIN_V14, (struct mode){"", TEST_NCCL, 23203, GDAKI, 3, 72, .backend_version = 1});
}

static void refuse_backend_versions(struct test_rank *self)
{
	struct test_host host = test_host_open(self, GIN_V14, test_logger_of_release(TEST_NCCL, 23203));
	for (int version = 0; version <= 3; version += 3) {
		struct nccl_gin_config_v14 config = {.v13.nSignals = 1, .backendVersion = version};
		test_log_clear();
		host_check_context_refused(&host, config, ncclInvalidArgument);
		CHECK_WARNED("NCCL_RMA_PLUGIN=anvil");
	}
	test_host_close(&host);
}

TEST(kernels_of_an_unknown_layout_are_refused)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1}, refuse_backend_versions);
}

TEST(tools_get_our_own_context)
{
	check_both_tables((struct mode){"", .release = NO_LOGGER, OWN, 5});
	check_both_tables((struct mode){"NCCL_GIN_TYPE=5", .release = NO_LOGGER, OWN, 5});
	check_both_tables((struct mode){"NCCL_GIN_TYPE=5", .release = UNIDENTIFIED, OWN, 5});
}

TEST(unknown_releases_get_hosted_mode_and_one_warning)
{
	static const int releases[] = {UNIDENTIFIED, 23003};
	for (size_t i = 0; i < sizeof(releases) / sizeof(releases[0]); i++)
		check_both_tables((struct mode){"", TEST_NCCL, releases[i], .outcome = HOSTED_WITH_WARNING, 2});
	check_both_tables((struct mode){"", TEST_RCCL, 22900, .outcome = HOSTED_WITH_WARNING, 2});
	check_both_tables((struct mode){"", TEST_RCCL, 30000, .outcome = HOSTED_WITH_WARNING, 2});
}

TEST(type_two_is_hosted_mode_for_any_host)
{
	static const int releases[] = {NO_LOGGER, UNIDENTIFIED, 23004, 23203, 23300};
	for (size_t i = 0; i < sizeof(releases) / sizeof(releases[0]); i++)
		check_both_tables((struct mode){"NCCL_GIN_TYPE=2", TEST_NCCL, releases[i], .outcome = HOSTED, 2});
}

TEST(rma_tables_are_hosted_whatever_the_type)
{
	check_mode_of_table("ncclRmaPlugin_v13", (struct mode){"", TEST_NCCL, 23203, .outcome = HOSTED, 2});
	check_mode_of_table("ncclRmaPlugin_v13",
			    (struct mode){"NCCL_GIN_TYPE=4", TEST_NCCL, 23300, .outcome = HOSTED, 2});
}

TEST(other_combinations_are_refused)
{
	/* NVIDIA's 5 is another back end. */
	check_both_tables((struct mode){"NCCL_GIN_TYPE=5", TEST_NCCL, 23203, .outcome = REFUSED});
	check_both_tables((struct mode){"NCCL_GIN_TYPE=4", TEST_NCCL, 23007, .outcome = REFUSED});
	check_both_tables((struct mode){"NCCL_GIN_TYPE=3", TEST_NCCL, 23003, .outcome = REFUSED});
	check_both_tables((struct mode){"NCCL_GIN_TYPE=3", .release = UNIDENTIFIED, REFUSED});
	check_both_tables((struct mode){"NCCL_GIN_TYPE=5", TEST_RCCL, 22900, .outcome = REFUSED});
	check_both_tables((struct mode){"NCCL_GIN_TYPE=anvil", TEST_RCCL, 23007, .outcome = REFUSED});
}

TEST_MAIN(cmocka_unit_test(every_release_of_nccl_gets_gdakis_view),
	  cmocka_unit_test(known_releases_of_rccl_get_their_own_view),
	  cmocka_unit_test(the_number_of_rccls_own_anvil_is_refused), cmocka_unit_test(old_kernels_get_the_old_view),
	  cmocka_unit_test(kernels_of_an_unknown_layout_are_refused), cmocka_unit_test(tools_get_our_own_context),
	  cmocka_unit_test(unknown_releases_get_hosted_mode_and_one_warning),
	  cmocka_unit_test(type_two_is_hosted_mode_for_any_host),
	  cmocka_unit_test(rma_tables_are_hosted_whatever_the_type), cmocka_unit_test(other_combinations_are_refused))
