/* The first byte picks a setting, and the rest is its value, and also a variable's name. */
#include <stdio.h>

#include "plugin/util/settings.h"
#include "tests/fuzz/fuzz.h"

extern char **environ;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = {data, size};
	const struct anvil_setting *setting = &anvil_setting_table[fuzz_byte(&input) % anvil_setting_count];
	char *text = strndup((const char *)input.next, input.left);
	uint64_t value;
	if (anvil_setting_parse(setting, text, &value) && !setting->choices && value != ANVIL_AUTO)
		REQUIRE((setting->min <= value && value <= setting->max) ||
			(setting->type == ANVIL_SETTING_TIMEOUT && value == ANVIL_NEVER));

	char *variables[3] = {NULL}, **saved = environ;
	REQUIRE(asprintf(&variables[0], ANVIL_SETTING_PREFIX "%s=%s", setting->name, text) > 0);
	REQUIRE(asprintf(&variables[1], ANVIL_SETTING_PREFIX "%s", text) > 0);
	environ = variables;
	anvil_log_to(fuzz_silence);
	struct anvil_settings values;
	char printed[64];
	anvil_settings_read(&values);
	anvil_setting_format(setting, &values, printed, sizeof(printed));
	environ = saved;
	REQUIRE(setting->type == ANVIL_SETTING_TEXT || anvil_setting_parse(setting, printed, &value));

	free(variables[1]);
	free(variables[0]);
	free(text);
	return 0;
}
