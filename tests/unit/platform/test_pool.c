/* The process's pool of devices and copy rings, on a platform whose engines are dead. */
#include <stdatomic.h>

#include "plugin/platform/platform.h"
#include "tests/support/log.h"

#define RANKS 4

static atomic_int proofs;

/* Fails as a proof does, but only once every rank is making one. */
static int prove_in_vain(struct anvil_device *device, const struct anvil_queue_request *request,
			 struct anvil_queue **out)
{
	(void)device, (void)request, (void)out;
	proofs++;
	CHECK_EVENTUALLY(proofs == RANKS);
	return anvil_fail_quietly(-ETIMEDOUT, "the engine is dead");
}

static void *ask_for_a_ring(void *device)
{
	struct anvil_queue *queue;
	CHECK_EQ(anvil_queue_acquire(device, &(struct anvil_queue_request){0}, &queue), -ETIMEDOUT);
	CHECK_CONTAINS(anvil_error_message(), "the engine is dead");
	return NULL;
}

TEST(devices_prove_their_rings_at_the_same_time)
{
	struct anvil_platform platform = anvil_cpu_platform;
	platform.queue_create = prove_in_vain;
	struct anvil_settings settings;
	anvil_settings_read(&settings);
	struct anvil_device *devices[RANKS];
	pthread_t threads[RANKS];
	for (int rank = 0; rank < RANKS; rank++) {
		CHECK_OK(anvil_device_acquire(&platform, rank, &settings, &devices[rank]));
		CHECK_OK(pthread_create(&threads[rank], NULL, ask_for_a_ring, devices[rank]));
	}
	for (int rank = 0; rank < RANKS; rank++) {
		CHECK_OK(pthread_join(threads[rank], NULL));
		anvil_device_release(devices[rank]);
	}
	CHECK_EQ(proofs, RANKS);
}

TEST(a_setting_that_comes_too_late_is_warned_of)
{
	struct anvil_settings settings;
	struct anvil_device *devices[3];
	anvil_log_to(test_logger);
	anvil_settings_read(&settings);
	CHECK_OK(anvil_device_acquire(&anvil_cpu_platform, 0, &settings, &devices[0]));
	settings.channels++;
	CHECK_OK(anvil_device_acquire(&anvil_cpu_platform, 0, &settings, &devices[1]));
	CHECK_EQ(test_warning_count(""), 0);
	settings.ring_bytes = 1 << 20;
	CHECK_OK(anvil_device_acquire(&anvil_cpu_platform, 0, &settings, &devices[2]));
	CHECK_WARNED("SDMA_RING_SIZE=1048576 has no effect");
	for (int i = 0; i < 3; i++)
		anvil_device_release(devices[i]);
}

TEST_MAIN(cmocka_unit_test(devices_prove_their_rings_at_the_same_time),
	  cmocka_unit_test(a_setting_that_comes_too_late_is_warned_of))
