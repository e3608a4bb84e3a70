/* The HIP platform's table, as the engines call it. */
#ifndef ANVIL_TESTS_AMD_DEVICE_H
#define ANVIL_TESTS_AMD_DEVICE_H

#include "plugin/platform/platform.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"
#include "tests/amd/machine.h"
#include "tests/support/log.h"

#define CHECK_CALL(call) ((call) ? FAIL("%s failed: %s", #call, anvil_error_message()) : (void)0)

static const struct anvil_platform *const hip = &anvil_hip_platform;

static inline int try_open_gpu(int ordinal, struct anvil_device **out)
{
	struct anvil_settings settings;
	anvil_settings_read(&settings);
	CHECK_CALL(hip->probe());
	return anvil_device_acquire(hip, ordinal, &settings, out);
}

static inline struct anvil_device *open_gpu(int ordinal)
{
	struct anvil_device *device;
	CHECK_CALL(try_open_gpu(ordinal, &device));
	return device;
}

static inline char *allocate(struct anvil_device *device, size_t size, enum anvil_memory_kind kind)
{
	void *address;
	CHECK_CALL(hip->alloc(device, size, kind, &address));
	return address;
}

static inline void check_nothing_is_left(void)
{
	struct fake_amd_census census = fake_amd_census();
	CHECK_EQ(census.queues, 0);
	CHECK_EQ(census.objects, 0);
}

#endif
