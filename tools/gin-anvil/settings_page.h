/* The table of settings, for people and for programs. */
#ifndef ANVIL_TOOLS_SETTINGS_PAGE_H
#define ANVIL_TOOLS_SETTINGS_PAGE_H

#include "plugin/util/settings.h"
#include "tools/cli/json.h"

void settings_print(const struct anvil_settings *values);
void settings_write_json(struct json *json, const struct anvil_settings *values);
/* docs/settings.md */
void settings_print_page(void);

#endif
