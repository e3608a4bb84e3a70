/* Finding a GPU, and its SDMA queues. */
#include <stdio.h>

#include "devicelib/kernel/ring.h"
#include "plugin/platform/hip/hip.h"
#include "plugin/platform/hip/hip_kernels.h"
#include "tests/amd/device.h"

#define GPUS 8
/* The general engines, one of which has the platform's own queue. */
#define GENERAL 3u

static int acquire(struct anvil_device *device, const struct anvil_device *peer, bool host_producer, unsigned channel,
		   struct anvil_queue **out)
{
	struct anvil_queue_request request = {
		.host_producer = host_producer, .peer_device = &peer->id, .channel = channel};
	return anvil_queue_acquire(device, &request, out);
}

static void expect_refusal(struct test_rank *self)
{
	struct anvil_settings settings;
	const struct anvil_platform *platform;
	anvil_settings_read(&settings);
	CHECK_EQ(anvil_platform_select(&settings, &platform), -ENODEV);
	CHECK_CONTAINS(anvil_error_message(), self->arg);
}

TEST(an_unusable_machine_gets_the_cause_and_the_remedy)
{
	static const struct {
		struct machine machine;
		char *message;
	} cases[] = {
		{{.fail = "kfd-denied"}, "Permission denied. Add the user to the groups render and video"},
		{{.fail = "kfd-missing"}, "No such file or directory. Load the amdgpu driver"},
		{{.visible = ""}, "(hipErrorNoDevice). Check HIP_VISIBLE_DEVICES"},
		{{.name = "radeon"}, "GPU 0000:0c:00.0 is a gfx1103. Use an MI200"},
		{{.rocm = "5.7"}, "Install ROCm 6.0 or later"},
		{{.fail = "old-hip"}, "lacks hipRuntimeGetVersion. Install ROCm 6.0"},
	};
	for (size_t i = 0; i < ANVIL_COUNT_OF(cases); i++)
		run_on(cases[i].machine, (struct test_job){.arg = cases[i].message}, expect_refusal);
	/* CI's sanitized builds lack them. */
	const char *gfx950 = ANVIL_IF_GFX950("");
	if (!gfx950)
		run_on((struct machine){"mi355x", .needs_no_kernels = true},
		       (struct test_job){.arg = "this build has no kernels for gfx950"}, expect_refusal);
}

static void expect_no_device(struct test_rank *self)
{
	anvil_log_to(test_logger);
	struct anvil_device *device;
	CHECK(try_open_gpu(0, &device));
	CHECK_WARNED((const char *)self->arg);
	CHECK_WARNED("SDMA is not safe without them");
	check_nothing_is_left();
}

TEST(a_gpu_that_cannot_run_the_proof_of_coherence_is_refused)
{
	run_on((struct machine){.fail = "stale-lines hipModuleLoadData"},
	       (struct test_job){.arg = "hipModuleLoadData returned"}, expect_no_device);
	run_on((struct machine){.fail = "stale-lines hsa_queue_create"},
	       (struct test_job){.arg = "hsa_queue_create returned"}, expect_no_device);
}

static void expect_description(struct test_rank *self)
{
	struct anvil_device *device = open_gpu(0);
	CHECK_CONTAINS(device->description, self->arg);
	anvil_device_release(device);
}

TEST(a_gpu_is_described_by_model_driver_and_firmware)
{
	run_on((struct machine){"mi210", "14", .rocm = "6.2"},
	       (struct test_job){
		       .arg = "AMD Instinct MI210 (gfx90a), HIP 6.2, KFD 1.14, SDMA firmware 22, 2+3 SDMA engines"},
	       expect_description);
	run_on((struct machine){.name = "mi355x"}, (struct test_job){.arg = "AMD GPU (gfx950), HIP 7.1"},
	       expect_description);
}

static void queue_to_each_peer(struct test_rank *self)
{
	bool by_number = self->arg;
	const unsigned home = SHUFFLED_GPUS[0] - '0';
	struct anvil_device *device = open_gpu(0);
	for (int ordinal = 1; ordinal < GPUS; ordinal++) {
		struct anvil_device *peer = open_gpu(ordinal);
		struct anvil_queue *queue;
		CHECK(hip->can_map(device, &peer->id));
		CHECK_CALL(acquire(device, peer, false, 0, &queue));
		unsigned engine = fake_amd_census().engines[home];
		unsigned gpu = (unsigned)(SHUFFLED_GPUS[2 * (size_t)ordinal] - '0');
		CHECK(engine & (by_number ? fake_amd_recommended_engines(home, gpu) : ~GENERAL));
		anvil_queue_release(queue);
		anvil_device_release(peer);
	}
	anvil_device_release(device);
	check_nothing_is_left();
}

