/* The device handle as stock kernels use it, and the counts that show a user which path did the work. */
#include <string.h>

#include "tests/support/host.h"
#include "tests/support/stock.h"

#define MANY_CONTEXTS 129
#define DEPTH 1024

static const struct release {
	enum test_vendor vendor;
	int version, backend_version;
	size_t view_bytes;
	uint32_t gfd_version;
} releases[] = {{TEST_NCCL, 23004, 1, 72, 0},
		{TEST_NCCL, 23203, 2, 88, 0},
		{TEST_RCCL, 23004, 1, 48, 1},
		{TEST_RCCL, 23007, 2, 72, 2}};

struct session {
	struct test_host host;
	struct host_memory memory;
	struct test_host_window window;
	struct test_host_context context;
	struct stock_kernel kernel;
};

static struct session session_open(struct test_rank *self, size_t bytes, struct nccl_gin_config_v13 counts)
{
	const struct release *release = self->arg;
	struct session session = {.memory = host_memory_alloc(bytes)};
	session.host = test_host_open(self, release->version < 23005 ? GIN_V13 : GIN_V14,
				      test_logger_of_release(release->vendor, release->version));
	session.window = host_window(&session.host, session.memory.bytes, bytes);
	struct nccl_gin_config_v14 config = {counts, release->backend_version, 1};
	CHECK_OK(test_host_create_context(&session.host, config, &session.context));
	session.kernel =
		(struct stock_kernel){session.context.device->handle, release->view_bytes, release->gfd_version};
	return session;
}

static void session_close(struct test_rank *self, struct session *session)
{
	test_barrier(self);
	CHECK(!test_host_has_error(&session->host, &session->context));
	CHECK_OK(session->host.table.destroyContext(session->context.context));
	CHECK_OK(session->host.table.deregMrSym(session->host.comm, session->window.mhandle));
	test_host_close(&session->host);
	host_memory_free(&session->memory);
}

static void run_under_each_release(const char *settings, void (*body)(struct test_rank *self))
{
	for (size_t i = 0; i < sizeof(releases) / sizeof(releases[0]); i++)
		test_run_ranks((struct test_job){2, 1, .settings = settings, .arg = (void *)&releases[i]}, body);
}

static void read_signals_at_byte_40(struct test_rank *self)
{
	struct session session = session_open(self, 16, (struct nccl_gin_config_v13){.nSignals = 3, .nContexts = 4});
	const uint64_t *signals;
	memcpy((void *)&signals, (const char *)session.context.device->handle + 40, sizeof(signals));
	CHECK_OK(anvil_dev_signal(host_dev(&session.context, 0), ANVIL_THREAD, !self->rank, anvil_signal_add(2, 70)));
	stock_put(&session.kernel, 0, !self->rank, session.window.gin_handle, 8, 0, 8, 2);
	CHECK_EVENTUALLY(__atomic_load_n(&signals[2], __ATOMIC_ACQUIRE) == 71);
	CHECK_FILLED(signals, 0, 2 * sizeof(*signals));
	session_close(self, &session);
}

TEST(byte_40_of_the_handle_points_to_our_signals)
{
	run_under_each_release(NULL, read_signals_at_byte_40);
}

/* A word for each context, and then one for each put of the last context, which goes round its ring twice. */
static void use_many_contexts(struct test_rank *self)
{
	enum {
		WORDS = MANY_CONTEXTS + 2 * DEPTH
	};
	struct nccl_gin_config_v13 counts = {.nSignals = 1, .nContexts = MANY_CONTEXTS, .queueDepth = DEPTH};
	struct session session = session_open(self, 2 * WORDS * sizeof(uint64_t), counts);
	uint64_t *sent = (uint64_t *)session.memory.bytes, *received = sent + WORDS;
	for (uint32_t word = 0; word < WORDS; word++) {
		sent[word] = 2 * word + self->rank + 1;
		stock_put(&session.kernel, word < MANY_CONTEXTS ? word : MANY_CONTEXTS - 1, !self->rank,
			  session.window.gin_handle, 8 * (WORDS + word), 8 * word, 8, 0);
	}
	for (uint32_t index = 0; index < MANY_CONTEXTS; index++) {
		const struct anvil_proxy_view *view = stock_view(&session.kernel, index);
		uint64_t puts = index < MANY_CONTEXTS - 1 ? 1 : 1 + 2 * DEPTH;
		CHECK_EQ(session.kernel.gfd_version ? view->rings.depth
						    : stock_gdaki_view(&session.kernel, index)->queue_pairs->depth,
			 DEPTH);
		CHECK_EVENTUALLY(__atomic_load_n(view->signals, __ATOMIC_ACQUIRE) == puts);
		CHECK_EQ(anvil_dev_signal_read(host_dev(&session.context, index), 0), puts);
	}
	for (uint32_t word = 0; word < WORDS; word++)
		CHECK_EQ(received[word], 2 * word + !self->rank + 1);
	session_close(self, &session);
}

