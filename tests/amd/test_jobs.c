/* Whole jobs over the fake driver: every way down, and the data after it. */
#include <anvil/device.h>
#include <string.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"
#include "tests/amd/machine.h"
#include "tests/support/fixture.h"
#include "tests/support/log.h"

#define SMALL 8
#define LARGE 50000
#define SLICE ((size_t)SMALL + LARGE)
#define STEP_DOWN "all ranks use"

#define KERNEL_RINGS "SDMA hardware"
#define HOST_RINGS "copy rings that the proxy engine drives"
#define HIP_COPIES "the driver's copy calls"

static const char *engine_of(const struct anvil_comm *comm)
{
	struct anvil_comm_info info = {.size = sizeof(info)};
	CHECK_API(anvil_comm_query(comm, &info));
	return info.engine;
}

static struct test_fixture join(struct test_rank *self)
{
	anvil_log_to(test_logger);
	struct test_fixture_config config = {
		.window_bytes = ((size_t)self->nranks + 2) * SLICE, .signals = 1, .counters = 1};
	return test_fixture_create(self, config);
}

/* Slice r of a window is from rank r. The next is the source, and the last is read back from a neighbour's source. */
static void exchange(struct test_fixture *job)
{
	int rank = job->self->rank, nranks = job->self->nranks, next = (rank + 1) % nranks;
	const struct anvil_dev_window *window = job->window.dev;
	size_t source = (size_t)nranks * SLICE, target = (size_t)rank * SLICE;
	memset(job->window.bytes + source, 1 + rank, SLICE);
	for (int peer = 0; peer < nranks; peer++) {
		CHECK_OK(anvil_dev_put(job->dev, ANVIL_THREAD, peer, window, target + SMALL, window, source, LARGE,
				       anvil_counted(anvil_no_action(), 0)));
		CHECK_OK(anvil_dev_put(job->dev, ANVIL_THREAD, peer, window, target, window, source, SMALL,
				       anvil_signal_inc(0)));
	}
	CHECK_OK(anvil_dev_signal_wait(job->dev, ANVIL_THREAD, 0, (uint64_t)nranks));
	for (int peer = 0; peer < nranks; peer++)
		CHECK_FILLED(job->window.bytes + (size_t)peer * SLICE, (uint8_t)(1 + peer), SLICE);
	CHECK_OK(anvil_dev_get(job->dev, ANVIL_THREAD, next, window, source + SLICE, window, source, SLICE));
	CHECK_OK(anvil_dev_flush(job->dev, ANVIL_THREAD));
	CHECK_FILLED(job->window.bytes + source + SLICE, (uint8_t)(1 + next), SLICE);
	CHECK_OK(anvil_dev_counter_wait(job->dev, ANVIL_THREAD, 0, (uint64_t)nranks));
	CHECK_API(anvil_comm_error(job->comm));
}

struct scenario {
	struct machine machine;
	const char *engine;
	const char *reason;	/* in the one line about the step down */
	const char *last_fails; /* a point that fails on the last rank alone */
	bool by_ipc, by_drm;
};

static void run_scenario(struct test_rank *self)
{
	const struct scenario *scenario = self->arg;
	bool last = self->rank == self->nranks - 1;
	if (scenario->last_fails && last)
		fake_amd_fail(scenario->last_fails, 0);
	struct test_fixture job = join(self);
	CHECK_CONTAINS(engine_of(job.comm), scenario->engine);
	if (scenario->by_ipc || scenario->by_drm)
		CHECK(scenario->by_ipc ? fake_amd_census().ipc_mappings : fake_amd_census().drm_mappings);

	uint64_t packets = fake_amd_census().packets;
	test_barrier(self);
	exchange(&job);
	CHECK_EQ(fake_amd_census().packets > packets, strcmp(scenario->engine, HIP_COPIES) != 0);

	bool reports = scenario->reason && (scenario->last_fails ? last : self->rank == 0);
	CHECK_EQ(test_warning_count(""), reports);
	CHECK(!reports || (test_warning_count(STEP_DOWN) && test_warning_count(scenario->reason)));
	test_fixture_destroy(&job);
	test_barrier(self);
	CHECK_EQ(fake_amd_census().objects, 0);
}

static void run(struct scenario scenario, int nranks, int per_process, const char *settings)
{
	run_on(scenario.machine,
	       (struct test_job){.nranks = nranks, .per_process = per_process, .settings = settings, .arg = &scenario},
	       run_scenario);
}

TEST(kernels_drive_the_rings_of_each_machine)
{
	run((struct scenario){{.name = "mi210"}, KERNEL_RINGS, .by_ipc = true}, 2, 1, NULL);
	run((struct scenario){{.name = "mi210-pcie"}, .engine = KERNEL_RINGS}, 2, 1, NULL);
	run((struct scenario){{"mi300x", "16", "6.2", .visible = SHUFFLED_GPUS}, KERNEL_RINGS, .by_ipc = true}, 8, 1,
	    NULL);
	run((struct scenario){{"mi355x", .visible = SHUFFLED_GPUS}, KERNEL_RINGS, .by_ipc = true}, 8, 4,
	    "SDMA_NUM_CHANNELS=2 SDMA_FUSED_SIGNAL=1");
}