TEST(each_peer_gets_its_recommended_engine_whatever_hip_calls_it)
{
	run_on((struct machine){"mi300x", .visible = SHUFFLED_GPUS}, (struct test_job){.arg = ""}, queue_to_each_peer);
	run_on((struct machine){"mi355x", .visible = SHUFFLED_GPUS}, (struct test_job){.arg = ""}, queue_to_each_peer);
}

TEST(before_kfd_1_17_a_peer_gets_an_xgmi_engine)
{
	run_on((struct machine){"mi300x", "16", .visible = SHUFFLED_GPUS}, (struct test_job){0}, queue_to_each_peer);
}

static void choose_among_all_engines(struct test_rank *self)
{
	(void)self;
	const unsigned even = 0x5555;
	struct anvil_device *device = open_gpu(0);
	for (int ordinal = 1; ordinal <= 2; ordinal++) {
		struct anvil_device *peer = open_gpu(ordinal);
		for (int host_producer = 0; host_producer < 2; host_producer++) {
			struct anvil_queue *queue;
			CHECK_CALL(acquire(device, peer, host_producer, 0, &queue));
			CHECK(fake_amd_census().engines[0] & ~GENERAL & (host_producer ? ~even : even));
			anvil_queue_release(queue);
		}
		anvil_device_release(peer);
	}
	anvil_device_release(device);
}

TEST(kernels_get_the_even_engines)
{
	run_on((struct machine){.name = "mi300x-guest"}, (struct test_job){0}, choose_among_all_engines);
}

static void queue_to_self(struct test_rank *self)
{
	(void)self;
	struct anvil_device *device = open_gpu(0), *other = open_gpu(1);
	struct anvil_queue *queue;
	CHECK_CALL(acquire(device, device, false, 0, &queue));
	CHECK_EQ(fake_amd_census().engines[0] & GENERAL, 0);
	anvil_queue_release(queue);
	CHECK(hip->can_map(device, &device->id));
	CHECK(!hip->can_map(device, &other->id));
	CHECK_CONTAINS(anvil_error_message(), "no xGMI link");
	anvil_device_release(other);
	anvil_device_release(device);
}

TEST(an_mi210_spares_engine_0_and_maps_nothing_over_pcie)
{
	run_on((struct machine){.name = "mi210-pcie"}, (struct test_job){0}, queue_to_self);
}

static void fill_one_engine(struct test_rank *self)
{
	(void)self;
	struct anvil_device *device = open_gpu(0), *peer = open_gpu(1);
	struct anvil_queue *queues[ANVIL_MAX_CHANNELS + 1];
	for (unsigned channel = 0; channel < ANVIL_MAX_CHANNELS; channel++)
		CHECK_CALL(acquire(device, peer, false, channel, &queues[channel]));
	unsigned recommended = fake_amd_recommended_engines(0, 1);
	CHECK_EQ(fake_amd_census().engines[0] & ~GENERAL, recommended);
	CHECK_CALL(acquire(device, peer, true, 0, &queues[ANVIL_MAX_CHANNELS]));
	CHECK(fake_amd_census().engines[0] & ~(recommended | GENERAL));
	for (size_t i = 0; i < ANVIL_COUNT_OF(queues); i++)
		anvil_queue_release(queues[i]);
	anvil_device_release(peer);
	anvil_device_release(device);
}

TEST(a_full_engine_gives_way_to_another)
{
	run_on((struct machine){.name = "mi300x"}, (struct test_job){0}, fill_one_engine);
}

struct obstacle {
	struct machine machine;
	enum anvil_tier best;
	const char *message;
};

/* Larger than a packet of the hardware's. */
#define LARGE_BYTES ((size_t)ANVIL_SDMA_SAFE_COPY_BYTES + 4112)