TEST(all_of_129_deep_contexts_are_served)
{
	run_under_each_release(NULL, use_many_contexts);
}

static void put_on_each_path(struct test_rank *self)
{
	struct session session = session_open(self, 4096, (struct nccl_gin_config_v13){.nSignals = 1, .nContexts = 3});
	const struct anvil_dev_context *last = host_dev(&session.context, 2);
	const void *window = stock_record(&session.kernel, session.window.gin_handle);
	for (uint64_t i = 0; i < 5 && !self->rank; i++)
		CHECK_OK(anvil_dev_put(last, ANVIL_THREAD, 1, window, 256 * i, window, 0, i < 3 ? 128 : 129,
				       anvil_no_action()));
	for (uint64_t i = 0; i < 4 && !self->rank; i++)
		stock_put(&session.kernel, 0, 1, session.window.gin_handle, 2048 + 8 * i, 0, 8, 0);
	if (self->rank)
		CHECK_OK(anvil_dev_signal_wait(host_dev(&session.context, 0), ANVIL_THREAD, 0, 4));
	session_close(self, &session);
}

static void log_counts(struct test_rank *self)
{
	put_on_each_path(self);
	if (self->rank) {
		CHECK_EQ(test_log_count("rank 1, context 0: operations: 0 direct, 0 queued, 0 descriptors"), 1);
		return;
	}
	bool gdaki = !((const struct release *)self->arg)->gfd_version;
	CHECK_EQ(test_log_count("rank 0, context 0: operations: 0 direct, 0 queued, 4 descriptors"), !gdaki);
	CHECK_EQ(test_log_count("rank 0, context 0: work requests: 0 to the engine, 8 to the proxy engine"), gdaki);
	CHECK_EQ(test_log_count("context 1:"), 0);
	CHECK_EQ(test_log_count("rank 0, context 2: operations: 3 direct, 2 queued, 0 descriptors"), 1);
	CHECK_EQ(test_log_count(
			 gdaki ? "rank 0, proxy engine: operations: 8 by copy ring, 0 by shared memory, 0 by network"
			       : "rank 0, proxy engine: operations: 4 by copy ring, 0 by shared memory, 0 by network"),
		 1);
	CHECK_EQ(test_warning_count(""), 0);
}

static void log_no_counts(struct test_rank *self)
{
	put_on_each_path(self);
	CHECK_EQ(test_log_count("operations"), 0);
}

static void log_without_counts(struct test_rank *self)
{
	put_on_each_path(self);
	CHECK_EQ(test_log_count("context 2: operations"), 0);
	CHECK(test_log_count("counted only with NCCL_GIN_ANVIL_COUNT=1"));
}

TEST(a_verbose_log_leaves_kernels_on_their_fast_path)
{
	run_under_each_release("SDMA_THRESHOLD=128 NCCL_DEBUG=INFO", log_without_counts);
}

TEST(teardown_logs_counts_by_path_when_asked)
{
	run_under_each_release("SDMA_THRESHOLD=128 FIRST_INDEX=4294967294 NCCL_DEBUG=INFO COUNT=1", log_counts);
	run_under_each_release("SDMA_THRESHOLD=128 NCCL_DEBUG=WARN", log_no_counts);
}

TEST_MAIN(cmocka_unit_test(a_verbose_log_leaves_kernels_on_their_fast_path),
	  cmocka_unit_test(byte_40_of_the_handle_points_to_our_signals),
	  cmocka_unit_test(all_of_129_deep_contexts_are_served),
	  cmocka_unit_test(teardown_logs_counts_by_path_when_asked))