TEST(an_absent_old_or_failing_part_leaves_a_slower_path)
{
	run((struct scenario){{.fail = "small-bar"}, HOST_RINGS, .reason = "large BAR"}, 2, 1, NULL);
	run((struct scenario){{.fail = "old-drm"}, HIP_COPIES, .reason = "lacks amdgpu_device_get_fd"}, 2, 1, NULL);
	run((struct scenario){{0}, HIP_COPIES, "amdgpu_device_initialize", .last_fails = "amdgpu_device_initialize"}, 3,
	    1, NULL);
	run((struct scenario){{.rocm = "6.0", .fail = "hipIpcOpenMemHandle"}, KERNEL_RINGS, .by_drm = true}, 2, 1,
	    NULL);
	run((struct scenario){{.rocm = "6.0", .fail = "hipIpcOpenMemHandle CREATE_QUEUE"},
			      HIP_COPIES,
			      "no free SDMA queue",
			      .by_drm = true},
	    2, 1, NULL);
	/* No way to map a peer's memory at all. */
	run((struct scenario){{.kfd = "11", .fail = "hipIpcGetMemHandle"}, .engine = KERNEL_RINGS}, 2, 1, NULL);
}

/* A proof may take a quarter of the timeout. */
TEST(all_ranks_step_down_when_one_engine_never_finishes)
{
	run((struct scenario){{0}, HOST_RINGS, "gave a kernel no signal in 1.5 s", .last_fails = "deaf-to-gpu"}, 3, 1,
	    "TIMEOUT=6");
	run((struct scenario){{0}, HIP_COPIES, "wptr 64, rptr 0", .last_fails = "dead-engine"}, 2, 1, "TIMEOUT=6");
}

/* Two ranks, each with a ring for kernels and one for the proxy engine to either. */
#define QUEUES_OF_A_RANK 4

static void fail_kth_queue(struct test_rank *self)
{
	unsigned k = *(unsigned *)self->arg;
	if (self->rank == 1)
		fake_amd_fail("CREATE_QUEUE", k);
	struct test_fixture job = join(self);
	char mine[64] = "", all[2][64];
	strncpy(mine, engine_of(job.comm), sizeof(mine) - 1);
	CHECK_OK(test_allgather(self, mine, all, sizeof(mine)));
	CHECK_BYTES(all[0], all[1], sizeof(mine));
	CHECK_EQ(fake_amd_failures(), self->rank == 1 && k <= QUEUES_OF_A_RANK);
	exchange(&job);
	test_fixture_destroy(&job);
	CHECK_EQ(fake_amd_census().queues, 0);
}

TEST(a_job_survives_the_failure_of_any_queue_creation)
{
	for (unsigned k = 1; k <= QUEUES_OF_A_RANK + 1; k++) {
		struct test_job job = {.nranks = 2, .per_process = 1, .arg = &k};
		run_on((struct machine){.kfd = "16"}, job, fail_kth_queue);
		run_on((struct machine){.kfd = "17"}, job, fail_kth_queue);
	}
}

/* The GPU has 24 queues on its xGMI engines for all processes. */
static void crowd_one_gpu(struct test_rank *self)
{
	struct test_fixture job = join(self);
	CHECK_CONTAINS(engine_of(job.comm), HOST_RINGS);
	exchange(&job);
	test_fixture_destroy(&job);
}

TEST(processes_that_exhaust_a_gpus_queues_step_down)
{
	run_on((struct machine){.name = "mi210"},
	       (struct test_job){.nranks = 4, .per_process = 1, .settings = "SDMA_NUM_CHANNELS=8"}, crowd_one_gpu);
}

static void exchange_pageable(struct test_rank *self)
{
	struct test_fixture job = join(self);
	struct test_window original = job.window;
	job.window = test_window_create(job.comm, original.size, true);
	exchange(&job);
	test_barrier(self);
	test_window_destroy(job.comm, &job.window);
	job.window = original;
	test_fixture_destroy(&job);
}

TEST(pageable_windows_are_served_without_a_page_fault)
{
	run_on((struct machine){0}, (struct test_job){.nranks = 3, .per_process = 2}, exchange_pageable);
}

static void open_many(struct test_rank *self)
{
	struct test_fixture job = join(self);
	CHECK_EQ(fake_amd_census().queues, QUEUES_OF_A_RANK);
	struct anvil_comm *more[99];
	for (size_t i = 0; i < ANVIL_COUNT_OF(more); i++)
		CHECK_CONTAINS(engine_of(more[i] = test_comm_create(self)), KERNEL_RINGS);
	CHECK_EQ(fake_amd_census().queues, QUEUES_OF_A_RANK);
	for (size_t i = 0; i < ANVIL_COUNT_OF(more); i++)
		anvil_comm_destroy(more[i]);
	exchange(&job);
	test_fixture_destroy(&job);
}

TEST(a_hundred_communicators_take_the_queues_of_one)
{
	run_on((struct machine){0}, (struct test_job){.nranks = 2, .per_process = 1}, open_many);
}

TEST_MAIN(cmocka_unit_test(kernels_drive_the_rings_of_each_machine),
	  cmocka_unit_test(an_absent_old_or_failing_part_leaves_a_slower_path),
	  cmocka_unit_test(all_ranks_step_down_when_one_engine_never_finishes),
	  cmocka_unit_test(a_job_survives_the_failure_of_any_queue_creation),
	  cmocka_unit_test(processes_that_exhaust_a_gpus_queues_step_down),
	  cmocka_unit_test(pageable_windows_are_served_without_a_page_fault),
	  cmocka_unit_test(a_hundred_communicators_take_the_queues_of_one))