static void copy_and_signal(struct anvil_device *device, struct anvil_queue *queue)
{
	char *data = allocate(device, 2 * LARGE_BYTES, ANVIL_MEMORY_DATA);
	uint64_t *cells = (uint64_t *)allocate(device, 16, ANVIL_MEMORY_SIGNALS), end;
	memset(data, 7, LARGE_BYTES);
	struct anvil_op value = {.dst = (uint64_t)&cells[1], .src = 99, .bytes = 8, .is_value = true};
	struct anvil_op copy = {.dst = (uint64_t)data + LARGE_BYTES,
				.src = (uint64_t)data,
				.bytes = LARGE_BYTES,
				.signal = (uint64_t)cells,
				.operand = 5};
	CHECK(anvil_ring_post(&queue->ring, value, false, &end) && anvil_ring_post(&queue->ring, copy, false, &end));
	hip->queue_wake(queue);
	CHECK_EVENTUALLY(anvil_acquire64(cells) == 5);
	CHECK_FILLED(data + LARGE_BYTES, 7, LARGE_BYTES);
	CHECK_EQ(cells[1], 99);
	CHECK_EVENTUALLY(anvil_load64(queue->ring.rptr) == end);
	hip->free(device, cells, 16, ANVIL_MEMORY_SIGNALS);
	hip->free(device, data, 2 * LARGE_BYTES, ANVIL_MEMORY_DATA);
}

static void step_down(struct test_rank *self)
{
	const struct obstacle *obstacle = self->arg;
	anvil_log_to(test_logger);
	struct anvil_device *device = open_gpu(0);
	struct anvil_queue *queue;
	bool for_kernels = obstacle->best == ANVIL_TIER_KERNEL_RINGS,
	     by_sdma = obstacle->best != ANVIL_TIER_COPY_KERNELS;
	if (!for_kernels) {
		CHECK(acquire(device, device, false, 0, &queue));
		CHECK_CONTAINS(anvil_error_message(), obstacle->message);
	}
	CHECK_CALL(acquire(device, device, !for_kernels, 0, &queue));
	CHECK_EQ(fake_amd_census().queues, by_sdma ? 2 : 0);
	CHECK_EQ(!queue->obstacle, by_sdma);
	if (!by_sdma)
		CHECK_CONTAINS(queue->obstacle, obstacle->message);
	copy_and_signal(device, queue);
	anvil_queue_release(queue);
	anvil_device_release(device);
	check_nothing_is_left();
}

TEST(each_obstacle_is_named_and_leaves_a_tier_that_works)
{
	static const struct obstacle obstacles[] = {
		{{.name = "mi300x"}, ANVIL_TIER_KERNEL_RINGS, ""},
		{{.name = "cpx"}, ANVIL_TIER_KERNEL_RINGS, ""},
		{{.fail = "small-bar"}, ANVIL_TIER_HOST_RINGS, "needs a large BAR"},
		{{.fail = "lost-copy"}, ANVIL_TIER_COPY_KERNELS, "signalled a copy that had not arrived"},
		{{.fail = "CREATE_QUEUE"}, ANVIL_TIER_COPY_KERNELS, "no free SDMA queue"},
		{{.fail = "GET_VERSION"}, ANVIL_TIER_COPY_KERNELS, "GET_VERSION failed: Operation not permitted"},
		{{.fail = "render-denied"}, ANVIL_TIER_COPY_KERNELS, "renderD128 does not open"},
		{{.fail = "old-drm"}, ANVIL_TIER_COPY_KERNELS, "lacks amdgpu_device_get_fd"},
		{{.fail = "second-drm"}, ANVIL_TIER_COPY_KERNELS, "libdrm's render descriptor"},
		{{.fail = "stale-lines"}, ANVIL_TIER_COPY_KERNELS, "does not see what SDMA writes over a cached line"},
		{{"cpx", .rocm = "6.1", .visible = "3"}, ANVIL_TIER_KERNEL_RINGS, ""},
	};
	for (size_t i = 0; i < ANVIL_COUNT_OF(obstacles); i++)
		run_on(obstacles[i].machine, (struct test_job){.arg = (void *)&obstacles[i]}, step_down);
}

/* The first kernel is the proof of coherence, and the second that of the queue. */
struct late_kernel {
	unsigned k;
	enum {
		USED,
		REFUSED,
		EITHER
	} queue;
};

static void make_queue_on_full_gpu(struct test_rank *self)
{
	const struct late_kernel *late = self->arg;
	fake_amd_fail("full-gpu", late->k);
	struct anvil_device *device = open_gpu(0);
	struct anvil_queue *queue;
	int err = acquire(device, device, false, 0, &queue);
	CHECK(late->queue == EITHER || (err ? REFUSED : USED) == late->queue);
	if (!err)
		anvil_queue_release(queue);
	anvil_device_release(device);
	check_nothing_is_left();
}

