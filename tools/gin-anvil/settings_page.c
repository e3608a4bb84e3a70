#include "settings_page.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "plugin/util/system.h"

#define TEXT_BYTES 256

static const struct anvil_setting *table_end(void)
{
	return anvil_setting_table + anvil_setting_count;
}

static bool is_for_tests(const struct anvil_setting *setting)
{
	return !strncmp(setting->help, ANVIL_FOR_TESTS, strlen(ANVIL_FOR_TESTS));
}

/* As the table spells it where it is the default, so "2ms" rather than "0.002s". Returns whether it is. */
static bool format_value(const struct anvil_setting *setting, const struct anvil_settings *values, char *out)
{
	anvil_setting_format(setting, values, out, TEXT_BYTES);
	uint64_t value, fallback;
	if (!anvil_setting_parse(setting, setting->fallback, &fallback))
		return !*out;
	if (!anvil_setting_parse(setting, out, &value) || value != fallback)
		return false;
	snprintf(out, TEXT_BYTES, "%s", setting->fallback);
	return true;
}

void settings_print(const struct anvil_settings *values)
{
	printf("Settings (" ANVIL_SETTING_PREFIX "...; * marks one that is not at its default)\n");
	for (const struct anvil_setting *setting = anvil_setting_table; setting < table_end(); setting++) {
		char value[TEXT_BYTES];
		bool is_default = format_value(setting, values, value);
		if (is_default && is_for_tests(setting))
			continue;
		printf("%c %-18s %-7s %s\n", is_default ? ' ' : '*', setting->name, value, setting->help);
	}
}

void settings_write_json(struct json *json, const struct anvil_settings *values)
{
	json_open(json, "settings", '[');
	for (const struct anvil_setting *setting = anvil_setting_table; setting < table_end(); setting++) {
		char name[TEXT_BYTES], value[TEXT_BYTES];
		snprintf(name, sizeof(name), ANVIL_SETTING_PREFIX "%s", setting->name);
		bool is_default = format_value(setting, values, value);
		if (is_default && is_for_tests(setting))
			continue;
		json_open(json, NULL, '{');
		json_text(json, "name", name);
		json_text(json, "value", value);
		json_text(json, "default", setting->fallback);
		json_text(json, "help", setting->help);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void print_quantity(const struct anvil_setting *setting, uint64_t value)
{
	static const struct unit {
		const char *suffix;
		uint64_t scale;
	} sizes[] = {{"g", 1U << 30}, {"m", 1U << 20}, {"k", 1U << 10}, {"", 1}},
	  times[] = {{"h", 3600 * ANVIL_SECOND}, {"s", ANVIL_SECOND}, {"ms", ANVIL_MS}, {"us", ANVIL_US}, {"ns", 1}};
	bool is_time = setting->type == ANVIL_SETTING_DURATION || setting->type == ANVIL_SETTING_TIMEOUT;
	const struct unit *unit = is_time ? times : sizes;
	if (!value || setting->type == ANVIL_SETTING_NUMBER)
		unit = &sizes[ANVIL_COUNT_OF(sizes) - 1];
	while (value % unit->scale)
		unit++;
	printf("%" PRIu64 "%s", value / unit->scale, unit->suffix);
}

static void print_range(const struct anvil_setting *setting)
{
	if (setting->choices) {
		printf("%s", setting->choices);
	} else if (setting->type == ANVIL_SETTING_SWITCH) {
		printf("on, off");
	} else if (setting->type == ANVIL_SETTING_TEXT) {
		printf("text");
	} else if (!setting->min && setting->max > INT64_MAX) {
		printf("any number");
	} else {
		printf("%s", setting->type == ANVIL_SETTING_POWER_OF_TWO ? "a power of two, " : "");
		print_quantity(setting, setting->min);
		printf(" to ");
		print_quantity(setting, setting->max);
	}
}

void settings_print_page(void)
{
	printf("# Settings\n"
	       "<!-- Made from plugin/util/setting_table.c: build/tools/gin-anvil info --markdown >docs/settings.md -->\n\n"
	       "Settings are environment variables, read when a communicator is created. `gin-anvil info` shows the values\n"
	       "in effect. A bad value gives a warning and the default; a misspelt name gives a warning with the nearest one.\n"
	       "`PUMP_*` and `SDMA_RING_SIZE` belong to the device: its first communicator chooses them, and a later one that asks\n"
	       "for other values is warned.\n\n"
	       "Sizes are bytes, or take `k`, `m` or `g` for powers of 1024. Times are seconds, or take `us`, `ms`, `s`, `min`\n"
	       "or `h`. Switches also take `1`, `0`, `yes`, `no`, `true` and `false`.\n\n"
	       "| Variable | Default | Values | Meaning |\n|---|---|---|---|\n");
	for (const struct anvil_setting *setting = anvil_setting_table; setting < table_end(); setting++) {
		if (is_for_tests(setting))
			continue;
		printf("| `" ANVIL_SETTING_PREFIX "%s` | %s | ", setting->name,
		       *setting->fallback ? setting->fallback : "none");
		print_range(setting);
		printf(" | %s |\n", setting->help);
	}
}
