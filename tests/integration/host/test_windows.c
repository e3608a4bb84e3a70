/* regMrSym, regMrSymDmaBuf and deregMrSym. */
#include "tests/support/host.h"
#include "tests/support/leaks.h"

#define WINDOW_BYTES 4096
#define MANY_WINDOWS 100

struct bench {
	struct test_rank *self;
	struct host_memory memory;
	struct test_host host;
	struct test_host_context context;
	const struct anvil_dev_context *dev;
	int next; /* the rank after this one */
};

static struct bench bench_open(struct test_rank *self, size_t bytes)
{
	struct bench bench = {self, host_memory_alloc(bytes), .next = (self->rank + 1) % self->nranks};
	bench.host = test_host_open(self, host_table, NULL);
	bench.context = host_context(&bench.host, 1, 0);
	bench.dev = host_dev(&bench.context, 0);
	return bench;
}

static void bench_close(struct bench *bench)
{
	CHECK(!test_host_has_error(&bench->host, &bench->context));
	CHECK_OK(bench->host.table.destroyContext(bench->context.context));
	test_host_close(&bench->host);
	host_memory_free(&bench->memory);
}

static void deregister(const struct bench *bench, const struct test_host_window *window)
{
	CHECK_OK(bench->host.table.deregMrSym(bench->host.comm, window->mhandle));
}

/* Whether the IPC table has the address. */
static bool resolves(const struct bench *bench, const uint8_t *address)
{
	return anvil_dev_peer_pointer(bench->dev, address, WINDOW_BYTES, bench->next);
}

static void fail_to_share(struct test_rank *self)
{
	struct bench bench = bench_open(self, WINDOW_BYTES);
	static const char *const faults[] = {"export", "map"};
	for (int i = 0; i < 2; i++) {
		struct test_resources before = test_resources();
		if (self->rank == self->nranks - 1)
			test_set("FAULT", "%s", faults[i]);
		struct test_host_window window = {UNTOUCHED, UNTOUCHED};
		CHECK_EQ(test_host_register(&bench.host, bench.memory.bytes, WINDOW_BYTES, &window), ncclSystemError);
		test_set("FAULT", NULL);
		CHECK(window.mhandle == UNTOUCHED && window.gin_handle == UNTOUCHED);
		CHECK(!resolves(&bench, bench.memory.bytes));
		CHECK_NO_LEAKS(before);
	}
	struct test_host_window window = host_window(&bench.host, bench.memory.bytes, WINDOW_BYTES);
	CHECK(resolves(&bench, bench.memory.bytes));
	host_check_put(self, bench.dev, &window, bench.memory.bytes, WINDOW_BYTES);
	deregister(&bench, &window);
	bench_close(&bench);
}

TEST(a_window_that_cannot_be_shared_fails_on_all_ranks)
{
	host_run(1, NULL, fail_to_share);
	host_run(3, NULL, fail_to_share);
}

static void register_twice(struct test_rank *self)
{
	struct bench bench = bench_open(self, WINDOW_BYTES);
	struct test_resources before = test_resources();
	struct test_host_window first = host_window(&bench.host, bench.memory.bytes, WINDOW_BYTES);
	struct test_host_window second = host_window(&bench.host, bench.memory.bytes, WINDOW_BYTES);
	CHECK(first.mhandle != second.mhandle);
	deregister(&bench, &first);
	CHECK(resolves(&bench, bench.memory.bytes));
	host_check_put(self, bench.dev, &second, bench.memory.bytes, WINDOW_BYTES);
	CHECK(self->nranks == 1 || test_resources().shared_mappings > before.shared_mappings);
	deregister(&bench, &second);
	CHECK(!resolves(&bench, bench.memory.bytes));
	/* The peer tells of its deregistration on a connection, which the library's thread closes after it has
	 * answered. */
	test_barrier(self);
	CHECK_EVENTUALLY(test_resources().descriptors <= before.descriptors);
	CHECK_NO_LEAKS(before);
	bench_close(&bench);
}

