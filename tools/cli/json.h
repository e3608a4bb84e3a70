/* Writes JSON to stdout. `key` is null inside an array and at the top. */
#ifndef ANVIL_TOOLS_CLI_JSON_H
#define ANVIL_TOOLS_CLI_JSON_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct json {
	int depth;
	bool needs_comma;
};

/* `bracket` is one of {, [, } and ]. */
void json_open(struct json *json, const char *key, char bracket);
void json_close(struct json *json, char bracket);
/* A null text, and a number that is not finite, are written as null. */
void json_text(struct json *json, const char *key, const char *text);
void json_number(struct json *json, const char *key, double number);
void json_bool(struct json *json, const char *key, bool value);

#ifdef __cplusplus
}
#endif

#endif