TEST(a_kernel_that_starts_after_the_write_proves_no_coherence)
{
	run_on((struct machine){.fail = "stale-lines"},
	       (struct test_job){.settings = "TIMEOUT=700ms", .arg = &(struct late_kernel){1, REFUSED}},
	       make_queue_on_full_gpu);
}

/* An engine then has 1 s to give its signal. */
TEST(a_queue_is_not_blamed_for_a_full_gpu)
{
	run_on((struct machine){0}, (struct test_job){.settings = "TIMEOUT=8", .arg = &(struct late_kernel){2, USED}},
	       make_queue_on_full_gpu);
}

TEST(a_queue_whose_kernel_outlasts_the_timeout_is_freed_in_the_end)
{
	run_on((struct machine){0},
	       (struct test_job){.settings = "TIMEOUT=100ms", .arg = &(struct late_kernel){1, EITHER}},
	       make_queue_on_full_gpu);
}

static void settle_slow_queue(struct test_rank *self)
{
	(void)self;
	struct anvil_device *device = open_gpu(0);
	char *data = allocate(device, 2, ANVIL_MEMORY_DATA);
	for (char host_producer = 0; host_producer < 2; host_producer++) {
		struct anvil_queue *queue;
		CHECK_CALL(acquire(device, device, host_producer, 0, &queue));
		data[0] = (char)(1 + host_producer);
		uint64_t end;
		struct anvil_op copy = {.dst = (uint64_t)data + 1, .src = (uint64_t)data, .bytes = 1};
		CHECK(anvil_ring_post(&queue->ring, copy, false, &end));
		CHECK_EVENTUALLY(anvil_load64(queue->ring.rptr) == end);
		CHECK_CALL(hip->queue_settle(queue));
		CHECK_EQ(data[1], data[0]);

		uint64_t published = anvil_load64(queue->ring.published);
		CHECK_CALL(hip->queue_settle(queue));
		CHECK_EQ(anvil_load64(queue->ring.published), published);
		anvil_queue_release(queue);
	}
	hip->free(device, data, 2, ANVIL_MEMORY_DATA);
	anvil_device_release(device);
}

TEST(settling_waits_for_fetched_packets_and_posts_nothing_to_an_idle_queue)
{
	run_on((struct machine){0}, (struct test_job){.settings = "CPU_DELAY=30ms"}, settle_slow_queue);
}

static void fail_each_call(struct test_rank *self)
{
	(void)self;
	anvil_log_to(test_logger);
	unsigned k = 0;
	do {
		fake_amd_fail(NULL, 0);
		fake_amd_fail("*", ++k);
		struct anvil_device *device;
		if (!try_open_gpu(0, &device)) {
			struct anvil_queue *queue;
			int made = 0;
			for (int host_producer = 0; host_producer < 2; host_producer++) {
				if (!acquire(device, device, host_producer, 0, &queue)) {
					anvil_queue_release(queue);
					made++;
				}
			}
			CHECK(made);
			anvil_device_release(device);
		}
		check_nothing_is_left();
	} while (fake_amd_failures());
	CHECK(k > 30);
}

TEST(a_failure_of_any_driver_call_leaves_nothing_behind)
{
	run_on((struct machine){0}, (struct test_job){.settings = "SDMA_RING_SIZE=8k"}, fail_each_call);
}

static void work_on_another_gpu(struct test_rank *self)
{
	(void)self;
	int ordinal, capture_mode = 0;
	CHECK_OK(hipSetDevice(3));
	struct anvil_device *device = open_gpu(6);
	struct anvil_queue *queue;
	CHECK_CALL(acquire(device, device, false, 0, &queue));
	copy_and_signal(device, queue);
	void *memory;
	CHECK_EQ(hip->alloc(device, 1ull << 40, ANVIL_MEMORY_DATA, &memory), -ENOMEM);
	anvil_queue_release(queue);
	anvil_device_release(device);

	CHECK_OK(hipGetLastError());
	CHECK_OK(hipGetDevice(&ordinal));
	CHECK_EQ(ordinal, 3);
	CHECK_OK(hipThreadExchangeStreamCaptureMode(&capture_mode));
	CHECK_EQ(capture_mode, 0);
}

TEST(the_thread_keeps_its_device_capture_mode_and_last_error)
{
	run_on((struct machine){0}, (struct test_job){0}, work_on_another_gpu);
}

