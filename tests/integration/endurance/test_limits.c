/* Beyond each limit comes a refusal that names it, and takes no memory that grows with what was asked. */
#include <anvil/device.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

#include "tests/support/fixture.h"
#include "tests/support/host.h"

#define GIB (1ULL << 30)

static double thread_seconds(void)
{
	struct timespec used;
	CHECK_OK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used));
	return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

/* Within a second of the caller's CPU time. The time that passes depends on the machine's load, and is only printed. */
#define CHECK_REFUSED_QUICKLY(call, error, words)                                           \
	do {                                                                                \
		double start = test_seconds(), used = thread_seconds();                     \
		CHECK_EQ(call, -(error));                                                   \
		CHECK(thread_seconds() - used < 1);                                         \
		CHECK_CONTAINS(anvil_last_error(), words);                                  \
		if (!self->rank)                                                            \
			printf("%.3f s: %s\n", test_seconds() - start, anvil_last_error()); \
	} while (0)

static void run_capped(struct test_job job, void (*body)(struct test_rank *self))
{
	struct rlimit before;
	CHECK_OK(getrlimit(RLIMIT_AS, &before));
	CHECK_OK(setrlimit(RLIMIT_AS, &(struct rlimit){GIB, before.rlim_max}));
	test_run_ranks(job, body);
	CHECK_OK(setrlimit(RLIMIT_AS, &before));
}

static int create_comm(struct test_rank *self, int nranks)
{
	const struct anvil_comm_config config = {sizeof(config), self->rank, nranks, test_allgather, self, NULL};
	struct anvil_comm *comm;
	return anvil_comm_create(&config, &comm);
}

static void ask_for_ranks(struct test_rank *self)
{
	struct test_host host = test_host_load(GIN_V14);
	char handle[NCCL_LISTEN_HANDLE_BYTES];
	void *listener, *handles[] = {handle};
	CHECK_OK(host.table.init(&host.instance, 0, test_logger));
	CHECK_OK(host.table.listen(host.instance, 0, handle, &listener));
	for (int i = 0; i < 2; i++) {
		int nranks = i ? INT_MAX : 4097;
		CHECK_REFUSED_QUICKLY(create_comm(self, nranks), EINVAL, "ranks: the limit is 1 to 4096");
		CHECK_EQ(host.table.connect(host.instance, handles, nranks, 0, listener, &host.comm),
			 ncclInvalidArgument);
	}
	CHECK_EQ(test_warning_count("the limit is 1 to 4096"), 4);
	test_host_close(&host);
}

TEST(too_many_ranks_are_refused_within_a_gibibyte)
{
	run_capped((struct test_job){.settings = "NCCL_GIN_TYPE=5"}, ask_for_ranks);
}

static void map_all(struct test_rank *self)
{
	test_barrier(self);
	CHECK_REFUSED_QUICKLY(create_comm(self, self->nranks), EINVAL,
			      "129 ranks are mapped on this host, and the limit is 128");
}

TEST(too_many_mapped_ranks_are_refused_within_a_gibibyte)
{
	run_capped((struct test_job){129, .per_process = 3}, map_all);
}

static void ask_for_contexts(struct test_rank *self)
{
	enum {
		CELLS = 1 << 20
	};
	static const struct {
		int contexts, signals, counters;
		const char *words;
	} cases[] = {
		{1025, CELLS, CELLS, "1025 contexts: the limit is 0 to 1024"},
		{INT_MAX, 1, 1, "contexts: the limit is 0 to 1024"},
		{1024, CELLS + 1, CELLS, "1048577 signals in a context: the limit is 0 to 1048576"},
		{1, INT_MAX, 0, "signals in a context: the limit is 0 to 1048576"},
		{1024, CELLS, CELLS + 1, "1048577 counters in a context: the limit is 0 to 1048576"},
		{1, 0, INT_MAX, "counters in a context: the limit is 0 to 1048576"},
	};
	struct anvil_comm *comm = test_comm_create(self);
	struct anvil_context *context;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		struct anvil_context_config config = {sizeof(config), cases[i].contexts, cases[i].signals,
						      cases[i].counters, 0};
		CHECK_REFUSED_QUICKLY(anvil_context_create(comm, &config, &context), EINVAL, cases[i].words);
	}
	/* Within every limit, but 16 GiB. */
	struct anvil_context_config config = {sizeof(config), 1024, CELLS, CELLS, 0};
	CHECK_REFUSED_QUICKLY(anvil_context_create(comm, &config, &context), ENOMEM, "bytes");
	config.contexts = 1;
	CHECK_API(anvil_context_create(comm, &config, &context));
	anvil_comm_destroy(comm);
}

TEST(too_many_contexts_or_cells_are_refused_within_a_gibibyte)
{
	run_capped((struct test_job){2, .per_process = 1}, ask_for_contexts);
}

static void ask_for_windows(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	struct anvil_window *window;
	char byte;
	for (int i = 0; i < 65536; i++)
		CHECK_API(anvil_window_register(comm, &byte, 1, 0, &window));
	CHECK_REFUSED_QUICKLY(anvil_window_register(comm, &byte, 1, 0, &window), ENOSPC,
			      "windows is full: it holds 65536");
	anvil_comm_destroy(comm);
}

TEST(too_many_windows_are_refused_within_a_gibibyte)
{
	run_capped((struct test_job){.nranks = 1}, ask_for_windows);
}

static void slice_a_pool(struct test_rank *self)
{
	enum {
		POOL = 64 << 20,
		SLICE = 4096,
		SLICES = 200
	};
	struct test_fixture fixture =
		test_fixture_create(self, (struct test_fixture_config){.window_bytes = 1, .signals = 1});
	uint8_t *pool;
	struct anvil_window *slices[SLICES];
	CHECK_API(anvil_mem_alloc(fixture.comm, POOL, (void **)&pool));
	test_ordered_by_peers(pool, POOL);
	for (size_t i = 0; i < SLICES; i++)
		CHECK_API(anvil_window_register(fixture.comm, pool + i * SLICE, SLICE, 0, &slices[i]));
	/* The mapping outlives the window that it was made for. */
	anvil_window_deregister(slices[0]);
	const int peer = (self->rank + 1) % self->nranks;
	for (size_t i = 1; i < SLICES; i++)
		CHECK_OK(anvil_dev_put_value(fixture.dev, ANVIL_THREAD, peer, anvil_window_device(slices[i]), 0, i, 1,
					     anvil_signal_inc(0)));
	CHECK_OK(anvil_dev_signal_wait(fixture.dev, ANVIL_THREAD, 0, SLICES - 1));
	for (size_t i = 0; i < SLICES; i++)
		CHECK_EQ(pool[i * SLICE], i);
	test_fixture_destroy(&fixture);
}

TEST(windows_in_one_allocation_share_its_mapping_within_a_gibibyte)
{
	run_capped((struct test_job){3, .per_process = 1}, slice_a_pool);
}

TEST_MAIN(cmocka_unit_test(too_many_ranks_are_refused_within_a_gibibyte),
	  cmocka_unit_test(too_many_mapped_ranks_are_refused_within_a_gibibyte),
	  cmocka_unit_test(too_many_contexts_or_cells_are_refused_within_a_gibibyte),
	  cmocka_unit_test(too_many_windows_are_refused_within_a_gibibyte),
	  cmocka_unit_test(windows_in_one_allocation_share_its_mapping_within_a_gibibyte))
