/* The CUDA platform on machines of several shapes: which path each peer gets, and that data takes it. */
#include <anvil/device.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/fake/fake.h"
#include "tests/support/fixture.h"
#include "tests/support/random.h"
#include "tests/support/stock.h"

#define MAX_RANKS 8
#define SLOT 100000
#define ALLOCATION ((size_t)2 << 20)

struct shape {
	const char *machine, *visible;
	int nranks, per_process;
	/* From rank 0 to each rank: mapped, copied with signals by shared memory, or all by shared memory. */
	const char *paths;
	const char *reason;   /* for the last rank */
	const char *obstacle; /* to NCCL, or null */
};

static char path_to(struct anvil_comm *comm, int peer, const char **reason)
{
	struct anvil_peer_info info = {.size = sizeof(info)};
	CHECK_API(anvil_comm_query_peer(comm, peer, &info));
	*reason = info.reason;
	if (info.route == ANVIL_ROUTE_MAPPED)
		return 'm';
	CHECK_EQ(info.route, ANVIL_ROUTE_SHARED_MEMORY);
	return strstr(info.reason, "copied directly") ? 'c' : 's';
}

/* Every rank puts a slot to every rank, with a signal, and checks what it gets. `round` counts these from 1. */
static void trade(const struct test_fixture *fixture, const struct test_window *window, unsigned round)
{
	const size_t last = window->size - SLOT;
	test_fill(window->bytes + last, SLOT, round * MAX_RANKS + fixture->rank);
	test_barrier(fixture->self);
	for (int peer = 0; peer < fixture->nranks; peer++)
		CHECK_OK(anvil_dev_put(fixture->dev, ANVIL_THREAD, peer, window->dev, (size_t)fixture->rank * SLOT,
				       window->dev, last, SLOT, anvil_signal_inc(0)));
	CHECK_OK(anvil_dev_signal_wait(fixture->dev, ANVIL_THREAD, 0, (uint64_t)round * fixture->nranks));
	uint8_t *expected = malloc(SLOT);
	for (int peer = 0; peer < fixture->nranks; peer++) {
		test_fill(expected, SLOT, round * MAX_RANKS + peer);
		CHECK_BYTES(window->bytes + (size_t)peer * SLOT, expected, SLOT);
	}
	free(expected);
	CHECK_OK(anvil_dev_flush(fixture->dev, ANVIL_THREAD));
	test_barrier(fixture->self);
}

static struct test_fixture open_fixture(struct test_rank *self, size_t window_bytes)
{
	return test_fixture_create(self, (struct test_fixture_config){.window_bytes = window_bytes, .signals = 1});
}

static void close_fixture(struct test_fixture *fixture)
{
	CHECK_API(anvil_context_error(fixture->context));
	test_fixture_destroy(fixture);
	test_barrier(fixture->self);
	CHECK_EQ(fake_cuda_census().objects, 0);
}

static void check_paths(struct test_rank *self)
{
	const struct shape *shape = self->arg;
	struct test_fixture fixture = open_fixture(self, (size_t)(MAX_RANKS + 1) * SLOT);
	const char *reason = "";
	size_t direct = 0;
	for (int peer = 0; peer < self->nranks; peer++) {
		const char path = path_to(fixture.comm, peer, &reason);
		direct += peer != self->rank && path != 's';
		if (!self->rank)
			CHECK_EQ(path, shape->paths[peer]);
	}
	if (!self->rank)
		CHECK_CONTAINS(reason, shape->reason);
	struct anvil_comm_info info = {.size = sizeof(info)};
	CHECK_API(anvil_comm_query(fixture.comm, &info));
	CHECK_EQ(!info.nccl_obstacle, !shape->obstacle);
	if (shape->obstacle)
		CHECK_CONTAINS(info.nccl_obstacle, shape->obstacle);

	trade(&fixture, &fixture.window, 1);
	if (shape->per_process == 1)
		CHECK_EQ(fake_cuda_census().peer_bytes, direct * SLOT);
	close_fixture(&fixture);
}

static void run(struct shape shape, void (*body)(struct test_rank *self))
{
	setenv("FAKE_CUDA_MACHINE", shape.machine, true);
	setenv("FAKE_CUDA_VISIBLE", shape.visible, true);
	test_run_ranks((struct test_job){shape.nranks, shape.per_process, .settings = "PLATFORM=cuda", .arg = &shape},
		       body);
}

TEST(gpus_on_nvlink_are_mapped)
{
	run((struct shape){"h100", "all", 8, 1, "mmmmmmmm", "on this host", NULL}, check_paths);
	run((struct shape){"h100", "all", 3, 3, "mmm", "in this process", NULL}, check_paths);
}

TEST(gpus_on_pcie_copy_directly_and_signal_by_the_host)
{
	run((struct shape){"l40s", "all", 4, 1, "mccc", "no atomics", NULL}, check_paths);
	run((struct shape){"l40s", "all", 2, 2, "mc", "no atomics", NULL}, check_paths);
}

TEST(bridged_pairs_get_a_path_each)
{
	run((struct shape){"bridged", "all", 4, 1, "mmcc", "no atomics", NULL}, check_paths);
}

TEST(gpus_without_peer_access_use_shared_memory)
{
	run((struct shape){"geforce", "all", 2, 1, "ms", "no peer access", "GPUDirect RDMA"}, check_paths);
}

TEST(gpus_that_are_not_visible_get_the_same_paths)
{
	run((struct shape){"h100", "own", 3, 1, "mmm", "on this host", NULL}, check_paths);
	run((struct shape){"bridged", "own", 3, 1, "mmc", "no atomics", NULL}, check_paths);
}