static void settle_late_copier(struct test_rank *self)
{
	(void)self;
	struct anvil_device *device = open_gpu(0);
	struct anvil_aql *aql = &anvil_hip_device_of(device)->aql;
	char *data = allocate(device, 8, ANVIL_MEMORY_DATA);
	struct anvil_hip_reread *gate = (void *)allocate(device, sizeof(*gate), ANVIL_MEMORY_HOST);
	data[0] = 7;
	aql->timeout = 200 * ANVIL_MS;
	CHECK_CALL(anvil_aql_launch(aql, ANVIL_HIP_KERNEL_REREAD, 1,
				    &(struct anvil_hip_reread_args){(uint64_t)data, gate}));
	struct anvil_queue *queue;
	uint64_t end;
	CHECK_CALL(acquire(device, device, true, 0, &queue));
	struct anvil_op copy = {.dst = (uint64_t)data + 1, .src = (uint64_t)data, .bytes = 1};
	CHECK(anvil_ring_post(&queue->ring, copy, false, &end));
	CHECK_EVENTUALLY(anvil_acquire64(queue->ring.rptr) == end);
	CHECK_EQ(hip->queue_settle(queue), -ETIMEDOUT);

	anvil_store64(&gate->overwritten, 1);
	CHECK_EVENTUALLY(!hip->queue_settle(queue));
	CHECK_EQ(data[1], 7);
	anvil_queue_release(queue);
	hip->free(device, gate, sizeof(*gate), ANVIL_MEMORY_HOST);
	hip->free(device, data, 8, ANVIL_MEMORY_DATA);
	anvil_device_release(device);
}

TEST(settling_waits_for_copies_that_timed_out)
{
	run_on((struct machine){.fail = "CREATE_QUEUE"}, (struct test_job){0}, settle_late_copier);
}

static void lack_a_thread(struct test_rank *self)
{
	(void)self;
	struct anvil_device *devices[2] = {open_gpu(0)};
	struct anvil_queue *queue;
	CHECK_CALL(anvil_device_acquire(&anvil_cpu_platform, 0, &devices[0]->settings, &devices[1]));
	anvil_log_to(test_logger);
	for (size_t i = 0; i < ANVIL_COUNT_OF(devices); i++) {
		CHECK_EQ(acquire(devices[i], devices[i], true, 0, &queue), -EAGAIN);
		CHECK_CONTAINS(anvil_error_message(), "cannot start thread");
		anvil_device_release(devices[i]);
	}
	check_nothing_is_left();
}

TEST(a_ring_without_a_thread_fails_and_leaves_nothing)
{
	run_on((struct machine){.fail = "CREATE_QUEUE"}, (struct test_job){.settings = "FAULT=thread"}, lack_a_thread);
}

TEST_MAIN(cmocka_unit_test(an_unusable_machine_gets_the_cause_and_the_remedy),
	  cmocka_unit_test(a_gpu_that_cannot_run_the_proof_of_coherence_is_refused),
	  cmocka_unit_test(a_gpu_is_described_by_model_driver_and_firmware),
	  cmocka_unit_test(each_peer_gets_its_recommended_engine_whatever_hip_calls_it),
	  cmocka_unit_test(before_kfd_1_17_a_peer_gets_an_xgmi_engine), cmocka_unit_test(kernels_get_the_even_engines),
	  cmocka_unit_test(an_mi210_spares_engine_0_and_maps_nothing_over_pcie),
	  cmocka_unit_test(a_full_engine_gives_way_to_another),
	  cmocka_unit_test(each_obstacle_is_named_and_leaves_a_tier_that_works),
	  cmocka_unit_test(a_kernel_that_starts_after_the_write_proves_no_coherence),
	  cmocka_unit_test(a_queue_is_not_blamed_for_a_full_gpu),
	  cmocka_unit_test(a_queue_whose_kernel_outlasts_the_timeout_is_freed_in_the_end),
	  cmocka_unit_test(settling_waits_for_fetched_packets_and_posts_nothing_to_an_idle_queue),
	  cmocka_unit_test(a_failure_of_any_driver_call_leaves_nothing_behind),
	  cmocka_unit_test(the_thread_keeps_its_device_capture_mode_and_last_error),
	  cmocka_unit_test(settling_waits_for_copies_that_timed_out),
	  cmocka_unit_test(a_ring_without_a_thread_fails_and_leaves_nothing))
