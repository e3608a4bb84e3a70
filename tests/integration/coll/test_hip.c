/* The collectives on the HIP platform, over the fake driver. */
#include "cases.h"
#include "plugin/coll/coll.h"
#include "tests/amd/machine.h"
#include "tests/support/fixture.h"

#define RANKS 3
#define MAX_BYTES 3000

static void run_cases(struct test_rank *self)
{
	int gpus;
	CHECK_OK(hipGetDeviceCount(&gpus));
	CHECK_OK(hipSetDevice(self->rank % gpus));
	struct anvil_comm *comm = test_comm_create(self);
	size_t size = case_window_bytes(RANKS, MAX_BYTES);
	struct test_window window = test_window_create(comm, size, false);
	uint8_t *image = malloc(2 * size), *expected = image + size;
	void *stream;
	CHECK(image);
	CHECK_API(anvil_stream_create(comm, &stream));
	CHECK_API(anvil_coll_init(comm));

	for (uint64_t seed = 0; seed < 30; seed++) {
		struct coll_case c = case_from_seed(seed, RANKS, MAX_BYTES);
		void *chosen = seed % 4 ? stream : NULL;
		c.placed |= !comm->collectives->use_kernels;
		case_fill(&c, self->rank, image, size);
		CHECK_API(anvil_mem_copy(comm, window.bytes, image, size));
		CHECK_API(case_call(&c, self->rank, window.bytes, comm, chosen));
		CHECK_API(anvil_stream_synchronize(comm, chosen));
		CHECK_API(anvil_mem_copy(comm, image, window.bytes, size));
		case_expect(&c, self->rank, expected, size);
		CHECK_BYTES(image, expected, size);
	}
	/* HIP's copies would use one link at a time. */
	CHECK(!comm->collectives->use_kernels || !fake_amd_census().hip_copies);
	CHECK(comm->state.settings.coll_threshold != ANVIL_AUTO || comm->collectives->threshold == 8 << 20);
	free(image);
	anvil_stream_destroy(comm, stream);
	test_barrier(self);
	anvil_comm_destroy(comm);
}

static void run(const char *machine, const char *rocm, const char *settings)
{
	run_on((struct machine){.name = machine, .rocm = rocm},
	       (struct test_job){.nranks = RANKS, .per_process = 1, .settings = settings}, run_cases);
}

TEST(hip_streams_with_and_without_batches)
{
	run("mi300x", "6.4", "COLL_COMPUTE_UNITS=0");
	run("mi300x", "7.0", "COLL_COMPUTE_UNITS=0");
}

TEST(hip_streams_on_memory_that_hip_has_not_mapped)
{
	run_on((struct machine){.rocm = "7.0", .fail = "hipIpcOpenMemHandle"},
	       (struct test_job){.nranks = RANKS, .per_process = 1, .settings = "COLL_COMPUTE_UNITS=0"}, run_cases);
}

TEST(hip_kernels_and_copy_rings)
{
	run("mi300x", NULL, NULL);
	run("mi300x", NULL, "COLL_THRESHOLD=64 SDMA_THRESHOLD=64");
}

TEST(the_kernels_of_the_other_targets)
{
	run("mi355x", NULL, "COLL_THRESHOLD=1k SDMA_THRESHOLD=64");
	run("mi210", NULL, "COLL_THRESHOLD=1k SDMA_THRESHOLD=64");
}

TEST_MAIN(cmocka_unit_test(hip_streams_with_and_without_batches),
	  cmocka_unit_test(hip_streams_on_memory_that_hip_has_not_mapped), cmocka_unit_test(hip_kernels_and_copy_rings),
	  cmocka_unit_test(the_kernels_of_the_other_targets))
