/* What the first release promised, and abidiff cannot see: numbers that no prototype names, and the settings. */
#include <string.h>

#include "anvil/coll.h"
#include "anvil/device.h"
#include "plugin/util/settings.h"
#include "tests/support/check.h"

TEST(released_constants_keep_their_numbers)
{
	CHECK_EQ(ANVIL_ALL_PEERS, -1);
	CHECK_EQ(ANVIL_BARRIERS, 32);
	CHECK_EQ(ANVIL_FOREVER, UINT64_MAX);
	CHECK_EQ(ANVIL_ACTION_INCREMENT, 1);
	CHECK_EQ(ANVIL_ACTION_ADD, 2);
	CHECK_EQ(ANVIL_ACTION_AT_ADDRESS, 4);
	CHECK_EQ(ANVIL_ACTION_WEAK, 8);
	CHECK_EQ(ANVIL_ACTION_COUNT, 16);
	CHECK_EQ(ANVIL_ACTION_DIRECT, 32);
	CHECK_EQ(ANVIL_INT8, 0);
	CHECK_EQ(ANVIL_UINT8, 1);
	CHECK_EQ(ANVIL_INT32, 2);
	CHECK_EQ(ANVIL_UINT32, 3);
	CHECK_EQ(ANVIL_INT64, 4);
	CHECK_EQ(ANVIL_UINT64, 5);
	CHECK_EQ(ANVIL_FLOAT16, 6);
	CHECK_EQ(ANVIL_FLOAT32, 7);
	CHECK_EQ(ANVIL_FLOAT64, 8);
	CHECK_EQ(ANVIL_BFLOAT16, 9);
	CHECK_EQ(ANVIL_FLOAT8_E4M3, 10);
	CHECK_EQ(ANVIL_FLOAT8_E5M2, 11);
	CHECK_EQ(ANVIL_DEV_OK, 0);
	CHECK_EQ(ANVIL_DEV_BAD_CONTEXT, 1);
	CHECK_EQ(ANVIL_DEV_BAD_PEER, 2);
	CHECK_EQ(ANVIL_DEV_BAD_LOCAL_RANGE, 3);
	CHECK_EQ(ANVIL_DEV_BAD_REMOTE_RANGE, 4);
	CHECK_EQ(ANVIL_DEV_BAD_SIGNAL, 5);
	CHECK_EQ(ANVIL_DEV_BAD_SIGNAL_ADDRESS, 6);
	CHECK_EQ(ANVIL_DEV_BAD_COUNTER, 7);
	CHECK_EQ(ANVIL_DEV_BAD_BARRIER, 8);
	CHECK_EQ(ANVIL_DEV_BAD_VALUE_SIZE, 9);
	CHECK_EQ(ANVIL_DEV_BAD_WINDOW, 10);
	CHECK_EQ(ANVIL_DEV_BAD_DESCRIPTOR, 11);
	CHECK_EQ(ANVIL_DEV_UNMAPPED, 12);
	CHECK_EQ(ANVIL_DEV_ENGINE_FAILED, 13);
	CHECK_EQ(ANVIL_DEV_ABORTED, 14);
	CHECK_EQ(ANVIL_DEV_TIMED_OUT, 15);
	CHECK_EQ(ANVIL_DEV_STALE_WINDOW, 16);
	CHECK_EQ(ANVIL_DEV_SOURCE_CHANGED, 17);
	CHECK_EQ(ANVIL_SCOPE_THREAD, 0);
	CHECK_EQ(ANVIL_SCOPE_BLOCK, 1);
	CHECK_EQ(ANVIL_SCOPE_DEVICE, 2);
	CHECK_EQ(ANVIL_SCOPE_SYSTEM, 3);
}

static bool is_setting(const char *name)
{
	for (size_t i = 0; i < anvil_setting_count; i++)
		if (!strcmp(anvil_setting_table[i].name, name))
			return true;
	return false;
}

TEST(released_settings_keep_their_names)
{
	static const char *const names[] = {"CHECK",
					    "COLL_COMPUTE_UNITS",
					    "COLL_RINGS",
					    "COLL_THRESHOLD",
					    "CPU_DELAY",
					    "FAULT",
					    "FIRST_INDEX",
					    "FORCE_NET",
					    "LIBFABRIC",
					    "NET_DIRECT",
					    "PEER_ATOMICS",
					    "PLATFORM",
					    "PUMP_IDLE",
					    "PUMP_LIFETIME",
					    "PUMP_SMS",
					    "SDMA_FUSED_SIGNAL",
					    "SDMA_NUM_CHANNELS",
					    "SDMA_RING_SIZE",
					    "SDMA_THRESHOLD",
					    "SHUFFLE",
					    "TIMEOUT",
					    "TRACE",
					    "TRACE_LIMIT"};
	for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
		if (!is_setting(names[i]))
			FAIL("NCCL_GIN_ANVIL_%s is gone", names[i]);
}

TEST_MAIN(cmocka_unit_test(released_constants_keep_their_numbers), cmocka_unit_test(released_settings_keep_their_names))
