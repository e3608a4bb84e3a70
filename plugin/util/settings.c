#include "plugin/util/settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define TEXT_BYTES 128
#define DEFAULT_TIMEOUT (60 * ANVIL_SECOND)

static const char padding[] = " \t\r\n\"'";

struct unit {
	const char *suffixes;
	uint64_t scale;
};

/* Each list ends with a zero scale; the first entry is what a bare number means. */
static const struct unit no_units[] = {{"", 1}, {0}};
static const struct unit byte_units[] = {
	{"b, bytes", 1}, {"k, kb, kib", 1U << 10}, {"m, mb, mib", 1U << 20}, {"g, gb, gib", 1U << 30}, {0}};
static const struct unit time_units[] = {
	{"s, sec, seconds", ANVIL_SECOND}, {"us", ANVIL_US},	       {"ms", ANVIL_MS},
	{"m, min", 60 * ANVIL_SECOND},	   {"h", 3600 * ANVIL_SECOND}, {0}};

/* Returns the start of the index-th word of a ", "-separated list, or NULL. */
static const char *nth_word(const char *words, uint64_t index)
{
	for (; index; index--) {
		words = strstr(words, ", ");
		if (!words)
			return NULL;
		words += 2;
	}
	return words;
}

static int word_index(const char *words, const char *word)
{
	const char *candidate;
	for (int index = 0; (candidate = nth_word(words, (uint64_t)index)); index++)
		if (strcspn(candidate, ",") == strlen(word) && !strncasecmp(candidate, word, strlen(word)))
			return index;
	return -1;
}

bool anvil_trim(const char *text, char *out, size_t size)
{
	text += strspn(text, padding);
	size_t length = strlen(text);
	while (length && strchr(padding, text[length - 1]))
		length--;
	if (length >= size)
		return false;
	memcpy(out, text, length);
	out[length] = '\0';
	return true;
}

static bool parse_quantity(const char *text, const struct unit *units, uint64_t *out)
{
	if (!isdigit((unsigned char)text[0]) && text[0] != '.')
		return false;
	/* x86-64 and AArch64 both have a long double that holds any 64-bit integer. */
	char *suffix;
	locale_t point = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* the program's may want a comma */
	long double number = strtold_l(text, &suffix, point);
	freelocale(point);
	if (suffix == text)
		return false;
	suffix += strspn(suffix, " ");
	while (*suffix && units->scale && word_index(units->suffixes, suffix) < 0)
		units++;
	number *= (long double)units->scale;
	if (!units->scale || number >= (long double)UINT64_MAX)
		return false;
	*out = (uint64_t)(number + 0.25L);
	return units->scale > 1 || (long double)*out == number;
}

static bool parse_trimmed(const struct anvil_setting *setting, const char *text, uint64_t *out)
{
	int index;
	switch (setting->type) {
	case ANVIL_SETTING_SWITCH:
		index = word_index("0, 1, off, on, no, yes, false, true, n, y, disabled, enabled", text);
		*out = (uint64_t)index % 2;
		return index >= 0;
	case ANVIL_SETTING_CHOICE:
		index = word_index(setting->choices, text);
		*out = (uint64_t)index;
		return index >= 0;
	case ANVIL_SETTING_NUMBER:
		return parse_quantity(text, no_units, out);
	case ANVIL_SETTING_BYTES:
		return parse_quantity(text, byte_units, out);
	case ANVIL_SETTING_POWER_OF_TWO:
		return parse_quantity(text, byte_units, out) && !(*out & (*out - 1));
	case ANVIL_SETTING_DURATION:
	case ANVIL_SETTING_TIMEOUT:
		return parse_quantity(text, time_units, out);
	case ANVIL_SETTING_TEXT:
		break;
	}
	return false;
}

static bool means_never(const char *text)
{
	uint64_t duration;
	return word_index("inf, infinity, none, never", text) >= 0 ||
	       (parse_quantity(text, time_units, &duration) && !duration);
}

bool anvil_setting_parse(const struct anvil_setting *setting, const char *text, uint64_t *out)
{
	char trimmed[TEXT_BYTES];
	if (!anvil_trim(text, trimmed, sizeof(trimmed)))
		return false;
	uint64_t value = ANVIL_AUTO;
	if (setting->type == ANVIL_SETTING_TIMEOUT && means_never(trimmed)) {
		value = ANVIL_NEVER;
	} else if (setting->choices || strcasecmp(trimmed, "auto") != 0 || strcmp(setting->fallback, "auto") != 0) {
		if (!parse_trimmed(setting, trimmed, &value))
			return false;
		if (!setting->choices && (value < setting->min || value > setting->max))
			return false;
	}
	*out = value;
	return true;
}