TEST(the_same_memory_can_be_registered_twice)
{
	host_run(1, NULL, register_twice);
	host_run(2, "SDMA_THRESHOLD=128", register_twice);
}

static void register_without_descriptor(struct test_rank *self)
{
	struct bench bench = bench_open(self, 1024);
	struct test_host_window window = {0};
	CHECK_OK(bench.host.table.regMrSymDmaBuf(bench.host.comm, bench.memory.bytes, 1024, 0, 0, -1, 0,
						 &window.mhandle, &window.gin_handle));
	CHECK(window.mhandle && window.gin_handle);
	host_check_put(self, bench.dev, &window, bench.memory.bytes, 1024);
	deregister(&bench, &window);
	bench_close(&bench);
}

TEST(dma_buf_registration_needs_no_descriptor)
{
	host_run(1, NULL, register_without_descriptor);
	host_run(2, NULL, register_without_descriptor);
}

static void a_bad_range_on_one_rank_fails_on_all_body(struct test_rank *self)
{
	struct bench bench = bench_open(self, WINDOW_BYTES);
	const struct {
		void *address;
		size_t size;
	} ranges[] = {{NULL, WINDOW_BYTES}, {(void *)0x1000, WINDOW_BYTES}, {bench.memory.bytes, SIZE_MAX}};
	for (size_t i = 0; i < sizeof(ranges) / sizeof(ranges[0]); i++) {
		struct test_host_window window = {UNTOUCHED, UNTOUCHED};
		CHECK_EQ(test_host_register(&bench.host, self->rank == 1 ? ranges[i].address : bench.memory.bytes,
					    self->rank == 1 ? ranges[i].size : WINDOW_BYTES, &window),
			 ncclInvalidArgument);
		CHECK(window.mhandle == UNTOUCHED && window.gin_handle == UNTOUCHED);
	}
	host_check_connection(self, &bench.host);
	bench_close(&bench);
}
HOST_TEST(a_bad_range_on_one_rank_fails_on_all, 3, NULL)

static void fill_the_table(struct test_rank *self)
{
	struct bench bench = bench_open(self, MANY_WINDOWS * WINDOW_BYTES);
	struct test_host_window windows[MANY_WINDOWS];
	for (int i = 0; i < MANY_WINDOWS; i++)
		windows[i] = host_window(&bench.host, bench.memory.bytes + i * WINDOW_BYTES, WINDOW_BYTES);
	host_check_put(self, bench.dev, &windows[16], bench.memory.bytes + 16 * WINDOW_BYTES, WINDOW_BYTES);

	if (!self->rank)
		test_set("FAULT", "table");
	host_check_context_refused(&bench.host, host_config(1, 0), ncclSystemError);
	test_set("FAULT", NULL);
	for (int i = 0; i < MANY_WINDOWS; i++)
		CHECK(resolves(&bench, bench.memory.bytes + i * WINDOW_BYTES));
	test_barrier(self);

	/* A peer's window stops resolving once it has deregistered it. */
	test_barrier(self);
	deregister(&bench, &windows[0]);
	struct test_host_context retried = host_context(&bench.host, 1, 0);
	for (int i = 1; i < MANY_WINDOWS; i++) {
		if (i % 33 == 0)
			host_check_put(self, host_dev(&retried, 0), &windows[i], bench.memory.bytes + i * WINDOW_BYTES,
				       WINDOW_BYTES);
		deregister(&bench, &windows[i]);
	}
	CHECK_OK(bench.host.table.destroyContext(retried.context));
	bench_close(&bench);
}

TEST(a_full_table_refuses_a_context)
{
	host_run(1, NULL, fill_the_table);
	host_run(2, NULL, fill_the_table);
}

TEST_MAIN(cmocka_unit_test(a_window_that_cannot_be_shared_fails_on_all_ranks),
	  cmocka_unit_test(the_same_memory_can_be_registered_twice),
	  cmocka_unit_test(dma_buf_registration_needs_no_descriptor),
	  cmocka_unit_test(a_bad_range_on_one_rank_fails_on_all), cmocka_unit_test(a_full_table_refuses_a_context))
