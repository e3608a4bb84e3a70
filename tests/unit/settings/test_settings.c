/* The table of settings, their parser, and the warnings that a slip earns. */
#include <stdlib.h>
#include <string.h>

#include "plugin/util/log.h"
#include "plugin/util/settings.h"
#include "plugin/util/system.h"
#include "tests/support/log.h"
#include "tests/support/ranks.h"

#define REFUSED 0xBADULL

static uint64_t parse(const char *name, const char *text)
{
	for (size_t i = 0; i < anvil_setting_count; i++) {
		if (strcmp(anvil_setting_table[i].name, name) != 0)
			continue;
		uint64_t value = REFUSED;
		bool accepted = anvil_setting_parse(&anvil_setting_table[i], text, &value);
		CHECK_EQ(accepted, value != REFUSED);
		return value;
	}
	FAIL("%s is no setting", name);
}

TEST(values_are_read_as_people_type_them)
{
	CHECK_EQ(parse("PLATFORM", " \"CPU\"\n"), ANVIL_PLATFORM_CPU);
	CHECK_EQ(parse("PLATFORM", "auto"), ANVIL_PLATFORM_AUTO);
	CHECK_EQ(parse("FORCE_NET", "Yes"), 1);
	CHECK_EQ(parse("FORCE_NET", "off"), 0);
	CHECK_EQ(parse("TIMEOUT", "90"), 90 * ANVIL_SECOND);
	CHECK_EQ(parse("TIMEOUT", "0.3"), 300 * ANVIL_MS);
	CHECK_EQ(parse("TIMEOUT", "250 ms"), 250 * ANVIL_MS);
	CHECK_EQ(parse("TIMEOUT", "2min"), 120 * ANVIL_SECOND);
	CHECK_EQ(parse("TIMEOUT", "0"), ANVIL_NEVER);
	CHECK_EQ(parse("TIMEOUT", "inf"), ANVIL_NEVER);
	CHECK_EQ(parse("TIMEOUT", "auto"), ANVIL_AUTO);
	CHECK_EQ(parse("SDMA_THRESHOLD", "0"), 0);
	CHECK_EQ(parse("SDMA_THRESHOLD", "010"), 10);
	CHECK_EQ(parse("SDMA_THRESHOLD", "0x100"), 256);
	CHECK_EQ(parse("SDMA_THRESHOLD", "1.5KiB"), 1536);
	CHECK_EQ(parse("SDMA_THRESHOLD", "Auto"), ANVIL_AUTO);
	CHECK_EQ(parse("SDMA_RING_SIZE", "1m"), 1 << 20);
	CHECK_EQ(parse("FIRST_INDEX", "18446744073709551614"), UINT64_MAX - 1);
}

TEST(what_is_no_value_is_refused)
{
	static const char *const cases[][2] = {
		{"PLATFORM", "cud"},	    {"PLATFORM", "hip, cuda"},	{"FORCE_NET", "2"},
		{"TIMEOUT", "1us"},	    {"TIMEOUT", "-1"},		{"PUMP_IDLE", "auto"},
		{"PUMP_IDLE", "inf"},	    {"TIMEOUT", "nan"},		{"TIMEOUT", "1e4000"},
		{"TIMEOUT", "5k"},	    {"SDMA_THRESHOLD", "12x"},	{"SDMA_THRESHOLD", "1.5"},
		{"SDMA_THRESHOLD", "2g"},   {"SDMA_THRESHOLD", "."},	{"SDMA_THRESHOLD", ""},
		{"SDMA_RING_SIZE", "100k"}, {"SDMA_NUM_CHANNELS", "0"}, {"FIRST_INDEX", "18446744073709551616"},
	};
	for (size_t i = 0; i < ANVIL_COUNT_OF(cases); i++)
		if (parse(cases[i][0], cases[i][1]) != REFUSED)
			FAIL("%s=%s is accepted", cases[i][0], cases[i][1]);
}

TEST(every_default_parses_and_prints_as_itself)
{
	for (size_t i = 0; i < anvil_setting_count; i++) {
		const struct anvil_setting *setting = &anvil_setting_table[i];
		if (setting->type == ANVIL_SETTING_TEXT)
			continue;
		struct anvil_settings values = {0};
		uint64_t *value = (uint64_t *)((char *)&values + setting->offset);
		CHECK(anvil_setting_parse(setting, setting->fallback, value));
		char text[64];
		anvil_setting_format(setting, &values, text, sizeof(text));
		CHECK_EQ(parse(setting->name, text), *value);
	}
}

static void read_with_slips(struct test_rank *self)
{
	(void)self;
	setenv("nccl_gin_anvil_force_net", "1", true);
	setenv("NCCL_GIN_ANVIL_CHECK", "''", true);
	setenv("NCCL_GIN_ANVIL_LIBFABRIC", "\"\"", true);
	CHECK(!anvil_setting_text("LIBFABRIC", (char[8]){0}, 8));
	anvil_log_to(test_logger);
	struct anvil_settings values;
	anvil_settings_read(&values);
	CHECK_EQ(values.threshold, 256);
	CHECK_EQ(test_warning_count("THRESHOLD=256"), 0);
	CHECK_EQ(values.channels, 1);
	CHECK_WARNED("NCCL_GIN_ANVIL_SDMA_NUM_CHANNELS=0 is ignored, and 1 is used. Give a value from 1 to");
	CHECK_WARNED("Give one of auto, hip, cuda, cpu");
	CHECK_WARNED("NCCL_GIN_ANVIL_TIMOUT is no setting and is ignored. The nearest is NCCL_GIN_ANVIL_TIMEOUT;");
	CHECK_WARNED("NCCL_GIN_ANVIL_CHANNELS is no setting and is ignored. The nearest is "
		     "NCCL_GIN_ANVIL_SDMA_NUM_CHANNELS;");
	CHECK_WARNED("The nearest is NCCL_GIN_ANVIL_FORCE_NET;");
	CHECK_EQ(test_warning_count(""), 5);
}

TEST(bad_values_and_misspelt_names_are_warned_of)
{
	test_run_ranks((struct test_job){.settings = "SDMA_THRESHOLD=256 SDMA_NUM_CHANNELS=0 PLATFORM=rocm TIMOUT=5 "
						     "CHANNELS=2"},
		       read_with_slips);
}

TEST_MAIN(cmocka_unit_test(values_are_read_as_people_type_them), cmocka_unit_test(what_is_no_value_is_refused),
	  cmocka_unit_test(every_default_parses_and_prints_as_itself),
	  cmocka_unit_test(bad_values_and_misspelt_names_are_warned_of))