TEST(gpus_that_are_out_of_reach_use_shared_memory)
{
	run((struct shape){"h100", "isolated", 2, 1, "ms", "cannot be mapped", "peer access"}, check_paths);
	run((struct shape){"h100", "contained", 2, 1, "ms", "neither CUDA nor NVML", "peer access"}, check_paths);
}

TEST(mig_instances_are_told_apart)
{
	run((struct shape){"mig", "own", 2, 1, "ms", "another MIG instance", "peer access"}, check_paths);
}

TEST(exclusive_mode_does_without_the_second_context)
{
	run((struct shape){"exclusive", "all", 2, 1, "mm", "on this host", NULL}, check_paths);
}

static void post_as_nccl_does(struct test_rank *self)
{
	struct test_fixture fixture = test_fixture_create(
		self, (struct test_fixture_config){
			      .window_bytes = (size_t)(MAX_RANKS + 1) * SLOT, .signals = 1, .gdaki = true});
	const size_t source = (size_t)MAX_RANKS * SLOT;
	memset(fixture.window.bytes + source, 0xA0 + self->rank, SLOT);
	for (int peer = 0; peer < self->nranks; peer++)
		stock_gdaki_post(fixture.gdaki, peer,
				 stock_request(fixture.window.dev, ANVIL_VERB_PUT, source, (size_t)self->rank * SLOT,
					       SLOT, anvil_signal_inc(0)),
				 0);
	CHECK_OK(anvil_dev_signal_wait(fixture.dev, ANVIL_THREAD, 0, (uint64_t)self->nranks));
	for (int peer = 0; peer < self->nranks; peer++) {
		CHECK_FILLED(fixture.window.bytes + (size_t)peer * SLOT, 0xA0 + peer, SLOT);
		stock_gdaki_flush(fixture.gdaki, peer);
	}
	CHECK_EQ(fake_cuda_census().peer_bytes, (size_t)(self->nranks - 1) * SLOT);
	close_fixture(&fixture);
}

TEST(nccls_kernels_copy_directly_with_and_without_atomics)
{
	run((struct shape){"bridged", "all", 3, .per_process = 1}, post_as_nccl_does);
}

static struct test_window register_range(const struct test_fixture *fixture, uint8_t *bytes, size_t size)
{
	struct test_window window = {.bytes = bytes, .size = size};
	test_ordered_by_peers(bytes, size);
	CHECK_API(anvil_window_register(fixture->comm, bytes, size, 0, &window.host));
	window.dev = anvil_window_device(window.host);
	return window;
}

static void share_by_fabric_handles(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self, 0);
	uint8_t *memory = fake_cuda_alloc(NULL, ALLOCATION, 3, FAKE_CUDA_FABRIC);
	struct test_window window = register_range(&fixture, memory + ALLOCATION - SLOT / 2, 2 * ALLOCATION);
	trade(&fixture, &window, 1);
	CHECK_EQ(fake_cuda_census().peer_bytes, SLOT);
	anvil_window_deregister(window.host);
	fake_cuda_free(memory, 3 * ALLOCATION);
	close_fixture(&fixture);
}

TEST(memory_with_only_fabric_handles_is_mapped)
{
	run((struct shape){"gb200", "all", 2, .per_process = 1}, share_by_fabric_handles);
}

static void reuse_an_address(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self, 0);
	const unsigned before = fake_cuda_census().imported_mappings;
	uint8_t *memory = fake_cuda_alloc(NULL, ALLOCATION, 1, FAKE_CUDA_DESCRIPTOR);
	struct test_window first = register_range(&fixture, memory, ALLOCATION / 2);
	struct test_window second = register_range(&fixture, memory + ALLOCATION / 2, ALLOCATION / 2);
	CHECK_EQ(fake_cuda_census().imported_mappings, before + 1);
	trade(&fixture, &second, 1);
	anvil_window_deregister(second.host);

	/* Rank 0 still maps what rank 1 has freed. */
	if (self->rank) {
		anvil_window_deregister(first.host);
		fake_cuda_free(memory, ALLOCATION);
		fake_cuda_alloc(memory, ALLOCATION, 1, FAKE_CUDA_DESCRIPTOR);
	}
	second = register_range(&fixture, memory + ALLOCATION / 2, ALLOCATION / 2);
	trade(&fixture, &second, 2);
	anvil_window_deregister(second.host);
	if (!self->rank)
		anvil_window_deregister(first.host);
	fake_cuda_free(memory, ALLOCATION);
	close_fixture(&fixture);
}

TEST(a_mapping_is_shared_but_not_with_new_memory_at_its_address)
{
	run((struct shape){"h100", "all", 2, .per_process = 1}, reuse_an_address);
}

TEST_MAIN(cmocka_unit_test(gpus_on_nvlink_are_mapped),
	  cmocka_unit_test(gpus_on_pcie_copy_directly_and_signal_by_the_host),
	  cmocka_unit_test(bridged_pairs_get_a_path_each), cmocka_unit_test(gpus_without_peer_access_use_shared_memory),
	  cmocka_unit_test(gpus_that_are_not_visible_get_the_same_paths),
	  cmocka_unit_test(gpus_that_are_out_of_reach_use_shared_memory),
	  cmocka_unit_test(nccls_kernels_copy_directly_with_and_without_atomics),
	  cmocka_unit_test(mig_instances_are_told_apart),
	  cmocka_unit_test(exclusive_mode_does_without_the_second_context),
	  cmocka_unit_test(memory_with_only_fabric_handles_is_mapped),
	  cmocka_unit_test(a_mapping_is_shared_but_not_with_new_memory_at_its_address))