static void format_value(const struct anvil_setting *setting, uint64_t value, char *out, size_t size)
{
	if (value == ANVIL_AUTO) {
		snprintf(out, size, "auto");
	} else if (setting->type == ANVIL_SETTING_SWITCH) {
		snprintf(out, size, "%s", value ? "on" : "off");
	} else if (setting->type == ANVIL_SETTING_CHOICE) {
		const char *word = nth_word(setting->choices, value);
		snprintf(out, size, "%.*s", (int)strcspn(word, ","), word);
	} else if (setting->type == ANVIL_SETTING_TIMEOUT && value == ANVIL_NEVER) {
		snprintf(out, size, "inf");
	} else if (setting->type == ANVIL_SETTING_DURATION || setting->type == ANVIL_SETTING_TIMEOUT) {
		snprintf(out, size, "%.9gs", (double)value / ANVIL_SECOND);
	} else {
		snprintf(out, size, "%" PRIu64, value);
	}
}

void anvil_setting_format(const struct anvil_setting *setting, const struct anvil_settings *values, char *out,
			  size_t size)
{
	if (setting->type != ANVIL_SETTING_TEXT)
		format_value(setting, *(const uint64_t *)((const char *)values + setting->offset), out, size);
	else if (!anvil_setting_text(setting->name, out, size))
		out[0] = '\0';
}

static const char *variable(const char *name)
{
	char full[TEXT_BYTES];
	snprintf(full, sizeof(full), ANVIL_SETTING_PREFIX "%s", name);
	const char *text = getenv(full);
	return text && text[strspn(text, padding)] ? text : NULL;
}

bool anvil_setting_text(const char *name, char *out, size_t size)
{
	const char *text = variable(name);
	return text && anvil_trim(text, out, size);
}

static void warn_of_value(const struct anvil_setting *setting, const char *text)
{
	char min[32], max[32], expected[TEXT_BYTES];
	if (setting->choices) {
		snprintf(expected, sizeof(expected), "one of %s", setting->choices);
	} else if (setting->type == ANVIL_SETTING_SWITCH) {
		snprintf(expected, sizeof(expected), "on or off");
	} else {
		format_value(setting, setting->min, min, sizeof(min));
		format_value(setting, setting->max, max, sizeof(max));
		snprintf(expected, sizeof(expected), "a %s from %s to %s",
			 setting->type == ANVIL_SETTING_POWER_OF_TWO ? "power of two" : "value", min, max);
	}
	anvil_warn(ANVIL_SETTING_PREFIX "%s=%s is ignored, and %s is used. Give %s.", setting->name, text,
		   setting->fallback, expected);
}

/* How many letter pairs of `typed` occur in `name`, less a little for unequal lengths. */
static long likeness(const char *typed, const char *name)
{
	long score = -labs((long)strlen(typed) - (long)strlen(name));
	for (; typed[0] && typed[1]; typed++) {
		const char pair[] = {typed[0], typed[1], '\0'};
		score += strcasestr(name, pair) ? 4 : 0;
	}
	return score;
}

static void warn_if_misspelt(const char *assignment)
{
	const size_t prefix_length = strlen(ANVIL_SETTING_PREFIX);
	if (strncasecmp(assignment, ANVIL_SETTING_PREFIX, prefix_length) != 0)
		return;
	char typed[TEXT_BYTES];
	snprintf(typed, sizeof(typed), "%.*s", (int)strcspn(assignment, "="), assignment);
	const char *name = typed + prefix_length;
	const char *nearest = anvil_setting_table[0].name;
	for (size_t i = 0; i < anvil_setting_count; i++) {
		const char *known = anvil_setting_table[i].name;
		if (!strcmp(name, known) && !strncmp(typed, ANVIL_SETTING_PREFIX, prefix_length))
			return;
		if (likeness(name, known) > likeness(name, nearest))
			nearest = known;
	}
	anvil_warn("%s is no setting and is ignored. The nearest is " ANVIL_SETTING_PREFIX
		   "%s; `gin-anvil info` lists all.",
		   typed, nearest);
}

void anvil_settings_read(struct anvil_settings *out)
{
	for (size_t i = 0; i < anvil_setting_count; i++) {
		const struct anvil_setting *setting = &anvil_setting_table[i];
		if (setting->type == ANVIL_SETTING_TEXT)
			continue;
		uint64_t *value = (uint64_t *)((char *)out + setting->offset);
		anvil_setting_parse(setting, setting->fallback, value);
		const char *text = variable(setting->name);
		if (text && !anvil_setting_parse(setting, text, value))
			warn_of_value(setting, text);
	}
	out->timeout = out->rank_timeout == ANVIL_AUTO ? DEFAULT_TIMEOUT : out->rank_timeout;
	/* Pairs with the release in another rank's extend(). */
	for (char **assignment = __atomic_load_n(&environ, __ATOMIC_ACQUIRE); assignment && *assignment; assignment++)
		warn_if_misspelt(*assignment);
}
