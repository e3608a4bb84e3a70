/* Whole jobs over the fake driver: every way down, and the data after it. */
#include <anvil/device.h>
#include <string.h>

#include "plugin/platform/stream.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"
#include "tests/amd/machine.h"
#include "tests/support/fixture.h"
#include "tests/support/log.h"

#define SMALL 8
#define LARGE 50000
#define SLICE ((size_t)SMALL + LARGE)
#define STEP_DOWN "cannot be had"

#define KERNEL_RINGS "SDMA hardware"
#define HOST_RINGS "copy rings that the proxy engine drives"
#define COPY_KERNELS "copy kernels that the proxy engine launches"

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
	const char *reason;	/* in a rank's one line about the step down */
	const char *last_fails; /* a point that fails on the last rank alone; the others then lack nothing */
	unsigned k;		/* at which passage */
	bool by_ipc, unmapped;
};

static bool has_kernel_ring(const struct test_fixture *job)
{
	bool found = false;
	for (int i = 0; job->dev->queues && i < job->self->nranks; i++)
		found |= job->dev->queues[i].slots != NULL;
	return found;
}

static void run_scenario(struct test_rank *self)
{
	const struct scenario *scenario = self->arg;
	bool affected = !scenario->last_fails || self->rank == self->nranks - 1;
	if (scenario->last_fails && affected)
		fake_amd_fail(scenario->last_fails, scenario->k);
	struct test_fixture job = join(self);
	const char *engine = affected ? scenario->engine : KERNEL_RINGS;
	CHECK_CONTAINS(engine_of(job.comm), engine);
	CHECK_EQ(has_kernel_ring(&job), !strcmp(engine, KERNEL_RINGS));
	CHECK_EQ(fake_amd_census().ipc_mappings != 0, affected && scenario->by_ipc);
	CHECK(scenario->unmapped || fake_amd_census().ipc_mappings + fake_amd_census().drm_mappings);

	uint64_t packets = fake_amd_census().packets;
	test_barrier(self);
	exchange(&job);
	CHECK_EQ(fake_amd_census().packets > packets, strcmp(engine, COPY_KERNELS) != 0);

	bool reports = scenario->reason && affected;
	CHECK_EQ(test_warning_count(""), reports);
	CHECK(!reports || test_warning_count(scenario->reason));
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

/* A queue that fails its proof would bring a warning. */
TEST(no_kernel_queue_is_dead_on_any_mi300)
{
	static const struct machine machines[] = {{"mi300x", "16", "6.2", .visible = SHUFFLED_GPUS},
						  {.name = "mi300x-guest"},
						  {"mi300x-guest", .mended = ""},
						  {.name = "cpx"}};
	for (size_t i = 0; i < ANVIL_COUNT_OF(machines); i++)
		run((struct scenario){machines[i], .engine = KERNEL_RINGS}, 8, 1, NULL);
	/* Its even engines are too few for these. */
	run((struct scenario){{.name = "mi308x"}, .engine = KERNEL_RINGS}, 8, 1, "SDMA_NUM_CHANNELS=4");
}

TEST(kernels_drive_the_rings_of_an_mi210)
{
	run((struct scenario){{.name = "mi210"}, .engine = KERNEL_RINGS}, 2, 1, NULL);
	run((struct scenario){{.name = "mi210-pcie"}, KERNEL_RINGS, .unmapped = true}, 2, 1, NULL);
}

TEST(kernels_drive_the_rings_of_an_mi355x)
{
	run((struct scenario){{"mi355x", .visible = SHUFFLED_GPUS}, .engine = KERNEL_RINGS}, 8, 4,
	    "SDMA_NUM_CHANNELS=2 SDMA_FUSED_SIGNAL=1");
}

TEST(an_absent_old_or_failing_part_leaves_a_slower_path)
{
	run((struct scenario){{.fail = "small-bar"}, HOST_RINGS, .reason = "large BAR"}, 2, 1, NULL);
	run((struct scenario){{.fail = "old-drm"}, COPY_KERNELS, "lacks amdgpu_device_get_fd", .by_ipc = true}, 2, 1,
	    NULL);
	run(
		(struct scenario){
			{0}, COPY_KERNELS, "amdgpu_device_initialize", "amdgpu_device_initialize", .by_ipc = true},
		3, 1, NULL);
	run((struct scenario){{.fail = "CREATE_QUEUE"}, COPY_KERNELS, .reason = "no free SDMA queue"}, 2, 1, NULL);
	run((struct scenario){{.fail = "stale-lines"}, COPY_KERNELS, .reason = "over a cached line"}, 2, 1, NULL);
	run((struct scenario){{.kfd = "14"}, KERNEL_RINGS, .by_ipc = true}, 2, 1, NULL);
	/* No way to map a peer's memory at all. */
	run((struct scenario){{.kfd = "11", .fail = "hsa_amd_ipc_memory_create"}, KERNEL_RINGS, .unmapped = true}, 2, 1,
	    NULL);
}

TEST(sdma_needs_no_pcie_atomics)
{
	run((struct scenario){{.fail = "no-pcie-atomics"}, .engine = KERNEL_RINGS}, 2, 1, NULL);
	run((struct scenario){{.fail = "no-pcie-atomics small-bar"}, HOST_RINGS, .reason = "large BAR"}, 2, 1, NULL);
}

/* A rank's first mapping is that of its peer's window, and the second that of its signals. */
TEST(a_mapping_that_leads_elsewhere_is_replaced)
{
	for (unsigned k = 1; k <= 2; k++)
		run((struct scenario){{0}, KERNEL_RINGS, "leads to other memory", "wrong-mapping", k, .by_ipc = true},
		    2, 1, NULL);
}

/* A proof may take an eighth of the timeout. */
TEST(only_the_queues_that_never_finish_step_down)
{
	run(
		(struct scenario){
			{0}, KERNEL_RINGS, "1 of the 3 SDMA queues for kernels " STEP_DOWN, "deaf-to-gpu", .k = 2},
		3, 1, "TIMEOUT=12");
	run((struct scenario){{0}, HOST_RINGS, "gave a kernel no signal in 1.5 s", .last_fails = "deaf-to-gpu"}, 3, 1,
	    "TIMEOUT=12");
	run((struct scenario){{0}, COPY_KERNELS, "wptr 64, rptr 0", .last_fails = "dead-engine"}, 2, 1, "TIMEOUT=12");
}

/* Two ranks, each with a ring for kernels and one for the proxy engine to either, and the platform's own. */
#define QUEUES_OF_A_RANK 5

static void fail_kth_queue(struct test_rank *self)
{
	unsigned k = *(unsigned *)self->arg;
	if (self->rank == 1)
		fake_amd_fail("CREATE_QUEUE", k);
	struct test_fixture job = join(self);
	CHECK(self->rank == 0 || k > QUEUES_OF_A_RANK || fake_amd_failures());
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

#define CROWD 4

/* The GPU has 24 queues on its xGMI engines for all processes. The first two to ask may get all they want. */
static void crowd_one_gpu(struct test_rank *self)
{
	struct test_fixture job = join(self);
	int warnings = test_warning_count("SDMA queues for kernels " STEP_DOWN), all[CROWD], total = 0;
	CHECK_OK(test_allgather(self, &warnings, all, sizeof(warnings)));
	for (int rank = 0; rank < CROWD; rank++)
		total += all[rank];
	CHECK(total >= CROWD / 2);
	exchange(&job);
	test_fixture_destroy(&job);
}

TEST(processes_that_exhaust_a_gpus_queues_step_down)
{
	run_on((struct machine){.name = "mi210"},
	       (struct test_job){.nranks = CROWD, .per_process = 1, .settings = "SDMA_NUM_CHANNELS=8"}, crowd_one_gpu);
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

#define BUSY_STREAMS 12

/* Every hardware queue of every priority, the null stream's among them, has a task that waits. */
static void work_beside_waiting_kernels(struct test_rank *self)
{
	struct test_fixture job = join(self);
	uint32_t *gate, word = 0;
	void *streams[BUSY_STREAMS + 1] = {NULL};
	CHECK_API(anvil_mem_alloc(job.comm, 2 * sizeof(*gate), (void **)&gate));
	for (int i = 0; i <= BUSY_STREAMS; i++) {
		if (i < BUSY_STREAMS)
			CHECK_OK(hipStreamCreateWithPriority(&streams[i], ANVIL_HIP_STREAM_NON_BLOCKING, i % 3 - 1));
		CHECK_OK(hipStreamWaitValue32(streams[i], gate, 1, ANVIL_VENDOR_WAIT_FOR_EQUAL, UINT32_MAX));
	}

	struct test_fixture second = join(self);
	exchange(&second);
	test_barrier(self);
	anvil_window_deregister(second.window.host);
	CHECK_API(anvil_mem_copy(job.comm, gate + 1, &(uint32_t){7}, sizeof(word)));
	CHECK_API(anvil_mem_copy(job.comm, &word, gate + 1, sizeof(word)));
	CHECK_EQ(word, 7);
	test_barrier(self);
	anvil_comm_abort(second.comm);
	CHECK_EQ(anvil_dev_error(second.dev), ANVIL_DEV_ABORTED);
	CHECK_API(anvil_mem_free(second.comm, second.window.bytes));
	anvil_comm_destroy(second.comm);

	CHECK_API(anvil_mem_copy(job.comm, gate, &(uint32_t){1}, sizeof(word)));
	for (int i = 0; i < BUSY_STREAMS; i++)
		CHECK_OK(hipStreamDestroy(streams[i]));
	test_fixture_destroy(&job);
	CHECK_EQ(fake_amd_census().objects, 0);
}

TEST(no_call_waits_for_the_applications_kernels)
{
	const struct test_job job = {.nranks = 2, .per_process = 1};
	run_on((struct machine){0}, job, work_beside_waiting_kernels);
	run_on((struct machine){.fail = "CREATE_QUEUE"}, job, work_beside_waiting_kernels);
	run_on((struct machine){.kfd = "14"}, job, work_beside_waiting_kernels);
}

TEST_MAIN(cmocka_unit_test(no_kernel_queue_is_dead_on_any_mi300), cmocka_unit_test(kernels_drive_the_rings_of_an_mi210),
	  cmocka_unit_test(kernels_drive_the_rings_of_an_mi355x),
	  cmocka_unit_test(an_absent_old_or_failing_part_leaves_a_slower_path),
	  cmocka_unit_test(sdma_needs_no_pcie_atomics), cmocka_unit_test(a_mapping_that_leads_elsewhere_is_replaced),
	  cmocka_unit_test(only_the_queues_that_never_finish_step_down),
	  cmocka_unit_test(a_job_survives_the_failure_of_any_queue_creation),
	  cmocka_unit_test(processes_that_exhaust_a_gpus_queues_step_down),
	  cmocka_unit_test(pageable_windows_are_served_without_a_page_fault),
	  cmocka_unit_test(a_hundred_communicators_take_the_queues_of_one),
	  cmocka_unit_test(no_call_waits_for_the_applications_kernels))
