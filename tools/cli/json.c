#include "json.h"

#include <math.h>
#include <stdio.h>

static void start_value(struct json *json, const char *key)
{
	if (json->depth)
		printf("%s\n%*s", json->needs_comma ? "," : "", 2 * json->depth, "");
	if (key)
		printf("\"%s\": ", key);
	json->needs_comma = true;
}

void json_open(struct json *json, const char *key, char bracket)
{
	start_value(json, key);
	putchar(bracket);
	*json = (struct json){json->depth + 1, false};
}

void json_close(struct json *json, char bracket)
{
	*json = (struct json){json->depth - 1, true};
	printf("\n%*s%c%s", 2 * json->depth, "", bracket, json->depth ? "" : "\n");
}

void json_text(struct json *json, const char *key, const char *text)
{
	start_value(json, key);
	if (!text) {
		printf("null");
		return;
	}
	putchar('"');
	/* The environment and paths need not be UTF-8; as Latin-1, any bytes are valid. */
	for (const unsigned char *at = (const unsigned char *)text; *at; at++)
		printf(*at < ' ' || *at > '~' ? "\\u%04x" : *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
	putchar('"');
}

void json_number(struct json *json, const char *key, double number)
{
	start_value(json, key);
	if (isfinite(number))
		printf("%.10g", number);
	else
		printf("null");
}

void json_bool(struct json *json, const char *key, bool value)
{
	start_value(json, key);
	printf("%s", value ? "true" : "false");
}
