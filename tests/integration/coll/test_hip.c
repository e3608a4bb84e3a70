/* The collectives on the HIP platform, over the fake driver. */
#include "cases.h"
#include "plugin/coll/coll.h"
#include "tests/amd/machine.h"
#include "tests/support/fixture.h"

#define RANKS 3
#define MAX_BYTES 3000

static void run_cases(struct test_rank *self)
{
	CHECK_OK(hipSetDevice(self->rank));
	struct anvil_comm *comm = test_comm_create(self);
	size_t size = case_window_bytes(RANKS, MAX_BYTES);
	struct test_window window = test_window_create(comm, size, false);
	uint8_t *image = malloc(2 * size), *expected = image + size;
	void *stream;
	CHECK(image);
	CHECK_API(anvil_stream_create(comm, &stream));
	CHECK_API(anvil_coll_init(comm));
	/* Each thread of a fake kernel is a real one. */
	comm->collectives->modules[0].threads = comm->collectives->modules[1].threads = 2;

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
	free(image);
	anvil_stream_destroy(comm, stream);
	test_barrier(self);
	anvil_comm_destroy(comm);
}

static void run(const char *rocm, const char *settings)
{
	run_on((struct machine){.name = "mi300x", .rocm = rocm},
	       (struct test_job){.nranks = RANKS, .per_process = 1, .settings = settings}, run_cases);
}

TEST(hip_streams_with_and_without_batches)
{
	run("6.4", "COLL_COMPUTE_UNITS=0");
	run("7.0", "COLL_COMPUTE_UNITS=0");
}

TEST(hip_kernels_and_copy_rings)
{
	run(NULL, "COLL_THRESHOLD=64");
	run(NULL, "COLL_THRESHOLD=64 COLL_RINGS=1 SDMA_THRESHOLD=64");
}

TEST_MAIN(cmocka_unit_test(hip_streams_with_and_without_batches), cmocka_unit_test(hip_kernels_and_copy_rings))
